// Indexes, order, `reverse`, `prefix` and `explain`.
import { backUp } from "../backup/support.ts";
import { Tap, writes } from "../engine/tap.ts";
import { assert, columnOf, contract, equal, failure, HOUR, keyed, numbers, range, rowsOf } from "./harness.ts";

const ORDERS = {
  name: "orders",
  columns: { id: "int32", customer: "string?", total: "int32?" },
  primaryKey: ["id"],
  buckets: 3,
};
const BY_TOTAL = { byTotal: ["total"] };
const LARGEST_FIRST = [["total", "desc"]];
const NO_INDEX = { index: null, sorts: false };
const SORTED = { index: null, sorts: true };

function by(index) {
  return { index, sorts: false };
}

function idsOf(table, options) {
  return columnOf(table, "id", options);
}

async function pagedIds(table, options, after?) {
  const ids = [];
  do {
    const page = await table.page({ ...options, after });
    ids.push(...page.rows.map(({ id }) => id));
    assert(ids.length < 1000, "the pages never end");
    after = page.next;
  } while (after !== null);
  return ids;
}

async function refused(pattern, action, code = "invalid") {
  assert.match((await failure(code, action)).message, pattern);
}

// Indexes

contract("an index follows every kind of write, flushes, a rescale and a rename", async (db, world) => {
  const table = await db.createTable({ ...ORDERS, indexes: { byCustomer: ["customer", "total"] } });
  const other = (await world.instance()).table("orders");
  let query = { where: { customer: "ada" }, orderBy: LARGEST_FIRST };
  const expect = async (ids) => {
    for (const reader of [table, other]) equal(await idsOf(reader, query), ids);
    equal(await other.explain(query), by("byCustomer"));
  };
  await table.upsert(range(6, (id) => ({ id, customer: "ada", total: 10 * id })));
  await expect([5, 4, 3, 2, 1, 0]);
  await table.maintain();
  await table.patch([{ id: 0, total: 99 }, { id: 1, customer: "lin" }]);
  await table.delete({ id: 2 }, { columns: ["total"] });
  await table.delete({ id: 3 });
  await expect([0, 5, 4, 2]);
  await table.rescale({ buckets: 5 });
  await expect([0, 5, 4, 2]);

  await table.patch([{ id: 4, total: 100 }, { id: 5, total: 100 }], { if: { total: 40 } });
  await db.atomic().insert(table, { id: 6, customer: "ada", total: 60 }).delete(table, { id: 0 }).commit();
  await db.atomic().delete(table, { id: 4 }).check(table, { id: 0 }, {}).commit();
  await expect([4, 6, 5, 2]);
  await table.load([{ id: 5, customer: "ada", total: 70 }, { id: 7, customer: "ada", total: 1 }]);
  await table.alter({ renameColumns: { customer: "buyer" } });
  query = { ...query, where: { buyer: "ada" } };
  await expect([4, 5, 6, 7, 2]);
  await table.load([{ id: 8, buyer: "ada" }, { id: 4, buyer: "lin" }], { mode: "overwrite" });
  await expect([8]);
  equal((await table.describe()).definition.indexes, { byCustomer: ["buyer", "total"] });
});

contract("indexes are added and dropped, and a scan's pages outlast both", async (db) => {
  const table = await db.createTable(ORDERS);
  await table.upsert(range(9, (id) => ({ id, total: -id })));
  await table.maintain();
  const query = { orderBy: ["total"], limit: 3 };
  equal(["building" in await table.describe(), await table.explain(query)], [false, SORTED]);
  const first = await table.page(query);

  await table.alter({ addIndexes: BY_TOTAL });
  await table.maintain();
  const { definition, building } = await table.describe();
  equal([definition.indexes, building, await table.explain(query)], [BY_TOTAL, [], by("byTotal")]);
  const second = await table.page({ ...query, after: first.next });
  const inIndexOrder = { where: { total: { lt: 0 } }, limit: 3 };
  const unasked = await table.page(inIndexOrder);

  const dropped = await table.alter({ dropIndexes: ["byTotal"] });
  equal(["building" in dropped, "indexes" in dropped.definition, await table.explain(query)], [false, false, SORTED]);
  const third = await table.page({ ...query, after: second.next });
  equal([first, second, third].map(({ rows }) => rows.map(({ id }) => id)), [[8, 7, 6], [5, 4, 3], [2, 1, 0]]);
  equal([third.next, await pagedIds(table, inIndexOrder, unasked.next)], [null, [5, 4, 3, 2, 1]]);
});

