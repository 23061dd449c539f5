// Ordered scans and their pages, by the key, by indexes and by sorting, against a plain sort of all the rows.
import { KIB, MIB } from "../../storage/limits.ts";
import { Random } from "../sim/random.ts";
import { assert, failure } from "../support/assert.ts";
import { BY_CUSTOMER, ORDERS, paged, someOrders, sorted, TINY } from "../engine/order_support.ts";
import { range, test, until } from "../engine/world.ts";

/** The last four are alike for as far as an index's keys reach, or for a byte less. */
const LONG = "x".repeat(1021);
const TEXTS = ["", "a", "a\0", "a\x01b", "ab", "é", "\uffff", "😀", LONG, `${LONG}x`, `${LONG}xxxb`, `${LONG}xxxa`];
const INDEXES = { ...BY_CUSTOMER, byTotal: ["total"], byRegion: ["region", "customer"] };

function someQuery(random: Random) {
  const text = (): string => random.choose(TEXTS);
  const conditions = {
    customer: () =>
      random.choose([text(), { prefix: text() }, { gt: text() }, { lt: text() }, { in: [text(), text()] }, {
        isNull: true,
      }]),
    total: () => random.choose([random.int(0, 5), { lte: 2 }, { gt: 1, lt: 4 }, { isNull: false }, { ne: 3 }]),
    region: () => random.choose([random.int(0, 2), { in: [0, 2] }]),
    id: () => random.choose([{ gte: random.int(0, 90) }, { in: [3, 40, 41, 77] }]),
  };
  const names = Object.keys(conditions);
  const where = Object.fromEntries(names.filter(() => random.chance(0.3)).map((name) => [name, conditions[name]()]));
  const way = (): string => random.choose(["asc", "desc"]);
  const common = way();
  const columns = random.choose([...Object.values(INDEXES), ["id"], ["customer"], ["total", "customer"], [
    "id",
    "total",
  ]]);
  return { where, orderBy: columns.map((name) => [name, random.chance(0.8) ? common : way()]) };
}

for (const seed of range(4)) {
  test(`any order and filter gives the rows of a plain sort, whole and in pages, seed ${seed}`, async (world) => {
    const random = new Random(seed);
    const shape = {
      columns: { ...ORDERS.columns, region: "int32" },
      primaryKey: ["id", "region"],
      partitionBy: seed % 2 === 0 ? [] : ["region"],
      buckets: 1 + seed,
    };
    const { db, table } = await world.create({ ...shape, indexes: INDEXES }, TINY);
    const plain = await db.createTable({ ...shape, name: "plain" });
    const someKey = (id = random.int(0, 99)) => ({ id, region: id % 3 });
    for (const round of range(4)) {
      const rows = range(50).map(() => ({
        ...someKey(),
        customer: random.choose([...TEXTS, null]),
        total: random.choose([...range(6), null]),
      }));
      const gone = range(10).map(() => someKey());
      for (const each of [table, plain]) await Promise.all([each.upsert(rows), each.delete(gone)]);
      if (round < 3) await table.maintain();
    }
    const ways = new Set<string>();
    for (const _ of range(40)) {
      const { where, orderBy } = someQuery(random);
      const matching = await Array.fromAsync(plain.scan({ where }));
      const reverse = random.chance(0.3);
      const turned = (rows) => reverse ? rows.toReversed() : rows;
      const expected = turned(sorted(matching, orderBy));
      const query = { where, orderBy, reverse };
      assert.deepEqual(await paged(table, query, random.int(4, 30)), expected, JSON.stringify(query));
      const { index, sorts } = await table.explain(query);
      ways.add(`${index !== null} ${sorts}`);
      if (!sorts) assert.deepEqual(await Array.fromAsync(table.scan(query)), expected);

      const implied = (await table.explain({ where })).index;
      const unordered = turned(implied ? sorted(matching, INDEXES[implied]) : matching);
      assert.deepEqual(await paged(table, { where, reverse }, random.int(4, 30)), unordered);
    }
    assert.equal(ways.size, 4);
  });
}

