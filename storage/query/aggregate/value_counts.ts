// How often each group has each value. That gives a distinct count, a minimum and a maximum that survive taking a
// value out, and with values rounded to their bins, quantiles.
import type { Cell } from "../../schema/types.ts";
import type { ColumnAccumulator, GroupedRows } from "./accumulator.ts";
import { cellEntryBytes, CellMap, EMPTY_CELL_MAP_BYTES, type ReadonlyCellMap } from "./cell_map.ts";
import { keptCell, SLOT_BYTES, type StateFootprint } from "./memory.ts";

const NO_VALUES: ReadonlyCellMap = new CellMap();

export class ValueCounts implements ColumnAccumulator {
  readonly #groups: (CellMap | undefined)[] = [];

  /** With `binOf`, it counts what that makes of each value. */
  constructor(private readonly footprint: StateFootprint, private readonly binOf?: (cell: Cell) => Cell) {}

  grow(groupCount: number): void {
    while (this.#groups.length < groupCount) {
      this.#groups.push(undefined);
      this.footprint.bytes += SLOT_BYTES;
    }
  }

  add({ start, groups, weight }: GroupedRows, cells: ArrayLike<Cell>): void {
    const { binOf, footprint } = this;
    for (let index = 0; index < groups.length; index++) {
      const cell = cells[start + index];
      if (cell === null) continue;
      const value = binOf === undefined ? cell : binOf(cell);
      const counts = this.#groups[groups[index]] ?? this.#begin(groups[index]);
      const count = counts.get(value);
      if (count === undefined) {
        counts.set(keptCell(value), weight);
        footprint.bytes += cellEntryBytes(value);
      } else if (count + weight === 0) {
        counts.delete(value);
        footprint.bytes -= cellEntryBytes(value);
      } else counts.set(value, count + weight);
    }
  }

  #begin(group: number): CellMap {
    const counts = new CellMap();
    this.#groups[group] = counts;
    this.footprint.bytes += EMPTY_CELL_MAP_BYTES;
    return counts;
  }

  /** In no order. No count is 0, and one is negative if its value was taken out more often than it was added. */
  of(group: number): ReadonlyCellMap {
    return this.#groups[group] ?? NO_VALUES;
  }

  /** `sign` is 1 for the greatest value, and -1 for the least. Null if the group has none. */
  extreme(group: number, compare: (a: Cell, b: Cell) => number, sign: 1 | -1): Cell {
    let extreme: Cell = null;
    for (const value of this.of(group).keys()) {
      if (extreme === null || sign * compare(value, extreme) > 0) extreme = value;
    }
    return extreme;
  }
}
