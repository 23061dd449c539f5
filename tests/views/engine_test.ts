// Views on a real Deno KV: what their work costs, when it runs, and what a reader sees meanwhile.
import { reads, waves, writes } from "../engine/tap.ts";
import { DAY, range, test } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, scan } from "../support/site.ts";
import { fresh, ORDERS, orders, QUERY, TINY } from "./support.ts";

async function eventually(condition): Promise<void> {
  for (let tries = 0; !await condition(); tries++) assert(tries < 5000, `this never came true: ${condition}`);
}

test("a fresh read of a level view takes one more round trip, and commits nothing", async (world) => {
  const { table, tap } = await world.create(ORDERS);
  await table.upsert(orders(10));
  const view = await table.createView({ name: "v", ...QUERY });
  await view.get({ g: "g0" }, { fresh: true });
  const plain = await tap.during(() => view.get({ g: "g0" }));
  const calls = await tap.during(() => view.get({ g: "g0" }, { fresh: true }));
  assert.deepEqual([waves(calls), calls.filter(writes("job")).length], [waves(plain) + 1, 0]);
});

test("fresh reads that come together share one batch", async (world) => {
  const { table, tap } = await world.create(ORDERS);
  const view = await table.createView({ name: "v", ...QUERY });
  await fresh(view);
  await table.upsert(orders(10));
  const calls = await tap.during(async () => {
    const found = await Promise.all(range(50).map(() => view.get({ g: "g0" }, { fresh: true })));
    assert(found.every((row) => row.rows === 4n));
  });
  assert.equal(calls.filter(writes("job")).length, 2);
  // Each reads the record once, and only the first goes on to do the work.
  assert(calls.filter(reads("job")).length < 55);
});

test("the views of one source read its changes once, though they are too many to hold decoded", async (world) => {
  const writer = await world.create({ ...ORDERS, columns: { ...ORDERS.columns, note: "string" }, buckets: 1 });
  const names = ["a", "b", "c"];
  for (const name of names) await fresh(await writer.table.createView({ name, ...QUERY }));
  const written = orders(4000).map((order) => ({ ...order, note: `${order.id}${"x".repeat(200)}` }));
  for (const nth of range(20)) await writer.table.upsert(written.slice(200 * nth, 200 * (nth + 1)));
  const { space } = (await writer.bucket()).blobs.keys;

  const { db, tap } = await world.open({ cacheBytes: 2 << 20 });
  const entryBytes = [];
  for (const name of names) {
    const calls = await tap.during(async () =>
      assert.deepEqual(await fresh(db.table(name)), await writer.table.aggregate(QUERY))
    );
    const ofSource = calls.filter((call) => reads("entry")(call) && call.keys[0][1] === space);
    entryBytes.push(ofSource.reduce((sum, { bytes }) => sum + bytes, 0));
  }
  assert(entryBytes[0] > 0);
  assert.deepEqual(entryBytes.slice(1), [0, 0]);
});

test("a fresh read has another instance's writes, through a rollup and a view of a view", async (world) => {
  const writer = await world.create({ columns: ORDERS.columns });
  await writer.db.createTable({
    name: "r",
    columns: { id: "int32", n: "int64" },
    primaryKey: ["id"],
    merge: { engine: "aggregate", functions: { n: "sum" } },
    rollup: { from: "t", select: { id: "id", n: "n" } },
  });
  const sizes = await writer.db.table("r").createView({ name: "sizes", groupBy: ["n"], select: { ids: "count()" } });
  await sizes.createView({ name: "top", select: { most: "max(n)" } });
  const top = (await world.open()).db.table("top");
  assert.deepEqual(await top.get({}, { fresh: true, staleMs: DAY }), { most: null });
  await writer.table.append([{ id: 1, n: 4 }, { id: 1, n: 5 }]);
  assert.deepEqual(await top.get({}, { fresh: true, staleMs: DAY }), { most: 9n });
});

test("a view and its source that change places are read and maintained by an instance that knew them", async (world) => {
  const [writer, first, second] = [await world.create(ORDERS), await world.open(), await world.open()];
  await writer.table.createView({ name: "v", ...QUERY });
  for (const { db } of [first, second]) await db.table("v").get({ g: "g0" });
  for (const name of ["v", "t"]) await writer.db.dropTable(name);
  const source = await writer.db.createTable({ name: "v", ...ORDERS });
  await source.createView({ name: "t", ...QUERY });
  await source.upsert(orders(10));
  assert.deepEqual(await fresh(first.table), await source.aggregate(QUERY));
  assert.deepEqual(await second.table.maintain(), { done: true });
});

