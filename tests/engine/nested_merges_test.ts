// A long merge stops to merge the runs that are flushed on top of it.
import { Budget } from "../../actors/budget.ts";
import { assert } from "../support/assert.ts";
import { reads } from "./tap.ts";
import { HOUR, type Instance, KEYED, range, rows, test, type World } from "./world.ts";

const OLD_ROWS = 200;

async function flush(instance: Instance): Promise<void> {
  const bucket = await instance.bucket();
  await bucket.actor.flush(true, await bucket.readHead());
}

async function compact(world: World, instance: Instance): Promise<boolean> {
  const { actor: table } = instance.db.engine.router.table("t");
  const bucket = await instance.bucket();
  // With no time, it does one step.
  return bucket.actor.compact(table, await table.state(), false, new Budget(world.host, 0));
}

/** Holds a merge of four runs at its first read, and flushes four more, which delete rows 0 to 3. */
async function overtakenMerge(
  world: World,
  byAnother = false,
): Promise<{ instance: Instance; finish(): Promise<boolean> }> {
  const writer = await world.create(KEYED);
  for (const nth of range(4)) {
    await writer.table.upsert(rows(OLD_ROWS / 4, nth * OLD_ROWS / 4));
    await flush(writer);
  }
  // The writer's claim runs out.
  world.host.advance(HOUR);
  const instance = await world.open();
  const { tap } = instance;
  // Its metadata is in chunks too.
  await instance.bucket();
  const held = tap.hold(reads("chunk"));
  const merging = compact(world, instance);
  await held.reached;
  const deleter = byAnother ? writer : instance;
  for (const id of range(4)) {
    await deleter.table.delete({ id });
    await flush(deleter);
  }
  await (await instance.bucket()).actor.manifest();
  const finish = (): Promise<boolean> => {
    held.release();
    return merging;
  };
  return { instance, finish };
}

/** Checks the rows on a cold instance, and gives the number of pairs in each run. */
async function pairsByRun(world: World): Promise<number[]> {
  const cold = await world.open();
  assert.deepEqual(await cold.scan(), rows(OLD_ROWS - 4, 4));
  return (await (await cold.bucket()).actor.manifest()).rows.map(({ pairs }) => pairs);
}

test("runs that are flushed during a merge are merged within it, and keep their tombstones", async (world) => {
  const { instance, finish } = await overtakenMerge(world);
  await finish();
  assert.deepEqual(await pairsByRun(world), [4, OLD_ROWS]);
  assert.equal(instance.db.engine.context.rooms.merges.bytes, 0);
});

test("a merge does not wait for room to merge newer runs", async (world) => {
  const { instance, finish } = await overtakenMerge(world);
  const { merges } = instance.db.engine.context.rooms;
  using _others = merges.take(merges.bytesMax);
  await finish();
  assert.deepEqual(await pairsByRun(world), [1, 1, 1, 1, OLD_ROWS]);
});

test("a merge and the one within it publish nothing if another instance has merged their runs", async (world) => {
  const { instance, finish } = await overtakenMerge(world);
  await (await world.open()).table.maintain();
  const before = await pairsByRun(world);
  await finish();
  assert.deepEqual(await pairsByRun(world), before);
  assert.equal(instance.counters.compactions, 0);
  assert.equal(instance.db.engine.context.rooms.merges.bytes, 0);
});

test("a merge leaves newer runs to the instance that has taken the epoch to flush them", async (world) => {
  const { finish } = await overtakenMerge(world, true);
  await finish();
  assert.deepEqual(await pairsByRun(world), [1, 1, 1, 1, OLD_ROWS]);
});
