"""Writes folders, archives and workbooks into the folder that is given, each as its usual program does."""
import datetime as dt
import os
import sys
import zipfile

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

os.chdir(sys.argv[1])

sales = pa.table({
    "n": [1, 2, 3],
    "city": ["São Paulo/SP", "a=b 100%", None],
    "day": [dt.date(2024, 3, 4), dt.date(2024, 3, 5), dt.date(2024, 3, 5)],
})
for form in ["parquet", "csv", "feather"]:
    ds.write_dataset(sales, f"hive_arrow_{form}", format=form, partitioning=["city", "day"], partitioning_flavor="hive")
duckdb.sql("copy sales to 'hive_duck' (format parquet, partition_by (city, day))")
duckdb.sql("copy sales to 'hive_duck_both' (format parquet, partition_by (city, day), write_partition_columns)")
duckdb.sql("copy sales to 'hive_duck_zstd' (format csv, compression zstd, partition_by (city, day))")


class Pipe:
    """Cannot seek, so each entry's sizes follow its data."""

    def __init__(self, file):
        self.write, self.flush = file.write, file.flush


with open("hive.zip", "wb") as file, zipfile.ZipFile(Pipe(file), "w", zipfile.ZIP_DEFLATED) as archive:
    for folder, _, names in os.walk("hive_duck"):
        for name in names:
            with archive.open(f"{folder}/{name}", "w", force_zip64=True) as entry:
                entry.write(open(f"{folder}/{name}", "rb").read())

os.mkdir("drift")
pq.write_table(pa.table({"x": pa.array([1], pa.int32()), "note": [None], "on": [dt.date(2024, 3, 4)]}), "drift/1.parquet")
pq.write_table(pa.table({"x": [2.5], "note": [7], "on": [dt.datetime(2024, 3, 4, 12)], "new": ["a"]}), "drift/2.parquet")
pq.write_table(pa.table({"x": pa.array([None], pa.string()), "note": pa.array([None], pa.float64())}), "drift/3.parquet")

with pa.CompressedOutputStream("long.csv.zst", "zstd") as out:
    out.write(("n,text\n" + "".join(f"{n},{n * 7919 % 10007:x}\n" for n in range(100_000))).encode())

HEADER = ["zip", "day", "at", "time", "price", "paid", "note"]
ROWS = [
    ["00501", dt.date(2024, 3, 4), dt.datetime(2024, 3, 4), dt.time(9, 5), 0.1 + 0.2, True, 'Zürich, "Nord"\n😀 <&>'],
    ["10001", dt.date(1999, 12, 31), dt.datetime(2024, 3, 4, 14, 30, 5, 250_000), dt.time(23, 59, 59), 12, False, None],
]

for name, epoch in [("book_openpyxl", None), ("book_openpyxl_1904", CALENDAR_MAC_1904)]:
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    for row in [["Sales in March"], [], HEADER, *ROWS]:
        book.active.append(row)
    book.active.merge_cells("A1:G1")
    book.active["A4"].comment = openpyxl.comments.Comment("Holtsville", "kim")
    formulas = book.create_sheet("Formulas")
    for row in [["n", "twice"], [1, "=A2*2"]]:
        formulas.append(row)
    book.save(f"{name}.xlsx")

for name, options in [("", {}), ("_1904", {"date_1904": True}), ("_inline", {"constant_memory": True})]:
    with xlsxwriter.Workbook(f"book_xlsxwriter{name}.xlsx", options) as book:
        sheet = book.add_worksheet("Sales & more")
        codes = ["00000", 'd "of" mmmm yyyy', "m/d/yy h:mm AM/PM", "[$-409]h:mm:ss", '[Red]#,##0.00 "USD"', "General", "@"]
        formats = [book.add_format({"num_format": code}) for code in codes]
        sheet.write_row(1, 1, HEADER)
        for row, values in enumerate(ROWS, 2):
            for column, value in enumerate([int(values[0]), *values[1:]]):
                sheet.write(row, column + 1, value, formats[column])
        sheet.write_formula(3, 5, "=3*4", formats[4], 12)
        formulas = book.add_worksheet("Formulas")
        formulas.write_row(0, 0, ["n", "twice"])
        formulas.write_row(1, 0, [1, "=A2*2"])
        formulas.write_dynamic_array_formula("A3:A3", "=UNIQUE(A2:A2)", None, 1)
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"values": "=Formulas!$A$2:$A$2"})
        book.add_chartsheet().set_chart(chart)
