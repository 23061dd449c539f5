// Expiry in a primary-key table. A bucket's rows are found by the ttl's index, from the front, and deleted in the bucket's
// own turns, which test each again. So a row that was refreshed meanwhile stays. The first row that has not expired gives
// the bucket's next item.
//
// Deleted and refreshed rows leave dead entries at the front of the index, until a merge reaches its oldest run. So as not
// to read those again, a bucket's record names the runs in which nothing before its start is live. Only newer runs, and
// the buffer, can have a row that was written with an earlier start.
import type { ByteString } from "../../storage/byte_string.ts";
import { TOMBSTONE } from "../../storage/codec/rows.ts";
import { hasCode } from "../../storage/errors.ts";
import type { Put } from "../../storage/kv/commit.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { MIB } from "../../storage/limits.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { primaryKeyOf, type TableIndex } from "../../storage/runs/index_keys.ts";
import type { Cell, Integer } from "../../storage/schema/types.ts";
import { explainRuns, unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { inLanes } from "../lanes.ts";
import { type Expiry, expiryOf } from "../metadata/expiry.ts";
import { readPartitions } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { allRows } from "../router/paths.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import type { Call, ShareResult } from "../tablet/share.ts";
import type { TreeSnapshot } from "../tablet/tree.ts";
import { decodeHead, type Head, plainBytesOf } from "../wal/head.ts";
import type { Expirer, ExpiryItem, ExpiryQueue, WrittenBucket } from "./expiry_queue.ts";

const CHUNKS_AHEAD = 16;
/** Writers wait behind each batch of deletes, so it is no larger than these. */
const BATCH_ROWS_MAX = 2048;
const BATCH_BYTES = MIB / 2;
/** A reader sorts a buffer in one step, and its flush sorts it again. So a larger one is flushed first. */
const SORTED_BUFFER_BYTES_MAX = 2 * MIB;

interface BucketRecord {
  /** No row of the bucket has an earlier start. Its item is there. */
  readonly start: number;
  /** That is so at this position of its log, and for ever of these runs of its index. */
  readonly position: number;
  readonly runs: readonly string[];
}

/** How far the deletes in one bucket came. */
interface Reached {
  /** The key of the first entry that may be live, if there is one. */
  readonly first: ByteString | undefined;
  readonly isDone: boolean;
}

/** How many rows fill a batch, if they are like those of the bucket's log. */
function batchRows(head: Head): number {
  const rows = Math.ceil(BATCH_BYTES * head.offset / Math.max(1, plainBytesOf(head)));
  return Math.max(1, Math.min(BATCH_ROWS_MAX, rows));
}

export class RowExpirer implements Expirer {
  readonly #state: TableState;
  readonly #expiry: Expiry;
  readonly #index: TableIndex;
  /** Whether it has stored anything. Until then it goes on whatever the budget, or it might never get further. */
  #hasWorked = false;

  /** It deletes the rows whose starts are no later than `cutoff`. The queue's state must not be sealed. */
  constructor(private readonly table: OpenTable, private readonly queue: ExpiryQueue, private readonly cutoff: number) {
    const { metadata, codecs } = this.#state = queue.state;
    const { id } = metadata.indexes.find(({ isForTtl }) => isForTtl)!;
    this.#expiry = expiryOf(metadata)!;
    this.#index = codecs.indexer!.indexes.find((index) => index.id === id)!;
  }

  expire(items: readonly ExpiryItem[], budget: Budget): Promise<boolean> {
    return this.note(items.flatMap(({ partition, shard }) => shard ? [{ partition, shard }] : []), budget);
  }

  async note(buckets: readonly WrittenBucket[], budget: Budget): Promise<boolean> {
    const { queue, table: { context, context: { store } } } = this;
    const state = this.#state;
    const partitions = [...new Map(buckets.map(({ partition }) => [partition.key, partition])).values()];
    const [records, partitionRecords] = await Promise.all([
      store.getMany(buckets.map(({ shard }) => queue.bucketKey(shard))),
      readPartitions(state, partitions),
    ]);
    const liveGenerations = new Set(partitionRecords.map((record) => record?.live?.id));
    const due = buckets.map((bucket, at) => ({ ...bucket, record: records[at] }))
      .filter(({ written, record }) => !this.#covers(record, written?.position ?? Infinity));
    // Read after the records, so that what replaces one is never as of an earlier position.
    const heads = await store.getMany(due.map(({ shard }) => state.keys.head(shard)));
    const outcomes = await inLanes(context, allRows(due.length), async (nth) => {
      const { record, ...place } = due[nth];
      const isLive = liveGenerations.has(place.shard.generation) && heads[nth].value !== null;
      if (isLive && this.#covers(record, decodeHead(heads[nth].value).position - 1)) return true;
      if (budget.spent && this.#hasWorked) return false;
      if (!isLive) return await this.#store(place, record);
      return await unlessSwept(this.#visit(place, record, heads[nth], budget), false);
    }, (nth) => due[nth].written?.memoryBytes ?? 0);
    return !outcomes.includes(false);
  }

  /** Whether the record takes in the bucket's entry at that position, and shows that nothing has expired. */
  #covers(record: KvEntry, position: number): boolean {
    const known = recordOf<BucketRecord>(record);
    return known !== undefined && known.position > position && known.start > this.cutoff;
  }

  async #visit(place: WrittenBucket, record: KvEntry, headEntry: KvEntry, budget: Budget): Promise<boolean> {
    const bucket = this.table.bucket(this.#state, place.partition, place.shard);
    const head = decodeHead(headEntry.value);
    if (bucket.actor.memoryBytes > SORTED_BUFFER_BYTES_MAX) await bucket.actor.flush(false, headEntry);
    await bucket.actor.freshenRuns(0);
    const { entries } = (await bucket.actor.orderedView(headEntry, this.#state, this.#index.id, []))!;
    const source = this.#entriesOf(bucket, entries, recordOf<BucketRecord>(record));
    const { first, isDone } = await this.#deleteDue(bucket, source, batchRows(head), budget);
    if (first === undefined) return await this.#store(place, record) && isDone;
    const start = this.#expiry.startOf(this.#index.codec.decode(first)[0] as Integer);
    const runs = entries.runs.map(({ id }) => id);
    return await this.#store(place, record, { start, position: head.position, runs }) && isDone;
  }

  /** The key that follows the entries with that cell. Null sorts first. */
  #keyAfter(cell: Cell): ByteString {
    return this.#index.codec.startingWith([cell]).end!;
  }

  /** In order, every live entry that is not null, and some tombstones. */
  async *#entriesOf(bucket: BucketRef, index: TreeSnapshot, known: BucketRecord | undefined): AsyncGenerator<Pairs> {
    const front = this.#keyAfter(null);
    const floor = known ? this.#keyAfter(this.#expiry.lastCellBy(known.start - 1)) : front;
    // A known run that lies above a new one may hold the tombstones of that one's entries.
    const newRuns = index.runs.findLastIndex(({ id }) => !known?.runs.includes(id)) + 1;
    try {
      if (known) yield* index.newest(newRuns).within([{ start: front, end: floor }]).pairs(CHUNKS_AHEAD);
      yield* index.within([{ start: floor }]).pairs(CHUNKS_AHEAD, { isShort: true });
    } catch (error) {
      throw await explainRuns(error, [bucket]);
    }
  }

  async #deleteDue(bucket: BucketRef, source: AsyncIterable<Pairs>, rowsMax: number, budget: Budget): Promise<Reached> {
    const end = this.#keyAfter(this.#expiry.lastCellBy(this.cutoff));
    const pacer = new Pacer(this.table.context.host);
    let batch: Pairs = { keys: [], values: [] };
    /** The first key of the first batch in which a row was kept. Only a later look can tell why it was. */
    let doubtful: ByteString | undefined;
    let next: ByteString | undefined;
    const deleteBatch = async (): Promise<boolean> => {
      const { keys, values } = batch;
      batch = { keys: [], values: [] };
      const deleted = await this.#delete(bucket, keys.map((key, at) => primaryKeyOf(key, values[at])));
      if (deleted !== keys.length) doubtful ??= keys[0];
      return deleted !== undefined;
    };
    reading: for await (const { keys, values } of source) {
      for (let at = 0; at < keys.length; at++) {
        if (values[at] === TOMBSTONE) continue;
        if (keys[at] >= end) {
          next = keys[at];
          break reading;
        }
        if (batch.keys.length === rowsMax && (!await deleteBatch() || budget.spent)) {
          return { first: doubtful ?? keys[at], isDone: false };
        }
        batch.keys.push(keys[at]);
        batch.values.push(values[at]);
      }
      await pacer.pause();
    }
    const isDone = batch.keys.length === 0 || await deleteBatch();
    return { first: doubtful ?? next, isDone };
  }

  /** How many of those rows had expired and are now deleted. Undefined if the table has changed. */
  async #delete(bucket: BucketRef, keys: readonly ByteString[]): Promise<number | undefined> {
    const bytes = keys.reduce((sum, key) => sum + key.length, 0);
    const rows = { length: keys.length, columns: [], bytes };
    const call: Call = { state: this.#state, op: "delete", removal: "expire", rows, keys };
    const result = await new Promise<ShareResult>((reply) => {
      bucket.actor.write({ table: this.table.actor, call, rows: allRows(keys.length), reply });
    });
    if (result.kind === "applied") return result.changed;
    if (result.kind !== "failed") return undefined;
    if (keys.length === 1 || !hasCode(result.error, "too_large")) throw result.error;
    const first = await this.#delete(bucket, keys.slice(0, keys.length >> 1));
    const second = first === undefined ? undefined : await this.#delete(bucket, keys.slice(keys.length >> 1));
    return second === undefined ? undefined : first! + second;
  }

  /** Replaces the bucket's record and its item, or with no `next`, removes them. Another instance may get there first. */
  async #store(place: WrittenBucket, record: KvEntry, next?: BucketRecord): Promise<boolean> {
    const { queue } = this;
    const old = recordOf<BucketRecord>(record);
    if (!old && !next) return true;
    const sets: Put[] = next ? [[record.key, encodeRecord(next)]] : [];
    const deletes = next ? [] : [record.key];
    if (old && old.start !== next?.start) deletes.push(queue.itemKey(old.start, place));
    if (next && next.start !== old?.start) sets.push(queue.itemPut(next.start, place));
    const hasLanded = await queue.commit({ checks: [record], sets, deletes });
    this.#hasWorked ||= hasLanded;
    return hasLanded;
  }
}
