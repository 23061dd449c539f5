// Retention first publishes the feed's new start. This then moves each bucket's log start up to it.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { discard } from "../../storage/kv/trash.ts";
import { unlessSwept } from "../bucket/swept.ts";
import type { Budget } from "../budget.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import type { EntryItem } from "../wal/feed_item.ts";
import { feedSlices } from "./commits.ts";

async function trimBucket(table: OpenTable, state: TableState, item: EntryItem): Promise<void> {
  const bucket = table.bucket(state, item.partition, { generation: item.generation, bucket: item.bucket });
  const logStart = { position: item.position + 1, offset: item.offset + item.count, bytes: item.bytes };
  const head = await bucket.readHead();
  const isTrimmed = head.value !== null && await unlessSwept(bucket.actor.trim(head, logStart).then(() => true), false);
  if (isTrimmed) return;
  // Its generation has been swept, all but the entries that the feed still named.
  const trash = discard(state.blobs, { shard: { ...bucket.shard, entriesBelow: logStart.position } });
  await table.context.store.tryCommit("trim the log", { checks: [state.check], sets: [trash] });
}

/** Brings the buckets' log starts up to the feed's. Returns whether it got there. */
export async function applyTrimming(table: OpenTable, state: TableState, budget?: Budget): Promise<boolean> {
  const { applied, trimmed } = await readBounds(state);
  if (applied >= trimmed) return true;
  for await (const { through, items } of feedSlices(state, applied, ({ stamp }) => stamp <= trimmed)) {
    await mapConcurrently([...items.values()], (item) => trimBucket(table, state, item), 4);
    const trash = discard(state.blobs, { feedThrough: through });
    if (!await raiseBounds(state, { applied: through }, { sets: [trash] })) return false;
    if (budget?.spent) return through === trimmed;
  }
  return true;
}
