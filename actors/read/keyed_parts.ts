// Opens and reads the partitions of a primary-key table, each in key order, its reverse, or no order.
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import { isRow, type RowDecoder } from "../../storage/codec/rows.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { inSlices } from "../../storage/runs/large_values.ts";
import { falling, filterPairs, mergeSorted } from "../../storage/runs/merge.ts";
import { explainRuns } from "../bucket/swept.ts";
import type { BucketRef } from "../router/residents.ts";
import { PAIR_MEMORY_BYTES, type TreeSnapshot } from "../tablet/tree.ts";
import { decodeHead, plainBytesOf } from "../wal/head.ts";
import { decodeRows } from "./columns.ts";
import { headsAt, recheck } from "./long_read.ts";
import { countFitting, type ReadAhead, untilFailure, type WaveLimit } from "./read_ahead.ts";
import {
  keyRangesOf,
  type OpenPart,
  rangesLeft,
  type ScannedRows,
  type ScanPart,
  type ScanPlan,
} from "./scan_parts.ts";
import { readUnordered } from "./unordered_rows.ts";

/** Opens the first of `parts`, and as many of the next as have buffers that fit `limit`. */
export async function openKeyedParts(
  plan: ScanPlan,
  parts: readonly ScanPart[],
  limit: WaveLimit,
): Promise<OpenPart[]> {
  const { table, state } = plan;
  const buckets = parts.flatMap((part) => part.buckets);
  const entries = await headsAt(table, state, state.current.layout, buckets);
  const heads = new Map(buckets.map((bucket, index) => [bucket, entries[index]]));
  const count = parts.length === 1 ? 1 : countFitting(
    await untilFailure(parts.map((part) => buffersOf(plan, part, heads, limit.bytes / buckets.length))),
    limit,
  );
  const trees = await untilFailure(parts.slice(0, count).map((part) => snapshotsOf(plan, part, heads)));
  // Read after the views were taken, so that it has every schema that their rows name.
  const decoder = (await recheck(table, state)).state.codecs.decoderOf(plan.columns);
  return trees.map((snapshots, index) => ({
    ...sizeOf(snapshots),
    read: (readAhead) => readPart(plan, parts[index], snapshots, decoder, readAhead),
  }));
}

/**
 * About the most that the part's buffers will hold once its buckets have replayed their logs. A log of up to
 * `shortBytes` is taken to be unflushed, which saves asking.
 */
async function buffersOf(
  { table: { context: { tuning } } }: ScanPlan,
  { buckets }: ScanPart,
  heads: ReadonlyMap<BucketRef, KvEntry>,
  shortBytes: number,
): Promise<{ bytes: number; rows: number }> {
  const sizes = await Promise.all(buckets.map(async (bucket) => {
    const head = decodeHead(heads.get(bucket)!.value);
    const logBytes = plainBytesOf(head) + head.offset * PAIR_MEMORY_BYTES;
    if (logBytes <= shortBytes) return logBytes;
    const { flushed } = await bucket.actor.manifest();
    // Nothing says how the log's bytes are spread, so each unflushed entry is taken to be full.
    return Math.min(logBytes, Math.max(0, head.position - flushed) * tuning.entryBytes);
  }));
  // How many rows are live is known only once the part is open.
  return { bytes: sizes.reduce((sum, bytes) => sum + bytes, 0), rows: 0 };
}

async function snapshotsOf(
  plan: ScanPlan,
  { buckets, from, isResumed }: ScanPart,
  heads: ReadonlyMap<BucketRef, KvEntry>,
): Promise<TreeSnapshot[]> {
  const { reverse } = plan;
  const matching = keyRangesOf(plan);
  const ranges = reverse && !isResumed ? matching : rangesLeft(matching, from.key, reverse);
  const views = await Promise.all(buckets.map((bucket) => bucket.actor.view(heads.get(bucket)!, ranges)));
  return views.map(({ rows }) => rows);
}

function sizeOf(snapshots: readonly TreeSnapshot[]): { bytes: number; rows: number } {
  let bytes = 0;
  let rows = 0;
  for (const source of snapshots.flatMap(({ runs, bufferSize }) => [...runs, bufferSize])) {
    bytes += source.bytes + source.pairs * PAIR_MEMORY_BYTES;
    rows += source.pairs;
  }
  return { bytes, rows };
}

async function* readPart(
  { state, columns, reverse, anyOrder }: ScanPlan,
  { buckets, from }: ScanPart,
  snapshots: readonly TreeSnapshot[],
  decoder: RowDecoder,
  readAhead: ReadAhead,
): AsyncGenerator<ScannedRows> {
  const ahead = readAhead.chunksFor(snapshots.reduce((sum, { runs }) => sum + runs.length, 1));
  try {
    if (anyOrder) return yield* readUnordered(state.blobs, snapshots, decoder, ahead, readAhead);
    const merged = mergeSorted(
      snapshots.map((snapshot) => snapshot.pairs(ahead, { standIns: true, reverse })),
      reverse,
    );
    const rows = filterPairs(merged, isRow);
    const rowBytes = slotBytes(1, columns.length);
    const slices = inSlices(state.blobs, reverse ? falling(rows) : rows, rowBytes, readAhead.batchBytes);
    for await (const { keys, values } of slices) {
      yield {
        decode: () => decodeRows(decoder, values),
        tokenAt: (row) => ({ generation: "", place: { ...from, key: keys[row] } }),
      };
    }
  } catch (error) {
    throw await explainRuns(error, buckets);
  }
}
