// Atomic commits. The limits that take megabytes to reach are in tests/interop/atomic_sizes_test.ts.
import { tableFromArrays } from "../../storage/formats/arrow/lib.ts";
import {
  assert,
  contract,
  counters,
  equal,
  failure,
  feedOf,
  historyOf,
  keyed,
  numbers,
  range,
  rowsOf,
  sameItems,
} from "./harness.ts";

const row = (id, x = null, y = null) => ({ id, x, y });
const RETURNING = { returning: true };
const unmet = (step, row = 0) => ({ ok: false, step, row });

contract("an order, its stock and its audit row are stored together or not at all", async (db, world) => {
  const [stock, orders, audit] = [await counters(db, { buckets: 4 }), await keyed(db), await numbers(db)];
  await stock.upsert({ id: 7, total: 5 });
  const instances = [db, await world.instance()];
  const order = (id) =>
    instances[id % 2].atomic()
      .insert("keyed", { id })
      .append("numbers", { n: id })
      .patch("counters", { id: 7, total: -2 }, { if: { total: { gte: 2 } } })
      .commit();
  const replies = await Promise.all(range(20, order));
  equal(replies.filter(({ ok }) => !ok), range(18, () => unmet(2)));
  const winners = range(20).filter((id) => replies[id].ok);
  equal([await rowsOf(stock), await rowsOf(orders)], [[{ id: 7, total: 1 }], winners.map((id) => row(id))]);
  sameItems(await rowsOf(audit), winners.map((n) => ({ n })));
});

contract("each step sees those before it, has its own result, and shows in the feed", async (db) => {
  const [table, log] = [await keyed(db), await numbers(db)];
  const { cursor } = await feedOf(table);
  const result = await db.atomic()
    .check(table, [{ id: 1 }, { id: 2 }], null)
    .insert(table, [row(1, 1), row(2, 2)])
    .check(table, { id: 1 }, { x: 1 })
    .patch(table, { id: 1, y: 5 }, { if: { x: 1 }, returning: true })
    .append(log, [{ n: 1 }, { n: 2 }])
    .delete(table, [{ id: 2 }, { id: 3 }], RETURNING)
    .check(table, { id: 2 }, null)
    .delete(table, { id: 1 }, { columns: ["x"], if: { y: 5 } })
    .upsert(table, [])
    .commit();
  equal(result, {
    ok: true,
    duplicate: false,
    results: [
      { rows: 2, changed: 0 },
      { rows: 2, changed: 2 },
      { rows: 1, changed: 0 },
      { rows: 1, changed: 1, unchanged: [], returned: [row(1, 1, 5)] },
      { rows: 2, changed: 2 },
      { rows: 2, changed: 1, unchanged: [1], returned: [null, null] },
      { rows: 1, changed: 0 },
      { rows: 1, changed: 1, unchanged: [] },
      { rows: 0, changed: 0 },
    ],
  });
  equal(await historyOf(table, { from: cursor }), [
    ["insert", null, row(1, 1)],
    ["insert", null, row(2, 2)],
    ["update", row(1, 1), row(1, 1, 5)],
    ["delete", row(2, 2), null],
    ["update", row(1, 1, 5), row(1, null, 5)],
  ]);
  equal(await historyOf(log), [["insert", null, { n: 1 }], ["insert", null, { n: 2 }]]);
  equal(await db.atomic().commit(), { ok: true, duplicate: false, results: [] });
});

