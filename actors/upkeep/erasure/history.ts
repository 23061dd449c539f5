// Takes an erasure's versions out of a primary-key table's changelog.
//
// It goes through each key's history from the oldest change. So the last change that had a matching row goes last, and after
// a crash it is still there to show that the earlier ones must go.
import type { ByteString } from "../../../storage/byte_string.ts";
import { shardName } from "../../../storage/kv/keys.ts";
import type { Pairs } from "../../../storage/runs/block.ts";
import { groupOfStateKey } from "../../../storage/views/state_keys.ts";
import type { Budget } from "../../budget.ts";
import { commitsAfter } from "../../feed/commits.ts";
import { shardAt } from "../../metadata/generation.ts";
import { type PartitionId, readPartitions } from "../../metadata/partitions.ts";
import { bucketsOf, mayMatch } from "../../read/scan_parts.ts";
import { changelogBlanked, valuesIn } from "../../tablet/changelog.ts";
import { withoutReturned } from "../../tablet/marks.ts";
import type { Note, WalEntry } from "../../wal/entry.ts";
import { erasedBy, isGap } from "../../wal/gaps.ts";
import { Interrupted, type NewForm, rewriteEntries } from "./entries.ts";
import type { ErasureJob, WalkPlace } from "./job.ts";
import { type ErasedVersions, type ShardHistory, VersionFinder } from "./versions.ts";
import { generationsOf, isAfter } from "./walk.ts";

export interface PartitionHistory {
  readonly partition: PartitionId;
  /** Oldest first. */
  readonly shards: readonly ShardHistory[];
}

/** The shards that may have a match, of those that the feed names up to the cut. Only the feed knows of swept generations. */
export async function* historiesOf(job: ErasureJob, budget: Budget): AsyncGenerator<PartitionHistory> {
  const named = new Map<ByteString, { partition: PartitionId; shards: Map<string, ShardHistory> }>();
  reading: for await (const commits of commitsAfter(job.state, "")) {
    if (budget.isAborted) throw new Interrupted();
    for (const { stamp, items } of commits) {
      if (stamp > job.record.stamp) break reading;
      for (const item of items) {
        const { partition } = item;
        if (!named.has(partition.key)) named.set(partition.key, { partition, shards: new Map() });
        const { shards } = named.get(partition.key)!;
        if (item.kind === "reset") {
          // None of the partition's rows so far is there at the cut, so none is spared.
          for (const [name, history] of shards) shards.set(name, { ...history, begun: history.end });
          continue;
        }
        const { generation, bucket, position } = item;
        const begun = stamp <= (job.record.begun ?? stamp)
          ? position + 1
          : shards.get(shardName(item))?.begun ?? position;
        shards.set(shardName(item), { shard: { generation, bucket }, begun, end: position + 1 });
      }
    }
  }
  for (const key of [...named.keys()].sort()) {
    const { partition, shards } = named.get(key)!;
    if (key < (job.record.place?.[0] ?? "") || !mayMatch(job, partition)) continue;
    const [record] = await readPartitions(job.state, [partition]);
    const known = record ? await generationsOf(job, { ...record, key }) : [];
    const wanted = new Set(known.flatMap((one) => bucketsOf(job, one).map((index) => shardName(shardAt(one, index)))));
    const mayHold = ({ shard }: ShardHistory): boolean =>
      wanted.has(shardName(shard)) || !known.some(({ id }) => id === shard.generation);
    yield { partition, shards: [...shards.values()].filter(mayHold) };
  }
}

/** The same object if it keeps them all. */
function without(pairs: Pairs, isTaken: (key: ByteString) => boolean): Pairs {
  const kept = [...pairs.keys.keys()].filter((at) => !isTaken(pairs.keys[at]));
  if (kept.length === pairs.keys.length) return pairs;
  return { keys: kept.map((at) => pairs.keys[at]), values: kept.map((at) => pairs.values[at]) };
}

/** The same object if nothing goes. */
function noteWithout(note: Note, { takesKey, takesRow }: ErasedVersions): Note {
  const tombstones = without(note.tombstones, takesKey);
  const state = note.state && without(note.state, (key) => takesKey(groupOfStateKey(key)));
  const values = note.marks.values.map((mark) => withoutReturned(mark, takesRow));
  const isSame = tombstones === note.tombstones && state === note.state &&
    values.every((mark, at) => mark === note.marks.values[at]);
  return isSame ? note : { ...note, tombstones, state, marks: { keys: note.marks.keys, values } };
}

async function blankShard(
  job: ErasureJob,
  { shard, end }: ShardHistory,
  nth: number,
  versions: ErasedVersions,
  budget: Budget,
): Promise<void> {
  const { table: { context: { store } }, record: { id } } = job;
  const newForm = (entry: WalEntry): NewForm | undefined => {
    const before = erasedBy(entry);
    const marks = before.slice();
    valuesIn(entry, "keys", 0, entry.rowAt(end)).forEach((key, row) => {
      const taken = isGap(before[row])
        ? undefined
        : versions.takesOfChange(key, { nth, offset: entry.firstOffset + row });
      if (taken) marks[row] = taken === "all" ? id : -id;
    });
    const notes = entry.notes.map((note, at) => entry.firstPosition + at < end ? noteWithout(note, versions) : note);
    const isSame = marks.every((mark, row) => mark === before[row]) &&
      notes.every((note, at) => note === entry.notes[at]);
    return isSame ? undefined : { columns: changelogBlanked(entry, marks), notes };
  };
  await rewriteEntries(job, shard, { from: 0, to: end }, budget, {
    newForm,
    commit: (commit) => store.tryCommit("erase", commit),
  });
}

/** Returns whether it came to the end. The entries must be frozen, and the table's own readers past the cut. */
export async function blankChangelog(job: ErasureJob, budget: Budget): Promise<boolean> {
  const finder = new VersionFinder(job);
  // Whoever goes on must read the feed again, so it does one piece whatever its budget.
  let hasWorked = false;
  for await (const { partition, shards } of historiesOf(job, budget)) {
    // A key stays in one shard unless its partition has had several generations.
    const areApart = shards.every(({ shard }) => shard.generation === shards[0].shard.generation);
    const pieces = areApart
      ? shards.map((one) => ({ name: shardName(one.shard), shards: [one] }))
      : [{ name: "", shards }];
    for (const piece of pieces.sort((a, b) => a.name < b.name ? -1 : 1)) {
      const place: WalkPlace = [partition.key, piece.name];
      if (!isAfter(place, job.record.place)) continue;
      if (hasWorked && budget.spent) return false;
      for await (const versions of finder.versionsIn(piece.shards, budget)) {
        for (const [nth, shard] of piece.shards.entries()) await blankShard(job, shard, nth, versions, budget);
      }
      await job.save({ place });
      hasWorked = true;
    }
  }
  return true;
}
