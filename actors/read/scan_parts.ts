// A scan is a row of parts, each of which is read as of one moment: a primary-key table's partitions, whose buckets are
// merged, or a log table's buckets. This lists them in order, leaving out those that the filter rules out.
import type { ByteString } from "../../storage/byte_string.ts";
import { type KeyRange, rangesBefore, rangesFrom } from "../../storage/codec/sort_keys.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { fieldRange, type Filter, rangeOverlaps } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { compareCells } from "../../storage/schema/values.ts";
import { bucketTotal, type Generation, generationAt, shardAt } from "../metadata/generation.ts";
import {
  listPartitions,
  partitionCells,
  type PartitionId,
  partitionRanges,
  specIdOf,
  type StoredPartition,
} from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { hashBucket } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { FIRST_PLACE, type PageToken, type Place } from "./page_token.ts";
import type { ReadAhead } from "./read_ahead.ts";

/** What all the parts of one scan have in common. */
export interface ScanPlan {
  readonly table: OpenTable;
  /** The scan reads the layout of this state. */
  readonly state: TableState;
  /** The columns asked for, then those that only the filter needs. */
  readonly columns: readonly Column[];
  readonly filter: Filter;
  /** The last part comes first, and so does the last row of each. */
  readonly reverse?: boolean;
  /** Its reader goes to the end, and needs no order. A primary-key table's rows then have no `tokenAt`. */
  readonly anyOrder?: boolean;
}

export interface ScanPart {
  readonly buckets: readonly BucketRef[];
  /** Where in it the scan starts. */
  readonly from: Place;
  /** Whether an earlier page ended at `from`. If not, a reverse scan starts at the part's end. */
  readonly isResumed?: boolean;
}

/** Rows, before the filter, and where to go on from to read each of them. */
export interface ScannedRows {
  /** They are held as stored until this is called. */
  decode(): Batch;
  tokenAt(row: number): Omit<PageToken, "table">;
}

/** A part whose rows have yet to be read. */
export interface OpenPart {
  /** About how much memory all its rows take as stored, and how many they are. Neither is much too low. */
  readonly bytes: number;
  readonly rows: number;
  read(readAhead: ReadAhead): AsyncIterable<ScannedRows>;
}

const PARTITIONS_A_LOOK_MAX = 256;

/** What is left of `ranges` for a scan that goes on at `key`, that key included. */
export function rangesLeft(ranges: readonly KeyRange[], key: ByteString, reverse = false): KeyRange[] {
  // No key lies between a key and itself with a zero added.
  return reverse ? rangesBefore(ranges, key + "\0") : rangesFrom(ranges, key);
}

/** The parts that the scan has not come to. */
export class PartQueue {
  readonly #partitions: AsyncGenerator<StoredPartition>;
  readonly #parts: ScanPart[] = [];
  #buckets = 0;
  #isListed = false;
  /** Why the parts after `#parts` could not be listed. It is thrown when their turn comes. */
  #failure: { readonly error: unknown } | undefined;

  constructor(private readonly plan: ScanPlan, private readonly after: PageToken | undefined) {
    const { state, filter, reverse } = plan;
    const ranges = partitionRanges(state.metadata.specs, filter);
    const left = after ? rangesLeft(ranges, after.place.partition, reverse) : ranges;
    this.#partitions = listPartitions(state, left, reverse);
  }

