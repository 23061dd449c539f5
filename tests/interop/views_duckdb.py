"""DuckDB's side of views_flights_test.ts.

Usage: views_duckdb.py write FLIGHTS FOLDER EVERY, to write one flight in EVERY with columns of more types, and a file of
other flights for March. Or: views_duckdb.py query METADATA QUERIES, to answer queries over an Iceberg table as JSON.
"""
import importlib
import json
import pathlib
import sys

import duckdb

db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
db.execute("SET TimeZone = 'UTC'")


def write(flights, folder, every):
    db.execute(
        f"""
        CREATE VIEW flights AS SELECT
          month(date)::INTEGER AS month, file_row_number::INTEGER AS id, date::TIMESTAMPTZ AS date,
          delay, distance, origin, destination,
          (CASE WHEN delay > 15 THEN delay END)::INTEGER AS late,
          delay / 60 AS hours,
          (distance * 0.17 - 20)::DECIMAL(9, 2) AS fare
        FROM read_parquet('{flights}', file_row_number = true)
        """
    )
    db.execute(f"COPY (FROM flights WHERE id % {every} = 0) TO '{folder}/flights.parquet'")
    # Some of these are among the first, and most are not.
    db.execute(f"COPY (FROM flights WHERE month = 3 AND id % ({every} + 1) = 0) TO '{folder}/march.parquet'")


def query(metadata, queries):
    for name in ["avro", "iceberg"]:
        package = pathlib.Path(importlib.import_module(f"duckdb_extension_{name}").__file__).parent
        db.execute(f"LOAD '{next(package.rglob('*.duckdb_extension'))}'")
    db.execute(f"CREATE TABLE flights AS FROM iceberg_scan('{metadata}')")
    print(json.dumps([db.execute(sql).fetchall() for sql in json.loads(queries)], default=str))


{"write": write, "query": query}[sys.argv[1]](*sys.argv[2:])
