// Reads the source's rows that one stage of a take-out needs (`take_out.ts`), as of its snapshot.
//
// Whoever finishes a batch that another began must get the same rows. How much of a log can be passed over differs from
// one reading to the next, so there only the rows that are wanted count towards a batch.
import type { ByteString } from "../../storage/byte_string.ts";
import { rangesFrom } from "../../storage/codec/sort_keys.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { type Filter, parseWhere } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import { jsonWriter } from "../../storage/schema/values.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import { lostEndsPrefix } from "../../storage/views/state_keys.ts";
import { endAt, type Moment } from "../feed/as_of.ts";
import type { Cursor } from "../feed/cursor.ts";
import { feedPartition, pageLimit } from "../feed/page.ts";
import { SnapshotPage } from "../feed/snapshot.ts";
import { type Erasure, filterOf } from "../metadata/erasures.ts";
import { generationAt, shardAt } from "../metadata/generation.ts";
import { listPartitions, partitionRanges } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { openForward } from "../read/log_forward.ts";
import { type ColdReader, readColdRows } from "../read/log_reading.ts";
import { matchingRows } from "../read/matching.ts";
import { FIRST_PLACE, type Place } from "../read/page_token.ts";
import { canPrune } from "../read/pruning.ts";
import { ReadAhead } from "../read/read_ahead.ts";
import { bucketsOf, mayMatch, type ScannedRows, type ScanPlan } from "../read/scan_parts.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { PAGE_CHANGES_MAX } from "./feeder.ts";
import { walkState } from "./state_walk.ts";
import { partitionOfTotals } from "./view_draft.ts";

/** A partition's key starts with the id of its spec, so this is past them all. */
export const LAST_PLACE: Place = { ...FIRST_PLACE, partition: "\xff\xff\xff\xff\xff" };
/** If a partition has no more groups to mend, only the rows that may be theirs are read. */
const NAMED_GROUPS_MAX = 1000;

export interface PickedRows {
  readonly partition: ByteString | undefined;
  /** It begins with the columns that the view reads. */
  readonly batch: Batch;
  readonly rows: readonly number[];
}

export interface RowsPiece {
  readonly picked: readonly PickedRows[];
  /** How much it counts towards a batch. */
  readonly count: number;
  /** The place after it. */
  readonly next: Place;
}

export interface TakeOutReading {
  readonly view: OpenTable;
  readonly viewState: TableState;
  readonly source: OpenTable;
  /** The source's, no older than the snapshot. */
  readonly state: TableState;
  readonly erasure: Erasure;
  readonly stage: "subtract" | "mend" | "refill";
  readonly cursor: Cursor;
  readonly cold: ColdReader;
  /** The most that the next piece may count. It is at least 1. */
  readonly room: () => number;
}

class TakeOutReader {
  readonly #plan: ViewPlan;
  readonly #moment: Moment;
  /** For the rows that the erasure's condition matches. */
  readonly #matching: ScanPlan;

  constructor(private readonly reading: TakeOutReading) {
    const { source: table, state, viewState, erasure, cursor } = reading;
    this.#plan = ViewPlan.of(viewState.metadata);
    this.#moment = { table, state, stamp: cursor.stamp, layout: cursor.snapshot!.layout };
    const filter = filterOf(erasure);
    const ids = new Set([...viewState.metadata.view!.sourceColumnIds, ...filter.columnIds]);
    const columns = [...ids].map((id): Column => state.metadata.columns[state.metadata.indexOfId(id)]);
    this.#matching = { table, state, columns, filter };
  }

