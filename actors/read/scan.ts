// Scans: partition by partition, a primary-key table's in key order and a log table's bucket by bucket.
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { type KeyRange, rangesFrom } from "../../storage/codec/sort_keys.ts";
import { expired, invalid } from "../../storage/errors.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import { MIB } from "../../storage/limits.ts";
import { checkLimit, chooseColumns } from "../../storage/query/projection.ts";
import { inSlices } from "../../storage/runs/large_values.ts";
import { filterPairs, mergeSorted } from "../../storage/runs/merge.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { fieldRange, type Filter, parseWhere, rangeOverlaps } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { compareCells } from "../../storage/schema/values.ts";
import { explainRuns, readLog } from "../bucket/swept.ts";
import { bucketTotal, type Generation, generationAt, shardAt } from "../metadata/generation.ts";
import { listPartitions, partitionCells, type PartitionId, partitionRanges, specIdOf } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { hashBucket } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeRows, entryRows } from "./columns.ts";
import { endOfLog, headsAt, recheck } from "./long_read.ts";
import { encodePageToken, FIRST_PLACE, type PageToken, parsePageToken, type Place } from "./page_token.ts";
import { ReadAhead } from "./read_ahead.ts";

/** About how much memory one batch takes, with its nulls. */
const BATCH_BYTES = 2 * MIB;
const SHORT_SCAN_BATCHES = 8;

export interface ScanRequest {
  readonly columns?: readonly string[];
  readonly where?: unknown;
  readonly limit?: number;
  readonly after?: string;
  readonly signal?: AbortSignal;
}

export interface ColdRequest {
  readonly partition: PartitionId;
  readonly shard: Shard;
  readonly fromOffset: number;
  readonly toOffset: number;
  readonly columns: readonly Column[];
  readonly filter: Filter;
  /** The lake keeps a dropped partition for this reader, so rows that it lacks were never there. */
  readonly heldFor?: "rollup";
}

export type ColdRows = { readonly batch: Batch; readonly offsets: ArrayLike<number> };

/** Gives a log bucket's trimmed rows, in offset order. */
export type ColdReader = (request: ColdRequest) => AsyncIterable<ColdRows>;

export interface Scan {
  readonly columns: readonly Column[];
  readonly batches: AsyncIterable<Batch>;
  /** The token of the next page, once `batches` has ended. */
  next(): string | null;
}

/** Rows, before the filter, and where to go on from to read each of them. */
interface ScannedRows {
  readonly batch: Batch;
  tokenAt(row: number): Omit<PageToken, "table">;
}

class Scanner {
  /** The columns asked for, then those that only the filter needs. */
  readonly #read: readonly Column[];
  readonly #layout: number;

  constructor(
    private readonly table: OpenTable,
    private readonly state: TableState,
    columns: readonly Column[],
    private readonly filter: Filter,
    private readonly cold: ColdReader,
  ) {
    const { metadata } = state;
    const filtered = filter.columnIds.map((id) => metadata.columns[metadata.indexOfId(id)]);
    this.#read = [...new Set([...columns, ...filtered])];
    this.#layout = state.current.layout;
  }

  /** The rows of a batch that pass the filter, or undefined if there is none. */
  matching(batch: Batch): number[] | undefined {
    let rows: number[] | undefined;
    for (const id of this.filter.columnIds) {
      const { cells } = batch.vectors[this.#read.findIndex((column) => column.id === id)];
      const test = this.filter.test(id);
      rows = (rows ?? allRows(batch.length)).filter((row) => test(cells[row]));
    }
    return rows;
  }

  async *stretches(after: PageToken | undefined): AsyncGenerator<ScannedRows> {
    const { state } = this;
    const ranges = rangesFrom(partitionRanges(state.metadata.specs, this.filter), after?.place.partition ?? "");
    for await (const partition of listPartitions(state, ranges)) {
      const generation = this.#mayMatch(partition) && await generationAt(state, partition, this.#layout);
      if (!generation) continue;
      const resumes = after?.place.partition === partition.key && (state.keyed || after.generation === generation.id);
      const place = resumes ? after.place : { ...FIRST_PLACE, partition: partition.key };
      if (state.keyed) yield* this.#keyedRows(partition, generation, place);
      else {
        for (const bucket of this.#bucketsOf(generation).filter((bucket) => bucket >= place.bucket)) {
          const from = bucket === place.bucket ? place : { ...place, bucket, row: 0, position: 0 };
          yield* this.#logRows(partition, generation, from);
        }
      }
    }
    // A partition that was not listed may have been swept, with its table or its generation.
    await headsAt(this.table, state, this.#layout, []);
  }

  #mayMatch({ key }: PartitionId): boolean {
    const spec = this.state.metadata.specById(specIdOf(key))!;
    if (this.filter.columnIds.length === 0) return true;
    return partitionCells(spec, key).every((cell, index) => {
      const range = fieldRange(this.filter, spec.fields[index]);
      if (!range) return true;
      if (cell === null) return range.values ? range.values.includes(null) : (range.min ?? range.max) === undefined;
      return rangeOverlaps(range, cell, cell, compareCells(spec.fields[index].type));
    });
  }

  /** The indexes of the buckets that may hold matching rows. */
  #bucketsOf({ buckets }: Generation): number[] {
    const { metadata: { bucketKey, columns }, codecs } = this.state;
    const total = bucketTotal(buckets);
    let keys: Cell[][] = [[]];
    for (const index of bucketKey) {
      const values = this.filter.range(columns[index].id)?.values;
      if (!values || keys.length * values.length > total) return allRows(total);
      const possible = values.filter((cell) => cell !== null || columns[index].nullable);
      keys = keys.flatMap((cells) => possible.map((cell) => [...cells, cell]));
    }
    if (bucketKey.length === 0) return allRows(total);
    return [...new Set(keys.map((cells) => hashBucket(codecs.bucketKey.encode(cells), total)))].sort((a, b) => a - b);
  }

