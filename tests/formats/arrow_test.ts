import * as arrow from "../../storage/formats/arrow/lib.ts";
import { toRecordBatch } from "../../storage/formats/arrow/writer.ts";
import { fromArrow } from "../../storage/formats/read.ts";
import { isArrow } from "../../storage/formats/source.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { assert, failure } from "../support/assert.ts";
import {
  bind,
  body,
  columnsOf,
  EDGE_ROWS,
  encoded,
  EVERY_TYPE,
  readBody,
  sourceRows,
  stored,
  streamOf,
} from "./support.ts";

const edges = bind(EVERY_TYPE, EDGE_ROWS);

Deno.test("Arrow out is Arrow in, as a stream, a file and a table", async () => {
  const stream = await encoded("arrow", EVERY_TYPE, [edges, edges.slice(0, 0), edges]);
  const table = arrow.tableFromIPC(stream);
  const expected = [...EDGE_ROWS, ...EDGE_ROWS];
  assert.deepEqual(await body(stream, "arrow", EVERY_TYPE), expected);
  assert.deepEqual(await sourceRows(streamOf(stream, 7), EVERY_TYPE), expected);
  assert.deepEqual(await body(arrow.tableToIPC(table, "file"), "arrow", EVERY_TYPE), expected);
  assert.deepEqual(await sourceRows(table, EVERY_TYPE), expected);
  const file = await encoded("feather", EVERY_TYPE, [edges, edges.slice(0, 0), edges]);
  assert.deepEqual(await sourceRows(streamOf(file, 7), EVERY_TYPE), expected);
  assert.deepEqual(await sourceRows(arrow.tableFromIPC(file), EVERY_TYPE), expected);
  assert.deepEqual(await body(await encoded("feather", EVERY_TYPE, []), "arrow", EVERY_TYPE), []);
  assert.deepEqual((await fromArrow(table)).vectors.map(({ type }) => type), EVERY_TYPE.map(({ type }) => type));
  assert.deepEqual(await body(await encoded("arrow", EVERY_TYPE, []), "arrow", EVERY_TYPE), []);
});

Deno.test("a record batch has the values that apache-arrow expects, in memory of its own", () => {
  const batch = toRecordBatch(edges);
  assert.deepEqual([...batch.getChild("big")], [-(2n ** 63n), null, 2n ** 53n + 1n]);
  assert.deepEqual([...batch.getChild("text")], EDGE_ROWS.map(({ text }) => text));
  assert.deepEqual([...batch.getChild("flag")], [true, null, false]);
  const cells = Float64Array.of(1, 2);
  const numbers = toRecordBatch(new Batch(2, [{ name: "n", type: { kind: "float64" }, nullable: false, cells }]));
  cells[0] = 9;
  assert.deepEqual([...numbers.getChild("n")], [1, 2]);
});

Deno.test("sliced tables, dictionaries, views and nested values are read from their buffers", async () => {
  const rows = Array.from({ length: 40 }, (_, n) => ({
    n,
    flag: n % 3 === 0 ? null : n % 2 === 0,
    word: n % 5 === 0 ? null : `é${n % 4}`,
    view: "view ".repeat(n % 6),
    list: [n, n + 0.5].slice(n % 3),
    point: { x: n },
  }));
  const column = (name, type) => [name, arrow.vectorFromArray(rows.map((row) => row[name]), type)];
  const table = new arrow.Table(Object.fromEntries([
    column("n", new arrow.Int8()),
    column("flag", new arrow.Bool()),
    column("word", new arrow.Dictionary(new arrow.Utf8(), new arrow.Int16())),
    column("view", new arrow.Utf8View()),
    column("list", new arrow.List(new arrow.Field("item", new arrow.Float64()))),
    column("point", new arrow.Struct([new arrow.Field("x", new arrow.Int32())])),
  ]));
  const types = { n: "int64", flag: "boolean?", word: "string?", view: "string", list: "json", point: "json" };
  assert.deepEqual(stored(columnsOf(types), await fromArrow(table.slice(11, 33))), rows.slice(11, 33));
  assert.deepEqual(await body(arrow.tableToIPC(table), "arrow", columnsOf(types)), rows);
  assert.deepEqual([table, table.batches[0], rows, rows[0], null].map(isArrow), [true, true, false, false, false]);
});

