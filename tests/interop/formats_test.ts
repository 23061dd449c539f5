// Files that pyarrow, polars and DuckDB write are read exactly, and they read ours.
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { inferColumns } from "../../storage/formats/infer.ts";
import { survivesDamage } from "../formats/damage.ts";
import {
  bind,
  body,
  columnsOf,
  EDGE_ROWS,
  encoded,
  EVERY_TYPE,
  readBody,
  sourceRows,
  streamOf,
} from "../formats/support.ts";
import { assert, failure } from "../support/assert.ts";
import { python } from "./tools.ts";

Deno.test("files of other programs", async (t) => {
  const folder = await Deno.makeTempDir();
  const path = (name) => join(folder, name);
  const named = (prefix) => [...Deno.readDirSync(folder)].map(({ name }) => name).filter((n) => n.startsWith(prefix));
  const formatOf = (name) => name.split(".")[1].replace("arrows", "arrow");
  try {
    await python(new URL("formats_write.py", import.meta.url), [folder]);

    assert.equal(named("edges").length, 38);
    for (const name of named("edges").sort()) {
      await t.step(`${name} keeps the edges of every type`, async () => {
        // A CSV row of nulls is an empty row, and is skipped.
        const rows = name.endsWith(".csv") ? [EDGE_ROWS[0], EDGE_ROWS[2]] : EDGE_ROWS;
        const expected = Array(1000).fill(rows).flat();
        const bytes = await Deno.readFile(path(name));
        assert.deepEqual(await sourceRows(path(name), EVERY_TYPE), expected);
        assert.deepEqual(await body(bytes, formatOf(name), EVERY_TYPE), expected);
        assert.deepEqual(await sourceRows(streamOf(gzipSync(bytes), 1000), EVERY_TYPE), expected);
      });
    }

    for (const name of named("others")) {
      await t.step(`${name} fits types that no column has`, async () => {
        const types = await inferColumns(path(name));
        const { nothing: _, ...typed } = types;
        assert.deepEqual(typed, {
          tiny: "int32?",
          u32: "int64?",
          u64: "decimal(20,0)?",
          seconds: "timestamp?",
          nanos: "timestamp?",
          time: "string?",
          id: "string?",
          lists: "json?",
          struct: "json?",
          map: "json?",
          pair: "json?",
        });
        assert.deepEqual(await sourceRows(path(name), columnsOf(types)), [{
          tiny: -128,
          u32: 0,
          u64: "0",
          seconds: "1969-12-31T23:59:59.000000Z",
          nanos: "1969-12-31T23:59:59.999999Z",
          time: "00:00:00.000000",
          id: "00000000-0000-0000-0000-000000000001",
          nothing: null,
          lists: [[1, null], [], null],
          struct: JSON.parse('{"__proto__": "x", "on": "2024-02-29", "tags": ["a"]}'),
          map: { 1: { n: "1152921504606846976" } },
          pair: [1.5, 2],
        }, {
          tiny: 127,
          u32: 4294967295,
          u64: "18446744073709551615",
          seconds: "1970-01-01T00:00:01.000000Z",
          nanos: "2024-02-29T12:00:00.123456Z",
          time: "13:45:00.000001",
          id: null,
          nothing: null,
          lists: null,
          struct: JSON.parse('{"__proto__": null, "on": null, "tags": []}'),
          map: {},
          pair: [3, 4],
        }]);
        const error = await failure("invalid", () => sourceRows(path(name), columnsOf({ ...types, u64: "int64" })));
        assert.deepEqual([error.details.row, error.details.column], [1, "u64"]);
      });
    }

    await t.step("lists span pages", async () => {
      const expected = Array.from({ length: 3000 }, (_, n) => ({ n, items: n % 5 ? Array(n % 7).fill(`${n}`) : null }));
      for (const name of named("lists")) {
        assert.deepEqual(await sourceRows(path(name), columnsOf({ n: "int32", items: "json?" })), expected, name);
      }
    });

    await t.step("a dictionary may grow or be replaced", async () => {
      const rows = await sourceRows(path("deltas.arrows"), columnsOf({ word: "string" }));
      assert.deepEqual(rows.map(({ word }) => word), ["a", "b", "c", "a", "z"]);
    });

    await t.step("a type or a codec that we lack is refused by name", async () => {
      const options = { ignoreUnknown: true };
      assert.deepEqual(await sourceRows(path("unreadable.arrows"), columnsOf({ n: "int32" }), options), [{ n: 7 }]);
      const read = () => sourceRows(path("unreadable.arrows"), columnsOf({ wait: "int64" }), options);
      assert.equal((await failure("invalid", read)).details.column, "wait");
      await failure("unsupported_format", () => sourceRows(path("brotli.parquet"), columnsOf({ n: "int32" })));
    });

    await t.step("a small body that unpacks to over 64 MiB is too large", async () => {
      for (const name of named("bomb")) {
        const bytes = await Deno.readFile(path(name));
        assert(bytes.length < 100_000);
        await failure("too_large", () => readBody(bytes, formatOf(name), columnsOf({ blob: "bytes" })));
      }
    });

    await t.step("damage gives only our own errors", async () => {
      const samples = named("").filter((name) => /^others|^lists|^deltas|lz4|snappy|encodings|views/.test(name));
      for (const name of samples.sort()) {
        const columns = columnsOf(await inferColumns(path(name)));
        await survivesDamage(await Deno.readFile(path(name)), formatOf(name), columns, 100);
      }
    });
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});

const READ_OURS = `
import sys, datetime as dt, json, math, polars as pl, pyarrow as pa, pyarrow.csv
from decimal import Decimal
folder = sys.argv[1]
text = 'Zürich, "Nord"\\r\\n😀 and more than twelve bytes'
table = pa.ipc.open_stream(folder + "/rows.arrows").read_all()
table.validate(full=True)
for columns in [table.to_pydict(), pl.read_ipc_stream(folder + "/rows.arrows").to_dict(as_series=False)]:
    single = columns.pop("single")
    assert single[:2] == [0.5, None] and math.isnan(single[2])
    expected = {
        "flag": [True, None, False], "small": [-2**31, None, 2**31 - 1], "big": [-2**63, None, 2**53 + 1],
        "double": [-math.inf, None, 0.1], "price": [Decimal("-0.01"), None, Decimal("9999999.99")],
        "wide": [Decimal("-" + "9" * 28 + "." + "9" * 10), None, Decimal("1e-10")], "text": [text, None, ""],
        "blob": [b"\\x00\\xff\\x80", None, b""], "day": [dt.date.min, None, dt.date.max],
        "at": [dt.datetime(1969, 12, 31, 23, 59, 59, 999999, dt.UTC), None, dt.datetime.max.replace(tzinfo=dt.UTC)],
        "doc": ['{"a":[1,"two",null]}', None, '"text"'],
    }
    assert columns == {name: values * 2 for name, values in expected.items()}, columns

empty = pa.ipc.open_stream(folder + "/empty.arrows").read_all()
assert empty.num_rows == 0 and empty.schema == table.schema
assert pl.read_ipc_stream(folder + "/empty.arrows").columns == table.column_names

options = pyarrow.csv.ConvertOptions(strings_can_be_null=True, quoted_strings_can_be_null=False, include_columns=["big", "text"])
for columns in [
    pyarrow.csv.read_csv(folder + "/rows.csv", convert_options=options).to_pydict(),
    pl.read_csv(folder + "/rows.csv").to_dict(as_series=False),
]:
    assert columns["big"] == [-2**63, None, 2**53 + 1] * 2 and columns["text"] == [text, None, ""] * 2, columns
frame = pl.read_ndjson(folder + "/rows.ndjson", schema={"big": pl.String, "text": pl.String})
assert frame.to_dict(as_series=False) == {"big": [str(-2**63), None, str(2**53 + 1)] * 2, "text": [text, None, ""] * 2}
`;

Deno.test("pyarrow and polars read our Arrow, CSV and NDJSON", async () => {
  const folder = await Deno.makeTempDir();
  try {
    const batch = bind(EVERY_TYPE, EDGE_ROWS);
    for (const [format, name] of [["arrow", "rows.arrows"], ["csv", "rows.csv"], ["ndjson", "rows.ndjson"]] as const) {
      await Deno.writeFile(join(folder, name), await encoded(format, EVERY_TYPE, [batch, batch]));
    }
    await Deno.writeFile(join(folder, "empty.arrows"), await encoded("arrow", EVERY_TYPE, []));
    await python(READ_OURS, [folder]);
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});
