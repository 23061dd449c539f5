// `if` and `returning` on plain writes.
import { tableFromArrays } from "../../storage/formats/arrow/lib.ts";
import { assert, contract, counters, equal, failure, historyOf, keyed, numbers, range, rowsOf } from "./harness.ts";

const statuses = (db, more = {}) => keyed(db, { columns: { id: "int32", status: "string?" }, ...more });
const row = (id, x = null, y = null) => ({ id, x, y });
const told = ({ changed, unchanged, returned }) => [changed, unchanged, returned];
const RETURNING = { returning: true };

contract("200 racers on two instances fill a quota of 50 exactly", async (db, world) => {
  const quotas = [await counters(db), (await world.instance()).table("counters")];
  const take = (n) => quotas[n % 2].upsert({ id: 1, total: 1 }, { if: { total: { lt: 50 } }, returning: true });
  const replies = await Promise.all(range(200, take));
  const admitted = replies.filter(({ unchanged }) => unchanged.length === 0).map(({ returned }) => returned[0].total);
  equal(admitted.sort((a, b) => a - b), range(50, (n) => n + 1));
  equal(await rowsOf(quotas[0]), [{ id: 1, total: 50 }]);
});

contract("each row is tested in its turn, and with no stored row only an upsert acts", async (db) => {
  const table = await statuses(db, { buckets: 3 });
  await table.upsert({ id: 1, status: "paid" });
  const rows = [{ id: 1, status: "shipped" }, { id: 1, status: "cancelled" }, { id: 2, status: "shipped" }];
  const options = { if: { status: "paid" }, returning: true };
  equal(await table.patch(rows, options), {
    rows: 3,
    changed: 1,
    duplicate: false,
    unchanged: [1, 2],
    returned: [rows[0], rows[0], null],
  });
  equal(told(await table.delete(rows, options)), [0, [0, 1, 2], [rows[0], rows[0], null]]);
  equal(told(await table.upsert(rows, options)), [1, [0, 1], [rows[0], rows[0], rows[2]]]);
  equal(told(await table.patch([{ id: 2, status: "x" }, { id: 3, status: "x" }], { if: {} })), [1, [1], undefined]);
  equal(told(await table.delete(rows, { ...options, if: { status: "x" } })), [1, [0, 1], [rows[0], rows[0], null]]);
  equal(await rowsOf(table), [rows[0]]);
});

contract("a result has a field only if it was asked for", async (db) => {
  const table = await keyed(db);
  const counts = { rows: 1, changed: 1, duplicate: false };
  equal(await table.upsert(row(1), { if: undefined, returning: false }), counts);
  equal(await table.upsert(row(1), { if: {} }), { ...counts, unchanged: [] });
  equal(await table.insert(row(2), RETURNING), { ...counts, unchanged: [], returned: [row(2)] });
  equal(await table.upsert([], RETURNING), { rows: 0, changed: 0, duplicate: false, unchanged: [], returned: [] });
  equal(told(await table.insert(row(2, 9), RETURNING)), [0, [0], [row(2)]]);
  equal(told(await table.patch({ id: 2 }, RETURNING)), [0, [0], [row(2)]]);
});

contract("a row that meets its condition is still merged by the table's engine", async (db) => {
  // The first row meets the condition and has a lower x. The second has a higher one, and the third a higher one yet.
  const sent = [row(1, 1, 10), row(1, 7, 20), row(1, 9, 30)];
  const ENGINES = [
    [{ engine: "last_row" }, [2], [row(1, 1, 10), row(1, 7, 20), row(1, 7, 20)]],
    [{ engine: "first_row" }, [0, 1, 2], [row(1, 5, 0), row(1, 5, 0), row(1, 5, 0)]],
    [{ engine: "versioned", column: "x" }, [0, 2], [row(1, 5, 0), row(1, 7, 20), row(1, 7, 20)]],
    [{ engine: "versioned", groups: { x: ["y"] } }, [0, 2], [row(1, 5, 0), row(1, 7, 20), row(1, 7, 20)]],
    [{ engine: "aggregate", functions: { x: "sum", y: "min" } }, [2], [row(1, 6, 0), row(1, 13, 0), row(1, 13, 0)]],
  ];
  for (const [index, [merge, unchanged, returned]] of ENGINES.entries()) {
    const table = await keyed(db, { name: `t${index}`, merge });
    await table.upsert(row(1, 5, 0));
    const result = await table.upsert(sent, { if: { x: { lt: 7 } }, returning: true });
    equal([merge, told(result)], [merge, [3 - unchanged.length, unchanged, returned]]);
    equal((await historyOf(table)).length, 1 + result.changed);
  }
});

