// One bucket's part of a write call, and what can become of it.
import type { ByteString } from "../../storage/byte_string.ts";
import { PackedRows, slotBytes } from "../../storage/codec/packed_rows.ts";
import type { FreshetError } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import type { RowCondition } from "../../storage/query/row_condition.ts";
import type { WriteOp } from "../../storage/schema/batch.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import type { DeclaredColumns } from "../../storage/schema/declared_columns.ts";
import type { Fold } from "../../storage/views/fold.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { CallMark } from "./marks.ts";
import type { ReturnedMeter, RowOutcomes, StepOutcome } from "./outcomes.ts";

/** A call that has passed every check that needs no stored row. */
export interface Call {
  /** What it was checked and routed by. It commits only while that is the table's state. */
  readonly state: TableState;
  /** A `check` only tests the stored rows. */
  readonly op: WriteOp | "check";
  /** Set on a write to a view. It says what becomes of the groups, of which `rows` has only the keys. */
  readonly fold?: Fold;
  readonly rows: BoundRows;
  /** Each row's primary key. Empty on a log table, and where `rows` are packed. */
  readonly keys: readonly ByteString[];
  /** For a partial delete, the columns to set to null. */
  readonly clear?: readonly number[];
  /** For an upsert by an older definition: the columns that it does not know, which keep their stored values. */
  readonly kept?: readonly number[];
  /** Goes with `kept`: that definition's columns, for working it out again after an alter. */
  readonly declared?: DeclaredColumns;
  /**
   * Makes a delete the engine's own, which no merge engine and no `deletes` has a say in. One to `expire` takes only rows
   * that have expired. One to `erase` takes those that meet its `condition`, expired or not.
   */
  readonly removal?: "expire" | "erase";
  /** What a stored row must meet to be written. For a `check` that has none, the keys must be absent. */
  readonly condition?: RowCondition;
  /** For a row token's `check`: a stored row that does not meet this counts as absent. */
  readonly visible?: RowCondition;
  /** Set if the call asks for the stored rows. */
  readonly returning?: ReturnedMeter;
  /** For a step of an atomic commit: a condition or an insert that does not hold fails the share. */
  readonly mustHold?: boolean;
  readonly mark?: CallMark;
  /** It commits only while this holds too. */
  readonly guard?: Check;
  /** Skips and counts rows that cannot merge, instead of failing. */
  readonly lenient?: boolean;
}

export interface Share {
  readonly call: Call;
  /** Indexes into the call's rows, rising. */
  readonly rows: readonly number[];
}

/** A row that a lenient call passed over. */
export interface Skipped {
  readonly row: number;
  readonly error: FreshetError;
}

export const NONE_SKIPPED: readonly Skipped[] = [];

export interface Applied {
  readonly kind: "applied";
  readonly changed: number;
  /** How many expired rows it met and deleted on its way. They are changes in the log, and are not in `changed`. */
  readonly expired?: number;
  readonly skipped: readonly Skipped[];
  readonly outcomes: RowOutcomes | undefined;
}

export interface Duplicate {
  readonly kind: "duplicate";
  readonly skipped: number;
  /** Set if what applied it was an earlier attempt of this call. */
  readonly ownChanges?: number;
  /** What the mark has kept of the first call's outcome. */
  readonly steps: readonly StepOutcome[];
}

export type ShareResult =
  | Applied
  | Duplicate
  | { readonly kind: "failed"; readonly error: unknown }
  /** Nothing was applied, because the table changed or the guard no longer holds. */
  | { readonly kind: "stale" | "superseded" };

/** What a row's key, its index, its stored form and its change take as objects, while its bucket decides it. */
const KEYED_ROW_BYTES = 200;
const LOG_ROW_BYTES = 24;
/** The entry that a row takes out of one index, and the one that it puts in. */
const INDEXED_ROW_BYTES = 200;

/** About how much memory it takes to write that many rows in one step, besides their text. */
export function workingBytes({ keyed, metadata }: TableState, rows: number): number {
  const rowBytes = keyed ? KEYED_ROW_BYTES + metadata.indexes.length * INDEXED_ROW_BYTES : LOG_ROW_BYTES;
  return slotBytes(rows, metadata.columns.length) + rows * rowBytes;
}

/** Whether the call is to be told what became of each row. */
export function wantsOutcomes({ op, condition, returning }: Call): boolean {
  return op !== "check" && (condition !== undefined || returning !== undefined);
}

/** Outcomes with no rows yet, if the call wants them. */
export function newOutcomes(call: Call): RowOutcomes | undefined {
  return wantsOutcomes(call) ? { unchanged: [], returned: call.returning && [] } : undefined;
}

/** About how many bytes a share's rows take. */
export function shareBytes({ call, rows }: Share): number {
  return call.rows.bytes * rows.length / call.rows.length;
}

/** Whether the share is of a call that is too large to hold as cells. */
export function isPacked({ call }: Share): boolean {
  return call.rows instanceof PackedRows;
}
