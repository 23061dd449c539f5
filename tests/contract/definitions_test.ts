import {
  assert,
  columnOf,
  contract,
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

contract("a description has the defaults filled in", async (db) => {
  const { definition, defaultSpecId, partitionSpecs, lake } = await (await keyed(db)).describe();
  const { buckets, bucketKey, partitionBy, merge, changelog, deletes, retention } = definition;
  equal({ buckets, bucketKey, partitionBy, merge, changelog, deletes, retention, lake: definition.lake }, {
    buckets: 1,
    bucketKey: ["id"],
    partitionBy: [],
    merge: { engine: "last_row" },
    changelog: "full",
    deletes: "allow",
    retention: "7d",
    lake: false,
  });
  equal([defaultSpecId, partitionSpecs, lake], [0, [{ specId: 0, fields: [] }], undefined]);
  const log = (await (await numbers(db)).describe()).definition;
  equal([log.retention, log.assigner], ["forever", "sticky"]);
});

contract("a table may be created again as it was or as it is, and no other way", async (db) => {
  const table = await keyed(db);
  await keyed(db);
  const { definition } = await table.alter({ addColumns: { z: "string?" } });
  await keyed(db);
  await db.createTable(definition);
  equal((await failure("conflict", () => keyed(db, { buckets: 2 }))).details.reason, "definition_differs");
});

contract("a senseless definition is invalid and leaves nothing behind", async (db) => {
  const columns = { id: "int32", f: "float64", j: "json", s: "string", opt: "int32?", at: "timestamp" };
  const key = { primaryKey: ["id"] };
  const faults = [
    { name: "" },
    { name: "a b" },
    { name: ".." },
    { name: "a/b" },
    { name: "x".repeat(129) },
    { colour: "red" },
    { columns: {} },
    { columns: { "": "int32" } },
    { columns: { __hidden: "int32" } },
    { columns: { a: "text" } },
    { columns: JSON.parse('{"a": "int32", "__proto__": "int32"}') },
    { columns: { a: "decimal(39,0)" } },
    { primaryKey: ["opt"] },
    { primaryKey: ["f"] },
    { primaryKey: ["j"] },
    { primaryKey: ["missing"] },
    { primaryKey: ["id", "id"] },
    { ...key, partitionBy: ["s"] },
    { partitionBy: ["day(s)"] },
    { partitionBy: ["bucket(0, id)"] },
    { buckets: 0 },
    { buckets: 4097 },
    { buckets: 1.5 },
    { buckets: "postpone" },
    { ...key, bucketKey: ["s"] },
    { merge: { engine: "first_row" } },
    { changelog: "wal" },
    { deletes: "ignore" },
    { autoIncrement: "id" },
    { rowKind: "s" },
    { ...key, autoIncrement: "id" },
    { ...key, autoIncrement: "s" },
    { ...key, rowKind: "opt" },
    { ...key, merge: { engine: "versioned", column: "s" } },
    { ...key, merge: { engine: "aggregate", functions: { s: "sum" } } },
    { retention: "soon" },
    { lake: "yes" },
  ];
  for (const fault of faults) await failure("invalid", () => db.createTable({ name: "t", columns, ...fault }));
  await failure(
    "too_large",
    () => db.createTable({ name: "t", columns: Object.fromEntries(range(1001, (n) => [`c${n}`, "int32"])) }),
  );
  equal(await db.listTables(), []);
});

contract("any text names a column", async (db) => {
  const names = ["constructor", "toString", "a,b", "a b", "<b>", "名前", "day(at)", "0", "[x"];
  const table = await db.createTable({
    name: "__proto__",
    columns: Object.fromEntries(names.map((name) => [name, "int64?"])),
    partitionBy: ["day(at)"],
  });
  const row = Object.fromEntries(names.map((name, index) => [name, BigInt(index)]));
  await table.append([row, {}]);
  sameItems(await rowsOf(table), [row, Object.fromEntries(names.map((name) => [name, null]))]);
  equal(await rowsOf(table, { columns: ["a,b", "[x"], where: { constructor: 0 } }), [{ "a,b": 2n, "[x": 8n }]);
  sameItems((await feedOf(table, { columns: ["a,b"] })).changes.map((change) => change.after), [{ "a,b": 2n }, {
    "a,b": null,
  }]);
  equal(await db.listTables(), ["__proto__"]);
});

contract("a dropped table is gone, and its name starts afresh on every instance", async (db, world) => {
  const stale = (await world.instance()).table("numbers");
  await failure("not_found", () => stale.describe());
  await (await numbers(db)).append({ n: 1 }, { idempotencyKey: "k" });
  await keyed(db);
  equal([await db.listTables(), await rowsOf(stale)], [["keyed", "numbers"], [{ n: 1 }]]);
  const { cursor } = await feedOf(stale);
  await db.dropTable("numbers");
  for (const call of [() => rowsOf(stale), () => stale.append({ n: 2 }), () => db.dropTable("numbers")]) {
    await failure("not_found", call);
  }
  await numbers(db, { columns: { word: "string" } });
  equal((await stale.append({ word: "new" }, { idempotencyKey: "k" })).duplicate, false);
  equal(await rowsOf(stale), [{ word: "new" }]);
  await failure("cursor_expired", () => feedOf(stale, { from: cursor }));
});

contract("old rows and changes are read in the current schema", async (db, world) => {
  const table = await keyed(db);
  const stale = (await world.instance()).table("keyed");
  await stale.upsert({ id: 1, x: 4, y: 5 });
  await table.maintain();
  await table.alter({ renameColumns: { x: "width" }, dropColumns: ["y"] });
  await table.alter({ addColumns: { y: "string?" } });
  equal(await stale.get({ id: 1 }), { id: 1, width: 4, y: null });
  await stale.patch({ id: 1, y: "tall" });
  await failure("invalid", () => stale.upsert({ id: 2, x: 1 }));
  equal((await historyOf(table)).map((change) => change[2]), [{ id: 1, width: 4, y: null }, {
    id: 1,
    width: 4,
    y: "tall",
  }]);
});

contract("an alteration that would break the table is invalid", async (db) => {
  const table = await keyed(db, { merge: { engine: "versioned", column: "x" } });
  const before = await table.describe();
  const faults = [
    { dropColumns: ["id"] },
    { dropColumns: ["x"] },
    { dropColumns: ["missing"] },
    { addColumns: { y: "int32?" } },
    { addColumns: { z: "int32" } },
    { renameColumns: { y: "x" } },
    { partitionBy: ["id"] },
    { primaryKey: ["y"] },
  ];
  for (const fault of faults) await failure("invalid", () => table.alter(fault));
  equal(await table.describe(), before);
  const log = await numbers(db, { columns: { n: "int32", m: "int32" }, partitionBy: ["n"] });
  await failure("invalid", () => log.alter({ dropColumns: ["n"] }));
});

contract("an added column can be given an aggregate", async (db) => {
  const table = await keyed(db, { merge: { engine: "aggregate", functions: { x: "sum" } } });
  await table.upsert({ id: 1, x: 1 });
  await table.alter({ addColumns: { peak: "int32?" }, functions: { peak: "max" } });
  await table.upsert([{ id: 1, x: 1, peak: 9 }, { id: 1, peak: 3 }]);
  equal(await table.get({ id: 1 }), { id: 1, x: 2, y: null, peak: 9 });
});

contract("a new spec leaves old partitions be, and an earlier one is reused", async (db) => {
  const table = await numbers(db, { columns: { on: "date" }, partitionBy: ["year(on)"] });
  await table.append({ on: "2021-03-04" });
  equal((await table.alter({ partitionBy: ["day(on)"] })).defaultSpecId, 1);
  // Day 51 and year 51 are the same number, in different specs.
  await table.append([{ on: "1970-02-21" }, { on: "2021-03-04" }]);
  sameItems(await table.partitions(), [
    { specId: 0, values: { on_year: "2021" }, buckets: 1 },
    { specId: 1, values: { on_day: "1970-02-21" }, buckets: 1 },
    { specId: 1, values: { on_day: "2021-03-04" }, buckets: 1 },
  ]);
  equal(await columnOf(table, "on", { where: { on: "2021-03-04" } }), ["2021-03-04", "2021-03-04"]);
  equal(await columnOf(table, "on", { where: { on: "1970-02-21" } }), ["1970-02-21"]);
  const { defaultSpecId, partitionSpecs } = await table.alter({ partitionBy: ["year(on)"] });
  equal([defaultSpecId, partitionSpecs.length], [0, 2]);
});

contract("partitions show their values as Iceberg computes them", async (db) => {
  const table = await numbers(db, {
    columns: { at: "timestamp", on: "date", id: "int64", n: "int32", s: "string" },
    partitionBy: ["hour(at)", "month(on)", "bucket(16, id)", "truncate(10, n)", "truncate(2, s)"],
  });
  equal(await table.partitions(), []);
  await table.append({ at: "1969-12-31T22:59:59Z", on: "1969-11-30", id: 34n, n: -11, s: "🌊ab" });
  equal((await table.partitions())[0].values, {
    at_hour: "1969-12-31-22",
    on_month: "1969-11",
    id_bucket_16: 3,
    n_trunc_10: -20,
    s_trunc_2: "🌊a",
  });
  equal(await (await keyed(db, { buckets: 3 })).partitions(), [{ specId: 0, values: {}, buckets: 3 }]);
});

contract("any value is a partition of its own", async (db) => {
  const table = await numbers(db, { columns: { place: "string?", n: "int32" }, partitionBy: ["place"] });
  const places = [null, "", "null", "x/y", "x%2Fy", "..", "Ñuñoa", "\0"];
  await table.append(places.map((place, n) => ({ place, n })));
  sameItems((await table.partitions()).map(({ values }) => values.place), places);
  for (const [n, place] of places.entries()) {
    equal(await columnOf(table, "n", { where: { place: place ?? { isNull: true } } }), [n]);
  }
  await failure("too_large", () => table.append({ place: "x".repeat(600), n: 0 }));
});

contract("dropping partitions returns them, and resets each once", async (db) => {
  const table = await numbers(db, { columns: { on: "date", n: "int32" }, partitionBy: ["month(on)"], buckets: 2 });
  await table.append(["2024-01-05", "2024-02-05", "2024-03-05"].map((on, n) => ({ on, n })));
  const { cursor } = await feedOf(table);
  for (const where of [{}, { on: "2024-01-05" }, { on_month: undefined }, undefined]) {
    await failure("invalid", () => table.dropPartitions(where));
  }
  sameItems((await table.dropPartitions({ on_month: { lt: "2024-03" } })).map(({ values }) => values.on_month), [
    "2024-01",
    "2024-02",
  ]);
  equal([await columnOf(table, "n"), await table.dropPartitions({ on_month: "2024-01" })], [[2], []]);
  await table.append({ on: "2024-01-09", n: 9 });
  const { changes } = await feedOf(table, { from: cursor });
  equal(changes.map(({ op }) => op), ["reset", "reset", "insert"]);
  const { before, after, bucket, offset } = changes[0];
  equal([before, after, bucket, offset], [null, null, null, null]);
  assert.notEqual(changes[0].id, changes[1].id);
});

contract("stats count live rows and changes by bucket", async (db) => {
  const table = await keyed(db, { buckets: 2 });
  await table.upsert(range(10, (id) => ({ id })));
  await table.maintain();
  await table.upsert({ id: 1, x: 1 });
  await table.delete({ id: 2 });
  const { rows, changes, bytes, buckets } = await table.stats();
  equal([rows, changes, buckets.map(({ bucket }) => bucket), buckets[0].rows + buckets[1].rows], [9, 12, [0, 1], 9]);
  assert(bytes > 0);
});

contract("close waits for writes under way, and refuses later calls", async (db, world) => {
  const table = await numbers(db);
  const write = table.append({ n: 1 });
  await db.close();
  equal(await rowsOf((await world.instance()).table("numbers")), [{ n: 1 }]);
  equal((await write).rows, 1);
  await failure("invalid", () => table.append({ n: 2 }));
});

contract("a token is made from a sound request, and revoked once", async (db) => {
  const { id, token } = await db.createToken({ tables: ["a"], can: ["read"], expiresIn: "1h" });
  assert(token.length > 40);
  await db.revokeToken(id);
  await failure("not_found", () => db.revokeToken(id));
  const faults = [
    { tables: [] },
    { tables: ["a b"] },
    { can: [] },
    { can: ["admin"] },
    { expiresIn: 0 },
    { expiresIn: "soon" },
    { expiresIn: null },
    { expires: 5 },
  ];
  for (const fault of faults) {
    await failure("invalid", () => db.createToken({ tables: ["a"], can: ["read"], ...fault }));
  }
});
