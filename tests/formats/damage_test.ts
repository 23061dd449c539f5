import { gzipSync } from "node:zlib";
import { tableFromIPC, tableToIPC } from "../../storage/formats/arrow/lib.ts";
import { decompress } from "../../storage/formats/decompress.ts";
import { gunzipBody, gunzipLargeBody } from "../../storage/formats/gzip.ts";
import { readSource } from "../../storage/formats/read.ts";
import { BODY_BYTES_MAX, MIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { survivesDamage } from "./damage.ts";
import { ORDERS, ordersFile } from "./parquet_files.ts";
import { bind, bytesOf, columnsOf, EDGE_ROWS, encoded, EVERY_TYPE, readBody, sourceRows } from "./support.ts";

Deno.test("damaged input of every format gives only our own errors", async () => {
  const batches = [bind(EVERY_TYPE, EDGE_ROWS)];
  const stream = await encoded("arrow", EVERY_TYPE, batches);
  const csv = await encoded("csv", EVERY_TYPE, batches);
  await survivesDamage(bytesOf(JSON.stringify(EDGE_ROWS)), "json", EVERY_TYPE, 400);
  await survivesDamage(await encoded("ndjson", EVERY_TYPE, batches), "ndjson", EVERY_TYPE, 400);
  await survivesDamage(csv, "csv", EVERY_TYPE, 400);
  await survivesDamage(gzipSync(csv), "csv", EVERY_TYPE, 100);
  await survivesDamage(stream, "arrow", EVERY_TYPE, 600);
  await survivesDamage(tableToIPC(tableFromIPC(stream), "file"), "arrow", EVERY_TYPE, 600);
  for (const codec of ["UNCOMPRESSED", "SNAPPY"]) {
    await survivesDamage(ordersFile(20, { codec }), "parquet", ORDERS, 600);
  }
});

Deno.test("a Snappy literal whose length has its top bit set is refused", () => {
  assert.throws(() => decompress("SNAPPY", Uint8Array.of(8, 0xfc, 0xfa, 0xff, 0xff, 0xff, 0, 0), 8), RangeError);
});

const NUMBERS = columnsOf({ n: "int32?" });

Deno.test("gzip that is cut anywhere is refused, as a body and as a source", async () => {
  const file = gzipSync("n\n1\n2\n3\n");
  for (let end = 2; end < file.length; end++) {
    await failure("invalid", () => readBody(file.subarray(0, end), "csv", NUMBERS));
    await failure("invalid", () => sourceRows(file.subarray(0, end), NUMBERS));
  }
});

Deno.test("a gzip bomb is refused without being unpacked", async () => {
  // 16 GiB in all.
  const member = gzipSync(new Uint8Array(16 * MIB).fill(32));
  const bomb = await new Blob(Array(1024).fill(member)).bytes();
  assert.equal(gunzipBody(bomb, BODY_BYTES_MAX), undefined);
  assert.equal(await gunzipLargeBody(bomb, BODY_BYTES_MAX), undefined);
});

Deno.test("a row of millions of brackets is refused before it is parsed", async () => {
  const row = bytesOf(`{"n":[${"{},".repeat(1_500_000)}{}]}`);
  for (const format of ["json", "ndjson"]) await failure("too_large", () => readBody(row, format, NUMBERS));
});

Deno.test("a row that never ends is refused, and its stream is cancelled", async () => {
  for (const [format, start] of [["csv", 'n\n"'], ["ndjson", '{"n":"'], ["json", '[{"n":"'], ["json", '{"n":[']]) {
    const filler = new Uint8Array(MIB).fill(start.endsWith("[") ? 91 : 120);
    let cancelled = false;
    const endless = new ReadableStream({
      start: (controller) => controller.enqueue(bytesOf(start)),
      pull: (controller) => controller.enqueue(filler),
      cancel: () => void (cancelled = true),
    });
    await failure("too_large", () => Array.fromAsync(readSource(endless, NUMBERS, { format })));
    assert(cancelled);
  }
});
