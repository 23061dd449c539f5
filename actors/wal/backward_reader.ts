// Reads a shard's entries from the last to the first.
//
// An entry's key is its last position, and a repacking joins entries at any moment. So each batch is listed from the
// position that the reader has come down to, and whichever entry covers the position below that is the next one.
import { assert } from "../../storage/errors.ts";
import { type Blobs, Missing } from "../../storage/kv/blobs.ts";
import { type Shard, shardName } from "../../storage/kv/keys.ts";
import type { Found } from "../../storage/kv/store.ts";
import { decodeEntry, type WalEntry } from "./entry.ts";
import { batchEntriesLike, entriesFrom, FIRST_BATCH_ENTRIES, withBodies } from "./log_reader.ts";

/** A reader that wants more than was likely gets this many times as much with each batch. */
const BATCH_GROWTH = 4;
/** A reader that has come back for this many batches will most likely do so again. */
const BATCHES_BEFORE_LISTING_EARLY = 3;

/** Lists the last entries that cover positions `from` up to, but not including, `to`, the last one first. */
async function listBackward(blobs: Blobs, shard: Shard, from: number, to: number, limit: number): Promise<Found[]> {
  const { store, keys } = blobs;
  const within = await store.range({ start: keys.entry(shard, from), end: keys.entry(shard, to) }, limit, true);
  if (within[0]?.key.at(-1) === to - 1) return within;
  // A repacked entry reaches across `to`, unless the entry is missing.
  const across = await store.range(entriesFrom(blobs, shard, to - 1), 1);
  return [...across, ...within];
}

/**
 * Yields the entries that cover positions `from` up to, but not including, `to`, the last one first. Each comes with the
 * position below which to take it up: an entry may end after that, or begin before `from`. A gap is `Missing`.
 * `likelyEntries` is how many the caller will probably take, which only sizes the first batches.
 */
export async function* readEntriesBackward(
  blobs: Blobs,
  shard: Shard,
  from: number,
  to: number,
  likelyEntries: number,
): AsyncGenerator<[entry: WalEntry, position: number]> {
  let limit = Math.min(FIRST_BATCH_ENTRIES, likelyEntries);
  let early: { to: number; listed: Promise<Found[] | undefined> } | undefined;
  let lastOffset: number | undefined;
  try {
    for (let position = to, batches = 1; position > from; batches++) {
      const end = position;
      const listedEarly = await early?.listed;
      const listed = listedEarly && early?.to === end
        ? listedEarly
        : await listBackward(blobs, shard, from, end, limit);
      limit = Math.min(batchEntriesLike(listed), Math.max(likelyEntries, limit * BATCH_GROWTH));
      const lowest = listed.length > 0 ? decodeEntry(listed.at(-1)!.value).extent.firstPosition : from;
      // If listing early fails, it lists in turn.
      early = batches >= BATCHES_BEFORE_LISTING_EARLY && lowest > from
        ? { to: lowest, listed: listBackward(blobs, shard, from, lowest, limit).catch(() => undefined) }
        : undefined;
      for await (const entries of withBodies(blobs, listed, end)) {
        // An entry keeps the columns that have been read of it, so each is let go in turn.
        for (let entry = entries.shift(); entry; entry = entries.shift()) {
          if (entry.endPosition < position) break;
          if (entry.firstPosition >= position) continue;
          const precedes = lastOffset !== undefined && entry.endPosition === position;
          assert(!precedes || entry.firstOffset + entry.columns.length === lastOffset, "a log's offsets have a gap");
          lastOffset = entry.firstOffset;
          yield [entry, position];
          position = entry.firstPosition;
        }
      }
      if (position === end) throw new Missing(`entry ${position - 1} of bucket ${shardName(shard)}`);
    }
  } finally {
    await early?.listed;
  }
}