contract("one alter gives an index's name to other columns, or drops it with its column", async (db) => {
  const table = await keyed(db, { indexes: { best: ["x"] } });
  await table.upsert(range(3, (id) => ({ id, x: id, y: -id })));
  await table.maintain();
  await table.alter({ dropIndexes: ["best"], dropColumns: ["x"], addIndexes: { best: ["y"] } });
  await table.alter({ addColumns: { x: "int32?" }, addIndexes: { byNew: ["x"] } });
  await table.maintain();
  const unset = { where: { x: { isNull: true } } };
  equal([await idsOf(table, { orderBy: ["y"] }), await table.explain({ orderBy: ["y"] })], [[2, 1, 0], by("best")]);
  equal([await idsOf(table, unset), await table.explain(unset)], [[0, 1, 2], by("byNew")]);
});

contract("explain names the key, the best index, or a sort", async (db) => {
  const table = await db.createTable({ ...ORDERS, indexes: { byCustomer: ["customer", "total"], ...BY_TOTAL } });
  const cases = [
    [undefined, NO_INDEX],
    [{ orderBy: [["id", "desc"]] }, NO_INDEX],
    [{ where: { id: 1, customer: "ada" } }, NO_INDEX],
    [{ where: { total: { ne: 1 } } }, NO_INDEX],
    [{ where: { total: { gt: 1 } } }, by("byTotal")],
    [{ where: { customer: { prefix: "a" } } }, by("byCustomer")],
    [{ where: { customer: "ada", total: 1 } }, by("byCustomer")],
    [{ orderBy: LARGEST_FIRST, reverse: true }, by("byTotal")],
    [{ where: { total: 1 }, orderBy: ["customer"], limit: 5 }, { index: "byTotal", sorts: true }],
    [{ orderBy: ["customer", ["total", "desc"]] }, SORTED],
  ];
  for (const [options, expected] of cases) equal([options, await table.explain(options)], [options, expected]);
  equal(await (await numbers(db)).explain({ orderBy: ["n"] }), SORTED);
  await failure("not_found", () => db.table("missing").explain());
});

contract("createTable finds a table with the indexes that it had at first or has now", async (db) => {
  const indexes = { byTotal: ["total"], byBoth: ["customer", "total"] };
  const create = (indexes) => db.createTable({ ...ORDERS, indexes });
  const table = await create(indexes);
  await create({ byBoth: indexes.byBoth, byTotal: indexes.byTotal });
  const others = [undefined, {}, BY_TOTAL, { ...indexes, byBoth: ["total", "customer"] }, { ...indexes, more: ["id"] }];
  for (const other of others) await failure("conflict", () => create(other));
  await table.alter({ dropIndexes: ["byBoth"] });
  for (const same of [indexes, BY_TOTAL]) await create(same);
  equal((await table.describe()).definition.indexes, BY_TOTAL);

  await keyed(db, { indexes: {} });
  await keyed(db);
  await failure("conflict", () => keyed(db, { indexes: { byX: ["x"] } }));
});

