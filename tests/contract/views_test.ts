// Views: what they hold, how they are read, and what they refuse.
import { assert, contract, equal, failure, feedOf, historyOf, keyed, range, rowsOf, sameItems } from "./harness.ts";

const FRESH = { fresh: true };
const REVENUE = {
  name: "revenue",
  where: { status: { ne: "refunded" } },
  groupBy: ["region"],
  select: { n: "count()", total: "sum(amount)", largest: "max(amount)" },
};
const COUNTS = { name: "counts", groupBy: ["x"], select: { n: "count()" } };

function ordersIn(db) {
  return db.createTable({
    name: "orders",
    columns: { id: "int32", region: "string?", status: "string?", amount: "decimal(10,2)?" },
    primaryKey: ["id"],
    buckets: 2,
  });
}

/** Reads every page, one row at a time. */
async function paged(view, options) {
  const rows = [];
  for (let after = undefined; after !== null;) {
    const page = await view.page({ ...options, limit: 1, after });
    rows.push(...page.rows);
    after = page.next;
  }
  return rows;
}

contract("a view starts from the rows that are there, and follows refunds, moves and deletes", async (db) => {
  const orders = await ordersIn(db);
  await orders.upsert([10, 30].map((amount, at) => ({ id: at + 1, region: "eu", status: "paid", amount })));
  const revenue = await orders.createView(REVENUE);
  equal(await rowsOf(revenue, FRESH), [{ region: "eu", n: 2n, total: "40.00", largest: "30.00" }]);

  await orders.patch({ id: 2, status: "refunded" });
  equal(await rowsOf(revenue, FRESH), [{ region: "eu", n: 1n, total: "10.00", largest: "10.00" }]);

  await orders.patch({ id: 1, region: null });
  const moved = { region: null, n: 1n, total: "10.00", largest: "10.00" };
  equal(await revenue.getMany([{ region: "eu" }, { region: null }], FRESH), [null, moved]);

  await orders.delete({ id: 1 });
  equal(await rowsOf(revenue, FRESH), []);
});

contract("a view with no groups has one row, from which overwrites and dropped partitions are taken", async (db) => {
  const columns = { p: "string", id: "int32", n: "int32" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["p", "id"], partitionBy: ["p"] });
  const select = { rows: "count()", least: "min(n)" };
  const view = await table.createView({ name: "all", select, indexes: { byLeast: ["least"] } });
  const states = [[0n, null], [3n, 1], [2n, 3], [1n, 9]].map(([rows, least]) => ({ rows, least }));
  equal(await view.get({}, FRESH), states[0]);
  await table.upsert([{ p: "a", id: 1, n: 1 }, { p: "a", id: 2, n: 2 }, { p: "b", id: 3, n: 3 }]);
  equal(await view.get({}, FRESH), states[1]);
  await table.load([{ p: "a", id: 2, n: 9 }], { mode: "overwrite" });
  equal(await view.get({}, FRESH), states[2]);
  await table.dropPartitions({ p: "b" });
  equal(await view.getMany([{}, {}], FRESH), [states[3], states[3]]);

  equal((await view.describe()).definition.primaryKey, []);
  for (const options of [{}, { reverse: true }, { orderBy: ["least"] }, { orderBy: [["rows", "desc"]] }]) {
    equal(await paged(view, options), [states[3]]);
  }
  const history = await historyOf(view);
  equal([history[0], history.at(-1)], [["insert", null, states[0]], ["update", states[2], states[3]]]);
  equal(await historyOf(view, { from: "snapshot" }), [["insert", null, states[3]]]);
  equal((await db.atomic().check(view, {}, { least: 9 }).commit()).ok, true);
});

contract("a float sum does not drift, and a distinct count falls only with a value's last row", async (db) => {
  const table = await db.createTable({ name: "t", columns: { id: "int32", x: "float64" }, primaryKey: ["id"] });
  const view = await table.createView({ name: "v", select: { sum: "sum(x)", kinds: "countDistinct(x)" } });
  await table.upsert([{ id: 1, x: 0.5 }, { id: 2, x: 0.5 }, { id: 3, x: 1e20 }]);
  equal(await view.get({}, FRESH), { sum: 1e20, kinds: 2n });
  await table.delete([{ id: 2 }, { id: 3 }]);
  equal(await view.get({}, FRESH), { sum: 0.5, kinds: 1n });
});

