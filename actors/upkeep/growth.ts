// Moves a postponed partition out of its provisional bucket once that outgrows its target, and doubles a count that
// upkeep chose itself once a bucket holds twice the target.
import type { Bucket } from "../bucket/bucket.ts";
import { NOTHING, sizeBuckets } from "../bulk/planner.ts";
import { rescalePartitions } from "../bulk/rescale.ts";
import { readPartitions } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { measure } from "../read/contents.ts";
import type { OpenTable } from "../router/router.ts";
import { hasCode } from "../../storage/errors.ts";
import { Missing } from "../../storage/kv/blobs.ts";

export async function grow(table: OpenTable, state: TableState, bucket: Bucket): Promise<void> {
  const { buckets, postpone } = state.metadata;
  if (buckets !== "postpone") return;
  const runs = bucket.tablet.manifest.rows;
  const sum = (field: "pairs" | "bytes"): number => runs.reduce((total, run) => total + run[field], 0);
  // Runs hold overwritten rows too, so this is a bound that costs no read.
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
    // A copy that outlives what it reads is left to the next flush. Real damage is met by reads and merges too.
    if (!(error instanceof Missing)) throw error;
  }
}
