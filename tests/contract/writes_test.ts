import {
  assert,
  columnOf,
  contract,
  counters,
  equal,
  failure,
  feedOf,
  historyOf,
  HOUR,
  keyed,
  numbers,
  range,
  rowsOf,
} from "./harness.ts";

const row = (id, x = null, y = null) => ({ id, x, y });

contract("logs take append, and primary-key tables the rest", async (db) => {
  const [log, table] = [await numbers(db), await keyed(db)];
  equal(await log.append([{ n: 5 }, { n: 5 }]), { rows: 2, changed: 2, duplicate: false });
  equal(await log.append([]), { rows: 0, changed: 0, duplicate: false });
  for (const op of ["upsert", "insert", "patch", "delete", "get"]) await failure("invalid", () => log[op]({ n: 1 }));
  await failure("invalid", () => table.append({ id: 1 }));
});

contract("rows apply in order, each seeing those before it, flushed or not", async (db) => {
  const table = await keyed(db);
  await table.upsert(row(1, 1, 1));
  await table.maintain();
  equal((await table.upsert([{ id: 1, x: 2 }, { id: 2 }, { id: 1, x: 2 }])).changed, 3);
  equal(await historyOf(table), [
    ["insert", null, row(1, 1, 1)],
    ["update", row(1, 1, 1), row(1, 2)],
    ["insert", null, row(2)],
    ["update", row(1, 2), row(1, 2)],
  ]);
});

contract("insert stores only absent keys, under any engine", async (db) => {
  const table = await counters(db);
  await table.upsert({ id: 1, total: 5 });
  equal(await table.insert([1, 2, 2].map((id) => ({ id, total: 1 }))), { rows: 3, changed: 1, duplicate: false });
  equal(await columnOf(table, "total"), [5, 1]);
});

contract("a patch keeps what it omits, and clears what it nulls", async (db) => {
  const table = await keyed(db);
  const { changed } = await table.patch([{ id: 1, y: 3 }, { id: 1, x: 4, y: undefined }, { id: 1 }, {
    id: 1,
    y: null,
  }]);
  equal([changed, (await historyOf(table)).map((change) => change[2])], [3, [
    row(1, null, 3),
    row(1, 4, 3),
    row(1, 4),
  ]]);
});

contract("a patch of a new key needs the required columns", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", x: "int32", y: "int32?" } });
  const { details } = await failure("invalid", () => table.patch([{ id: 1, x: 1 }, { id: 2, y: 1 }]));
  equal([details.row, details.column, await rowsOf(table)], [1, "x", []]);
  await table.patch([{ id: 2, x: 1 }, { id: 2, y: 1 }]);
  equal(await rowsOf(table), [row(2, 1, 1)]);
});

contract("a delete needs only the key, and a missing key takes no offset", async (db) => {
  const table = await keyed(db);
  await table.upsert(row(1, 1));
  await table.maintain();
  equal((await table.delete([{ id: 7 }, { id: 1, x: 99 }, { id: 1 }])).changed, 1);
  await failure("invalid", () => table.delete({ id: 1, z: 1 }));
  equal(await table.get({ id: 1 }), null);
  await table.upsert(row(1));
  const { changes } = await feedOf(table);
  equal(changes.map(({ op, offset, before }) => [op, offset, before]), [["insert", 0, null], ["delete", 1, row(1, 1)], [
    "insert",
    2,
    null,
  ]]);
});

contract("a delete with columns clears them, and removes a row with nothing else", async (db) => {
  const table = await keyed(db, {
    columns: { id: "int32", x: "int32?", y: "int32?", serial: "int32" },
    autoIncrement: "serial",
  });
  await table.upsert(row(1, 2, 3));
  await table.delete({ id: 1 }, { columns: ["x"] });
  equal(await table.get({ id: 1 }), { ...row(1, null, 3), serial: 1 });
  for (const columns of [["id"], ["serial"], ["z"]]) {
    await failure("invalid", () => table.delete({ id: 1 }, { columns }));
  }
  await table.delete({ id: 1 }, { columns: ["y"] });
  equal((await historyOf(table)).map(([op]) => op), ["insert", "update", "delete"]);
});