  #keyRanges(from: Place): KeyRange[] {
    const { metadata: { primaryKey, columns }, codecs } = this.state;
    return rangesFrom(codecs.primaryKey.ranges(primaryKey.map((at) => this.filter.range(columns[at].id))), from.key);
  }

  async *#keyedRows(partition: PartitionId, generation: Generation, from: Place): AsyncGenerator<ScannedRows> {
    const { table, state } = this;
    const buckets = this.#bucketsOf(generation).map((at) => table.bucket(state, partition, shardAt(generation, at)));
    using readAhead = new ReadAhead(table.context);
    const heads = await headsAt(table, state, this.#layout, buckets);
    const ranges = this.#keyRanges(from);
    const views = await Promise.all(buckets.map((bucket, index) => bucket.actor.view(heads[index], ranges)));
    // Read after the views were taken, so that it has every schema that their rows name.
    const decoder = (await recheck(table, state)).state.codecs.decoderOf(this.#read);
    const ahead = readAhead.chunksFor(views.reduce((sum, { rows }) => sum + rows.runs.length, 1));
    try {
      const merged = mergeSorted(views.map(({ rows }) => rows.pairs(ahead, true)));
      const slices = inSlices(state.blobs, filterPairs(merged, isRow), slotBytes(1, this.#read.length), BATCH_BYTES);
      for await (const { keys, values } of slices) {
        const tokenAt: ScannedRows["tokenAt"] = (row) => ({ generation: "", place: { ...from, key: keys[row] } });
        yield { batch: decodeRows(decoder, values), tokenAt };
      }
    } catch (error) {
      throw await explainRuns(error, buckets);
    }
  }

  async *#logRows(partition: PartitionId, generation: Generation, from: Place): AsyncGenerator<ScannedRows> {
    const { table, state } = this;
    const shard = shardAt(generation, from.bucket);
    const bucket = table.bucket(state, partition, shard);
    const token = (position: number, row: number): Omit<PageToken, "table"> => ({
      generation: generation.id,
      place: { ...from, position, row },
    });
    const [[headEntry], { logStart }] = await Promise.all([
      headsAt(table, state, this.#layout, [bucket]),
      bucket.actor.manifest(),
    ]);
    const position = Math.max(from.position, logStart.position);
    const offset = Math.max(from.row, logStart.offset);
    const head = await endOfLog(bucket, headEntry);
    if (state.metadata.lake && from.row < logStart.offset) {
      const request = { partition, shard, fromOffset: from.row, toOffset: offset, columns: this.#read };
      for await (const { batch, offsets } of this.cold({ ...request, filter: this.filter })) {
        yield { batch, tokenAt: (row) => token(0, offsets[row]) };
      }
    }
    for await (const [entry, at] of readLog(bucket, position, head.position)) {
      // A repacking since the last entry was read may have joined it to this one.
      const start = Math.max(entry.rowAt(at), offset - entry.firstOffset);
      const end = Math.min(entry.columns.length, head.offset - entry.firstOffset);
      const step = Math.ceil(BATCH_BYTES / slotBytes(1, this.#read.length));
      for (let first = start; first < end; first += step) {
        const tokenAt: ScannedRows["tokenAt"] = (row) => token(at, entry.firstOffset + first + row);
        yield { batch: entryRows(entry, this.#read, first, Math.min(end, first + step)), tokenAt };
      }
    }
  }
}

export async function openScan(table: OpenTable, request: ScanRequest, cold: ColdReader): Promise<Scan> {
  const { limit = Infinity, signal } = request;
  checkLimit(request.limit);
  signal?.throwIfAborted();
  const after = request.after === undefined || request.after === null ? undefined : parsePageToken(request.after);
  const state = await table.actor.refresh();
  if (after && after.table !== state.current.id) {
    throw expired(`that page is not of the present table ${table.name}`, "Start the scan again.");
  }
  if (after && after.place.bucket >= 4096) throw invalid("Cannot scan: pass the `next` of an earlier page as after.");
  const columns = chooseColumns(state.metadata, request.columns);
  const scanner = new Scanner(table, state, columns, parseWhere(request.where, state.metadata.columns), cold);
  let next: string | null = null;
  async function* batches(): AsyncGenerator<Batch> {
    let left = limit;
    let stretches = 0;
    for await (const stretch of scanner.stretches(after)) {
      signal?.throwIfAborted();
      if (++stretches > SHORT_SCAN_BATCHES) collectIfWorthwhile();
      const { length, vectors } = stretch.batch;
      const rows = scanner.matching(stretch.batch);
      const count = rows?.length ?? length;
      const taken = Math.min(count, left);
      const shown = vectors.length === columns.length
        ? stretch.batch
        : new Batch(length, vectors.slice(0, columns.length));
      table.context.counters.rowsRead += taken;
      if (taken > 0) yield rows && taken < length ? shown.pick(rows.slice(0, taken)) : shown.slice(0, taken);
      left -= taken;
      if (taken === count) continue;
      next = encodePageToken({ table: state.current.id, ...stretch.tokenAt(rows?.[taken] ?? taken) });
      return;
    }
  }
  return { columns, batches: batches(), next: () => next };
}
