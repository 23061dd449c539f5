// Work that has failed or gone quiet says so, and keeps no more in KV than it needs to be taken up again.
import { assert, failure } from "../support/assert.ts";
import { writes } from "./tap.ts";
import { HOUR, type Instance, KEYED, LOG, noise, range, rows, test, World } from "./world.ts";

const DAYS = { columns: { day: "int32", id: "int32", text: "string" }, partitionBy: ["day"] };
const dayOf = (day: number) => range(10).map((id) => ({ day, id, text: noise(5000) }));

async function restored(world: World, { db }: Instance): Promise<Instance> {
  const copy = await world.open();
  await copy.db.restore(db.backup());
  return copy;
}

test("an import that failed keeps no partition that is dropped later", async (world) => {
  const instance = await world.create(DAYS);
  const { table } = instance;
  await failure("invalid", () => table.import([{ day: "oops" }], { idempotencyKey: "monday" }));
  for (const day of range(3)) {
    await table.append(dayOf(day), { idempotencyKey: `day ${day}` });
    await table.dropPartitions({ day });
  }
  await world.age(instance);
  assert.deepEqual([await world.stored("head"), await world.stored("entry"), await world.stored("trash")], [
    [],
    [],
    [],
  ]);
});

for (const [kind, definition] of Object.entries({ log: DAYS, "primary-key": { ...DAYS, primaryKey: ["day", "id"] } })) {
  test(`a dropped ${kind} partition keeps an unfinished import's marks and not its rows, through a backup`, async (world) => {
    const instance = await world.create(definition);
    const { table, tap } = instance;
    const source = [...dayOf(0), ...dayOf(1)];
    const options = { idempotencyKey: "both days" };
    // The import stores its rows, and dies before it can record that.
    const storing = tap.hold(writes("head"));
    const importing = assert.rejects(table.import(source, options));
    await storing.reached;
    for (const _ of range(2)) {
      tap.fail(({ type, keys }) => type !== "list" && keys.some((key) => key[2] === "j" && key.length === 4));
    }
    storing.release();
    await importing;
    await table.dropPartitions({ day: 0 });
    await world.age(instance);
    assert(await world.storedBytes() < 60_000, "the dropped rows are still stored");
    assert.equal((await instance.scan()).length, 10);

    using kv = await Deno.openKv(":memory:");
    const elsewhere = new World(kv);
    for (
      const [place, resumed] of [[elsewhere, await restored(elsewhere, instance)], [world, await world.open()]] as const
    ) {
      assert.equal((await resumed.table.import(source, options)).changed, 0);
      assert.deepEqual((await resumed.scan()).map(({ day }) => day), range(10).fill(1));
      assert.equal((await resumed.changes()).at(-1)?.op ?? "reset", "reset");
      await place.age(resumed);
      await place.age(resumed);
      assert.equal((await place.stored("head")).length, 1);
    }
    await elsewhere.close();
  });
}

test("the marks of a table that has gone quiet expire, in a restored copy too", async (world) => {
  const instance = await world.create({ ...KEYED, buckets: 2 });
  for (const id of range(20)) await instance.table.upsert(rows(4), { idempotencyKey: `key ${id}` });
  await instance.table.maintain();
  world.host.advance(23 * HOUR);
  await instance.table.maintain();
  assert.equal((await instance.table.upsert(rows(4), { idempotencyKey: "key 0" })).duplicate, true);
  using kv = await Deno.openKv(":memory:");
  const elsewhere = new World(kv);
  for (const [place, quiet] of [[elsewhere, await restored(elsewhere, instance)], [world, instance]] as const) {
    await place.age(quiet);
    for (const index of range(2)) {
      assert.deepEqual((await (await quiet.bucket(index)).actor.manifest()).marks, []);
    }
    assert.deepEqual(await place.stored("trash"), []);
    assert.deepEqual(await quiet.scan(), rows(4));
  }
  await elsewhere.close();
});

test("a mark that is young outlives the expiry of older ones, and then goes too", async (world) => {
  const instance = await world.create(KEYED);
  const { table } = instance;
  await table.upsert(rows(1), { idempotencyKey: "old" });
  await table.maintain();
  world.host.advance(47 * HOUR);
  await table.upsert(rows(1), { idempotencyKey: "young" });
  world.host.advance(3 * HOUR);
  await table.maintain();
  assert.equal((await table.upsert(rows(1), { idempotencyKey: "young" })).duplicate, true);
  assert.equal((await table.upsert(rows(1), { idempotencyKey: "old" })).duplicate, false);
  await world.age(instance);
  assert.deepEqual((await (await instance.bucket()).actor.manifest()).marks, []);
});

test("marks that are flushed while a clock far ahead sweeps their note still expire", async (world) => {
  const instance = await world.create(KEYED);
  const { table } = instance;
  await table.upsert(rows(1), { idempotencyKey: "first" });
  await table.maintain();
  const ahead = await world.open({ skewMs: 100 * HOUR });
  const deleting = ahead.tap.hold(({ type, keys }) =>
    type === "commit" && keys.some((key) => String(key[4]).startsWith("marks."))
  );
  const sweeping = ahead.table.maintain({ budgetMs: 1 });
  await deleting.reached;
  await table.upsert(rows(1), { idempotencyKey: "second" });
  await table.maintain();
  deleting.release();
  await sweeping;
  const notes = (await world.stored("trash")).filter(({ key }) => String(key[4]).startsWith("marks."));
  assert.equal(notes.length, 1);
});

const ROLLUP = { columns: { id: "int32" }, primaryKey: ["id"], rollup: { from: "t", select: { id: "id" } } };

test("a rollup that cannot go on says why on every instance, and stops no other upkeep", async (world) => {
  const reported: unknown[] = [];
  const { db, table } = await world.create(LOG, { onError: (error) => reported.push(error) });
  await db.define({ name: "crowded", ...ROLLUP, partitionBy: ["id"], buckets: 4096 });
  await db.define({ name: "sound", ...ROLLUP });
  await table.append(rows(25));
  assert.deepEqual(await table.maintain(), { done: false });
  assert.equal((await world.stored("manifest")).length > 0, true, "the source was not flushed");
  assert.equal((await db.table("sound").stats()).rows, 25);
  assert.deepEqual(await db.maintain(), { done: false });
  const { message } = await failure("too_large", () => db.table("crowded").maintain());
  assert.deepEqual(new Set(reported.map((error) => error.message)), new Set([message]));
  const elsewhere = (await world.open()).db.table("crowded");
  assert.deepEqual((await elsewhere.describe()).rollup, { lag: { changes: 25, ms: 0 }, skipped: 0, error: message });
});

test("a rollup's error is gone once it has gone on", async (world) => {
  const { db, table, tap } = await world.create(LOG);
  await db.define({ name: "copy", ...ROLLUP });
  const copy = db.table("copy");
  await table.append(rows(3));
  tap.fail(writes("head"));
  await failure("unavailable", () => copy.maintain());
  assert.match((await copy.describe()).rollup!.error!, /Cannot write/);
  await copy.maintain();
  assert.deepEqual((await copy.describe()).rollup, { lag: { changes: 0, ms: 0 }, skipped: 0 });
  assert.equal((await copy.stats()).rows, 3);
});