contract("deletes can be ignored or rejected, of every kind", async (db) => {
  const columns = { id: "int32", x: "int32?", kind: "string?" };
  const kinds = [
    (t) => t.delete({ id: 1 }),
    (t) => t.delete({ id: 1 }, { columns: ["x"] }),
    (t) => t.upsert({ id: 1, kind: "-D" }),
  ];
  for (const deletes of ["ignore", "reject"]) {
    const table = await keyed(db, { name: deletes, columns, rowKind: "kind", deletes });
    await table.upsert({ id: 1, x: 1, kind: "+I" });
    for (const remove of kinds) {
      if (deletes === "ignore") equal((await remove(table)).changed, 0);
      else await failure("invalid", () => remove(table));
    }
    equal(await columnOf(table, "x"), [1]);
  }
});

contract("a wal changelog shows upserts with no before-image", async (db) => {
  const table = await keyed(db, { changelog: "wal" });
  await table.upsert([row(1, 1), row(1, 2)]);
  await table.delete({ id: 1 });
  equal(await historyOf(table), [["upsert", null, row(1, 1)], ["upsert", null, row(1, 2)], [
    "delete",
    row(1, 2),
    null,
  ]]);
});

contract("first_row drops later rows until a delete", async (db) => {
  const table = await keyed(db, { merge: { engine: "first_row" } });
  equal([(await table.upsert([row(1, 1), row(1, 2)])).changed, (await table.upsert(row(1, 3))).changed], [1, 0]);
  await failure("invalid", () => table.patch({ id: 1, x: 4 }));
  equal(await historyOf(table), [["insert", null, row(1, 1)]]);
  await table.delete({ id: 1 });
  await table.upsert(row(1, 5));
  equal(await rowsOf(table), [row(1, 5)]);
});

contract("versioned keeps the highest version, a tie goes to the newcomer, and null is lowest", async (db) => {
  const table = await keyed(db, { merge: { engine: "versioned", column: "x" } });
  await table.upsert([row(1, null, 0), row(1, -3, 1), row(1, 7, 2), row(1, 6, 3), row(1, null, 4), row(1, 7, 5)]);
  equal((await historyOf(table)).map((change) => change[2].y), [0, 1, 2, 5]);
  await failure("invalid", () => table.patch({ id: 1, x: 9 }));
});

contract("a versioned delete competes, and holds off older rows", async (db) => {
  const table = await keyed(db, { merge: { engine: "versioned", column: "x" } });
  await table.upsert(row(1, 4));
  equal((await table.delete({ id: 1, x: 3 })).changed, 0);
  equal((await table.delete([{ id: 1, x: 8 }, { id: 2, x: 8 }])).changed, 1);
  await table.maintain();
  await table.rescale({ buckets: 2 });
  equal([(await table.upsert([row(1, 7), row(2, 7)])).changed, (await table.insert(row(1, 7))).changed], [0, 0]);
  await table.upsert(row(1, 9));
  await table.delete({ id: 1 });
  await table.upsert(row(1, 1));
  equal(await rowsOf(table), [row(1, 1)]);
});

contract("each group is taken by its own version", async (db) => {
  const table = await keyed(db, {
    columns: { id: "int32", tier: "string?", tierAt: "int32?", city: "string?", cityAt: "int32?", note: "string?" },
    merge: { engine: "versioned", groups: { tierAt: ["tier"], cityAt: ["city"] } },
  });
  await table.patch([{ id: 1, city: "Oslo", cityAt: 6 }, { id: 1, tier: "gold", tierAt: 1 }]);
  const losers = [{ id: 1, city: "Rome", cityAt: 5 }, { id: 1, city: "Rome" }, { id: 1, city: "Rome", cityAt: null }];
  equal((await table.patch(losers)).changed, 0);
  await table.upsert({ id: 1, tier: "tin", tierAt: 1, city: "Rome", cityAt: 2, note: "hi" });
  equal(await table.get({ id: 1 }), { id: 1, tier: "tin", tierAt: 1, city: "Oslo", cityAt: 6, note: "hi" });
});

