// Tables that try outside readers hard, and the comparison of what those read with what a scan returns.
import { parseType } from "../../storage/schema/values.ts";
import { assert } from "../support/assert.ts";
import { python } from "./tools.ts";

const range = (length, make) => Array.from({ length }, (_, index) => make(index));

const VALUES = {
  flag: ["boolean?", [true, false]],
  small: ["int32?", [0, -2147483648, 2147483647, 7]],
  big: ["int64?", [-1n, 2n ** 53n + 1n, -(2n ** 63n), 2n ** 63n - 1n]],
  single: ["float32?", [1.5, -0, 0, -Infinity]],
  double: ["float64?", [NaN, 5e-324, Infinity, -2.25]],
  price: ["decimal(9,2)?", ["-9999999.99", "1.28", "0"]],
  total: ["decimal(18,3)?", ["999999999999999.999", "-0.001"]],
  huge: ["decimal(38,10)?", [`-${"9".repeat(28)}.${"9".repeat(10)}`, "0", "12.8"]],
  city: ["string?", ["a/b", "São Paulo", "", "null", "\uffff", "😀", "z".repeat(100), "50% = a+b"]],
  raw: ["bytes?", [new Uint8Array(), new Uint8Array([0, 200]), new Uint8Array(70).fill(255)]],
  born: ["date?", ["1969-12-31", "1900-02-28", "2024-02-29", "0001-01-01", "9999-12-31"]],
  seen: ["timestamp?", ["1969-12-31T23:59:59.999998Z", "1901-01-01T00:00:00Z", "2024-02-29T12:00:00.000001Z"]],
  extra: ["json?", [{ a: [1, "é"] }, "text", 5]],
};

const COLUMNS = { id: "int32", ...Object.fromEntries(Object.entries(VALUES).map(([name, [type]]) => [name, type])) };

/** Each column goes round its values, and null. */
function rowOf(id, shift = 0) {
  const entries = Object.entries(VALUES).map((
    [name, [, values]],
  ) => [name, values[(id + shift) % (values.length + 1)] ?? null]);
  return { id, ...Object.fromEntries(entries) };
}

/** The same condition in SQL and as a `where`. */
const CONDITIONS = [
  ["city = 'São Paulo'", { city: "São Paulo" }],
  ["city = 'a/b'", { city: "a/b" }],
  ["city IS NULL", { city: { isNull: true } }],
  [`city = '${"z".repeat(100)}'`, { city: "z".repeat(100) }],
  ["city > '\uffff'", { city: { gt: "\uffff" } }],
  ["small < 0", { small: { lt: 0 } }],
  ["big > 9007199254740992", { big: { gt: 2n ** 53n } }],
  ["price = 1.28", { price: "1.28" }],
  ["huge < 0.0000000000", { huge: { lt: 0 } }],
  ["single < -1.0", { single: { lt: -1 } }],
  ["flag = true", { flag: true }],
  ["born < '1970-01-01'", { born: { lt: "1970-01-01" } }],
  ["seen < '1970-01-01T00:00:00+00:00'", { seen: { lt: "1970-01-01" } }],
  ["id >= 30 AND id < 33", { id: { gte: 30, lt: 33 } }],
];

async function logTable(db, name, rounds, more = {}) {
  const table = await db.createTable({ name, columns: COLUMNS, lake: true, ...more });
  let next = 0;
  for (const rows of rounds) {
    await table.append(range(rows, () => rowOf(next++)));
    await table.maintain();
  }
  return table;
}

async function keyedTable(db, name, more) {
  const table = await db.createTable({ name, columns: COLUMNS, primaryKey: ["id"], lake: true, buckets: 2, ...more });
  await table.upsert(range(400, (id) => rowOf(id)));
  for (let round = 1; round <= 6; round++) {
    await table.maintain();
    await table.upsert(range(12, (n) => rowOf(n * 31 + round % 3, round)));
    await table.delete(range(4, (n) => ({ id: n * 93 + round })));
  }
  return table;
}

async function evolvedTable(db) {
  const table = await logTable(db, "evolved", [20], { partitionBy: ["city"] });
  await table.alter({ partitionBy: ["month(born)", "bucket(3, id)"] });
  await table.append(range(20, (n) => rowOf(20 + n)));
  await table.maintain();
  await table.alter({
    renameColumns: { city: "town", total: "sum" },
    dropColumns: ["raw"],
    addColumns: { added: "int64?" },
  });
  await table.alter({ addColumns: { "raw": "int32?", "odd name.é": "string?", "born_month": "string?" } });
  await table.append({ id: 40, town: "a/b", added: 1n, raw: 2, "odd name.é": "x", born_month: "May" });
  await table.dropPartitions({ town: "null" });
  return table;
}

