import { toUtf8 } from "../../storage/byte_string.ts";
import { murmur3 } from "../../storage/schema/murmur3.ts";
import {
  icebergHasher,
  icebergTransform,
  partitionValueReader,
  partitionValueWriter,
  transformer,
} from "../../storage/schema/transforms.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { cell, CELLS, holds, refused, table, typeOf } from "./support.ts";

const fieldOf = (expression, type) => table({ columns: { c: type }, partitionBy: [expression] }).defaultSpec.fields[0];
const apply = (expression, type, value) =>
  transformer(fieldOf(expression, type).transform, typeOf(type))(cell(type, value));

Deno.test("hashes and buckets are those of the Iceberg spec", () => {
  for (
    const [type, value, hash, bucket] of [
      ["int32", 34, 2017239379, 3],
      ["int64", 34, 2017239379, 3],
      ["int64", -1, 1651860712],
      ["int64", 2n ** 53n + 1n, -1973637882],
      ["date", "2017-11-16", -653330422, 10],
      ["timestamp", "2017-11-16T22:31:08", -2047944441, 7],
      ["timestamp", "2017-11-16T14:31:08.000001-08:00", -1207196810, 6],
      ["timestamp", "2017-11-16T22:31:08.000001001", -1207196810, 6],
      ["decimal(9,2)", "14.20", -500754589, 3],
      ["decimal(9,0)", 0, 1364076727],
      ["decimal(9,0)", 128, 1544076949],
      ["decimal(9,0)", -128, 267099677],
      ["string", "iceberg", 1210000089, 9],
      ["string", "", 0],
      ["string", "😀", -1095487750],
      ["bytes", Uint8Array.of(0, 1, 2, 3), -188683207, 9],
    ]
  ) {
    assert.deepEqual([value, icebergHasher(typeOf(type))(cell(type, value))], [value, hash]);
    if (bucket !== undefined) assert.equal(apply("bucket(16, c)", type, value), bucket);
  }
  assert.equal(murmur3(toUtf8("iceberg")), 1210000089);
});

Deno.test("an integer hashes as its eight bytes", async () => {
  await holds(fc.property(CELLS.int64, (value) => {
    const bytes = new DataView(new ArrayBuffer(8));
    bytes.setBigInt64(0, BigInt(value), true);
    assert.equal(icebergHasher(typeOf("int64"))(value), murmur3(String.fromCharCode(...new Uint8Array(bytes.buffer))));
  }));
});

Deno.test("truncate floors, counts code points, and stays within the type", () => {
  for (
    const [width, type, value, expected] of [
      [10, "int32", 1, 0],
      [10, "int32", -1, -10],
      [10, "int32", -10, -10],
      [10, "int64", -11, -20],
      [10, "int64", -(2 ** 53 - 1), "-9007199254741000"],
      [10, "int32", -(2 ** 31), -(2 ** 31)],
      [50, "decimal(9,2)", "10.65", "10.50"],
      [10, "decimal(9,2)", "-0.05", "-0.10"],
      [3, "string", "iceberg", "ice"],
      [2, "string", "😀😀a", "😀😀"],
      [1, "bytes", Uint8Array.of(200, 1), Uint8Array.of(200)],
      [3, "string", null, null],
    ]
  ) assert.equal(apply(`truncate(${width}, c)`, type, value), cell(type, expected));
});

const TIME_VECTORS = [
  ["2017-11-16T22:31:08", [47, 574, 17486, 419686], ["2017", "2017-11", "2017-11-16", "2017-11-16-22"]],
  ["1969-12-31T23:59:59.999999", [-1, -1, -1, -1], ["1969", "1969-12", "1969-12-31", "1969-12-31-23"]],
  ["1969-01-01T00:00", [-1, -12, -365, -8760], ["1969", "1969-01", "1969-01-01", "1969-01-01-00"]],
  ["1968-12-31T23:00", [-2, -13, -366, -8761], ["1968", "1968-12", "1968-12-31", "1968-12-31-23"]],
];

