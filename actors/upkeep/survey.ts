// A backup holds a table's data but not upkeep's notes of what is due, and an earlier release did not write them all.
// So upkeep goes through a table's buckets once in each era, and writes those notes again.
import { inCommits, type Put } from "../../storage/kv/commit.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import type { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { type Bounds, raiseBounds } from "../metadata/bounds.ts";
import { shardsOf } from "../metadata/generation.ts";
import { listPartitions, type PartitionId } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { markExpiry } from "../tablet/mark_expiry.ts";
import { decodeHead } from "../wal/head.ts";

const BUCKETS_A_WAVE = 500;

type SurveyedBucket = { partition: PartitionId; shard: Shard };

/** Returns false if `state` is stale. */
async function noteMarks(context: Context, state: TableState, buckets: readonly SurveyedBucket[]): Promise<boolean> {
  const { store } = context;
  const heads = await store.getMany(buckets.map(({ shard }) => state.keys.head(shard)));
  const notes = buckets.flatMap(({ partition, shard }, at): Put[] => {
    const { marked, time } = decodeHead(heads[at].value);
    return marked > 0 ? [markExpiry(context, { blobs: state.blobs, partition, shard }, time)] : [];
  });
  for (const sets of inCommits(notes, (size, [key, value]) => size.add(key, value.length))) {
    if (!await store.tryCommit("record upkeep", { checks: [state.check], sets })) return false;
  }
  return true;
}

export function isSurveyed({ current }: TableState, { surveyed }: Bounds): boolean {
  return surveyed > current.era;
}

function eraPrefix(era: number): string {
  return era.toString(16).padStart(4, "0");
}

/** Goes on from where `bounds` say that the last survey stopped. Returns whether it is done. */
export async function survey(context: Context, state: TableState, bounds: Bounds, budget: Budget): Promise<boolean> {
  const { era } = state.current;
  const prefix = eraPrefix(era);
  const doneThrough = bounds.surveyedThrough.startsWith(prefix) ? bounds.surveyedThrough.slice(prefix.length) : "";
  const buckets: SurveyedBucket[] = [];
  for await (const partition of listPartitions(state, [{ start: doneThrough }])) {
    if (partition.key === doneThrough) continue;
    for (const shard of partition.live ? shardsOf(partition.live) : []) buckets.push({ partition, shard });
    if (buckets.length < BUCKETS_A_WAVE) continue;
    if (!await noteMarks(context, state, buckets.splice(0))) return false;
    if (!budget.spent) continue;
    await raiseBounds(state, { surveyedThrough: prefix + partition.key });
    return false;
  }
  const finished = { surveyed: era + 1, surveyedThrough: eraPrefix(era + 1) };
  return await noteMarks(context, state, buckets) && raiseBounds(state, finished);
}
