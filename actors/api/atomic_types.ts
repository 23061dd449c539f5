// The public types of atomic commits.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { OutcomeOf } from "./outcome_types.ts";
import type { Captured, IfKeyed, IfLog } from "./refusal_types.ts";
import type { ColumnOf, KeyOf, PatchOf, RowOf, RowsIn, WhereOf, WriteOf } from "./row_types.ts";
import type { Table, WriteOptions } from "./types.ts";
import type { View } from "./view_types.ts";

/** What one step of an atomic commit did, where the compiler does not know which step it was. */
export interface StepResult {
  /** Rows or keys sent. */
  rows: number;
  /** Changes that this step made. */
  changed: number;
  /** With `if` or `returning`: the indexes of the rows that made no change. */
  unchanged?: number[];
  /** With `returning`: for each row sent, its key's stored row just after its turn, or null. */
  returned?: (Record<string, unknown> | null)[];
}

/** What an atomic commit did. With `ok: false` it stored nothing, because that row of that step did not hold. */
export type AtomicResult<Results = StepResult[]> =
  | { ok: true; duplicate: boolean; results: Results }
  | { ok: false; step: number; row: number };

/** The options that make a write conditional or have it return rows, alone or as a step of an atomic commit. */
export interface StepOptions<D extends TableDefinition = TableDefinition> {
  /** Conditions on each key's stored row. A row that fails them is no change, and in an atomic commit fails it all. */
  if?: WhereOf<D>;
  /** Adds `returned` and `unchanged` to the result. */
  returning?: boolean;
}

/**
 * The results of `Earlier`'s steps, then that of one more with `Outcome`'s fields. The list stays open at its end,
 * since the builder is mutable and may get steps that its type never hears of. That also makes a builder with more steps
 * assignable to one with fewer.
 *
 * @internal
 */
type WithStep<Earlier, Outcome = unknown, Known extends unknown[] = []> = Earlier extends [infer First, ...infer Rest]
  ? WithStep<Rest, Outcome, [...Known, First]>
  : [...Known, { rows: number; changed: number } & Outcome, ...StepResult[]];

/**
 * Steps that take effect together or not at all. Each method adds one, and returns this same object.
 *
 * `Results` has the result of each step of one chain of calls, by its place in that chain. So if some steps are added
 * in a loop or a branch, add those whose results you read before them.
 */
export interface Atomic<Results = StepResult[]> {
  /** Holds if each key has a row that meets `where`, or with null, if none has a row. */
  check<D extends TableDefinition, Earlier>(
    this: Atomic<Earlier>,
    table: Table<D> | View<D> | string,
    keys: IfKeyed<D, never, RowsIn<KeyOf<D>>>,
    where: WhereOf<D> | null,
  ): Atomic<WithStep<Earlier>>;
  /** Adds rows to a log table. */
  append<D extends TableDefinition, Earlier>(
    this: Atomic<Earlier>,
    table: Table<D> | string,
    rows: IfLog<D, never, RowsIn<WriteOf<D>>>,
  ): Atomic<WithStep<Earlier>>;
  /** Merges whole rows. */
  upsert<D extends TableDefinition, Earlier, Options = undefined>(
    this: Atomic<Earlier>,
    table: Table<D> | string,
    rows: IfKeyed<D, never, RowsIn<WriteOf<D>>>,
    options?: Captured<Options, StepOptions<D>>,
  ): Atomic<WithStep<Earlier, OutcomeOf<Options, RowOf<D>>>>;
  /** Stores rows, and holds only if all their keys are absent. */
  insert<D extends TableDefinition, Earlier, Options = undefined>(
    this: Atomic<Earlier>,
    table: Table<D> | string,
    rows: IfKeyed<D, never, RowsIn<WriteOf<D>>>,
    options?: Captured<Options, Pick<StepOptions, "returning">>,
  ): Atomic<WithStep<Earlier, OutcomeOf<Options, RowOf<D>>>>;
  /** Merges only the columns present in each row. */
  patch<D extends TableDefinition, Earlier, Options = undefined>(
    this: Atomic<Earlier>,
    table: Table<D> | string,
    rows: IfKeyed<D, never, RowsIn<PatchOf<D>>>,
    options?: Captured<Options, StepOptions<D>>,
  ): Atomic<WithStep<Earlier, OutcomeOf<Options, RowOf<D>>>>;
  /** Removes rows, or with `columns` sets those to null. */
  delete<D extends TableDefinition, Earlier, Options = undefined>(
    this: Atomic<Earlier>,
    table: Table<D> | string,
    keys: IfKeyed<D, never, RowsIn<PatchOf<D>>>,
    options?: Captured<Options, StepOptions<D> & { columns?: readonly ColumnOf<D>[] }>,
  ): Atomic<WithStep<Earlier, OutcomeOf<Options, RowOf<D>>>>;
  /** Runs the steps in order. A race with another write is never a reason to fail. */
  commit(options?: WriteOptions): Promise<AtomicResult<Results>>;
}
