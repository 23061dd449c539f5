// Views whose state is too large for one write.
import { range, test } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { fresh } from "../views/support.ts";

test("a batch that meets more stored state than one write may is written in smaller pieces", async (world) => {
  const { table } = await world.create({ columns: { id: "int32", g: "int32", text: "string" }, primaryKey: ["id"] });
  const query = { groupBy: ["g"], select: { most: "max(text)", rows: "count()" } };
  const view = await table.createView({ name: "v", ...query });
  for (const g of range(10)) {
    await table.upsert({ id: g, g, text: String(g).repeat(1 << 20) });
    await view.get({ g }, { fresh: true });
  }
  await table.upsert(range(10).map((g) => ({ id: 10 + g, g, text: "" })));
  assert.deepEqual((await fresh(view)).map(({ rows }) => rows), range(10).map(() => 2n));
  await table.load([{ id: 0, g: 0, text: "only" }], { mode: "overwrite" });
  assert.deepEqual(await fresh(view), [{ g: 0, most: "only", rows: 1n }]);
});

test("long values stop neither a batch nor a drain, and a distinct count keeps only their hashes", async (world) => {
  const { table } = await world.create({ columns: { id: "int32", text: "string" }, primaryKey: ["id"] });
  const select = { kinds: "countDistinct(text)" };
  const kinds = await table.createView({ name: "kinds", select });
  const both = await table.createView({ name: "both", select: { ...select, most: "max(text)" } });
  const text = (id) => String(id * 7919 % 1000).padStart(4, "0").repeat(25_000);
  for (const first of [0, 128]) {
    await table.upsert(range(128, first).map((id) => ({ id, text: text(id) })));
    assert.equal((await both.get({}, { fresh: true })).kinds, BigInt(first + 128));
  }
  assert.deepEqual(await fresh(kinds), [{ kinds: 256n }]);
  assert((await kinds.stats()).bytes < 50_000);
  await table.load([{ id: 0, text: "only" }], { mode: "overwrite" });
  assert.deepEqual(await fresh(both), [{ kinds: 1n, most: "only" }]);
});

test("a drain that has met large groups takes large steps again", async (world) => {
  const { table, counters } = await world.create({
    columns: { id: "int32", day: "int32", g: "int32", text: "string" },
    primaryKey: ["day", "id"],
    partitionBy: ["day"],
  });
  const view = await table.createView({ name: "v", groupBy: ["g"], select: { last: "max(text)" } });
  await table.upsert(range(250).map((id) => ({ id, day: 1, g: id >> 1, text: id + "x".repeat(140_000) })));
  await table.upsert(range(500, 1000).map((id) => ({ id, day: 1, g: 1000, text: `${id}` })));
  await fresh(view);
  await table.dropPartitions({ day: 1 });
  const before = counters.batchesCommitted;
  assert.deepEqual(await fresh(view), []);
  assert(counters.batchesCommitted - before < 25, `${counters.batchesCommitted - before} commits`);
});
