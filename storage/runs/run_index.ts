// A run's index has two levels, so a cold lookup reads a few KiB however large the run is: the root lists pages, and
// a page lists blocks and has the Bloom filter of their keys. Both levels have this one form: a count; for each child
// its extent and its last key; then the filter, which is empty in the root. It is searched where it lies.
import { type ByteString, detached, toByteString, wordOf } from "../byte_string.ts";
import { ByteReader, ByteWriter } from "../codec/bytes.ts";
import type { BlobRef, Extent } from "../kv/blobs.ts";
import type { Block } from "./block.ts";
import { mayHold } from "./bloom.ts";
import type { Slot } from "./cache.ts";

/** An immutable sorted run. Its root is the chunks from `root` to the end. */
export interface RunRef extends BlobRef {
  readonly root: number;
  readonly pairs: number;
  readonly bytes: number;
  /** Its blocks are those of `prefix_block.ts`. It can be scanned, but no key can be looked up in it. */
  readonly prefixed?: true;
}

export interface IndexEntry {
  readonly lastKey: ByteString;
  readonly extent: Extent;
}

export type IndexPage = Index<Block>;
export type Root = Index<IndexPage>;

export const PAGE_BLOCKS_MAX = 128;

// A child's fields.
const FIRST = 0;
const COUNT = 1;
const KEY_AT = 2;
const KEY_END = 3;
const FIELDS = 4;

export function encodeIndex(entries: readonly IndexEntry[], bloom: Uint8Array = new Uint8Array()): Uint8Array {
  const out = new ByteWriter().count(entries.length);
  for (const { extent, lastKey } of entries) out.count(extent.first).count(extent.count).sized(lastKey);
  return out.count(bloom.length).raw(bloom).view();
}

function sharedPrefix(first: ByteString, last: ByteString): ByteString {
  let length = 0;
  while (length < first.length && first.charCodeAt(length) === last.charCodeAt(length)) length++;
  return detached(first.slice(0, length));
}

/** The 30 bits of a key from `start` on, padded with zeros. Of two keys, the one with the lower lead is the lower. */
function leadOf(key: ByteString, start: number): number {
  return wordOf(key, start, key.length) >>> 2;
}

/** How many of the sorted `leads` are below `lead`. It has no branch for the processor to guess wrongly. */
function countUnder(leads: readonly number[], lead: number): number {
  let low = 0;
  for (let left = leads.length; left > 0; left >>= 1) {
    low += (leads[low + (left >> 1)] - lead >> 31) & (left - (left >> 1));
  }
  return low;
}

export class Index<Child> {
  readonly bytes: Uint8Array;
  /** How many children it has. */
  readonly length: number;
  readonly #fields: number[] = [];
  readonly #bloomAt: number;
  /** What all its keys start with, and for each child the `leadOf` its last key after that. */
  readonly #prefix: ByteString;
  readonly #leads: number[] = [];

  /** It copies `encoded`. `children` are those that are in memory. */
  constructor(encoded: Uint8Array, readonly children: (Slot<Child> | undefined)[] = []) {
    this.bytes = new Uint8Array(encoded);
    const reader = new ByteReader(toByteString(encoded));
    this.length = reader.count();
    for (let child = 0; child < this.length; child++) {
      this.#fields.push(reader.count(), reader.count());
      const keyAt = reader.skip(reader.count());
      this.#fields.push(keyAt, reader.at);
      children[child] ??= undefined;
    }
    this.#bloomAt = reader.skip(reader.count());
    const keyOf = (child: number): ByteString =>
      reader.source.substring(this.#fields[child * FIELDS + KEY_AT], this.#fields[child * FIELDS + KEY_END]);
    this.#prefix = this.length === 0 ? "" : sharedPrefix(keyOf(0), keyOf(this.length - 1));
    for (let child = 0; child < this.length; child++) this.#leads.push(leadOf(keyOf(child), this.#prefix.length));
  }

  get memoryBytes(): number {
    return 400 + this.bytes.length + this.#prefix.length + 64 * this.length;
  }

  /** The chunk at which a child starts. */
  first(child: number): number {
    return this.#fields[child * FIELDS + FIRST];
  }

  extent(child: number): Extent {
    return { first: this.first(child), count: this.#fields[child * FIELDS + COUNT] };
  }

  lastKey(child: number): ByteString {
    const at = child * FIELDS;
    return toByteString(this.bytes.subarray(this.#fields[at + KEY_AT], this.#fields[at + KEY_END]));
  }

  /** For a page. `hash` is the key's `bloomHash`. */
  mayHold(hash: number): boolean {
    return mayHold(this.bytes, this.#bloomAt, hash);
  }

  /** The child that would hold `key`, or `length` if it is above them all. */
  childFor(key: ByteString): number {
    const prefix = this.#prefix;
    if (prefix.length > 0 && !key.startsWith(prefix)) return key < prefix ? 0 : this.length;
    const lead = leadOf(key, prefix.length);
    const low = countUnder(this.#leads, lead);
    if (low === this.length || this.#leads[low] !== lead) return low;
    return this.#search(key, low, countUnder(this.#leads, lead + 1));
  }

  /** Like `childFor`, among the children from `low` up to `high`. */
  #search(key: ByteString, low: number, high: number): number {
    const { bytes } = this;
    const fields = this.#fields;
    // How many bytes `key` shares with the nearest keys seen below and above it. Those between share the fewer.
    let sharedBelow = 0;
    let sharedAbove = 0;
    while (low < high) {
      const middle = (low + high) >> 1;
      const keyAt = fields[middle * FIELDS + KEY_AT];
      const shorter = Math.min(key.length, fields[middle * FIELDS + KEY_END] - keyAt);
      let same = Math.min(sharedBelow, sharedAbove);
      while (same < shorter && bytes[keyAt + same] === key.charCodeAt(same)) same++;
      if (same < shorter ? bytes[keyAt + same] < key.charCodeAt(same) : same < key.length) {
        low = middle + 1;
        sharedBelow = same;
      } else {
        high = middle;
        sharedAbove = same;
      }
    }
    return low;
  }
}
