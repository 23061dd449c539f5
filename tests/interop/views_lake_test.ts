// A view's key may be null, a float or nothing at all. DuckDB and PyIceberg read the lakes of such views.
import { createHandler, open } from "../../mod.ts";
import { range } from "../engine/world.ts";
import { tempFolder } from "../http/processes.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { assertReads } from "./lake_tables.ts";

const REGIONS = ["eu", null, "", "null", "São Paulo"];
const WEIGHTS = [1.5, null, NaN, 0, -0, -Infinity, 5e-324];

/** `assertReads` pairs rows by their `id`, and each group has a lowest one of its own. */
const SELECT = { id: "min(id)", parcels: "count()", total: "sum(price)", mean: "avg(price)", last: "max(region)" };

/** Each view's groups, and conditions on its key, in SQL and as a `where`. */
const VIEWS = {
  by_region: [["region"], ["region IS NULL", { region: { isNull: true } }], ["region = 'null'", { region: "null" }]],
  by_weight: [["weight"], ["weight IS NULL", { weight: { isNull: true } }], ["weight = 1.5", { weight: 1.5 }]],
  by_both: [["region", "weight"]],
  overall: [[]],
};

function parcelOf(id, shift = 0) {
  const [region, weight] = [REGIONS, WEIGHTS].map((values) => values[(id + shift) % values.length]);
  return { id, region, weight, price: (id * 1.25 + shift).toFixed(2) };
}

Deno.test("outside readers agree with a scan of views with a null group, a float key and no groups", async (t) => {
  await using folder = await tempFolder();
  await using db = await open({ kv: ":memory:", lake: folder.path, upkeep: false });
  const parcels = await db.createTable({
    name: "parcels",
    columns: { id: "int32", region: "string?", weight: "float64?", price: "decimal(9,2)" },
    primaryKey: ["id"],
  });
  const cases = [];
  for (const [name, [groupBy, ...conditions]] of Object.entries(VIEWS)) {
    const table = await parcels.createView({ name, groupBy, select: SELECT, lake: true });
    cases.push({ table }, ...conditions.map(([sql, where]) => ({ table, sql, where })));
  }

  // Each round reaches the lakes alone, so their rows are replaced and deleted by key.
  const deleteWhere = async (isGone) => parcels.delete((await scan(parcels)).filter(isGone).map(({ id }) => ({ id })));
  const rounds = [
    () => parcels.upsert(range(200).map((id) => parcelOf(id))),
    () => deleteWhere(({ region, weight }) => region === null || Number.isNaN(weight)),
    () => parcels.upsert(range(60).map((id) => parcelOf(3 * id, 1))),
    () => deleteWhere(({ id, region, weight }) => id < 20 || region === "eu" || weight === -Infinity),
  ];
  for (const round of rounds) {
    await round();
    for (const name of Object.keys(VIEWS)) {
      await db.table(name).page({ fresh: true });
      assert.deepEqual(await db.table(name).maintain(), { done: true });
    }
  }
  for (const [name, [groupBy]] of Object.entries(VIEWS)) {
    assert.deepEqual(await scan(db.table(name)), await parcels.aggregate({ groupBy, select: SELECT }), name);
  }
  assert.deepEqual((await scan(db.table("by_weight"))).map(({ weight }) => weight), [null, 0, 5e-324, 1.5, NaN]);

  const handler = createHandler(db, { token: "the-admin-token-of-this-test" });
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, handler);
  const { token } = await db.createToken({ tables: ["*"], can: ["read"] });
  const catalog = `http://127.0.0.1:${server.addr.port}/iceberg`;
  for (const engine of ["pyiceberg", "duckdb"]) {
    await t.step(engine, () => assertReads(engine, cases, { catalog, token }));
  }
});

Deno.test("outside readers agree with a scan of a view whose key has been widened", async (t) => {
  await using folder = await tempFolder();
  await using db = await open({ kv: ":memory:", lake: folder.path, upkeep: false });
  const table = await db.createTable({
    name: "t",
    columns: { id: "int32", g: "int32", n: "int32" },
    primaryKey: ["id"],
  });
  const query = { groupBy: ["g"], select: { id: "min(id)", most: "max(n)" } };
  const view = await table.createView({ name: "v", ...query, lake: true });
  const rounds = [
    () => table.upsert(range(40).map((id) => ({ id, g: id % 8, n: id }))),
    () => table.patch({ id: 0, n: 99 }),
    () => table.alter({ widenColumns: { g: "int64?", n: "int64?" } }),
    () => table.upsert([{ id: 1, g: 1, n: 2n ** 60n }, { id: 50, g: null, n: null }, { id: 51, g: 2n ** 60n, n: 1 }]),
    () => table.deleteWhere({ g: 2 }),
  ];
  for (const round of rounds) {
    await round();
    assert.deepEqual(await view.maintain(), { done: true });
  }
  assert.deepEqual(await scan(view), await table.aggregate(query));

  const handler = createHandler(db, { token: "the-admin-token-of-this-test" });
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, handler);
  const { token } = await db.createToken({ tables: ["*"], can: ["read"] });
  const catalog = `http://127.0.0.1:${server.addr.port}/iceberg`;
  for (const engine of ["pyiceberg", "duckdb"]) {
    await t.step(engine, () => assertReads(engine, [{ table: view }], { catalog, token }));
  }
});
