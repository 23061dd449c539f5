// Sweeps a partition's former generation, once none of the table's own readers has changes of it to read.
//
// A job's open batch may have left marks there, and needs them whenever it is finished, which for an import that failed
// may be never. Such a generation loses its rows like any other, and keeps only its marks.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { type Key, type Shard, stampOf, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Found, KvEntry } from "../../storage/kv/store.ts";
import { discard, type Trash } from "../../storage/kv/trash.ts";
import type { Bucket } from "../bucket/bucket.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { firstUnread } from "../feed/commits.ts";
import type { Cursor } from "../feed/cursor.ts";
import { namesGenerations } from "../layout/switch.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import { openMarks } from "../metadata/job_records.ts";
import type { PartitionRecord } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeFeedCommit } from "../wal/feed_item.ts";
import { decodeHead } from "../wal/head.ts";
import { allRuns, decodeManifest } from "../wal/manifest.ts";
import { deleteEntries, deleteSpans } from "./deletion.ts";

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

/** The `gone` keys that go with a feed key. Nothing after a generation's reset names its entries. */
export function goneKeysOf(state: TableState, feedEntry: Found): Key[] {
  if (!namesGenerations(state)) return [];
  return decodeFeedCommit(feedEntry).items
    .flatMap((item) => item.kind === "reset" && item.generation ? [state.keys.named("gone", item.generation)] : []);
}

export class GenerationSweep {
  readonly #shards: Shard[];

  constructor(private table: OpenTable, private state: TableState, private generation: FormerGeneration) {
    const { id, first, buckets } = generation;
    this.#shards = Array.from({ length: buckets }, (_, index) => ({ generation: id, bucket: first + index }));
  }

  /** Returns whether the trash record that names the generation can go. */
  async run(budget: Budget): Promise<boolean> {
    const { table: { context: { store, tuning } }, state: { check, blobs }, generation } = this;
    const later = (generation: FormerGeneration, ms: number): Promise<boolean> =>
      store.tryCommit("sweep a former layout", { checks: [check], sets: [discard(blobs, { generation }, ms)] });
    if (!generation.again && await this.#hasOpenMarks()) {
      return await this.keepOnlyMarks() && later(generation, tuning.markMs);
    }
    if (!await this.#delete(budget)) return false;
    // Upkeep that was under way may yet publish a manifest there, so it is swept once more, later.
    return generation.again ?? later({ ...generation, again: true }, tuning.stageMs);
  }

  /** Sends a message to a bucket that has a head, unless another sweep deletes it meanwhile. */
  async #ask<T>(shard: Shard, send: (bucket: Bucket, head: KvEntry) => Promise<T>): Promise<T | undefined> {
    const { table, state, generation: { partition: key } } = this;
    const [head, record] = await table.context.store.getMany([state.keys.head(shard), state.keys.partition(key)]);
    if (!head.value || !record.value) return undefined;
    const bucket = table.bucket(state, { key, label: decodeRecord<PartitionRecord>(record.value).label }, shard);
    return await unlessSwept(send(bucket.actor, head), undefined);
  }

  async #hasOpenMarks(): Promise<boolean> {
    const marks = await openMarks(this.state);
    if (marks.length === 0) return false;
    const heads = await this.table.context.store.getMany(this.#shards.map((shard) => this.state.keys.head(shard)));
    for (const shard of this.#shards.filter((_, at) => decodeHead(heads[at].value).marked > 0)) {
      const found = await this.#ask(shard, (bucket, head) => bucket.lookup(head, "marks", marks));
      if (found?.values.some((mark) => mark !== undefined)) return true;
    }
    return false;
  }

  /** Whether to write its `gone` key. One that came after the feed was swept past its reset would stay for good. */
  async #needsGoneKey(): Promise<boolean> {
    const { state, state: { keys, blobs: { store } }, generation: { partition, until } } = this;
    if (!namesGenerations(state)) return !state.keyed;
    const [retired, { swept }] = await Promise.all([store.get([...keys.retired(partition), until]), readBounds(state)]);
    // The record was written after the generation's last entry, and deleted by a sweep that saw to the key.
    if (retired.versionstamp === null) return false;
    return stampOf([...keys.all("feed"), state.current.era, retired.versionstamp]) >= swept;
  }

  /** Tells readers that the generation's rows may be gone, in one commit with `deletes`. */
  async #forget(deletes: Key[]): Promise<boolean> {
    const { state, generation: { id, until } } = this;
    const sets = await this.#needsGoneKey() ? [[state.keys.named("gone", id), encodeRecord(true)] as const] : [];
    return raiseBounds(state, { forgotten: until }, { sets, deletes });
  }

  /** Returns false if the table's state is stale. */
  async keepOnlyMarks(): Promise<boolean> {
    if (!await this.#forget([])) return false;
    await mapConcurrently(this.#shards, (shard) => this.#ask(shard, (bucket, head) => bucket.dropRows(head)), 4);
    return true;
  }

  async #delete(budget: Budget): Promise<boolean> {
    const { blobs, blobs: { store }, keys, keyed, check } = this.state;
    const { partition, until } = this.generation;
    if (!await this.#forget([[...keys.retired(partition), until]])) return false;
    const owned = ({ value }: Found): Key[] => allRuns(decodeManifest(value)).flatMap((run) => blobs.keysOf(run));
    const [{ context }, shards] = [this.table, this.#shards];
    await store.deleteKeys(shards.flatMap((shard) => [keys.head(shard), keys.hint(shard)]));
    await deleteSpans(context, shards.map((shard) => under(keys.inShard("manifest", shard))), { owned });
    await deleteSpans(context, shards.map((shard) => under(keys.inShard("ticket", shard))));
    if (!keyed && !await deleteEntries(context, this.state, shards.map((shard) => [shard, Infinity]), budget)) {
      return false;
    }
    const record = await store.get(keys.partition(partition));
    if (!record.value || decodeRecord<PartitionRecord>(record.value).live) return true;
    const remaining = await store.range(under(keys.retired(partition)), 1);
    return remaining.length > 0 || await store.deleteKeys([record.key], [record, check]);
  }
}
