import { Buffer } from "node:buffer";
import { Batch, ExactNumber } from "../../storage/schema/batch.ts";
import { rowMaker, toRows } from "../../storage/schema/rows.ts";
import {
  compareCells,
  formatTimestamp,
  jsonTextWriter,
  jsonWriter,
  parseDuration,
  parseType,
  valueWriter,
} from "../../storage/schema/values.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { cell, CELLS, holds, JUNK, refused, typeOf, unlessRefused } from "./support.ts";

const exact = (text) => new ExactNumber(text);
const read = (type, value) => valueWriter(typeOf(type))(cell(type, value));
const nested = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));

Deno.test("every accepted form reads back in the type's own", () => {
  const noon = "2024-02-29T12:00:00.000000Z";
  for (
    const [type, expected, ...forms] of [
      ["int32", 0, -0, exact("0.000"), 0n],
      ["int32", -(2 ** 31), -(2 ** 31), exact("-2147483648")],
      ["int64", 9007199254740993n, "9007199254740993", 9007199254740993n, exact("9007199254740993.0")],
      ["int64", -(2n ** 63n), "-9223372036854775808"],
      ["int64", 1000n, 1000, "+001000", exact("1e3")],
      ["float32", Math.fround(0.1), 0.1],
      ["float64", -Infinity, "-Infinity"],
      ["float64", NaN, "NaN", NaN],
      ["decimal(5,2)", "12.50", "12.5", 12.5, "12.5000", "1.25e1", exact("12.500000000000000000")],
      ["decimal(5,2)", "0.00", "-0.00", -0, "0e999999999"],
      ["decimal(9,8)", "-0.00000012", -1.2e-7, "-.00000012"],
      ["decimal(38,0)", "9".repeat(38), "9".repeat(38)],
      ["bytes", Uint8Array.of(0, 255), "AP8=", "AP8", Uint8Array.of(9, 0, 255).subarray(1)],
      ["date", "2024-02-29", "2024/02/29", new Date("2024-02-29T23:59:59.999Z")],
      ["date", "1969-12-31", new Date(-1)],
      ["timestamp", noon, new Date(noon), Date.parse(noon), "2024/02/29 12:00", "2024-02-29T17:30:00+05:30"],
      [
        "timestamp",
        noon,
        "2024-02-29T04:00-0800",
        "2024-02-29 13:00:00+01",
        "20240229T120000Z",
        "2024-02-29T12:00:00.0000009z",
      ],
      ["timestamp", "2024-02-29T00:00:00.000000Z", "2024-02-29"],
      ["timestamp", "1970-01-01T00:00:00.001001Z", 1.001, exact("1.0019")],
      [
        "timestamp",
        "1969-12-31T23:59:59.999999Z",
        -0.0001,
        "1969-12-31T23:59:59.9999999Z",
        Temporal.Instant.fromEpochNanoseconds(-1n),
      ],
      ["timestamp", "9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999"],
      ["json", { a: [1, null] }, { a: [1, null], absent: undefined }],
      ["json", nested(100), nested(100)],
    ]
  ) {
    for (const form of forms) assert.deepEqual([type, form, read(type, form)], [type, form, expected]);
  }
});

Deno.test("a value that does not fit is refused, never altered", () => {
  for (
    const [type, ...values] of [
      ["boolean", 1, "true"],
      ["int32", 2 ** 31, 1.5, "1", NaN, true, exact("1.0000000000000000001")],
      ["int64", 2 ** 53, 2n ** 63n, "9223372036854775808", "1.0", "", " 1", "0x10", exact("1e999999999")],
      ["float32", 1e39, "1.5"],
      ["float64", "1.5", exact("1e999"), 1n],
      ["decimal(5,2)", "1.001", "1000", 0.1 + 0.2, "", ".", "1,5", NaN, "1e999999999", "1e-999999999"],
      ["string", 1, "\ud83d", "a\ude00"],
      ["bytes", "A", "AP8==", "A P8", "=", [1], new Int8Array(1)],
      [
        "date",
        "2023-02-29",
        "1900-02-29",
        "2024-13-01",
        "0000-01-01",
        "2024-02/29",
        "2024-02-29T00:00Z",
        0,
        new Date(NaN),
      ],
      [
        "timestamp",
        "2023-02-30T00:00Z",
        "2024-01-01T24:00",
        "2024-01-01T00:00:60",
        "2024-01-01T00:00:00.",
        "1700000000000",
      ],
      ["timestamp", "2024-01-01T00:00+25:00", "0001-01-01T00:00+00:01", "2024-01-01T00:00Zx", 1e18, NaN, new Date(NaN)],
      ["json", NaN, [undefined], { at: new Date(0) }, new Map(), 1n, ["\ud800"], { "\ud800": 1 }],
    ]
  ) {
    for (const value of values) refused(() => cell(type, value));
  }
  const loop = [];
  loop.push(loop);
  const vast = Array.from({ length: 60 }).reduce((inner) => [inner, inner], "x".repeat(10_000));
  for (const value of [nested(101), loop, vast]) refused(() => cell("json", value), "too_large");
});

