// Reads a shard's entries. It needs no actor, since nothing but an erasure changes what an entry says.
import { assert } from "../../storage/errors.ts";
import { type BlobRef, type Blobs, Missing } from "../../storage/kv/blobs.ts";
import { type Shard, shardName, type Span } from "../../storage/kv/keys.ts";
import type { Found } from "../../storage/kv/store.ts";
import { decodeEntry, WalEntry } from "./entry.ts";
import { isSetAside } from "./large_body.ts";

const WAVE_CHUNKS_MAX = 160;
/** A body that is set aside is as large as this many ordinary chunks at most. */
const ASIDE_CHUNKS = 4;
export const FIRST_BATCH_ENTRIES = 16;
const BATCH_ENTRIES_MAX = 512;
const BATCH_BYTES = 2 << 20;

/** The first entries from a position on, listed in a round trip that was made anyway. */
export interface Prefetched {
  readonly from: number;
  readonly entries: readonly Found[];
}

/** Lists up to `limit` entries, from the one that covers position `start`. */
type ListEntries = (start: number, limit: number) => Promise<Found[]>;

/** The keys of the entries from a position on. */
export function entriesFrom({ keys }: Blobs, shard: Shard, position: number): Span {
  return { start: keys.entry(shard, position), end: keys.entry(shard, Infinity) };
}

/** How many entries to list at a time, if they are like those of the last batch. */
export function batchEntriesLike(listed: readonly Found[]): number {
  const bytes = listed.reduce((sum, { value }) => sum + value.length, 1);
  return Math.max(FIRST_BATCH_ENTRIES, Math.min(BATCH_ENTRIES_MAX, Math.floor(listed.length * BATCH_BYTES / bytes)));
}

type ListedEntry = ReturnType<typeof decodeEntry> & { readonly found: Found };

function listedEntry(found: Found): ListedEntry {
  const { extent, body } = decodeEntry(found.value);
  return { extent, body, found };
}

/** An erasure deletes an entry's blob in the commit that replaces the entry, so then it reads the entries again. */
async function fetchBodies(blobs: Blobs, listed: readonly ListedEntry[]): Promise<WalEntry[]> {
  const refs = listed.map(({ body }) => body).filter((body): body is BlobRef => !(body instanceof Uint8Array));
  try {
    const bodies = await blobs.readExtents(refs.map(({ id, chunks }) => [id, { first: 0, count: chunks }]));
    return listed.map(({ extent, body }) =>
      body instanceof Uint8Array ? new WalEntry(extent, body) : new WalEntry(extent, bodies.shift()!, body)
    );
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    const owner = listed.findIndex(({ body }) => !(body instanceof Uint8Array) && body.id === error.blob);
    const now = await blobs.store.get(listed[owner].found.key);
    if (now.value === null || now.versionstamp === listed[owner].found.versionstamp) throw error;
    return await fetchBodies(blobs, listed.with(owner, listedEntry(now as Found)));
  }
}

/** The entries that begin before position `to`. It fetches the bodies that lie in blobs, a few MiB at a time. */
export async function* withBodies(blobs: Blobs, found: readonly Found[], to: number): AsyncGenerator<WalEntry[]> {
  const listed = found.map(listedEntry).filter(({ extent }) => extent.firstPosition < to);
  for (let start = 0, end = 0; start < listed.length; start = end) {
    for (let chunks = 0; end < listed.length && chunks < WAVE_CHUNKS_MAX; end++) {
      const { body } = listed[end];
      if (!(body instanceof Uint8Array)) chunks += isSetAside(body) ? ASIDE_CHUNKS : body.chunks;
    }
    yield await fetchBodies(blobs, listed.slice(start, end));
  }
}

/**
 * Yields the entries that cover positions `from` up to, but not including, `to`, each with the position at which to
 * take it up: an entry may begin before that, or end after `to`. A gap is `Missing`.
 */
export function readEntries(
  blobs: Blobs,
  shard: Shard,
  from: number,
  to: number,
  prefetched?: Prefetched,
): AsyncGenerator<[entry: WalEntry, position: number]> {
  const list: ListEntries = (start, limit) =>
    blobs.store.range(entriesFrom(blobs, shard, start), Math.min(limit, to - start));
  return readListed(blobs, shard, from, to, list, prefetched);
}

/**
 * Like `readEntries`, but it fetches no entry that lies past `to`. That takes a round trip more if a repacked entry
 * reaches across `to`, because an entry's key is its last position.
 */
export function readEntriesSparingly(
  blobs: Blobs,
  shard: Shard,
  from: number,
  to: number,
): ReturnType<typeof readEntries> {
  const list: ListEntries = async (start, limit) => {
    const onward = entriesFrom(blobs, shard, start);
    const within = await blobs.store.range({ start: onward.start, end: blobs.keys.entry(shard, to) }, limit);
    return within.length > 0 ? within : await blobs.store.range(onward, 1);
  };
  return readListed(blobs, shard, from, to, list);
}

async function* readListed(
  blobs: Blobs,
  shard: Shard,
  from: number,
  to: number,
  list: ListEntries,
  prefetched?: Prefetched,
): ReturnType<typeof readEntries> {
  let next: Promise<Found[] | undefined> | undefined;
  let nextOffset: number | undefined;
  try {
    for (let position = from, limit = FIRST_BATCH_ENTRIES; position < to;) {
      const start = position;
      const found = start === prefetched?.from ? prefetched.entries : await next;
      const listed = found?.length ? found : await list(start, limit);
      limit = batchEntriesLike(listed);
      // A reader that has come back for more will most likely do so again. If listing early fails, it lists in turn.
      const end = listed.length > 0 ? listed.at(-1)!.key.at(-1) as number + 1 : to;
      next = start > from && end < to ? list(end, limit).catch(() => undefined) : undefined;
      for await (const entries of withBodies(blobs, listed, to)) {
        // An entry keeps the columns that have been read of it, so each is let go in turn.
        for (let entry = entries.shift(); entry; entry = entries.shift()) {
          if (entry.firstPosition > position) break;
          if (entry.endPosition <= position) continue;
          const follows = nextOffset !== undefined && entry.firstPosition === position;
          assert(!follows || entry.firstOffset === nextOffset, "a log's offsets have a gap");
          nextOffset = entry.firstOffset + entry.columns.length;
          yield [entry, position];
          position = entry.endPosition;
        }
      }
      if (position === start) throw new Missing(`entry ${position} of bucket ${shardName(shard)}`);
    }
  } finally {
    await next;
  }
}