contract("a level view equals its query, with every function, a time zone and exact values", async (db) => {
  const columns = { id: "int32", at: "timestamp", big: "int64", ms: "float64?", tag: "bytes" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["id"], buckets: 3 });
  const start = Date.UTC(2024, 2, 30, 12);
  const row = (id, shift) => ({
    id,
    at: start + (id + shift) * 3_600_000,
    big: 2n ** 55n + BigInt(id),
    ms: id % 7 === 0 ? null : (id * 37 + shift) % 50,
    tag: Uint8Array.of(id % 2),
  });
  const query = {
    where: { big: { gt: 2n ** 55n + 1n }, at: { gte: new Date(start) } },
    groupBy: { day: "day(at)", tag: "tag" },
    select: {
      timed: "count(ms)",
      kinds: "countDistinct(ms)",
      sum: "sum(big)",
      mean: "avg(ms)",
      first: "min(at)",
      slowest: "max(ms)",
      p90: "quantile(0.9, ms)",
    },
    timeZone: "Europe/Zurich",
  };
  await table.upsert(range(40, (id) => row(id, 0)));
  const view = await table.createView({ name: "v", ...query });
  equal(await rowsOf(view, FRESH), await table.aggregate(query));
  await table.upsert(range(20, (id) => row(id * 2, 9)));
  await table.delete(range(10, (id) => ({ id: id * 3 })));
  const rows = await rowsOf(view, FRESH);
  equal(rows, await table.aggregate(query));
  equal([...new Set(rows.map(({ day }) => day))], ["2024-03-30", "2024-03-31", "2024-04-01"]);
});

contract("a view's changes have each group's before and after, and none when its values stay", async (db) => {
  const table = await keyed(db);
  const counts = await table.createView(COUNTS);
  const steps = [
    () => table.upsert({ id: 1 }),
    () => table.patch({ id: 1, y: 5 }),
    () => table.upsert({ id: 2 }),
    () => table.delete([{ id: 1 }, { id: 2 }]),
  ];
  const seen = [];
  let from = "earliest";
  for (const step of steps) {
    await step();
    const { changes, cursor } = await feedOf(counts, { from, fresh: true });
    seen.push(changes.map(({ op, before, after }) => [op, before, after]));
    from = cursor;
  }
  const [one, two] = [{ x: null, n: 1n }, { x: null, n: 2n }];
  equal(seen, [[["insert", null, one]], [], [["update", one, two]], [["delete", two, null]]]);
});

contract("null and float keys are looked up, filtered, ordered, paged and indexed", async (db) => {
  const columns = { id: "int32", x: "float64?", s: "string?" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["id"] });
  const keys = [[null, null], [null, ""], [-Infinity, "a"], [-1.5, null], [0, "a"], [2.5, "a"], [NaN, null]];
  const groups = keys.map(([x, s], at) => ({ x, s, n: BigInt(at % 3 + 1) }));
  const rows = groups.flatMap(({ x, s, n }) => range(Number(n), () => ({ x, s })));
  await table.upsert(rows.map((row, id) => ({ id, ...row })));
  const indexes = { byN: ["n"] };
  const view = await table.createView({
    name: "v",
    groupBy: ["x", "s"],
    select: { n: "count()" },
    buckets: 3,
    indexes,
  });

  equal(await view.getMany([...groups, { x: 0, s: null }], FRESH), [...groups, null]);
  equal(await paged(view), groups);
  equal(await paged(view, { reverse: true }), groups.toReversed());
  equal(await rowsOf(view, { where: { x: { isNull: true } } }), groups.slice(0, 2));
  equal(await rowsOf(view, { where: { x: { gt: -2, lt: 1 } } }), groups.slice(3, 5));
  equal(await rowsOf(view, { where: { x: -1.5, s: { isNull: true } } }), [groups[3]]);

  const byCount = groups.toSorted((a, b) => Number(a.n - b.n));
  equal(await view.explain({ orderBy: ["n"] }), { index: "byN", sorts: false });
  equal(await paged(view, { orderBy: [["n", "desc"]] }), byCount.toReversed());
  equal(await paged(view, { orderBy: ["s"] }), [0, 3, 6, 1, 2, 4, 5].map((at) => groups[at]));
  sameItems((await feedOf(view, { from: "snapshot", limit: 2 })).changes.map(({ after }) => after), groups);

  await view.rescale({ buckets: 2 });
  await table.delete({ id: 0 });
  equal(await rowsOf(view, { where: { n: 1 }, fresh: true }), [groups[3], groups[6]]);
  equal(await view.get({ x: null, s: "" }), groups[1]);
});

