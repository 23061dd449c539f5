// An atomic commit with more checks than KV takes, stopped between its holds and its last commit.
import { decodeHead } from "../../actors/wal/head.ts";
import { assert, failure } from "../support/assert.ts";
import { addToBoth, appends, COUNTERS, counts, everywhere, twoTables } from "./atomic_support.ts";
import { DAY, type Instance, MINUTE, noise, range, test, until, type World } from "./world.ts";

/** The hold records, and how many heads are held. */
async function holds(world: World): Promise<number[]> {
  const records = (await world.stored()).filter(({ key }) => key[1] === "hold");
  const heads = (await world.stored("head")).filter(({ value }) => decodeHead(value).heldBy !== undefined);
  return [records.length, heads.length];
}

async function stalled(instance: Instance, commit = () => addToBoth(instance)) {
  const held = instance.tap.hold(appends);
  const result = commit();
  await held.reached;
  return {
    resume() {
      held.release();
      return result;
    },
  };
}

test("a hold stops writers and no reader, and ends with its commit", async (world) => {
  const [instance, other] = [await twoTables(world, 32), await world.open({ local: false })];
  const { resume } = await stalled(instance);
  assert.deepEqual([await holds(world), await counts(other)], [[1, 56], [1]]);
  let isWritten = false;
  const write = other.db.table("u").upsert(everywhere(10)).then(() => isWritten = true);
  const calls = await other.tap.during(() => until(() => other.db.engine.context.store.usage.reads > 600));
  assert.deepEqual([isWritten, calls.some(appends)], [false, false]);
  assert((await resume()).ok);
  await write;
  assert.deepEqual([await holds(world), await counts(other), instance.counters.conflicts], [[0, 0], [12, 2], 0]);
});

test("a writer aborts a hold that has stalled, and its commit is then decided again", async (world) => {
  const [instance, other] = [await twoTables(world, 32), await world.open({ local: false })];
  const debit = () =>
    instance.db.atomic().upsert("t", everywhere()).patch("u", everywhere(-1), { if: { n: 1 } }).commit();
  const { resume } = await stalled(instance, debit);
  await counts(other);
  world.host.advance(2001);
  await other.db.table("u").upsert({ id: 77, n: 5 });
  assert.deepEqual(await holds(world), [0, 0]);
  assert.deepEqual(await resume(), { ok: false, step: 1, row: 77 });
  assert.deepEqual(await counts(other), [1, 6]);
});

test("buckets that are only checked are held too, and get their heads back unchanged", async (world) => {
  const instance = await twoTables(world, 32);
  const heads = async () => (await world.stored("head")).map(({ value }) => decodeHead(value).position);
  const before = await heads();
  const commit = () => instance.db.atomic().check("u", everywhere(), { n: 1 }).upsert("t", { id: 0, n: 1 }).commit();
  const { resume } = await stalled(instance, commit);
  assert.deepEqual(await holds(world), [1, 25]);
  assert((await resume()).ok);
  assert.deepEqual([await holds(world), (await heads()).filter((at, nth) => at !== before[nth])], [[0, 0], [2]]);
  assert.equal((await instance.tap.during(() => instance.db.table("u").upsert({ id: 0, n: 1 }))).length, 1);
});

test("a bucket that was never written to can be held, released and used", async (world) => {
  const instance = await world.create({ ...COUNTERS, buckets: 32 }, { local: false });
  await instance.db.define({ name: "u", ...COUNTERS });
  assert((await instance.db.atomic().check("t", everywhere(), null).upsert("u", { id: 0, n: 1 }).commit()).ok);
  const cold = await world.open();
  assert.deepEqual([await cold.scan(), await cold.table.get({ id: 1 }), (await cold.table.stats()).rows], [
    [],
    null,
    0,
  ]);
  await cold.table.rescale({ buckets: 3 });
  await instance.table.upsert(everywhere());
  await world.age(cold);
  assert.deepEqual([(await cold.scan()).length, (await world.stored("head")).length], [500, 4]);
});

