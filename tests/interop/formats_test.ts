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

    assert.equal(named("edges").length, 41);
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
        assert.deepEqual(types, {
          tiny: "int32?",
          u32: "int64?",
          u64: "decimal(20,0)?",
          seconds: "timestamp?",
          nanos: "timestamp?",
          time: "string?",
          id: "string?",
          nothing: "string?",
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
        for (const nothing of ["int32?", "boolean?", "timestamp?", "bytes?", "json?"]) {
          const rows = await sourceRows(path(name), columnsOf({ nothing }), { ignoreUnknown: true });
          assert.deepEqual(rows, [{ nothing: null }, { nothing: null }]);
        }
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

    await t.step("a type that we lack is refused by name", async () => {
      const options = { ignoreUnknown: true };
      assert.deepEqual(await sourceRows(path("unreadable.arrows"), columnsOf({ n: "int32" }), options), [{ n: 7 }]);
      const read = () => sourceRows(path("unreadable.arrows"), columnsOf({ runs: "string" }), options);
      assert.equal((await failure("invalid", read)).details.column, "runs");
    });

    /** With the columns that are inferred, unless `types` are given. */
    const read = async (name, options = {}, types = undefined) => {
      const remarks = [];
      types ??= await inferColumns(path(name), options);
      const onRemark = ({ option, column }) => void remarks.push(`${option} ${column}`);
      return { types, rows: await sourceRows(path(name), columnsOf(types), { ...options, onRemark }), remarks };
    };

    await t.step("a duration is ISO text, and its count only in a column of numbers", async () => {
      assert.equal(named("waits").length, 4);
      for (const name of named("waits")) {
        assert.deepEqual(await read(name), {
          types: { ns: "string?", job: "json?", ms: "string?", n: "int64?" },
          rows: [
            { ns: "PT1M30.500000001S", job: { name: "a", took: ["PT48H"] }, ms: "PT0S", n: 1 },
            { ns: null, job: null, ms: "PT1H", n: 2 },
            { ns: "-PT0.000000001S", job: { name: null, took: [null] }, ms: "-PT1M1S", n: 3 },
          ],
          remarks: [],
        }, name);
        const { rows, remarks } = await read(name, { ignoreUnknown: true }, { ns: "int64?" });
        assert.deepEqual([rows.map(({ ns }) => ns), remarks], [[90_500_000_001, null, -1], ["type ns"]], name);
      }
      assert.deepEqual((await read("interval.parquet")).rows, [{ gap: "P1Y2M2DT3.5S" }]);
      assert.deepEqual((await read("interval.arrows")).rows, [{ gap: "P1Y2M2DT3.5S" }, { gap: "P1M-2DT-0.000001S" }]);
    });

    for (const extension of ["parquet", "arrow"]) {
      await t.step(
        `${extension}: the int128 of polars is a number, and a period of pandas is remarked on`,
        async () => {
          const { types, rows } = await read(`int128.${extension}`);
          assert.deepEqual(types, { n: "decimal(38,0)?", none: "string?" });
          assert.deepEqual(rows.map(({ n }) => n), ["-1", String(2n ** 100n)]);
          assert.deepEqual((await read(`period.${extension}`)).remarks, ["type month"]);
        },
      );

      await t.step(`${extension}: an index of pandas is kept if it has a name`, async () => {
        const sites = { types: { site: "string?" }, rows: [{ site: "a" }, { site: "b" }, { site: "c" }], remarks: [] };
        assert.deepEqual(await read(`numbered.${extension}`), sites);
        assert.deepEqual(await read(`dated.${extension}`), { ...sites, remarks: ["rename __index_level_0__"] });
        const named = await read(`dated.${extension}`, { rename: { __index_level_0__: "at" } });
        assert.deepEqual([named.rows[2], named.remarks], [{ site: "c", at: "2024-01-03T00:00:00.000000Z" }, []]);

        assert.deepEqual((await read(`ranged.${extension}`)).rows.map(({ id }) => id), [10, 8, 6]);
        assert.deepEqual(await read(`ranged.${extension}`, {}, sites.types), sites);
        assert.deepEqual((await read(`filtered.${extension}`)).types, sites.types);
        const unmatched = () => read(`ranged.${extension}`, { ignoreUnknown: true }, { id: "int64", town: "string?" });
        assert.match((await failure("invalid", unmatched)).message, /none of its columns.*"site"/);
      });

      await t.step(`${extension}: rename reaches into structs and maps`, async () => {
        const rename = { "actor.id": "id", "actor.seen.on": "on", "labels.team": "team", "actor.gone": "gone" };
        const { types, rows } = await read(`events.${extension}`, { rename });
        assert.deepEqual(types, { actor: "json?", labels: "json?", id: "int64?", on: "date?", team: "json?" });
        assert.deepEqual(rows.map(({ actor, id, on, team }) => [actor?.login, id, on, team]), [
          ["kim", String(2n ** 60n), "2024-03-04", "red"],
          [undefined, null, null, null],
        ]);
        const options = {
          rename: { "actor.seen.at": "at", "labels.team": "team" },
          ignoreUnknown: true,
          epoch: "seconds",
        };
        const declared = await read(`events.${extension}`, options, { at: "timestamp?", team: "string?" });
        assert.deepEqual(declared.rows, [{ at: "2024-03-04T10:00:00.000000Z", team: "red" }, { at: null, team: null }]);
      });
    }

    await t.step("a small body that unpacks to over 64 MiB is too large", async () => {
      for (const name of named("bomb")) {
        const bytes = await Deno.readFile(path(name));
        assert(bytes.length < 100_000);
        await failure("too_large", () => readBody(bytes, formatOf(name), columnsOf({ blob: "bytes" })));
      }
    });

    await t.step("damage gives only our own errors", async () => {
      const samples = named("").filter((name) =>
        /^others|^lists|^deltas|^waits|^ranged|lz4|snappy|plain-brotli|encodings|views/.test(name)
      );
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
