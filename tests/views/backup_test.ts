// Backups that are taken in the middle of a view's work.
import { Budget } from "../../actors/budget.ts";
import { feederOf } from "../../actors/views/feeders.ts";
import { reads, writes } from "../engine/tap.ts";
import { range, test } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { Site } from "../support/site.ts";
import { fresh, ORDERS, orders, QUERY, TINY } from "./support.ts";

test("a backup does not wait for a build, and its copy is built after a restore", async (world) => {
  const { table, db } = await world.create(ORDERS, TINY);
  await table.upsert(orders(40));
  const view = await table.createView({ name: "v", ...QUERY, indexes: { byTotal: ["total"] } });
  const top = await view.createView({ name: "top", select: { most: "max(total)" } });
  const feeder = async (name) =>
    feederOf(db.engine.router.table(name), await db.engine.router.table(name).actor.refresh());
  for (const step of range(5)) {
    await (await feeder("v")).run(new Budget(world.host, 0));
    if (step === 2) await view.rescale({ buckets: 2 });
  }
  await (await feeder("top")).run(new Budget(world.host));
  const lagBefore = (await view.describe()).view.lag.changes;
  assert(lagBefore > 0 && lagBefore < 40);

  const site = new Site();
  const copy = await site.open(TINY);
  await copy.restore(db.backup());
  assert.equal((await view.describe()).view.lag.changes, lagBefore);
  await copy.table("t").delete({ id: 39 });
  await table.delete({ id: 39 });
  await site.age();
  const ordered = (table) => Array.fromAsync(table.scan({ orderBy: ["total"], fresh: true }));
  assert.deepEqual(await ordered(copy.table("v")), await ordered(view));
  assert.deepEqual(await fresh(copy.table("top")), await fresh(top));
});

test("a backup has no part of a drain unless it has the reset too", async (world) => {
  const { table, db, tap } = await world.create({ columns: ORDERS.columns, partitionBy: ["g"] });
  const other = await db.createTable({ name: "a", columns: { id: "int32" } });
  await other.append({ id: 0 });
  await table.append(orders(10));
  const view = await table.createView({ name: "v", select: QUERY.select });
  await fresh(view);
  // The backup has read the view and its source, and is about to read the third table, which sets a later cut.
  const backer = await world.open();
  const { space } = (await db.engine.router.table("a").actor.refresh()).keys;
  const lastTable = backer.tap.hold((call) => reads("finishedJob")(call) && call.keys[0][1] === space);
  const backup = new Response(backer.db.backup()).bytes();
  await lastTable.reached;
  await table.dropPartitions({ g: "g1" });
  const drained = tap.hold(writes("head"), "after");
  const feeding = fresh(view);
  await drained.reached;
  await (await world.open()).db.table("a").append({ id: 1 });
  lastTable.release();
  const copy = await new Site().open();
  await copy.restore(await backup);
  drained.release();
  await feeding;
  await copy.table("t").append({ id: 99, g: "g0", n: 100 });
  assert.deepEqual(await fresh(copy.table("v")), await copy.table("t").aggregate({ select: QUERY.select }));
});