contract("a rollup has indexes, and its where takes prefix", async (db) => {
  const hits = await db.createTable({ name: "hits", columns: { path: "string" } });
  const pages = await db.createTable({
    name: "pages",
    columns: { id: "string", total: "int32" },
    primaryKey: ["id"],
    merge: { engine: "aggregate", functions: { total: "sum" } },
    rollup: { from: "hits", select: { id: "path", total: 1 }, where: { path: { prefix: "/d/" } } },
    indexes: BY_TOTAL,
  });
  const ranksAfter = async (...paths) => {
    await hits.append(paths.map((path) => ({ path })));
    await pages.maintain();
    return idsOf(pages, { orderBy: LARGEST_FIRST });
  };
  equal(await ranksAfter("/d/a", "/d", "/d/b", "/d0", "/d/a"), ["/d/a", "/d/b"]);
  equal(await ranksAfter("/d/b", "/d/b"), ["/d/b", "/d/a"]);
  await pages.alter({ dropIndexes: ["byTotal"], addIndexes: { again: ["total"] } });
  equal(await ranksAfter("/d/c"), ["/d/b", "/d/a", "/d/c"]);
  equal(await pages.explain({ orderBy: LARGEST_FIRST }), by("again"));
});

contract("a lake table has indexes, and a log's order takes in the rows that only the lake has", async (_, world) => {
  const db = await world.instance({ lake: await world.folder() });
  const table = await db.createTable({ ...ORDERS, lake: true, retention: "1s", indexes: BY_TOTAL });
  const log = await numbers(db, { lake: true, retention: "1s" });
  await table.upsert(range(4, (id) => ({ id, total: -id })));
  await log.append([{ n: 3 }, { n: 1 }]);
  await db.maintain();
  world.advance(2 * HOUR);
  await db.maintain();
  equal((await log.stats()).rows, 0);
  await table.patch({ id: 3, total: 1 });
  await log.append({ n: 2 });
  equal(await idsOf(table, { orderBy: LARGEST_FIRST }), [3, 0, 1, 2]);
  equal(await columnOf(log, "n", { orderBy: ["n"], limit: 5 }), [1, 2, 3]);
  equal(await columnOf(log, "n", { reverse: true }), [2, 1, 3]);
});

contract("a backup has the indexes, whether they are being built or in use", async (_, world) => {
  using kv = await Deno.openKv(":memory:");
  const tap = new Tap(kv);
  await using db = await world.instance({ kv: tap.kv });
  const table = await db.createTable(ORDERS);
  await table.upsert(range(8, (id) => ({ id, total: id })));
  await table.maintain();

  // The alter's time for building runs out in its first step.
  const firstStep = tap.hold(writes("manifest"));
  const altered = table.alter({ addIndexes: BY_TOTAL });
  await firstStep.reached;
  world.advance(HOUR);
  firstStep.release();
  equal((await altered).building, ["byTotal"]);
  await table.patch({ id: 0, total: 9 });
  await table.delete({ id: 4 });
  const query = { orderBy: LARGEST_FIRST };
  const ids = [0, 7, 6, 5, 3, 2, 1];
  equal([await table.explain(query), await idsOf(table, { ...query, limit: 9 })], [SORTED, ids]);
  await refused(/wait for "byTotal" to be built/, () => rowsOf(table, query));

  for (const building of [["byTotal"], []]) {
    const target = await world.elsewhere();
    await target.restore(await backUp(db));
    const copy = target.table("orders");
    equal((await copy.describe()).building, building);
    await copy.patch({ id: 7, total: null });
    await target.maintain();
    equal([await copy.explain(query), await idsOf(copy, query)], [by("byTotal"), [0, 6, 5, 3, 2, 1, 7]]);
    await table.maintain();
    equal(await idsOf(table, query), ids);
  }
});

// Order

contract("pages have no gap or repeat among ties, which go the way of the last entry", async (db) => {
  const rows = range(20, (id) => ({ id, customer: id % 2 ? "odd" : "even", total: Math.floor(id / 7) }));
  const [evens, odds] = [range(10, (n) => 2 * n), range(10, (n) => 2 * n + 1)];
  for (const [name, indexes] of [["indexed", BY_TOTAL], ["plain", {}]]) {
    const table = await db.createTable({ ...ORDERS, name, indexes });
    await table.upsert(rows);
    equal(await pagedIds(table, { orderBy: LARGEST_FIRST, limit: 3 }), range(20).reverse());
    equal(await pagedIds(table, { orderBy: LARGEST_FIRST, reverse: true, limit: 7, columns: ["id"] }), range(20));
    equal(await pagedIds(table, { orderBy: [["customer", "desc"], "total"], limit: 6 }), [...odds, ...evens]);
    equal(await pagedIds(table, { reverse: true, limit: 10 }), range(20).reverse());
  }
});

