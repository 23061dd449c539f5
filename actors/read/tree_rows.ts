// Reads the rows of a wave of buckets, merged in the order of an index or of the primary key. An index has only keys, so
// its rows are looked up, a stretch at a time, in each bucket's rows as of the same moment.
import type { ByteString } from "../../storage/byte_string.ts";
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import { isRow, TOMBSTONE } from "../../storage/codec/rows.ts";
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import { corrupt } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import { MIB } from "../../storage/limits.ts";
import { allOf } from "../../storage/map_concurrently.ts";
import { cutCellsOf, primaryKeyOf } from "../../storage/runs/index_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { inSlices } from "../../storage/runs/large_values.ts";
import { falling, filterPairs, mergeSorted, type PairSource } from "../../storage/runs/merge.ts";
import type { ScanManner } from "../../storage/runs/run_reader.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { explainRuns } from "../bucket/swept.ts";
import { groupBy } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import { decodeRows } from "./columns.ts";
import { ReadAhead } from "./read_ahead.ts";
import type { PlannedScan } from "./scan_plan.ts";
import type { BucketWave } from "./tree_views.ts";
import { readUnordered } from "./unordered_rows.ts";

/** A read that wants more rows starts with larger reads of its runs. */
const SHORT_READ_ROWS_MAX = 1001;
const BUCKETS_READ_TOGETHER = 64;
const FIRST_LOOKUP_ROWS_MAX = 1024;
const LOOKUP_ROWS_MAX = 8192;
/** A lookup of several rows stops at this many times a batch's bytes, or at the least, and is made again with fewer. */
const LOOKUP_BATCHES_MAX = 4;
const LOOKUP_BYTES_MIN = MIB;

/** Neighbouring rows, before the filter. */
export interface RowStretch {
  readonly batch: Batch;
  /** If their entries were cut off, what they all start with. They are then not in order. */
  readonly cutCells: ByteString | undefined;
}

class TooManyBytes extends Error {}

/** An index's live entries, each value with a character for its bucket before it. */
async function* tagged(entries: PairSource, bucket: number): AsyncGenerator<Pairs> {
  const tag = String.fromCharCode(bucket);
  for await (const { keys, values } of filterPairs(entries, (value) => value !== TOMBSTONE)) {
    yield { keys, values: values.map((value) => tag + value) };
  }
}

/** The rows of tagged entries. Each has its entry's cut cells, or nothing, for a key. */
async function lookUp({ views }: BucketWave, { keys, values }: Pairs, bytesMax: number): Promise<Pairs> {
  const rows = new Array<ByteString>(keys.length);
  let bytes = 0;
  const byBucket = groupBy(allRows(keys.length), (nth) => values[nth].charCodeAt(0));
  await allOf(byBucket.map(async ([bucket, places]) => {
    let own = 0;
    const found = await views[bucket].rows.lookup(
      places.map((nth) => primaryKeyOf(keys[nth], values[nth].slice(1))),
      (read) => {
        bytes += read - own;
        own = read;
        if (bytes > bytesMax && keys.length > 1) throw new TooManyBytes();
      },
    );
    places.forEach((place, nth) => {
      const row = found[nth];
      if (!isRow(row)) throw corrupt("an index names a row that its table does not have");
      rows[place] = row;
    });
  }));
  return { keys: keys.map((key, nth) => cutCellsOf(key, values[nth].slice(1)) ?? ""), values: rows };
}

