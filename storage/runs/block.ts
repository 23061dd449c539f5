// A block is a few KiB of sorted pairs, searched where it lies: the keys and values end to end, then for each pair two
// 16-bit numbers (where its key starts, and where its value does), then a byte of each key's hash, then the count.
// A value ends where the next key starts.
import { Buffer } from "node:buffer";
import type { ByteString } from "../byte_string.ts";
import { type ByteWriter, Scratch } from "../codec/bytes.ts";
import { assert } from "../errors.ts";
import { bloomHashAt } from "./bloom.ts";

/** Blocks stay outside the script heap, which V8 lets grow to several times what it holds. */
export type Block = Buffer;

export function asBlock(bytes: Uint8Array): Block {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Sorted keys and their values. */
export interface Pairs {
  readonly keys: ByteString[];
  readonly values: ByteString[];
}

export const PAIR_OVERHEAD_BYTES = 5;
const USUAL_TRAILER_BYTES = 384;
const MEMORY_LINE_BYTES = 64;

function tagOf(hash: number): number {
  return hash >>> 22;
}

const scratch = new Scratch();

/** Adds the trailer to the pairs in `out`. `places` are where each key starts and where its value does. */
export function endBlock(out: ByteWriter, places: readonly number[], hashes: number[]): Block {
  const count = places.length / 2;
  const trailer = out.length;
  assert(places.at(-1)! <= 0xffff, "a block's offsets do not fit 16 bits");
  out.reserve(count * PAIR_OVERHEAD_BYTES + 2);
  const block = out.bytes.subarray(0, trailer + count * PAIR_OVERHEAD_BYTES + 2);
  for (let index = 0; index < count; index++) {
    const keyAt = places[index * 2];
    const valueAt = places[index * 2 + 1];
    const hash = bloomHashAt(block, keyAt, valueAt);
    setNumber(block, trailer + index * 4, keyAt);
    setNumber(block, trailer + index * 4 + 2, valueAt);
    block[trailer + count * 4 + index] = tagOf(hash);
    hashes.push(hash);
  }
  setNumber(block, block.length - 2, count);
  return block;
}

/** Each key's `bloomHash` is added to `hashes`. The result is good until the next call. */
export function encodeBlock({ keys, values }: Pairs, start: number, end: number, hashes: number[]): Block {
  const parts: ByteString[] = [];
  const places: number[] = [];
  for (let index = start, keyAt = 0; index < end; index++) {
    parts.push(keys[index], values[index]);
    places.push(keyAt, keyAt + keys[index].length);
    keyAt += keys[index].length + values[index].length;
  }
  return endBlock(scratch.take().chars(parts.join("")), places, hashes);
}

function setNumber(block: Block, at: number, value: number): void {
  block[at] = value;
  block[at + 1] = value >> 8;
}

export function numberAt(block: Block, at: number): number {
  return block[at] | (block[at + 1] << 8);
}

/** Reads a byte of each line of memory that an ordinary block's trailer lies in. */
export function readTrailer(block: Block): number {
  let read = 0;
  const first = Math.max(0, block.length - USUAL_TRAILER_BYTES);
  for (let at = block.length - 1; at >= first; at -= MEMORY_LINE_BYTES) read |= block[at];
  return read;
}

/** `hash` is the key's `bloomHash`. Scanning the tags touches less memory than a binary search would. */
export function findInBlock(block: Block, key: ByteString, hash: number): ByteString | undefined {
  const count = numberAt(block, block.length - 2);
  const tags = block.length - 2 - count;
  const trailer = tags - count * 4;
  const tag = tagOf(hash);
  for (let index = 0; index < count; index++) {
    if (block[tags + index] !== tag) continue;
    const keyAt = numberAt(block, trailer + index * 4);
    const valueAt = numberAt(block, trailer + index * 4 + 2);
    if (valueAt - keyAt !== key.length) continue;
    let same = 0;
    while (same < key.length && key.charCodeAt(same) === block[keyAt + same]) same++;
    if (same < key.length) continue;
    return block.toString("latin1", valueAt, index === count - 1 ? trailer : numberAt(block, trailer + index * 4 + 4));
  }
  return undefined;
}

/** Adds the block's pairs to `pairs`. */
export function decodeBlock(block: Block, pairs: Pairs): void {
  const count = numberAt(block, block.length - 2);
  const trailer = block.length - 2 - count * PAIR_OVERHEAD_BYTES;
  const text = block.toString("latin1", 0, trailer);
  for (let index = 0, keyAt = 0; index < count; index++) {
    const valueAt = numberAt(block, trailer + index * 4 + 2);
    pairs.keys.push(text.substring(keyAt, valueAt));
    keyAt = index === count - 1 ? trailer : numberAt(block, trailer + index * 4 + 4);
    pairs.values.push(text.substring(valueAt, keyAt));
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
