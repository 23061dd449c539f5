// `createTable(definition, {evolve: true})`, and the handle that it returns.
import { assert, contract, equal, feedOf, range, rowsOf } from "./harness.ts";

const version = (columns, more = {}) => ({
  name: "t",
  columns: { id: "int32", ...columns },
  primaryKey: ["id"],
  ...more,
});
const evolve = (db, definition) => db.createTable(definition, { evolve: true });
const definitionOf = async (table) => (await table.describe()).definition;

const V1 = version({ n: "int32", d: "decimal(4,2)?" });
const V2 = version({ n: "int32?", d: "decimal(4,2)?", a: "string?" }, { indexes: { byA: ["a"] } });
const V3 = version({ n: "int64", d: "decimal(9,2)", b: "date?" }, { indexes: { byN: ["n"] } });
const UNION = { id: "int32", n: "int64?", d: "decimal(9,2)?", a: "string?", b: "date?" };

contract("versions give one table in any order, and at once", async (db, world) => {
  const instances = [db, await world.instance(), await world.instance()];
  const orders = [[V1, V2, V3], [V1, V3, V2], [V2, V1, V3], [V2, V3, V1], [V3, V1, V2], [V3, V2, V1]];
  for (const [nth, order] of [...orders, orders[0]].entries()) {
    const declare = (definition, at) => evolve(instances[at], { ...definition, name: `t${nth}` });
    if (nth === orders.length) await Promise.all(order.map(declare));
    else for (const [at, definition] of order.entries()) await declare(definition, at);
    const { definition: { columns, indexes }, building } = await db.table(`t${nth}`).describe();
    equal([columns, indexes, building], [UNION, { byA: ["a"], byN: ["n"] }, []]);
  }
});

contract("an index that a version adds is built, and an older version then changes nothing", async (db) => {
  const table = await evolve(db, V1);
  await table.upsert([{ id: 1, n: 2 }, { id: 2, n: 1 }]);
  await evolve(db, V3);
  equal(await table.explain({ orderBy: ["n"] }), { index: "byN", sorts: false });
  equal((await rowsOf(table, { orderBy: ["n"] })).map(({ id }) => id), [2, 1]);
  const before = await table.describe();
  await evolve(db, V1);
  equal(await table.describe(), before);
  await assert.rejects(db.createTable(V2), { code: "conflict", message: /evolve/ });
});

contract("a conflict lists every difference, and changes nothing", async (db) => {
  const merge = (n) => ({ engine: "aggregate", functions: { n } });
  const table = await evolve(db, version({ n: "int32", s: "string" }, { merge: merge("sum"), indexes: { i: ["n"] } }));
  const before = await table.describe();
  const other = version({ id: "int64", n: "int64", s: "bytes", must: "int32", may: "int32?" }, {
    merge: merge("max"),
    deletes: "reject",
    retention: "1d",
    indexes: { i: ["s"], j: ["n"] },
  });
  const { code, message, details } = await evolve(db, other).catch((error) => error);
  equal([code, details.reason], ["conflict", "definition_differs"]);
  equal(details.differences, [
    'deletes is "allow" in the table and "reject" in the definition',
    'retention is "7d" in the table and "1d" in the definition, and takes alter to change',
    'column "id", which is in the primary key, is "int32" in the table and "int64" in the definition',
    'the function of column "n" is "sum" in the table and "max" in the definition',
    'column "s" is "string" in the table and "bytes" in the definition',
    'column "must" is new, so it must be "int32?"',
    'index "i" is ["n"] in the table and ["s"] in the definition',
  ]);
  for (const difference of details.differences) assert(message.includes(difference));
  const log = { name: "t", columns: { id: "int32", n: "int32", s: "string", may: "int32?" } };
  await assert.rejects(evolve(db, log), { code: "conflict", message: /primaryKey is \["id"\] in the table and none/ });
  await assert.rejects(evolve(db, version({ n: "int33" })), { code: "invalid" });
  await assert.rejects(evolve(db, version({}, { indexes: { i: ["nope"] } })), { code: "invalid" });
  await assert.rejects(db.createTable(V1, { evolve: "yes" }), { code: "invalid", details: { option: "evolve" } });
  await assert.rejects(db.createTable(V1, { evolv: true }), { code: "invalid", details: { option: "evolv" } });
  equal(await table.describe(), before);
});