Deno.test("a stream that is cut anywhere is refused, even between batches", async () => {
  const columns = columnsOf({ n: "int32" });
  const batch = bind(columns, [{ n: 1 }]);
  const stream = await encoded("arrow", columns, [batch, batch]);
  for (let end = 0; end < stream.length; end++) {
    await failure("invalid", () => readBody(stream.subarray(0, end), "arrow", columns));
  }
  await failure("invalid", () => readBody(Uint8Array.of(...stream, ...stream), "arrow", columns));
});

Deno.test("a value that no cell can hold spoils only its row", async () => {
  const columns = columnsOf({ day: "date", text: "string" });
  const table = new arrow.Table({
    day: arrow.makeVector(arrow.makeData({ type: new arrow.DateDay(), data: Int32Array.of(0, 3e6, 1, 2) })),
    text: arrow.makeVector(arrow.makeData({
      type: new arrow.Utf8(),
      data: Uint8Array.of(97, 98, 0xff, 100),
      valueOffsets: Int32Array.of(0, 1, 2, 3, 4),
    })),
  });
  assert.deepEqual((await failure("invalid", () => fromArrow(table))).details, { row: 1, column: "day" });
  const rejected = [];
  const onReject = ({ error, data }) => void rejected.push([error.details.row, error.details.column, data.text]);
  const rows = await sourceRows(arrow.tableToIPC(table), columns, { onReject });
  assert.deepEqual(rows, [{ day: "1970-01-01", text: "a" }, { day: "1970-01-03", text: "d" }]);
  assert.deepEqual(rejected, [[1, "day", "b"], [2, "text", null]]);
});

Deno.test("numbers in a timestamp column have the unit of epoch, and seconds are not taken for 1970", async () => {
  const columns = columnsOf({ at: "timestamp?" });
  const fileOf = (type, values) => {
    const stored = columnsOf({ at: `${type}?` });
    return encoded("feather", stored, [bind(stored, values.map((at) => ({ at })))]);
  };
  const cases = [
    ["int32", 1709546400, "seconds", "000000"],
    ["float64", 1709546400.25, "seconds", "250000"],
    ["decimal(16,6)", "1709546400.000001", "seconds", "000001"],
    ["string", "1709546400", "seconds", "000000"],
    ["int64", 1709546400123, undefined, "123000"],
    ["int64", 1709546400123456, "us", "123456"],
    ["int64", "1709546400123456789", "ns", "123456"],
    ["timestamp", "2024-03-04T10:00:00Z", "ns", "000000"],
  ];
  for (const [type, value, epoch, fraction] of cases) {
    const rows = await sourceRows(await fileOf(type, [value, null]), columns, { epoch });
    assert.deepEqual(rows, [{ at: `2024-03-04T10:00:00.${fraction}Z` }, { at: null }], type);
  }

  const seconds = await fileOf("int64", [null, 1709546400]);
  const error = await failure("invalid", () => sourceRows(seconds, columns));
  assert.deepEqual([error.details, /epoch option/.test(error.message)], [{ row: 1, column: "at" }, true]);
  // What a program hands over is in milliseconds, as in any write.
  const remarks = [];
  const rows = await sourceRows(arrow.tableFromIPC(seconds), columns, { onRemark: (remark) => remarks.push(remark) });
  assert.deepEqual([rows[1].at, remarks.map(({ option }) => option)], ["1970-01-20T18:52:26.400000Z", ["epoch"]]);

  const rejected = [];
  const options = { epoch: "seconds", onReject: ({ row }) => void rejected.push(row) };
  assert.equal((await sourceRows(await fileOf("float64", ["NaN", 1, 1e18]), columns, options)).length, 1);
  assert.deepEqual(rejected, [0, 2]);
});

Deno.test("a small body that repeats a large value is too large", async () => {
  const type = new arrow.Dictionary(new arrow.Utf8(), new arrow.Int8());
  const dictionary = arrow.vectorFromArray(["x".repeat(1 << 20)], new arrow.Utf8());
  const table = new arrow.Table({
    s: arrow.makeVector(arrow.makeData({ type, data: new Int8Array(1e5), dictionary })),
  });
  await failure("too_large", () => readBody(arrow.tableToIPC(table), "arrow", columnsOf({ s: "string" })));
});
