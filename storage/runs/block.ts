// A block is a few KiB of sorted pairs, searched where it lies: the keys and values end to end, then for each pair two
// 16-bit numbers (where its key starts, and where its value does), then the count. A value ends where the next key starts.
import { Buffer } from "node:buffer";
import { type ByteString, copyInto } from "../byte_string.ts";

/** Blocks stay outside the script heap, which V8 lets grow to several times what it holds. */
export type Block = Buffer;

export function asBlock(bytes: Uint8Array): Block {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** With the objects that hold it. */
export function blockMemory(block: Block): number {
  return block.length + 200;
}

/** Sorted keys and their values. */
export interface Pairs {
  readonly keys: ByteString[];
  readonly values: ByteString[];
}

/** Every pair but the last must end within the first 32 KiB, and no key may be longer than that. */
export function encodeBlock({ keys, values }: Pairs, start: number, end: number): Block {
  const parts: ByteString[] = [];
  for (let index = start; index < end; index++) parts.push(keys[index], values[index]);
  const text = parts.join("");
  const block = Buffer.allocUnsafeSlow(text.length + parts.length * 2 + 2);
  copyInto(block, 0, text);
  for (let part = 0, at = 0; part < parts.length; at += parts[part++].length) {
    setNumber(block, text.length + part * 2, at);
  }
  setNumber(block, block.length - 2, end - start);
  return block;
}

function setNumber(block: Block, at: number, value: number): void {
  block[at] = value;
  block[at + 1] = value >> 8;
}

function numberAt(block: Block, at: number): number {
  return block[at] | (block[at + 1] << 8);
}

export function findInBlock(block: Block, key: ByteString): ByteString | undefined {
  const count = numberAt(block, block.length - 2);
  const trailer = block.length - 2 - count * 4;
  for (let low = 0, high = count - 1; low <= high;) {
    const middle = (low + high) >> 1;
    const keyAt = numberAt(block, trailer + middle * 4);
    const valueAt = numberAt(block, trailer + middle * 4 + 2);
    const shared = Math.min(key.length, valueAt - keyAt);
    let order = 0;
    for (let index = 0; order === 0 && index < shared; index++) {
      order = key.charCodeAt(index) - block[keyAt + index];
    }
    if (order === 0) order = key.length - (valueAt - keyAt);
    if (order < 0) high = middle - 1;
    else if (order > 0) low = middle + 1;
    else {return block.toString(
        "latin1",
        valueAt,
        middle === count - 1 ? trailer : numberAt(block, trailer + middle * 4 + 4),
      );}
  }
  return undefined;
}

/** Adds the block's pairs to `pairs`. */
export function decodeBlock(block: Block, pairs: Pairs): void {
  const count = numberAt(block, block.length - 2);
  const trailer = block.length - 2 - count * 4;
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
