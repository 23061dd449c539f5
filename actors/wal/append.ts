// What one append writes: its entries, the new head, and the feed's items for them.
import { CompressionEstimate } from "../../storage/codec/compression.ts";
import { concat } from "../../storage/codec/concat.ts";
import { type BlobRef, Stage } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { BucketAddress } from "./address.ts";
import { encodeBody, encodeEntry, INLINE_BYTES_MAX, NO_PAIRS, type Piece, TINY_BYTES } from "./entry.ts";
import { encodeFeedItem, TAG_LENGTH } from "./feed_item.ts";
import { encodeHead, type Head } from "./head.ts";

/** An entry whose body is in a stage already. */
export interface StagedEntry {
  readonly blob: BlobRef;
  readonly count: number;
  readonly bytes: number;
  readonly plainBytes: number;
}

export interface Append {
  /** Entries that go before those of `pieces`. Their notes name `commit`. */
  readonly staged?: { readonly commit: string; readonly stage: Stage; readonly entries: readonly StagedEntry[] };
  /** At least one. Each becomes an entry. */
  readonly pieces: readonly Piece[];
  readonly marks: Pairs;
  readonly tombstones: Pairs;
  /** How many live rows it adds. */
  readonly rows: number;
  readonly time: number;
}

export interface EncodedAppend {
  readonly head: Head;
  readonly sets: readonly Put[];
  readonly feed: Uint8Array;
  /** Has the bodies that do not fit in their entries. */
  readonly stage: Stage | undefined;
}

/** Remembers how well the shard's columns compress. */
export class AppendEncoder {
  /** Stored size over plain size, of whole entries. */
  readonly compression = new CompressionEstimate(1);
  readonly #columnEstimates = new Map<number, CompressionEstimate>();

  constructor(private readonly address: BucketAddress, private readonly compressBytes: number) {}

  encode(commitId: string, base: Head, append: Append): EncodedAppend {
    const { blobs, shard, shard: { generation, bucket }, partition } = this.address;
    const { pieces, time } = append;
    const tag = commitId.slice(0, TAG_LENGTH);
    let { position, offset, bytes, tiny } = base;
    const sets: Put[] = [];
    const feed: Uint8Array[] = [];
    const addEntry = (body: Uint8Array | BlobRef, count: number, storedBytes: number, plainBytes: number): void => {
      const extent = { firstPosition: position, positions: 1, firstOffset: offset };
      sets.push([blobs.keys.entry(shard, position), encodeEntry(extent, body)]);
      bytes += storedBytes;
      const item = { partition, time, tag, generation, bucket, position, offset, count, plainBytes, bytes };
      feed.push(encodeFeedItem({ kind: "entry", ...item }, feed.length > 0));
      position++;
      if (plainBytes < TINY_BYTES) tiny = position;
      offset += count;
    };
    let stage = append.staged?.stage;
    append.staged?.entries.forEach((entry) => addEntry(entry.blob, entry.count, entry.bytes, entry.plainBytes));
    pieces.forEach((piece, index) => {
      const { marks, tombstones } = index === pieces.length - 1 ? append : { marks: NO_PAIRS, tombstones: NO_PAIRS };
      const notes = [{ commit: commitId, count: piece.length, marks, tombstones }];
      const { body, plainBytes } = encodeBody(notes, piece, this.#columnEstimates, this.compressBytes);
      this.compression.observe(Math.min(1, body.length / (plainBytes + 1)));
      const inline = pieces.length === 1 && body.length <= INLINE_BYTES_MAX;
      if (!inline) stage ??= new Stage(blobs);
      addEntry(inline ? body : stage!.addBlob(body), piece.length, body.length, plainBytes);
    });
    const marked = append.marks.keys.length > 0 ? position : base.marked;
    const head = { position, offset, rows: base.rows + append.rows, bytes, time, marked, tiny };
    sets.push([blobs.keys.head(shard), encodeHead(head)]);
    return { head, sets, feed: concat(feed), stage };
  }
}