contract("a versioned delete that fails its condition does not hold older rows off", async (db) => {
  const table = await keyed(db, { merge: { engine: "versioned", column: "x" } });
  await table.upsert(row(1, 1));
  equal(told(await table.delete([row(1, 9), row(2, 9)], { if: { y: 5 } })), [0, [0, 1], undefined]);
  equal((await table.upsert([row(1, 2), row(2, 2)])).changed, 2);
  equal(told(await table.delete([row(1, 1), row(2, 9)], { if: {}, returning: true })), [1, [0], [row(1, 2), null]]);
  equal(told(await table.upsert(row(2, 3), { if: {}, returning: true })), [0, [0], [null]]);
});

contract("both kinds of changelog have only the rows that met their condition, even from runs", async (db, world) => {
  for (const changelog of ["full", "wal"]) {
    const table = await keyed(db, { name: changelog, changelog });
    await table.upsert([row(1, 1), row(2, 2)]);
    await table.maintain();
    const cold = (await world.instance()).table(changelog);
    const result = await cold.upsert([row(1, 10), row(2, 20)], { if: { x: 2 }, returning: true });
    equal(told(result), [1, [0], [row(1, 1), row(2, 20)]]);
    const change = changelog === "full" ? ["update", row(2, 2), row(2, 20)] : ["upsert", null, row(2, 20)];
    equal((await historyOf(table)).slice(2), [change]);
  }
});

contract("conditions hold for row kinds, auto-increment ids, and every kind of delete", async (db) => {
  const columns = { id: "int32", serial: "int64", kind: "string" };
  const kinds = await keyed(db, { name: "kinds", columns, autoIncrement: "serial", rowKind: "kind" });
  const { returned: [first] } = await kinds.insert({ id: 1, kind: "+I" }, RETURNING);
  equal(first, { id: 1, serial: 1n, kind: "+I" });
  const stream = [{ id: 1, kind: "-D" }, { id: 2, kind: "-D" }];
  equal(told(await kinds.upsert(stream, { if: { serial: 2n }, returning: true })), [0, [0, 1], [first, null]]);
  equal(told(await kinds.upsert(stream, { if: { serial: 1n }, returning: true })), [1, [1], [null, null]]);

  const partial = await keyed(db, { name: "partial" });
  await partial.upsert([row(1, 1, 1), row(2, 1), row(3, 3, 3)]);
  const cleared = await partial.delete([row(1), row(2), row(3)], { columns: ["x"], if: { x: 1 }, returning: true });
  equal(told(cleared), [2, [2], [row(1, null, 1), null, row(3, 3, 3)]]);

  const ignoring = await keyed(db, { name: "ignoring", deletes: "ignore" });
  await ignoring.upsert(row(1));
  equal(told(await ignoring.delete(row(1), { if: {}, returning: true })), [0, [0], [row(1)]]);
  const rejecting = await keyed(db, { name: "rejecting", deletes: "reject" });
  await failure("invalid", () => rejecting.delete(row(1), { if: { x: 1 } }));
});

contract("a condition works in a partition that does not exist yet", async (db) => {
  const table = await keyed(db, { partitionBy: ["id"] });
  equal(told(await table.patch(row(1, 1), { if: {}, returning: true })), [0, [0], [null]]);
  equal(told(await table.delete(row(2), { if: {}, returning: true })), [0, [0], [null]]);
  equal(told(await table.upsert([row(3, 1), row(3, 2)], { if: { x: 9 } })), [1, [1], undefined]);

  const patchAbsent = () => table.patch(row(4, 1), { if: {}, idempotencyKey: "a" });
  equal((await patchAbsent()).unchanged, [0]);
  await table.upsert(row(4, 0));
  equal([(await patchAbsent()).unchanged, await table.get({ id: 4 })], [[0], row(4, 0)]);
});