contract("a fresh read of a view of a view brings both level", async (db) => {
  const table = await keyed(db);
  const counts = await table.createView(COUNTS);
  const sizes = await counts.createView({ name: "sizes", groupBy: ["n"], select: { groups: "count()" } });
  await table.upsert([1, 1, 2, null].map((x, id) => ({ id, x })));
  equal(await rowsOf(sizes, FRESH), [{ n: 1n, groups: 2n }, { n: 2n, groups: 1n }]);
  await table.patch([{ id: 2, x: 1 }, { id: 3, x: 1 }]);
  equal(await rowsOf(sizes, FRESH), [{ n: 4n, groups: 1n }]);

  await failure("conflict", () => db.dropTable("counts"));
  await db.dropTable("sizes");
  await db.dropTable("counts");
  equal("dependents" in await table.describe(), false);
  await db.dropTable("keyed");
});

contract("every read takes fresh, on a view and on a rollup, and it overrides staleMs", async (db, { instance }) => {
  const log = await db.createTable({ name: "log", columns: { x: "int32" } });
  await log.createView(COUNTS);
  await db.createTable({
    name: "rolled",
    columns: { x: "int32", n: "int64" },
    primaryKey: ["x"],
    merge: { engine: "aggregate", functions: { n: "sum" } },
    rollup: { from: "log", select: { x: "x", n: 1 } },
  });
  const reads = {
    get: async (table, fresh, x) => await table.get({ x }, { fresh, staleMs: 60_000 }) === null ? x - 1 : x,
    getMany: async (table, fresh, x) => (await table.getMany([{ x }], { fresh, staleMs: 60_000 }))[0]?.x ?? x - 1,
    scan: async (table, fresh) => (await rowsOf(table, { fresh })).length,
    scanArrow: async (table, fresh) =>
      (await Array.fromAsync(table.scanArrow({ fresh }))).flatMap((batch) => batch.toArray()).length,
    page: async (table, fresh) => (await table.page({ fresh })).rows.length,
    explain: (table, fresh) => table.explain({ fresh }).then(async () => (await rowsOf(table)).length),
    aggregate: async (table, fresh) => (await table.aggregate({ select: { last: "max(x)" }, fresh }))[0].last,
    changes: async (table, fresh) => (await feedOf(table, { fresh })).changes.length,
    stats: async (table, fresh) => (await table.stats({ fresh })).rows,
  };
  const other = await instance();
  let groups = 0;
  for (const [call, groupsSeen] of Object.entries(reads)) {
    groups++;
    await other.table("log").append({ x: groups });
    for (const table of [log.view(COUNTS), db.table("rolled")]) {
      equal([call, table.name, await groupsSeen(table, false, groups)], [call, table.name, groups - 1]);
      // The other instance's work is what a stale read would miss.
      if (call === "getMany") await other.table(table.name).maintain();
      equal([call, table.name, await groupsSeen(table, true, groups)], [call, table.name, groups]);
      await failure("invalid", () => groupsSeen(table, "true", groups));
    }
  }
  equal((await rowsOf(log, FRESH)).length, groups);
  const reason = new Error("gave up");
  const [counts, abandoned] = [log.view(COUNTS), { fresh: true, signal: AbortSignal.abort(reason) }];
  await assert.rejects(counts.get({ x: 1 }, abandoned), reason);
  await assert.rejects(counts.stats(abandoned), reason);
});

contract("describe gives a view's query and lag, a source's dependents, and what a rollup ignored", async (db) => {
  const table = await keyed(db, { merge: { engine: "first_row" }, deletes: "allow" });
  const counts = await table.createView(COUNTS);
  const rolled = await db.createTable({
    name: "rolled",
    columns: { id: "int32" },
    primaryKey: ["id"],
    rollup: { from: "keyed", select: { id: "id" } },
  });
  await db.maintain();
  await table.upsert([{ id: 1, x: 1 }, { id: 2, x: 1 }]);
  const { definition, view } = await counts.describe();
  equal(definition.view, { from: "keyed", groupBy: ["x"], select: { n: "count()" } });
  equal([definition.columns, definition.primaryKey, view.lag.changes], [{ x: "int32?", n: "int64" }, ["x"], 2]);
  equal((await table.describe()).dependents.toSorted(), ["counts", "rolled"]);

  await db.maintain();
  equal((await counts.describe()).view, { lag: { changes: 0, ms: 0 } });
  equal("ignored" in await rolled.describe(), false);
  await table.delete({ id: 1 });
  equal([await rowsOf(counts, FRESH), (await rowsOf(rolled, FRESH)).length], [[{ x: 1, n: 1n }], 2]);
  equal((await rolled.describe()).ignored, { deletes: 1, resets: 0 });
});