contract("a commit names the first step and row that did not hold, whichever bucket has it", async (db) => {
  const table = await keyed(db, { buckets: 8 });
  const stored = range(20, (id) => row(id, id));
  await table.upsert(stored);
  const first = () => db.atomic().upsert(table, row(50));
  const FAILING = [
    [first().check(table, stored, { x: { lt: 11 } }).check(table, { id: 0 }, null), unmet(1, 11)],
    [first().check(table, [{ id: 0 }, { id: 99 }], {}), unmet(1, 1)],
    [first().check(table, [{ id: 99 }, { id: 50 }, ...stored], null), unmet(1, 1)],
    [first().insert(table, [row(60), row(61), row(60), ...stored]), unmet(1, 2)],
    [first().upsert(table, [row(99), ...stored], { if: { x: { lt: 3 } } }), unmet(1, 4)],
    [first().patch(table, [row(0), row(99)], { if: {} }), unmet(1, 1)],
    [first().delete(table, [row(0), row(0)], { if: {} }), unmet(1, 1)],
  ];
  for (const [commit, expected] of FAILING) equal(await commit.commit(), expected);
  equal((await table.stats()).changes, 20);
});

contract("steps merge by their table's engine, and a row that loses does not fail the commit", async (db) => {
  const TABLES = [
    [{ changelog: "wal" }, [], row(1, 1, 10)],
    [{ merge: { engine: "first_row" } }, [0], row(1, 5, 0)],
    [{ merge: { engine: "versioned", column: "x" } }, [0], row(1, 5, 0)],
    [{ merge: { engine: "versioned", groups: { x: ["y"] } } }, [0], row(1, 5, 0)],
    [{ merge: { engine: "aggregate", functions: { x: "sum" } }, changelog: "wal" }, [], row(1, 6, 10)],
  ];
  const commit = db.atomic();
  for (const [index, [definition]] of TABLES.entries()) {
    const table = await keyed(db, { name: `t${index}`, ...definition });
    await table.upsert(row(1, 5, 0));
    commit.upsert(table, row(1, 1, 10), { if: { x: 5 }, returning: true });
  }
  const expected = TABLES.map(([, unchanged, after]) => [unchanged, [after]]);
  equal((await commit.commit()).results.map(({ unchanged, returned }) => [unchanged, returned]), expected);
  for (const [index, [, , after]] of TABLES.entries()) equal(await rowsOf(db.table(`t${index}`)), [after]);
  equal((await historyOf(db.table("t0"))).at(-1), ["upsert", null, row(1, 1, 10)]);
  // An insert that an earlier delete outranks is not stored, so it does not hold.
  equal(await db.atomic().delete("t2", row(1, 9)).insert("t2", row(1, 8)).commit(), unmet(1));
});

contract("steps honour row kinds, auto-increment ids and a table's rule for deletes", async (db) => {
  const columns = { id: "int32", serial: "int64", kind: "string" };
  const kinds = await keyed(db, { name: "kinds", columns, autoIncrement: "serial", rowKind: "kind" });
  const ignoring = await keyed(db, { name: "ignoring", deletes: "ignore" });
  const rejecting = await keyed(db, { name: "rejecting", deletes: "reject" });
  const { results } = await db.atomic()
    .insert(kinds, [{ id: 1, kind: "+I" }, { id: 2, kind: "+I" }], RETURNING)
    .upsert(kinds, [{ id: 1, kind: "-D" }, { id: 2, kind: "+U" }], { if: {}, returning: true })
    .insert(ignoring, row(1))
    .delete(ignoring, row(1), { if: {}, returning: true })
    .commit();
  const kept = { id: 2, serial: 2n, kind: "+U" };
  equal(results[0].returned.map(({ serial }) => serial), [1n, 2n]);
  equal([results[1].returned, await rowsOf(kinds)], [[null, kept], [kept]]);
  equal(results[3], { rows: 1, changed: 0, unchanged: [0], returned: [row(1)] });
  equal(await db.atomic().upsert(kinds, { id: 1, kind: "-D" }, { if: {} }).commit(), unmet(0));
  equal(await db.atomic().delete(ignoring, row(1), { if: { x: 1 } }).commit(), unmet(0));
  const deleting = db.atomic().upsert(rejecting, row(1)).delete(rejecting, row(1));
  equal((await failure("invalid", () => deleting.commit())).details.step, 1);
});

