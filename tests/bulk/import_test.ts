// An import with a key stores each row once, wherever it was stopped and however much later it is run again.
import { DAY, range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";
import { conflicts, SALES } from "./support.ts";

/** Three chunks, in which each of 50 keys comes 340 times. */
const ROWS = range(17_000).map((at) => ({ shop: 0, id: at % 50, n: 1 }));
const SUMS = range(50).map((id) => ({ shop: 0, id, n: 340 }));
const KEY = { idempotencyKey: "file" };

async function create() {
  const site = new Site();
  return { site, table: await (await site.open()).createTable({ ...SALES, buckets: 2 }) };
}

Deno.test("an import killed after any commit resumes weeks later, past upkeep and a rescale", async () => {
  const { site, table } = await create();
  const first = site.commits;
  await table.import(ROWS, KEY);
  for (let commits = first + 1; commits <= site.commits; commits++) {
    const left = site.killedAfter(commits);
    const survivor = (await left.open()).table("sales");
    if (commits % 2 === 0) await survivor.rescale({ buckets: 3 });
    // Marks expire when their runs are merged, which takes a few flushes.
    for (const round of range(4)) {
      await survivor.upsert(SUMS.map((row) => ({ ...row, n: 0 })), { idempotencyKey: `other ${round}` });
      await left.age(1);
    }
    const stored = (await scan(survivor)).reduce((sum, { n }) => sum + n, 0);
    const expected = { rows: 17_000, changed: 17_000 - stored, rejected: 0, duplicate: commits === site.commits };
    assert.deepEqual(await survivor.import(ROWS, KEY), expected);
    assert.deepEqual(await scan(survivor), SUMS);
  }
});

Deno.test("two runs at once store each row once, and the key is refused for other rows", async () => {
  const { site, table } = await create();
  await Promise.all(range(2).map(async () => (await site.openLive()).table("sales").import(ROWS, KEY)));
  site.advance(400 * DAY);
  for (const other of [ROWS.with(5, { shop: 0, id: 5, n: 2 }), ROWS.slice(0, 8192), [...ROWS, ROWS[0]]]) {
    await conflicts("key_reused", () => table.import(other, KEY));
  }
  assert.deepEqual(await scan(table), SUMS);
});

Deno.test("onReject gets rows that cannot be read, checked or merged, and the rest are stored", async () => {
  const lines = ["shop,id,n", "0,1,2147483647", "0,2,many", "0,3,", "0,1,1", "0,4,1"];
  const csv = new TextEncoder().encode(lines.join("\n"));
  const { table } = await create();
  assert.equal((await failure("invalid", () => table.import(csv, { format: "csv" }))).details.line, 3);
  assert.deepEqual(await scan(table), []);
  const rejected = [];
  const onReject = ({ row, line, error }) => void rejected.push([row, line, error.details.column]);
  const result = await table.import(csv, { format: "csv", onReject });
  assert.deepEqual(result, { rows: 5, changed: 2, rejected: 3, duplicate: false });
  assert.deepEqual(rejected, [[1, 3, "n"], [2, 4, "n"], [3, 5, "n"]]);
  assert.deepEqual((await scan(table)).map(({ id }) => id), [1, 4]);
});

Deno.test("an import that a bad row stopped resumes days later with onReject", async () => {
  const { site, table } = await create();
  const rows = ROWS.toSpliced(9000, 0, { shop: 0, id: "none", n: 1 });
  assert.equal((await failure("invalid", () => table.import(rows, KEY))).details.row, 9000);
  await site.age(1);
  const rejected = [];
  const result = await table.import(rows, { ...KEY, onReject: ({ row, data }) => void rejected.push([row, data]) });
  assert.deepEqual(result, { rows: 17_001, changed: 17_000 - 8192, rejected: 1, duplicate: false });
  assert.deepEqual([rejected, await scan(table)], [[[9000, rows[9000]]], SUMS]);
});
