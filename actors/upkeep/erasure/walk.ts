// Goes through the buckets that may hold a row of an erasure, former generations' too, and records how far it has come.
import { shardName } from "../../../storage/kv/keys.ts";
import type { KvEntry } from "../../../storage/kv/store.ts";
import { unlessSwept } from "../../bucket/swept.ts";
import type { Budget } from "../../budget.ts";
import { inLanes } from "../../lanes.ts";
import { type Generation, retiredGenerations, shardAt } from "../../metadata/generation.ts";
import { listPartitions, type StoredPartition } from "../../metadata/partitions.ts";
import { bucketsOf, mayMatch } from "../../read/scan_parts.ts";
import type { BucketRef } from "../../router/residents.ts";
import type { ErasureJob, WalkPlace } from "./job.ts";

/** The walk records its place, and asks its budget, after each wave. */
const BUCKETS_A_WAVE = 32;

export interface WalkedBucket {
  readonly bucket: BucketRef;
  readonly isLive: boolean;
}

/** Whether a walk that has come to `place` has yet to do `next`. */
export function isAfter(next: WalkPlace, place: WalkPlace | undefined): boolean {
  return !place || (next[0] === place[0] ? next[1] > place[1] : next[0] > place[0]);
}

/** The partitions that may hold a match, from a key on. */
async function* partitionsOf(job: ErasureJob, from = ""): AsyncGenerator<StoredPartition> {
  for await (const partition of listPartitions(job.state, [{ start: from }])) {
    if (mayMatch(job, partition)) yield partition;
  }
}

export async function generationsOf({ state }: ErasureJob, partition: StoredPartition): Promise<Generation[]> {
  const retired = partition.retired ? await retiredGenerations(state.blobs, partition.key) : [];
  const { live } = partition;
  return live ? [...retired.filter(({ id }) => id !== live.id), live] : retired;
}

/** Those of the partition's buckets that may hold a match, in the order of their names. */
export async function bucketsIn(job: ErasureJob, partition: StoredPartition): Promise<WalkedBucket[]> {
  const buckets = (await generationsOf(job, partition)).flatMap((generation) =>
    bucketsOf(job, generation).map((index) => ({
      bucket: job.table.bucket(job.state, partition, shardAt(generation, index)),
      isLive: generation === partition.live,
    }))
  );
  return buckets.sort((a, b) => shardName(a.bucket.shard) < shardName(b.bucket.shard) ? -1 : 1);
}

/** Returns false to have the bucket come again later. */
type BucketWork = (walked: WalkedBucket, head: KvEntry) => Promise<boolean>;

/** Works on those that have a head, side by side. One that is swept meanwhile needs nothing more. */
export async function workOn(job: ErasureJob, buckets: readonly WalkedBucket[], work: BucketWork): Promise<boolean> {
  const outcomes = await inLanes(job.table.context, buckets, async (walked) => {
    const head = await walked.bucket.readHead();
    return head.value === null || await unlessSwept(work(walked, head), true);
  });
  return !outcomes.includes(false);
}

function placeOf({ bucket: { partition, shard } }: WalkedBucket): WalkPlace {
  return [partition.key, shardName(shard)];
}

/** Returns whether it came to the end. A generation that is installed meanwhile has nothing from before the cut. */
export async function walkBuckets(job: ErasureJob, budget: Budget, work: BucketWork): Promise<boolean> {
  const { place } = job.record;
  const waiting: WalkedBucket[] = [];
  for await (const partition of partitionsOf(job, place?.[0])) {
    for (const walked of await bucketsIn(job, partition)) {
      if (!isAfter(placeOf(walked), place) || waiting.push(walked) < BUCKETS_A_WAVE) continue;
      if (!await workOn(job, waiting.splice(0), work)) return false;
      await job.save({ place: placeOf(walked) });
      if (budget.spent) return false;
    }
  }
  return await workOn(job, waiting, work);
}