contract("a setting may be left out, or be any that the table has had, and is never changed", async (db) => {
  const ttl = { column: "at", after: "30m" };
  const table = await evolve(db, version({ at: "timestamp?" }, { buckets: 2, retention: "1d" }));
  await assert.rejects(evolve(db, version({ at: "timestamp?" }, { ttl })), /ttl is none in the table/);
  await table.alter({ retention: "2d", ttl });
  await table.rescale({ buckets: 3 });
  await table.alter({ retention: "3d", ttl: { ...ttl, after: "1h" } });
  await table.rescale({ buckets: 4 });
  const before = await definitionOf(table);
  const had = [{}, { buckets: 2, retention: "24h" }, { buckets: 3, retention: "2d", ttl }, { buckets: 4 }, before];
  for (const settings of had) await evolve(db, version({ at: "timestamp?" }, settings));
  for (const settings of [{ buckets: 5 }, { retention: "7d" }, { ttl: { ...ttl, archive: true } }]) {
    await assert.rejects(evolve(db, version({ at: "timestamp?" }, settings)), { code: "conflict" });
  }
  equal(await definitionOf(table), before);

  const LOG = { name: "log", columns: { day: "date" }, partitionBy: ["year(day)"] };
  await (await evolve(db, LOG)).alter({ partitionBy: ["month(day)"] });
  const log = await evolve(db, { ...LOG, columns: { day: "date", n: "int32?" } });
  equal((await definitionOf(log)).partitionBy, ["month(day)"]);
  await evolve(db, version({}, { name: "parted", partitionBy: ["id"] }));
  await assert.rejects(evolve(db, version({}, { name: "parted" })), /partitionBy is \["id"\] in the table and \[\]/);
});

const ENGINES = {
  last_row: [{}, {}],
  wal: [{ changelog: "wal" }, { changelog: "wal" }],
  versioned: range(2, () => ({ merge: { engine: "versioned", column: "n" } })),
  groups: [{ n: [] }, { n: ["a"], b: [] }].map((groups) => ({ merge: { engine: "versioned", groups } })),
  aggregate: [{}, { a: "last_value", b: "sum" }].map((functions) => ({ merge: { engine: "aggregate", functions } })),
};

contract("an older version's upsert keeps a newer one's columns, under every engine", async (db, world) => {
  const elsewhere = await world.instance();
  for (const [name, [first, second]] of Object.entries(ENGINES)) {
    const older = await evolve(db, version({ n: "int32", x: "int32?" }, { name, ...first }));
    await older.upsert({ id: 1, n: 1 });
    const newer = await evolve(
      elsewhere,
      version({ n: "int32", x: "int32?", a: "string?", b: "int32?" }, { name, ...second }),
    );
    equal((await definitionOf(newer)).merge, second.merge ?? { engine: "last_row" });
    await newer.upsert({ id: 1, n: 2, a: "kept", b: 7 });
    await older.upsert([{ id: 1, n: 3, x: 1 }, { id: 2, n: 3 }]);
    // A row that was read has the newer columns too, perhaps as they no longer are.
    await older.upsert({ ...await older.get({ id: 1 }), n: 4, a: "stale" });
    const rows = [{ id: 1, n: 4, x: 1, a: "kept", b: 7 }, { id: 2, n: 3, x: null, a: null, b: null }];
    equal(await rowsOf(newer), rows, name);
    await newer.upsert({ id: 1, n: 5 });
    equal((await newer.get({ id: 1 })).a, null, name);
  }
});

contract("so do its atomic steps, imports, loads and bulk writes, and no other handle's", async (db) => {
  const older = await evolve(db, version({ n: "int32" }));
  const newer = await evolve(db, version({ n: "int32", a: "string?" }));
  await newer.upsert(range(3, (id) => ({ id, n: 0, a: "kept" })));
  const writes = [
    (row) => db.atomic().upsert(older, { ...row, id: 0 }).upsert(older, row).commit(),
    (row) => older.upsert(row, { if: { a: "kept" }, idempotencyKey: "once" }),
    (row) => older.import([row]),
    (row) => older.import([row], { idempotencyKey: "job", onReject: assert.fail }),
    (row) => older.load([row]),
    async (row) => {
      const plan = await older.planBulk({ mode: "append", statistics: await older.bulkStatistics([row]) });
      const writer = older.bulkWriter(plan);
      await writer.write(row);
      await older.commitBulk(plan, [await writer.prepareCommit()]);
    },
  ];
  for (const [nth, write] of writes.entries()) {
    await write({ id: 1, n: nth + 1 });
    equal(await newer.get({ id: 1 }), { id: 1, n: nth + 1, a: "kept" });
  }
  await db.atomic().upsert(older, { id: 0, n: 9 }).upsert(newer, { id: 1, n: 9 }).upsert("t", { id: 2, n: 9 }).commit();
  equal((await rowsOf(newer)).map(({ a }) => a), ["kept", null, null]);
});