contract("a partition is made only by a commit that stores something in it", async (db) => {
  const table = await keyed(db, { partitionBy: ["id"] });
  const log = await numbers(db, { partitionBy: ["n"] });
  const partitions = async () => [...await table.partitions(), ...await log.partitions()].map(({ values }) => values);
  equal((await db.atomic().check(table, { id: 1 }, null).commit({ idempotencyKey: "a" })).ok, true);
  equal(await db.atomic().insert(table, row(1)).append(log, { n: 1 }).check(table, { id: 2 }, {}).commit(), unmet(2));
  await failure("invalid", () => db.atomic().insert(table, row(1)).append(log, { n: "x" }).commit());
  equal(await partitions(), []);
  const storing = db.atomic().check(table, { id: 2 }, null).insert(table, row(1)).append(log, { n: 3 });
  equal((await storing.commit({ idempotencyKey: "a" })).ok, true);
  equal(await partitions(), [{ id: 1 }, { n: 3 }]);
  await table.upsert(row(2));
  equal((await storing.commit({ idempotencyKey: "a" })).duplicate, true);
});

contract(
  "a repeat is told the first commit's outcome, after a rescale, an alter and a rename too",
  async (db, world) => {
    const [table, log] = [await keyed(db, { buckets: 2 }), await numbers(db, { buckets: 2 })];
    const other = await world.instance();
    const send = (instance, x, condition = { [x]: { in: [1, 2] } }) =>
      instance.atomic()
        .check("keyed", { id: 9 }, null)
        .upsert("keyed", range(4, (id) => ({ id, [x]: id })), { if: condition, returning: true })
        .append("numbers", { n: 1 })
        .delete("keyed", [{ id: 0 }, { id: 8 }], RETURNING)
        .commit({ idempotencyKey: "a" });
    const repeat = (returned) => ({
      ok: true,
      duplicate: true,
      results: [
        { rows: 1, changed: 0 },
        { rows: 4, changed: 0, unchanged: [], returned },
        { rows: 1, changed: 0 },
        { rows: 2, changed: 0, unchanged: [1], returned: [null, null] },
      ],
    });
    equal((await send(db, "x")).results.map(({ changed }) => changed), [0, 4, 1, 1]);
    await table.upsert(row(9));
    equal(await send(other, "x", { x: { in: [2, 1] } }), repeat(range(4, (id) => row(id, id))));
    equal((await failure("conflict", () => send(other, "x", {}))).details.reason, "key_reused");
    await table.rescale({ buckets: 5 });
    await log.alter({ partitionBy: ["n"] });
    equal(await send(other, "x"), repeat(range(4, (id) => row(id, id))));
    await table.alter({ dropColumns: ["y"], renameColumns: { x: "w" }, addColumns: { z: "bytes?" } });
    equal(await send(other, "w"), repeat(range(4, (id) => ({ id, w: id, z: null }))));
    equal([(await rowsOf(table)).length, await rowsOf(log)], [4, [{ n: 1 }]]);
  },
);

contract("a commit that does not hold leaves its key free, and a plain write cannot share one", async (db) => {
  const table = await keyed(db);
  const options = { idempotencyKey: "ключ" };
  const commit = db.atomic().patch(table, { id: 1, x: 1 }, { if: {} });
  equal(await commit.commit(options), unmet(0));
  await table.upsert(row(1));
  equal([(await commit.commit(options)).duplicate, (await commit.commit(options)).duplicate], [false, true]);
  await failure("conflict", () => table.patch({ id: 1, x: 1 }, { if: {}, ...options }));
  equal((await commit.commit()).duplicate, false);
});

