import { assert, contract, equal, keyed, numbers, range, rowsOf } from "./harness.ts";

/** Gives a function that makes a change, and checks that the watch then yields what a scan gives. */
async function watching(table, options = {}) {
  const results = table.watch(options);
  const expect = async (next) => equal((await next).value, await rowsOf(table, { limit: 10_000, ...options }));
  await expect(results.next());
  const after = async (change) => {
    await change();
    await expect(results.next());
  };
  return Object.assign(after, { [Symbol.asyncDispose]: () => results.return() });
}

contract("a watch yields the scan's result at once, and again only when it differs", async (db) => {
  const table = await keyed(db);
  await using after = await watching(table, { where: { x: { gte: 1 } }, columns: ["x"] });
  await after(() => table.upsert([{ id: 2, x: 2 }, { id: 1, x: 1 }]));
  await after(async () => {
    await table.upsert({ id: 3, x: 0 });
    await table.patch({ id: 1, y: 5 });
    await table.patch({ id: 2, x: 0 });
  });
  await after(() => table.delete({ id: 1 }));
});

contract("a watch with a limit takes in the rows from past it", async (db) => {
  const table = await keyed(db, { buckets: 2 });
  await table.upsert(range(60, (id) => ({ id, x: id % 30 })));
  await using after = await watching(table, { orderBy: [["x", "desc"]], limit: 3 });
  await after(() => table.patch({ id: 0, x: 99 }));
  await after(() => table.patch({ id: 0, x: null }));
  await after(() => table.delete(range(50, (id) => ({ id: id + 10 }))));
  await after(() => table.upsert(range(50, (id) => ({ id: id + 100, x: id }))));
  await after(() => table.delete(range(40, (id) => ({ id: id + 110 }))));
});

contract("a watch orders every type as a scan does", async (db) => {
  const values = {
    "decimal(6,2)": ["10.00", "-0.50", "9.99", "-12.00"],
    int64: [2n ** 60n, -5n, 10n, 9n],
    float64: [NaN, -Infinity, 1.5, -2],
    string: ["\u{1F600}", "\uFFFD", "a", ""],
    bytes: [[200], [3, 1], [3], [30]].map((bytes) => Uint8Array.from(bytes)),
    timestamp: ["2024-01-01T00:00:00.5Z", "0900-01-01T00:00:00Z", "2024-01-01T00:00:00Z", "1969-12-31T23:59:59Z"],
    boolean: [true, false],
  };
  for (const [nth, [type, some]] of Object.entries(values).entries()) {
    const table = await db.createTable({
      name: `t${nth}`,
      columns: { id: "int32", v: `${type}?` },
      primaryKey: ["id"],
    });
    await using after = await watching(table, { orderBy: ["v"], reverse: nth % 2 === 1 });
    await after(() => table.upsert([...some, null].map((v, id) => ({ id, v }))));
  }
});

contract("a watch with no order keeps a scan's: by an index, by partition, or a log's", async (db) => {
  const indexed = await keyed(db, { indexes: { byX: ["x", "y"] } });
  const parted = await keyed(db, { name: "parted", partitionBy: ["bucket(4, id)"] });
  const wal = await keyed(db, { name: "wal", changelog: "wal" });
  for (const table of [indexed, parted, wal]) {
    await using after = await watching(table, { where: { x: 1 } });
    await after(() => table.upsert(range(9, (id) => ({ id, x: 1, y: -id }))));
    await after(() => table.upsert({ id: 4, x: 2 }));
    await after(() => table.load(range(9, (id) => ({ id, x: id % 2, y: id })), { mode: "overwrite" }));
  }
  const log = await numbers(db);
  await using after = await watching(log, { reverse: true, limit: 2 });
  await after(() => log.append([{ n: 1 }, { n: 2 }, { n: 3 }]));
});

