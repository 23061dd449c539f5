import { toUtf8 } from "../../storage/byte_string.ts";
import { readRowGroups } from "../../storage/formats/parquet/lake_file.ts";
import { systemHost } from "../../storage/host.ts";
import { AvroReader, AvroWriter } from "../../storage/lake/avro.ts";
import { decimalBytes, decodeValue, encodeValue } from "../../storage/lake/iceberg_types.ts";
import { encodePlace, KeyIndex, NOWHERE } from "../../storage/lake/key_index.ts";
import { CellSummary, encodeMetrics, mayMatch } from "../../storage/lake/metrics.ts";
import { Namer, originOf, versionOf } from "../../storage/lake/names.ts";
import { TableFolder } from "../../storage/lake/object_store.ts";
import { ParquetBuilder } from "../../storage/lake/parquet_out.ts";
import { Cache } from "../../storage/runs/cache.ts";
import { parseWhere } from "../../storage/schema/filter.ts";
import { cellReader, parseType } from "../../storage/schema/values.ts";
import { assert } from "../support/assert.ts";
import { MemoryStore } from "./memory_store.ts";

const pause = () => Promise.resolve();
const hex = (bytes) => Array.from(bytes, (letter) => letter.charCodeAt(0).toString(16).padStart(2, "0")).join("");

const SAMPLES = {
  "boolean": [true, false],
  "int32": [0, -2147483648, 2147483647],
  "int64": [-1n, 2n ** 53n + 1n, -(2n ** 63n), 2n ** 63n - 1n],
  "float32": [0, -0, 1.5, -Infinity, NaN],
  "float64": [0, -0, 5e-324, Infinity, NaN],
  "decimal(9,2)": ["-9999999.99", "1.28"],
  "decimal(18,0)": ["999999999999999999", "-1"],
  "decimal(38,10)": [`-${"9".repeat(28)}.${"9".repeat(10)}`, "0", "12.8"],
  "string": ["", "\ufeffa", "\uffff", "😀", "a".repeat(63) + "😀b", "\u{10ffff}".repeat(40), "\ud7ff".repeat(70)],
  "bytes": [new Uint8Array(), new Uint8Array([0, 200]), new Uint8Array(70).fill(255), new Uint8Array(70).fill(7)],
  "date": ["0001-01-01", "1969-12-31", "9999-12-31"],
  "timestamp": ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"],
};

Deno.test("Avro longs and Iceberg bounds have the bytes that their specs give", () => {
  const longs = [[0, "00"], [-1, "01"], [64, "8001"], [-(2n ** 63n), "ffffffffffffffffff01"], [
    2 ** 53 - 1,
    "feffffffffffff1f",
  ]];
  for (const [value, bytes] of longs) {
    const written = new AvroWriter().long(value).toByteString();
    assert.deepEqual([hex(written), new AvroReader(written).long()], [bytes, value]);
  }
  const bounds = [["date", -2, "feffffff"], ["int64", 258, "0201000000000000"], ["decimal(4,2)", 128, "0080"], [
    "float32",
    1,
    "0000803f",
  ]];
  for (const [name, cell, bytes] of bounds) {
    const { type } = parseType(name);
    assert.deepEqual([hex(encodeValue(type, cell)), decodeValue(type, encodeValue(type, cell))], [bytes, cell]);
  }
  assert.deepEqual([2, 3, 9, 18, 19, 38].map(decimalBytes), [1, 2, 4, 8, 9, 16]);
});

Deno.test("every type goes through Parquet unchanged, with and without a dictionary", async () => {
  const folder = new TableFolder(new MemoryStore(), "t");
  for (const [name, values] of Object.entries(SAMPLES)) {
    const column = { id: 3, name: "a.b c", ...parseType(`${name}?`) };
    const few = [...values.map((value) => cellReader(column.type)(value)), null];
    for (const cells of [few, Array(50).fill(few).flat(), [null], Array(20).fill(few[0])]) {
      const builder = new ParquetBuilder([column], pause);
      for (let group = 0; group < 2; group++) {
        await builder.add([cells], cells.length);
        await builder.endGroup();
      }
      const { bytes } = await builder.finish();
      await folder.write("file", bytes);
      const groups = await Array.fromAsync(
        readRowGroups(folder, { name: "file", bytes: bytes.length }, [column], pause),
      );
      assert.deepEqual(groups.map((group) => [group.first, group.cells[0]]), [[0, cells], [cells.length, cells]], name);
    }
  }
});

Deno.test("bounds never exclude a row that matches", () => {
  let excluded = 0;
  for (const [name, values] of Object.entries(SAMPLES)) {
    const column = { id: 1, name: "c", ...parseType(`${name}?`) };
    const cells = [...values.map((value) => cellReader(column.type)(value)), null];
    const conditions = values.flatMap((value) => ["eq", "ne", "lt", "lte", "gt", "gte"].map((op) => ({ [op]: value })));
    for (const pair of cells.flatMap((a) => cells.map((b) => [a, b]))) {
      const metrics = encodeMetrics([column], [new CellSummary(column.type).add(pair)], 64);
      for (const c of [...conditions, { isNull: true }, { isNull: false }]) {
        const filter = parseWhere({ c }, [column]);
        if (mayMatch(metrics, filter, [column])) continue;
        assert.ok(!pair.some(filter.test(1)), `${name}: ${Deno.inspect([pair, c])}`);
        excluded++;
      }
    }
  }
  assert.ok(excluded > 1000);
});

Deno.test("a name says its version and its origin", () => {
  const namer = new Namer(12, systemHost);
  for (const origin of [{ number: 7 }, { shard: "a-b_c.3", firstOffset: 2 ** 40 }]) {
    assert.deepEqual(originOf(namer.data(origin)), origin);
  }
  const ours = [namer.deletes(), `${namer.indexRun()}.0`, `${namer.metadata()}.x.tmp`, "metadata/v12.metadata.json"];
  assert.deepEqual(ours.map(versionOf), [12, 12, 12, 12]);
  assert.deepEqual(["metadata/version-hint.text", "data/20240101.parquet"].map(versionOf), [undefined, undefined]);
});

Deno.test("the key index finds the newest place, across merges and runs of several files", async () => {
  const store = new MemoryStore();
  const io = () => ({
    folder: new TableFolder(store, "t"),
    namer: new Namer(1, systemHost),
    cache: new Cache(0),
    pause,
  });
  const keys = Array.from({ length: 1500 }, (_, n) => toUtf8(String(n).padStart(5, "0") + "é".repeat(2000)));
  const index = new KeyIndex([], io());
  await index.add({ keys, values: keys.map((_, n) => encodePlace(n % 2, n)) });
  await index.add({ keys, values: keys.map((_, n) => n % 3 === 0 ? NOWHERE : encodePlace(300 + n % 3, 2 ** 21 + n)) });
  assert.ok(store.files.size > 2);
  const expected = [...keys.keys()].filter((n) => n % 3 > 0).map((n) => ({ file: 300 + n % 3, position: 2 ** 21 + n }));
  assert.deepEqual(await new KeyIndex(index.runs, io()).find(keys), expected);
  await index.merge(true, (file) => file !== 302);
  assert.deepEqual(index.runs.map(({ pairs }) => pairs), [500]);
  assert.deepEqual(await new KeyIndex(index.runs, io()).find(keys), expected.filter(({ file }) => file === 301));
});
