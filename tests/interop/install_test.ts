// Freshet as others get it: packed, cloned, and imported by path or by URL, always from outside the checkout.
import { dirname, join } from "node:path";
import { blocksOf, runnable } from "../cli/doc_blocks.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";

const DENO = Deno.execPath();

/** The main job: files in, a rollup, the lake, a feed, Arrow out, and the API with its console. */
const job = (from: string) => `
  import { connect, createHandler, open } from ${JSON.stringify(from)};
  await using db = await open({ kv: "job.db", lake: "lake" });
  const events = await db.createTable({ name: "events", columns: { who: "string", n: "int64" }, lake: true });
  const totals = await db.createTable({
    name: "totals",
    columns: { who: "string", n: "int64" },
    primaryKey: ["who"],
    merge: { engine: "aggregate", functions: { n: "sum" } },
    rollup: { from: "events", select: { who: "who", n: "n" } },
  });
  await events.import(new TextEncoder().encode("who,n\\nada,1\\nada,2\\n"));
  const handler = createHandler(db, { public: true });
  await using remote = connect("http://localhost", { fetch: handler });
  await remote.table("events").append({ who: "ada", n: 4 });
  await db.maintain();
  const total: bigint | undefined = (await totals.get({ who: "ada" }))?.n;
  const [page] = await Array.fromAsync(events.changes());
  const [batch] = await Array.fromAsync(totals.scanArrow());
  const tiered = (await events.describe()).lake?.metadataLocation !== undefined;
  const script = await (await handler(new Request("http://localhost/console/app.js"))).text();
  console.log(String(total), page.changes.length, batch.numRows, tiered, script.includes("hashchange"));
`;
const JOB_OUTPUT = "7 3 1 true true\n";

/** A repository of the work tree as it is now, so that uncommitted work is what gets tested. */
async function snapshot(box: Sandbox) {
  const listed = await box.run(["git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  const deleted = (await box.run(["git", "-C", ROOT, "ls-files", "-z", "--deleted"])).split("\0");
  for (const name of listed.split("\0").filter((name) => !deleted.includes(name))) {
    Deno.mkdirSync(dirname(box.path("origin", name)), { recursive: true });
    Deno.copyFileSync(join(ROOT, name), box.path("origin", name));
  }
  const git = ["git", "-C", "origin", "-c", "user.name=Test", "-c", "user.email=test@example.com"];
  for (const step of ["init -q", "add -A", "commit -qm Snapshot"]) await box.run([...git, ...step.split(" ")]);
}

const within = (folder: string, ...command: string[]) => ["env", "-C", folder, ...command];

Deno.test("the job runs from the deno pack tarball, with its types; so do the command, and the client in Node", async () => {
  await using box = new Sandbox();
  await snapshot(box);
  await box.run(within("origin", DENO, "pack", "--output", box.path("freshet.tgz")));
  Deno.mkdirSync(box.path("app"));
  box.write("app/package.json", JSON.stringify({ type: "module", private: true }));
  await box.run(within("app", "npm", "install", "--no-audit", "--no-fund", "../freshet.tgz"));
  box.write("app/job.ts", job("@freshet/freshet"));
  assert.equal(await box.run(within("app", DENO, "run", "-A", "--check", "--unstable-kv", "job.ts")), JOB_OUTPUT);

  box.write("app/freshet.ts", `import "@freshet/freshet/cli";`);
  const command = within("app", DENO, "run", "-A", "--unstable-kv", "freshet.ts");
  assert.match(await box.run([...command, "get", "totals", "ada", "--kv", "job.db"]), /n +7/);

  const { url } = await box.serve();
  const { code } = blocksOf("docs/install.md").find(({ name }) => name === "app.mjs");
  box.write("app/app.mjs", runnable(code, url));
  assert.equal(await box.run(within("app", "node", "app.mjs")), "Ada\n");
});

Deno.test("the command installs from a clone, and works in any folder", async () => {
  await using box = new Sandbox();
  await snapshot(box);
  await box.run(["git", "clone", "-q", `file://${box.path("origin")}`, "clone"]);
  const [documented] = /^deno install .*/m.exec(box.read("clone/docs/cli.md"))!;
  const env = { DENO_INSTALL_ROOT: box.path("tools") };
  await box.run(within("clone", DENO, ...documented.split(" ").slice(1)), { env });

  const freshet = box.path("tools/bin/freshet");
  box.write("towns.csv", "zip,town\n00501,Holtsville\n");
  assert.equal(await box.run([freshet, "--version"]), `freshet ${JSON.parse(box.read("clone/deno.json")).version}\n`);
  await box.run([freshet, "import", "towns", "towns.csv", "--key", "zip", "--iceberg"]);
  await box.run([freshet, "maintain"]);
  assert.deepEqual(JSON.parse(await box.run([freshet, "get", "towns", "00501", "--json"])), {
    zip: "00501",
    town: "Holtsville",
  });
  const server = box.start([freshet, "serve", "--port", "0"]);
  const [url] = await server.says(/http:\/\/127\.0\.0\.1:\d+(?=\s)/);
  assert.match(await (await fetch(url)).text(), /<title>Freshet/);
  await server.kill("SIGTERM");
});

Deno.test("mod.ts is imported by path with only --unstable-kv, and says so when that is missing", async () => {
  await using box = new Sandbox();
  box.write("job.ts", job(join(ROOT, "mod.ts")));
  const { code, stderr } = await box.start([DENO, "run", "-A", "job.ts"]).ended;
  assert.equal(code, 1);
  assert.match(stderr, /FreshetError.*--unstable-kv.*"unstable": \["kv"\]/);
  assert.equal(await box.run([DENO, "run", "-A", "--check", "--unstable-kv", "job.ts"]), JOB_OUTPUT);
});

Deno.test("mod.ts is imported by URL", async () => {
  await using box = new Sandbox();
  await using files = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const text = await Deno.readTextFile(join(ROOT, new URL(request.url).pathname)).catch(() => null);
    return new Response(text, { status: text === null ? 404 : 200, headers: { "content-type": "text/plain" } });
  });
  const origin = `http://127.0.0.1:${files.addr.port}`;
  box.write("job.ts", job(`${origin}/mod.ts`));
  assert.equal(await box.run([DENO, "run", "-A", "--unstable-kv", `--reload=${origin}`, "job.ts"]), JOB_OUTPUT);
});

Deno.test("deno publish --dry-run and deno doc --lint are clean", async () => {
  await using box = new Sandbox();
  for (const args of [["publish", "--dry-run", "--allow-dirty"], ["doc", "--lint", "mod.ts"]]) {
    const { code, stderr } = await box.start(within(ROOT, DENO, ...args)).ended;
    assert.equal(code, 0, stderr);
    // `deno doc` cannot follow the references inside @types/node, which Arrow's types bring in, and says so.
    assert.doesNotMatch(stderr, /^warning(?!.* from referrer .*\/@types\/node\/)/im);
  }
});
