import { assert, failure } from "../support/assert.ts";
import { MemberSplitter } from "../../storage/formats/json/rows_at.ts";
import { body, columnsOf, sourceRows } from "./support.ts";
import { imported } from "./text_support.ts";

const refusal = async (...call) => (await failure("invalid", () => imported(...call))).message;
const ROWS = [{ id: 1 }, { id: 2 }];

Deno.test("rowsAt finds the rows among other members, wherever the blocks end", async () => {
  const noise = { n: -1.5e21, s: '"]}\\', rows: [{ id: 9 }], none: null };
  const cases = [
    [JSON.stringify({ before: noise, rows: ROWS, after: [noise] }), "rows"],
    [JSON.stringify({ ...noise, page: { ...noise, rows: ROWS, ok: true } }, null, 2), "page.rows"],
    [JSON.stringify({ a: { c: 1 }, "a.b": ROWS }), "a.b"],
    [JSON.stringify([noise, ROWS]), "1"],
    ['{"r\\u006fws":[{"id":1}]}\n{"rows":null}\n{"rows":[]}\n{"rows":{"id":2}}\n', "rows"],
  ];
  for (const [file, rowsAt] of cases) {
    const { rows, remarked } = await imported(file, { rowsAt });
    assert.deepEqual([rows, remarked], [ROWS, []], file);
    const splitter = new MemberSplitter(rowsAt);
    assert.deepEqual(
      [...file, null].flatMap((block) => splitter.push(block).texts).map((text) => JSON.parse(text)),
      ROWS,
    );
  }
  assert.deepEqual(await body(cases[0][0], "json", columnsOf({ id: "int32" }), { rowsAt: "rows" }), ROWS);
});

Deno.test("what rowsAt passes over may be larger than any row", async () => {
  const file = `{"blob":[${"0,".repeat(2_200_000)}0],"rows":[{"id":9007199254740993}]}`;
  assert.deepEqual((await imported(file, { rowsAt: "rows" }, { id: "int64" })).rows, [{ id: "9007199254740993" }]);
  assert.match((await failure("too_large", () => imported(file))).message, /rowsAt/);
});

Deno.test("JSON that has no rows at the path, or is damaged, is refused by its line", async () => {
  const cases = [
    ['{"Rows":[]}', /^Line 1.*no such member, but "Rows"/],
    ['{"rows":[]}\n{"error":1}', /^Line 2.*"error"/],
    ['{"rows":"x"}', /not an array/],
    ['{"rows":[],"rows":[]}', /twice/],
    ['{"a":[\n],"rows":[\n{"id":"x"},\n1]}', /^Line 4/],
    ['{"rows":[{"id":1}]', /the end/],
    ['{"rows":[{"id":1},', /the end/],
    ['{"rows":[],}', /"}"/],
  ];
  for (const [file, pattern] of cases) assert.match(await refusal(file, { rowsAt: "rows" }), pattern);
});

Deno.test("rows inside an object are not taken for one row in silence", async () => {
  const file = JSON.stringify({ id: 7, result: { items: ROWS } });
  for (const call of [[], [{ ignoreUnknown: true }, { id: "int32" }]]) {
    assert.match((await imported(file, ...call)).remarks[0].message, /rowsAt option to "result.items"/);
  }
  for (const ignoreUnknown of [false, true]) {
    assert.match(await refusal('{"items":[{"id":1}]}', { ignoreUnknown }, { id: "int32?" }), /"items".*rowsAt/);
  }
  assert.match(await refusal('{"a":1,"b":2}', { ignoreUnknown: true }, { id: "int32?" }), /"a", "b".*rename/);
  for (const table of ['{"a":{"0":1},"b":{"0":3}}', '{"Records":[]}', '{"users":{"u1":{"n":1},"u2":{"n":2}}}']) {
    assert.deepEqual((await imported(table)).remarked, ["rowsAt"], table);
  }
  for (const rows of ['{"id":1,"tags":[]}', '{"path":[[1,2],[3,4]]}\n{"path":[]}']) {
    assert.deepEqual((await imported(rows)).remarked, [], rows);
  }
  for (const rows of [`${file}\n${file}`, `[${file}]`]) assert.deepEqual((await imported(rows)).remarked, []);
  assert.equal((await imported('{"a":1}\n{"id":2}', { ignoreUnknown: true }, { id: "int32?" })).rows.length, 2);
});

