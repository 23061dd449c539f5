// Trims a table's log by commit time. It follows the feed, so quiet buckets are trimmed too and idle ones cost nothing.
// The feed's new start is published first, then each bucket's; the sweeper deletes after the grace period.
import { shardName, type Stamp } from "../../storage/kv/keys.ts";
import { discard } from "../../storage/kv/trash.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import { inTurns } from "../read/contents.ts";
import { commitsAfter } from "../read/feed_keys.ts";
import type { OpenTable } from "../router/router.ts";
import { changeCount, type EntryItem, type FeedCommit } from "../wal/feed_item.ts";
import type { Budget } from "./budget.ts";
import { flush, publish, unlessSwept } from "./flush.ts";
import { holders } from "./holders.ts";

const SLICE_COMMITS = 20_000;
const SLICE_SHARDS = 256;

/** The commits after `stamp` for as long as they are `wanted`, in slices. Each gives its shards' last items. */
export async function* feedSlices(
  state: TableState,
  stamp: Stamp,
  wanted: (commit: FeedCommit) => boolean,
): AsyncGenerator<{ through: Stamp; items: EntryItem[]; lost: Stamp; lostTime: number }> {
  let last = new Map<string, EntryItem>();
  let [through, count, lost, lostTime] = [stamp, 0, "", 0];
  reading: for await (const commits of commitsAfter(state, stamp)) {
    for (const commit of commits) {
      if (!wanted(commit)) break reading;
      through = commit.stamp;
      for (const item of commit.items) {
        if (item.kind === "entry") last.set(shardName(item), item);
        if (changeCount(item) > 0) [lost, lostTime] = [through, Math.max(lostTime, item.time)];
      }
      if (++count < SLICE_COMMITS && last.size < SLICE_SHARDS) continue;
      yield { through, items: [...last.values()], lost, lostTime };
      [last, count] = [new Map(), 0];
    }
  }
  if (count > 0) yield { through, items: [...last.values()], lost, lostTime };
}

async function trimBucket(table: OpenTable, state: TableState, item: EntryItem): Promise<void> {
  const { store } = table.context;
  const shard = { generation: item.generation, bucket: item.bucket };
  const bucket = table.bucket(state, item.partition, shard);
  const logStart = { position: item.position + 1, offset: item.offset + item.count, bytes: item.bytes };
  const head = await store.get(bucket.wal.headKey);
  const swept = head.value === null || await unlessSwept(bucket, async () => {
    await bucket.levelFully(head);
    if (bucket.tablet.manifest.flushed < logStart.position) await flush(bucket, true);
    while (bucket.wal.manifests.known.logStart.position < logStart.position) {
      await publish(bucket, (newest) => newest.logStart.position < logStart.position ? { logStart } : undefined);
    }
  });
  if (!swept) return;
  // Its generation has been swept, all but the entries that the feed still named.
  const trash = discard(state.blobs, { shard: { ...shard, entriesBelow: logStart.position } });
  await store.tryCommit("trim the log", { checks: [state.check], sets: [trash] });
}

/** Brings the buckets' log starts up to the feed's. Returns whether it got there. */
export async function applyTrimming(table: OpenTable, state: TableState, budget?: Budget): Promise<boolean> {
  const { applied, trimmed } = await readBounds(state);
  if (applied >= trimmed) return true;
  for await (const { through, items } of feedSlices(state, applied, ({ stamp }) => stamp <= trimmed)) {
    await inTurns(items, (item) => trimBucket(table, state, item), 4);
    const trash = discard(state.blobs, { feedThrough: through });
    if (!await raiseBounds(state, { applied: through }, { sets: [trash] })) return false;
    if (budget?.spent) return through === trimmed;
  }
  return true;
}

/** Returns whether nothing is left to trim now. */
export async function trim(table: OpenTable, state: TableState, budget: Budget): Promise<boolean> {
  const horizon = table.context.host.now() - state.metadata.retentionMs;
  const cursors = horizon === -Infinity ? [undefined] : await holders(table, state);
  let cut = false;
  if (cursors.every((cursor) => cursor && !cursor.snapshot)) {
    const isDue = ({ stamp, items }: FeedCommit): boolean =>
      items.every(({ time }) => time < horizon) &&
      cursors.every((cursor) => stamp < cursor!.stamp || (stamp === cursor!.stamp && cursor!.read === undefined));
    for await (const { through, lost, lostTime } of feedSlices(state, (await readBounds(state)).trimmed, isDue)) {
      if (!await raiseBounds(state, { trimmed: through, lost, lostTime })) return false;
      if ((cut = budget.spent)) break;
    }
  }
  return await applyTrimming(table, state, budget) && !cut;
}