contract("a watch follows a view, and a table that is altered or rescaled", async (db) => {
  const table = await keyed(db);
  const total = await table.createView({ name: "total", select: { sum: "sum(x)" } });
  await using afterInView = await watching(total, { fresh: true });
  await afterInView(() => table.upsert({ id: 1, x: 4 }).then(() => total.maintain()));
  await using after = await watching(table);
  await using afterInOne = await watching(table, { columns: ["x"] });
  await after(() => table.rescale({ buckets: 3 }).then(() => table.upsert({ id: 2, x: 1 })));
  await after(async () => {
    await table.alter({ addColumns: { z: "string?" }, renameColumns: { id: "key" } });
    await table.upsert({ key: 3, z: "new" });
  });
  await afterInOne(() => {});
  await after(async () => {
    await table.alter({ renameColumns: { x: "y", y: "x" } });
    await table.upsert({ key: 4, x: 7 });
  });
  await afterInOne(() => {});
});

contract("a watch's rows are the caller's to change", async (db) => {
  const table = await db.createTable({ name: "t", columns: { id: "int32", doc: "json" }, primaryKey: ["id"] });
  await table.upsert({ id: 0, doc: [1] });
  const results = table.watch({ limit: 2 });
  (await results.next()).value[0].doc.push(2);
  await table.upsert({ id: 1, doc: [] });
  equal((await results.next()).value, [{ id: 0, doc: [1] }, { id: 1, doc: [] }]);
  await results.return();
});

contract("a watch never shows a part of one commit, nor an older state", async (db) => {
  const table = await keyed(db, { buckets: 4 });
  const set = (x) => db.atomic().upsert(table, range(8, (id) => ({ id, x }))).commit();
  await set(0);
  const writing = (async () => {
    for (let x = 1; x <= 30; x++) await set(x);
  })();
  let last = -1;
  for await (const rows of table.watch()) {
    const [x, ...others] = new Set(rows.map((row) => row.x));
    assert(others.length === 0 && x > last, `${x} and ${others} came after ${last}`);
    rows.length = 0;
    if ((last = x) === 30) break;
  }
  await writing;
});

contract("a watch ends at its signal, and fails for a mistake, too many rows or a drop", async (db) => {
  const table = await keyed(db);
  const stop = new AbortController();
  for await (const _ of table.watch({ signal: stop.signal })) setTimeout(() => stop.abort(), 5);
  await assert.rejects(table.watch({ orderBy: ["nope"] }).next(), { code: "invalid", message: /nope/ });
  await assert.rejects(table.watch({ limt: 1 }).next(), { code: "invalid", message: /limt/ });
  await assert.rejects(table.watch({ limit: 10_001 }).next(), { code: "too_large", message: /10,000/ });
  await table.upsert(range(10_000, (id) => ({ id })));
  const [all, one] = [table.watch({ columns: ["id"] }), table.watch({ limit: 1 })];
  equal([(await all.next()).value.length, (await one.next()).value.length], [10_000, 1]);
  await table.upsert({ id: 10_000 });
  await assert.rejects(all.next(), { code: "too_large", message: /10,000/ });
  await assert.rejects(table.watch({ columns: ["id"] }).next(), { code: "too_large", message: /10,000/ });
  await db.dropTable(table.name);
  await assert.rejects(one.next(), { code: "not_found" });
});

contract("a watch heeds a new ttl without waiting for a change", async (db) => {
  const columns = { id: "int32", at: "timestamp" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["id"] });
  await table.upsert([{ id: 1, at: 0 }, { id: 2, at: Date.now() - 7_200_000 }, { id: 3, at: Date.now() }]);
  // Well short of a poll's wait.
  const signal = AbortSignal.timeout(10_000);
  const watches = [undefined, { id: { gt: 0 } }].map((where) => table.watch({ columns: ["id"], where, signal }));
  const next = (some = watches) => Promise.all(some.map(async (watch) => (await watch.next()).value?.length));
  equal(await next(), [3, 3]);
  const waiting = next();
  await new Promise((resolve) => setTimeout(resolve, 50));
  await table.alter({ ttl: { column: "at", after: "1d" } });
  equal(await waiting, [2, 2]);
  // Neither is waiting at this one.
  await table.alter({ ttl: { column: "at", after: "1h" } });
  for (const watch of watches) equal(await next([watch]), [1]);
  for (const watch of watches) await watch.return();
});