/** Each type's values, lowest first. Those in an inner list are equal. */
const ASCENDING = {
  boolean: [false, true],
  int32: [-(2 ** 31), -256, -1, 0, 1, 255, 256, 2 ** 31 - 1],
  int64: [-(2n ** 63n), -(2n ** 53n) - 1n, -(2n ** 53n), 0n, 2n ** 53n, 2n ** 53n + 1n, 2n ** 63n - 1n],
  float32: [-Infinity, -1.5, [0, -0], 2 ** -149, 1.5, Infinity, NaN],
  float64: [-Infinity, -Number.MAX_VALUE, -5e-324, [0, -0], 5e-324, 0.1, Infinity, NaN],
  "decimal(38,2)": [`-${"9".repeat(36)}.99`, "-10", "-9.99", ["0", "-0.00"], "0.01", "9.99", "10", "9".repeat(36)],
  string: ["", "\0", "Z", "a", "a\0", "a\x01", "é", "\uffff", "😀", "\u{10ffff}"],
  bytes: [[], [0], [0, 0], [0, 255], [1], [127], [128], [255], [255, 0]].map((bytes) => new Uint8Array(bytes)),
  date: ["0001-01-01", "1969-12-31", "1970-01-01", "2024-02-29", "9999-12-31"],
  timestamp: [
    "0001-01-01",
    "1969-12-31T23:59:59.999999Z",
    0,
    "9999-12-31T23:59:59.999998Z",
    "9999-12-31T23:59:59.999999Z",
  ],
};

contract("every type has one order, by an index and by a sort, both ways and in pages", async (db) => {
  const ROWS = 22;
  const columns = Object.entries(ASCENDING).map(([type, ascending], nth) => {
    const values = [null, ...ascending].flatMap((same, rank) => [same].flat().map((value) => ({ value, rank })));
    // Every value comes twice or more, and against the order of the keys.
    return { name: `c${nth}`, type, cells: range(ROWS, (id) => values[(ROWS - id) % values.length]) };
  });
  const each = (make) => Object.fromEntries(columns.map((column) => [column.name, make(column)]));
  const rows = range(ROWS, (id) => ({ id, ...each(({ cells }) => cells[id].value) }));

  for (const isIndexed of [true, false]) {
    const table = await keyed(db, {
      name: isIndexed ? "indexed" : "plain",
      columns: { id: "int32", ...each(({ type }) => `${type}?`) },
      partitionBy: ["bucket(2, id)"],
      buckets: 2,
      indexes: isIndexed ? each(({ name }) => [name]) : {},
    });
    await table.upsert(rows.slice(0, ROWS / 2));
    await table.maintain();
    await table.upsert(rows.slice(ROWS / 2));
    for (const { name, type, cells } of columns) {
      const ids = range(ROWS).sort((a, b) => cells[a].rank - cells[b].rank || a - b);
      equal(await table.explain({ orderBy: [name] }), isIndexed ? by(name) : SORTED);
      for (const [direction, expected] of [["asc", ids], ["desc", ids.toReversed()]]) {
        const query = { orderBy: [[name, direction]], columns: ["id"], limit: 3 };
        equal(await pagedIds(table, query), expected, `${table.name}: ${type} ${direction}`);
      }
      if (!isIndexed) continue;
      for (const { value, rank } of new Set(cells)) {
        const where = { [name]: value === null ? { isNull: true } : { gte: value } };
        const expected = ids.filter((id) => value === null ? cells[id].rank === 0 : cells[id].rank >= rank);
        equal(await idsOf(table, { where }), expected, `${type} from ${Deno.inspect(value)}`);
      }
    }
  }
});

