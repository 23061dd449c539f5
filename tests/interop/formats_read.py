"""Checks that pyarrow, polars and DuckDB read the exports in the folder given, which hold EDGE_ROWS."""
import datetime as dt
import math
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

folder = Path(sys.argv[1])
expected = {
    "flag": [True, None, False],
    "small": [-2**31, None, 2**31 - 1],
    "big": [-2**63, None, 2**53 + 1],
    "double": [-math.inf, None, 0.1],
    "price": [Decimal("-0.01"), None, Decimal("9999999.99")],
    "wide": [Decimal("-" + "9" * 28 + "." + "9" * 10), None, Decimal("1e-10")],
    "text": ['Zürich, "Nord"\r\n😀 and more than twelve bytes', None, ""],
    "blob": [b"\x00\xff\x80", None, b""],
    "day": [dt.date.min, None, dt.date.max],
    "at": [dt.datetime(1969, 12, 31, 23, 59, 59, 999999, dt.UTC), None, dt.datetime.max.replace(tzinfo=dt.UTC)],
    "doc": ['{"a":[1,"two",null]}', None, '"text"'],
}


def check(name, table):
    table.validate(full=True)
    columns = table.to_pydict()
    single = columns.pop("single")
    assert single[:2] == [0.5, None] and math.isnan(single[2]), name
    assert columns == expected, (name, columns)


for place in ["file", "server"]:
    path = str(folder / f"{place}.parquet")
    check(path, pq.read_table(path))
    check(path, pl.read_parquet(path).to_arrow())
    check(path, duckdb.read_parquet(path).to_arrow_table())
    # A reader skips row groups by their statistics.
    assert duckdb.sql(f"select count(*) from '{path}' where text > 'Z' and wide < 0 and big < 0").fetchone() == (1,)

    path = str(folder / f"{place}.arrow")
    check(path, pa.feather.read_table(path))
    check(path, pa.ipc.open_file(path).read_all())
    check(path, pl.read_ipc(path).to_arrow())

check("stream", pa.ipc.open_stream(folder / "file.arrows").read_all())
check("sql", pq.read_table(folder / "sql.parquet"))
for empty in [pq.read_table(folder / "empty.parquet"), pa.feather.read_table(folder / "empty.feather")]:
    assert empty.num_rows == 0 and set(empty.column_names) == {*expected, "single"}
assert duckdb.read_parquet(str(folder / "empty.parquet")).fetchall() == []