Deno.test("rename reaches into a row, unless a key has the dots itself", async () => {
  const file = '{"user":{"name":"kim","tags":["a"]}}\n{"user":{"name":"x"},"user.name":"lee"}\n{"user":null}';
  const rename = { "user.name": "name", "user.tags.0": "tag", "user.constructor.name": "odd" };
  const { rows } = await imported(file, { rename, ignoreUnknown: true }, {
    name: "string?",
    tag: "string?",
    odd: "string?",
  });
  assert.deepEqual(rows.map(Object.values), [["kim", "a", null], ["lee", null, null], [null, null, null]]);
  assert.deepEqual((await imported(file, { rename })).types, { name: "string?", tag: "string?" });
  const some = { rename: { "user.name": "name" } };
  assert.deepEqual((await imported(file, some)).types, { user: "json?", name: "string?" });
  assert.match(await refusal(file, some, { name: "string?" }), /^Line 1.*"user.tags".*ignoreUnknown/);
});

const AT = { at: "timestamp" };

Deno.test("epoch gives the unit of numbers, and no digit is rounded", async () => {
  const cases = [
    ["seconds", "1700000000", "2023-11-14T22:13:20.000000Z"],
    ["seconds", "1700000000.000001", "2023-11-14T22:13:20.000001Z"],
    ["seconds", "1.7e9", "2023-11-14T22:13:20.000000Z"],
    ["seconds", "20240304", "1970-08-23T06:18:24.000000Z"],
    ["ms", "1700000000", "1970-01-20T16:13:20.000000Z"],
    ["us", "1700000000123456", "2023-11-14T22:13:20.123456Z"],
    ["ns", "1700000000123456999", "2023-11-14T22:13:20.123456Z"],
    ["ns", "-1", "1969-12-31T23:59:59.999999Z"],
    ["seconds", '"2024-01-02T03:04:05Z"', "2024-01-02T03:04:05.000000Z"],
    ["seconds", '"1700000000"', "2023-11-14T22:13:20.000000Z"],
  ];
  for (const [epoch, written, at] of cases) {
    for (const file of [`at\n${written}`, `{"at":${written}}`]) {
      const { rows, remarked } = await imported(file, { epoch }, AT);
      assert.deepEqual([rows, remarked], [[{ at }], []], file);
    }
  }
  assert.match(await refusal('{"at":1700000000000}', { epoch: "seconds" }, AT), /^Line 1, column "at".*epoch/);
});

Deno.test("an epoch that has no timestamp column to apply to is remarked on", async () => {
  for (const file of ["at\n1700000000", '{"at":1700000000}']) {
    const { types, remarked } = await imported(file, { epoch: "seconds" });
    assert.deepEqual([types, remarked], [{ at: "int64?" }, ["type"]], file);
  }
});

Deno.test("seconds are refused in a file, and milliseconds keep their meaning everywhere", async () => {
  for (const written of ["1700000000", "1700000000.5", "1700000000123456", "1700000000123456789"]) {
    for (const file of [`at\n${written}`, `{"at":${written}}`]) {
      assert.match(await refusal(file, {}, AT), /epoch option/);
    }
  }
  const lines = (...times) => times.map((at) => JSON.stringify({ at })).join("\n");
  assert.deepEqual((await imported(lines(0, 172_800_000, 1_700_000_000_000), {}, AT)).remarked, []);
  assert.deepEqual((await imported(lines(1_700_000_000_000, 1_700_000_000), {}, AT)).remarked, ["epoch"]);
  assert.deepEqual((await imported(lines(45_372), {}, AT)).remarked, ["epoch"]);
  const early = [{ at: "1970-01-20T16:13:20.000000Z" }];
  assert.deepEqual(await sourceRows([{ at: 1_700_000_000 }], columnsOf(AT)), early);
  for (const format of ["json", "ndjson"]) {
    assert.deepEqual(await body(lines(1_700_000_000), format, columnsOf(AT)), early);
  }
});
