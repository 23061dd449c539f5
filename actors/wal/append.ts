// What one append writes: its entries, the zones that they fill, the new head, and the feed's items for them.
import type { ColumnBounds } from "../../storage/codec/column_bounds.ts";
import { CompressionEstimate } from "../../storage/codec/compression.ts";
import { concat } from "../../storage/codec/concat.ts";
import { type BlobRef, type Blobs, Stage } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { Tuning } from "../context.ts";
import type { BucketAddress } from "./address.ts";
import { encodeBody, encodeEntry, INLINE_BYTES_MAX, NO_PAIRS, type Piece, TINY_BYTES, TINY_ROWS } from "./entry.ts";
import { encodeFeedItem, TAG_LENGTH } from "./feed_item.ts";
import { encodeHead, type Head, plainBytesOf } from "./head.ts";
import { inlineOrAside } from "./large_body.ts";
import { extendZone, isFull, type Zone, zonePuts, ZONES_A_COMMIT_MAX } from "./zone.ts";

/** What the head, the feed and the zones say of an entry. */
interface EntrySummary {
  readonly count: number;
  readonly bytes: number;
  readonly plainBytes: number;
  readonly bounds?: readonly ColumnBounds[];
}

/** An entry whose body is in a stage already. */
export interface StagedEntry extends EntrySummary {
  readonly blob: BlobRef;
}

/** A commit that appends to several buckets. */
export interface SharedCommit {
  readonly spansTables: boolean;
  /** Whether a body of that size may lie in its entry. If so, it has taken up that much of the commit. */
  takesInline(bytes: number): boolean;
  /** Where the table's other bodies go. The commit publishes it. */
  stageOf(blobs: Blobs): Stage;
}

export interface Append {
  readonly shared?: SharedCommit;
  /** Entries that go before those of `pieces`. Their notes name `commit`. */
  readonly staged?: { readonly commit: string; readonly stage: Stage; readonly entries: readonly StagedEntry[] };
  /** At least one. Each becomes an entry. */
  readonly pieces: readonly Piece[];
  readonly marks: Pairs;
  readonly tombstones: Pairs;
  /** What it puts in a view's `state` tree. */
  readonly state?: Pairs;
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

const NOTHING_NOTED = { marks: NO_PAIRS, tombstones: NO_PAIRS, state: undefined };

/** A zone is full at this fraction of the largest entry, however long the log. */
const ZONE_SHARE_OF_ENTRY = 1 / 4;

/** Remembers how well the shard's columns compress. */
export class AppendEncoder {
  /** Stored size over plain size, of whole entries. */
  readonly compression = new CompressionEstimate(1);
  readonly #columnEstimates = new Map<number, CompressionEstimate>();

  constructor(private readonly address: BucketAddress, private readonly tuning: Tuning) {}

  encode(commitId: string, base: Head, append: Append): EncodedAppend {
    const { blobs, shard, shard: { generation, bucket }, partition, keyed } = this.address;
    const { compressBytes, entryBytes } = this.tuning;
    const { pieces, time, shared } = append;
    const spansTables = shared?.spansTables;
    const tag = commitId.slice(0, TAG_LENGTH);
    let { position, offset, bytes, tiny, zone } = base;
    let logPlainBytes = plainBytesOf(base);
    const fullZones: Zone[] = [];
    const sets: Put[] = [];
    const feed: Uint8Array[] = [];
    const addEntry = (body: Uint8Array | BlobRef, summary: EntrySummary): void => {
      const { count, bytes: storedBytes, plainBytes, bounds } = summary;
      const extent = { firstPosition: position, positions: 1, firstOffset: offset };
      sets.push([blobs.keys.entry(shard, position), encodeEntry(extent, body)]);
      bytes += storedBytes;
      feed.push(encodeFeedItem(
        {
          kind: "entry",
          partition,
          time,
          tag,
          generation,
          bucket,
          position,
          offset,
          count,
          plainBytes,
          bytes,
          spansTables,
        },
        feed.length > 0,
      ));
      zone = bounds &&
        extendZone(zone, {
          firstPosition: position,
          endPosition: position + 1,
          rows: count,
          bytes: storedBytes,
          bounds,
        });
      if (zone && fullZones.length < ZONES_A_COMMIT_MAX && isFull(zone, bytes, entryBytes * ZONE_SHARE_OF_ENTRY)) {
        if (zone.bounds.length > 0) fullZones.push(zone);
        zone = undefined;
      }
      position++;
      if (plainBytes < TINY_BYTES && (keyed || count < TINY_ROWS)) tiny = position;
      offset += count;
      logPlainBytes += plainBytes;
    };
    let stage = append.staged?.stage;
    append.staged?.entries.forEach((entry) => addEntry(entry.blob, entry));
    pieces.forEach((piece, index) => {
      const { marks, tombstones, state } = index === pieces.length - 1 ? append : NOTHING_NOTED;
      const notes = [{ commit: commitId, count: piece.length, marks, tombstones, state }];
      const { body, plainBytes } = encodeBody(notes, piece, this.#columnEstimates, compressBytes);
      this.compression.observe(Math.min(1, body.length / (plainBytes + 1)));
      const inline = pieces.length === 1 && body.length <= INLINE_BYTES_MAX &&
        (shared?.takesInline(body.length) ?? true);
      if (!inline) stage ??= shared?.stageOf(blobs) ?? new Stage(blobs);
      const summary = { count: piece.length, bytes: body.length, plainBytes, bounds: piece.bounds };
      addEntry(inline ? inlineOrAside(this.address, body, sets) : stage!.addBlob(body), summary);
    });
    const marked = append.marks.keys.length > 0 ? position : base.marked;
    const rows = base.rows + append.rows;
    const head = { position, offset, rows, bytes, time, marked, tiny, plainBytes: logPlainBytes, zone };
    if (fullZones.length > 0) sets.push(...zonePuts(blobs.keys, shard, fullZones));
    sets.push([blobs.keys.head(shard), encodeHead(head)]);
    return { head, sets, feed: concat(feed), stage };
  }
}
