// Views and rollups of a table whose columns are widened.
import { range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { Site } from "../support/site.ts";
import { fresh, stepView, TINY } from "./support.ts";

const NARROW = { id: "int32", g: "int32", n: "int32", x: "float32", d: "decimal(4,1)" };
const WIDE = { g: "int64?", n: "int64?", x: "float64?", d: "decimal(20,1)?" };
const QUERY = {
  where: { g: { ne: 2 } },
  groupBy: { g: "g", tens: "truncate(10, n)" },
  select: { ns: "count(n)", mean: "avg(x)", sum: "sum(d)", most: "max(n)", least: "min(d)", xs: "countDistinct(x)" },
};
const ABOVE = { groupBy: ["most"], select: { groups: "count(g)", least: "min(least)" } };

const narrowRows = range(20).map((id) => ({ id, g: id % 4 - 1, n: id, x: id / 10, d: id }));
const wideRows = range(10, 15).map((id) => (
  id % 3 === 0 ? { id, g: 0, n: null, x: null, d: null } : { id, g: 2n ** 60n, n: -(2n ** 60n), x: 0.1, d: 1e15 }
)).concat({ id: 30, g: null, n: 1, x: 1, d: 1 });

for (const settings of [{ primaryKey: ["id"] }, {}]) {
  Deno.test(`views of a ${settings.primaryKey ? "primary-key" : "log"} table follow each promotion`, async () => {
    const site = new Site();
    const [db, stale] = [await site.open(TINY), await site.open()];
    const table = await db.createTable({ name: "t", columns: NARROW, ...settings });
    const write = (table, rows) => settings.primaryKey ? table.upsert(rows) : table.append(rows);
    const definition = { name: "v", buckets: 3, indexes: { byMost: ["most"] }, ...QUERY };
    const view = await table.createView(definition);
    await view.createView({ name: "top", ...ABOVE });
    await write(table, narrowRows);
    await fresh(stale.table("top"));
    await write(table, narrowRows.slice(0, 9).map((row) => ({ ...row, g: 1 })));
    await stepView(db, "v");
    const first = site.commits;
    await table.alter({ widenColumns: WIDE });
    const last = site.commits;
    const { columns } = (await db.table("top").describe()).definition;
    assert.deepEqual(columns, { most: "int64?", groups: "int64", least: "decimal(20,1)?" });

    const check = async (db) => {
      const [table, view] = [db.table("t"), db.table("v")];
      await table.createView(definition);
      await write(table, wideRows);
      const right = await table.aggregate(QUERY);
      assert.deepEqual(await fresh(db.table("top")), await view.aggregate(ABOVE));
      assert.deepEqual(await fresh(view), right);
      assert.deepEqual(await view.getMany(right.map(({ g, tens }) => ({ g, tens }))), right);
      const paged = [];
      for (let after = undefined; after !== null;) {
        const { rows, next } = await view.page({ orderBy: ["most"], limit: 2, after });
        paged.push(...rows);
        after = next;
      }
      assert.deepEqual(paged, await table.aggregate({ ...QUERY, orderBy: ["most"] }));
    };
    // The alter is killed before it has come to each of the views.
    for (let commits = first + 1; commits < last; commits++) await check(await site.killedAfter(commits).open());
    await check(stale);
  });
}

Deno.test("a rollup is widened with its source, unless that would take its key", async () => {
  const site = new Site();
  const db = await site.open();
  const table = await db.createTable({ name: "t", columns: NARROW });
  const definition = {
    name: "r",
    columns: { g: "int32", most: "int32" },
    primaryKey: ["g"],
    merge: { engine: "aggregate", functions: { most: "max" } },
    rollup: { from: "t", select: { g: "g", most: "n" }, where: { n: { gt: 5 } } },
  };
  const rollup = await db.createTable(definition);
  await table.append(narrowRows);
  const refusal = async (widenColumns) => (await failure("invalid", () => table.alter({ widenColumns }))).message;
  assert.match(await refusal({ g: "int64" }), /primary key, so drop the rollup first/);
  await rollup.createView({ name: "top", select: { most: "max(most)" } });
  const first = site.commits;
  await table.alter({ widenColumns: { n: "int64?" } });
  const last = site.commits;
  assert.equal((await db.table("top").describe()).definition.columns.most, "int64?");
  // The alter is killed before it has come to the rollup, and to its view.
  for (let commits = first + 1; commits <= last; commits++) {
    const after = await site.killedAfter(commits).open();
    await after.table("t").append([{ ...narrowRows[0], n: 2n ** 60n }, { ...narrowRows[1], n: null }]);
    assert.deepEqual((await fresh(after.table("r"))).map(({ most }) => most), [2n ** 60n, 17n, 18n, 19n]);
    assert.deepEqual(await fresh(after.table("top")), [{ most: 2n ** 60n }]);
    await after.createTable(definition, { evolve: true });
  }
});

Deno.test("a float32 is not widened under a where that would then match other rows", async () => {
  const db = await new Site().open();
  const table = await db.createTable({ name: "t", columns: NARROW });
  const view = await table.createView({ name: "v", where: { x: { gt: 0.5 } }, select: { most: "max(x)" } });
  await view.createView({ name: "top", where: { most: { gt: 0.1 } }, select: { rows: "count()" } });
  const widen = () => table.alter({ widenColumns: { x: "float64" } });
  assert.match((await failure("invalid", widen)).message, /the view "top" compares it with a number that float32/);
  await db.dropTable("top");
  await widen();
});

Deno.test("a view that a widening has stopped names truncate as a cause", async () => {
  const db = await new Site().open();
  const table = await db.createTable({ name: "t", columns: { id: "int32", n: "int32" }, primaryKey: ["id"] });
  await table.upsert({ id: 1, n: -(2 ** 31) });
  const view = await table.createView({ name: "v", groupBy: { tens: "truncate(10, n)" }, select: { rows: "count()" } });
  await fresh(view);
  await table.alter({ widenColumns: { n: "int64" } });
  await table.delete({ id: 1 });
  await assert.rejects(fresh(view), /under truncate is widened.*create it again/);
});
