// Outside readers, on lakes that have been widened, erased from and archived to; and erasures that take longer to test.
import { setImmediate } from "node:timers/promises";
import { openWith } from "../../actors/api/open.ts";
import { Budget } from "../../actors/budget.ts";
import { systemHost } from "../../storage/host.ts";
import { checkReversed } from "../engine/reverse_support.ts";
import { assertLevel, hinted, HOUR, MINUTE, range, scanned, world } from "../lake/helpers.ts";
import { assertForgotten, assertLakeHas, markersIn, timeIn } from "../lake/lifecycle.ts";
import { assert } from "../support/assert.ts";
import { alongside } from "../support/site.ts";
import { assertFinds, asText } from "./lake_tables.ts";
import { installedTool, python } from "./tools.ts";

const MARK = "zMARKq7";

const INSPECT = `
import sys
from pyiceberg.table import StaticTable
for path in sys.argv[1:]:
    inspect = StaticTable.from_metadata(path).inspect
    for view in [inspect.snapshots, inspect.manifests, inspect.files, inspect.partitions, inspect.entries]:
        view()
`;

async function readOf(table, rows, more = {}) {
  const { metadataLocation: metadata } = (await table.describe()).lake;
  return { read: { metadata, ...more }, expected: await asText(table, rows) };
}

async function widened(db, name, more) {
  const columns = { id: "int32", n: "int32", x: "float32", a: "decimal(5,2)", b: "decimal(9,2)", c: "decimal(18,2)" };
  const table = await db.createTable({ name, columns: { ...columns, d: "decimal(20,2)", note: "string" }, ...more });
  const write = (rows) => more.primaryKey ? table.upsert(rows) : table.append(rows);
  const narrow = (id) => {
    const decimal = `${id - 9}.25`;
    return { id, n: id - 9, x: id - 8.5, a: decimal, b: decimal, c: decimal, d: decimal, note: "old" };
  };
  const reads = [];
  async function readAll() {
    await table.maintain();
    const conditions = [["true", {}], ["n < 0", { n: { lt: 0 } }], ["n > 2147483648", { n: { gt: 2 ** 31 } }]];
    conditions.push(["x < -1.0", { x: { lt: -1 } }], ["x = 2.5", { x: 2.5 }], ["note IS NULL", {
      note: { isNull: true },
    }]);
    for (const column of "abcd") conditions.push([`${column} < -2.00`, { [column]: { lt: -2 } }]);
    for (const [sql, where] of conditions) {
      reads.push(await readOf(table, await scanned(table, { where }), { where: sql }));
    }
  }
  await write(range(0, 20, narrow));
  await table.maintain();
  const decimals = { a: "decimal(9,2)", b: "decimal(18,2)", c: "decimal(19,2)", d: "decimal(38,2)" };
  await table.alter({ widenColumns: { n: "int64", x: "float64", ...decimals, note: "string?" } });
  // First under the old manifest, and then under one that is written again in the new schema.
  await readAll();
  const [a, b, c, d] = [7, 16, 17, 36].map((digits) => `${"9".repeat(digits)}.99`);
  await write([{ id: 3, n: 2 ** 40, x: 0.1, a, b, c, d, note: null }]);
  await readAll();
  return reads;
}

/** Every snapshot that is left after an erasure, with the rows that the table had then. */
async function erased(w, name, more) {
  const columns = { id: "int32", note: "string" };
  const table = await w.db.createTable({ name, columns, lake: true, buckets: 2, ...more });
  const write = (rows) => more.primaryKey ? table.upsert(rows) : table.append(rows);
  for (const start of [0, 20, 40]) {
    await write(range(start, start + 30, (id) => ({ id, note: id % 7 === 0 ? MARK : "kept" })));
    await table.maintain();
  }
  await table.erase({ note: MARK });
  await table.maintain();
  const rowsAt = new Map();
  const note = async () => rowsAt.set((await table.describe()).lake.cursor, await scanned(table));
  await note();
  w.clock.ahead += 50 * MINUTE;
  for (const id of [7, 8]) {
    await write({ id, note: "later" });
    await table.maintain();
    await note();
  }
  w.clock.ahead += 11 * MINUTE;
  await table.maintain();
  const { erasing, lake } = await table.describe();
  const { snapshots } = JSON.parse(await Deno.readTextFile(new URL(lake.metadataLocation)));
  assert.ok(!erasing && snapshots.length >= 3);
  return await Promise.all(
    snapshots.map((one) => readOf(table, rowsAt.get(one.summary["freshet.cursor"]), { snapshot: one["snapshot-id"] })),
  );
}