  async *keyedPieces(): AsyncGenerator<RowsPiece> {
    const { source, state, cursor, room } = this.reading;
    const { columns, filter } = this.#matching;
    for (let place: Place | undefined = cursor.snapshot!.place; place;) {
      const from: Cursor = { ...cursor, snapshot: { ...cursor.snapshot!, place } };
      const limit = pageLimit(Math.min(room(), PAGE_CHANGES_MAX), columns.length);
      const page: SnapshotPage = new SnapshotPage(source, state, from, columns, limit, undefined, {
        filter,
        digest: "",
      });
      place = await page.fill();
      const picked = page.segments.map(({ partition, after }) => (
        { partition: partitionOfTotals(partition), batch: after, rows: matchingRows(this.#matching, after) }
      ));
      yield { picked, count: limit - page.room, next: place ?? LAST_PLACE };
    }
  }

  async *logPieces(): AsyncGenerator<RowsPiece> {
    const { source, state, stage, cursor } = this.reading;
    const { place, layout } = cursor.snapshot!;
    const filter = stage === "mend" ? this.#plan.filter : this.#plan.filter.and(this.#matching.filter);
    const ranges = rangesFrom(partitionRanges(state.metadata.specs, filter), place.partition);
    for await (const partition of listPartitions(state, ranges)) {
      const generation = mayMatch({ state, filter }, partition) && await generationAt(state, partition, layout);
      if (!generation) continue;
      const key = partitionOfTotals(feedPartition(state.metadata, partition));
      const wanted = stage === "mend" ? (await this.#lackingEnds(key))?.and(filter) : filter;
      if (!wanted) continue;
      const plan = { ...this.#matching, filter: wanted };
      const start = partition.key === place.partition ? place : { ...FIRST_PLACE, partition: partition.key };
      for (const index of bucketsOf(plan, generation).filter((index) => index >= start.bucket)) {
        const first = { ...FIRST_PLACE, partition: partition.key, bucket: index };
        const bucket = source.bucket(state, partition, shardAt(generation, index));
        yield* this.#bucketPieces(plan, key, bucket, index === start.bucket ? start : first);
        yield { picked: [], count: 0, next: { ...first, bucket: index + 1 } };
      }
    }
    yield { picked: [], count: 0, next: LAST_PLACE };
  }

  /** A filter that passes the rows of the partition's groups that lack ends, and maybe others. Undefined if none does. */
  async #lackingEnds(partition: ByteString | undefined): Promise<Filter | undefined> {
    const { view, viewState: { codecs } } = this.reading;
    const { found, next } = await walkState(view, { prefix: lostEndsPrefix(partition), from: "" }, NAMED_GROUPS_MAX);
    if (found.length === 0) return undefined;
    const keys = next === undefined ? found.map((group) => codecs.primaryKey.decode(group)) : [];
    const { groupBy, sources } = this.#plan.query;
    const terms = groupBy.flatMap(({ expression: { function: name, source } }, place) => {
      const cells = keys.map((key) => key[place]);
      if (name !== "identity" || cells.length === 0 || cells.includes(null)) return [];
      return [[source.name, { in: cells.map(jsonWriter(source.type)) }]];
    });
    return parseWhere(Object.fromEntries(terms), sources);
  }

  async *#bucketPieces(
    plan: ScanPlan,
    partition: ByteString | undefined,
    bucket: BucketRef,
    place: Place,
  ): AsyncGenerator<RowsPiece> {
    const { stage, erasure, room } = this.reading;
    const [cut, end] = await Promise.all([
      endAt({ ...this.#moment, stamp: erasure.stamp }, bucket),
      endAt(this.#moment, bucket),
    ]);
    const startsAtCut = stage === "refill" && place.row < cut.offset;
    const from = startsAtCut ? { ...place, row: cut.offset, position: cut.position } : place;
    const toOffset = stage === "subtract" ? cut.offset : end.offset;
    if (from.row >= toOffset) return;
    for await (const { decode, tokenAt } of this.#scan(plan, bucket, from, toOffset, end.head)) {
      const batch = decode();
      if (batch.length === 0) continue;
      const offsetOf = (row: number): number => tokenAt(row).place.row;
      const placeAfter = (row: number): Place => ({ ...tokenAt(row).place, row: offsetOf(row) + 1 });
      const erased = new Set(stage === "mend" ? matchingRows(this.#matching, batch) : []);
      const isGone = (row: number): boolean => erased.has(row) && offsetOf(row) < cut.offset;
      const reachesEnd = offsetOf(batch.length - 1) >= toOffset - 1;
      const left = matchingRows(plan, batch).filter((row) => !isGone(row) && (!reachesEnd || offsetOf(row) < toOffset));
      do {
        const rows = left.splice(0, room());
        const next = placeAfter(left.length > 0 ? rows.at(-1)! : batch.length - 1);
        yield { picked: [{ partition, batch, rows }], count: rows.length, next };
      } while (left.length > 0);
      if (reachesEnd) return;
    }
  }

  /** The bucket's rows that may pass the plan's filter. Those of the log may go on past `toOffset`. */
  async *#scan(
    plan: ScanPlan,
    bucket: BucketRef,
    from: Place,
    toOffset: number,
    head: Awaited<ReturnType<typeof endAt>>["head"],
  ): AsyncGenerator<ScannedRows> {
    const { source, state, cursor, cold } = this.reading;
    const { logStart } = await bucket.actor.manifest();
    const filter = canPrune(plan.filter, state.metadata.columns) ? plan.filter : undefined;
    const part = { buckets: [bucket], from: { ...from, row: Math.max(from.row, logStart.offset) } };
    const log = { plan, part, head, logStart, filter, cold };
    if (cursor.cold && from.row < logStart.offset) {
      yield* readColdRows(log, from.row, Math.min(toOffset, logStart.offset), 0);
    }
    if (logStart.offset >= toOffset) return;
    using readAhead = new ReadAhead(source.context);
    yield* (await openForward(log)).read(readAhead);
  }
}

/** From the cursor's place on. The last piece ends at `LAST_PLACE`. */
export function takeOutPieces(reading: TakeOutReading): AsyncGenerator<RowsPiece> {
  const reader = new TakeOutReader(reading);
  return reading.state.keyed ? reader.keyedPieces() : reader.logPieces();
}