contract("a log is read backward, and sorted with a limit", async (db) => {
  const log = await numbers(db, { columns: { id: "int32", n: "int32" } });
  for (const first of [0, 3, 6]) await log.append(range(3, (n) => ({ id: first + n, n })));
  equal(await idsOf(log, { reverse: true, limit: 4 }), [8, 7, 6, 5]);
  equal(await pagedIds(log, { reverse: true, where: { n: { ne: 1 } }, limit: 4 }), [8, 6, 5, 3, 2, 0]);
  equal(await pagedIds(log, { orderBy: [["n", "desc"]], limit: 2 }), [8, 5, 2, 7, 4, 1, 6, 3, 0]);
});

contract("scanArrow gives its batches in order", async (db) => {
  const table = await db.createTable({ ...ORDERS, indexes: BY_TOTAL });
  await table.upsert(range(5, (id) => ({ id, customer: "edcba"[id], total: (3 * id) % 5 })));
  const arrowIds = async (options) => {
    const batches = await Array.fromAsync(table.scanArrow({ ...options, columns: ["id"] }));
    return batches.flatMap((batch) => batch.toArray().map((row) => row.toJSON()));
  };
  equal(await arrowIds({ orderBy: LARGEST_FIRST }), [3, 1, 4, 2, 0].map((id) => ({ id })));
  equal(await arrowIds({ orderBy: ["customer"], limit: 2 }), [{ id: 4 }, { id: 3 }]);
  equal(await arrowIds({ orderBy: ["customer"], reverse: true, limit: 2 }), [{ id: 0 }, { id: 1 }]);
});

// Prefixes

contract("a prefix is exact, on a key, an index, another column and a log", async (db) => {
  const texts = [
    "",
    "A",
    "a",
    "a\0",
    "a%",
    "a%b",
    "a_",
    "ab",
    "a\u{10ffff}",
    "a\u{10ffff}b",
    "b",
    "\ud7ff",
    "\ue000",
    "😀",
  ];
  const rows = texts.map((text) => ({ key: text, indexed: text, other: text }));
  const columns = { key: "string", indexed: "string?", other: "string?" };
  const table = await keyed(db, { columns, primaryKey: ["key"], buckets: 2, indexes: { byText: ["indexed"] } });
  const log = await numbers(db, { columns });
  await table.upsert(rows);
  await log.append([...rows, { key: "null" }]);
  for (const prefix of ["", "a", "a\0", "a%", "a_", "a\u{10ffff}", "abc", "\ud7ff", "😀", "\u{10ffff}"]) {
    const expected = texts.filter((text) => text.startsWith(prefix));
    for (const [source, column] of [[table, "key"], [table, "indexed"], [table, "other"], [log, "other"]]) {
      equal(await columnOf(source, "key", { where: { [column]: { prefix } } }), expected, `${column}: ${prefix}`);
    }
  }
  const where = { indexed: { prefix: "a", gt: "a%", ne: "a_", lte: "ab" } };
  equal(await columnOf(table, "key", { where, reverse: true }), ["ab", "a%b"]);
});

contract("prefix serves in if, in a check, and to pick partitions", async (db) => {
  const table = await keyed(db, {
    columns: { region: "string", id: "int32", x: "int32?" },
    primaryKey: ["region", "id"],
    partitionBy: ["region"],
  });
  const keys = ["eu-north", "eu-west", "eu", "us-west"].map((region) => ({ region, id: 1 }));
  const inEurope = { region: { prefix: "eu-" } };
  await table.upsert(keys);
  equal((await table.patch(keys.map((key) => ({ ...key, x: 1 })), { if: inEurope })).unchanged, [2, 3]);
  equal((await db.atomic().check(table, keys.slice(0, 2), inEurope).commit()).ok, true);
  equal(await db.atomic().check(table, keys, inEurope).commit(), { ok: false, step: 0, row: 2 });

  const regions = (partitions) => partitions.map(({ values }) => values.region).sort();
  equal(regions(await table.rescale({ buckets: 2, where: inEurope })), ["eu-north", "eu-west"]);
  equal(regions(await table.dropPartitions({ region: { prefix: "eu-w" } })), ["eu-west"]);
  equal(regions(await table.partitions()), ["eu", "eu-north", "us-west"]);
});

