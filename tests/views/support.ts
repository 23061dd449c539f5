// A small table of orders, and a view of it; and ways to step through a view's work and look at its state.
import { readPairs } from "../../actors/bucket/swept.ts";
import { Budget } from "../../actors/budget.ts";
import { livePartitions } from "../../actors/layout/rescale.ts";
import { shardsOf } from "../../actors/metadata/generation.ts";
import { beginErasure } from "../../actors/upkeep/erasure/removal.ts";
import { feederOf } from "../../actors/views/feeders.ts";
import { TOMBSTONE } from "../../storage/codec/rows.ts";
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import { range } from "../engine/world.ts";
import { Site } from "../support/site.ts";

export const ORDERS = { columns: { id: "int32", g: "string?", n: "int64" }, primaryKey: ["id"] };
export const QUERY = { groupBy: ["g"], select: { rows: "count()", total: "sum(n)", most: "max(n)" } };
export const TINY = { viewBatchChanges: 7, viewPieceValues: 4, viewNodeValues: 4 };

export const orders = (count, groups = 3) => range(count).map((id) => ({ id, g: `g${id % groups}`, n: id }));
export const fresh = (view) => Array.fromAsync(view.scan({ fresh: true }));

/** Takes that many steps of a view's work, each as small as can be. */
export async function stepView(db, name, steps = 1): Promise<void> {
  const { router, lake, context } = db.engine;
  const table = router.table(name);
  for (const _ of range(steps)) {
    const state = await table.actor.refresh();
    await router.table(state.metadata.source.sourceName).actor.refresh();
    await feederOf(table, state, lake).run(new Budget(context.host, 0));
  }
}

/** The live pairs of a view's state, each as one text. */
export async function stateOf(db, name): Promise<string[]> {
  const table = db.engine.router.table(name);
  const state = await table.actor.refresh();
  const [partition] = await livePartitions(state);
  const pairs = [];
  for (const shard of shardsOf(partition.live)) {
    const bucket = table.bucket(state, partition, shard);
    const view = await bucket.actor.viewWithState(await bucket.readHead(), [], [EVERY_KEY]);
    for await (const { keys, values } of readPairs(bucket, view.state, 4)) {
      pairs.push(...keys.flatMap((key, at) => values[at] === TOMBSTONE ? [] : [key + values[at]]));
    }
  }
  return pairs;
}

/** Records an erasure, and leaves all its work to others. */
export function startErasure(db, where): Promise<unknown> {
  return beginErasure(db.engine.router.table("t"), where, undefined);
}

/** What a query gives over those rows. */
export async function aggregateOf(columns, rows, query) {
  await using db = await new Site().open();
  const table = await db.createTable({ name: "t", columns, buckets: 1 });
  if (rows.length > 0) await table.append(rows);
  return await table.aggregate(query);
}
