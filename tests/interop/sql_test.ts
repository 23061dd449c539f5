// `freshet sql`: which tables and columns a query reads, what it refuses, and how it ends.
import { createHandler, type Database } from "../../mod.ts";
import { eventually, freshet } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { SqlSandbox } from "./sql_sandbox.ts";

async function addShop(db: Database) {
  const users = await db.createTable({ name: "users", columns: { id: "int32", name: "string" }, primaryKey: ["id"] });
  await users.upsert([{ id: 1, name: "Ada" }, { id: 2, name: "old" }, { id: 3, name: "gone" }]);
  await users.upsert({ id: 2, name: "Grace" });
  await users.delete({ id: 3 });
  const columns = { note: "string?", id: "int32", total: "decimal(10,2)" } as const;
  const orders = await db.createTable({ name: "web-orders", columns, buckets: 2 });
  await orders.append([{ id: 1, total: "1.10" }, { id: 1, total: "2.20" }, { id: 2, total: "5" }]);
  await db.createTable({ name: "empty", columns: { id: "int64" } });
}

const TOTALS = `SELECT name, sum(total) AS total FROM USERS JOIN "web-orders" USING (id) GROUP BY name ORDER BY name`;
const TOTAL_ROWS = [{ name: "Ada", total: "3.30" }, { name: "Grace", total: "5.00" }];

Deno.test("a query finds its tables wherever it names them", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  await addShop(db);
  await (await db.createTable({ name: "sqlite_master", columns: { n: "int32" } })).append({ n: 7 });
  box.write("towns.csv", "id,town\n2,Arlington\n");
  const cases: [string, unknown[]][] = [
    [TOTALS, TOTAL_ROWS],
    [
      `WITH users AS (SELECT id + 1 AS id FROM main.users), unused AS (SELECT 1)
       SELECT id, (SELECT count(*) FROM empty) AS none, (FROM sqlite_master) AS own FROM users
       WHERE EXISTS (FROM query_table('"web-orders"') o WHERE o.id = users.id AND total < 'inf'::DOUBLE)`,
      [{ id: 2, none: 0, own: 7 }],
    ],
    [
      `SELECT "2" FROM (PIVOT (SELECT id, total FROM "web-orders") ON id IN (1, 2) USING sum(total)) WHERE 2 IN (SELECT id FROM users)`,
      [{ 2: "5.00" }],
    ],
    ["SELECT name, town FROM users NATURAL JOIN 'towns.csv'", [{ name: "Grace", town: "Arlington" }]],
    ["SELECT count(*) AS n FROM information_schema.tables WHERE 1 < 1e999; -- all", [{ n: 4 }]],
    ["SELECT count(*) AS n FROM information_schema.tables, read_csv('towns.csv')", [{ n: 4 }]],
    ["SHOW TABLES", ["empty", "sqlite_master", "users", "web-orders"].map((name) => ({ name }))],
  ];
  await Promise.all(cases.map(async ([query, rows]) => assert.deepEqual(await box.rows(query), rows)));
  assert.equal(await box.freshet(["sql", "FROM empty"]), "id\n");
  assert.deepEqual(box.scratchFolders(), []);
});

Deno.test("names that differ only in case are never taken for each other", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  const columns = { id: "int32", ID: "int32", id_1: "int32", "a\0b": "int32" } as const;
  await (await db.createTable({ name: "Pets", columns })).append({ id: 1, ID: 2, id_1: 3, "a\0b": 4 });
  await (await db.createTable({ name: "pets", columns: { n: "int32" } })).append({ n: 5 });
  const [upper, lower, both, column] = await Promise.all([
    box.startSql("FROM Pets").ended,
    box.rows("FROM pets"),
    box.failure(`FROM "Pets", "pets"`),
    box.failure(`SELECT "ID" FROM Pets`),
  ]);
  assert.equal(upper.stdout, "id_2,ID_3,id_1,a_b_1\n1,2,3,4\n");
  assert.match(upper.stderr, /"id" is "id_2", "ID" is "ID_3"/);
  assert.deepEqual(lower, [{ n: 5 }]);
  assert.match(both, /Cannot tell the tables "Pets" and "pets" apart/);
  assert.match(column, /column "ID" not found/);
});

