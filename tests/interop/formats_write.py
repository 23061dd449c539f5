"""Writes the same rows as pyarrow, polars and DuckDB do, in every way they can, into the folder given."""
import datetime as dt
import json
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

folder = Path(sys.argv[1])


def ipc(name, table, new=pa.ipc.new_stream, rows=None, **options):
    with new(str(folder / name), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)


# EDGE_ROWS of tests/formats/support.ts, often enough to fill several pages, batches and row groups.
edges = pa.table({
    "flag": [True, None, False],
    "small": pa.array([-2**31, None, 2**31 - 1], pa.int32()),
    "big": [-2**63, None, 2**53 + 1],
    "single": pa.array([0.5, None, float("nan")], pa.float32()),
    "double": [float("-inf"), None, 0.1],
    "price": pa.array([Decimal("-0.01"), None, Decimal("9999999.99")], pa.decimal128(9, 2)),
    "wide": pa.array([Decimal("-" + "9" * 28 + "." + "9" * 10), None, Decimal("1e-10")], pa.decimal128(38, 10)),
    "text": ['Zürich, "Nord"\r\n😀 and more than twelve bytes', None, ""],
    "blob": [b"\x00\xff\x80", None, b""],
    "day": [dt.date.min, None, dt.date.max],
    "at": pa.array([-1, None, 253402300799999999], pa.timestamp("us", "UTC")),
    "doc": ['{"a":[1,"two",null]}', None, '"text"'],
})
edges = pa.concat_tables([edges] * 1000).combine_chunks()
frame = pl.from_arrow(edges)


def recast(**types):
    return edges.cast(pa.schema([(field.name, types.get(field.name, field.type)) for field in edges.schema]))


for codec in [None, "lz4", "zstd"]:
    ipc(f"edges-pyarrow-{codec}.arrows", edges, rows=1001, compression=codec)
    ipc(f"edges-pyarrow-{codec}.arrow", edges, pa.ipc.new_file, compression=codec)
    frame.write_ipc(folder / f"edges-polars-{codec}.arrow", compression=codec or "uncompressed")
    frame.write_ipc_stream(folder / f"edges-polars-{codec}.arrows", compression=codec or "uncompressed")
ipc("edges-large.arrows", recast(text=pa.large_string(), blob=pa.large_binary(), wide=pa.decimal256(50, 10)))
ipc("edges-views.arrows", recast(text=pa.string_view(), blob=pa.binary_view(), price=pa.decimal64(9, 2)))
ipc("edges-narrow.arrows", recast(price=pa.decimal32(9, 2), single=pa.float16(), day=pa.date64(), doc=pa.json_()))
ipc("edges-dictionary.arrow", recast(text=pa.dictionary(pa.int8(), pa.string())), pa.ipc.new_file, compression="lz4")
frame.lazy().with_columns(pl.col("text").cast(pl.Categorical)).sink_ipc(folder / "edges-categorical.arrow")

for codec in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]:
    pq.write_table(edges, folder / f"edges-pyarrow-{codec}.parquet", compression=codec, row_group_size=1001)
    pq.write_table(edges, folder / f"edges-plain-{codec}.parquet", compression=codec, use_dictionary=False,
                   data_page_version="2.0", data_page_size=500, write_batch_size=100, write_page_checksum=True)
    frame.write_parquet(folder / f"edges-polars-{codec}.parquet", compression=codec.replace("none", "uncompressed"))
pq.write_table(edges, folder / "edges-int96.parquet", use_deprecated_int96_timestamps=True)
pq.write_table(recast(single=pa.float16(), doc=pa.json_()), folder / "edges-encodings.parquet", use_dictionary=False,
               store_decimal_as_integer=True, column_encoding={
                   "flag": "RLE", "small": "DELTA_BINARY_PACKED", "big": "DELTA_BINARY_PACKED",
                   "double": "BYTE_STREAM_SPLIT", "wide": "DELTA_BYTE_ARRAY", "text": "DELTA_BYTE_ARRAY",
                   "blob": "DELTA_LENGTH_BYTE_ARRAY", "at": "BYTE_STREAM_SPLIT"})
for version in ["v1", "v2"]:
    duckdb.sql(f"copy edges to '{folder}/edges-duckdb-{version}.parquet' (parquet_version {version})")

textual = edges.set_column(8, "blob", pa.array(["AP+A", None, ""] * 1000))
pyarrow.csv.write_csv(textual, folder / "edges-pyarrow.csv")
pl.from_arrow(textual).write_csv(folder / "edges-polars.csv", separator=";", decimal_comma=True)

