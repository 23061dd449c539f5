// The values that a batch adds to its groups and takes out of them. They are only listed as they come, and put in order
// once, at the end: most of a batch's values are new to their group, so a map of counts would cost more than it saved.
import type { ColumnAccumulator, GroupedRows } from "../query/aggregate/accumulator.ts";
import { heapBytes, keptCell, SLOT_BYTES, type StateFootprint } from "../query/aggregate/memory.ts";
import type { Cell } from "../schema/types.ts";
import { type CountedValues, noValues, type ValueForm } from "./value_nodes.ts";

/** A typed array for as long as all of them are numbers. */
type ListedCells = Float64Array | Cell[];

/** Values with the group of each. */
class GroupedValues {
  #length = 0;
  #groups = new Int32Array(0);
  #cells: ListedCells = new Float64Array(0);
  /** Once it is in the order of the groups: where each group's values start. */
  #starts: Int32Array | undefined;

  constructor(private readonly footprint: StateFootprint) {}

  reserve(count: number): void {
    this.#groups = this.footprint.grown(this.#groups, this.#length + count);
    if (this.#cells instanceof Float64Array) this.#cells = this.footprint.grown(this.#cells, this.#length + count);
  }

  push(group: number, cell: Cell): void {
    if (typeof cell !== "number" && this.#cells instanceof Float64Array) {
      this.#cells = Array.from(this.#cells.subarray(0, this.#length));
    }
    if (Array.isArray(this.#cells)) this.footprint.bytes += 2 * SLOT_BYTES + heapBytes(cell);
    this.#groups[this.#length] = group;
    this.#cells[this.#length++] = keptCell(cell);
  }

  /** A group's values in order. No more may be pushed. */
  sorted(group: number, groupCount: number, { compare }: ValueForm): ListedCells {
    const starts = this.#starts ??= this.#gatherGroups(groupCount);
    const cells = this.#cells;
    const [start, end] = [starts[group], starts[group + 1]];
    // A typed array sorts by value, with NaN last.
    return cells instanceof Float64Array ? cells.subarray(start, end).sort() : cells.slice(start, end).sort(compare);
  }

  /** A counting sort. */
  #gatherGroups(groupCount: number): Int32Array {
    const [length, groups, cells] = [this.#length, this.#groups, this.#cells];
    const starts = new Int32Array(groupCount + 1);
    for (let at = 0; at < length; at++) starts[groups[at] + 1]++;
    for (let group = 0; group < groupCount; group++) starts[group + 1] += starts[group];
    const next = starts.slice();
    const gathered: ListedCells = cells instanceof Float64Array ? new Float64Array(length) : new Array<Cell>(length);
    for (let at = 0; at < length; at++) gathered[next[groups[at]]++] = cells[at];
    this.#cells = gathered;
    return starts;
  }
}

export class ValueChanges implements ColumnAccumulator {
  readonly #added: GroupedValues;
  readonly #removed: GroupedValues;
  #groupCount = 0;

  /** With `standIn`, it lists what that makes of each value. */
  constructor(
    footprint: StateFootprint,
    private readonly form: ValueForm,
    private readonly standIn?: (cell: Cell) => Cell,
  ) {
    this.#added = new GroupedValues(footprint);
    this.#removed = new GroupedValues(footprint);
  }

  grow(groupCount: number): void {
    this.#groupCount = groupCount;
  }

  add({ start, groups, weight }: GroupedRows, cells: ArrayLike<Cell>): void {
    const { standIn } = this;
    const list = weight === 1 ? this.#added : this.#removed;
    list.reserve(groups.length);
    for (let index = 0; index < groups.length; index++) {
      const cell = cells[start + index];
      if (cell !== null) list.push(groups[index], standIn === undefined ? cell : standIn(cell));
    }
  }

  /** By how much the count of each of a group's values changes, or undefined if none does. It takes no rows after this. */
  of(group: number): CountedValues | undefined {
    const { form, form: { compare } } = this;
    const added = this.#added.sorted(group, this.#groupCount, form);
    const removed = this.#removed.sorted(group, this.#groupCount, form);
    const change = noValues();
    for (let nextAdded = 0, nextRemoved = 0; nextAdded < added.length || nextRemoved < removed.length;) {
      const isAdded = nextRemoved === removed.length ||
        (nextAdded < added.length && compare(added[nextAdded], removed[nextRemoved]) <= 0);
      const value = isAdded ? added[nextAdded] : removed[nextRemoved];
      let count = 0;
      for (; nextAdded < added.length && compare(added[nextAdded], value) === 0; nextAdded++) count++;
      for (; nextRemoved < removed.length && compare(removed[nextRemoved], value) === 0; nextRemoved++) count--;
      if (count === 0) continue;
      change.values.push(value);
      change.counts.push(count);
    }
    return change.values.length > 0 ? change : undefined;
  }
}
