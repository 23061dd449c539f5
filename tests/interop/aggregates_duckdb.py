"""Writes the flights with columns of more types, then answers queries over them: DuckDB's side of aggregates_test.ts."""
import json
import sys

import duckdb

flights, folder, queries = sys.argv[1:]
db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.execute("SET TimeZone = 'UTC'")
db.execute(
    """
    CREATE TABLE log AS SELECT
      file_row_number::INTEGER AS id, date::TIMESTAMPTZ AS date, delay, distance, origin, destination,
      (CASE WHEN delay > 15 THEN delay END)::INTEGER AS late,
      delay / 60 AS hours,
      (distance * 0.17 - 20)::DECIMAL(9, 2) AS fare,
      date::DATE AS day
    FROM read_parquet(?, file_row_number = true)
    """,
    [flights],
)
db.execute("CREATE TABLE keyed AS FROM log WHERE id % 20 = 0")
for table in ["log", "keyed"]:
    db.execute(f"COPY {table} TO '{folder}/{table}.parquet'")
# Each time once, with its number of flights, since DuckDB is slow to find a time's place in a zone.
db.execute("CREATE TABLE times AS SELECT date, count(*) AS flights FROM log GROUP BY date")

answers = []
for query in json.loads(queries):
    db.execute("SET TimeZone = ?", [query["timeZone"]])
    answers.append(db.execute(query["sql"]).fetchall())
print(json.dumps(answers, default=str))
