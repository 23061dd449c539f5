// What an erasure leaves of an entry. Every row keeps its place, and so its offset. One that is erased is a _gap_: its
// cells are blank, and a further column, which no table has, names the erasure.
import { Layout, type StoredColumn } from "../../storage/codec/columns.ts";
import type { WalEntry } from "./entry.ts";

/** Column ids start at 1. */
const ERASED_BY_COLUMN = 0;

/**
 * For each row: null, or the id of the erasure that made it a gap. The id is negative for an update that has only lost its
 * row before, and is an insert now.
 */
export type ErasedBy = readonly (number | null)[];

export function isRewritten({ columns }: WalEntry): boolean {
  return columns.layouts().some(([id]) => id === ERASED_BY_COLUMN);
}

export function erasedBy({ columns }: WalEntry): ErasedBy {
  return columns.cells(ERASED_BY_COLUMN) as ErasedBy;
}

export function isGap(mark: number | null): boolean {
  return mark !== null && mark > 0;
}

/** The entry's columns, as arrays of the caller's own, with `marks` in place of those that it had. */
export function columnsMarked({ columns }: WalEntry, marks: ErasedBy): StoredColumn[] {
  const own = columns.layouts().filter(([id]) => id !== ERASED_BY_COLUMN)
    .map(([id, layout]) => ({ id, layout, cells: Array.from(columns.cells(id)) }));
  return [...own, { id: ERASED_BY_COLUMN, layout: Layout.int32, cells: marks }];
}

/** Those of rows `start` up to, but not including, `end` that are no gaps. Undefined if that is all of them. */
export function keptRows(entry: WalEntry, start: number, end: number): number[] | undefined {
  if (!isRewritten(entry)) return undefined;
  const marks = erasedBy(entry);
  const kept: number[] = [];
  for (let row = start; row < end; row++) if (!isGap(marks[row])) kept.push(row);
  return kept.length < end - start ? kept : undefined;
}

/** Rising numbers as stretches of consecutive ones, each by its first index and the index after its last. */
export function* stretchesOf(numbers: ArrayLike<number>, length = numbers.length): Generator<[number, number]> {
  for (let start = 0, end = 1; start < length; start = end++) {
    while (end < length && numbers[end] === numbers[end - 1] + 1) end++;
    yield [start, end];
  }
}

/** The stretches of those rows that lie between gaps, each from its first row to the row after its last. */
export function keptStretches(entry: WalEntry, start: number, end: number): [number, number][] {
  const kept = keptRows(entry, start, end);
  return kept ? [...stretchesOf(kept)].map(([first, after]) => [kept[first], kept[after - 1] + 1]) : [[start, end]];
}

/** The id of the latest erasure that has changed any of those rows, or 0. */
export function lastErasureIn(entry: WalEntry, start: number, end: number): number {
  if (!isRewritten(entry)) return 0;
  return erasedBy(entry).slice(start, end).reduce<number>((last, mark) => Math.max(last, Math.abs(mark ?? 0)), 0);
}