test("a scan picks what fixes most columns, then what gives its order, then a range, then the key", async (world) => {
  const { table } = await world.create({ ...ORDERS, indexes: { ...BY_CUSTOMER, byTotal: ["total"] } });
  const cases = [
    [{}, null, false],
    [{ where: { customer: "a" }, orderBy: [["total", "desc"]] }, "byCustomer", false],
    [{ where: { customer: "a", total: 1 }, orderBy: [["id", "desc"]] }, "byCustomer", false],
    [{ where: { customer: { prefix: "a" } } }, "byCustomer", false],
    [{ where: { customer: { ne: "a" } } }, null, false],
    [{ where: { customer: { in: range(300).map(String) } } }, null, false],
    [{ where: { id: 1, customer: "a", total: 1 } }, null, false],
    [{ where: { id: { gt: 1 }, total: { gt: 1 } } }, null, false],
    [{ where: { customer: { gt: "a" } }, orderBy: ["total"], limit: 5 }, "byTotal", false],
    [{ where: { total: 1 }, orderBy: ["customer", "total"], limit: 5 }, "byTotal", true],
    [{ where: { total: 1 }, orderBy: ["customer", "total"] }, "byCustomer", false],
    [{ orderBy: [["id", "desc"], "total"] }, null, false],
    [{ orderBy: ["customer"] }, null, true],
    [{ orderBy: ["customer", ["total", "desc"]] }, null, true],
  ];
  for (const [options, index, sorts] of cases) {
    assert.deepEqual(await table.explain(options), { index, sorts }, JSON.stringify(options));
  }
});

test("a log is sorted with its ties in the order of a scan, or its reverse", async (world) => {
  const { table } = await world.create({ columns: ORDERS.columns, partitionBy: ["bucket(3, id)"], buckets: 2 });
  for (const first of range(6)) await table.append(someOrders(15, first * 15));
  const ascending = (await Array.fromAsync(table.scan())).toSorted((a, b) => a.total - b.total);
  assert.deepEqual(await paged(table, { orderBy: ["total"] }, 4), ascending);
  assert.deepEqual(await paged(table, { orderBy: [["total", "desc"]] }, 7), ascending.toReversed());
});

test("pages go on in their order while indexes come and go, and columns are renamed", async (world) => {
  const { table } = await world.create({ ...ORDERS, buckets: 2 }, TINY);
  const rows = someOrders(60);
  await table.upsert(rows);
  const where = { total: { gte: 0 } };
  const byKey = await table.page({ where, limit: 10 });
  const bySort = await table.page({ orderBy: ["total"], limit: 10 });
  await table.alter({ addIndexes: { byTotal: ["total"] } });
  await table.rescale({ buckets: 3 });
  const byIndex = await table.page({ where, limit: 10 });
  const rest = (options, { next }) => Array.fromAsync(table.scan({ ...options, after: next }), ({ id }) => id);
  const restByTotal = sorted(rows, ["total"]).slice(10).map(({ id }) => id);
  assert.deepEqual(await rest({ where }, byKey), range(50, 10));
  assert.deepEqual(await rest({ orderBy: ["total"] }, bySort), restByTotal);

  await table.alter({ dropIndexes: ["byTotal"], renameColumns: { total: "sum" } });
  assert.deepEqual(await rest({ where: { sum: { gte: 0 } } }, byIndex), restByTotal);
  await table.alter({ dropColumns: ["sum"] });
  await failure("cursor_expired", () => rest({}, byIndex));
});

test("a page's token is refused in another order", async (world) => {
  const { table } = await world.create({ ...ORDERS, indexes: BY_CUSTOMER });
  await table.upsert(someOrders(9));
  const orders = [{}, { reverse: true }, { orderBy: ["total"] }, { orderBy: [["total", "desc"]] }, { orderBy: ["id"] }];
  for (const first of orders) {
    const { next } = await table.page({ ...first, limit: 2 });
    for (const other of orders.filter((other) => other !== first)) {
      assert.match((await failure("invalid", () => table.page({ ...other, after: next }))).message, /another order/);
    }
  }
});

test("a scan by an index is of one moment, whatever is written and flushed while it is read", async (world) => {
  const { table } = await world.create({ ...ORDERS, buckets: 2, indexes: BY_CUSTOMER });
  await table.upsert(someOrders(2000));
  await table.maintain();
  await table.upsert(someOrders(2000, 1500, 1));
  const expected = sorted(await Array.fromAsync(table.scan()), BY_CUSTOMER.byCustomer);
  const seen = [];
  for await (const row of table.scan({ orderBy: BY_CUSTOMER.byCustomer })) {
    if (seen.push(row) % 700 !== 1) continue;
    await table.upsert(someOrders(3600, 0, seen.length + 1));
    await table.delete(someOrders(100, seen.length));
    if (seen.length > 1000) await table.maintain();
  }
  assert.deepEqual(seen, expected);
});