contract("a definition whose names no URL could hold keeps the others too", async (db) => {
  const columns = Object.fromEntries(range(300, (n) => [`größe, Nummer ${n}`, "int32?"]));
  const older = await evolve(db, version(columns));
  const all = (value) => Object.fromEntries(Object.keys(columns).map((name) => [name, value]));
  await (await evolve(db, version({ ...columns, a: "string?" }))).upsert({ id: 1, ...all(1), a: "kept" });
  await older.upsert({ id: 1 });
  equal(await older.get({ id: 1 }), { id: 1, ...all(null), a: "kept" });
});

contract("a version that lacks a required column may change rows, and not add them", async (db) => {
  await (await evolve(db, version({ n: "int32", must: "string" }))).upsert({ id: 1, n: 1, must: "kept" });
  const older = await evolve(db, version({ n: "int32" }));
  await older.upsert({ id: 1, n: 2 });
  await assert.rejects(older.upsert({ id: 2, n: 2 }), { code: "invalid", details: { row: 0, column: "must" } });
  equal(await rowsOf(older), [{ id: 1, n: 2, must: "kept" }]);
});

contract("an older version goes on reading its int32 as a number", async (db) => {
  const older = await evolve(db, version({ n: "int32" }));
  const query = { groupBy: { n: "n", tens: "truncate(10, n)" }, select: { most: "max( n )", all: "sum(n)" } };
  const view = await older.createView({ name: "view", ...query });
  const newer = await evolve(db, version({ n: "int64" }));
  const row = { id: 1, n: 2 ** 40 };
  equal((await older.upsert(row, { returning: true })).returned, [row]);
  const { results } = await db.atomic().patch(older, row, { returning: true }).patch(newer, row, { returning: true })
    .commit();
  equal(results.map(({ returned }) => returned[0].n), [2 ** 40, 2n ** 40n]);
  equal([await older.get(row), await older.getMany([row, { id: 9 }])], [row, [row, null]]);
  equal([await older.getOrInsert([row]), await rowsOf(older), (await older.page()).rows], [[row], [row], [row]]);
  const { before, after } = (await feedOf(older)).changes.at(-1);
  equal([before, after], [row, row]);
  for await (const page of older.changes({ consumer: "acks" })) await page.ack();
  for await (const rows of older.watch()) {
    equal(rows, [row]);
    break;
  }
  const stop = new AbortController();
  await older.consume({ group: "g", signal: stop.signal, attempts: 1 }, (change) => {
    equal(change.after, row);
    stop.abort();
  });
  const groups = [{ n: 2 ** 40, tens: 2 ** 40 - 6, most: 2 ** 40, all: 2n ** 40n }];
  equal([await older.aggregate(query), await rowsOf(view, { fresh: true })], [groups, groups]);

  await newer.upsert({ id: 1, n: 2n ** 53n + 1n });
  equal((await older.get(row)).n, 2n ** 53n + 1n);
});

