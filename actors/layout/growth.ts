// Moves a postponed partition out of its provisional bucket once that outgrows its target, and doubles a count that
// upkeep chose itself once a bucket holds twice the target.
import { hasCode } from "../../storage/errors.ts";
import type { Postpone } from "../../storage/table/metadata_data.ts";
import { Swept } from "../bucket/swept.ts";
import { readPartitions } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { measure } from "../read/contents.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { rescalePartitions } from "./rescale.ts";

export interface Amount {
  readonly rows: number;
  readonly bytes: number;
}

export const NOTHING: Amount = { rows: 0, bytes: 0 };

/** The count for a partition that has none, given its input and the live rows of its provisional bucket. */
export function sizeBuckets({ targetRows, targetBytes, maxBuckets }: Postpone, input: Amount, held: Amount): number {
  const rows = input.rows + held.rows;
  const bytes = input.rows === 0 ? held.bytes : input.bytes * rows / input.rows;
  const wanted = Math.ceil(targetRows === undefined ? bytes / targetBytes : rows / targetRows);
  return Math.max(1, Math.min(maxBuckets, wanted));
}

export async function grow(table: OpenTable, state: TableState, bucket: BucketRef): Promise<void> {
  const { buckets, postpone } = state.metadata.data;
  if (buckets !== "postpone") return;
  const runs = (await bucket.actor.manifest()).rows;
  const sum = (field: "pairs" | "bytes"): number => runs.reduce((total, run) => total + run[field], 0);
  // Runs hold overwritten rows too, so this is a bound that reads no row.
  if (sizeBuckets(postpone, NOTHING, { rows: sum("pairs"), bytes: sum("bytes") }) === 1) return;
  const [record] = await readPartitions(state, [bucket.partition]);
  const live = record?.live;
  if (live?.id !== bucket.shard.generation || !(live.buckets === "postpone" || live.automatic)) return;
  try {
    const { rows, rowBytes } = await measure(state, bucket);
    const needed = sizeBuckets(postpone, NOTHING, { rows, bytes: rowBytes });
    const count = live.buckets === "postpone" ? needed : needed > 2 ? live.buckets * 2 : 1;
    if (count === 1 || count > postpone.maxBuckets) return;
    const { key, label } = bucket.partition;
    await rescalePartitions(table, state, [{ key, label, live }], count, { automatic: true });
  } catch (error) {
    // A table at its limit of buckets works on with those that it has.
    if (hasCode(error, "too_large")) return;
    // A copy that outlives what it reads is left to the next flush.
    if (!(error instanceof Swept)) throw error;
  }
}
