// Retention first publishes the feed's new start. This then moves each bucket's log start up to it.
import { discard } from "../../storage/kv/trash.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { inLanes } from "../lanes.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import {
  type BucketWithHead,
  replayBytes,
  type TouchedBucket,
  type TouchedStretch,
  touchedStretches,
  withHeads,
} from "./touched.ts";

/** A bucket is trimmed once for all of these, so the further behind trimming is, the less each commit costs it. */
const STRETCHES_AT_ONCE_MAX = 64;

async function trimBucket(table: OpenTable, state: TableState, { last, head }: BucketWithHead): Promise<void> {
  const bucket = table.bucket(state, last.partition, { generation: last.generation, bucket: last.bucket });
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

    const untrimmed = joinedBuckets(stretches);
    for (const { through, buckets } of stretches) {
      const due = [...buckets.keys()].flatMap((name) => untrimmed.get(name) ?? []);
      for (const name of buckets.keys()) untrimmed.delete(name);
      const isLast = through === stretches.at(-1)!.through;
      if (due.length === 0 && !isLast) continue;
      // Entries that have not been flushed must be, before they are trimmed.
      const memoryBytesOf = stretches.at(-1)!.through > bounds.maintained ? replayBytes : undefined;
      const trim = (bucket: BucketWithHead): Promise<void> => trimBucket(table, state, bucket);
      await inLanes(table.context, await withHeads(state, due), trim, memoryBytesOf);

      applied = untrimmed.size === 0 ? stretches.at(-1)!.through : through;
      const trash = discard(state.blobs, { feedThrough: applied });
      if (!await raiseBounds(state, { applied }, { sets: [trash] })) return false;
      if (budget?.spent) return applied === bounds.trimmed;
      if (untrimmed.size === 0) break;
    }
  }
  return true;
}
