// `alter({widenColumns})`.
import { assert, contract, counters, equal, feedOf, historyOf, keyed, range, rowsOf } from "./harness.ts";

const NARROW = { n: "int32", f: "float32", d: "decimal(4,2)", s: "string" };
const WIDE = { n: "int64", f: "float64", d: "decimal(30,2)", s: "string?" };
const OLD = { n: -5, f: 0.1, d: "-12.50", s: "old" };
const OLD_AS_READ = { n: -5n, f: Math.fround(0.1), d: "-12.50", s: "old" };
const NEW = { n: 2n ** 60n, f: 0.1, d: "123456789012345678901234.56", s: null };

const idsOf = async (table, options) => (await rowsOf(table, options)).map(({ id }) => id);

contract("rows, changes, indexes and page tokens of the old types are read in the new", async (db) => {
  const indexes = { byN: ["n"], byF: ["f"], byD: ["d"], byS: ["s"] };
  const table = await keyed(db, { columns: { id: "int32", ...NARROW }, indexes });
  await table.upsert([{ id: 1, ...OLD }, { id: 2, ...OLD, n: 7 }]);
  await table.maintain();
  await table.upsert({ id: 3, ...OLD, n: 8 });
  const { next } = await table.page({ orderBy: ["n"], limit: 1 });

  const { definition, building } = await table.alter({ widenColumns: WIDE });
  equal([definition.columns, building], [{ id: "int32", ...WIDE }, []]);
  await table.upsert({ id: 2, ...NEW });
  for (const _ of ["buffered", "flushed"]) {
    equal(await table.getMany([{ id: 1 }, { id: 2 }]), [{ id: 1, ...OLD_AS_READ }, { id: 2, ...NEW }]);
    equal(await idsOf(table, { orderBy: ["n"], after: next }), [3, 2]);
    for (const column of ["f", "d", "s"]) {
      equal(await idsOf(table, { where: { [column]: OLD_AS_READ[column] } }), [1, 3], column);
      equal(await idsOf(table, { orderBy: [column] }), column === "f" || column === "s" ? [2, 1, 3] : [1, 3, 2]);
    }
    equal(await idsOf(table, { where: { n: 7 } }), []);
    await table.maintain();
  }
  equal((await historyOf(table)).at(-1), ["update", { id: 2, ...OLD_AS_READ, n: 7n }, { id: 2, ...NEW }]);
  equal(await table.aggregate({ select: { n: "sum(n)" } }), [{ n: 2n ** 60n + 3n }]);
  const batches = await Array.fromAsync(table.scanArrow({ columns: ["n", "f", "s"] }));
  equal(batches[0].schema.fields.map(({ type }) => String(type)), ["Int64", "Float64", "Utf8"]);
  equal(batches.flatMap((batch) => [...batch.getChild("n")]), [-5n, 2n ** 60n, 8n]);
});

contract("a log's entries of both types are joined, filtered, backed up and read back", async (db, world) => {
  const log = await db.createTable({ name: "log", columns: NARROW });
  for (const _ of range(10)) await log.append(OLD);
  await log.alter({ widenColumns: WIDE });
  for (const _ of range(10)) await log.append(NEW);
  await log.maintain();
  const copy = await world.elsewhere();
  await copy.restore(await new Response(db.backup()).bytes());
  for (const table of [log, (await world.instance()).table("log"), copy.table("log")]) {
    const rows = range(20, (n) => n < 10 ? OLD_AS_READ : NEW);
    equal(await rowsOf(table), rows);
    equal((await feedOf(table)).changes.map(({ after }) => after), rows);
    equal(await rowsOf(table, { where: { n: { gt: 2 ** 40 }, s: { isNull: true } } }), rows.slice(10));
  }
});

contract("what is no promotion is refused, and so is a column that places rows", async (db) => {
  const table = await db.createTable({
    name: "log",
    columns: { part: "int32", hashed: "int32", n: "int32", big: "int64", d: "decimal(4,2)", day: "date", x: "int32?" },
    partitionBy: ["part"],
    bucketKey: ["hashed"],
  });
  const refused = [
    ["n", "float64", /cannot become float64/],
    ["n", "decimal(20,0)", /cannot become/],
    ["big", "int32", /cannot become int32/],
    ["d", "decimal(3,2)", /cannot become/],
    ["d", "decimal(9,3)", /cannot become/],
    ["day", "timestamp", /cannot become/],
    ["x", "int64", /cannot become required\. Make it "int64\?"/],
    ["n", "long", /not a type/],
    ["nope", "int64", /not a column/],
    ["part", "int64", /partitioned by/],
    ["part", "int32?", /partitioned by/],
    ["hashed", "int64", /bucket key/],
  ];
  const before = await table.describe();
  for (const [column, type, message] of refused) {
    const altering = table.alter({ widenColumns: { big: "int64?", [column]: type } });
    await assert.rejects(altering, { code: "invalid", message, details: { column } });
  }
  await assert.rejects((await keyed(db)).alter({ widenColumns: { id: "int64" } }), /in the primary key/);
  equal(await table.alter({ widenColumns: { part: "int32", n: "int32" } }), before);
  await table.createView({ name: "view", select: { most: "max(n)" } });
  await assert.rejects(db.table("view").alter({ widenColumns: { most: "int64?" } }), /it is a view/);
});

