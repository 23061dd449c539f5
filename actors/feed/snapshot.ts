// An opening snapshot: every bucket as of one feed key, read a page at a time from a place that a cursor holds.
import { isRow } from "../../storage/codec/rows.ts";
import { rangesFrom } from "../../storage/codec/sort_keys.ts";
import { expired, invalid } from "../../storage/errors.ts";
import { filterPairs } from "../../storage/runs/merge.ts";
import { type Filter, parseWhere } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import { readLog, readPairs, Swept } from "../bucket/swept.ts";
import { generationAt, shardAt } from "../metadata/generation.ts";
import { listPartitions, partitionRanges } from "../metadata/partitions.ts";
import { onOneLayout } from "../metadata/staleness.ts";
import type { TableState } from "../metadata/table_state.ts";
import { decodeRows, entryRows } from "../read/columns.ts";
import { headsAt } from "../read/long_read.ts";
import { FIRST_PLACE, type Place } from "../read/page_token.ts";
import type { ColdReader } from "../read/scan.ts";
import { bucketsOf, keyRangesOf, mayMatch } from "../read/scan_parts.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { lastStamp } from "../router/wakeups.ts";
import { keptStretches, stretchesOf } from "../wal/gaps.ts";
import { endAt, forgetViewAt, type Moment, viewAt } from "./as_of.ts";
import type { Cursor } from "./cursor.ts";
import { feedPartition, PAGE_BYTES, rowBytes, type RowSegment } from "./page.ts";

/** A whole key might not fit in a cursor, so it holds this much of one, and a count of the rows that share that. */
const CURSOR_KEY_BYTES = 200;
const CHUNKS_AHEAD = 64;

/** The table's newest feed key, and a state whose layout is the one in force there. */
export function momentNow(table: OpenTable): Promise<Moment> {
  return onOneLayout(table.actor, async (state) => {
    return { table, state, stamp: await lastStamp(state), layout: state.current.layout };
  });
}

export async function snapshotCursor(table: OpenTable): Promise<Cursor> {
  const { state, stamp, layout } = await momentNow(table);
  return { table: state.current.id, stamp, snapshot: { layout, time: table.context.host.now(), place: FIRST_PLACE } };
}

function otherBuckets(): Error {
  return expired("the snapshot's buckets were swept, or are those of another copy of the table");
}

export class SnapshotPage {
  readonly segments: RowSegment[] = [];
  /** Changes and bytes that the page still has room for. */
  room: number;
  bytesRoom = PAGE_BYTES;
  /** Of the partition where the page starts, if the cursor names it. After `fill`, of the one where it stopped. */
  generation: string | undefined;
  readonly #moment: Moment;
  readonly #snapshot: NonNullable<Cursor["snapshot"]>;
  readonly #cold: ColdReader | undefined;
  readonly #wanted: { readonly state: TableState; readonly filter: Filter };
  readonly #name: string;

  /**
   * `state` must be at least as new as the snapshot. It passes over the partitions, buckets and keys in which no row can
   * match `only`, and does not count their rows, so that its rows' ids must be other than those of a whole snapshot.
   */
  constructor(
    private readonly table: OpenTable,
    private readonly state: TableState,
    cursor: Cursor,
    private readonly columns: readonly Column[],
    limit: number,
    cold?: ColdReader,
    only?: { readonly filter: Filter; readonly digest: string },
  ) {
    if (cursor.cold && !cold) throw invalid("Cannot read changes from that cursor: it is a view's or a rollup's own.");
    this.#cold = cursor.cold && cold;
    this.#snapshot = cursor.snapshot!;
    this.#moment = { table, state, stamp: cursor.stamp, layout: this.#snapshot.layout };
    this.#wanted = { state, filter: only?.filter ?? parseWhere(undefined, columns) };
    this.#name = `${cursor.stamp}-${Math.floor(this.#snapshot.time).toString(36)}${only ? `-${only.digest}` : ""}`;
    this.room = limit;
    this.generation = cursor.generation;
  }