Deno.test("time transforms floor, in UTC", () => {
  const partitionBy = ["year(at)", "month(at)", "day(at)", "hour(at)"];
  const spec = table({ columns: { at: "timestamp" }, partitionBy }).defaultSpec;
  for (const [time, cells, shown] of TIME_VECTORS) {
    assert.deepEqual(spec.fields.map((f) => transformer(f.transform, f.sourceType)(cell("timestamp", time))), cells);
    assert.deepEqual(spec.fields.map(({ name }) => name), ["at_year", "at_month", "at_day", "at_hour"]);
    assert.deepEqual(spec.fields.map((f, at) => partitionValueWriter(f.transform, f.sourceType)(cells[at])), shown);
  }
  assert.deepEqual(["year(c)", "month(c)", "day(c)"].map((text) => apply(text, "date", "2017-11-16")), [
    47,
    574,
    17486,
  ]);
});

Deno.test("times are read and partitioned the same in any time zone", async () => {
  const script = `
    import { transformer } from "${import.meta.resolve("../../storage/schema/transforms.ts")}";
    import { cellReader } from "${import.meta.resolve("../../storage/schema/values.ts")}";
    const type = { kind: "timestamp" };
    const cells = ${JSON.stringify(TIME_VECTORS.map(([time]) => time))}
      .map((time) => ["year", "month", "day", "hour"].map((kind) => transformer({ kind }, type)(cellReader(type)(time))));
    console.log(JSON.stringify([new Date(1.7e12).getTimezoneOffset(), cells, cellReader({ kind: "date" })(new Date(0))]));`;
  for (const [TZ, offset] of [["Pacific/Kiritimati", -840], ["America/St_Johns", 210]]) {
    const { stdout } = await new Deno.Command(Deno.execPath(), {
      args: ["eval", script],
      env: { TZ },
      stderr: "inherit",
    }).output();
    assert.deepEqual(JSON.parse(new TextDecoder().decode(stdout)), [offset, TIME_VECTORS.map(([, cells]) => cells), 0]);
  }
});

Deno.test("a partition value reads back as the cell that it shows", async () => {
  const pairs = [
    ...["year(c)", "month(c)", "day(c)", "hour(c)", "bucket(7, c)"].map((text) => [text, "timestamp"]),
    ...["int32", "int64", "decimal(4,2)", "string", "bytes"].map((type) => ["truncate(10, c)", type]),
    ...Object.keys(CELLS).map((type) => ["c", type]),
  ];
  for (const [text, type] of pairs) {
    const { transform, sourceType } = fieldOf(text, type);
    await holds(
      fc.property(fc.option(CELLS[type]), (source) => {
        const value = transformer(transform, sourceType)(source);
        const shown = JSON.parse(JSON.stringify(partitionValueWriter(transform, sourceType)(value)));
        assert.equal(partitionValueReader(transform, sourceType)(shown), value);
      }),
      100,
    );
  }
});

Deno.test("fields are named as Iceberg names them, and an exact column name wins", () => {
  const { fields } = table({
    columns: { "id": "int64", "a, b": "string", "at": "date", "day(at)": "int32" },
    partitionBy: ["bucket( 16,id )", "truncate(4, a, b)", "day(at)", "month(at)"],
  }).defaultSpec;
  assert.deepEqual(fields.map((f) => [f.fieldId, f.sourceId, f.name, icebergTransform(f.transform), f.type.kind]), [
    [1000, 1, "id_bucket_16", "bucket[16]", "int32"],
    [1001, 2, "a, b_trunc_4", "truncate[4]", "string"],
    [1002, 4, "day(at)", "identity", "int32"],
    [1003, 3, "at_month", "month", "int32"],
  ]);
});

Deno.test("a transform takes only the types that Iceberg gives it", () => {
  for (
    const [text, type] of [
      ["hour(c)", "date"],
      ["day(c)", "int64"],
      ["bucket(4, c)", "float64"],
      ["bucket(4, c)", "boolean"],
      ["truncate(4, c)", "date"],
      ["bucket(0, c)", "int32"],
      ["truncate(-1, c)", "int32"],
      ["bucket(2147483648, c)", "int32"],
      ["week(c)", "date"],
      ["day(d)", "date"],
      ["c", "json"],
    ]
  ) refused(() => fieldOf(text, type));
});