test("more buckets than are merged at once still give one order", async (world) => {
  const { table } = await world.create({
    ...ORDERS,
    partitionBy: ["truncate(100, id)"],
    buckets: 200,
    indexes: BY_CUSTOMER,
  });
  const rows = someOrders(300);
  await table.upsert(rows);
  const orderBy = [["customer", "desc"], ["total", "desc"]];
  assert.deepEqual(await paged(table, { orderBy }, 110), sorted(rows, orderBy));
  assert.deepEqual(await Array.fromAsync(table.scan({ orderBy: ["id"] })), rows);
});

test("rows too large to sort or look up together are read in parts", async (world) => {
  const { table } = await world.create({ ...ORDERS, indexes: { byTotal: ["total"], byCustomer: ["customer"] } });
  const rows = range(10).map((id) => ({ id, customer: `${"x".repeat(MIB)}${id * 7 % 10}`, total: id % 3 }));
  for (const row of rows) await table.upsert(row);
  await table.maintain();
  for (const orderBy of [["total"], ["customer"], ["total", "customer"]]) {
    const ids = (rows) => rows.map(({ id }) => id);
    assert.deepEqual(ids(await paged(table, { orderBy }, 9)), ids(sorted(rows, orderBy)));
  }
});

test("a scan of more buckets and rows than one round takes is still of one moment", async (world) => {
  const shape = { ...ORDERS, partitionBy: ["bucket(3, id)"], buckets: 180, indexes: { byTotal: ["total"] } };
  const { table } = await world.create(shape);
  await table.upsert(range(10_100).map((id) => ({ id, total: id })));
  const seen = [];
  for await (const { id } of table.scan({ where: { total: { gte: 0 } } })) {
    if (seen.push(id) === 5) await table.patch([{ id: 0, total: 20_000 }, { id: 10_099, total: 0 }]);
  }
  assert.deepEqual(seen, range(10_100));
});

test("a scan in order flushes buckets whose unflushed rows it could not hold together", async (world) => {
  const writer = await world.create({ ...ORDERS, partitionBy: ["truncate(100, id)"], indexes: BY_CUSTOMER });
  const rows = someOrders(1000).map((row) => ({ ...row, customer: `${row.customer}`.repeat(100) }));
  await writer.table.upsert(rows);
  const flushes = [];
  for (const settings of [{}, { bucketsBytes: 150 * KIB }]) {
    const { table, counters } = await world.open(settings);
    const { byCustomer: orderBy } = BY_CUSTOMER;
    assert.deepEqual(await Array.fromAsync(table.scan({ orderBy })), sorted(rows, orderBy));
    flushes.push(counters.flushes);
  }
  assert(flushes[0] === 0 && flushes[1] > 5 && flushes[1] < 10, `${flushes}`);
});

test("a large sort waits for room, a small one does not, and each gives it back", async (world) => {
  const { db, table } = await world.create(ORDERS);
  const rows = someOrders(600).map((row) => ({ ...row, customer: "x".repeat(2000) }));
  await table.upsert(rows);
  const { sorts } = db.engine.context.rooms;
  const others = sorts.take(sorts.bytesMax);
  const large = table.page({ orderBy: ["total"] });
  await until(() => sorts.waiting === 1);
  assert.deepEqual((await table.page({ orderBy: ["total"], limit: 5 })).rows, sorted(rows, ["total"]).slice(0, 5));
  others[Symbol.dispose]();
  assert.deepEqual((await large).rows, sorted(rows, ["total"]));
  assert.equal(sorts.bytes, 0);
});

test("a scan with a limit, whose rows take several rounds, is of one moment", async (world) => {
  const { table } = await world.create({ ...ORDERS, buckets: 65, indexes: { byTotal: ["total"] } });
  await table.upsert(range(20).map((id) => ({ id, customer: "x".repeat(MIB), total: id })));
  const seen = [];
  for await (const { id } of table.scan({ where: { total: { gte: 0 } }, limit: 100 })) {
    if (seen.push(id) === 2) await table.patch([{ id: 0, total: 99 }, { id: 19, total: 0 }]);
  }
  assert.deepEqual(seen, range(20));
});

test("a scan in order goes on without its flush if KV takes no commits", async (world) => {
  const writer = await world.create(ORDERS);
  await writer.table.upsert(someOrders(1000));
  const { table, tap, counters } = await world.open({ bucketsBytes: 10 * KIB });
  tap.fail(({ type }) => type === "commit");
  const calls = await tap.during(async () => {
    assert.deepEqual((await table.page({ orderBy: ["id"] })).rows, someOrders(1000));
  });
  assert.deepEqual([calls.filter(({ type }) => type === "commit").length, counters.flushes], [1, 0]);
});
