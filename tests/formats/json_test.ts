import { parseJson } from "../../storage/formats/json/parse.ts";
import { formatOfContentType } from "../../storage/formats/read.ts";
import { jsonRows } from "../../storage/formats/write.ts";
import { ExactNumber } from "../../storage/schema/batch.ts";
import { assert, failure } from "../support/assert.ts";
import { bind, body, columnsOf, EDGE_ROWS, encoded, EVERY_TYPE, sourceRows, streamOf } from "./support.ts";

Deno.test("only numbers that a double would alter are kept as written", async () => {
  for (const text of ["9007199254740993", "-9007199254740992", "0.10000000000000000001", "1e400", "1.5E-400"]) {
    assert.deepEqual(parseJson(`{"a": [1, ${text}]}`), { a: [1, new ExactNumber(text)] });
    assert.deepEqual(parseJson(text), new ExactNumber(text));
  }
  const plain = [9007199254740991, 0.30000000000000004, 1e-300, ":12345678901234567890"];
  assert.deepEqual(parseJson(JSON.stringify(plain)), plain);
  await failure("invalid", () => parseJson("{"));
  await failure("too_large", () => parseJson(`${"[".repeat(50_000)}1e999${"]".repeat(50_000)}`));
});

Deno.test("int64 and decimals stay exact, also in a row that spans two blocks of text", async () => {
  const columns = columnsOf({ n: "int64", d: "decimal(30,20)", pad: "string" });
  const pads = [0, 262_144 - 20, 262_144 - 35, 600_000].map((length) => "x".repeat(length));
  for (const pad of pads) {
    const row = `{"pad":"${pad}","n":9223372036854775807,"d":0.12345678901234567891}`;
    for (const [format, text] of [["ndjson", `${row}\n${row}`], ["json", `[${row},${row}]`]]) {
      const rows = await sourceRows(streamOf(text, 100_000), columns, { format });
      const expected = ["9223372036854775807", "0.12345678901234567891"];
      assert.deepEqual(rows.map(({ n, d }) => [n, d]), [expected, expected]);
    }
  }
});

const NOTES = columnsOf({ n: "int32", s: "string?" });

Deno.test("JSON and NDJSON give the same rows however they are laid out", async () => {
  const rows = [{ n: 1, s: '}]"\\' }, { n: 2, s: null }];
  const [first, second] = rows.map((row) => JSON.stringify(row));
  const files = [
    ["json", JSON.stringify(rows)],
    ["json", "\ufeff" + JSON.stringify(rows, null, 2)],
    ["json", rows.map((row) => JSON.stringify(row, null, 2)).join("\n")],
    ["ndjson", `${first}\n${second}`],
    ["ndjson", `\ufeff${first}\r\n\r\n ${second}\r\n`],
  ];
  for (const [format, text] of files) {
    assert.deepEqual(await body(text, format, NOTES), rows);
    assert.deepEqual(await sourceRows(streamOf(text, 1), NOTES), rows);
  }
  assert.deepEqual(await body(first, "json", NOTES), [rows[0]]);
  assert.deepEqual(await body("[]", "json", NOTES), []);
  assert.deepEqual(await body("", "ndjson", NOTES), []);
});

Deno.test("malformed JSON is refused by its line", async () => {
  const cases = [
    ["json", "", 1],
    ["json", '[\n{"n":1},\n{"n":2}', 3],
    ["json", '[\n{"n":1},\n{"n":', 3],
    ["json", '[{"n":1}\n{"n":2}]', 2],
    ["json", '[{"n":1},\n]', 2],
    ["json", '[{"n":1}]\n[]', 2],
    ["json", '[{"n":1},\n{n:2}]', 2],
    ["ndjson", '{"n":1}\n\n{"n":2},{"n":3}', 3],
    ["ndjson", '{"n":1\n,"s":null}', 1],
    ["ndjson", '{"n":1}\n[{"n":2}]', 2],
    ["ndjson", Uint8Array.from('{"n":1}\n{"n":2,"s":"\xe9"}', (letter) => letter.charCodeAt(0)), 2],
  ];
  for (const [format, text, line] of cases) {
    assert.equal((await failure("invalid", () => body(text, format, NOTES))).details.line, line, String(text));
  }
});

Deno.test("keys are renamed or ignored, and odd ones stay text", async () => {
  const text = '{"count":1,"constructor":"x","__proto__":{"s":"y"}}';
  const options = { rename: { count: "n" } };
  assert.deepEqual(await body(text, "json", NOTES, { ...options, ignoreUnknown: true }), [{ n: 1, s: null }]);
  const unknown = await failure("invalid", () => body('{"n":1,"__proto__":{}}', "json", NOTES, options));
  assert.equal(unknown.details.column, "__proto__");
  assert.match((await failure("invalid", () => body('{"count":1,"n":2}', "json", NOTES, options))).message, /twice/);
});

Deno.test("NDJSON out is NDJSON in", async () => {
  const batch = bind(EVERY_TYPE, EDGE_ROWS);
  const text = await encoded("ndjson", EVERY_TYPE, [batch, batch.slice(0, 0), batch]);
  assert.deepEqual(await body(text, "ndjson", EVERY_TYPE), [...EDGE_ROWS, ...EDGE_ROWS]);
  const columns = columnsOf({ 'a"b': "int64" });
  assert.deepEqual(jsonRows(bind(columns, [{ 'a"b': 1 }]), true), ['{"a\\"b":"1"}']);
});

Deno.test("a content type names its format", async () => {
  assert.equal(formatOfContentType("Text/CSV ; charset=utf-8"), "csv");
  assert.equal(formatOfContentType("application/vnd.apache.arrow.file"), "arrow");
  for (const type of [null, "text/plain", "constructor"]) {
    await failure("unsupported_format", () => formatOfContentType(type));
  }
});
