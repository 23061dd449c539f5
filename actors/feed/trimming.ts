// Retention first publishes the feed's new start. This then moves each bucket's log start up to it.
import { shardName, type Stamp } from "../../storage/kv/keys.ts";
import { discard } from "../../storage/kv/trash.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { inLanes } from "../lanes.ts";
import { type Bounds, raiseBounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import {
  bucketOf,
  type BucketWithHead,
  replayBytes,
  someManifest,
  type TouchedBucket,
  type TouchedStretch,
  touchedStretches,
  withHeads,
} from "./touched.ts";

/** A bucket is trimmed once for all of these, so the further behind trimming is, the less each commit costs it. */
const STRETCHES_AT_ONCE_MAX = 64;

async function trimBucket(table: OpenTable, state: TableState, touched: BucketWithHead): Promise<void> {
  const { last, head } = touched;
  const bucket = bucketOf(table, state, touched);
  const logStart = { position: last.position + 1, offset: last.offset + last.count, bytes: last.bytes };
  const isTrimmed = head.value !== null && await unlessSwept(bucket.actor.trim(head, logStart).then(() => true), false);
  if (isTrimmed) return;
  // Its generation has been swept, all but the entries that the feed still named.
  const trash = discard(state.blobs, { shard: { ...bucket.shard, entriesBelow: logStart.position } });
  await table.context.store.tryCommit("trim the log", { checks: [state.check], sets: [trash] });
}

/** Each bucket of the stretches, as if they were one. */
function joinedBuckets(stretches: readonly TouchedStretch[]): Map<string, TouchedBucket> {
  const joined = new Map<string, TouchedBucket>();
  for (const [name, { last, plainBytes }] of stretches.flatMap(({ buckets }) => [...buckets])) {
    joined.set(name, { last, plainBytes: plainBytes + (joined.get(name)?.plainBytes ?? 0) });
  }
  return joined;
}

/** Returns whether it got through them all. */
async function trimStretches(
  table: OpenTable,
  state: TableState,
  stretches: readonly TouchedStretch[],
  { maintained }: Bounds,
  budget: Budget | undefined,
): Promise<boolean> {
  const end = stretches.at(-1)!.through;
  const untrimmed = joinedBuckets(stretches);
  // Entries that have not been flushed must be, before they are trimmed.
  const memoryBytesOf = end > maintained ? replayBytes : undefined;
  for (const { through, buckets } of stretches) {
    const due = [...buckets.keys()].flatMap((name) => untrimmed.get(name) ?? []);
    if (due.length === 0) continue;
    await inLanes(table.context, await withHeads(state, due), async (touched) => {
      const name = shardName(touched.last);
      const { position } = buckets.get(name)!.last;
      // A pass that ran out of time may have trimmed it past this stretch already.
      const comesAgain = position < touched.last.position && touched.head.value !== null;
      if (comesAgain && (await someManifest(bucketOf(table, state, touched))).logStart.position > position) return;
      await trimBucket(table, state, touched);
      untrimmed.delete(name);
    }, memoryBytesOf);
    if (untrimmed.size === 0) break;
    if (!await recordApplied(state, through) || budget?.spent) return false;
  }
  return recordApplied(state, end);
}

function recordApplied(state: TableState, applied: Stamp): Promise<boolean> {
  return raiseBounds(state, { applied }, { sets: [discard(state.blobs, { feedThrough: applied })] });
}

/** Brings the buckets' log starts up to the feed's. Returns whether it got there. */
export async function applyTrimming(table: OpenTable, state: TableState, budget?: Budget): Promise<boolean> {
  const bounds = await readBounds(state);
  for (let { applied } = bounds; applied < bounds.trimmed;) {
    const stretches: TouchedStretch[] = [];
    const reading = budget?.share(2);
    for await (const stretch of touchedStretches(state, applied, bounds.trimmed)) {
      if (stretches.push(stretch) === STRETCHES_AT_ONCE_MAX || reading?.spent) break;
    }
    if (stretches.length === 0) break;
    if (!await trimStretches(table, state, stretches, bounds, budget)) return false;
    applied = stretches.at(-1)!.through;
    if (budget?.spent) return applied === bounds.trimmed;
  }
  return true;
}
