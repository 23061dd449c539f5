// A run's index has two levels, so a cold lookup reads a few KiB however large the run is: the root lists pages, and
// a page lists blocks and has the Bloom filter of their keys. Both levels have this one form.
import { type ByteString, detached, toByteString } from "../byte_string.ts";
import { ByteReader, ByteWriter } from "../codec/bytes.ts";
import type { BlobRef, Extent } from "../kv/blobs.ts";
import type { Block } from "./block.ts";
import type { Slot } from "./cache.ts";

/** An immutable sorted run. Its root is the chunks from `root` to the end. */
export interface RunRef extends BlobRef {
  readonly root: number;
  readonly pairs: number;
  readonly bytes: number;
}

export interface Index<Child> {
  /** The last key of each child. */
  readonly lastKeys: ByteString[];
  readonly extents: Extent[];
  /** Empty in the root. */
  bloom: Uint8Array;
  /** The children that are cached. */
  readonly children: (Slot<Child> | undefined)[];
}

export type IndexPage = Index<Block>;
export type Root = Index<IndexPage>;

const NO_BLOOM = new Uint8Array();

export function emptyIndex<Child>(): Index<Child> {
  return { lastKeys: [], extents: [], bloom: NO_BLOOM, children: [] };
}

export function addChild<Child>(index: Index<Child>, lastKey: ByteString, extent: Extent, slot?: Slot<Child>): void {
  index.lastKeys.push(detached(lastKey));
  index.extents.push(extent);
  index.children.push(slot);
}

export function encodeIndex(index: Index<unknown>): Uint8Array {
  const out = new ByteWriter().count(index.extents.length);
  index.extents.forEach(({ first, count }, child) => out.count(first).count(count).sized(index.lastKeys[child]));
  return out.count(index.bloom.length).raw(index.bloom).view();
}

export function decodeIndex<Child>(bytes: Uint8Array): Index<Child> {
  const reader = new ByteReader(toByteString(bytes));
  const index = emptyIndex<Child>();
  for (let left = reader.count(); left > 0; left--) {
    const extent = { first: reader.count(), count: reader.count() };
    addChild(index, reader.sized(), extent);
  }
  index.bloom = new Uint8Array(bytes.subarray(reader.skip(reader.count()), reader.at));
  return index;
}

/** About what an index takes in memory. */
export function indexBytes(index: Index<unknown>, encodedBytes: number): number {
  return 2 * encodedBytes + 80 * index.extents.length;
}
