// A spreadsheet's row of totals looks like data, and stored as data it would double every sum.
import type { Cell } from "../../schema/types.ts";

/** Only without quotes, so that quoting the word keeps the row. */
export const TOTAL_LABEL = /^[,;|\s]*(?:(?:grand |sub)?totals?|sum|summe|gesamt):? *(?:[,;|\t]|$)/i;

/** The sum of each column of the rows so far. */
export class Totals {
  readonly #sums: number[] = [];
  #rows = 0;
  /** How many rows of the present chunk are in the sums. */
  #summed = 0;

  #addUpTo(columns: readonly (readonly Cell[])[], end: number): void {
    columns.forEach((cells, index) => {
      let sum = this.#sums[index] ?? 0;
      for (let row = this.#summed; row < end; row++) if (typeof cells[row] === "number") sum += cells[row] as number;
      this.#sums[index] = sum;
    });
    this.#rows += end - this.#summed;
    this.#summed = end;
  }

  endChunk(columns: readonly (readonly Cell[])[], length: number): void {
    this.#addUpTo(columns, length);
    this.#summed = 0;
  }

  /** Whether a number in that row of the chunk is the sum of the two or more rows above it. */
  areIn(columns: readonly (readonly Cell[])[], row: number): boolean {
    this.#addUpTo(columns, row);
    return this.#rows > 1 && columns.some((cells, index) => {
      const cell = cells[row];
      return typeof cell === "number" && Math.abs(cell - this.#sums[index]) < Math.abs(cell) * 1e-9;
    });
  }
}
