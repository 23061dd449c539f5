// What indexes cost in calls to KV, and how they come through builds, large writes, layout changes and upkeep.
import { allRuns } from "../../actors/wal/manifest.ts";
import { KIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { BY_CUSTOMER, checkIndexes, ORDERS, someOrders, TINY } from "./order_support.ts";
import { reads, writes } from "./tap.ts";
import { HOUR, type Instance, range, test } from "./world.ts";

const INDEXED = { ...ORDERS, indexes: BY_CUSTOMER };
const NEWEST = { where: { customer: "c3" }, orderBy: [["total", "desc"]], limit: 20 };

async function manifestOf(instance: Instance, bucket = 0) {
  return await (await instance.bucket(bucket)).actor.manifest();
}

async function flush(instance: Instance): Promise<void> {
  const bucket = await instance.bucket();
  await bucket.actor.flush(true, await bucket.readHead());
}

/** Changes the definition, and builds nothing. */
async function alterOnly({ db, table }: Instance, change): Promise<void> {
  const { upkeep } = db.engine;
  upkeep.startIndexing = () => Promise.resolve();
  await table.alter(change);
  delete upkeep.startIndexing;
}

test("a warm page by an index is one call with 8 buckets, and an index adds no call to a write", async (world) => {
  const { table, tap } = await world.create({ ...INDEXED, buckets: 8 });
  await table.upsert(someOrders(5000));
  await table.maintain();
  await table.page(NEWEST);
  const written = await tap.during(() => table.upsert({ id: 1, customer: "c3", total: 99 }));
  assert.deepEqual(written.map(({ type }) => type), ["commit"]);
  const calls = await tap.during(async () => assert.equal((await table.page(NEWEST)).rows[0].total, 99));
  assert.equal(calls.length, 1);
});

test("a page reads little of a table, and about as little of one ten times the size", async (world) => {
  const { table } = await world.create({ ...INDEXED, buckets: 2 }, { blockBytes: 1024 });
  const coldBytes = async (): Promise<number> => {
    await table.maintain();
    const cold = await world.open();
    const calls = await cold.tap.during(() => cold.table.page(NEWEST));
    return calls.reduce((sum, { bytes }) => sum + bytes, 0);
  };
  await table.upsert(someOrders(8000));
  const small = await coldBytes();
  await table.upsert(someOrders(72_000, 8000));
  const large = await coldBytes();
  assert(large < 2 * small && large < await world.storedBytes("chunk") / 20, `${small} bytes, then ${large}`);
});

test("an aggregate reads by an index only for a small share of the rows", async (world) => {
  const { table } = await world.create({ ...ORDERS, indexes: { byTotal: ["total"] } });
  await table.upsert(range(40_000).map((id) => ({ id, customer: "x".repeat(20), total: id * 7919 % 40_000 })));
  await table.maintain();
  const bytesFor = async (count: number): Promise<number> => {
    const { table, tap } = await world.open();
    const calls = await tap.during(async () => {
      const totals = await table.aggregate({ where: { total: { lt: count } }, select: { rows: "count()" } });
      assert.deepEqual(totals, [{ rows: BigInt(count) }]);
    });
    return calls.reduce((sum, { bytes }) => sum + bytes, 0);
  };
  const { rows: [{ bytes }] } = await manifestOf(await world.open());
  assert(await bytesFor(5) < bytes / 10);
  assert(await bytesFor(39_000) < bytes * 1.1);
});

test("a change that leaves the indexed columns alone adds no entry", async (world) => {
  const instance = await world.create({ ...ORDERS, indexes: { byCustomer: ["customer"] } });
  await instance.table.upsert(someOrders(50));
  await flush(instance);
  await instance.table.patch(range(50).map((id) => ({ id, total: -1 })));
  await flush(instance);
  assert.deepEqual((await manifestOf(instance)).indexes.trees[0].runs.map(({ pairs }) => pairs), [50]);
});

test("a build goes on from where it was, on another instance each step, while its rows change", async (world) => {
  const writer = await world.create(ORDERS, TINY);
  await writer.table.upsert(someOrders(1500));
  await writer.table.maintain();
  await alterOnly(writer, { addIndexes: BY_CUSTOMER });
  assert.deepEqual(await writer.table.explain(NEWEST), { index: null, sorts: true });
  const reached = [];
  for (let step = 1; (await writer.table.describe()).building.length > 0; step++) {
    await writer.table.upsert(someOrders(40, step * 290 % 1500, step));
    await writer.table.delete(someOrders(9, step * 170 % 1500));
    await flush(writer);
    await (await world.open(TINY)).table.maintain({ budgetMs: 0 });
    const { builtTo } = (await manifestOf(writer)).indexes;
    if (builtTo) reached.push(atob(builtTo));
  }
  assert(reached.length > 2);
  assert.deepEqual(reached, [...new Set(reached)].sort());
  assert(await checkIndexes(writer) > 1300);
  await checkIndexes(await world.open());
});

test("an alter answers though its build fails, and the next pass finishes it", async (world) => {
  const errors = [];
  const instance = await world.create(ORDERS, { onError: (error) => errors.push(error.code) });
  await instance.table.upsert(someOrders(30));
  await world.age(instance);
  instance.tap.fail(writes("manifest"));
  assert.deepEqual((await instance.table.alter({ addIndexes: BY_CUSTOMER })).building, ["byCustomer"]);
  assert.deepEqual(errors, ["unavailable"]);
  assert.match(
    (await failure("invalid", () => instance.table.scan({ orderBy: ["customer", "total"] }).next())).message,
    /wait for "byCustomer"/,
  );
  await (await world.open()).db.maintain();
  assert.equal(await checkIndexes(instance), 30);
});

test("a dropped index's space comes back", async (world) => {
  const instance = await world.create({ ...ORDERS, buckets: 3 });
  await instance.table.upsert(someOrders(3000));
  await world.age(instance);
  const before = await world.storedBytes("chunk");
  await instance.table.alter({ addIndexes: BY_CUSTOMER });
  assert(await world.storedBytes("chunk") > before + 10 * KIB);
  await instance.table.alter({ dropIndexes: ["byCustomer"] });
  await world.age(instance);
  assert(await world.storedBytes("chunk") < before + 200);
});

test("a bucket whose first flush knew nothing of the index is built by the first read", async (world) => {
  const stale = await world.create(ORDERS);
  const bucket = await stale.bucket();
  const writer = await world.open();
  await writer.table.alter({ addIndexes: BY_CUSTOMER });
  await writer.table.upsert(someOrders(30));
  await bucket.actor.flush(true, await bucket.readHead());
  assert.equal((await manifestOf(writer)).indexes, undefined);
  assert.equal(await checkIndexes(writer), 30);
});

test("a large call's index entries are staged with its rows, or buffered with them", async (world) => {
  const instance = await world.create(INDEXED, { sliceBytes: 20 * KIB });
  for (const [count, shift] of [[3000, 0], [110, 1], [3000, 2]]) {
    const flushed = (await manifestOf(instance)).flushed;
    await instance.table.upsert(someOrders(count, 0, shift));
    assert.equal((await manifestOf(instance)).flushed > flushed, count === 3000);
    assert.equal(await checkIndexes(instance), 3000);
    assert.equal(await checkIndexes(await world.open()), 3000);
  }
});

const LAYOUT_CHANGES = {
  rescale: ({ table }: Instance) => table.rescale({ buckets: 2 }),
  load: ({ table }: Instance) => table.load(someOrders(200, 100, 5)),
};

for (const [name, change] of Object.entries(LAYOUT_CHANGES)) {
  test(`a ${name} installs its buckets with the indexes that the table has by then`, async (world) => {
    const instance = await world.create({ ...ORDERS, indexes: { byTotal: ["total"] } }, TINY);
    await instance.table.upsert(someOrders(200));
    const seal = instance.tap.hold(({ type, keys }) => type === "commit" && keys.some((key) => key[1] === "table"));
    if (name === "rescale") seal.release();
    const staging = name === "rescale" ? instance.tap.hold(writes("stage")) : seal;
    const changing = change(instance);
    await staging.reached;
    await (await world.open()).table.alter({ dropIndexes: ["byTotal"], addIndexes: BY_CUSTOMER });
    staging.release();
    await changing;
    const cold = await world.open();
    const calls = await cold.tap.during(() => checkIndexes(cold));
    assert.deepEqual(calls.filter(({ type }) => type === "commit"), []);
    assert.equal((await manifestOf(cold)).indexes.trees.length, 1);
  });
}

test("a rescale indexes what is written during its copy, in a schema that it did not start with", async (world) => {
  const instance = await world.create(INDEXED, TINY);
  await instance.table.upsert(someOrders(200));
  const staging = instance.tap.hold(writes("stage"));
  const rescaling = instance.table.rescale({ buckets: 3 });
  await staging.reached;
  const { table } = await world.open();
  await table.alter({ addColumns: { note: "string?" } });
  await table.upsert(someOrders(100, 150, 4));
  await table.delete(someOrders(20));
  staging.release();
  await rescaling;
  assert.equal(await checkIndexes(await world.open()), 230);
});

test("with no upkeep, writers merge the runs of 16 indexes before a manifest outgrows its value", async (world) => {
  const indexes = Object.fromEntries(range(16).map((nth) => [`i${nth}`, ["total"]]));
  const instance = await world.create({ ...ORDERS, indexes }, { flushBytes: 10 });
  let most = 0;
  for (const nth of range(26)) {
    await instance.table.upsert(someOrders(2, nth));
    await instance.table.upsert(someOrders(2, nth, 1));
    most = Math.max(most, allRuns(await manifestOf(instance)).length);
  }
  assert(most > 300 && most < 400, `${most} runs`);
  assert.equal((await instance.table.page({ orderBy: ["total"] })).rows.length, 27);
});

test("a page is read again if the runs that it knew of have been swept", async (world) => {
  const writer = await world.create(INDEXED, { ...TINY, graceMs: 0 });
  await writer.table.upsert(someOrders(400));
  await writer.table.maintain();
  const reader = await world.open();
  await reader.table.page({ ...NEWEST, where: { customer: "c0" }, limit: 1 });
  // A merge replaces the runs, and a sweeper whose clock is ahead deletes them at once.
  await writer.table.upsert(someOrders(400, 0, 1));
  const expected = await writer.table.page(NEWEST);
  await writer.table.maintain();
  await (await world.open({ graceMs: 0, skewMs: HOUR })).table.maintain();
  const calls = await reader.tap.during(async () => assert.deepEqual(await reader.table.page(NEWEST), expected));
  assert(calls.filter(reads("manifest")).length > 1, "it met no swept run");
});

test("an index that has lost a block is an error, and not fewer rows", async (world) => {
  const instance = await world.create(INDEXED, TINY);
  await instance.table.upsert(someOrders(1000));
  await instance.table.maintain();
  const [{ id }] = (await manifestOf(instance)).indexes.trees[0].runs;
  const { blobs } = await instance.bucket();
  await world.kv.delete(blobs.keys.chunk(id, 12));
  await failure("corrupt", async () => checkIndexes(await world.open()));
});