# Types that no column has, but that one can hold.
others = pa.table({
    "tiny": pa.array([-128, 127], pa.int8()),
    "u32": pa.array([0, 2**32 - 1], pa.uint32()),
    "u64": pa.array([0, 2**64 - 1], pa.uint64()),
    "seconds": pa.array([-1, 1], pa.timestamp("s", "Asia/Tokyo")),
    "nanos": pa.array([-1, 1709208000123456789], pa.timestamp("ns")),
    "time": pa.array([dt.time(0), dt.time(13, 45, 0, 1)], pa.time64("us")),
    "id": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
    "nothing": pa.nulls(2),
    "lists": [[[1, None], [], None], None],
    "struct": [{"__proto__": "x", "on": dt.date(2024, 2, 29), "tags": ["a"]}, {"tags": []}],
    "map": pa.array([[(1, {"n": 2**60})], []], pa.map_(pa.int32(), pa.struct([("n", pa.int64())]))),
    "pair": pa.array([[1.5, 2], [3, 4]], pa.list_(pa.float64(), 2)),
})
ipc("others.arrows", others)
pq.write_table(others, folder / "others.parquet")
pq.write_table(others, folder / "others-v2.parquet", data_page_version="2.0", use_compliant_nested_type=False)

lists = pa.table({"n": range(3000), "items": [[str(n)] * (n % 7) if n % 5 else None for n in range(3000)]})
pq.write_table(lists, folder / "lists.parquet", data_page_size=200, write_batch_size=50)
pl.from_arrow(lists).write_parquet(folder / "lists-polars.parquet")
pl.from_arrow(lists).write_ipc(folder / "lists-polars.arrow")
ipc("lists-view.arrows", lists.set_column(1, "items", pa.array(lists["items"].to_pylist(), pa.list_view(pa.string()))))

growing = [pa.DictionaryArray.from_arrays(pa.array(keys, pa.int8()), words)
           for keys, words in [([0, 1], ["a", "b"]), ([2, 0], ["a", "b", "c"]), ([0], ["z"])]]
ipc("deltas.arrows", pa.table({"word": pa.chunked_array(growing)}), emit_dictionary_deltas=True)

ipc("unreadable.arrows", pa.table({
    "either": pa.UnionArray.from_dense(pa.array([0], pa.int8()), pa.array([0], pa.int32()), [pa.array(["x"])]),
    "runs": pa.RunEndEncodedArray.from_arrays([1], ["x"]),
    "n": [7],
}))


def both(name, table):
    pq.write_table(table, folder / f"{name}.parquet", row_group_size=2)
    ipc(f"{name}.arrow", table, pa.ipc.new_file, rows=2)


waits = pa.table({
    "ns": pa.array([90_500_000_001, None, -1], pa.duration("ns")),
    "job": [{"name": "a", "took": [dt.timedelta(days=2)]}, None, {"name": None, "took": [None]}],
    "ms": pa.array([0, 3_600_000, -61_000], pa.duration("ms")),
    "n": [1, 2, 3],
})
both("waits-pyarrow", waits)
pl.from_arrow(waits).write_parquet(folder / "waits-polars.parquet")
pl.from_arrow(waits).write_ipc(folder / "waits-polars.arrow")
duckdb.sql(f"copy (select interval '14 months 2 days 3.5 seconds' as gap) to '{folder}/interval.parquet'")
ipc("interval.arrows", pa.table({"gap": pa.array([(14, 2, 3_500_000_000), (1, -2, -1000)], pa.month_day_nano_interval())}))

wide = pl.DataFrame({"n": pl.Series([-1, 2**100], dtype=pl.Int128), "none": [None, None]})
wide.write_parquet(folder / "int128.parquet")
wide.write_ipc(folder / "int128.arrow")


def as_pandas(table, *index_columns):
    """With the part of pandas' metadata that describes its index."""
    return table.replace_schema_metadata({"pandas": json.dumps({"index_columns": index_columns})})


sites = pa.table({"site": ["a", "b", "c"]})
days = [dt.datetime(2024, 1, day) for day in [1, 2, 3]]
ranged = as_pandas(sites, {"kind": "range", "name": "id", "start": 10, "stop": 4, "step": -2})
both("numbered", as_pandas(sites.append_column("__index_level_0__", pa.array([0, 1, 3])), "__index_level_0__"))
both("dated", as_pandas(sites.append_column("__index_level_0__", pa.array(days)), "__index_level_0__"))
both("ranged", ranged)
both("filtered", ranged.slice(1))
period = pa.field("month", pa.int64(), metadata={"ARROW:extension:name": "pandas.period"})
both("period", pa.table([[648]], schema=pa.schema([period])))

both("events", pa.table({
    "actor": [{"login": "kim", "id": 2**60, "seen": {"on": dt.date(2024, 3, 4), "at": 1709546400}}, None],
    "labels": pa.array([[("team", "red")], []], pa.map_(pa.string(), pa.string())),
}))

zeros = pa.table({"blob": pa.array([bytes(1 << 20)] * 80)})
ipc("bomb.arrows", zeros, compression="zstd")
pq.write_table(zeros, folder / "bomb.parquet", compression="zstd", use_dictionary=False)
pq.write_table(zeros, folder / "bomb-dictionary.parquet", compression="zstd", dictionary_pagesize_limit=1 << 22)
