// Flushes and compacts the buckets that have been written to. It follows the feed, so idle buckets cost nothing.
import { shardName, type Stamp } from "../../storage/kv/keys.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { measureTimes } from "../feed/times.ts";
import {
  bucketOf,
  type BucketWithHead,
  replayBytes,
  someManifest,
  touchedStretches,
  withHeads,
} from "../feed/touched.ts";
import { inLanes, type Lane } from "../lanes.ts";
import { grow } from "../layout/growth.ts";
import { type Bounds, raiseBounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { lastStamp } from "../router/wakeups.ts";
import { decodeHead } from "../wal/head.ts";
import { isSurveyed, survey } from "./survey.ts";

/** Has a bucket compacted, and its partition given more buckets if it has outgrown them. */
export async function compactBucket(
  table: OpenTable,
  bucket: BucketRef,
  budget: Budget,
  thorough: boolean,
): Promise<boolean> {
  const state = await table.actor.state();
  if (state.keys.space !== bucket.blobs.keys.space) return true;
  const done = await bucket.actor.compact(table.actor, state, thorough, budget);
  if (state.metadata.data.buckets === "postpone") await table.tasks.growth.run(() => grow(table, state, bucket));
  return done;
}

class Tending {
  /** The shards that need nothing more for the commits that this pass set out to cover. */
  readonly #tended = new Set<string>();
  /** Whether it has published a manifest. */
  #hasWorked = false;

  constructor(
    private readonly table: OpenTable,
    private readonly state: TableState,
    private readonly budget: Budget,
    private readonly force: boolean,
  ) {}

  async run({ maintained }: Bounds, last: Stamp): Promise<boolean> {
    const { table, state } = this;
    for await (const { through, buckets } of touchedStretches(state, maintained, last)) {
      const due = [...buckets].filter(([name]) => !this.#tended.has(name)).map(([, bucket]) => bucket);
      const tend = (bucket: BucketWithHead, lane: Lane): Promise<boolean> =>
        unlessSwept(this.#tend(bucket, lane), true);
      const outcomes = await inLanes(table.context, await withHeads(state, due), tend, replayBytes);
      if (outcomes.includes(false)) return false;
      const fresh = await table.actor.refresh();
      if (fresh.keys !== state.keys || !await raiseBounds(fresh, { maintained: through })) return false;
      if (this.budget.spent) return through === last;
    }
    return true;
  }

  /** Returns whether the pass may go on past the bucket's entries in this stretch. */
  async #tend(touched: BucketWithHead, lane: Lane): Promise<boolean> {
    const { last, head } = touched;
    const { table, budget, force, table: { context: { host, instance } } } = this;
    // A pass that stops within a stretch meets its buckets again, so it must have done something that lasts.
    if (budget.spent && this.#hasWorked) return false;
    if (head.value === null) return true;
    const bucket = bucketOf(table, this.state, touched);
    // Later entries will bring a pass back. So the further behind tending is, the less each stretch costs it.
    const hasLaterEntries = decodeHead(head.value).position > last.position + 1;
    if (hasLaterEntries && (await someManifest(bucket)).flushed > last.position) return true;

    const startTime = host.now();
    const before = bucket.actor.knownManifest;
    const isFlushed = await bucket.actor.flush(force, head);
    if (isFlushed) lane.shrink();
    const isTended = isFlushed && await compactBucket(table, bucket, budget, force);
    const after = bucket.actor.knownManifest;
    this.#hasWorked ||= after.version > before.version && after.holder === instance && after.time >= startTime;
    if (isTended) {
      this.#tended.add(shardName(last));
      return true;
    }
    // Another instance keeps a busy bucket in hand, and may have flushed it far enough.
    return hasLaterEntries && after.flushed > last.position;
  }
}

/** Returns whether it is done. Without `force`, a bucket that another instance has in hand is left to it. */
export async function tendBuckets(table: OpenTable, budget: Budget, force: boolean): Promise<boolean> {
  const state = await table.actor.state();
  const [bounds, last] = await Promise.all([readBounds(state), lastStamp(state)]);
  // A table with no commits has nothing to note.
  const needsSurvey = !isSurveyed(state, bounds) && last !== "";
  if (needsSurvey || bounds.maintained < last) {
    const measuring = budget.share(3);
    await measureTimes(state, bounds.trimmed, () => measuring.spent);
  }
  const hasSurveyed = !needsSurvey || await survey(table.context, state, bounds, budget.share(2));
  return await new Tending(table, state, budget, force).run(bounds, last) && hasSurveyed;
}
