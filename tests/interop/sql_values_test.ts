// `freshet sql` loses nothing of a value, on its way into DuckDB or out of it.
import { serve } from "../../http/serve.ts";
import { assert } from "../support/assert.ts";
import { SqlSandbox } from "./sql_sandbox.ts";

const ODD = `it's "odd"; DROP --\n東京`;
const EVERY_TYPE = {
  id: "int32",
  ok: "boolean?",
  big: "int64?",
  f32: "float32?",
  f64: "float64?",
  small: "decimal(5,2)?",
  wide: "decimal(38,10)?",
  [ODD]: "string?",
  raw: "bytes?",
  day: "date?",
  at: "timestamp?",
  doc: "json?",
};
const EDGES = [
  {
    id: 1,
    ok: true,
    big: 2n ** 63n - 1n,
    f32: 0.1,
    f64: NaN,
    small: "999.99",
    wide: "9999999999999999999999999999.9999999999",
    [ODD]: '\ufeff=a\0b,"🌊"\n',
    raw: new Uint8Array([0, 255, 128]),
    day: "9999-12-31",
    at: "9999-12-31T23:59:59.999999Z",
    doc: { a: [1, null, "é"], b: 1e300 },
  },
  {
    id: 2,
    ok: false,
    big: -(2n ** 63n),
    f32: -Infinity,
    f64: -0,
    small: "-0.05",
    wide: "-9999999999999999999999999999.9999999999",
    [ODD]: "",
    raw: new Uint8Array(),
    day: "0001-01-01",
    at: "0001-01-01T00:00:00.000001Z",
    doc: "text",
  },
  { id: 3, big: 2n ** 53n + 1n, f64: 5e-324, at: "2024-03-01T00:30:00.000001+02:00" },
  { id: 4 },
];

Deno.test("SELECT * prints what export does, for every type, from a file and from a server", async () => {
  await using box = new SqlSandbox({ TZ: "Asia/Kolkata" });
  await using server = await serve({ port: 0, kv: box.path("my.db"), log: "off" });
  const table = await server.db.createTable({ name: "t", columns: EVERY_TYPE, primaryKey: ["id"] });
  await table.upsert(EDGES as never);
  for (const flags of [["--format", "csv"], ["--format", "json", "--url", server.url]]) {
    const [queried, exported] = await Promise.all([["sql", "FROM t"], ["export", "t"]].map((words) => {
      return box.freshet([...words, ...flags]);
    }));
    assert.equal(queried, exported);
    assert.match(queried, /9007199254740993/);
  }

  // DuckDB computes with them as what they are, and in UTC.
  const computed = await box.rows(`
    SELECT (SELECT id FROM t WHERE f64 > 1) AS nan, (SELECT sum(big) FROM t WHERE big > 0) AS sum,
      (SELECT doc->>'$.a[2]' FROM t WHERE id = 1) AS member, "at"::DATE AS day, typeof("at") AS type,
      (SELECT length("${ODD.replaceAll('"', '""')}") FROM t WHERE id = 1) AS length
    FROM t WHERE "at" = '2024-02-29 22:30:00.000001'`);
  const sum = String(2n ** 63n + 2n ** 53n);
  assert.deepEqual(computed, [
    { nan: 1, sum, member: "é", day: "2024-02-29", type: "TIMESTAMP WITH TIME ZONE", length: 10 },
  ]);
});

Deno.test("results of types that Freshet lacks print exactly", async () => {
  await using box = new SqlSandbox({ TZ: "America/Lima" });
  await (await box.open()).close();
  const cases: [string, unknown][] = [
    ["170141183460469231731687303715884105727::HUGEINT", "170141183460469231731687303715884105727"],
    ["7::HUGEINT", 7],
    ["18446744073709551615::UBIGINT", "18446744073709551615"],
    [`'1${"0".repeat(50)}'::BIGNUM`, `1${"0".repeat(50)}`],
    ["[9007199254740993, NULL, 1]", ["9007199254740993", null, 1]],
    ["['nan'::DOUBLE, 0.5]::DOUBLE[2]", ["NaN", 0.5]],
    [`{'a"b': [1.50], 'j': '{"k":\n1}'::JSON, 'b': '\\xFF'::BLOB}`, { 'a"b': ["1.50"], j: { k: 1 }, b: "/w==" }],
    ["(1, 'a')", [1, "a"]],
    ["MAP {1: DATE '2024-02-29'}", { 1: "2024-02-29" }],
    ["union_value(n := 2)", { n: 2 }],
    ["{'a': [1, NULL]}::VARIANT", { a: [1, null] }],
    ["to_json('nan'::DOUBLE)", "NaN"],
    ["INTERVAL '-14 months 2 days 3.000001 seconds'", "-1 year -2 months 2 days 00:00:03.000001"],
    ["TIMESTAMP '1969-12-31 23:59:59.999999'", "1969-12-31T23:59:59.999999"],
    ["'1969-12-31 23:59:59.999999999'::TIMESTAMP_NS", "1969-12-31T23:59:59.999999999"],
    ["'2024-01-01 00:00:01'::TIMESTAMP_S", "2024-01-01T00:00:01.000000"],
    ["'2024-01-01 00:00:01.5'::TIMESTAMP_MS", "2024-01-01T00:00:01.500000"],
    ["TIMESTAMPTZ '12024-01-01 00:00:00+00'", "12024-01-01 00:00:00+00"],
    ["['infinity'::DATE, '-infinity', '0044-03-15 (BC)']", ["infinity", "-infinity", "0044-03-15 (BC)"]],
    ["['-infinity'::TIMESTAMPTZ, 'infinity']", ["-infinity", "infinity"]],
    ["TIME '12:00:00.000001'", "12:00:00.000001"],
    ["'f0000000-0000-4000-8000-000000000001'::UUID", "f0000000-0000-4000-8000-000000000001"],
    ["NULL", null],
  ];
  const [row] = await box.rows(`SELECT ${cases.map(([expression], index) => `${expression} AS c${index}`)}`);
  assert.deepEqual(Object.values(row), cases.map(([, expected]) => expected));
});

Deno.test("each format keeps columns of one name, and text stays text", async () => {
  await using box = new SqlSandbox();
  await (await box.open()).close();
  const long = "x".repeat(70);
  const query = `SELECT -1 AS a, '=1+1' AS a, ['${long}'] AS a_1, chr(27) || '[2J' AS "\x07"`;
  const [rows, csv, kept, table] = await Promise.all([
    box.rows(query),
    box.freshet(["sql", query]),
    box.freshet(["sql", "-", "out.csv", "--keep-formulas"], { input: `-- A comment.\n${query};` }),
    box.freshet(["sql", "--format", "table", query]),
  ]);
  assert.deepEqual(rows, [{ a: -1, a_2: "=1+1", a_1: [long], "\x07": "\x1b[2J" }]);
  assert.equal(csv, `a,a,a_1,\x07\n-1,'=1+1,"[""${long}""]",\x1b[2J\n`);
  assert.match(kept, /^Wrote \d+ B to out\.csv\.\n$/);
  assert.equal(box.read("out.csv"), csv.replace("'=", "="));
  assert.match(table, /^ a +a +a_1 +\\u0007\n-1 +=1\+1 +\["x{70}"\] +\\u001b\[2J\n$/);
});