test("a fresh read follows a view that was made again over another source, and names one that is gone", async (world) => {
  const [writer, first, second] = [await world.create(ORDERS), await world.open(), await world.open()];
  const createChain = async (name) =>
    (await writer.table.createView({ name, ...QUERY })).createView({ name: "top", select: { n: "sum(rows)" } });
  await createChain("old");
  for (const { db } of [first, second]) await fresh(db.table("top"));
  for (const name of ["top", "old"]) await writer.db.dropTable(name);
  assert.match((await failure("not_found", () => fresh(first.db.table("top")))).message, /"top"/);
  await createChain("new");
  await writer.table.upsert(orders(10));
  assert.deepEqual(await second.db.table("top").get({}, { fresh: true }), { n: 10n });
});

test("maintain does a view's own chores though its source cannot be read", async (world) => {
  const { table, tap, counters } = await world.create(ORDERS, { onError() {} });
  const view = await table.createView({ name: "v", ...QUERY });
  await table.upsert(orders(10));
  await fresh(view);
  const readsSource = (call) => call.keys.some(([, kind, name]) => kind === "table" && name === "t");
  for (const _ of range(200)) tap.fail(readsSource);
  const before = counters.flushes;
  await failure("unavailable", () => view.maintain());
  assert.equal(counters.flushes - before, 1);
});

test("a view that lacks a group, as its source does, gives one error wherever it is asked", async (world) => {
  const { table } = await world.create(ORDERS, { onError() {} });
  const view = await table.createView({ name: "v", ...QUERY });
  const top = await view.createView({ name: "top", select: { sum: "sum(total)" } });
  await table.upsert(["over", "over", "a", "b"].map((g, id) => ({ id, g, n: 2n ** 63n - 1n })));
  const failures = [await failure("invalid", () => top.maintain()), await failure("invalid", () => fresh(top))];
  for (const { message } of failures) assert.equal((await top.describe()).view.error, message);
  await table.delete({ id: 0 });
  const { message } = await failure("invalid", () => fresh(top));
  assert.match(message, /top has no right row/);
  assert.equal((await top.describe()).view.error, message);
});

test("maintain feeds every view on the way down, past one that lacks a group", async (world) => {
  const { table } = await world.create(ORDERS);
  const view = await table.createView({ name: "v", ...QUERY });
  const middle = await view.createView({ name: "middle", groupBy: ["g"], select: { n: "count()" } });
  const top = await middle.createView({ name: "top", select: { n: "count()" } });
  await table.upsert([{ id: 1, g: "over", n: 2n ** 63n - 1n }, { id: 2, g: "over", n: 5 }, { id: 3, g: "ok", n: 1 }]);
  const { message } = await failure("invalid", () => top.maintain());
  assert.deepEqual([message, await top.get({})], [(await top.describe()).view.error, { n: 1n }]);
});

test("a small partition's drain does not slow the next one's", async (world) => {
  const { table, counters } = await world.create({
    columns: { id: "int32", day: "int32" },
    primaryKey: ["day", "id"],
    partitionBy: ["day"],
  });
  const view = await table.createView({ name: "v", groupBy: ["id"], select: { n: "count()" } });
  await table.upsert(range(10).flatMap((day) => range(day % 2 ? 60 : 1).map((id) => ({ id, day }))));
  await fresh(view);
  await table.dropPartitions({ day: { gte: 0 } });
  const before = counters.batchesCommitted;
  assert.deepEqual(await fresh(view), []);
  // One for each partition, and one to publish.
  assert.equal(counters.batchesCommitted - before, 11);
});

test("a writer brings its views level with no timer", async (world) => {
  const { table } = await world.create(ORDERS, { upkeep: true });
  const view = await table.createView({ name: "v", ...QUERY });
  await view.createView({ name: "top", select: { most: "max(total)" } });
  const reader = await world.open();
  const timers = [];
  const { host } = table.engine.context;
  host.timer = (ms) => (timers.push(ms), () => {});
  await table.upsert({ id: 1, g: "a", n: 7 });
  await eventually(async () => (await reader.db.table("top").get({}))?.most === 7n);
  assert(!timers.includes(0));
});

