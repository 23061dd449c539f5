// What an aggregate's state takes in memory, as V8 lays it out. Whatever grows says so to one `StateFootprint`.
import { detached } from "../../byte_string.ts";
import type { Cell } from "../../schema/types.ts";

/** A place in an array, which grows by half at a time. */
export const SLOT_BYTES = 12;
/** An entry of a map is 28 bytes, and a map that has just grown is half empty. */
export const MAP_ENTRY_BYTES = 56;
export const EMPTY_MAP_BYTES = 200;

const NUMBER_BYTES = 16;
const BIGINT_BYTES = 32;
const STRING_HEADER_BYTES = 24;
/** V8 copies a shorter part of a string, and makes a longer one a view of the whole. */
const SLICE_LENGTH_MIN = 13;

/** What a cell takes besides its place. */
export function heapBytes(cell: Cell): number {
  if (typeof cell === "string") return STRING_HEADER_BYTES + 2 * cell.length;
  if (typeof cell === "number") return Number.isInteger(cell) && Math.abs(cell) < 2 ** 31 ? 0 : NUMBER_BYTES;
  return typeof cell === "bigint" ? BIGINT_BYTES : 0;
}

/** A cell that is fit to keep: a string no longer holds on to the batch that it was cut from, and -0 is 0. */
export function keptCell(cell: Cell): Cell {
  if (typeof cell === "string") return cell.length < SLICE_LENGTH_MIN ? cell : detached(cell);
  return cell === 0 ? 0 : cell;
}

export class StateFootprint {
  bytes = 0;

  /** `numbers` if it has that length, or else a longer copy that ends in zeros. */
  grown<T extends Float64Array | Int32Array>(numbers: T, length: number): T {
    if (length <= numbers.length) return numbers;
    const longer = new (numbers.constructor as new (length: number) => T)(Math.max(length, 2 * numbers.length));
    longer.set(numbers);
    this.bytes += longer.byteLength - numbers.byteLength;
    return longer;
  }
}
