// The keys that make up one shard as it was at a moment: its runs, its kept entries and zones, and a head and manifest.
import { randomId } from "../../storage/host.ts";
import { blobPuts, type BlobRef, type Blobs, Missing } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import { type Shard, shardName } from "../../storage/kv/keys.ts";
import { endAt, type Moment } from "../feed/as_of.ts";
import type { EntrySpan } from "../feed/commits.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { opsIn, rowsAddedBy } from "../tablet/changelog.ts";
import { decodeEntry, encodeBody, encodeEntry, INLINE_BYTES_MAX, WalEntry } from "../wal/entry.ts";
import { encodeHead, type Head } from "../wal/head.ts";
import { entriesFrom, readEntries } from "../wal/log_reader.ts";
import { allRuns, indexVersionOf, type Manifest, manifestPuts } from "../wal/manifest.ts";
import { type BucketIndexes, withRunsOnTop } from "../wal/manifest_indexes.ts";
import { zonesBetween } from "../wal/zone.ts";

export interface ShardPlan {
  readonly shard: Shard;
  readonly head: Head;
  readonly manifest: Manifest;
}

/** Undefined for a shard that holds nothing. */
export async function planShard(
  moment: Moment,
  partition: PartitionId,
  shard: Shard,
  fed: EntrySpan | undefined,
): Promise<ShardPlan | undefined> {
  const { table, state } = moment;
  const bucket = table.bucket(state, partition, shard);
  const { position, offset, head: now } = await endAt(moment, bucket);
  const found = await bucket.actor.manifest(position);
  if (position === 0 && found.rows.length + found.state.length === 0) return undefined;
  let { logStart } = found;
  if (fed && fed.first.position < logStart.position) {
    // Retention has gone on since the bounds were read. The size is only shown, so an estimate will do.
    const { position, offset, bytes, plainBytes } = fed.first;
    logStart = { position, offset, bytes: Math.max(0, bytes - plainBytes) };
  }
  const head: Head = {
    position,
    offset,
    rows: now.rows - (state.keyed ? await rowsAdded(state.blobs, shard, position, now.position) : 0),
    bytes: position === now.position ? now.bytes : fed?.last.bytes ?? logStart.bytes,
    time: now.time,
    marked: Math.min(now.marked, position),
    tiny: Math.min(now.tiny, position),
    plainBytes: now.plainBytes,
    zone: position === now.position ? now.zone : undefined,
  };
  // The version is kept. As version 1 it would tell an older snapshot that the shard began empty.
  return { shard, head, manifest: { ...found, holder: "", logStart, indexes: indexesAsOf(state, found) } };
}

/** For an unbuilt view, which has no rows. It loses its state and its batches' marks, and keeps the log that its feed names. */
export function withoutWork({ shard, head, manifest }: ShardPlan): ShardPlan {
  const version = Math.max(1, manifest.version);
  return {
    shard,
    head: { ...head, marked: 0 },
    manifest: { ...manifest, version, state: [], marks: [], flushed: head.position },
  };
}

/**
 * The table's indexes may have changed since the moment. The copy must have none that was added, whose id it will give
 * out again, and builds anew any that was dropped.
 */
function indexesAsOf({ codecs: { indexer } }: TableState, manifest: Manifest): BucketIndexes | undefined {
  if (!indexer) return undefined;
  if (indexVersionOf(manifest) <= indexer.version) return manifest.indexes;
  return withRunsOnTop(manifest, { version: indexer.version, byId: new Map(indexer.ids.map((id) => [id, []])) });
}

async function rowsAdded(blobs: Blobs, shard: Shard, from: number, to: number): Promise<number> {
  let rows = 0;
  for await (const [entry, position] of readEntries(blobs, shard, from, to)) {
    rows += rowsAddedBy(opsIn(entry, entry.rowAt(position), entry.rowAt(to)));
  }
  return rows;
}

export async function* copyShard(blobs: Blobs, { shard, head, manifest }: ShardPlan): AsyncGenerator<Put> {
  for (const run of allRuns(manifest)) yield* copyBlob(blobs, run);
  yield* copyEntries(blobs, shard, manifest.logStart.position, head.position);
  yield* copyZones(blobs, shard, manifest.logStart.position, head.position);
  if (manifest.version > 0) yield* manifestPuts(blobs.keys, shard, manifest);
  yield [blobs.keys.head(shard), encodeHead(head)];
}

export async function* copyBlob({ store, keys }: Blobs, { id, chunks }: BlobRef): AsyncGenerator<Put> {
  let count = 0;
  for await (const entries of store.batches({ start: keys.chunk(id, 0), end: keys.chunk(id, chunks) })) {
    for (const { key, value } of entries) yield [key, value];
    count += entries.length;
  }
  if (count < chunks) throw new Missing(`a chunk of ${id}`, id);
}

/** Entries that cover each position from `from` up to, but not including, `to` once, whatever is repacked meanwhile. */
export async function* copyEntries(blobs: Blobs, shard: Shard, from: number, to: number): AsyncGenerator<Put> {
  if (from >= to) return;
  let position = from;
  reading: for await (const entries of blobs.store.batches(entriesFrom(blobs, shard, from))) {
    for (const { key, value } of entries) {
      const { extent, body } = decodeEntry(value);
      if (extent.firstPosition > position) break reading;
      const inline = body instanceof Uint8Array;
      const end = extent.firstPosition + extent.positions;
      if (extent.firstPosition === position && end <= to) {
        if (!inline) yield* copyBlob(blobs, body);
        yield [key, value];
      } else {
        const entry = new WalEntry(extent, inline ? body : await blobs.read(body));
        yield* cut(blobs, shard, entry, position, Math.min(end, to));
      }
      position = end;
      if (position >= to) return;
    }
  }
  throw new Missing(`entry ${position} of bucket ${shardName(shard)}`);
}

async function* copyZones({ store, keys }: Blobs, shard: Shard, from: number, to: number): AsyncGenerator<Put> {
  if (from >= to) return;
  for await (const entries of store.batches(zonesBetween(keys, shard, from, to))) {
    for (const { key, value } of entries) yield [key, value];
  }
}

/** An entry that has only some positions of a repacked one. */
function cut({ keys, store }: Blobs, shard: Shard, entry: WalEntry, from: number, to: number): Put[] {
  const [start, end] = [entry.rowAt(from), entry.rowAt(to)];
  const columns = entry.columns.layouts().map(([id, layout]) => (
    { id, layout, cells: Array.from(entry.columns.cells(id)).slice(start, end) }
  ));
  const notes = entry.notes.slice(from - entry.firstPosition, to - entry.firstPosition);
  const { body } = encodeBody(notes, { length: end - start, columns }, new Map());
  const extent = { firstPosition: from, positions: to - from, firstOffset: entry.firstOffset + start };
  const key = keys.entry(shard, to - 1);
  if (body.length <= INLINE_BYTES_MAX) return [[key, encodeEntry(extent, body)]];
  const id = randomId(store.host);
  const chunks = blobPuts(keys, id, 0, body);
  return [...chunks, [key, encodeEntry(extent, { id, chunks: chunks.length })]];
}
