// Each group's least or greatest value, for rows that are only ever added.
import { assert } from "../../errors.ts";
import type { Cell } from "../../schema/types.ts";
import type { ColumnAccumulator, GroupedRows } from "./accumulator.ts";
import { heapBytes, keptCell, SLOT_BYTES, type StateFootprint } from "./memory.ts";

export class Extremes implements ColumnAccumulator {
  readonly #extremes: Cell[] = [];

  /** `sign` is 1 for the greatest value, and -1 for the least. */
  constructor(
    private readonly footprint: StateFootprint,
    private readonly compare: (a: Cell, b: Cell) => number,
    private readonly sign: 1 | -1,
  ) {}

  grow(groupCount: number): void {
    while (this.#extremes.length < groupCount) {
      this.#extremes.push(null);
      this.footprint.bytes += SLOT_BYTES;
    }
  }

  add({ start, groups, weight }: GroupedRows, cells: ArrayLike<Cell>): void {
    assert(weight === 1, "a value was taken out of a plain minimum or maximum");
    const { compare, sign } = this;
    const extremes = this.#extremes;
    for (let index = 0; index < groups.length; index++) {
      const cell = cells[start + index];
      if (cell === null) continue;
      const extreme = extremes[groups[index]];
      // Most rows are numbers that lose, which takes no call to tell. With a NaN this test fails.
      if (typeof cell === "number" && typeof extreme === "number" && sign * cell <= sign * extreme) continue;
      if (extreme !== null && sign * compare(cell, extreme) <= 0) continue;
      extremes[groups[index]] = keptCell(cell);
      this.footprint.bytes += heapBytes(cell) - heapBytes(extreme);
    }
  }

  of(group: number): Cell {
    return this.#extremes[group];
  }
}