contract("a commit over 64 buckets that overflows in one stores nothing, and its key stays free", async (db) => {
  const table = await counters(db, { buckets: 64 });
  await table.upsert({ id: 499, total: 2 ** 31 - 1 });
  const ones = range(500, (id) => ({ id, total: 1 }));
  const send = () => db.atomic().upsert(table, ones).commit({ idempotencyKey: "a" });
  equal((await failure("invalid", send)).details, { step: 0, row: 499, column: "total" });
  equal((await rowsOf(table)).length, 1);
  await table.delete({ id: 499 });
  equal([(await send()).duplicate, (await send()).duplicate], [false, true]);
  equal(await rowsOf(table), ones);

  await keyed(db);
  await failure("too_large", () => db.atomic().upsert(table, ones).check("keyed", { id: 1 }, null).commit());
});

contract("a commit takes 16 tables, 10,000 steps, and 1,000 returned rows a step", async (db) => {
  const logs = await Promise.all(range(17, (n) => numbers(db, { name: `log${n}` })));
  const appending = (tables) => tables.reduce((commit, log) => commit.append(log, { n: 1 }), db.atomic()).commit();
  await failure("too_large", () => appending(logs));
  equal((await appending(logs.slice(1))).results.length, 16);
  await failure("too_large", () => appending(range(10_001, () => logs[0])));
  equal([await rowsOf(logs[0]), await rowsOf(logs[16])], [[], [{ n: 1 }]]);

  const table = await keyed(db);
  const rows = range(1001, (id) => row(id));
  const { details } = await failure("too_large", () => db.atomic().upsert(table, rows, RETURNING).commit());
  equal(details, { step: 0, option: "returning" });
  equal((await db.atomic().upsert(table, rows.slice(1), RETURNING).commit()).results[0].returned, rows.slice(1));
});

contract("an error names its step, and nothing is stored", async (db, world) => {
  const [table, log] = [await keyed(db), await numbers(db)];
  const strict = await keyed(db, { name: "strict", columns: { id: "int32", x: "int32", doc: "json?" } });
  await (await keyed(db, { name: "dropped" })).upsert(row(1));
  await (await world.instance()).dropTable("dropped");
  const foreign = (await world.instance()).table("keyed");
  const circular = {};
  circular.self = circular;
  const FAULTS = [
    ["invalid", (c) => c.upsert(table, [row(2), row("x")]), { row: 1, column: "id" }],
    ["invalid", (c) => c.upsert(table, { id: 2, z: 1 }), { row: 0, column: "z" }],
    ["invalid", (c) => c.upsert(table), { row: 0 }],
    ["invalid", (c) => c.upsert(table, new Uint8Array(8)), { row: 0 }],
    ["invalid", (c) => c.patch(strict, [{ id: 1, x: 1 }, { id: 2 }]), { row: 1, column: "x" }],
    ["invalid", (c) => c.upsert(table, row(2), { if: { z: 1 } }), { column: "z" }],
    ["invalid", (c) => c.upsert(table, row(2), { if: null }), { option: "if" }],
    ["invalid", (c) => c.upsert(table, row(2), { returning: "yes" }), { option: "returning" }],
    ["invalid", (c) => c.upsert(table, row(2), { idempotencyKey: "a" }), { option: "idempotencyKey" }],
    ["invalid", (c) => c.upsert(table, row(2), { columns: ["x"] })],
    ["invalid", (c) => c.delete(table, row(2), { columns: "x" })],
    ["invalid", (c) => c.insert(table, row(2), { if: {} }), { option: "if" }],
    ["invalid", (c) => c.append(log, { n: 1 }, { if: {} }), { option: "if" }],
    ["invalid", (c) => c.append(log, { n: 1 }, RETURNING), { option: "returning" }],
    ["invalid", (c) => c.append(table, row(2))],
    ["invalid", (c) => c.upsert(log, { n: 1 })],
    ["invalid", (c) => c.check(log, { n: 1 }, null)],
    ["invalid", (c) => c.check(table, { id: 1 })],
    ["invalid", (c) => c.check(table, {}, null), { row: 0, column: "id" }],
    ["invalid", (c) => c.upsert("no/name", row(2))],
    ["invalid", (c) => c.upsert(foreign, row(2))],
    ["not_found", (c) => c.upsert("missing", row(2))],
    ["not_found", (c) => c.upsert("dropped", row(2))],
    ["too_large", (c) => c.upsert(strict, { id: 1, x: 1, doc: circular })],
  ];
  for (const [code, add, expected = {}] of FAULTS) {
    const { details } = await failure(code, () => add(db.atomic().upsert(table, row(1))).commit());
    equal(details, { ...details, step: 1, ...expected }, `${add}: ${JSON.stringify(details)}`);
  }
  const sound = db.atomic().upsert(table, row(1));
  for (const options of [{ if: {} }, { idempotencyKye: "a" }, { idempotencyKey: "" }, { idempotencyKey: 1 }]) {
    await failure("invalid", () => sound.commit(options));
  }
  await assert.rejects(sound.commit({ signal: AbortSignal.abort() }), { name: "AbortError" });
  equal([await rowsOf(table), await rowsOf(log), await rowsOf(strict)], [[], [], []]);
});

