// Sweeps a partition's former generation, once none of the table's own readers has changes of it to read.
//
// A job's open batch may have left marks there, and needs them whenever it is finished, which for an import that failed
// may be never. Such a generation loses its rows like any other, and keeps only its marks.
import { mapConcurrently } from "../../storage/bounded_map.ts";
import { type Key, type Shard, stampOf, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Entry, Found } from "../../storage/kv/store.ts";
import { discard, type Trash } from "../../storage/kv/trash.ts";
import type { Bucket } from "../bucket/bucket.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { firstUnread } from "../feed/commits.ts";
import type { Cursor } from "../feed/cursor.ts";
import { raiseBounds } from "../metadata/bounds.ts";
import { openMarks } from "../metadata/job_records.ts";
import type { PartitionRecord } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeHead } from "../wal/head.ts";
import { allRuns, decodeManifest } from "../wal/manifest.ts";
import { deleteEntries, deleteSpan } from "./deletion.ts";

type FormerGeneration = NonNullable<Trash["generation"]>;

/** Whether a reader at one of the cursors has yet to read commits from before `trash` was written. */
export async function isUnread(
  state: TableState,
  trash: Found,
  cursors: readonly (Cursor | undefined)[],
): Promise<boolean> {
  // A primary-key generation's entries stay, as the changelog, until retention trims them.
  if (state.keyed) return false;
  const ended = stampOf([...state.keys.all("feed"), state.current.era, trash.versionstamp]);
  const unread = await Promise.all(cursors.map((cursor) => cursor && firstUnread(state, cursor)));
  return unread.some((commit) => commit !== undefined && commit.stamp <= ended);
}

/** Returns whether the trash record that names the generation can go. */
export async function sweepGeneration(
  table: OpenTable,
  state: TableState,
  generation: FormerGeneration,
  budget: Budget,
): Promise<boolean> {
  const { store, tuning } = table.context;
  const later = (trash: FormerGeneration, ms: number): Promise<boolean> =>
    store.tryCommit("sweep a former layout", {
      checks: [state.check],
      sets: [discard(state.blobs, { generation: trash }, ms)],
    });
  if (!generation.again && await hasOpenMarks(table, state, generation)) {
    return await keepOnlyMarks(table, state, generation) && later(generation, tuning.markMs);
  }
  if (!await deleteGeneration(state, generation, budget)) return false;
  // Upkeep that was under way may yet publish a manifest there, so it is swept once more, later.
  return generation.again ?? later({ ...generation, again: true }, tuning.stageMs);
}

function shardsIn({ id, first, buckets }: FormerGeneration): Shard[] {
  return Array.from({ length: buckets }, (_, index) => ({ generation: id, bucket: first + index }));
}

/** Sends a message to a bucket that has a head, unless another sweep deletes it meanwhile. */
async function withBucket<T>(
  table: OpenTable,
  state: TableState,
  { partition: key }: FormerGeneration,
  shard: Shard,
  send: (bucket: Bucket, head: Entry) => Promise<T>,
): Promise<T | undefined> {
  const [head, record] = await table.context.store.getMany([state.keys.head(shard), state.keys.partition(key)]);
  if (!head.value || !record.value) return undefined;
  const bucket = table.bucket(state, { key, label: decodeRecord<PartitionRecord>(record.value).label }, shard);
  return await unlessSwept(send(bucket.actor, head), undefined);
}

async function hasOpenMarks(table: OpenTable, state: TableState, generation: FormerGeneration): Promise<boolean> {
  const marks = await openMarks(state);
  if (marks.length === 0) return false;
  const shards = shardsIn(generation);
  const heads = await table.context.store.getMany(shards.map((shard) => state.keys.head(shard)));
  for (const shard of shards.filter((_, at) => decodeHead(heads[at].value).marked > 0)) {
    const found = await withBucket(
      table,
      state,
      generation,
      shard,
      (bucket, head) => bucket.lookup(head, "marks", marks),
    );
    if (found?.values.some((mark) => mark !== undefined)) return true;
  }
  return false;
}

/** Tells readers that the generation's rows may be gone, in one commit with `deletes`. */
function forget(state: TableState, { id, until }: FormerGeneration, deletes: Key[]): Promise<boolean> {
  const sets = state.keyed ? [] : [[state.keys.gone(id), encodeRecord(true)] as const];
  return raiseBounds(state, { forgotten: until }, { sets, deletes });
}

async function keepOnlyMarks(table: OpenTable, state: TableState, generation: FormerGeneration): Promise<boolean> {
  if (!await forget(state, generation, [])) return false;
  const shrink = (bucket: Bucket, head: Entry): Promise<void> => bucket.dropRows(head);
  await mapConcurrently(shardsIn(generation), (shard) => withBucket(table, state, generation, shard, shrink), 4);
  return true;
}

async function deleteGeneration(state: TableState, generation: FormerGeneration, budget: Budget): Promise<boolean> {
  const { blobs, blobs: { store }, keys } = state;
  const { partition, until } = generation;
  if (!await forget(state, generation, [[...keys.retired(partition), until]])) return false;
  const owned = ({ value }: Found): Key[] => allRuns(decodeManifest(value)).flatMap((run) => blobs.keysOf(run));
  for (const shard of shardsIn(generation)) {
    await store.deleteKeys([keys.head(shard), keys.hint(shard)]);
    await deleteSpan(store, under(keys.inShard("manifest", shard)), { owned });
    await deleteSpan(store, under(keys.inShard("ticket", shard)));
    if (!state.keyed && !await deleteEntries(blobs, shard, Infinity, budget)) return false;
  }
  const record = await store.get(keys.partition(partition));
  if (!record.value || decodeRecord<PartitionRecord>(record.value).live) return true;
  const remaining = await store.range(under(keys.retired(partition)), 1);
  return remaining.length > 0 || await store.deleteKeys([record.key], [record, state.check]);
}