test("a pass brings a view level, and then has nothing more to do for it", async (world) => {
  const { table, db, tap } = await world.create(ORDERS, TINY);
  await table.upsert(orders(40, 11));
  const view = await table.createView({ name: "v", ...QUERY });
  assert.deepEqual(await db.runCron(), { done: true });
  assert.deepEqual(await scan(view), await table.aggregate(QUERY));
  await world.age({ db });
  assert.equal((await tap.during(() => db.runCron())).filter((call) => call.type === "commit").length, 0);
});

test("a build shows its progress as lag, and no row until all are right", async (world) => {
  const { table } = await world.create(ORDERS, TINY);
  await table.upsert(orders(40));
  const view = await table.createView({ name: "v", ...QUERY });
  const lags = [];
  do lags.push((await view.describe()).view.lag.changes); while (
    !(await (await world.open(TINY)).db.table("v").maintain({ budgetMs: 0 })).done
  );
  assert.deepEqual([...new Set(lags)].slice(0, 6), [40, 33, 26, 19, 12, 5]);
  const changes = await changesOf(view);
  assert.deepEqual(
    changes.map(({ op, after }) => [op, after]),
    (await table.aggregate(QUERY)).map((row) => ["insert", row]),
  );
});

test("an overwrite changes only the groups that it changes, however many batches it takes", async (world) => {
  const { table } = await world.create(ORDERS, TINY);
  await table.upsert(orders(40, 5));
  const view = await table.createView({ name: "v", ...QUERY });
  await fresh(view);
  const before = (await changesOf(view)).length;
  const reloaded = orders(40, 5).filter(({ g }) => g !== "g4").map((row) => row.id === 0 ? { ...row, n: 1 } : row);
  await table.load(reloaded, { mode: "overwrite" });
  assert.deepEqual(await fresh(view), await table.aggregate(QUERY));
  const changes = (await changesOf(view)).slice(before);
  assert.deepEqual(changes.map(({ op, before }) => [op, before.g]).sort(), [["delete", "g4"], ["update", "g0"]]);
});

test("a log's retention takes nothing out, and its dropped partition takes out the trimmed rows too", async (world) => {
  const instance = await world.create({ columns: ORDERS.columns, partitionBy: ["truncate(10, id)"], retention: "1d" });
  const { table } = instance;
  const view = await table.createView({ name: "v", select: QUERY.select });
  await table.append(orders(20));
  await world.age(instance);
  assert.deepEqual([await scan(table), await fresh(view)], [[], [{ rows: 20n, total: 190n, most: 19n }]]);
  await table.dropPartitions({ id_trunc_10: 10 });
  assert.deepEqual(await fresh(view), [{ rows: 10n, total: 45n, most: 9n }]);
});

for (
  const [cause, code, bad, pattern] of [
    ["a sum that overflows", "invalid", { g: "g0", n: 2n ** 63n - 1n }, /group \{"g":"g0"\}.*overflows int64/],
    ["a group too large for a key", "too_large", { g: "x".repeat(5000), n: 1 }, /over 4096 bytes/],
  ]
) {
  test(`${cause} is told, stops nothing else, and ends when its row goes`, async (world) => {
    const errors = [];
    const { table, db } = await world.create(ORDERS, { onError: (error) => errors.push(error.message) });
    await table.upsert(orders(6));
    const view = await table.createView({ name: "v", ...QUERY });
    await fresh(view);
    await table.upsert([{ id: 100, ...bad }, { id: 101, g: "g1", n: 50 }]);
    assert.deepEqual(await db.maintain(), { done: false });
    assert.match(errors[0], pattern);
    assert.match((await view.describe()).view.error, pattern);
    assert.match((await failure(code, () => fresh(view))).message, pattern);
    assert.match((await failure(code, () => view.maintain())).message, pattern);
    assert.deepEqual((await scan(view)).map(({ rows }) => rows), [2n, 3n, 2n]);
    await view.rescale({ buckets: 3 });
    await table.delete({ id: 100 });
    assert.deepEqual(await fresh(view), await table.aggregate(QUERY));
    assert.deepEqual((await view.describe()).view, { lag: { changes: 0, ms: 0 } });
    assert.deepEqual(await db.maintain(), { done: true });
  });
}