/** Fills `db`, and returns the reads to make: each table whole, and with conditions. */
export async function fillTables(db) {
  const cases = [];
  const add = (table, conditions = []) =>
    cases.push({ table }, ...conditions.map(([sql, where]) => ({ table, sql, where })));
  add(await logTable(db, "empty", []));
  // A file of one row has the tightest bounds, and one of many has dictionaries.
  add(await logTable(db, "types", [1, 1, 1, 1, 1, 1, 300]), CONDITIONS);
  add(
    await logTable(db, "by-value", [9], {
      partitionBy: ["city", "flag", "big", "price", "huge", "born", "seen", "raw"],
    }),
    CONDITIONS,
  );
  const transforms = ["bucket(4, city)", "truncate(10, id)", "truncate(50, price)", "year(born)", "hour(seen)"];
  add(await logTable(db, "by_transform", [18, 18], { partitionBy: transforms }), CONDITIONS);
  add(
    await logTable(db, "by_day", [12], { partitionBy: ["day(seen)", "truncate(2, city)", "double"] }),
    CONDITIONS.slice(-5),
  );
  add(await evolvedTable(db), [
    ["town = 'a/b'", { town: "a/b" }],
    ["added IS NULL", { added: { isNull: true } }],
    ...CONDITIONS.slice(-3),
  ]);
  add(await keyedTable(db, "keyed", {}), CONDITIONS.slice(-4));
  const reshaped = await keyedTable(db, "reshaped", { changelog: "wal", partitionBy: ["truncate(100, id)"] });
  await reshaped.rescale({ buckets: 3 });
  await reshaped.load(range(5, (n) => rowOf(110 + n, 2)), { mode: "overwrite" });
  await reshaped.dropPartitions({ id_trunc_100: 200 });
  add(reshaped, CONDITIONS.slice(-1));
  // Two row groups, one column with a large dictionary and one with none.
  const large = await db.createTable({ name: "large", columns: { id: "int32", code: "int64?" }, lake: true });
  await large.append(range(70_000, (id) => ({ id, code: id % 9 === 0 ? null : id % 3001 })));
  cases.push({ table: large, sql: "id > 65500 AND id < 65600", where: { id: { gt: 65_500, lt: 65_600 } } });
  cases.push({ table: large, sql: "code = 3000", where: { code: 3000 } });
  assert.deepEqual(await db.maintain(), { done: true });
  return cases;
}

/** As lake_readers.py writes it. */
function text(value, { kind }) {
  if (value === null) return null;
  if (kind === "json") return JSON.stringify(value);
  if (kind === "bytes") return btoa(String.fromCharCode(...value));
  if (!kind.startsWith("float") || Number.isNaN(value)) return String(value);
  return new BigUint64Array(new Float64Array([value]).buffer)[0].toString(16).padStart(16, "0");
}

export async function asText(table, rows) {
  const { columns } = (await table.describe()).definition;
  return rows.map((row) =>
    Object.fromEntries(Object.entries(row).map(([name, value]) => [name, text(value, parseType(columns[name]).type)]))
  );
}

/** Has `engine` read every case through the catalog, and each whole table by its folder and its metadata file too. */
export async function assertReads(engine, cases, request) {
  const reads = [];
  for (const { table, sql, where } of cases) {
    const metadata = (await table.describe()).lake.metadataLocation;
    // By path, Spark would need Hadoop's own S3 client.
    const ways = sql || (engine === "spark" && request.s3)
      ? []
      : [{ metadata }, { folder: metadata.replace(/\/metadata\/[^/]+$/, "") }];
    const expected = await asText(table, await Array.fromAsync(table.scan({ where })));
    assert.ok(
      expected.length > 0 || table.name === "empty" || sql.startsWith("id"),
      `${table.name}: nothing has ${sql}`,
    );
    for (const way of [{ table: table.name }, ...ways]) reads.push({ read: { ...way, where: sql }, expected });
  }
  await assertFinds(engine, reads, request);
}

/** Each of `reads` has a `read` for lake_readers.py, and the rows that are `expected`, as text. */
export async function assertFinds(engine, reads, request) {
  const file = await Deno.makeTempFile();
  try {
    await Deno.writeTextFile(file, JSON.stringify({ ...request, reads: reads.map(({ read }) => read) }));
    const output = await python(new URL("lake_readers.py", import.meta.url), [engine, file], {
      SPARK_LOCAL_IP: "127.0.0.1",
    });
    const found = JSON.parse(output);
    const byId = (rows) => rows.toSorted((a, b) => a.id - b.id || String(a.note).localeCompare(b.note));
    reads.forEach(({ read, expected }, index) => {
      assert.deepEqual({ read, rows: byId(found[index]) }, { read, rows: byId(expected) });
    });
  } finally {
    await Deno.remove(file);
  }
}
