// A block is a few KiB of sorted pairs, searched where it lies: the keys and values end to end, then for each pair two
// 16-bit numbers (where its key starts, and where its value does), then the count. A value ends where the next key starts.
import type { ByteString } from "../byte_string.ts";

/** Sorted keys and their values. */
export interface Pairs {
  readonly keys: ByteString[];
  readonly values: ByteString[];
}

/** Every pair but the last must end within the first 32 KiB, and no key may be longer than that. */
export function encodeBlock({ keys, values }: Pairs, start: number, end: number): ByteString {
  const parts: ByteString[] = [];
  const trailer: number[] = [];
  for (let index = start, at = 0; index < end; index++) {
    const valueAt = at + keys[index].length;
    parts.push(keys[index], values[index]);
    trailer.push(at & 255, at >> 8, valueAt & 255, valueAt >> 8);
    at = valueAt + values[index].length;
  }
  trailer.push((end - start) & 255, (end - start) >> 8);
  parts.push(String.fromCharCode(...trailer));
  return parts.join("");
}

function numberAt(block: ByteString, at: number): number {
  return block.charCodeAt(at) | (block.charCodeAt(at + 1) << 8);
}

export function findInBlock(block: ByteString, key: ByteString): ByteString | undefined {
  const count = numberAt(block, block.length - 2);
  const trailer = block.length - 2 - count * 4;
  for (let low = 0, high = count - 1; low <= high;) {
    const middle = (low + high) >> 1;
    const keyAt = numberAt(block, trailer + middle * 4);
    const valueAt = numberAt(block, trailer + middle * 4 + 2);
    const shared = Math.min(key.length, valueAt - keyAt);
    let order = 0;
    for (let index = 0; order === 0 && index < shared; index++) {
      order = key.charCodeAt(index) - block.charCodeAt(keyAt + index);
    }
    if (order === 0) order = key.length - (valueAt - keyAt);
    if (order < 0) high = middle - 1;
    else if (order > 0) low = middle + 1;
    else return block.substring(valueAt, middle === count - 1 ? trailer : numberAt(block, trailer + middle * 4 + 4));
  }
  return undefined;
}

/** Adds the block's pairs to `pairs`. */
export function decodeBlock(block: ByteString, pairs: Pairs): void {
  const count = numberAt(block, block.length - 2);
  const trailer = block.length - 2 - count * 4;
  for (let index = 0, keyAt = 0; index < count; index++) {
    const valueAt = numberAt(block, trailer + index * 4 + 2);
    pairs.keys.push(block.substring(keyAt, valueAt));
    keyAt = index === count - 1 ? trailer : numberAt(block, trailer + index * 4 + 4);
    pairs.values.push(block.substring(valueAt, keyAt));
  }
}

/** How many of the sorted `keys` are below `key`. */
export function countBelow(keys: readonly ByteString[], key: ByteString): number {
  let low = 0;
  for (let high = keys.length; low < high;) {
    const middle = (low + high) >> 1;
    if (keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}