const CHANGES = {
  "a rescale": (table) => table.rescale({ buckets: 5 }),
  "an alter": (table) => table.alter({ dropColumns: ["text"] }),
  "a load": (table) => table.load(everywhere(1), { mode: "overwrite" }),
};

for (const [what, change] of Object.entries(CHANGES)) {
  test(`${what} aborts a hold on its table at once, and the commit is made afterwards`, async (world) => {
    const [instance, other] = [await twoTables(world, 32), await world.open({ local: false })];
    const { resume } = await stalled(instance);
    await change(other.db.table("u"));
    assert.deepEqual([await holds(world), await counts(other)], [[0, 0], [1]]);
    assert((await resume()).ok);
    assert.deepEqual(await counts(other), [2]);
  });
}

test("a commit whose table is dropped under its hold stores nothing in the others", async (world) => {
  const [instance, other] = [await twoTables(world, 32), await world.open({ local: false })];
  const { resume } = await stalled(instance);
  await other.db.dropTable("u");
  await failure("not_found", resume);
  assert.deepEqual([await holds(world), await other.scan({ n: { ne: 1 } })], [[0, 0], []]);
});

test("upkeep aborts a hold that nobody meets, and sweeps what it had staged", async (world) => {
  const [instance, other] = [await twoTables(world, 32, { timeoutMs: 1000 * DAY }), await world.open()];
  await world.age(other);
  const chunks = (await world.stored("chunk")).length;
  const large = everywhere().map((row) => ({ ...row, text: noise(3000) }));
  const commit = () => instance.db.atomic().upsert("t", large).patch("u", large, { if: { n: 1 } }).commit();
  const { resume } = await stalled(instance, commit);
  assert((await world.stored("chunk")).length > chunks + 100);
  world.host.advance(5 * MINUTE);
  await other.db.maintain();
  assert.deepEqual(await holds(world), [0, 0]);
  await world.age(other);
  assert.deepEqual([(await world.stored("chunk")).length, await world.stored("stage")], [chunks, []]);
  assert((await resume()).ok);
  await world.age(other);
  assert.deepEqual(await (await world.open()).scan(), large.map((row) => ({ ...row, n: 2 })));
});

for (const when of ["before", "after"] as const) {
  test(`a connection that is cut ${when} any commit of a wide one leaves it whole or absent, and once`, async (world) => {
    const instance = await twoTables(world, 16);
    for (const nth of range(5)) {
      let commits = 0;
      instance.tap.fail(({ type }) => type === "commit" && commits++ === nth, when);
      const [first] = await Promise.allSettled([addToBoth(instance, { idempotencyKey: `k${nth}` })]);
      const hasLanded = first.status === "fulfilled";
      assert(hasLanded || first.reason.code === "unavailable");
      assert.deepEqual([await counts(instance), await holds(world)], [[1 + nth + Number(hasLanded)], [0, 0]]);
      assert.equal((await addToBoth(instance, { idempotencyKey: `k${nth}` })).duplicate, hasLanded);
    }
    assert.deepEqual(await counts(await world.open()), [6]);
  });
}

test("a retry under a new partition spec does not pass its first attempt's hold", async (world) => {
  const definition = { columns: { id: "int32" }, partitionBy: ["id"] };
  const [instance, other] = [await world.create(definition, { local: false }), await world.open({ local: false })];
  const send = ({ db }) => db.atomic().append("t", range(20).map((id) => ({ id }))).commit({ idempotencyKey: "k" });
  const { resume } = await stalled(instance, () => send(instance));
  // The alter has landed, and has yet to look for holds.
  const altering = await world.open({ local: false });
  const fence = altering.tap.hold(({ type, keys }) => type === "list" && keys[0][1] === "hold");
  const alter = altering.table.alter({ partitionBy: [] });
  await fence.reached;
  assert.equal((await send(other)).duplicate, false);
  assert.equal((await resume()).duplicate, true);
  fence.release();
  await alter;
  assert.equal((await other.scan()).length, 20);
});