contract("a column that a log was partitioned by widens once those partitions are gone", async (db) => {
  const log = await db.createTable({ name: "log", columns: { n: "int32" }, partitionBy: ["n"] });
  await log.append({ n: 1 });
  await log.alter({ partitionBy: [] });
  await assert.rejects(log.alter({ widenColumns: { n: "int64" } }), /partitions of spec 0 depend on/);
  await log.dropPartitions({ n: 1 });
  await log.alter({ renameColumns: { n: "m" }, widenColumns: { m: "int64" } });
  await log.alter({ partitionBy: ["m"] });
  await log.append({ m: 2 ** 40 });
  equal(await rowsOf(log, { where: { m: 2 ** 40 } }), [{ m: 2n ** 40n }]);
  equal((await historyOf(log)).slice(-2).map(([op]) => op), ["reset", "insert"]);
});

contract("sums, versions and ids go on past the old type, on an instance that knew only that", async (db, world) => {
  const other = await world.instance();
  const most = 2 ** 31 - 1;
  const sums = await counters(db);
  await sums.upsert({ id: 1, total: most });
  await assert.rejects(sums.upsert({ id: 1, total: 1 }), /overflows int32.*widenColumns/);
  await other.table("counters").alter({ widenColumns: { total: "int64" } });
  equal((await sums.upsert({ id: 1, total: 1 }, { returning: true })).returned, [{ id: 1, total: 2n ** 31n }]);

  const table = await keyed(db, {
    columns: { id: "int32", version: "int32", serial: "int32" },
    merge: { engine: "versioned", column: "version" },
    autoIncrement: "serial",
  });
  await table.upsert([{ id: 1, version: most }, { id: 2, version: 1 }]);
  await table.delete({ id: 2, version: most });
  await other.table("keyed").alter({ widenColumns: { version: "int64", serial: "int64" } });
  equal((await table.upsert([{ id: 1, version: 5 }, { id: 2, version: 5 }])).changed, 0);
  await table.upsert([{ id: 1, version: most + 1 }, { id: 3, version: 0 }], { if: { version: { lt: 2 ** 40 } } });
  equal(await rowsOf(table), [{ id: 1, version: 2n ** 31n, serial: 1n }, { id: 3, version: 0n, serial: 3n }]);
});

contract("a keyed call that is repeated after its float32 was widened is still a duplicate", async (db, world) => {
  const table = await keyed(db, { columns: { id: "int32", f: "float32", n: "int32" } });
  const row = { id: 1, f: 0.1, n: 1 };
  const calls = [
    () => table.upsert(row, { idempotencyKey: "plain", if: { f: { ne: 0.3 } } }),
    () => db.atomic().upsert(table, row).commit({ idempotencyKey: "atomic" }),
    () => table.import([row], { idempotencyKey: "import" }),
  ];
  for (const call of calls) await call();
  await (await world.instance()).table("keyed").alter({ widenColumns: { f: "float64", n: "int64" } });
  // This instance still takes `f` for a float32.
  await table.upsert({ ...row, id: 2 });
  equal((await table.get({ id: 2 })).f, 0.1);
  for (const call of calls) equal((await call()).duplicate, true);
  await assert.rejects(table.upsert({ ...row, f: 0.2 }, { idempotencyKey: "plain" }), { code: "conflict" });
});

contract("a bulk write that was planned before a widening commits after it", async (db) => {
  const table = await keyed(db, { indexes: { byX: ["x"] } });
  const rows = [{ id: 1, x: 5 }];
  const plan = await table.planBulk({ mode: "append", statistics: await table.bulkStatistics(rows) });
  const writer = table.bulkWriter(plan);
  await writer.write(rows);
  const message = await writer.prepareCommit();
  await table.alter({ widenColumns: { x: "int64?" } });
  await table.commitBulk(plan, [message]);
  equal(await rowsOf(table, { where: { x: 5 } }), [{ id: 1, x: 5n, y: null }]);
});