contract("each aggregate function combines as it says", async (db) => {
  const cases = [
    ["int64", "sum", [null, 2n ** 53n, 3, null], 2n ** 53n + 3n],
    ["float64", "product", [1.5, null, -4], -6],
    ["decimal(6,1)", "sum", ["0.1", "0.7"], "0.8"],
    ["decimal(6,1)", "product", ["0.5", "-0.5"], "-0.3"],
    ["date", "min", ["1970-01-02", null, "1960-01-01"], "1960-01-01"],
    ["string", "max", ["\uffff", "🌊", null], "🌊"],
    ["boolean", "bool_and", [null, true, false, true], false],
    ["boolean", "bool_or", [false, true, false, null], true],
    ["string", "listagg", ["p", null, "q"], "p,q"],
    ["string", { function: "listagg", delimiter: " | " }, ["p", "", "q"], "p |  | q"],
    ["int32", "first_value", [null, 1], null],
    ["int32", "first_value_ignore_nulls", [null, 1, 2], 1],
    ["int32", "last_value", [1, null], null],
    ["int32", "last_value_ignore_nulls", [1, 2, null], 2],
    ["int32", undefined, [1, 2, null], 2],
  ];
  for (const [index, [type, combine, values, expected]] of cases.entries()) {
    const merge = { engine: "aggregate", functions: combine ? { v: combine } : {} };
    const table = await keyed(db, { name: `t${index}`, columns: { id: "int32", v: `${type}?` }, merge });
    await table.upsert(values.map((v) => ({ id: 1, v })));
    equal([combine, await columnOf(table, "v")], [combine, [expected]]);
  }
});

contract("an aggregate patch combines only what is present, and a delete starts afresh", async (db) => {
  const table = await keyed(db, { merge: { engine: "aggregate", functions: { x: "sum", y: "last_value" } } });
  await table.upsert(row(1, 1, 1));
  await table.patch({ id: 1, x: 2 });
  equal(await table.get({ id: 1 }), row(1, 3, 1));
  await table.delete({ id: 1 });
  await table.upsert(row(1, 2));
  equal(await table.get({ id: 1 }), row(1, 2));
});

contract("an overflow fails its own caller and no other", async (db) => {
  const table = await counters(db);
  await table.upsert({ id: 1, total: 2 ** 31 - 2 });
  const overflowing = failure("invalid", () => table.upsert([{ id: 2, total: 1 }, { id: 1, total: 9 }]));
  await Promise.all([overflowing, table.upsert({ id: 1, total: 1 }), table.upsert({ id: 3, total: 3 })]);
  equal(await rowsOf(table), [{ id: 1, total: 2 ** 31 - 1 }, { id: 3, total: 3 }]);
});

contract("a failed bucket makes a call partial, and a repeat finishes what is missing", async (db) => {
  const table = await counters(db, { buckets: 4 });
  await table.upsert({ id: 0, total: 2 ** 31 - 1 });
  const rows = range(20, (id) => ({ id, total: 1 }));
  const { details } = await failure("partial", () => table.upsert(rows, { idempotencyKey: "batch" }));
  equal(details.cause.code, "invalid");
  assert(details.failedRows.includes(0));
  equal(
    await columnOf(table, "id", { where: { id: { gt: 0 } } }),
    range(20).filter((id) => !details.failedRows.includes(id)),
  );
  await table.delete({ id: 0 });
  equal(await table.upsert(rows, { idempotencyKey: "batch" }), {
    rows: 20,
    changed: details.failedRows.length,
    duplicate: false,
  });
  equal(await rowsOf(table), rows);
});

contract("a merged row may not outgrow the limit", async (db) => {
  const table = await keyed(db, {
    columns: { id: "int32", v: "string" },
    merge: { engine: "aggregate", functions: { v: "listagg" } },
  });
  await table.upsert({ id: 1, v: "x".repeat(2_200_000) });
  await failure("too_large", () => table.upsert({ id: 1, v: "x".repeat(2_200_000) }));
});

contract("auto-increment ids are unique across instances, and stay with their keys", async (db, world) => {
  const table = await keyed(db, {
    columns: { id: "int32", x: "int32?", serial: "int64" },
    autoIncrement: "serial",
    buckets: 3,
  });
  const other = (await world.instance()).table("keyed");
  const keys = range(30, (id) => ({ id }));
  const [mine, theirs] = await Promise.all([table.getOrInsert(keys.slice(0, 20)), other.getOrInsert(keys.slice(10))]);
  equal(mine.slice(10), theirs.slice(0, 10));
  const serials = await columnOf(table, "serial");
  assert(new Set(serials).size === 30 && serials.every((serial) => serial > 0n));
  await table.upsert({ id: 4, x: 1 });
  equal(await columnOf(other, "serial"), serials);
  for (const op of ["upsert", "insert", "patch"]) await failure("invalid", () => table[op]({ id: 4, serial: 1n }));
  equal((await table.delete(await table.get({ id: 4 }))).changed, 1);
});