/** `lookUp` of all the entries. The first lookup is of as many as are `wanted`, and later ones grow. */
async function* rowsOf(wave: BucketWave, entries: PairSource, wanted: number, bytesMax: number): AsyncGenerator<Pairs> {
  let size = Math.min(wanted, FIRST_LOOKUP_ROWS_MAX);
  let sizeMax = LOOKUP_ROWS_MAX;
  let held: Pairs = { keys: [], values: [] };
  async function* drain(isEnd: boolean): AsyncGenerator<Pairs> {
    while (held.keys.length >= (isEnd ? 1 : size)) {
      const { keys, values } = held;
      let rows: Pairs;
      try {
        rows = await lookUp(wave, { keys: keys.slice(0, size), values: values.slice(0, size) }, bytesMax);
      } catch (error) {
        if (!(error instanceof TooManyBytes)) throw error;
        size = sizeMax = Math.ceil(Math.min(size, keys.length) / 4);
        continue;
      }
      held = { keys: keys.slice(size), values: values.slice(size) };
      const isLight = rows.values.reduce((sum, row) => sum + row.length, 0) < bytesMax / 4;
      if (isLight) sizeMax = Math.min(LOOKUP_ROWS_MAX, sizeMax * 2);
      size = Math.min(sizeMax, size * 2);
      yield rows;
    }
  }
  for await (const { keys, values } of entries) {
    for (let nth = 0; nth < keys.length; nth++) {
      held.keys.push(keys[nth]);
      held.values.push(values[nth]);
    }
    if (held.keys.length >= size) yield* drain(false);
  }
  yield* drain(true);
}

async function explain(error: unknown, { views }: BucketWave): Promise<unknown> {
  if (!(error instanceof Missing)) return error;
  const view = views.find(({ entries, rows }) => [...entries.runs, ...rows.runs].some(({ id }) => id === error.blob));
  return view ? await explainRuns(error, [view.bucket]) : error;
}

/** The rows in `ranges`, which lie within those that the wave was opened with. Its reader is likely to take `wanted`. */
export async function* readStretches(
  { table, state, columns, access: { index, backward } }: PlannedScan,
  wave: BucketWave,
  ranges: readonly KeyRange[],
  wanted: number,
): AsyncGenerator<RowStretch> {
  using readAhead = new ReadAhead(table.context);
  const ahead = readAhead.chunksFor(wave.views.reduce((sum, { entries }) => sum + entries.runs.length, 1));
  const manner: ScanManner = {
    reverse: backward,
    standIns: !index,
    seeksTogether: true,
    isShort: wanted <= SHORT_READ_ROWS_MAX,
  };
  const sources = wave.views.map(({ entries }, nth) => {
    const pairs = entries.within(ranges).pairs(ahead, manner);
    return index ? tagged(pairs, nth) : filterPairs(pairs, isRow);
  });
  const merged = backward ? falling(mergeSorted(sources, true)) : mergeSorted(sources);
  const lookupBytes = Math.max(LOOKUP_BYTES_MIN, LOOKUP_BATCHES_MAX * readAhead.batchBytes);
  const rows = index ? rowsOf(wave, merged, wanted, lookupBytes) : merged;
  try {
    for await (
      const { keys, values } of inSlices(state.blobs, rows, slotBytes(1, columns.length), readAhead.batchBytes)
    ) {
      for (let start = 0, end = 0; start < keys.length; start = end) {
        while (end < keys.length && (!index || keys[end] === keys[start])) end++;
        const cutCells = index && keys[start] !== "" ? keys[start] : undefined;
        yield { batch: decodeRows(wave.decoder, values.slice(start, end)), cutCells };
      }
    }
  } catch (error) {
    throw await explain(error, wave);
  }
}

/** All the wave's rows that the primary key does not rule out, in no order, as of the same moment as its entries. */
export async function* readAllRows({ table, state, filter }: PlannedScan, wave: BucketWave): AsyncGenerator<Batch> {
  const { metadata: { primaryKey, columns }, codecs, blobs } = state;
  using readAhead = new ReadAhead(table.context);
  const ranges = codecs.primaryKey.ranges(primaryKey.map((at) => filter.range(columns[at].id)));
  try {
    for (let at = 0; at < wave.views.length; at += BUCKETS_READ_TOGETHER) {
      const snapshots = wave.views.slice(at, at + BUCKETS_READ_TOGETHER).map(({ rows }) => rows.within(ranges));
      const ahead = readAhead.chunksFor(snapshots.reduce((sum, { runs }) => sum + runs.length, 1));
      for await (const scanned of readUnordered(blobs, snapshots, wave.decoder, ahead, readAhead)) {
        yield scanned.decode();
      }
    }
  } catch (error) {
    throw await explain(error, wave);
  }
}
