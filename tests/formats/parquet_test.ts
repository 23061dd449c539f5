import { readFields } from "../../storage/formats/columnar.ts";
import { inferColumns } from "../../storage/formats/infer.ts";
import { memoryAccess } from "../../storage/formats/input.ts";
import { openParquet } from "../../storage/formats/parquet/reader.ts";
import { encodeBatches } from "../../storage/formats/write.ts";
import { GROUP_ROWS_MAX } from "../../storage/lake/parquet_out.ts";
import {
  ParquetBuffer,
  ParquetWriter,
  writeDataPageV2,
  writeDictionaryPage,
} from "../../storage/lake/parquet_writer_lib.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { typeName } from "../../storage/schema/types.ts";
import { assert, failure } from "../support/assert.ts";
import { order, ORDERS, ordersFile } from "./parquet_files.ts";
import { bind, body, columnsOf, EDGE_ROWS, encoded, EVERY_TYPE, readBody } from "./support.ts";

Deno.test("int64, decimals and microseconds stay exact across pages and row groups", async () => {
  const expected = Array.from({ length: 9000 }, (_, n) => order(n));
  const file = ordersFile(9000, { rowGroupSize: 2500, pageSize: 1000 });
  assert.deepEqual(await body(file, "parquet", ORDERS), expected);
  assert.deepEqual(await body(ordersFile(0), "parquet", ORDERS), []);
});

Deno.test("Parquet out is Parquet in, with the same types, even with no rows", async () => {
  for (const [columns, rows] of [[EVERY_TYPE, EDGE_ROWS], [ORDERS, [order(1), order(3)]], [EVERY_TYPE, []]]) {
    const file = await encoded("parquet", columns, [bind(columns, rows), bind(columns, rows)]);
    assert.deepEqual(await body(file, "parquet", columns), [...rows, ...rows]);
    const types = columns.map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]);
    assert.deepEqual(await inferColumns(file), Object.fromEntries(types));
  }
});

Deno.test("a row group goes out before the rows after it are asked for", async () => {
  const [column] = columnsOf({ n: "int32" });
  const parts = [];
  const partsSent = [];
  function* batches() {
    for (let n = 0; n < 3; n++) {
      partsSent.push(parts.length);
      yield new Batch(GROUP_ROWS_MAX, [{ ...column, cells: new Int32Array(GROUP_ROWS_MAX).fill(n) }]);
    }
  }
  for await (const part of encodeBatches("parquet", [column], batches())) parts.push(part);
  assert(partsSent[0] < partsSent[1] && partsSent[1] < partsSent[2]);
  const { length, vectors } = await readBody(await new Blob(parts).bytes(), "parquet", [column]);
  assert.deepEqual([length, vectors[0].cells[GROUP_ROWS_MAX], vectors[0].cells.at(-1)], [3 * GROUP_ROWS_MAX, 1, 2]);
});

Deno.test("columns are renamed, ignored or refused", async () => {
  const columns = columnsOf({ key: "decimal(30,1)" });
  const options = { rename: { id: "key" }, ignoreUnknown: true };
  assert.deepEqual(await body(ordersFile(1), "parquet", columns, options), [{ key: `${2n ** 60n}.0` }]);
  const unknown = await failure("invalid", () => body(ordersFile(1), "parquet", columns, { rename: { id: "key" } }));
  assert.equal(unknown.details.column, "name");
  await failure("invalid", () => body(ordersFile(1), "parquet", columns, { ignoreUnknown: true }));
});

Deno.test("a row group is read a page at a time, within the budget", async () => {
  const rowsWithin = async (file, heldBytes) => {
    const chunks = await Array.fromAsync(
      readFields(openParquet(memoryAccess(file), { heldBytes, totalBytes: Infinity })),
    );
    return chunks.reduce((sum, { rows }) => sum + rows.length, 0);
  };
  assert.equal(await rowsWithin(ordersFile(5000, { rowGroupSize: 5000, pageSize: 500 }), 50_000), 5000);
  await failure("too_large", () => rowsWithin(ordersFile(5000, { rowGroupSize: 5000 }), 50_000));
});

Deno.test("a file that is cut anywhere is refused", async () => {
  const file = ordersFile(3);
  for (let end = 0; end < file.length; end++) {
    await failure("invalid", () => readBody(file.subarray(0, end), "parquet", ORDERS));
  }
});

Deno.test("pages may leave their dictionary and come back to it", async () => {
  const element = { name: "n", type: "INT32", repetition_type: "REQUIRED" };
  const schema = [{ name: "root", num_children: 1 }, element];
  const writer = new ParquetBuffer();
  const file = new ParquetWriter({ writer, schema, codec: "UNCOMPRESSED" });
  const column = { columnName: "n", element, schemaPath: schema, codec: "UNCOMPRESSED", compressors: {} };
  const start = writer.offset;
  writeDictionaryPage(writer, column, [70, 80]);
  const dataStart = writer.offset;
  for (const encoding of ["RLE_DICTIONARY", "PLAIN", "RLE_DICTIONARY", "PLAIN", "RLE_DICTIONARY"]) {
    const pageData = { values: [1, 0], definitionLevels: [], repetitionLevels: [], maxDefinitionLevel: 0 };
    writeDataPageV2({ writer, column, encoding, pageData });
  }
  const size = BigInt(writer.offset - start);
  const meta_data = {
    type: "INT32",
    encodings: ["PLAIN", "RLE_DICTIONARY"],
    path_in_schema: ["n"],
    codec: "UNCOMPRESSED",
    num_values: 10n,
    total_compressed_size: size,
    total_uncompressed_size: size,
    data_page_offset: BigInt(dataStart),
    dictionary_page_offset: BigInt(start),
  };
  file.row_groups.push({ columns: [{ file_offset: BigInt(start), meta_data }], total_byte_size: size, num_rows: 10n });
  file.num_rows = 10n;
  file.finish();
  const rows = await body(new Uint8Array(writer.getBuffer()), "parquet", columnsOf({ n: "int32" }));
  assert.deepEqual(rows.map(({ n }) => n), [80, 70, 1, 0, 80, 70, 1, 0, 80, 70]);
});