contract("a repeat gives the first call's outcome, though the condition now holds", async (db, world) => {
  const table = await statuses(db);
  await table.upsert({ id: 1, status: "new" });
  const ship = (handle) => handle.patch({ id: 1, status: "shipped" }, { if: { status: "paid" }, idempotencyKey: "a" });
  equal(await ship(table), { rows: 1, changed: 0, duplicate: false, unchanged: [0] });
  await table.upsert({ id: 1, status: "paid" });
  equal(await ship((await world.instance()).table("keyed")), { rows: 1, changed: 0, duplicate: true, unchanged: [0] });
  equal(await rowsOf(table), [{ id: 1, status: "paid" }]);
});

contract("a repeat is told the same after a rescale, an alter and a rename", async (db) => {
  const table = await keyed(db, { buckets: 2 });
  await table.upsert(range(6, (id) => row(id, id % 2)));
  const send = (x) => table.patch(range(6, (id) => ({ id, [x]: 7 })), { if: { [x]: 1 }, ...options });
  const options = { returning: true, idempotencyKey: "a" };
  const after = range(6, (id) => row(id, id % 2 * 7));
  const repeat = { rows: 6, changed: 0, duplicate: true, unchanged: [0, 2, 4] };
  equal(told(await send("x")), [3, [0, 2, 4], after]);
  await table.upsert(range(6, (id) => row(id, 1)));
  await table.rescale({ buckets: 5 });
  equal(await send("x"), { ...repeat, returned: after });
  await table.alter({ addColumns: { z: "string?" }, dropColumns: ["y"] });
  equal(await send("x"), { ...repeat, returned: after.map(({ id, x }) => ({ id, x, z: null })) });
  await table.alter({ renameColumns: { x: "w" } });
  equal(await send("w"), { ...repeat, returned: after.map(({ id, x }) => ({ id, w: x, z: null })) });
  equal(await rowsOf(table, { where: { w: 7 } }), []);
});

contract("a repeat must have an equal condition, however it is spelt", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", n: "int64?", at: "timestamp?" } });
  const send = (condition, more) => table.upsert({ id: 1 }, { if: condition, idempotencyKey: "a", ...more });
  await send({ id: 1, n: { in: [1n, 2n] }, at: { gte: new Date(0), lt: "2030-01-01" } });
  const respelt = { at: { lt: "2030-01-01T01:00:00+01:00", gte: 0 }, n: { in: ["2", 1, 1] }, id: { eq: 1 } };
  equal((await send(respelt)).duplicate, true);
  const others = [[{ ...respelt, id: 2 }], [{}], [undefined], [respelt, RETURNING]];
  for (const other of others) equal((await failure("conflict", () => send(...other))).details.reason, "key_reused");
});

contract("a condition that cannot be applied is refused, and never passed over", async (db) => {
  const [table, log] = [await keyed(db), await numbers(db)];
  const REFUSED = [
    ["if", () => log.append({ n: 1 }, { if: {} })],
    ["returning", () => log.append({ n: 1 }, RETURNING)],
    ["if", () => table.insert(row(1), { if: {} })],
    ["if", () => table.import([row(1)], { if: {} })],
    ["returning", () => table.import([row(1)], RETURNING)],
    ["if", () => table.load([row(1)], { if: {} })],
    ...[null, "x", 1, [], new Map(), () => true].map((bad) => ["if", () => table.upsert(row(1), { if: bad })]),
    ...["true", 1, null].map((bad) => ["returning", () => table.upsert(row(1), { returning: bad })]),
  ];
  for (const [option, call] of REFUSED) equal((await failure("invalid", call)).details.option, option, `${call}`);
  for (const bad of [{ z: 1 }, { x: "one" }, { x: { near: 1 } }, { x: undefined }, { x: { lt: undefined } }]) {
    await failure("invalid", () => table.upsert(row(1), { if: bad }));
  }
  await failure("invalid", () => log.upsert({ n: 1 }, { if: {} }));
  equal([await rowsOf(table), await rowsOf(log)], [[], []]);
});

/** By type: a value as it is read, and the nearest other one. */
const NEIGHBOURS = {
  boolean: [true, false],
  int32: [-(2 ** 31), 1 - 2 ** 31],
  int64: [2n ** 53n + 1n, 2n ** 53n],
  float32: [-Infinity, -1.5],
  float64: [0.1 + 0.2, 0.3],
  "decimal(38,3)": ["99999999999999999999999999999999999.999", "99999999999999999999999999999999999.998"],
  string: ["ü🌊\0&+%#", "ü🌊\0& %#"],
  bytes: [new Uint8Array([0, 251, 255]), new Uint8Array([0, 251])],
  date: ["2024-02-29", "2024-03-01"],
  timestamp: ["2024-02-29T12:00:00.000001Z", "2024-02-29T12:00:00.000000Z"],
};

