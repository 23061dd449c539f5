// The planner's arithmetic.
import { assert, failure } from "../support/assert.ts";
import { Site } from "../support/site.ts";
import { SALES, sales } from "./support.ts";

async function create(postpone, more = {}) {
  return (await new Site().open()).createTable({ ...SALES, postpone, ...more });
}

async function planned(table, amounts: [rows: number, bytes: number][], request = {}) {
  const statistics = amounts.map(([rows, bytes]) => ({ partition: { shop: 0 }, rows, bytes }));
  const { partitions: [{ buckets }, ...others] } = await table.planBulk({ ...request, statistics });
  assert.deepEqual(others, []);
  return buckets;
}

Deno.test("a count is the summed size over the target, rounded up, from 1 to the cap", async () => {
  const table = await create({ targetBytes: 100, maxBuckets: 8 });
  for (const [bytes, buckets] of [[0, 1], [100, 1], [101, 2], [800, 8], [1e12, 8]]) {
    assert.equal(await planned(table, [[10, bytes]]), buckets);
  }
  assert.equal(await planned(table, [[1, 150], [1, 149], [1, 2]]), 4);
});

Deno.test("a row target wins, and the size target is then not validated", async () => {
  for (const targetBytes of [1, -1, "plenty"]) {
    assert.equal(await planned(await create({ targetRows: 10, targetBytes }), [[21, 1e9]]), 3);
  }
  await failure("invalid", () => create({ targetBytes: -1 }));
});

Deno.test("live provisional rows count for an append, and not for an overwrite", async () => {
  for (const postpone of [{ targetRows: 10 }, { targetBytes: 100 }]) {
    const table = await create(postpone);
    await table.upsert([...sales(0, 40), ...sales(0, 40)]);
    await table.delete(sales(0, 10));
    assert.equal(await planned(table, [[20, 200]]), 5);
    assert.equal(await planned(table, [[20, 200]], { mode: "overwrite" }), 2);
    assert(await planned(table, [[0, 0]]) >= 3, "with no input, the provisional rows decide");
  }
});

Deno.test("a known count is kept in either mode, and an explicit one passes the cap", async () => {
  const table = await create({ targetRows: 10, maxBuckets: 4 });
  assert.equal(await planned(table, [[1, 1]], { buckets: 7 }), 7);
  await table.load(sales(0, 25));
  for (const mode of ["append", "overwrite"]) assert.equal(await planned(table, [[1e6, 1e9]], { mode }), 3);
  assert.equal(await planned(await create(undefined, { buckets: 6 }), [[1, 1]]), 6);
});

Deno.test("a size is of the user's values alone", async () => {
  const columns = { ...SALES.columns, kind: "string", note: "string?" };
  const rows = sales(0, 10).map((row) => ({ ...row, kind: "+I" }));
  const variants = [{}, { rowKind: "kind" }, { autoIncrement: "serial", columns: { ...columns, serial: "int64" } }];
  for (const variant of variants) {
    const table = await create({ targetBytes: 140 }, { columns, merge: undefined, ...variant });
    assert.deepEqual(await table.bulkStatistics(rows), [{ partition: { shop: 0 }, rows: 10, bytes: 10 * (3 * 4 + 2) }]);
  }
});

Deno.test("a plan is plain, frozen JSON that carries its mode, and making it writes nothing", async () => {
  const site = new Site();
  const table = await (await site.open()).createTable(SALES);
  const { commits } = site;
  const plan = await table.planBulk({ mode: "overwrite", statistics: await table.bulkStatistics(sales(0, 1)) });
  assert.deepEqual(JSON.parse(JSON.stringify(plan)).partitions, plan.partitions);
  assert.equal(plan.mode, "overwrite");
  assert.throws(() => plan.partitions[0].buckets = 2, TypeError);
  assert.equal(site.commits, commits);
});
