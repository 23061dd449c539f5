import { assert, failure } from "../support/assert.ts";
import { range, scanned, world } from "./helpers.ts";

const events = { name: "events", columns: { n: "int32", note: "string?" }, retention: "1h", lake: true };
const rows = (start, end) => range(start, end, (n) => ({ n, note: n % 7 === 0 ? null : `note ${n % 50}` }));
const numbers = async (table, options?) => (await scanned(table, options)).map(({ n }) => n);

Deno.test("a scan joins the lake to KV with no gap or repeat, in the current schema", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  await table.append(rows(0, 100));
  await w.age(table);
  await table.append(rows(100, 130));
  await table.maintain();
  await table.append(rows(130, 150));
  assert.equal((await table.changes({ from: "earliest" })[Symbol.asyncIterator]().next()).value.changes[0].offset, 100);
  assert.deepEqual(await scanned(table), rows(0, 150));

  for (const limit of [33, 100]) {
    const paged = [];
    for (let after = undefined; after !== null;) {
      const page = await table.page({ limit, after });
      paged.push(...page.rows);
      after = page.next;
    }
    assert.deepEqual(paged, rows(0, 150));
  }

  await table.alter({ renameColumns: { n: "number" }, dropColumns: ["note"], addColumns: { extra: "int32?" } });
  const where = { number: { gte: 99, lt: 101 }, extra: { isNull: true } };
  assert.deepEqual(await scanned(table, { where }), [{ number: 99, extra: null }, { number: 100, extra: null }]);
  assert.deepEqual(await scanned(table, { where: { extra: 1 } }), []);
});

Deno.test("a cold scan skips files, row groups and columns", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...events, columns: { ...events.columns, noise: "float64" } });
  await table.append(rows(0, 140_000).map((row) => ({ ...row, noise: Math.sin(row.n) })));
  await w.age(table);
  const reading = async (options) => {
    w.store.bytesRead = 0;
    return [await numbers(table, options), w.store.bytesRead];
  };
  const [all, whole] = await reading({});
  assert.equal(all.length, 140_000);
  const [some, group] = await reading({ where: { n: { in: [139_000, 139_001] } } });
  assert.deepEqual(some, [139_000, 139_001]);
  assert.ok(group < whole / 5, `${group} of ${whole}`);
  assert.ok((await reading({ columns: ["n"] }))[1] < whole / 2);
  assert.deepEqual(await reading({ where: { n: { lt: 0 } } }), [[], 0]);
});

Deno.test("a scan goes on when the files that it planned to read are compacted and swept", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  for (let round = 0; round < 3; round++) {
    await table.append(rows(round * 10, round * 10 + 10));
    await w.age(table);
  }
  const seen = [];
  for await (const { n } of table.scan()) {
    if (seen.push(n) > 1) continue;
    await table.append(rows(30, 40));
    await w.age(table);
  }
  assert.deepEqual(seen, range(0, 30));
});

Deno.test("a scan of a partition that is dropped meanwhile is whole, or fails", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...events, partitionBy: ["truncate(10, n)"] });
  await table.append(rows(0, 20));
  await w.age(table);
  await failure("cursor_expired", async () => {
    for await (const { n } of table.scan()) {
      if (n > 0) continue;
      await table.dropPartitions({ n_trunc_10: 10 });
      await table.maintain();
    }
  });
});

Deno.test("a missing, short or damaged file is an error, never a shorter answer", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  await table.append(rows(0, 500));
  await w.age(table);
  const flipped = (bytes, at) => bytes.map((byte, index) => index === at ? byte ^ 1 : byte);
  for (const [ending, at] of [[".parquet", 100], [".manifest.avro", -30], [".list.avro", -30]]) {
    const [path, bytes] = [...w.store.files].find(([path]) => path.endsWith(ending));
    for (const damaged of [undefined, bytes.slice(0, -25), flipped(bytes, at < 0 ? bytes.length + at : at)]) {
      if (damaged) w.store.files.set(path, damaged);
      else w.store.files.delete(path);
      const fresh = (await w.instance()).table("events");
      assert.ok((await failure("corrupt", () => scanned(fresh))).message.includes(path));
    }
    w.store.files.set(path, bytes);
  }
  assert.equal((await scanned(table)).length, 500);
});
