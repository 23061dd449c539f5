// Takes an erasure's versions out of a primary-key table's runs. Old versions and tombstones are merged away whatever they
// are of. What is left is live: the rows that idempotency marks have kept, and versioned tombstones, which have a key.
import type { ByteString } from "../../../storage/byte_string.ts";
import { isRow, TOMBSTONE } from "../../../storage/codec/rows.ts";
import { EVERY_KEY } from "../../../storage/codec/sort_keys.ts";
import type { KvEntry } from "../../../storage/kv/store.ts";
import type { Budget } from "../../budget.ts";
import { successor } from "../../feed/as_of.ts";
import { readPartitions } from "../../metadata/partitions.ts";
import { keyRangesOf } from "../../read/scan_parts.ts";
import { withoutReturned } from "../../tablet/marks.ts";
import { decodeHead } from "../../wal/head.ts";
import { storedEntries } from "./entries.ts";
import { historiesOf } from "./history.ts";
import type { ErasureJob } from "./job.ts";
import { type ErasedVersions, VersionFinder } from "./versions.ts";
import { bucketsIn, isAfter, walkBuckets, type WalkedBucket, workOn } from "./walk.ts";

/** The marks and versioned tombstones that a bucket has got since the cut, and that would otherwise be taken. */
async function writtenLater(
  job: ErasureJob,
  { bucket }: WalkedBucket,
  head: KvEntry,
  { takesKey, takesRow }: ErasedVersions,
  budget: Budget,
): Promise<{ marks: Set<ByteString>; tombstones: Set<ByteString> }> {
  const later = { marks: new Set<ByteString>(), tombstones: new Set<ByteString>() };
  const { position, marked } = decodeHead(head.value);
  const from = (await successor(job.cut, bucket.shard))?.position ?? Infinity;
  const to = job.state.metadata.version < 0 ? marked : position;
  for await (const { entry } of storedEntries(job, bucket.shard, { from, to }, budget)) {
    for (const { marks, tombstones } of entry.notes.slice(Math.max(0, from - entry.firstPosition))) {
      marks.values.forEach((mark, at) => withoutReturned(mark, takesRow) === mark || later.marks.add(marks.keys[at]));
      for (const key of tombstones.keys) if (takesKey(key)) later.tombstones.add(key);
    }
  }
  return later;
}

async function scrubBucket(
  job: ErasureJob,
  walked: WalkedBucket,
  head: KvEntry,
  versions: ErasedVersions,
  budget: Budget,
): Promise<boolean> {
  const { bucket, isLive } = walked;
  const later = await writtenLater(job, walked, head, versions, budget);
  const markWithout = (mark: ByteString, key: ByteString): ByteString =>
    later.marks.has(key) ? mark : withoutReturned(mark, versions.takesRow);
  await bucket.actor.scrub(head, "marks", [EVERY_KEY], markWithout);
  if (!isLive || job.state.metadata.version < 0) return true;
  const unlessTaken = (value: ByteString, key: ByteString): ByteString | undefined =>
    isRow(value) || value === TOMBSTONE || later.tombstones.has(key) || !versions.takesKey(key) ? value : undefined;
  await bucket.actor.scrub(head, "rows", keyRangesOf(job), unlessTaken);
  return true;
}

/** Returns whether it came to the end. A former generation keeps its rows for now, for the reads that are under way. */
export function purgeRuns(job: ErasureJob, budget: Budget): Promise<boolean> {
  const { table, state } = job;
  const { evident } = new VersionFinder(job);
  const takesRow = (row: ByteString): boolean => {
    // It is saved with the walk's place.
    if (!job.record.hasReturnedRows) job.record = { ...job.record, hasReturnedRows: true };
    return evident.takesRow(row);
  };
  return walkBuckets(job, budget, async (walked, head) => {
    const { bucket, isLive } = walked;
    await bucket.actor.freezeEntries(head);
    if (isLive) await bucket.actor.dropDeadPairs(head, table.actor, state, keyRangesOf(job));
    return await scrubBucket(job, walked, head, { ...evident, takesRow }, budget);
  });
}

/** For the marks and versioned tombstones that only the changelog shows to be of erased rows. */
export async function purgeByHistory(job: ErasureJob, budget: Budget): Promise<boolean> {
  const finder = new VersionFinder(job);
  if (finder.isByKey || (!job.record.hasReturnedRows && job.state.metadata.version < 0)) return true;
  let hasWorked = false;
  for await (const { partition, shards } of historiesOf(job, budget)) {
    if (!isAfter([partition.key, ""], job.record.place)) continue;
    if (hasWorked && budget.spent) return false;
    for await (const versions of finder.versionsIn(shards, budget)) {
      const [record] = await readPartitions(job.state, [partition]);
      const buckets = record ? await bucketsIn(job, { ...record, key: partition.key }) : [];
      await workOn(job, buckets, (walked, head) => scrubBucket(job, walked, head, versions, budget));
    }
    await job.save({ place: [partition.key, ""] });
    hasWorked = true;
  }
  return true;
}
