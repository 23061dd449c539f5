// Files from before a column was widened stay as they are, and are read, pruned and merged as the wider type.
import { assert } from "../support/assert.ts";
import { assertLevel, hinted, scanned, world } from "./helpers.ts";

const columns = { n: "int32", x: "float32", price: "decimal(9,2)", total: "decimal(18,2)", note: "string" };
const widenColumns = { n: "int64", x: "float64", price: "decimal(12,2)", total: "decimal(30,2)", note: "string?" };
const narrow = (n) => ({ n, x: n + 0.5, price: `${n}.25`, total: `${n}.75`, note: "old" });
const wide = { n: 2 ** 40, x: 0.1, price: "9999999999.99", total: `${"9".repeat(28)}.99`, note: null };

Deno.test("a cold scan reads and prunes narrower files, and compaction joins them to wider ones", async () => {
  await using w = await world();
  const table = await w.db.createTable({ name: "t", columns, retention: "1h", lake: true });
  for (const n of [-3, 7]) {
    await table.append(narrow(n));
    await table.maintain();
  }
  const { files } = (await hinted(w.store, table)).contents;
  await table.alter({ widenColumns });
  await table.append(wide);
  const all = await scanned(table);
  await w.age(table);
  const { contents } = await hinted(w.store, table);
  assert.ok(files.every(({ name }) => contents.files.some((file) => file.name === name)));
  assert.deepEqual(await scanned(table), all);
  for (const where of [{ n: -3 }, { x: -2.5 }, { price: { lt: 0 } }, { total: "-3.75" }]) {
    const read = [];
    w.store.before = (_call, path) => path.endsWith(".parquet") && read.push(path);
    assert.deepEqual([await scanned(table, { where }), new Set(read).size], [[all[0]], 1]);
  }
  await table.append(narrow(8));
  assert.equal(await assertLevel(w.store, table), 4);
  assert.equal((await hinted(w.store, table)).contents.files.length, 1);
});

Deno.test("a backup from before a widening takes no wider file as it is", async () => {
  await using w = await world();
  const table = await w.db.createTable({ name: "t", columns, retention: "1h", lake: true });
  await table.append([1, 2, 3].map(narrow));
  await w.age(table);
  const backup = await new Response(w.db.backup()).bytes();
  await table.alter({ widenColumns });
  await table.erase({ n: 2 });
  await w.age(table);
  const wider = (await hinted(w.store, table)).contents.files.map(({ name }) => name);
  await using copy = await world(w.store);
  await copy.db.restore(backup);
  assert.equal(await assertLevel(w.store, copy.db.table("t")), 2);
  assert.ok((await hinted(w.store, copy.db.table("t"))).contents.files.every(({ name }) => !wider.includes(name)));
});
