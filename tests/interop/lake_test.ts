// PyIceberg, DuckDB and Spark read the lake, in a folder and on a real S3 server, and find just what a scan finds.
import { createHandler, open } from "../../mod.ts";
import { systemHost } from "../../storage/host.ts";
import { openStore } from "../../storage/lake/open_store.ts";
import { checkStore } from "../lake/store_contract.ts";
import { assert, failure } from "../support/assert.ts";
import { startS3 } from "./lake_s3.ts";
import { assertReads, fillTables } from "./lake_tables.ts";
import { installedTool } from "./tools.ts";

async function checkReaders(t, db, s3?) {
  const jars = ["iceberg-spark-runtime-4.1_2.13.jar", "iceberg-aws-bundle.jar"].map((jar) =>
    installedTool("install-spark", "spark", jar)
  );
  const cases = await fillTables(db);
  const handler = createHandler(db, { token: "the-admin-token-of-this-test" });
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, handler);
  const { token } = await db.createToken({ tables: ["*"], can: ["read"] });
  const catalog = `http://127.0.0.1:${server.addr.port}/iceberg`;
  for (const engine of ["pyiceberg", "duckdb", "spark"]) {
    await t.step(engine, () => assertReads(engine, cases, { catalog, token, jars, s3 }));
  }
}

Deno.test("outside readers agree with a scan of a lake in a folder", async (t) => {
  const folder = await Deno.makeTempDir();
  try {
    await using db = await open({ kv: ":memory:", lake: `${folder}/the lake`, upkeep: false });
    await checkReaders(t, db);
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
});

Deno.test("a lake on S3", async (t) => {
  await using s3 = await startS3("lake");
  const storeAt = (location, variables = s3.variables) => openStore(location, systemHost, (name) => variables[name]);

  await t.step("the store keeps its contract, past one page of a listing", async () => {
    await checkStore(storeAt("s3://lake/R&D é/x"), 1010);
    const stranger = storeAt("s3://lake", { ...s3.variables, AWS_SECRET_ACCESS_KEY: "wrong" });
    assert.match((await failure("unavailable", () => stranger.get("file"))).message, /403/);
  });

  const before = Object.keys(s3.variables).map((name) => [name, Deno.env.get(name)]);
  for (const [name, value] of Object.entries(s3.variables)) Deno.env.set(name, value);
  try {
    await using db = await open({ kv: ":memory:", lake: "s3://lake/tables", upkeep: false, graceMs: 0 });
    await checkReaders(t, db, s3.settings);

    await t.step("trimmed rows are read back, and replaced files are deleted", async () => {
      const table = await db.createTable({ name: "cold", columns: { n: "int32" }, retention: "1s", lake: true });
      for (let n = 0; n < 4; n++) {
        await table.append({ n });
        await table.maintain();
      }
      const kept = async () =>
        (await Array.fromAsync(table.changes({ from: "earliest" }))).flatMap((page) => page.changes);
      while ((await kept()).length > 0) await table.maintain();
      assert.deepEqual((await Array.fromAsync(table.scan())).map(({ n }) => n), [0, 1, 2, 3]);
      const folder = (await table.describe()).lake.metadataLocation.replace(/\/metadata\/[^/]+$/, "");
      assert.equal((await Array.fromAsync(storeAt(folder).list("data"))).length, 1);
    });
  } finally {
    for (const [name, value] of before) value === undefined ? Deno.env.delete(name) : Deno.env.set(name, value);
  }
});