contract("a prefix finds its rows in partitions of truncated and hashed text", async (db) => {
  const texts = ["a", "ab", "abc", "abd", "ac", "b"];
  for (const [name, field] of [["cut", "truncate(2, id)"], ["hashed", "bucket(3, id)"]]) {
    const log = await numbers(db, { name, columns: { id: "string" }, partitionBy: [field] });
    await log.append(texts.map((id) => ({ id })));
    for (const prefix of ["", "a", "ab", "abc"]) {
      equal((await idsOf(log, { where: { id: { prefix } } })).sort(), texts.filter((text) => text.startsWith(prefix)));
    }
  }
});

// Refusals

contract("an index that cannot be is refused with its cause, by createTable and by alter", async (db) => {
  const definition = { ...ORDERS, columns: { ...ORDERS.columns, notes: "json?" } };
  const many = (count) => Object.fromEntries(range(count, (n) => [`i${n}`, ["total"]]));
  const cases = [
    [{}, { byNotes: ["total", "notes"] }, /byNotes.*"notes".*json/],
    [{ primaryKey: undefined }, BY_TOTAL, /this is a log/],
    [{ changelog: "wal" }, BY_TOTAL, /changelog: "wal"/],
    [{}, many(17), /17 indexes, and the limit is 16/, "too_large"],
    [{}, { "by total": ["total"] }, /"by total" cannot name an index/],
    [{}, { "": ["total"] }, /"" cannot name an index/],
    [{}, { ["i".repeat(129)]: ["total"] }, /cannot name an index/],
    [{}, { twice: ["total", "total"] }, /twice.*"total"/],
    [{}, { typo: ["totl"] }, /typo.*"totl"/],
    [{}, { none: [] }, /none.*Name a column/],
    [{}, { bare: "total" }, /bare.*list of columns/],
    [{}, { down: LARGEST_FIRST }, /down.*column's name/],
    [{}, [["total"]], /a name and its columns/],
  ];
  for (const [more, indexes, cause, code] of cases) {
    await refused(cause, () => db.createTable({ ...definition, ...more, indexes }), code);
    const table = await db.createTable({ ...definition, ...more });
    const before = await table.describe();
    await refused(cause, () => table.alter({ addColumns: { extra: "int32?" }, addIndexes: indexes }), code);
    equal(await table.describe(), before);
    await db.dropTable("orders");
  }

  const full = await db.createTable({ ...definition, indexes: many(16) });
  await refused(/17 indexes/, () => full.alter({ addIndexes: BY_TOTAL }), "too_large");
  await refused(/"i0", which the table has already/, () => full.alter({ dropIndexes: ["i1"], addIndexes: many(1) }));
  await refused(/"byTotal", which is not an index.*"i0"/, () => full.alter({ dropIndexes: ["i1", "byTotal"] }));
  await refused(/"total".*the index "i0"/, () => full.alter({ dropColumns: ["total"] }));
  equal((await full.describe()).definition.indexes, many(16));
});

contract("an index may have a name that every object has", async (db) => {
  const table = await keyed(db, { indexes: { constructor: ["x"] } });
  await table.alter({ addIndexes: { toString: ["y"] } });
  await table.maintain();
  equal(await table.explain({ orderBy: ["x"] }), by("constructor"));
  equal(await table.explain({ orderBy: ["y"] }), by("toString"));
  await refused(/__proto__/, () => table.alter({ addIndexes: JSON.parse('{"__proto__": ["x", "y"]}') }));
});

contract("a bad order, reverse or prefix is refused with its cause", async (db) => {
  const table = await db.createTable({ ...ORDERS, columns: { ...ORDERS.columns, notes: "json?" } });
  const cases = [
    [{ orderBy: ["totl"] }, /"totl": there is no such column.*"total"/],
    [{ orderBy: ["notes"] }, /"notes": a json column has no order/],
    [{ orderBy: ["total", ["total", "desc"]] }, /"total" twice/],
    [{ orderBy: ["total", "desc"] }, /\[\["total", "desc"\], "id"\]/],
    [{ orderBy: "total" }, /ive a list/],
    [{ orderBy: { total: "desc" } }, /ive a list/],
    [{ orderBy: [["total", "DESC"]] }, /"asc" \| "desc"/],
    [{ orderBy: [["total"]] }, /"asc" \| "desc"/],
    [{ orderBy: [1] }, /"asc" \| "desc"/],
    [{ reverse: "true" }, /reverse/],
    [{ reverse: 1 }, /reverse/],
    [{ where: { total: { prefix: "1" } } }, /prefix is for strings, not for int32/],
    [{ where: { notes: { prefix: "1" } } }, /json/],
    [{ where: { customer: { prefix: null } } }, /"customer"/],
    [{ where: { customer: { prefix: ["a"] } } }, /"customer"/],
    [{ where: { customer: { prefix: "\ud83d" } } }, /"customer"/],
  ];
  for (const [options, cause] of cases) {
    for (const call of ["page", "explain"]) await refused(cause, () => table[call](options));
  }
});

contract("an order that no key or index gives needs a limit of at most 10,000", async (db) => {
  const table = await db.createTable(ORDERS);
  await table.upsert([5, 9, 7].map((total, id) => ({ id, total })));
  const query = { orderBy: LARGEST_FIRST };
  const mend = /limit of at most 10,000.*or add an index/;
  await refused(mend, () => rowsOf(table, query));
  await refused(mend, () => Array.fromAsync(table.scanArrow(query)));
  await refused(mend, () => table.page({ ...query, limit: 10_001 }));
  const log = await numbers(db);
  await refused(/limit of at most 10,000 and page with after\.$/, () => rowsOf(log, { orderBy: ["n"] }));
  equal(await idsOf(table, { ...query, limit: 2 }), [1, 2]);
  equal(await idsOf(table, { ...query, limit: 10_000 }), [1, 2, 0]);
  equal(await pagedIds(table, query), [1, 2, 0]);
  equal(await idsOf(table, { orderBy: [] }), [0, 1, 2]);
});

contract("a page's token is refused if it is damaged, or of another order or table", async (db) => {
  const create = () => db.createTable({ ...ORDERS, indexes: BY_TOTAL });
  const table = await create();
  await table.upsert(range(3, (id) => ({ id, total: id })));
  const query = { orderBy: LARGEST_FIRST, limit: 1 };
  const { next } = await table.page(query);
  assert.match(next, /^[\w.~-]+$/);
  const changedAt = (at) => next.slice(0, at) + (next[at] === "A" ? "Q" : "A") + next.slice(at + 1);
  for (const after of ["", next.slice(0, -4), `${next}AAAA`, changedAt(0), changedAt(20), changedAt(next.length - 3)]) {
    await refused(/pass the `next` of an earlier page, unchanged/, () => table.page({ ...query, after }));
  }
  for (const other of [{}, { orderBy: ["total"] }, { orderBy: [["customer", "desc"]] }, { ...query, reverse: true }]) {
    await refused(/another order/, () => table.page({ ...other, after: next }));
  }
  const unordered = await table.page({ limit: 1 });
  for (const other of [query, { reverse: true }]) {
    await refused(/another order/, () => table.page({ ...other, after: unordered.next }));
  }
  await db.dropTable("orders");
  await create();
  await refused(/not of the present table/, () => table.page({ ...query, after: next }), "cursor_expired");
});
