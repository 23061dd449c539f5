// Gives each group a number, from 0 in the order in which they are met, so that state can be kept in arrays.
//
// Each column of `groupBy` numbers its own distinct cells. A group of several columns is numbered a column at a time:
// the number of the columns so far, paired with the next column's. So no row needs a key to be built for it.
import type { Cell } from "../../schema/types.ts";
import { cellEntryBytes, CellMap } from "./cell_map.ts";
import { keptCell, SLOT_BYTES, type StateFootprint } from "./memory.ts";

/** Up to this length, hashing a string here is quicker than the map's call into the runtime to do so. */
const SHORT_LENGTH_MAX = 24;
const RECENT_SLOTS_FIRST = 2 ** 12;
const RECENT_SLOTS_MAX = 2 ** 16;

/** `slots` is a power of two. */
function recentSlotOf(text: string, slots: number): number {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x9e3779b1);
  return hash >>> (Math.clz32(slots) + 1);
}

/** Numbers the distinct cells of one column. As in a filter, NaN equals itself, and -0 equals 0. */
class CellNumbers {
  readonly cells: Cell[] = [];
  readonly #numbers = new CellMap();
  /** By its slot, the number of a short string that was met lately. It is a guess, to be checked against `cells`. */
  #recent = new Int32Array(0);

  constructor(private readonly footprint: StateFootprint) {}

  /** Writes the number of each cell from `start` on, until `into` is full. */
  assign(cells: ArrayLike<Cell>, start: number, into: Int32Array): void {
    for (let index = 0; index < into.length; index++) {
      const cell = cells[start + index];
      const isShortString = typeof cell === "string" && cell.length <= SHORT_LENGTH_MAX;
      into[index] = isShortString ? this.#numberOfShort(cell) : this.#numberOf(cell);
    }
  }

  #numberOfShort(text: string): number {
    const slots = this.#recent.length;
    if (slots <= 2 * this.cells.length && slots < RECENT_SLOTS_MAX) {
      this.#recent = this.footprint.grown(this.#recent, Math.max(RECENT_SLOTS_FIRST, 4 * slots));
    }
    const slot = recentSlotOf(text, this.#recent.length);
    if (this.cells[this.#recent[slot]] !== text) this.#recent[slot] = this.#numberOf(text);
    return this.#recent[slot];
  }

  #numberOf(cell: Cell): number {
    return this.#numbers.get(cell) ?? this.#add(cell);
  }

  #add(cell: Cell): number {
    const kept = keptCell(cell);
    const number = this.cells.push(kept) - 1;
    this.#numbers.set(kept, number);
    this.footprint.bytes += SLOT_BYTES + cellEntryBytes(kept);
    return number;
  }
}

/** So that nobody can choose rows that collide. Nothing that can be observed depends on it. */
const SEED = Math.random() * 2 ** 32 | 0;

function hashOfPair(left: number, right: number): number {
  const first = Math.imul(left ^ SEED, 0x9e3779b1);
  const second = Math.imul(first ^ (first >>> 15) ^ right, 0x85ebca6b);
  const third = Math.imul(second ^ (second >>> 13), 0xc2b2ae35);
  return third ^ (third >>> 16);
}

/** Numbers distinct pairs of numbers, in a hash table with linear probing that is at most half full. */
class PairNumbers {
  count = 0;
  lefts = new Int32Array(0);
  rights = new Int32Array(0);
  /** A pair's number plus one, or 0 where there is none. */
  #slots = new Int32Array(16);

  constructor(private readonly footprint: StateFootprint) {}

  /** Replaces each of `lefts` with the number of the pair that it makes with its match in `rights`. */
  assign(lefts: Int32Array, rights: Int32Array): void {
    for (let index = 0; index < lefts.length; index++) {
      const slot = this.#slotOf(lefts[index], rights[index]);
      const number = this.#slots[slot] - 1;
      lefts[index] = number >= 0 ? number : this.#add(slot, lefts[index], rights[index]);
    }
  }

  /** Where the pair is, or else the free slot where it belongs. */
  #slotOf(left: number, right: number): number {
    const slots = this.#slots;
    const mask = slots.length - 1;
    for (let slot = hashOfPair(left, right) & mask;; slot = (slot + 1) & mask) {
      const number = slots[slot] - 1;
      if (number < 0 || (this.lefts[number] === left && this.rights[number] === right)) return slot;
    }
  }

  #add(slot: number, left: number, right: number): number {
    const number = this.count++;
    this.lefts = this.footprint.grown(this.lefts, this.count);
    this.rights = this.footprint.grown(this.rights, this.count);
    this.lefts[number] = left;
    this.rights[number] = right;
    this.#slots[slot] = number + 1;
    if (2 * this.count > this.#slots.length) this.#doubleSlots();
    return number;
  }

  #doubleSlots(): void {
    this.footprint.bytes += this.#slots.byteLength;
    this.#slots = new Int32Array(2 * this.#slots.length);
    for (let number = 0; number < this.count; number++) {
      this.#slots[this.#slotOf(this.lefts[number], this.rights[number])] = number + 1;
    }
  }
}

export class GroupNumbers {
  readonly #columns: readonly CellNumbers[];
  /** Entry n numbers the groups of the first n + 2 columns. */
  readonly #pairs: readonly PairNumbers[];

  constructor(columnCount: number, footprint: StateFootprint) {
    this.#columns = Array.from({ length: columnCount }, () => new CellNumbers(footprint));
    this.#pairs = this.#columns.slice(1).map(() => new PairNumbers(footprint));
  }

  /** With no columns there is one group, even before any row. */
  get count(): number {
    return this.#pairs.at(-1)?.count ?? this.#columns[0]?.cells.length ?? 1;
  }

  /** The group of each of `length` rows. Each column's cells for them begin at its `start`. */
  assign(columns: readonly { cells: ArrayLike<Cell>; start: number }[], length: number): Int32Array {
    const groups = new Int32Array(length);
    const numbers = new Int32Array(columns.length > 1 ? length : 0);
    for (const [index, { cells, start }] of columns.entries()) {
      this.#columns[index].assign(cells, start, index === 0 ? groups : numbers);
      if (index > 0) this.#pairs[index - 1].assign(groups, numbers);
    }
    return groups;
  }

  /** What a group has in one of its columns. */
  cell(group: number, column: number): Cell {
    let number = group;
    for (let last = this.#pairs.length; last > column; last--) number = this.#pairs[last - 1].lefts[number];
    if (column > 0) number = this.#pairs[column - 1].rights[number];
    return this.#columns[column].cells[number];
  }
}
