// The order of a buffer's keys, which are numbered as they come. It is brought up to date only now and then, so a reader
// goes through the newest few one by one. It never changes, and snapshots share it.
import type { ByteString } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import { type NumberedKeys, sortKeys } from "./key_sort.ts";

/** A reader goes through this many new keys before it sorts them in. */
const UNSORTED_KEYS_MAX = 512;
/** With more new keys than this, sorting them all again is quicker than finding each one's place. */
const SORTED_IN_SHARE_MAX = 1 / 16;
const FIRST_SLICE_KEYS = 32;
const SLICE_KEYS_MAX = 2048;

export interface BufferKeys extends NumberedKeys {
  /** The nth key's number is n times this. */
  readonly stride: number;
  isBelow(key: number, bound: ByteString): boolean;
}

/** The numbers of the keys from the `first` on, up to but not including the `end`th. */
export function keyNumbers({ stride }: BufferKeys, first: number, end: number): Int32Array {
  const numbers = new Int32Array(end - first);
  for (let nth = first; nth < end; nth++) numbers[nth - first] = nth * stride;
  return numbers;
}

/** How many of the first of `sorted` pass a test. */
function countPassing(sorted: Int32Array, passes: (key: number) => boolean): number {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >> 1;
    if (passes(sorted[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** `many` is in order already. It is quick if `few` is short. */
function sortedIn(keys: BufferKeys, many: Int32Array, few: Int32Array): Int32Array {
  if (few.length === 0) return many;
  const order = new Int32Array(many.length + few.length);
  let taken = 0;
  sortKeys(few, keys).forEach((key, nth) => {
    const below = countPassing(many, (other) => keys.isBefore(other, key));
    order.set(many.subarray(taken, below), taken + nth);
    order[below + nth] = key;
    taken = below;
  });
  order.set(many.subarray(taken), taken + few.length);
  return order;
}

/** Where each slice of so many keys starts and ends. They grow, since many readers want only the first few keys. */
export function* growingSlices(count: number, reverse: boolean): Generator<[start: number, end: number]> {
  for (let done = 0, size = FIRST_SLICE_KEYS; done < count; size = Math.min(SLICE_KEYS_MAX, size * 4)) {
    const next = Math.min(count, done + size);
    yield reverse ? [count - next, count - done] : [done, next];
    done = next;
  }
}

export class KeyOrder {
  static readonly NONE: KeyOrder = new KeyOrder(new Int32Array(0));

  /** `sorted` has the first so many keys. */
  private constructor(private readonly sorted: Int32Array) {}

  get memoryBytes(): number {
    return this.sorted.byteLength;
  }

  /** An order that leaves few of the first `count` keys unsorted. */
  upTo(keys: BufferKeys, count: number): KeyOrder {
    const { sorted } = this;
    const unsorted = count - sorted.length;
    if (unsorted <= UNSORTED_KEYS_MAX) return this;
    if (unsorted > count * SORTED_IN_SHARE_MAX) return new KeyOrder(sortKeys(keyNumbers(keys, 0, count), keys));
    return new KeyOrder(sortedIn(keys, sorted, keyNumbers(keys, sorted.length, count)));
  }

  /** Those of the first `count` keys that are within a range, in order. */
  within(keys: BufferKeys, count: number, { start, end }: KeyRange): Int32Array {
    const { sorted } = this;
    const isBelowEnd = (key: number): boolean => end === undefined || keys.isBelow(key, end);
    const unsorted = keyNumbers(keys, sorted.length, count).filter((key) =>
      !keys.isBelow(key, start) && isBelowEnd(key)
    );
    const first = countPassing(sorted, (key) => keys.isBelow(key, start));
    return sortedIn(keys, sorted.subarray(first, countPassing(sorted, isBelowEnd)), unsorted);
  }
}
