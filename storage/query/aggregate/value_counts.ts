// How often each group has each value, for rows that are only ever added. That gives a distinct count, and with values
// rounded to their bins, quantiles.
import { assert } from "../../errors.ts";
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
    assert(weight === 1, "a value was taken out of a plain count of values");
    const { binOf, footprint } = this;
    for (let index = 0; index < groups.length; index++) {
      const cell = cells[start + index];
      if (cell === null) continue;
      const value = binOf === undefined ? cell : binOf(cell);
      const counts = this.#groups[groups[index]] ?? this.#begin(groups[index]);
      const count = counts.get(value);
      if (count === undefined) {
        counts.set(keptCell(value), 1);
        footprint.bytes += cellEntryBytes(value);
      } else counts.set(value, count + 1);
    }
  }

  #begin(group: number): CellMap {
    const counts = new CellMap();
    this.#groups[group] = counts;
    this.footprint.bytes += EMPTY_CELL_MAP_BYTES;
    return counts;
  }

  /** In no order. */
  of(group: number): ReadonlyCellMap {
    return this.#groups[group] ?? NO_VALUES;
  }
}
