// DuckDB is fetched by `freshet sql` alone, and never enters the module graph or the lock file.
import { join } from "node:path";
import { ROOT } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { SqlSandbox } from "./sql_sandbox.ts";

const DENO = Deno.execPath();
const PACKAGE = /@duckdb/;

Deno.test("no entry point has DuckDB in its module graph, nor has the lock file", async () => {
  await using box = new SqlSandbox();
  for (const entry of ["mod.ts", "http/main.ts", "http/client/mod.ts", "http/cli/main.ts"]) {
    const graph = await box.run([DENO, "info", "--json", "--no-config", join(ROOT, entry)]);
    assert.doesNotMatch(graph, PACKAGE, entry);
    assert.equal(graph.includes("sql/install.ts"), entry === "http/cli/main.ts", entry);
  }
  assert.doesNotMatch(Deno.readTextFileSync(join(ROOT, "deno.lock")), PACKAGE);
});

Deno.test("an installed command fetches DuckDB on the first query, and says so if it cannot", async () => {
  await using box = new SqlSandbox({ FRESHET_DUCKDB_DIR: "" });
  const lockBefore = Deno.readTextFileSync(join(ROOT, "deno.lock"));
  const install = ["install", "-g", "-A", "--root", box.path("tools"), "--config", "deno.json", "--name", "freshet"];
  await box.run(["env", "-C", ROOT, DENO, ...install, "http/cli/main.ts"]);
  const freshet = box.path("tools/bin/freshet");
  // The command's cache is the sandbox's, and Deno's stays where it is.
  box.env.DENO_DIR = JSON.parse(await box.run([DENO, "info", "--json"])).denoDir;
  box.env.XDG_CACHE_HOME = box.path("cache");

  box.write("towns.csv", "zip,town\n00501,Holtsville\n");
  await box.run([freshet, "import", "towns", "towns.csv"]);
  await box.run([freshet, "sql", "--help"]);
  assert.throws(() => Deno.statSync(box.path("cache")), Deno.errors.NotFound);

  // A registry that has nothing, for the installer alone: the command itself is running by the time this is set.
  await using registry = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, () => {
    return new Response(null, { status: 404 });
  });
  box.write(
    "offline.ts",
    `Deno.env.set("NPM_CONFIG_REGISTRY", "http://127.0.0.1:${registry.addr.port}");
    Deno.env.set("DENO_DIR", ${JSON.stringify(box.path("empty"))});
    await import(${JSON.stringify(join(ROOT, "http/cli/main.ts"))});`,
  );
  const offline = await box.start([DENO, "run", "-A", "--unstable-kv", "offline.ts", "sql", "FROM towns"]).ended;
  assert.equal(offline.code, 1);
  assert.match(offline.stderr, /^freshet: Cannot fetch DuckDB .*npm registry can be reached/m);

  const firsts = await Promise.all([1, 2].map(() => box.run([freshet, "sql", "FROM towns"])));
  assert.deepEqual(firsts, Array(2).fill("zip,town\n00501,Holtsville\n"));
  assert.equal([...Deno.readDirSync(box.path("cache/freshet"))].length, 1);
  assert.equal(Deno.readTextFileSync(join(ROOT, "deno.lock")), lockBefore);
  const holders = await box.start(["grep", "-rl", "@duckdb", box.path("tools")]).ended;
  assert.deepEqual([holders.code, holders.stdout], [1, ""]);
});
