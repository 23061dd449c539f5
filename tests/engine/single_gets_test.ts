// Gets of one row, which are read while their proof is in flight.
import { MIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { reads } from "./tap.ts";
import { type Instance, KEYED, range, rows, test, until, type World } from "./world.ts";

const STALE = { staleMs: 1000 };

/** Two instances on a table of ten rows. The reader has them in memory. */
async function warmPair(world: World): Promise<{ writer: Instance; reader: Instance }> {
  const writer = await world.create(KEYED);
  await writer.table.upsert(rows(10));
  const reader = await world.open();
  await reader.table.get({ id: 0 });
  return { writer, reader };
}

const CHANGES: Record<string, (writer: Instance) => Promise<unknown>> = {
  "a write": ({ table }) => table.upsert(rows(10, 0, "new")),
  "a delete": ({ table }) => table.delete({ id: 1 }),
  "an alter": ({ table }) => table.alter({ addColumns: { more: "int32?" } }),
  "a rescale": async ({ table }) => {
    await table.rescale({ buckets: 3 });
    await table.upsert(rows(10, 0, "new"));
  },
  "an overwrite": ({ table }) => table.load(rows(10, 0, "loaded")),
  "a new table of that name": async ({ db, table }) => {
    await db.dropTable("t");
    await db.define({ name: "t", ...KEYED });
    await table.upsert(rows(10, 0, "new"));
  },
};

for (const [name, change] of Object.entries(CHANGES)) {
  test(`gets that share one key object see ${name} by another instance`, async (world) => {
    const { writer, reader } = await warmPair(world);
    await change(writer);
    const key = { id: 0 };
    const found = range(3).map((id) => reader.table.get(Object.assign(key, { id })));
    key.id = 9;
    assert.deepEqual(await Promise.all(found), await writer.table.getMany(range(3).map((id) => ({ id }))));
  });
}

test("gets may share one key object on a cold instance, and the bytes in it", async (world) => {
  const writer = await world.create({ columns: { id: "bytes", n: "int32" }, primaryKey: ["id"] });
  await writer.table.upsert(range(3).map((n) => ({ id: Uint8Array.of(n), n })));
  const { table } = await world.open();
  const key = { id: new Uint8Array(1) };
  const all = async () => {
    const found = range(3).map((n) => {
      key.id[0] = n;
      return table.get(key);
    });
    assert.deepEqual((await Promise.all(found)).map((row) => row?.n), range(3));
  };
  await all();
  await writer.table.rescale({ buckets: 2 });
  await all();
});

for (const fate of ["rescaled", "dropped"]) {
  test(`a get whose table is ${fate} and swept behind its proof ends as a getMany does`, async (world) => {
    const { writer, reader: { table, tap } } = await warmPair(world);
    await writer.table.upsert(rows(10, 0, "new"));
    const held = tap.hold(reads("head"), "after");
    const outcomes = Promise.allSettled([table.get({ id: 1 }), table.getMany([{ id: 1 }]).then(([row]) => row)]);
    await held.reached;
    await (fate === "dropped" ? writer.db.dropTable("t") : writer.table.rescale({ buckets: 2 }));
    await world.age(writer);
    held.release();
    const expected = fate === "dropped" ? "not_found" : rows(1, 1, "new")[0];
    const ends = (await outcomes).map((outcome) =>
      outcome.status === "fulfilled" ? outcome.value : outcome.reason.code
    );
    assert.deepEqual(ends, [expected, expected]);
  });
}

test("gets of one key cost one call, and each has a row of its own", async (world) => {
  const { table, tap } = await world.create({ columns: { id: "int32", doc: "json" }, primaryKey: ["id"] });
  await table.upsert({ id: 0, doc: { list: [1] } });
  for (const [options, callCount] of [[undefined, 1], [STALE, 0]] as const) {
    const calls = await tap.during(async () => {
      const [first, second] = await Promise.all(range(2).map(() => table.get({ id: 0 }, options)));
      assert.deepEqual([first, second], range(2).map(() => ({ id: 0, doc: { list: [1] } })));
      assert(first !== second && first!.doc !== second!.doc);
    });
    assert.equal(calls.length, callCount);
  }
});

test("a get of a row that is only in KV reads it under the same proof", async (world) => {
  const writer = await world.create(KEYED, { blockBytes: 100, flushBytes: 100 });
  await writer.table.upsert(rows(100));
  await writer.table.maintain();
  const { table, tap } = await world.open();
  await table.upsert(rows(1, 0, "new"));
  const calls = await tap.during(async () => {
    const found = await Promise.all([0, 50, 100].map((id) => table.get({ id })));
    assert.deepEqual(found, [...rows(1, 0, "new"), ...rows(1, 50), null]);
  });
  assert.equal(calls.filter(reads("head")).length, 1);
  assert(calls.some(reads("chunk")));
  assert.deepEqual([await table.get({ id: 20 }, STALE)], rows(1, 20));
});

test("a failed proof fails all its gets and no later one, and close waits for a get", async (world) => {
  const { reader: { db, table, tap } } = await warmPair(world);
  tap.fail(reads("head"));
  await Promise.all(range(3).map((id) => failure("unavailable", () => table.get({ id }))));
  const held = tap.hold(reads("head"));
  const found = table.get({ id: 1 });
  await held.reached;
  let isClosed = false;
  const closing = db.close().then(() => isClosed = true);
  await new Promise((resolve) => setTimeout(resolve));
  assert(!isClosed);
  held.release();
  assert.deepEqual([await found], rows(1, 1));
  await closing;
});

test("gets of large rows wait for room among the lookups, and prove only once more", async (world) => {
  const { db, table, tap } = await world.create(KEYED);
  const row = { id: 0, text: "x".repeat(2 * MIB) };
  await table.upsert(row);
  const { lookups } = db.engine.context.rooms;
  const others = lookups.take(lookups.bytesMax);
  const calls = await tap.during(async () => {
    const found = table.get({ id: 0 });
    await until(() => lookups.waiting === 1);
    others[Symbol.dispose]();
    assert((await found)!.text === row.text);
  });
  assert.equal(calls.filter(reads("head")).length, 2);
  assert.equal(lookups.bytes, 0);
});