Deno.test("what is not one sound query is refused, and says why", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  await addShop(db);
  const notAQuery = /runs only queries.*Nothing was written/;
  const cases: [string, RegExp][] = [
    ["FROM usres", /no table "usres".*Did you mean users\?/],
    ["FROM temp.users", /Catalog Error: Table with name users does not exist/],
    ["FROM web-orders", /syntax error.*LINE 1: FROM web-orders.*needs double quotes/s],
    ["SELECT 1; SELECT 2", /several statements, and ran none/],
    ["SELECT 1; DROP TABLE users", notAQuery],
    ["PIVOT users ON name", /must list its values, as in ON year IN/],
    ["SELECT 'decimal=3'::INT", /string 'decimal=3' to INT32.*SELECT 'decimal=3'/s],
    ["INSERT INTO users VALUES (9, 'x') RETURNING *", notAQuery],
    ["WITH gone AS (DELETE FROM users RETURNING *) FROM gone", notAQuery],
    ["INSERT INTO users PIVOT users ON name", notAQuery],
    ["CREATE TABLE wide AS PIVOT users ON name", notAQuery],
    ["FROM users WHERE id = $1", /parameters/],
    ["FROM 'http://127.0.0.1:1/a.csv'", /requires the extension httpfs.*\nsql loads no extensions/],
  ];
  await Promise.all(cases.map(async ([query, message]) => assert.match(await box.failure(query), message)));
  assert.match(await box.refused(2, ["sql", "/* */"]), /The query is empty/);
  assert.deepEqual(box.scratchFolders(), []);
});

Deno.test("no statement writes a file, however it is wrapped", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  await addShop(db);
  Deno.mkdirSync(box.path("out"));
  const copy = "WITH c AS (COPY (SELECT 1e999) TO 'out/a.csv')";
  const queries = [
    "COPY (PIVOT users ON name) TO 'out/a.csv'",
    "COPY (PIVOT users ON name) TO 'out/a.csv' (RETURN_FILES true)",
    "EXPLAIN ANALYZE COPY (PIVOT users ON name) TO 'out/a.csv'",
    `${copy} SELECT 1`,
    `${copy} FROM read_csv('/dev/null')`,
    `${copy} PIVOT users ON name`,
    "SELECT 1); COPY users TO 'out/a.csv'; FROM (SELECT 1",
    "EXPORT DATABASE 'out/all'",
    "SELECT JSON_serialize_plan('EXPORT DATABASE ''out/all''')",
    "SELECT (FROM system.main.enable_logging(storage = 'file', storage_path = 'out/logs'))",
    "FROM query('FROM enable_profiling(save_location = ''out/profile.json'')')",
    `FROM json_execute_serialized_sql(json_serialize_sql($$${copy} SELECT 1$$))`,
  ];
  const refusal = /runs only (queries|functions)|syntax error/;
  await Promise.all(queries.map(async (query) => assert.match(await box.failure(query), refusal, query)));
  assert.deepEqual([...Deno.readDirSync(box.path("out"))], []);
});

Deno.test("a token that may read the named tables is enough, and only the needed columns are asked for", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  await addShop(db);
  const admin = "an-admin-token-for-tests";
  const handler = createHandler(db, { token: admin });
  const scans: Record<string, string[]> = {};
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const table = /tables\/([\w-]+)\/scan/.exec(request.url)?.[1];
    if (table) scans[table] = (await request.clone().json()).columns;
    return handler(request);
  });
  box.env.FRESHET_URL = `http://127.0.0.1:${server.addr.port}`;
  box.env.FRESHET_TOKEN = (await db.createToken({ tables: ["users", "web-orders"], can: ["read"] })).token;

  assert.deepEqual(await box.rows(TOTALS), TOTAL_ROWS);
  assert.deepEqual(scans, { "users": ["id", "name"], "web-orders": ["id", "total"] });
  assert.deepEqual(await box.rows(`SELECT count(*) AS n FROM "web-orders"`), [{ n: 3 }]);
  assert.deepEqual(scans["web-orders"], ["id"]);
  assert.match(await box.failure("FROM empty"), /no table "empty", or you may not read it/);
});