contract("a step takes Arrow rows, rows of a class, and objects that are filled again", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", n: "int64?" } });
  const arrow = tableFromArrays({ id: Int32Array.of(1, 2, 3), n: BigInt64Array.of(1n, 2n, 2n ** 60n) });
  const commit = db.atomic()
    .insert(table, arrow.slice(1), RETURNING)
    .check(table, arrow.slice(1).batches[0], {})
    .upsert(table, arrow.slice(0, 0))
    .upsert(
      table,
      new class Row {
        id = 4;
      }(),
    );
  const reused = {};
  for (reused.id of [5, 6]) commit.insert(table, reused);
  const condition = { id: { in: [5] } };
  commit.check(table, { id: 5 }, condition);
  condition.id.in[0] = 6;
  const { results } = await commit.commit();
  equal(results[0].returned, [{ id: 2, n: 2n }, { id: 3, n: 2n ** 60n }]);
  equal(results.map(({ rows }) => rows), [2, 2, 0, 1, 1, 1, 1]);
  equal((await rowsOf(table)).map(({ id }) => id), [2, 3, 4, 5, 6]);
  const stray = db.atomic().upsert(table, []).upsert(table, tableFromArrays({ id: Float64Array.of(1, 1.5) }));
  equal((await failure("invalid", () => stray.commit())).details, { step: 1, row: 1, column: "id" });
});

contract("a step keeps its rows as they were when it was added, however deep the caller changes them", async (db) => {
  const table = await db.createTable({
    name: "copies",
    columns: { id: "int32", at: "timestamp", data: "bytes", doc: "json" },
    primaryKey: ["id"],
    partitionBy: ["id"],
  });
  const reused = new (class {
    id = 0;
    at = new Date(0);
    data = new Uint8Array(1);
    doc = { list: [0] };
  })();
  const fill = (n: number) => reused.at.setTime(reused.id = reused.data[0] = reused.doc.list[0] = n);
  const atomic = db.atomic();
  for (const n of [1, 2]) atomic.insert(table, (fill(n), reused));
  const commit = atomic.commit();
  fill(3);
  await commit;
  const at = (n: number) => `1970-01-01T00:00:00.00${n}000Z`;
  equal(await rowsOf(table), [1, 2].map((n) => ({ id: n, at: at(n), data: Uint8Array.of(n), doc: { list: [n] } })));
  const cyclic = { id: 4, at: 0, data: "", doc: {} };
  cyclic.doc = { a: cyclic, b: cyclic };
  await assert.rejects(db.atomic().insert(table, cyclic).commit(), { name: "FreshetError" });
});

contract("options that ask for nothing are passed over", async (db) => {
  const [table, log] = [await keyed(db), await numbers(db)];
  equal(await table.insert({ id: 1 }, { if: undefined }), { rows: 1, changed: 1, duplicate: false });
  equal(await log.append([], { returning: false }), { rows: 0, changed: 0, duplicate: false });
});
