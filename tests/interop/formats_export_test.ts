// `export` and `sql` write Parquet and Arrow that other programs open, and that come back with the same rows.
import { inferColumns } from "../../storage/formats/infer.ts";
import { typeName } from "../../storage/schema/types.ts";
import { jsonLines } from "../cli/harness.ts";
import { columnsOf, EDGE_ROWS, EVERY_TYPE, sourceRows } from "../formats/support.ts";
import { assert } from "../support/assert.ts";
import { SqlSandbox } from "./sql_sandbox.ts";
import { python } from "./tools.ts";

const TYPES = Object.fromEntries(EVERY_TYPE.map(({ name, type }) => [name, `${typeName(type)}?`]));

Deno.test("pyarrow, polars and DuckDB read exports, from a file and from a server", async () => {
  await using box = new SqlSandbox();
  {
    await using db = await box.open();
    await (await db.createTable({ name: "edges", columns: TYPES })).append(EDGE_ROWS);
    await db.createTable({ name: "empty", columns: TYPES });
  }
  for (const name of ["file.parquet", "file.arrows"]) await box.freshet(`export edges ${name}`);
  const [report] = jsonLines(await box.freshet("export edges file.arrow --format arrow --json"));
  assert.equal(report.format, "arrow");
  for (const name of ["empty.parquet", "empty.feather"]) await box.freshet(`export empty ${name}`);
  await box.freshet(["sql", "FROM edges", "sql.parquet"]);
  assert.match(await box.freshet("export edges --format parquet"), /^PAR1.*PAR1$/s);
  assert.doesNotMatch(await box.freshet("export edges --format arrow"), /ARROW1/);

  const { url } = await box.serve();
  for (const name of ["server.parquet", "server.arrow"]) {
    await box.freshet(`export edges ${name} --url ${url}`, { env: { FRESHET_KV: "" } });
  }
  await python(new URL("formats_read.py", import.meta.url), [box.folder]);
  for (const name of ["file.parquet", "file.arrow", "server.parquet", "sql.parquet"]) {
    assert.deepEqual(await inferColumns(box.path(name)), TYPES, name);
    assert.deepEqual(await sourceRows(box.path(name), EVERY_TYPE), EDGE_ROWS, name);
  }
});

Deno.test("a query's values keep their types in a file, or are refused", async () => {
  await using box = new SqlSandbox();
  await (await box.open()).close();
  const query = "SELECT (1::HUGEINT << 100) AS n, 2 AS n, '1969-12-31 23:59:59.999999999'::TIMESTAMP_NS AS t, [1] AS l";
  await box.freshet(["sql", query, "out.arrow"]);
  const types = await inferColumns(box.path("out.arrow"));
  assert.deepEqual(types, { n: "decimal(38,0)?", n_1: "int32?", t: "timestamp?", l: "json?" });
  assert.deepEqual(await sourceRows(box.path("out.arrow"), columnsOf(types)), [
    { n: String(2n ** 100n), n_1: 2, t: "1969-12-31T23:59:59.999999Z", l: [1] },
  ]);
  for (const value of ["'infinity'::DATE", "'infinity'::TIMESTAMP_NS", `'${2n ** 127n}'::UHUGEINT`]) {
    assert.match(await box.failure(`SELECT ${value}`, "bad.parquet"), /out of range.*VARCHAR/);
  }
  assert.throws(() => Deno.statSync(box.path("bad.parquet")), Deno.errors.NotFound);
});

Deno.test("bytes come back from the default CSV, in which no cell is a formula", async () => {
  await using box = new SqlSandbox();
  const rows = [{ raw: "+/8A" }, { raw: "AP+A" }];
  box.write("in.json", JSON.stringify(rows));
  await box.freshet("import t in.json --type raw=bytes");
  await box.freshet("export t out.csv");
  assert.equal(box.read("out.csv"), "raw\n'+/8A\nAP+A\n");
  assert.deepEqual(await sourceRows(box.path("out.csv"), columnsOf({ raw: "bytes" })), rows);
});