Deno.test("a log's rows that are only in the lake are read too", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  const log = await db.createTable({ name: "log", columns: { n: "int32" }, lake: true, retention: "1s" });
  await log.append(Array.from({ length: 100 }, (_, n) => ({ n })));
  await eventually("KV holds none of the rows", async () => {
    await db.maintain();
    return (await log.stats()).rows === 0;
  });
  await log.append({ n: 100 });
  assert.deepEqual(await box.rows("SELECT count(*) AS n, sum(n) AS sum FROM log"), [{ n: 101, sum: 5050 }]);
});

Deno.test("rows that fill several files come in order, and a sort that outgrows memory spills", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  const blobs = await db.createTable({ name: "blobs", columns: { n: "int32", noise: "bytes" } });
  const noise = () => crypto.getRandomValues(new Uint8Array(4096));
  for (let start = 0; start < 9000; start += 1000) {
    await blobs.append(Array.from({ length: 1000 }, (_, index) => ({ n: start + index, noise: noise() })));
  }
  const read = await box.rows("SELECT n FROM blobs WHERE octet_length(noise) = 4096");
  assert.deepEqual(read, Array.from({ length: 9000 }, (_, n) => ({ n })));

  const sorted = "SELECT i, repeat('x', 100) || i AS pad FROM range(1500000) t(i) ORDER BY i DESC";
  const { code, stdout, stderr } = await box.startSql(sorted, "--memory", "128MB", "--format", "table").ended;
  assert.deepEqual([code, stdout.split("\n").length, /^1499999 /m.test(stdout)], [0, 102, true], stderr);
  assert.match(stderr, /first 100 rows/);
  assert.match(await box.failure("SELECT list(i) FROM range(50000000) t(i)", "--memory", "20MB"), /--memory/);
  assert.deepEqual(box.scratchFolders(), []);
});

Deno.test("however a query ends, it leaves no half of a file, and no temporary folder for long", async () => {
  await using box = new SqlSandbox();
  await (await box.open()).close();
  const endless = "FROM range(1000000000000)";

  const piped = box.startSql(endless);
  await piped.says(/range/);
  piped.hangUp();
  assert.deepEqual([(await piped.ended).code, piped.stderr, box.scratchFolders()], [0, "", []]);

  const late = "SELECT if(i = 500000, error('late'), i) FROM range(600000) t(i)";
  assert.match(await box.failure(late, "out.csv"), /late/);
  assert.deepEqual([...Deno.readDirSync(box.folder)].filter(({ name }) => name.startsWith("out.csv")), []);

  const hungUp = box.startSql(endless);
  await hungUp.says(/range/);
  assert.deepEqual([(await hungUp.kill("SIGHUP")).code, box.scratchFolders()], [129, []]);

  const killed = box.startSql(endless);
  await killed.says(/range/);
  await killed.kill("SIGKILL");
  const [abandoned] = box.scratchFolders();
  assert.ok(abandoned);

  const busy = box.start(freshet(["sql", `SELECT sum(hash(range)) ${endless}`]));
  await eventually("the abandoned folder goes", () => !box.scratchFolders().includes(abandoned));
  assert.equal(await box.freshet(["sql", endless, "--limit", "2"]), "range\n0\n1\n");
  assert.equal(box.scratchFolders().length, 1, "the folder of a running query stays");
  const interruptedAt = performance.now();
  assert.deepEqual(await busy.kill("SIGINT"), { code: 130, stdout: "", stderr: "" });
  assert.ok(performance.now() - interruptedAt < 2500, "DuckDB is interrupted, not waited for");
  assert.deepEqual(box.scratchFolders(), []);
});

Deno.test("--fresh brings the views that a query reads level", async () => {
  await using box = new SqlSandbox();
  await using db = await box.open();
  await addShop(db);
  await (await db.table("web-orders").createView({ name: "notes", groupBy: ["note"], select: { n: "count()" } }))
    .maintain();
  await db.table("web-orders").append({ id: 3, total: 1 });
  assert.deepEqual(await box.rows("FROM notes"), [{ note: null, n: 3 }]);
  assert.equal(await box.freshet(["sql", "SELECT n FROM notes", "--fresh"]), "n\n4\n");
});