contract("the same view can be made again, and its source keeps what it uses", async (db) => {
  const table = await keyed(db);
  const counts = await table.createView(COUNTS);
  await table.upsert({ id: 1, x: 7 });
  await table.createView(COUNTS);
  await db.createTable((await counts.describe()).definition);
  await failure("conflict", () => table.createView({ ...COUNTS, select: { n: "count(y)" } }));
  await failure("conflict", () => table.createView({ ...COUNTS, name: "keyed" }));
  await failure("conflict", () => db.dropTable("keyed"));
  await assert.rejects(table.alter({ dropColumns: ["x"] }), /counts/);

  await table.alter({ dropColumns: ["y"], renameColumns: { x: "kind" } });
  await counts.alter({ renameColumns: { n: "rows" }, addIndexes: { byRows: ["rows"] }, retention: "1h" });
  await table.upsert({ id: 2, kind: 7 });
  equal(await rowsOf(counts, { where: { rows: 2 }, fresh: true }), [{ x: 7, rows: 2n }]);
  await failure("invalid", () => counts.alter({ addColumns: { note: "string?" } }));
  await failure("invalid", () => counts.alter({ dropColumns: ["rows"] }));
});

contract("nothing else writes to a view, though a commit may check it", async (db) => {
  const table = await keyed(db);
  await table.upsert({ id: 1, x: 1 });
  const counts = await table.createView(COUNTS);
  await counts.maintain();
  const row = { x: 2, n: 5 };
  const writes = [
    ...["append", "upsert", "insert", "patch", "delete"].flatMap((op) => [
      () => counts[op](row),
      () => db.atomic()[op](counts, row).commit(),
    ]),
    () => counts.getOrInsert([row]),
    () => counts.import([row]),
    () => counts.load([row]),
    () => counts.load([row], { mode: "overwrite" }),
    () => counts.planBulk({ statistics: [] }),
    () => counts.dropPartitions({}),
  ];
  for (const write of writes) await failure("invalid", write);
  equal(await historyOf(counts), [["insert", null, { x: 1, n: 1n }]]);

  const addWhile = (x, where) => db.atomic().check(counts, { x }, where).insert(table, { id: 2 }).commit();
  equal(await addWhile(1, { n: { gt: 1 } }), { ok: false, step: 0, row: 0 });
  equal((await addWhile(null, null)).ok, true);
});

contract("a view that cannot be is refused, and leaves nothing", async (db) => {
  const table = await keyed(db);
  const mistakes = [
    { groupBy: undefined, select: undefined },
    { groupBy: ["z"] },
    { select: { n: "total(x)" } },
    { select: { x: "count()" } },
    { where: { z: 1 } },
    { timeZone: "Mars/Olympus" },
    { indexes: { byY: ["y"] } },
    { buckets: "postpone" },
    { orderBy: ["n"] },
    { limit: 10 },
    { partitionBy: ["x"] },
    { filter: { x: 1 } },
    { name: "no spaces" },
    { name: undefined },
  ];
  for (const mistake of mistakes) await failure("invalid", () => table.createView({ ...COUNTS, ...mistake }));
  await failure("invalid", () => table.createView());
  const wal = await keyed(db, { name: "wal", changelog: "wal" });
  await failure("invalid", () => wal.createView(COUNTS));
  await assert.rejects(db.table("absent").createView(COUNTS), /absent/);
  await failure("not_found", () => table.view(COUNTS).get({ x: 1 }, FRESH));
  equal([await db.listTables(), "dependents" in await table.describe()], [["keyed", "wal"], false]);
});

contract("a group that cannot be stored fails fresh reads until it is mended, and the others go on", async (db) => {
  const table = await db.createTable({
    name: "t",
    columns: { id: "int32", g: "int32", n: "int64" },
    primaryKey: ["id"],
  });
  const view = await table.createView({ name: "v", groupBy: ["g"], select: { sum: "sum(n)" } });
  const most = 2n ** 63n - 1n;
  await table.upsert([{ id: 1, g: 1, n: most }, { id: 2, g: 1, n: 1 }, { id: 3, g: 2, n: 5 }]);
  const { message } = await failure("invalid", () => view.get({ g: 2 }, FRESH));
  assert.match(message, /sum/);
  assert(message.includes((await view.describe()).view.error));
  equal(await view.get({ g: 2 }), { g: 2, sum: 5n });

  await table.delete({ id: 2 });
  equal(await rowsOf(view, FRESH), [{ g: 1, sum: most }, { g: 2, sum: 5n }]);
  equal("error" in (await view.describe()).view, false);
});