  /** The next parts, with up to that many buckets in all. It gives at least one, until the scan has ended. */
  async peek(bucketsMax: number): Promise<ScanPart[]> {
    // Dropped partitions have no parts, so each look that falls short is followed by a longer one.
    for (let least = 1; this.#buckets < bucketsMax && !this.#isListed; least *= 2) {
      await this.#listMore(Math.min(PARTITIONS_A_LOOK_MAX, Math.max(least, bucketsMax - this.#buckets)));
    }
    if (this.#parts.length === 0 && this.#failure) throw this.#failure.error;
    let buckets = 0;
    const end = this.#parts.findIndex((part) => (buckets += part.buckets.length) > bucketsMax);
    return this.#parts.slice(0, end < 0 ? undefined : Math.max(1, end));
  }

  /** Removes the next `count` parts. */
  drop(count: number): void {
    for (const { buckets } of this.#parts.splice(0, count)) this.#buckets -= buckets.length;
  }

  /** Adds the parts of the next partitions. It stops at `count` of them, or at as many buckets. */
  async #listMore(count: number): Promise<void> {
    const { state } = this.plan;
    const partitions: StoredPartition[] = [];
    try {
      for (let buckets = 0; buckets < count && !this.#isListed;) {
        const { done, value: partition } = await this.#partitions.next();
        if (done) this.#isListed = true;
        else if (mayMatch(this.plan, partition)) {
          partitions.push(partition);
          buckets += bucketTotal(partition.live?.buckets ?? 1);
        }
      }
    } catch (error) {
      this.#fail(error);
    }
    const generations = await Promise.allSettled(
      partitions.map((partition) => generationAt(state, partition, state.current.layout)),
    );
    for (const [index, generation] of generations.entries()) {
      if (generation.status === "rejected") return this.#fail(generation.reason);
      if (generation.value) this.#add(partitions[index], generation.value);
    }
  }

  #fail(error: unknown): void {
    this.#failure = { error };
    this.#isListed = true;
  }

  #add(partition: PartitionId, generation: Generation): void {
    const { plan: { table, state, reverse }, after } = this;
    const resumes = after?.place.partition === partition.key && (state.keyed || after.generation === generation.id);
    const from = resumes ? after.place : { ...FIRST_PLACE, partition: partition.key };
    const indexes = bucketsOf(this.plan, generation);
    const bucketAt = (index: number): BucketRef => table.bucket(state, partition, shardAt(generation, index));
    if (state.keyed) {
      if (indexes.length > 0) this.#push({ buckets: indexes.map(bucketAt), from, isResumed: resumes });
      return;
    }
    for (const bucket of reverse ? indexes.toReversed() : indexes) {
      const isPassed = resumes && (reverse ? bucket > from.bucket : bucket < from.bucket);
      if (isPassed) continue;
      const isResumed = resumes && bucket === from.bucket;
      const start = isResumed ? from : { ...from, bucket, row: 0, position: 0 };
      this.#push({ buckets: [bucketAt(bucket)], from: start, isResumed });
    }
  }

  #push(part: ScanPart): void {
    this.#parts.push(part);
    this.#buckets += part.buckets.length;
  }
}

/** False only if no row of the partition can match. */
export function mayMatch(
  { state, filter }: Pick<ScanPlan, "state" | "filter">,
  { key }: Pick<PartitionId, "key">,
): boolean {
  if (filter.columnIds.length === 0) return true;
  const spec = state.metadata.specEverById(specIdOf(key))!;
  return partitionCells(spec, key).every((cell, index) => {
    const range = fieldRange(filter, spec.fields[index]);
    if (!range) return true;
    if (cell === null) return range.values ? range.values.includes(null) : (range.min ?? range.max) === undefined;
    return rangeOverlaps(range, cell, cell, compareCells(spec.fields[index].type));
  });
}

/** The indexes of the buckets that may hold matching rows. */
export function bucketsOf({ state, filter }: Pick<ScanPlan, "state" | "filter">, { buckets }: Generation): number[] {
  const { metadata: { bucketKey, columns }, codecs } = state;
  const total = bucketTotal(buckets);
  let keys: Cell[][] = [[]];
  for (const index of bucketKey) {
    const values = filter.range(columns[index].id)?.values;
    if (!values || keys.length * values.length > total) return allRows(total);
    const possible = values.filter((cell) => cell !== null || columns[index].nullable);
    keys = keys.flatMap((cells) => possible.map((cell) => [...cells, cell]));
  }
  if (bucketKey.length === 0) return allRows(total);
  return [...new Set(keys.map((cells) => hashBucket(codecs.bucketKey.encode(cells), total)))].sort((a, b) => a - b);
}

/** The primary keys that matching rows may have. */
export function keyRangesOf({ state: { metadata, codecs }, filter }: Pick<ScanPlan, "state" | "filter">): KeyRange[] {
  return codecs.primaryKey.ranges(metadata.primaryKey.map((at) => filter.range(metadata.columns[at].id)));
}