Deno.test("JSON keeps what a double cannot", () => {
  const text = (type, value, asString?) => jsonTextWriter(typeOf(type), asString)(cell(type, value));
  assert.equal(text("int64", 2 ** 53 - 1), "9007199254740991");
  assert.equal(text("int64", -(2n ** 53n)), '"-9007199254740992"');
  assert.deepEqual([text("int64", 1, true), text("int64", null, true)], ['"1"', "null"]);
  assert.equal(text("json", { n: exact("12345678901234567890") }), '{"n":12345678901234567890}');
});

Deno.test("every cell survives each of the forms that it is read in", async () => {
  for (const [name, cells] of Object.entries(CELLS)) {
    const type = typeOf(name);
    await holds(fc.property(fc.option(cells), (value) => {
      assert.equal(cell(name, valueWriter(type)(value)), value);
      assert.equal(cell(name, jsonWriter(type, true)(value)), value);
      assert.deepEqual(JSON.parse(jsonTextWriter(type)(value)), jsonWriter(type)(value));
    }));
  }
});

Deno.test("timestamps are written as Temporal writes them", async () => {
  await holds(
    fc.property(CELLS.timestamp, (micros) => {
      const instant = Temporal.Instant.fromEpochNanoseconds(BigInt(micros) * 1000n);
      assert.equal(formatTimestamp(micros), instant.toString({ fractionalSecondDigits: 6 }));
    }),
    3000,
  );
});

Deno.test("any value at all gives a cell or one of our errors", async () => {
  await holds(
    fc.property(JUNK, (value) => {
      for (const type of [...Object.keys(CELLS), "json"]) unlessRefused(() => read(type, value));
    }),
  );
});

Deno.test("strings go by their UTF-8 bytes, and NaN is above every number", async () => {
  const compare = compareCells(typeOf("string"));
  await holds(
    fc.property(CELLS.string, CELLS.string, (a, b) => {
      assert.equal(compare(a, b), Buffer.compare(Buffer.from(a), Buffer.from(b)));
    }),
    1000,
  );
  const floats = compareCells(typeOf("float64"));
  assert.deepEqual([NaN, Infinity, 1, -Infinity].sort(floats), [-Infinity, 1, Infinity, NaN]);
  assert.deepEqual([floats(NaN, NaN), floats(-0, 0)], [0, 0]);
});

Deno.test("types and durations are spelled one way", () => {
  assert.deepEqual(parseType("decimal(10, 2)?"), {
    type: { kind: "decimal", precision: 10, scale: 2 },
    nullable: true,
  });
  for (const text of ["int", "string??", "decimal", "decimal(39,0)", "decimal(0,0)", "decimal(2,3)", "constructor"]) {
    refused(() => parseType(text));
  }
  assert.deepEqual(["90s", "30m", "12h", "7d", "forever"].map(parseDuration), [9e4, 18e5, 432e5, 6048e5, Infinity]);
  for (const text of ["7", "-1s", "1.5h", "1w", `${"9".repeat(30)}d`]) refused(() => parseDuration(text));
});

Deno.test("rows have every column, whatever it is called", () => {
  const vectors = [
    { name: "constructor", type: typeOf("int64"), nullable: true, cells: [1, null] },
    { name: 'a"b', type: typeOf("int32"), nullable: false, cells: Int32Array.of(2, 3) },
  ];
  const expected = [{ constructor: 1n, 'a"b': 2 }, { constructor: null, 'a"b': 3 }];
  assert.deepEqual(toRows(new Batch(2, vectors)), expected);
  assert.deepEqual([[1, 2], [null, 3]].map(rowMaker(vectors)), expected);
});