contract("every type can be tested, and is returned as a lookup gives it", async (db) => {
  const types = Object.entries(NEIGHBOURS);
  const columns = { id: "int32", doc: "json?", ...Object.fromEntries(types.map(([type], n) => [`c${n}`, `${type}?`])) };
  const table = await keyed(db, { columns });
  const values = Object.fromEntries(types.map(([, [value]], n) => [`c${n}`, value]));
  const full = { id: 1, doc: { __type: "bigint", value: "1" }, ...values };
  const { returned } = await table.upsert([full, { id: 2 }], RETURNING);
  equal([returned[0], returned], [full, await table.getMany([{ id: 1 }, { id: 2 }])]);
  for (const [n, [type, [value, other]]] of types.entries()) {
    const unchangedIf = async (test) =>
      (await table.patch([{ id: 1, doc: full.doc }, { id: 2, doc: 1 }], { if: { [`c${n}`]: test } })).unchanged;
    const found = [await unchangedIf(value), await unchangedIf(other), await unchangedIf({ isNull: true })];
    equal([type, found], [type, [[1], [0, 1], [0]]]);
  }
  const { results } = await db.atomic().check(table, { id: 1 }, values).upsert(table, full, RETURNING).commit();
  equal(results[1].returned, [full]);
});

contract("a condition may be long, and rows may be Arrow", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", n: "int64" } });
  await table.upsert([{ id: 1, n: 4000n }, { id: 2, n: 4001n }]);
  const arrow = tableFromArrays({ id: Int32Array.of(1, 2), n: BigInt64Array.of(8n, 8n) });
  const returned = [{ id: 1, n: 8n }, { id: 2, n: 4001n }];
  const evens = { n: { in: range(3000, (n) => BigInt(2 * n)) } };
  for (
    const [rows, condition] of [[arrow, evens], [arrow, { n: 8n }], [arrow.toArray().map((r) => ({ ...r })), evens]]
  ) {
    equal(told(await table.upsert(rows, { if: condition, returning: true })), [1, [1], returned]);
  }
});

contract("a call returns up to 1,000 rows, and a condition alone has no such limit", async (db) => {
  const table = await keyed(db, { buckets: 2 });
  const rows = range(1001, (id) => row(id));
  equal((await failure("too_large", () => table.upsert(rows, RETURNING))).details.option, "returning");
  equal(await rowsOf(table), []);
  equal((await table.upsert(rows.slice(1), RETURNING)).returned, rows.slice(1));
  equal((await table.patch(rows, { if: { x: 1 } })).unchanged, range(1001));
});

contract("a condition is read when the call is made, and an aborted call stores nothing", async (db, world) => {
  await (await keyed(db)).upsert(row(1, 1));
  const table = (await world.instance()).table("keyed");
  const condition = { x: { gte: 1 } };
  const writing = table.upsert(row(1, 2), { if: condition });
  condition.x.gte = 5;
  equal((await writing).changed, 1);
  await assert.rejects(table.delete(row(1), { if: {}, signal: AbortSignal.abort() }), { name: "AbortError" });
  equal(await rowsOf(table), [row(1, 2)]);
});

contract("conditions that differ only a little are each tested as they were sent", async (db) => {
  const table = await db.createTable({
    name: "near",
    columns: { id: "int32", a: "int32", b: "int32" },
    primaryKey: ["id"],
  });
  await table.upsert({ id: 1, a: 1, b: 2 });
  const holds = async (condition) => (await table.patch({ id: 1, a: 1 }, { if: condition })).unchanged.length === 0;
  const conditions = [{ a: 1 }, { a: 1 }, { b: 1 }, { a: 1 }, { a: 1, b: 1 }, { a: { lt: 2 } }, { a: { gt: 2 } }, {
    a: { gt: 0 },
  }];
  const answers = [];
  for (const condition of conditions) answers.push(await holds(condition));
  equal(answers, [true, true, false, true, false, true, false, true]);
});
