// The buckets that a stretch of the feed has written to, for upkeep to work on side by side.
import { shardName, type Stamp } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeHead } from "../wal/head.ts";
import type { EntryItem } from "../wal/feed_item.ts";
import type { Manifest } from "../wal/manifest.ts";
import { commitsAfter } from "./commits.ts";

/** Upkeep records its progress after each stretch, which ends at either of these. */
const STRETCH_COMMITS_MAX = 20_000;
const STRETCH_BUCKETS_MAX = 384;
/** A guess at what a stored byte of the log takes once it is decompressed and decoded. */
const MEMORY_PER_STORED_BYTE = 16;
const MEMORY_PER_PLAIN_BYTE = 4;

export interface TouchedBucket {
  /** Its last entry in the stretch. */
  readonly last: EntryItem;
  /** Of all its entries in the stretch. */
  readonly plainBytes: number;
}

export interface TouchedStretch {
  readonly through: Stamp;
  /** By shard name. */
  readonly buckets: ReadonlyMap<string, TouchedBucket>;
}

/** The commits after `after`, up to and including `through`. */
export async function* touchedStretches(
  state: TableState,
  after: Stamp,
  through: Stamp,
): AsyncGenerator<TouchedStretch> {
  if (after >= through) return;
  let buckets = new Map<string, TouchedBucket>();
  let count = 0;
  let reached = after;
  reading: for await (const commits of commitsAfter(state, after)) {
    for (const { stamp, items } of commits) {
      if (stamp > through) break reading;
      reached = stamp;
      for (const last of items) {
        if (last.kind !== "entry") continue;
        const name = shardName(last);
        buckets.set(name, { last, plainBytes: last.plainBytes + (buckets.get(name)?.plainBytes ?? 0) });
      }
      if (++count < STRETCH_COMMITS_MAX && buckets.size < STRETCH_BUCKETS_MAX) continue;
      yield { through: reached, buckets };
      buckets = new Map();
      count = 0;
    }
  }
  if (count > 0) yield { through: reached, buckets };
}

export interface BucketWithHead extends TouchedBucket {
  readonly head: KvEntry;
}

/** Reads their heads, in one wave. */
export async function withHeads(state: TableState, buckets: readonly TouchedBucket[]): Promise<BucketWithHead[]> {
  const heads = await state.blobs.store.getMany(buckets.map(({ last }) => state.keys.head(last)));
  return buckets.map((bucket, at) => ({ ...bucket, head: heads[at] }));
}

export function bucketOf(table: OpenTable, state: TableState, { last }: TouchedBucket): BucketRef {
  return table.bucket(state, last.partition, { generation: last.generation, bucket: last.bucket });
}

/** A manifest of the bucket that may be old, and is read only if this instance has seen none. */
export async function someManifest(bucket: BucketRef): Promise<Manifest> {
  const known = bucket.actor.knownManifest;
  return known.version > 0 ? known : await unlessSwept(bucket.actor.manifest(), known);
}

/** About the memory that it takes to replay a bucket's log from the start of the stretch. */
export function replayBytes({ last, plainBytes, head }: BucketWithHead): number {
  const laterBytes = decodeHead(head.value).bytes - last.bytes;
  return plainBytes * MEMORY_PER_PLAIN_BYTE + laterBytes * MEMORY_PER_STORED_BYTE;
}