test("a view's storage levels off under updates, and goes with its rows", async (world) => {
  const instance = await world.create(ORDERS);
  const { table } = instance;
  const view = await table.createView({ name: "v", ...QUERY });
  const sizes = [];
  for (const round of range(6)) {
    await table.upsert(orders(2000).map((row) => ({ ...row, n: row.n + 10_000 * round })));
    await world.age(instance);
    sizes.push(await world.storedBytes());
  }
  assert(Math.max(...sizes.slice(3)) <= 1.2 * Math.max(...sizes.slice(0, 3)), String(sizes));
  await table.delete(orders(2000));
  await world.age(instance);
  assert.deepEqual(await scan(view), []);
  assert(await world.storedBytes() < sizes[0] / 4);
});

test("a rollup counts the deletes of its own rows and the resets that it does not take back", async (world) => {
  const { table, db } = await world.create({ ...ORDERS, merge: { engine: "first_row" } });
  const rollup = await db.createTable({
    name: "r",
    columns: { all: "int32", n: "int64" },
    primaryKey: ["all"],
    merge: { engine: "aggregate", functions: { n: "sum" } },
    rollup: { from: "t", select: { all: 0, n: "n" }, where: { g: { ne: "g1" } } },
  });
  await table.upsert(orders(6));
  await rollup.maintain();
  assert.deepEqual((await rollup.describe()).rollup, { lag: { changes: 0, ms: 0 }, skipped: 0 });
  await table.delete([{ id: 0 }, { id: 1 }, { id: 2 }]);
  await rollup.maintain();
  await table.load([{ id: 9, g: "g0", n: 100 }], { mode: "overwrite" });
  assert.deepEqual(await fresh(rollup), [{ all: 0, n: 110n }]);
  assert.deepEqual((await rollup.describe()).ignored, { deletes: 2, resets: 1 });
});

test("the lag and the maintain() of a view of a view take in those above it", async (world) => {
  const { table } = await world.create(ORDERS);
  const view = await table.createView({ name: "v", ...QUERY });
  const top = await view.createView({ name: "top", select: { groups: "count()" } });
  assert.deepEqual([(await top.describe()).view.lag.changes, await top.get({})], [1, null]);
  await fresh(top);
  await table.upsert(orders(5));
  assert.equal((await top.describe()).view.lag.changes, 5);
  assert.deepEqual([await top.maintain(), await top.get({})], [{ done: true }, { groups: 3n }]);
  await table.upsert({ id: 9, g: "g1", n: 2n ** 63n - 1n });
  await failure("invalid", () => top.maintain());
});

test("declaring a view again goes by the columns that its names mean", async (world) => {
  const { table } = await world.create(ORDERS);
  const declare = (column) =>
    table.createView({ name: "v", select: { total: `sum(${column})` }, where: { [column]: { gt: 0 } } });
  const view = await declare("n");
  await table.alter({ renameColumns: { n: "amount" } });
  await view.rescale({ buckets: 2 });
  await declare("n");
  await declare("amount");
  await table.alter({ addColumns: { n: "int64?" } });
  assert.match((await failure("conflict", () => declare("n"))).message, /query cannot be altered/);
  await declare("amount");
});

test("a writer feeds a view whose name it knew as another table's", async (world) => {
  const { table, db } = await world.create(ORDERS, { upkeep: true });
  const other = await world.open();
  await db.createTable({ name: "v", columns: { id: "int32" } });
  for (const id of [1, 2]) {
    await other.db.dropTable("v");
    const view = await other.table.createView({ name: "v", select: { most: "max(id)" } });
    await table.upsert({ id, n: 0 });
    await eventually(async () => (await view.get({}))?.most === id);
  }
});

test("a drain writes each group about once, and one bad group costs a batch one more look", async (world) => {
  const definition = {
    ...ORDERS,
    primaryKey: ["p", "id"],
    columns: { p: "int32", ...ORDERS.columns },
    partitionBy: ["p"],
  };
  const { table, tap } = await world.create(definition, { viewPieceValues: 1024 });
  const view = await table.createView({ name: "v", ...QUERY });
  await table.upsert(orders(12_000, 300).map((row) => ({ ...row, p: 0 })));
  await fresh(view);
  const built = (await view.stats()).bytes;
  await table.dropPartitions({ p: 0 });
  assert.deepEqual(await fresh(view), []);
  assert((await view.stats()).bytes < 2 * built);

  await table.upsert(range(2000).map((id) => ({ p: 1, id, g: String(id).padEnd(5000, "x"), n: 0 })));
  await failure("too_large", () => fresh(view));
  await table.upsert({ p: 1, id: -1, g: "good", n: 0 });
  const calls = await tap.during(() => failure("too_large", () => fresh(view)));
  assert.equal(calls.filter(writes("job")).length, 3);
});
