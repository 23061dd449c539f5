// Sorts numbered keys four bytes at a time. Comparing the keys themselves takes several times as long, in cache misses.

/** A double holds four bytes of key above an index of this size. */
const INDEX_LIMIT = 2 ** 21;
const RADIX_KEYS_MIN = 24;
const RADIX_DEPTH_MAX = 64;

/** Keys that all differ. */
export interface NumberedKeys {
  /** Four bytes from `depth` on, padded with zeros, as an unsigned number. */
  word(key: number, depth: number): number;
  isBefore(key: number, other: number): boolean;
}

function insertionSort(order: Int32Array, from: number, to: number, keys: NumberedKeys): void {
  for (let next = from + 1; next < to; next++) {
    const key = order[next];
    let at = next;
    for (; at > from && keys.isBefore(key, order[at - 1]); at--) order[at] = order[at - 1];
    order[at] = key;
  }
}

/** Sorts `order`, whose keys agree on their first `depth` bytes, in place. */
export function sortKeys(order: Int32Array, keys: NumberedKeys, depth = 0): Int32Array {
  // Keys that share a prefix often come in order, as they do when the rest is a time.
  if (order.every((key, at) => at === 0 || keys.isBefore(order[at - 1], key))) return order;
  if (order.length > INDEX_LIMIT || depth === RADIX_DEPTH_MAX) {
    return order.sort((a, b) => keys.isBefore(a, b) ? -1 : 1);
  }
  const packed = new Float64Array(order.length);
  for (let at = 0; at < order.length; at++) packed[at] = keys.word(order[at], depth) * INDEX_LIMIT + at;
  packed.sort();
  const unsorted = order.slice();
  for (let start = 0, end = 0; start < order.length; start = end) {
    const base = Math.floor(packed[start] / INDEX_LIMIT) * INDEX_LIMIT;
    for (; end < order.length && packed[end] < base + INDEX_LIMIT; end++) order[end] = unsorted[packed[end] - base];
    if (end - start < RADIX_KEYS_MIN) insertionSort(order, start, end, keys);
    else sortKeys(order.subarray(start, end), keys, depth + 4);
  }
  return order;
}
