// Reading and making blocks a pair at a time, with no strings.
import { Buffer } from "node:buffer";
import { type ByteString, toByteString } from "../byte_string.ts";
import { ByteWriter } from "../codec/bytes.ts";
import { assert } from "../errors.ts";
import { type Block, endBlock, numberAt, PAIR_OVERHEAD_BYTES } from "./block.ts";

/** Compares two stretches of bytes as keys. */
export function compareBytes(
  first: Uint8Array,
  firstAt: number,
  firstEnd: number,
  second: Uint8Array,
  secondAt: number,
  secondEnd: number,
): number {
  const length = Math.min(firstEnd - firstAt, secondEnd - secondAt);
  for (let at = 0; at < length; at++) {
    const difference = first[firstAt + at] - second[secondAt + at];
    if (difference !== 0) return difference;
  }
  return firstEnd - firstAt - (secondEnd - secondAt);
}

/** Like `compareBytes`, for equality alone. Neighbouring keys differ at their ends, so it starts there. */
export function areSameBytes(
  first: Uint8Array,
  firstAt: number,
  firstEnd: number,
  second: Uint8Array,
  secondAt: number,
  secondEnd: number,
): boolean {
  if (firstEnd - firstAt !== secondEnd - secondAt) return false;
  for (let at = firstEnd - firstAt - 1; at >= 0; at--) if (first[firstAt + at] !== second[secondAt + at]) return false;
  return true;
}

/** Makes the blocks of one run. */
export interface PairBuilder {
  /** Of the pairs in the block that is not finished. */
  readonly count: number;
  /** A block's first pair always has room. */
  hasRoom(pairBytes: number, blockBytes: number): boolean;
  /** Its key must be above the last. */
  add(bytes: Uint8Array, keyAt: number, valueAt: number, end: number): void;
  lastKey(): ByteString;
  /** Each key's `bloomHash` is added to `hashes`, if the block can be searched. It is good until the next pair is added. */
  finish(hashes: number[]): Block;
}

/** A place among the pairs of a block. The pair there lies in `bytes`. */
export interface PairCursor {
  readonly bytes: Buffer;
  readonly keyAt: number;
  readonly valueAt: number;
  readonly end: number;
  /** Goes to the first pair. */
  start(block: Block): void;
  /** Returns false if there is no other pair. */
  next(): boolean;
}

/** A longer pair is copied faster by a native call than by a loop. */
const LOOPED_BYTES_MAX = 96;

export class BlockBuilder implements PairBuilder {
  readonly #out = new ByteWriter();
  #places: number[] = [];
  /** Of the last block. */
  #lastKey: Uint8Array | undefined;

  get count(): number {
    return this.#places.length / 2;
  }

  hasRoom(pairBytes: number, blockBytes: number): boolean {
    return this.count === 0 || this.#out.length + pairBytes + (this.count + 1) * PAIR_OVERHEAD_BYTES <= blockBytes;
  }

  add(bytes: Uint8Array, keyAt: number, valueAt: number, end: number): void {
    assert(this.#isAboveLast(bytes, keyAt, valueAt), "a run's keys do not rise");
    const out = this.#out;
    out.reserve(end - keyAt);
    const { bytes: target, length: start } = out;
    if (end - keyAt > LOOPED_BYTES_MAX) target.set(bytes.subarray(keyAt, end), start);
    else for (let at = keyAt; at < end; at++) target[start + at - keyAt] = bytes[at];
    this.#places.push(start, start + valueAt - keyAt);
    out.length += end - keyAt;
  }

  lastKey(): ByteString {
    return toByteString(this.#lastKeyInBlock());
  }

  finish(hashes: number[]): Block {
    this.#lastKey = new Uint8Array(this.#lastKeyInBlock());
    const block = endBlock(this.#out, this.#places, hashes);
    this.#out.length = 0;
    this.#places = [];
    return block;
  }

  #lastKeyInBlock(): Uint8Array {
    return this.#out.bytes.subarray(this.#places.at(-2), this.#places.at(-1));
  }

  #isAboveLast(bytes: Uint8Array, keyAt: number, valueAt: number): boolean {
    const places = this.#places;
    const last = this.#lastKey;
    if (places.length === 0) return !last || compareBytes(last, 0, last.length, bytes, keyAt, valueAt) < 0;
    return compareBytes(this.#out.bytes, places[places.length - 2], places[places.length - 1], bytes, keyAt, valueAt) <
      0;
  }
}

export function pairCount(block: Block): number {
  return numberAt(block, block.length - 2);
}

export class BlockCursor implements PairCursor {
  bytes: Block = Buffer.alloc(0);
  keyAt = 0;
  valueAt = 0;
  end = 0;
  /** Of the block's pairs. */
  count = 0;
  #trailer = 0;
  #index = 0;

  /** Whether the value is not a tombstone. */
  get isRow(): boolean {
    return this.end > this.valueAt && this.bytes[this.valueAt] !== 0;
  }

  start(block: Block): void {
    this.bytes = block;
    this.count = pairCount(block);
    this.#trailer = block.length - 2 - this.count * PAIR_OVERHEAD_BYTES;
    this.goTo(0);
  }

  next(): boolean {
    if (this.#index + 1 >= this.count) return false;
    this.goTo(this.#index + 1);
    return true;
  }

  goTo(index: number): void {
    const at = this.#trailer + index * 4;
    this.#index = index;
    this.keyAt = numberAt(this.bytes, at);
    this.valueAt = numberAt(this.bytes, at + 2);
    this.end = index + 1 === this.count ? this.#trailer : numberAt(this.bytes, at + 4);
  }
}
