// Tells data that was swept from data that is damaged.
//
// Readers hold no leases. Data that has been replaced stays for the grace period, and a reader that is slower than that
// finds it `Missing`. The sweeper always takes away the record that names something before the thing itself. So if the
// record is still there afterwards, the data is damaged, and if it is not, the reader was overtaken.
import { expired, FreshetError } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import { keys } from "../../storage/kv/keys.ts";
import { recordOf } from "../../storage/kv/records.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { Counters } from "../context.ts";
import { retiredGenerations } from "../metadata/generation.ts";
import type { PartitionRecord } from "../metadata/partitions.ts";
import { ErasedChanges } from "../tablet/changelog.ts";
import type { TreeSnapshot } from "../tablet/tree.ts";
import type { BucketAddress } from "../wal/address.ts";
import { readEntriesBackward } from "../wal/backward_reader.ts";
import { readEntries, type readEntriesSparingly } from "../wal/log_reader.ts";
import { type Manifest, namesRun } from "../wal/manifest.ts";
import { findChainEnd } from "../wal/manifest_chain.ts";

/** The data was there, and has been replaced or dropped, and swept. A user hears that the read took too long. */
export class Swept extends FreshetError {
  constructor() {
    const { code, message } = expired("the read has outlived its snapshot, whose data was swept", "Start it again.");
    super(code, message);
  }
}

/** Whether the bucket's table has been dropped, or its generation has been given over to the sweeper. */
async function isGone({ blobs, partition, shard }: BucketAddress): Promise<boolean> {
  const [orphan, record] = await blobs.store.getMany([
    keys.orphan(blobs.keys.space),
    blobs.keys.partition(partition.key),
  ]);
  if (orphan.value) return true;
  if (recordOf<PartitionRecord>(record)?.live?.id === shard.generation) return false;
  return !(await retiredGenerations(blobs, partition.key)).some(({ id }) => id === shard.generation);
}

/**
 * What to throw for a failure to read buckets of one generation. `isNamed` says whether a bucket's newest manifest still
 * names what is missing.
 */
export async function explain(
  error: unknown,
  buckets: readonly BucketAddress[],
  isNamed?: (newest: Manifest, missing: Missing) => boolean,
): Promise<unknown> {
  if (!(error instanceof Missing)) return error;
  if (error instanceof ErasedChanges) return new Swept();
  const ends = isNamed
    ? await Promise.all(buckets.map((bucket) => findChainEnd(bucket, new Counters(), 0, false)))
    : [];
  const isReplaced = isNamed && ends.every((end) => end && !isNamed(end.manifest, error));
  return isReplaced || await isGone(buckets[0]) ? new Swept() : error;
}

/** `explain`, for a failure to read runs. */
export function explainRuns(error: unknown, buckets: readonly BucketAddress[]): Promise<unknown> {
  return explain(error, buckets, (newest, { blob }) => namesRun(newest, blob));
}

/** A view's pairs in key order, tombstones included. Each run is read `chunksAhead` at a time. */
export async function* readPairs(
  bucket: BucketAddress,
  rows: TreeSnapshot,
  chunksAhead: number,
): AsyncGenerator<Pairs> {
  try {
    yield* rows.pairs(chunksAhead);
  } catch (error) {
    throw await explainRuns(error, [bucket]);
  }
}

/** Like `readEntries`, or another `read` of its kind, for a reader that retention or the sweeper may overtake. */
export async function* readLog(
  bucket: BucketAddress,
  from: number,
  to: number,
  read: typeof readEntriesSparingly = readEntries,
): ReturnType<typeof readEntries> {
  let position = from;
  try {
    for await (const found of read(bucket.blobs, bucket.shard, from, to)) {
      yield found;
      position = found[0].endPosition;
    }
  } catch (error) {
    throw await explain(error, [bucket], ({ logStart }) => logStart.position <= position);
  }
}

/** Like `readEntriesBackward`, for a reader that retention or the sweeper may overtake. */
export async function* readLogBackward(
  bucket: BucketAddress,
  from: number,
  to: number,
  likelyEntries: number,
): ReturnType<typeof readEntriesBackward> {
  let position = to;
  try {
    for await (const found of readEntriesBackward(bucket.blobs, bucket.shard, from, to, likelyEntries)) {
      yield found;
      position = found[0].firstPosition;
    }
  } catch (error) {
    // Bodies are fetched many at a time, so the missing one may lie further back than the next entry.
    const isKept = ({ logStart }: Manifest, { blob }: Missing): boolean =>
      logStart.position <= (blob === undefined ? position - 1 : from);
    throw await explain(error, [bucket], isKept);
  }
}

/** For upkeep, which has nothing left to do on what has been swept. */
export function unlessSwept<T, U>(work: Promise<T>, otherwise: U): Promise<T | U> {
  return work.catch((error) => error instanceof Swept ? otherwise : Promise.reject(error));
}
