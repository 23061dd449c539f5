// Options that a call does not know.
import { assert, contract, equal, failure, keyed, numbers, rowsOf } from "./harness.ts";

contract("a name that is an option of no call is refused, and nothing is done", async (db, { elsewhere }) => {
  const [log, table] = [await numbers(db), await keyed(db)];
  await table.upsert({ id: 1 });
  const backup = await new Response(db.backup()).bytes();
  const empty = await elsewhere();
  const calls = [
    ["append", "idempotencyKey", (options) => log.append({ n: 1 }, options)],
    ["upsert", "idempotencyKey", (options) => table.upsert({ id: 2 }, options)],
    ["insert", "idempotencyKey", (options) => table.insert({ id: 2 }, options)],
    ["patch", "idempotencyKey", (options) => table.patch({ id: 2 }, options)],
    ["delete", "columns", (options) => table.delete({ id: 1 }, options)],
    ["page", "after", (options) => table.page(options)],
    ["explain", "orderBy", (options) => table.explain(options)],
    ["import", "onReject", (options) => table.import([{ id: 2 }], options)],
    ["load", "mode", (options) => table.load([{ id: 2 }], options)],
    ["planBulk", "statistics", (options) => table.planBulk({ statistics: [], ...options })],
    ["rescale", "where", (options) => table.rescale({ buckets: 3, ...options })],
    ["maintain", "budgetMs", (options) => table.maintain(options)],
    ["maintain", "budgetMs", (options) => db.maintain(options)],
    ["createToken", "expiresIn", (options) => db.createToken({ tables: ["*"], can: ["read"], ...options })],
    ["restore", "signal", (options) => empty.restore(backup, options)],
  ];
  const streams = [
    ["scan", "where", (options) => table.scan(options)],
    ["scanArrow", "where", (options) => table.scanArrow(options)],
    ["changes", "consumer", (options) => table.changes(options)],
    ["backup", "signal", (options) => db.backup(options)],
  ];
  for (const entry of [...calls, ...streams]) {
    const [name, option, call] = entry;
    // Outside `failure`, since it must reject and not throw.
    const started = call({ filter: { id: 2 } });
    const error = await failure("invalid", () => streams.includes(entry) ? Array.fromAsync(started) : started);
    assert.match(error.message, new RegExp(`${name}\\(\\) with the option "filter"\\. It takes .*${option}`));
    equal(error.details, { option: "filter" });
  }
  await failure("invalid", () => log.append({ n: 1 }, { idempotencykey: "a" }));
  await failure("invalid", () => log.append({ n: 1 }, "a key"));
  await failure("invalid", () => rowsOf(table, ["id"]));
  equal([await rowsOf(log), await rowsOf(table), await empty.listTables()], [[], [{ id: 1, x: null, y: null }], []]);
});

contract("one bag of options serves several calls", async (db) => {
  const table = await keyed(db);
  const bag = { idempotencyKey: "a", limit: 5, from: "earliest", budgetMs: 60_000, signal: undefined };
  equal((await table.upsert({ id: 1 }, bag)).changed, 1);
  equal((await table.upsert({ id: 1 }, bag)).duplicate, true);
  equal((await table.import([{ id: 2 }], bag)).changed, 1);
  equal((await rowsOf(table, bag)).length, 2);
  equal((await Array.fromAsync(table.changes(bag)))[0].changes.length, 2);
  equal((await table.rescale({ buckets: 3, ...bag })).length, 1);
  equal(await db.maintain(bag), { done: true });
  equal((await Promise.all([{ id: 3 }].map(table.upsert.bind(table))))[0].changed, 1);
});
