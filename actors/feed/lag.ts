// How far a reader is behind: the rest of its opening snapshot, and the changes after its cursor. The cost is bounded,
// so a reader that is far behind gets a lower bound that says so.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { hasCode } from "../../storage/errors.ts";
import { type Shard, shardName } from "../../storage/kv/keys.ts";
import { readLog, readPairs } from "../bucket/swept.ts";
import { bucketTotal, generationAt, shardAt } from "../metadata/generation.ts";
import { listPartitions, type PartitionId } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { opsIn, rowsAddedBy } from "../tablet/changelog.ts";
import { changeCount, decodeFeedCommit } from "../wal/feed_item.ts";
import { decodeHead, type Head } from "../wal/head.ts";
import { viewAt } from "./as_of.ts";
import { type EntrySpan, noteEntry, unreadSpan } from "./commits.ts";
import type { Cursor } from "./cursor.ts";

const COMMITS_MAX = 10_000;
const BUCKETS_MAX = 4096;
/** Of entries and rows that are read only to count a snapshot's rows. */
const READ_BYTES_MAX = 16 << 20;
const CHUNKS_AHEAD = 16;

export interface Unread {
  readonly changes: number;
  /** The time of the first. */
  readonly since: number | undefined;
  /** Whether there may be more than were counted. */
  readonly more: boolean;
}

interface SnapshotBucket {
  readonly partition: PartitionId;
  readonly shard: Shard;
  /** The cursor's `row` in it, if it has been started. */
  readonly row: number;
}

class LagCount {
  changes = 0;
  since: number | undefined;
  more = false;
  /** Of the commits that were counted. */
  readonly #entries = new Map<string, EntrySpan>();
  #bytesLeft = READ_BYTES_MAX;

  constructor(private readonly table: OpenTable, private readonly state: TableState, private readonly cursor: Cursor) {}

  async run(): Promise<void> {
    const buckets = await this.#snapshotBuckets();
    // Read before the feed, so that the feed shows all that was added to them since the snapshot.
    const heads = await this.#heads(buckets.map(({ shard }) => shard));
    if (!await this.#countCommits()) await this.#countToHeads();
    const rows = await mapConcurrently([...buckets.keys()], (at) => this.#snapshotRows(buckets[at], heads[at]));
    const inSnapshot = rows.reduce((sum, count) => sum + Math.max(0, count), 0);
    if (inSnapshot > 0) this.since = this.cursor.snapshot!.time;
    this.changes += inSnapshot;
  }

  async #heads(shards: readonly Shard[]): Promise<Head[]> {
    const { blobs: { store }, keys } = this.state;
    return (await store.getMany(shards.map((shard) => keys.head(shard)))).map(({ value }) => decodeHead(value));
  }

  /** Returns whether it reached the end of the feed. */
  async #countCommits(): Promise<boolean> {
    const { state, cursor } = this;
    let [changes, commits] = [-(cursor.read ?? 0), 0];
    for await (const entries of state.blobs.store.batches(unreadSpan(state, cursor))) {
      if (commits >= COMMITS_MAX) return false;
      commits += entries.length;
      for (const item of entries.flatMap((entry) => decodeFeedCommit(entry).items)) {
        changes += changeCount(item);
        if (changes > 0) this.since ??= item.time;
        noteEntry(this.#entries, item);
      }
      this.changes = Math.max(0, changes);
    }
    return true;
  }

  /** Offsets are dense, so a bucket's head says how many changes follow those counted. Other buckets may have some. */
  async #countToHeads(): Promise<void> {
    const lasts = [...this.#entries.values()].slice(0, BUCKETS_MAX).map(({ last }) => last);
    const heads = await this.#heads(lasts);
    for (const [at, { offset, count }] of lasts.entries()) {
      this.changes += Math.max(0, heads[at].offset - offset - count);
    }
    this.more = true;
  }

  async #snapshotBuckets(): Promise<SnapshotBucket[]> {
    const buckets: SnapshotBucket[] = [];
    if (!this.cursor.snapshot) return buckets;
    const { place, layout } = this.cursor.snapshot;
    for await (const partition of listPartitions(this.state, [{ start: place.partition }])) {
      if (buckets.length >= BUCKETS_MAX) {
        this.more = true;
        break;
      }
      const generation = await generationAt(this.state, partition, layout);
      const started = partition.key === place.partition;
      for (let index = started ? place.bucket : 0; generation && index < bucketTotal(generation.buckets); index++) {
        const row = started && index === place.bucket ? place.row : 0;
        buckets.push({ partition, shard: shardAt(generation, index), row });
      }
    }
    return buckets;
  }

  /** The rows that the snapshot has yet to give of one bucket. */
  async #snapshotRows({ partition, shard, row }: SnapshotBucket, head: Head): Promise<number> {
    const { table, state, cursor } = this;
    const bucket = table.bucket(state, partition, shard);
    const next = this.#entries.get(shardName(shard))?.first;
    const end = next && next.position < head.position ? next : head;
    try {
      if (!state.keyed) {
        if (end.offset === 0 || row > 0 || cursor.cold) return end.offset - row;
        return end.offset - (await bucket.actor.manifest()).logStart.offset;
      }
      if (state.metadata.data.changelog === "wal") return await this.#rowsByReading(bucket) - row;
      return head.rows - await this.#rowsAdded(bucket, end, head) - row;
    } catch (error) {
      // The snapshot has expired, which its reader will hear of.
      if (!hasCode(error, "cursor_expired")) throw error;
      this.more = true;
      return 0;
    }
  }

  /** How many rows the changes from `start` to `head` added. Those that there is no time to read count as inserts. */
  async #rowsAdded(bucket: BucketRef, start: Pick<Head, "position" | "offset">, head: Head): Promise<number> {
    let added = head.offset - start.offset;
    if (added === 0 || this.#isSpent()) return added;
    for await (const [entry, position] of readLog(bucket, start.position, head.position)) {
      if (this.#isSpent()) break;
      this.#bytesLeft -= entry.storedBytes;
      const ops = opsIn(entry, entry.rowAt(position), entry.rowAt(head.position));
      added += rowsAddedBy(ops) - ops.length;
    }
    return added;
  }

  /** A `wal` table writes without looking, so its head does not count its rows. */
  async #rowsByReading(bucket: BucketRef): Promise<number> {
    const { table, state, cursor: { stamp, snapshot } } = this;
    if (this.#isSpent()) return 0;
    const view = await viewAt({ table, state, stamp, layout: snapshot!.layout }, bucket);
    let rows = 0;
    for await (const { values } of readPairs(bucket, view.rows(), CHUNKS_AHEAD)) {
      if (this.#isSpent()) break;
      this.#bytesLeft -= values.reduce((sum, value) => sum + value.length, 0);
      rows += values.filter(isRow).length;
    }
    return rows;
  }

  #isSpent(): boolean {
    if (this.#bytesLeft < 0) this.more = true;
    return this.#bytesLeft < 0;
  }
}

export async function unread(table: OpenTable, state: TableState, cursor: Cursor): Promise<Unread> {
  const count = new LagCount(table, state, cursor);
  await count.run();
  return count;
}
