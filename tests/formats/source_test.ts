import { Buffer } from "node:buffer";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { toRecordBatch } from "../../storage/formats/arrow/writer.ts";
import { readSource } from "../../storage/formats/read.ts";
import { MIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { order, ORDERS, ordersFile } from "./parquet_files.ts";
import { bind, bytesOf, columnsOf, encoded, sourceRows, streamOf } from "./support.ts";

const NOTES = columnsOf({ n: "int32", s: "string?" });
const notes = (count, s = "x") => Array.from({ length: count }, (_, n) => ({ n, s }));
const chunksOf = (source, options) => Array.fromAsync(readSource(source, NOTES, options));

Deno.test("every kind of source gives the same rows, its format told from its content", async () => {
  const rows = [0, 1, 2].map(order);
  const batch = bind(ORDERS, rows);
  const files = [
    bytesOf(JSON.stringify(rows)),
    await encoded("ndjson", ORDERS, [batch]),
    await encoded("csv", ORDERS, [batch]),
    await encoded("arrow", ORDERS, [batch]),
    ordersFile(3),
  ];
  const folder = await Deno.makeTempDir();
  try {
    const path = join(folder, "no extension");
    for (const bytes of [...files, ...files.map((file) => gzipSync(file))]) {
      await Deno.writeFile(path, bytes);
      for (const source of [path, pathToFileURL(path), bytes, new Blob([bytes]), streamOf(bytes, 5)]) {
        assert.deepEqual(await sourceRows(source, ORDERS), rows);
      }
    }
    await failure("not_found", () => chunksOf(join(folder, "missing.csv")));
    await failure("invalid", () => chunksOf(folder));
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
  async function* mixed() {
    yield rows[0];
    yield toRecordBatch(batch.slice(1, 2));
    yield [rows[2]];
  }
  for (const source of [rows, new Set(rows), [rows], mixed(), await Array.fromAsync(mixed())]) {
    assert.deepEqual(await sourceRows(source, ORDERS), rows);
  }
});

Deno.test("a generator may reuse its row object", async () => {
  function* reusing() {
    for (const row = { n: 0, s: "x" }; row.n < 3; row.n++) yield row;
  }
  assert.deepEqual(await sourceRows(reusing(), NOTES), notes(3));
});

Deno.test("a generator may reuse an array of rows, and the dates, buffers and JSON in them", async () => {
  function* reusing(wrap) {
    const row = { at: new Date(0), bytes: Buffer.alloc(1), json: { list: [0] } };
    for (let n = 0; n < 3; n++) {
      row.at.setTime(row.bytes[0] = row.json.list[0] = n);
      yield wrap(row);
    }
  }
  const expected = [0, 1, 2].map((n) => ({ at: new Date(n), bytes: Uint8Array.of(n), json: { list: [n] } }));
  async function* slowly(items) {
    yield* items;
  }
  for (const wrap of [(row) => row, (row) => [row]]) {
    for (const source of [reusing(wrap), slowly(reusing(wrap))]) {
      assert.deepEqual((await Array.fromAsync(readSource(source, []))).flatMap(({ rows }) => rows), expected);
    }
  }
});

Deno.test("gzip of several members is read whole", async () => {
  const file = Buffer.concat([gzipSync("n,s\n0,x\n"), gzipSync("1,x\n")]);
  assert.deepEqual(await sourceRows(file, NOTES), notes(2));
});

Deno.test("a large Parquet stream is spooled, and its file is gone afterwards", async () => {
  const file = ordersFile(12_000, { codec: "UNCOMPRESSED" });
  const { makeTempFile } = Deno;
  const made = [];
  Deno.makeTempFile = async (options) => made[made.length] = await makeTempFile(options);
  try {
    assert.deepEqual((await sourceRows(streamOf(file, 10_000), ORDERS)).at(-1), order(11_999));
    await failure("invalid", () => sourceRows(streamOf(file.subarray(0, -1), 10_000), ORDERS));
  } finally {
    Deno.makeTempFile = makeTempFile;
  }
  assert.equal(made.length, 2);
  for (const path of made) await assert.rejects(Deno.stat(path), Deno.errors.NotFound);
});

Deno.test("chunks are bounded in rows and bytes, wherever the stream's pieces end", async () => {
  for (const [rows, lengths] of [[notes(17_000), [8192, 8192, 616]], [notes(9, "x".repeat(MIB)), [4, 4, 1]]]) {
    const sources = [rows];
    for (const format of ["ndjson", "csv", "arrow"]) {
      const file = await encoded(format, NOTES, [bind(NOTES, rows)]);
      sources.push(file, streamOf(file, 9973));
    }
    for (const source of sources) {
      const chunks = await chunksOf(source);
      assert.deepEqual(chunks.map(({ rows }) => rows.length), lengths);
      assert.deepEqual(chunks.map(({ firstRow }) => firstRow), [0, lengths[0], 2 * lengths[0]]);
      assert.equal(chunks[2].fraction, source instanceof ReadableStream ? undefined : 1);
    }
  }
});

Deno.test("a source is read no further ahead than it must be, gzipped or not", async () => {
  const lines = bytesOf(notes(5000).map((row) => JSON.stringify(row) + "\n").join(""));
  for (const piece of [lines, gzipSync(lines)]) {
    let pulled = 0, cancelled = false;
    const endless = new ReadableStream({
      pull: (controller) => (pulled += piece.length, controller.enqueue(piece)),
      cancel: () => void (cancelled = true),
    });
    for await (const { firstRow } of readSource(endless, NOTES)) if (firstRow > 0) break;
    assert(cancelled && pulled < MIB, `pulled ${pulled}`);
  }
});

Deno.test("a stream's own failure is passed on", async () => {
  const reason = new Error("the connection broke");
  for (const piece of [bytesOf("n,s\n0,x\n"), gzipSync("n,s\n" + "0,x\n".repeat(99), { level: 0 }).subarray(0, 99)]) {
    const broken = new ReadableStream({
      start: (controller) => controller.enqueue(piece),
      pull: (controller) => controller.error(reason),
    }, { highWaterMark: 0 });
    await assert.rejects(chunksOf(broken), (error) => error === reason);
  }
});

Deno.test("bad rows are counted over the whole source, and set aside if asked", async () => {
  const isBad = (n) => n === 8500 || n === 8502;
  const files = [
    ["n,s\n" + notes(8504).map(({ n }) => isBad(n) ? "oops,x" : `${n},x`).join("\n"), 2, { n: "oops", s: "x" }],
    [notes(8504).map((row) => isBad(row.n) ? "{oops" : JSON.stringify(row)).join("\n"), 1, "{oops"],
  ];
  for (const [text, firstLine, data] of files) {
    const { details } = await failure("invalid", () => chunksOf(bytesOf(text)));
    assert.deepEqual([details.row, details.line], [8500, 8500 + firstLine]);

    const rejections = [];
    const [, last] = await chunksOf(bytesOf(text), { onReject: (rejection) => void rejections.push(rejection) });
    const expected = [8500, 8502].map((row) => ({ row, line: row + firstLine, data }));
    assert.deepEqual(rejections.map(({ error: _, ...rest }) => rest), expected);
    assert.deepEqual([last.rejected, last.rows.length], [2, 310]);
    assert.deepEqual(last.indexes.slice(-3), [8499, 8501, 8503]);
    assert.deepEqual(last.lines, last.indexes.map((row) => row + firstLine));
  }
});

Deno.test("what is not a source, a format or an option is refused by name", async () => {
  for (const source of [null, 7, {}, new URL("data:,n"), [new Uint8Array(1)], ReadableStream.from(["text"])]) {
    await failure("invalid", () => chunksOf(source));
  }
  assert.match((await failure("unsupported_format", () => chunksOf(bytesOf("PK\x03\x04")))).message, /Excel/);
  await failure("unsupported_format", () => chunksOf([], { format: "xml" }));
  for (const options of [{ decimal: "," }, { dateOrder: "ymd" }, { separator: ";;" }, { rename: { a: 1 } }]) {
    assert.match((await failure("invalid", () => chunksOf([], options))).message, new RegExp(Object.keys(options)[0]));
  }
  await failure("invalid", () => chunksOf(bytesOf("n\n1"), { encoding: "klingon" }));
});
