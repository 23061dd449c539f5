// A reverse scan of a log goes on from KV into the lake.
import { backward, checkReversed, pagedBackward } from "../engine/reverse_support.ts";
import { assert, failure } from "../support/assert.ts";
import { range, world } from "./helpers.ts";

const events = { name: "events", columns: { n: "int32" }, retention: "1h", lake: true };
const rows = (start, end) => range(start, end, (n) => ({ n }));

Deno.test("a reverse scan joins KV to the lake, and pages go on while the log is tiered and trimmed", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  for (const start of [0, 20]) {
    await table.append(rows(start, start + 20));
    await w.age(table);
  }
  await table.append(rows(40, 60));
  for (const pages of [3, 7]) assert.equal(await checkReversed(table, {}, pages), 60);
  assert.equal(await checkReversed(table, { where: { n: { gte: 15, lt: 45 } } }), 30);

  w.store.bytesRead = 0;
  assert.deepEqual(await backward(table, { limit: 19 }), rows(41, 60).reverse());
  assert.equal(w.store.bytesRead, 0);
  const found = await pagedBackward(table, { limit: 13 }, async (pages) => {
    await table.append(rows(100 * pages, 100 * pages + 5));
    await w.age(table);
  });
  assert.deepEqual(found, rows(0, 60).reverse());
});

Deno.test("row groups, and the slices of a wide one, are read from the last", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  await table.append(rows(0, 70_000));
  await w.age(table);
  w.store.bytesRead = 0;
  assert.deepEqual(await backward(table, { limit: 3 }), rows(69_997, 70_000).reverse());
  const tailBytes = w.store.bytesRead;

  await table.alter({ addColumns: Object.fromEntries(range(0, 20, (at) => [`added${at}`, "int32?"])) });
  let expected = 70_000;
  for await (const { vectors } of (await table.openScan({ reverse: true })).batches) {
    assert.ok(vectors[0].cells.every((n) => n === --expected));
  }
  assert.equal(expected, 0);
  assert.ok(w.store.bytesRead > 2 * tailBytes, "the last rows were read without the first row group");
});

Deno.test("a reverse scan goes on when its files are compacted and swept, and fails if one is lost", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  for (const start of [0, 10, 20]) {
    await table.append(rows(start, start + 10));
    await w.age(table);
  }
  const parquetPaths = () => [...w.store.files.keys()].filter((path) => path.endsWith(".parquet"));
  const planned = parquetPaths();
  const seen = [];
  for await (const row of table.scan({ reverse: true })) {
    if (seen.push(row) > 1) continue;
    await table.append(rows(30, 40));
    await w.age(table);
  }
  assert.ok(planned.length > 1 && planned.every((path) => !w.store.files.has(path)));
  assert.deepEqual(seen, rows(0, 30).reverse());
  w.store.files.delete(parquetPaths()[0]);
  await failure("corrupt", () => backward(table));
});

Deno.test("a reverse scan fails if its partition is dropped before it comes to the lake", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...events, partitionBy: ["truncate(10, n)"] });
  await table.append(rows(0, 5));
  await w.age(table);
  await table.append(rows(5, 6));
  await failure("cursor_expired", async () => {
    for await (const { n } of table.scan({ reverse: true })) {
      if (n !== 5) continue;
      await table.dropPartitions({ n_trunc_10: 0 });
      await table.maintain();
    }
  });
});