contract("a view gains indexes and a rollup columns, and neither takes another query", async (db) => {
  const source = await evolve(db, { name: "log", columns: { k: "string", n: "int32" } });
  const VIEW = { name: "view", view: { from: "log", groupBy: ["k"], select: { most: "max(n)" } } };
  const rollup = (columns, select = {}) => ({
    name: "rollup",
    columns: { k: "string", n: "int32", ...columns },
    primaryKey: ["k"],
    rollup: { from: "log", where: { n: { gt: 5 } }, select: { k: "k", n: "n", ...select } },
  });
  for (const definition of [VIEW, rollup({})]) await evolve(db, definition);
  const WIDER = { name: "log", columns: { k: "string", n: "int64" } };
  const indexed = { ...VIEW, indexes: { byMost: ["most"] } };
  for (const definition of [WIDER, rollup({ n: "int64", note: "string?" }), indexed, VIEW, rollup({})]) {
    await evolve(db, definition);
  }
  await source.append({ k: "a", n: 2 ** 40 });
  equal(await rowsOf(db.table("rollup"), { fresh: true }), [{ k: "a", n: 2n ** 40n, note: null }]);
  equal(await rowsOf(db.table("view"), { fresh: true, orderBy: ["most"] }), [{ k: "a", most: 2n ** 40n }]);

  await db.createTable(rollup({}));
  const TOTAL = { name: "total", view: { from: "log", select: { rows: "count()" } } };
  await evolve(db, TOTAL);
  equal((await definitionOf(await evolve(db, { ...TOTAL, indexes: { i: ["rows"] } }))).indexes, { i: ["rows"] });

  const others = [
    [{ ...VIEW, view: { ...VIEW.view, select: { most: "min(n)" } } }, /view is .*max\(n\).*min\(n\)/],
    [rollup({ one: "int32?" }, { one: 1 }), /select cannot be added to/],
    [rollup({}, { n: 1 }), /select of column "n" is "n" in the table and 1/],
    [{ ...VIEW, name: "log" }, /view is none in the table/],
    [{ ...rollup({ n: "int64" }), name: "view" }, /view is .* and none in the definition/],
  ];
  for (const [definition, message] of others) {
    await assert.rejects(evolve(db, definition), { code: "conflict", message });
  }
});

contract("versions that widen a rollup and its source start in any order", async (db) => {
  for (const [nth, order] of ["s1 r1 s2 r2", "s2 r2 s1 r1", "s2 s1 r1 r2"].entries()) {
    const [from, name] = [`s${nth}`, `r${nth}`];
    const source = (n) => ({ name: from, columns: { k: "string", n } });
    const rollup = (n, exact) => ({
      name,
      columns: { k: "string", n, exact },
      primaryKey: ["k"],
      rollup: { from, select: { k: "k", n: "n", exact: "n" } },
    });
    const [r1, r2] = [rollup("int32", "decimal(11,1)?"), rollup("int64", "decimal(20,1)?")];
    const definitions = { s1: source("int32"), s2: source("int64"), r1, r2 };
    for (const step of order.split(" ")) await evolve(db, definitions[step]);
    await db.table(from).append({ k: "a", n: 2 ** 40 });
    equal(await rowsOf(db.table(name), { fresh: true }), [{ k: "a", n: 2n ** 40n, exact: "1099511627776.0" }]);
  }
});

contract("createView evolves a view, whose handle reads as its source's does", async (db) => {
  const older = await evolve(db, V1);
  const query = { name: "v", groupBy: ["id"], select: { most: "max(n)" } };
  await older.createView(query);
  const indexed = { ...query, indexes: { byMost: ["most"] } };
  await assert.rejects(older.createView(indexed), { code: "conflict" });
  await assert.rejects(older.createView({ ...query, evolve: 1 }), { code: "invalid", details: { option: "evolve" } });
  const view = await older.createView({ ...indexed, evolve: true });
  await older.createView({ ...query, evolve: true });
  await evolve(db, V3);
  await older.upsert({ id: 1, n: 2 });
  equal(await rowsOf(view, { fresh: true, orderBy: ["most"] }), [{ id: 1, most: 2 }]);
});

contract("a handle declares the columns that it adds and renames itself", async (db) => {
  const table = await evolve(db, version({ a: "int32" }));
  await (await evolve(db, version({ a: "int32", b: "int32?" }))).upsert({ id: 1, a: 1, b: 1 });
  await table.alter({ renameColumns: { id: "key", a: "b", b: "a" }, addColumns: { c: "int32?" } });
  await table.upsert({ key: 1, b: 2, c: 2 });
  await db.atomic().upsert(table, { key: 1, b: 3, c: 3 }).commit();
  equal(await rowsOf(table), [{ key: 1, b: 3, a: 1, c: 3 }]);
});

contract("createTable passes over the keys that map and forEach give it", async (db) => {
  const created = [];
  const create = (...given) => created.push(db.createTable(...given));
  [V1].map(create);
  new Set([V1]).forEach(create);
  new Map([["t", V1], [{ evolve: 1 }, V1]]).forEach(create);
  equal((await Promise.all(created)).map(({ name }) => name), ["t", "t", "t", "t"]);
});
