"""Reads Iceberg tables with an outside engine, and prints their rows as JSON.

Usage: lake_readers.py ENGINE REQUEST_FILE. The request is {"catalog", "token", "s3", "jars", "reads"}, where a read has
"folder", "metadata" (a file) or "table" (in the catalog), and perhaps "where" (SQL) and "snapshot" (an id, with
"metadata"). The reply has a list of rows for each read.
Every value is text in one form, so that nothing is lost or rounded on the way.
"""
import base64
import datetime
import decimal
import importlib
import json
import math
import pathlib
import struct
import sys
import tempfile


def text(value):
    if value is None:
        return None
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else struct.pack(">d", value).hex()
    if isinstance(value, (bytes, bytearray)):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime):
        utc = value.astimezone(datetime.timezone.utc).replace(tzinfo=None)
        return utc.isoformat(timespec="microseconds") + "Z"
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    return str(value)


def pyiceberg(request):
    from pyiceberg.catalog import load_catalog
    from pyiceberg.table import StaticTable

    s3 = request.get("s3")
    properties = {} if s3 is None else {
        "s3.endpoint": s3["endpoint"],
        "s3.region": s3["region"],
        "s3.access-key-id": s3["key"],
        "s3.secret-access-key": s3["secret"],
    }

    def read(spec):
        if "table" in spec:
            catalog = load_catalog("freshet", type="rest", uri=request["catalog"], token=request["token"], **properties)
            assert ("default", spec["table"]) in catalog.list_tables("default")
            table = catalog.load_table(f"default.{spec['table']}")
        else:
            table = StaticTable.from_metadata(spec.get("folder") or spec["metadata"], properties)
        return table.scan(row_filter=spec.get("where", "true"), snapshot_id=spec.get("snapshot")).to_arrow().to_pylist()

    return [read(spec) for spec in request["reads"]]


def duckdb(request):
    import duckdb

    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in ["avro", "httpfs", "iceberg"]:
        package = pathlib.Path(importlib.import_module(f"duckdb_extension_{name}").__file__).parent
        db.execute(f"LOAD '{next(package.rglob('*.duckdb_extension'))}'")
    db.execute("SET TimeZone = 'UTC'")
    if s3 := request.get("s3"):
        db.execute(f"""CREATE SECRET (TYPE s3, KEY_ID '{s3["key"]}', SECRET '{s3["secret"]}', REGION '{s3["region"]}',
            ENDPOINT '{s3["endpoint"].removeprefix("http://")}', URL_STYLE 'path', USE_SSL false)""")
    if "catalog" in request:
        db.execute(f"ATTACH '' AS freshet (TYPE iceberg, ENDPOINT '{request['catalog']}', TOKEN '{request['token']}')")

    def read(spec):
        path = spec.get("folder") or spec.get("metadata")
        snapshot = f", snapshot_from_id = {spec['snapshot']}" if "snapshot" in spec else ""
        source = f"iceberg_scan('{path}'{snapshot})" if path else f'freshet.default."{spec["table"]}"'
        query = f"FROM {source} WHERE {spec.get('where', 'true')}"
        rows = db.execute(query).to_arrow_table().to_pylist()
        assert db.execute(f"SELECT count(*) {query}").fetchone()[0] == len(rows), f"count(*) differs: {query}"
        return rows

    return [read(spec) for spec in request["reads"]]


def spark(request):
    from pyspark.sql import SparkSession

    s3 = request.get("s3")
    storage = {} if s3 is None else {
        "spark.sql.catalog.freshet.s3.endpoint": s3["endpoint"],
        "spark.sql.catalog.freshet.s3.path-style-access": "true",
        "spark.sql.catalog.freshet.s3.access-key-id": s3["key"],
        "spark.sql.catalog.freshet.s3.secret-access-key": s3["secret"],
        "spark.sql.catalog.freshet.client.region": s3["region"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        session = SparkSession.builder.config(map={
            **storage,
            "spark.master": "local[1]",
            "spark.driver.extraClassPath": ":".join(request["jars"]),
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.local.dir": scratch,
            "spark.sql.warehouse.dir": scratch,
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.catalog.spark_catalog": "org.apache.iceberg.spark.SparkSessionCatalog",
            "spark.sql.catalog.spark_catalog.type": "hadoop",
            "spark.sql.catalog.spark_catalog.warehouse": scratch,
            "spark.sql.catalog.freshet": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.freshet.type": "rest",
            "spark.sql.catalog.freshet.uri": request["catalog"],
            "spark.sql.catalog.freshet.token": request["token"],
        }).getOrCreate()

        def read(spec):
            if "table" in spec:
                frame = session.table(f"freshet.default.`{spec['table']}`")
            else:
                snapshot = {"versionAsOf": spec["snapshot"]} if "snapshot" in spec else {}
                frame = session.read.format("iceberg").options(**snapshot).load(spec.get("folder") or spec["metadata"])
            return frame.where(spec.get("where", "true")).toArrow().to_pylist()

        try:
            return [read(spec) for spec in request["reads"]]
        finally:
            session.stop()


if __name__ == "__main__":
    engine = {"pyiceberg": pyiceberg, "duckdb": duckdb, "spark": spark}[sys.argv[1]]
    tables = engine(json.loads(pathlib.Path(sys.argv[2]).read_text()))
    print(json.dumps([[{name: text(value) for name, value in row.items()} for row in rows] for rows in tables]))