/** With a `change`, its first rows are under a spec that the table then loses. */
async function archived(w, name, more, change) {
  const columns = { id: "int32", at: "timestamp", note: "string", n: "int32" };
  const ttl = { column: "at", after: "10m", archive: true };
  const table = await w.db.createTable({ name, columns, ttl, lake: true, ...more });
  const rows = [];
  for (const note of ["first", "second", "third"]) {
    const some = range(0, 4, (id) => ({ id, at: timeIn(w), note, n: id % 2 }));
    await (more.primaryKey ? table.upsert(some) : table.append(some));
    rows.push(...some);
    if (change && note === "first") await table.alter({ partitionBy: ["hour(at)"] });
    for (let pass = 0; pass < (note === "third" ? 1 : 4); pass++) {
      await table.maintain();
      w.clock.ahead += 2 * HOUR;
    }
    if (change && note === "second") await table.alter(change);
  }
  const ones = rows.filter(({ n }) => n === 1);
  return [await readOf(table, rows), await readOf(table, ones, { where: "n = 1" })];
}

Deno.test("outside readers follow widening, erasure and archiving", async (t) => {
  const folder = await Deno.makeTempDir();
  try {
    const clock = { ahead: -30 * 24 * HOUR };
    const host = { ...systemHost, now: () => Date.now() + clock.ahead };
    await using db = await openWith({ kv: ":memory:", lake: folder, upkeep: false }, { host });
    const w = { db, clock };
    const byHour = { partitionBy: ["hour(at)", "n"] };
    const reads = [
      ...await widened(db, "widened_log", { lake: true }),
      ...await widened(db, "widened_keyed", { lake: true, primaryKey: ["id"] }),
      ...await erased(w, "erased_log", {}),
      ...await erased(w, "erased_keyed", { primaryKey: ["id"] }),
      ...await archived(w, "archived_keyed", { primaryKey: ["id"] }),
      ...await archived(w, "archived_log", byHour),
      ...await archived(w, "widened_spec", byHour, { widenColumns: { n: "int64" } }),
    ];
    const jars = [installedTool("install-spark", "spark", "iceberg-spark-runtime-4.1_2.13.jar")];
    // Spark's session names a catalog, which these reads do not call.
    const request = (engine) => engine === "spark" ? { jars, catalog: "", token: "" } : {};
    for (const engine of ["pyiceberg", "duckdb", "spark"]) {
      await t.step(engine, () => assertFinds(engine, reads, request(engine)));
    }
    await t.step("PyIceberg's views of the metadata", async () => {
      await python(INSPECT, [...new Set(reads.map(({ read }) => read.metadata))]);
    });
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});

Deno.test("a file of several row groups stays one file when every hundredth row is erased", async () => {
  await using w = await world();
  const columns = { id: "int32", tenant: "int32" };
  const table = await w.db.createTable({ name: "t", columns, buckets: 1, retention: "1h", lake: true });
  await table.append(range(0, 140_000, (id) => ({ id, tenant: id % 100 })));
  await w.age(table);
  await table.erase({ tenant: 0 });
  const { files } = (await hinted(w.store, table)).contents;
  assert.deepEqual(files.map(({ rows, groupOffsets }) => [rows, groupOffsets.length]), [[138_600, 3]]);
  assert.equal(await checkReversed(table, { where: { id: { gte: 66_000, lt: 66_400 } } }, 5), 396);
  assert.equal(await checkReversed(table, { where: { tenant: { lt: 2 } } }, 3), 1400);
});

for (const lake of [true, false]) {
  Deno.test(`a key in the cursor of a first copy is erased too, with the lake ${lake ? "on" : "off"}`, async () => {
    await using w = await world();
    // Wide rows make short pages.
    const wide = Object.fromEntries(range(0, 300, (n) => [`c${n}`, "int32?"]));
    const columns = { id: "string", ...wide };
    const table = await w.db.createTable({ name: "t", columns, primaryKey: ["id"], buckets: 1, lake: true });
    await table.upsert([{ id: "kept" }, ...range(0, 600, (n) => ({ id: `${MARK}${n}` }))]);
    const open = w.db.engine.router.table("t");
    await (await w.db.engine.lake()).tier(open, new Budget(open.context.host, 0));
    const metadata = new Map([...w.store.files].filter(([path]) => path.endsWith(".json")));
    assert.deepEqual(await markersIn({ files: metadata }, [MARK]), [MARK]);
    if (!lake) await table.alter({ lake });
    await table.erase({ id: { gt: "z" } });
    await assertForgotten(w, table, [MARK]);
    await table.alter({ lake: true });
    assert.equal(await assertLevel(w.store, table), 1);
  });
}

for (const primaryKey of [undefined, ["id"]]) {
  Deno.test(`a ${primaryKey ? "primary-key table" : "log"} is erased while another instance tiers it`, async () => {
    await using w = await world();
    w.store.before = () => setImmediate();
    const columns = { id: "int32", note: "string" };
    const table = await w.db.createTable({ name: "t", columns, primaryKey, buckets: 3, lake: true });
    const other = (await w.instance()).table("t");
    const write = (to, rows) => primaryKey ? to.upsert(rows) : to.append(rows);
    const tier = async (round) => {
      await write(other, { id: 1000 + round % 50, note: "beside" });
      await other.maintain();
    };
    await alongside([tier], async () => {
      for (let turn = 0; turn < 5; turn++) {
        for (let start = 0; start < 90; start += 30) {
          await write(table, range(start, start + 40, (id) => ({ id, note: id % 5 === 0 ? MARK : "kept" })));
          await table.maintain();
        }
        await table.erase({ note: MARK });
        w.clock.ahead += HOUR + MINUTE;
        while ((await table.describe()).erasing) await table.maintain();
      }
    });
    assert.deepEqual([await markersIn(w.store, [MARK]), w.errors], [[], []]);
    await assertLevel(w.store, table);
  });
}

const ARCHIVING = { name: "t", primaryKey: ["id"], ttl: { column: "at", after: "10m", archive: true } };

Deno.test("a new lake gathers what was archived before it, over passes that have no time to spare", async () => {
  await using w = await world();
  const wide = Object.fromEntries(range(0, 300, (n) => [`c${n}`, "int32?"]));
  const table = await w.db.createTable({ ...ARCHIVING, columns: { id: "int32", at: "timestamp", ...wide } });
  const rows = [];
  for (let round = 0; round < 3; round++) {
    w.clock.ahead += 11 * MINUTE;
    await table.upsert(range(0, 300, (id) => ({ id, at: timeIn(w) })));
    rows.push(...await scanned(table));
  }
  await table.alter({ lake: true });
  const [lake, open] = [await w.db.engine.lake(), w.db.engine.router.table("t")];
  let passes = 0;
  while (!await lake.tier(open, new Budget(open.context.host, 0))) assert.ok(++passes < 30);
  assert.ok(passes > 2);
  await assertLakeHas(w, table, rows);
});

Deno.test("a lake that is switched on during an erasure does not keep the archived rows that it then reads", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...ARCHIVING, columns: { id: "string", at: "timestamp" }, lake: true });
  await table.maintain();
  await table.alter({ lake: false });
  const kept = { id: "kept", at: timeIn(w) };
  await table.upsert([kept, { ...kept, id: MARK }]);
  w.clock.ahead += 11 * MINUTE;
  await table.maintain();
  await table.erase({ id: MARK });
  await table.maintain();
  await table.alter({ lake: true });
  await table.maintain();
  await assertForgotten(w, table, [MARK]);
  await assertLakeHas(w, table, [kept]);
});
