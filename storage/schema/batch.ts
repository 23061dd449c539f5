// Rows by column: what file readers hand to writes, and what scans hand to file writers.
import type { Cell, ColumnType } from "./types.ts";

export interface Vector {
  readonly name: string;
  readonly type: ColumnType;
  readonly nullable: boolean;
  /** Checked cells of `type`. Numbers with no null among them may come as a typed array. */
  readonly cells: ArrayLike<Cell>;
}

export class Batch {
  constructor(readonly length: number, readonly vectors: readonly Vector[]) {}

  /** Rows `start` up to, but not including, `end`. */
  slice(start: number, end: number): Batch {
    if (start === 0 && end >= this.length) return this;
    return this.pick(Array.from({ length: Math.min(end, this.length) - start }, (_, index) => start + index));
  }

  pick(rows: readonly number[]): Batch {
    const vectors = this.vectors.map((vector) => ({ ...vector, cells: rows.map((row) => vector.cells[row]) }));
    return new Batch(rows.length, vectors);
  }
}

/** What a write is given: objects that nothing has checked yet, or typed columns. */
export type Rows = readonly unknown[] | Batch;

export type WriteOp = "append" | "upsert" | "insert" | "patch" | "delete";

/** A JSON number that a double might not hold, as it was written. */
export class ExactNumber {
  constructor(readonly text: string) {}
}
