// What every aggregate function keeps its state in: one object for all groups, which takes a column's cells at a time.
// A state depends only on which values it holds, and never on the order in which they came and went.
import type { Cell } from "../../schema/types.ts";

/** 1 adds rows, and -1 takes them out again. */
export type Weight = 1 | -1;

/** Consecutive rows of a batch. */
export interface GroupedRows {
  /** The index of the first in the batch. */
  readonly start: number;
  /** Each one's group. */
  readonly groups: Int32Array;
  readonly weight: Weight;
}

export interface ColumnAccumulator {
  /** Makes room for that many groups. */
  grow(groupCount: number): void;
  /** `cells` is a column of the whole batch. Nulls are skipped. */
  add(rows: GroupedRows, cells: ArrayLike<Cell>): void;
}
