// The public types of atomic commits.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { ColumnOf, KeyOf, PatchOf, RowsIn, WhereOf, WriteOf } from "./row_types.ts";
import type { Table, WriteOptions } from "./types.ts";

/** What one step of an atomic commit did. */
export interface StepResult {
  /** Rows or keys sent. */
  rows: number;
  /** Changes that this call made. */
  changed: number;
  /** With `if` or `returning`: the indexes of the rows that made no change. */
  unchanged?: number[];
  /** With `returning`: for each row sent, its key's stored row just after its turn, or null. */
  returned?: (Record<string, unknown> | null)[];
}

/** What an atomic commit did. With `ok: false` it stored nothing, because that row of that step did not hold. */
export type AtomicResult =
  | { ok: true; duplicate: boolean; results: StepResult[] }
  | { ok: false; step: number; row: number };

/** Options of a step that merges or deletes. */
export interface StepOptions<D extends TableDefinition = TableDefinition> {
  /** The commit is made only if the stored row of each key meets this. */
  if?: WhereOf<D>;
  /** Adds `returned` to the step's result. */
  returning?: boolean;
}

/** Steps that take effect together or not at all. Each method adds one, and returns this same object. */
export interface Atomic {
  /** Holds if each key has a row that meets `where`, or with null, if none has a row. */
  check<D extends TableDefinition>(table: Table<D> | string, keys: RowsIn<KeyOf<D>>, where: WhereOf<D> | null): Atomic;
  /** Adds rows to a log table. */
  append<D extends TableDefinition>(table: Table<D> | string, rows: RowsIn<WriteOf<D>>): Atomic;
  /** Merges whole rows. */
  upsert<D extends TableDefinition>(
    table: Table<D> | string,
    rows: RowsIn<WriteOf<D>>,
    options?: StepOptions<D>,
  ): Atomic;
  /** Stores rows, and holds only if all their keys are absent. */
  insert<D extends TableDefinition>(
    table: Table<D> | string,
    rows: RowsIn<WriteOf<D>>,
    options?: Omit<StepOptions<D>, "if">,
  ): Atomic;
  /** Merges only the columns present in each row. */
  patch<D extends TableDefinition>(
    table: Table<D> | string,
    rows: RowsIn<PatchOf<D>>,
    options?: StepOptions<D>,
  ): Atomic;
  /** Removes rows, or with `columns` sets those to null. */
  delete<D extends TableDefinition>(
    table: Table<D> | string,
    keys: RowsIn<PatchOf<D>>,
    options?: StepOptions<D> & { columns?: readonly ColumnOf<D>[] },
  ): Atomic;
  /** Runs the steps in order. A race with another write is never a reason to fail. */
  commit(options?: WriteOptions): Promise<AtomicResult>;
}
