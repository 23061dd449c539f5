// How many rows, or how many values, each group has.
import type { Cell } from "../../schema/types.ts";
import type { ColumnAccumulator, GroupedRows } from "./accumulator.ts";
import type { StateFootprint } from "./memory.ts";

export class Counts implements ColumnAccumulator {
  #counts = new Float64Array(0);

  constructor(private readonly footprint: StateFootprint) {}

  grow(groupCount: number): void {
    this.#counts = this.footprint.grown(this.#counts, groupCount);
  }

  addRows({ groups, weight }: GroupedRows): void {
    const counts = this.#counts;
    for (let index = 0; index < groups.length; index++) counts[groups[index]] += weight;
  }

  add({ start, groups, weight }: GroupedRows, cells: ArrayLike<Cell>): void {
    const counts = this.#counts;
    for (let index = 0; index < groups.length; index++) {
      if (cells[start + index] !== null) counts[groups[index]] += weight;
    }
  }

  of(group: number): number {
    return this.#counts[group];
  }
}
