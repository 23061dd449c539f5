// The blocks of an index. Neighbouring keys share most of their bytes, and none is looked up, so each is stored as what it
// adds to the one before. A pair is how many bytes its key shares, how many more it has and how many its value has; then
// those bytes. The first two are counts, and the third is one byte.
import { Buffer } from "node:buffer";
import type { ByteString } from "../byte_string.ts";
import { ByteWriter, Scratch } from "../codec/bytes.ts";
import { assert } from "../errors.ts";
import type { Block, Pairs } from "./block.ts";
import type { PairBuilder, PairCursor } from "./block_bytes.ts";

/** No key is long enough for a count of more than two bytes. */
const HEADER_BYTES_MAX = 5;

export class PrefixBuilder implements PairBuilder {
  count = 0;
  readonly #out = new ByteWriter();
  /** It outlasts its block. */
  readonly #lastKey = new ByteWriter();
  #isFirst = true;

  hasRoom(pairBytes: number, blockBytes: number): boolean {
    return this.count === 0 || this.#out.length + HEADER_BYTES_MAX + pairBytes <= blockBytes;
  }

  add(bytes: Uint8Array, keyAt: number, valueAt: number, end: number): void {
    const keyLength = valueAt - keyAt;
    const lastLength = this.#lastKey.length;
    this.#lastKey.reserve(keyLength);
    const last = this.#lastKey.bytes;
    const shorter = Math.min(lastLength, keyLength);
    let same = 0;
    while (same < shorter && last[same] === bytes[keyAt + same]) same++;
    const rises = same === shorter ? keyLength > lastLength : bytes[keyAt + same] > last[same];
    assert(rises || this.#isFirst, "a run's keys do not rise");
    assert(end - valueAt < 256, "an index's value is too long");
    const shared = this.count === 0 ? 0 : same;
    const out = this.#out.count(shared).count(keyLength - shared).byte(end - valueAt);
    out.reserve(end - keyAt);
    const target = out.bytes;
    let to = out.length;
    for (let at = shared; at < keyLength; at++) target[to++] = last[at] = bytes[keyAt + at];
    for (let at = valueAt; at < end; at++) target[to++] = bytes[at];
    out.length = to;
    this.#lastKey.length = keyLength;
    this.#isFirst = false;
    this.count++;
  }

  lastKey(): ByteString {
    return this.#lastKey.toByteString();
  }

  finish(): Block {
    const block = this.#out.bytes.subarray(0, this.#out.length);
    this.#out.length = 0;
    this.count = 0;
    return block;
  }
}

/** It puts each pair together in memory of its own. */
export class PrefixCursor implements PairCursor {
  bytes: Buffer = Buffer.allocUnsafe(256);
  readonly keyAt = 0;
  valueAt = 0;
  end = 0;
  #block: Uint8Array = new Uint8Array();
  #at = 0;

  start(block: Block): void {
    this.#block = block;
    this.#at = 0;
    this.next();
  }

  next(): boolean {
    const block = this.#block;
    if (this.#at >= block.length) return false;
    const shared = this.#count();
    this.valueAt = shared + this.#count();
    const end = this.end = this.valueAt + block[this.#at];
    if (end > this.bytes.length) this.bytes = Buffer.concat([this.bytes], 2 * end);
    const { bytes } = this;
    let from = this.#at + 1;
    for (let at = shared; at < end; at++) bytes[at] = block[from++];
    this.#at = from;
    return true;
  }

  #count(): number {
    const first = this.#block[this.#at++];
    return first < 128 ? first : (first & 127) | this.#block[this.#at++] << 7;
  }
}

const cursor = new PrefixCursor();
const scratch = new Scratch();

/** Adds the block's pairs to `pairs`. */
export function decodePrefixBlock(block: Block, pairs: Pairs): void {
  const out = scratch.take();
  const ends: number[] = [];
  cursor.start(block);
  do {
    const { bytes, valueAt, end } = cursor;
    out.reserve(end);
    const { bytes: target, length: start } = out;
    for (let at = 0; at < end; at++) target[start + at] = bytes[at];
    ends.push(start + valueAt, start + end);
    out.length += end;
  } while (cursor.next());
  const text = out.toByteString();
  for (let nth = 0, keyAt = 0; nth < ends.length; keyAt = ends[nth + 1], nth += 2) {
    pairs.keys.push(text.substring(keyAt, ends[nth]));
    pairs.values.push(text.substring(ends[nth], ends[nth + 1]));
  }
}