contract("a rowKind column mixes upserts and deletes", async (db) => {
  const table = await keyed(db, { columns: { id: "int32", x: "int32", kind: "string" }, rowKind: "kind" });
  await table.upsert([...range(3, (id) => ({ id, x: 0, kind: "+I" })), { id: 0, kind: "-u" }, { id: 1, kind: "-D" }, {
    id: 2,
    x: 1,
    kind: "+u",
  }]);
  equal(await rowsOf(table), [{ id: 2, x: 1, kind: "+u" }]);
  await failure("invalid", () => table.upsert({ id: 5, x: 0, kind: "D" }));
});

contract("a keyed call is applied once for a day, on any instance", async (db, world) => {
  const table = await numbers(db, { buckets: 4 });
  const rows = range(10, (n) => ({ n }));
  for (const idempotencyKey of ["plain", " spaced ", "clé 🔑", "a\nb"]) {
    equal(await table.append(rows, { idempotencyKey }), { rows: 10, changed: 10, duplicate: false });
  }
  world.advance(23 * HOUR);
  await table.append({ n: -1 });
  await table.maintain();
  const other = (await world.instance()).table("numbers");
  equal(await other.append(rows, { idempotencyKey: "clé 🔑" }), { rows: 10, changed: 0, duplicate: true });
  equal((await other.append(rows, { idempotencyKey: "spaced" })).duplicate, false);
  equal((await rowsOf(table)).length, 51);
  equal((await (await numbers(db, { name: "another" })).append(rows, { idempotencyKey: "plain" })).duplicate, false);
});

contract("repeats that race are applied once", async (db, world) => {
  const tables = [await counters(db), (await world.instance()).table("counters")];
  const results = await Promise.all(
    range(6, (n) => tables[n % 2].upsert({ id: 1, total: 7 }, { idempotencyKey: "race" })),
  );
  equal([results.filter(({ duplicate }) => !duplicate).length, await columnOf(tables[0], "total")], [1, [7]]);
});

contract("a key holds across changes of layout and schema", async (db) => {
  const table = await counters(db, { buckets: 2 });
  const rows = range(12, (id) => ({ id, total: 1 }));
  await table.upsert(rows, { idempotencyKey: "once" });
  await table.rescale({ buckets: 5 });
  await table.alter({ addColumns: { note: "string?" } });
  equal((await table.upsert(rows, { idempotencyKey: "once" })).duplicate, true);
  equal(await columnOf(table, "total"), range(12, () => 1));

  const log = await numbers(db);
  await log.append({ n: 1 }, { idempotencyKey: "once" });
  await log.alter({ partitionBy: ["n"] });
  equal((await log.append({ n: 1 }, { idempotencyKey: "once" })).duplicate, true);
});

contract("a key is not for other rows, and a refusal does not use it up", async (db) => {
  const table = await counters(db);
  await table.upsert({ id: 1, total: 2 ** 31 - 1 });
  const once = { idempotencyKey: "k" };
  await failure("invalid", () => table.upsert({ id: "one" }, once));
  await failure("invalid", () => table.upsert({ id: 1, total: 1 }, once));
  equal((await table.upsert({ id: 2, total: 1 }, once)).duplicate, false);
  for (const call of [() => table.upsert({ id: 2, total: 2 }, once), () => table.delete({ id: 2 }, once)]) {
    equal((await failure("conflict", call)).details.reason, "key_reused");
  }
  await failure("invalid", () => table.upsert({ id: 3, total: 1 }, { idempotencyKey: "" }));
});

contract("an aborted call rejects with the signal's reason", async (db) => {
  const table = await numbers(db);
  const reason = new Error("changed my mind");
  const signal = AbortSignal.abort(reason);
  await assert.rejects(table.append({ n: 1 }, { signal }), reason);
  equal(await rowsOf(table), []);
  await table.append({ n: 1 });
  await assert.rejects(rowsOf(table, { signal }), reason);
});