  get #full(): boolean {
    return this.room <= 0 || this.bytesRoom <= 0;
  }

  /** Returns the place of the first row that did not fit, or undefined if the snapshot has ended. */
  async fill(): Promise<Place | undefined> {
    const { table, state } = this;
    const { place, layout } = this.#snapshot;
    if (layout > state.current.layout) throw otherBuckets();
    const ranges = rangesFrom(partitionRanges(state.metadata.specs, this.#wanted.filter), place.partition);
    for await (const partition of listPartitions(state, ranges)) {
      if (!mayMatch(this.#wanted, partition)) continue;
      const generation = await generationAt(state, partition, layout);
      const isNamed = partition.key === place.partition && this.generation !== undefined;
      if (isNamed && generation?.id !== this.generation) throw otherBuckets();
      this.generation = generation?.id;
      const start = partition.key === place.partition ? place : { ...FIRST_PLACE, partition: partition.key };
      if (!generation) continue;
      for (const index of bucketsOf(this.#wanted, generation).filter((index) => index >= start.bucket)) {
        const bucket = table.bucket(state, partition, shardAt(generation, index));
        const from = index === start.bucket ? start : { ...FIRST_PLACE, partition: partition.key, bucket: index };
        const stop = await (state.keyed ? this.#keyedRows(bucket, from) : this.#logRows(bucket, from));
        if (stop) return stop;
      }
    }
    await headsAt(table, state, layout, []);
    return undefined;
  }

  #add(bucket: BucketRef, row: number, after: RowSegment["after"], bytes: number): void {
    const { length } = after;
    this.room -= length;
    this.bytesRoom -= bytes;
    this.segments.push({
      kind: "rows",
      stamp: this.#moment.stamp,
      passed: 0,
      partition: feedPartition(this.state.metadata, bucket.partition),
      generation: bucket.shard.generation,
      bucket: bucket.shard.bucket,
      length,
      firstOffset: this.state.keyed ? null : row,
      tag: "",
      snapshot: { name: this.#name, row },
      time: this.#snapshot.time,
      ops: null,
      before: null,
      after,
    });
  }

  /** All snapshots of a quiet table are of one moment, so the cached view may name runs that were swept long ago. */
  async #keyedRows(bucket: BucketRef, from: Place): Promise<Place | undefined> {
    const { segments: { length }, room, bytesRoom } = this;
    try {
      return await this.#rowsInView(bucket, from);
    } catch (error) {
      if (!(error instanceof Swept)) throw error;
      forgetViewAt(this.#moment, bucket);
      this.segments.length = length;
      this.room = room;
      this.bytesRoom = bytesRoom;
      return await this.#rowsInView(bucket, from);
    }
  }

  async #rowsInView(bucket: BucketRef, from: Place): Promise<Place | undefined> {
    const view = await viewAt(this.#moment, bucket);
    const decoder = this.state.codecs.decoderOf(this.columns);
    const source = readPairs(bucket, view.rows(rangesFrom(keyRangesOf(this.#wanted), from.key)), CHUNKS_AHEAD);
    let { row, skip: toSkip } = from;
    // The last prefix met, and how many rows so far have had it.
    let [key, skip] = [from.key, 0];
    for await (const { keys, values } of filterPairs(source, isRow)) {
      const start = Math.min(toSkip, keys.length);
      toSkip -= start;
      let [end, bytes] = [start, 0];
      while (end < keys.length && end - start < this.room && bytes < this.bytesRoom) bytes += values[end++].length;
      if (end > start) this.#add(bucket, row, decodeRows(decoder, values.slice(start, end)), bytes);
      row += end - start;
      const prefix = keys[Math.min(end, keys.length - 1)].slice(0, CURSOR_KEY_BYTES);
      let first = end;
      while (first > 0 && keys[first - 1] >= prefix) first--;
      [key, skip] = [prefix, end - first + (first === 0 && prefix === key ? skip : 0)];
      if (end < keys.length) return { ...from, row, key, skip };
    }
  }

  async #coldRows(bucket: BucketRef, from: Place, toOffset: number): Promise<Place | undefined> {
    if (!this.#cold) return undefined;
    const { partition, shard } = bucket;
    const { columns } = this;
    const filter = parseWhere(undefined, columns);
    const request = { partition, shard, fromOffset: from.row, toOffset, columns, filter };
    for await (const { batch, offsets } of this.#cold(request)) {
      let [count, bytes] = [0, 0];
      while (count < Math.min(batch.length, this.room) && bytes < this.bytesRoom) bytes += rowBytes(batch, count++);
      for (const [start, end] of stretchesOf(offsets, count)) {
        this.#add(bucket, offsets[start], batch.slice(start, end), bytes * (end - start) / count);
      }
      if (count < batch.length) return { ...from, row: offsets[count] };
    }
  }

  /** Retention trims nothing while one of a table's own readers is in a snapshot, so the log start holds still. */
  async #logRows(bucket: BucketRef, from: Place): Promise<Place | undefined> {
    const end = await endAt(this.#moment, bucket);
    const { logStart } = await bucket.actor.manifest();
    const stop = from.row < logStart.offset && await this.#coldRows(bucket, from, logStart.offset);
    if (stop) return stop;
    const position = Math.max(from.position, logStart.position);
    let row = Math.max(from.row, logStart.offset);
    for await (const [entry, at] of readLog(bucket, position, end.position)) {
      const { length, plainBytes } = entry.columns;
      const start = row - entry.firstOffset;
      const last = Math.min(length, end.offset - entry.firstOffset);
      for (const [first, after] of start < last ? keptStretches(entry, start, last) : []) {
        const count = this.#full ? 0 : Math.min(after - first, this.room);
        row = entry.firstOffset + first;
        if (count > 0) {
          this.#add(bucket, row, entryRows(entry, this.columns, first, first + count), plainBytes * count / length);
        }
        if (first + count < after) return { ...from, position: at, row: row + count };
      }
      row = Math.max(row, entry.firstOffset + last);
    }
  }
}
