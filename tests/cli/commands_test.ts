// Every command but `import`, as real processes, on a file and on a server.
import manifest from "../../deno.json" with { type: "json" };
import { serve } from "../../http/serve.ts";
import { connect, open } from "../../mod.ts";
import { assert, failure } from "../support/assert.ts";
import { freshet, jsonLines, Sandbox } from "./harness.ts";

const TOKEN = "an-admin-token-for-tests";

/** A sandbox whose commands go to a server in this process. */
async function served() {
  const server = await serve({ port: 0, kv: ":memory:", token: TOKEN, log: "off" });
  const box = new Sandbox({ FRESHET_URL: server.url, FRESHET_TOKEN: TOKEN });
  return {
    box,
    db: server.db,
    url: server.url,
    [Symbol.asyncDispose]: () => box[Symbol.asyncDispose]().then(server.close),
  };
}

Deno.test("help lists every command, and mistakes go to standard error", async () => {
  await using box = new Sandbox();
  const listed = [...(await box.freshet("--help")).split("\n\n")[2].matchAll(/^ {2}(\w+)/gm)].map(([, name]) => name);
  assert.equal(
    listed.join(" "),
    "serve tables create alter describe import export get sql tail rescale delete erase drop maintain backup restore token",
  );
  assert.equal(await box.freshet("--version"), `freshet ${manifest.version}\n`);
  assert.match(await box.freshet("help tail"), /^Usage: freshet tail <table>.*--consumer NAME.*Examples:/s);
  assert.match(await box.refused(2, "tabels"), /Did you mean tables\?/);
  assert.equal(JSON.parse(await box.refused(1, "--kv typo.db tables --json")).error.code, "not_found");
  assert.deepEqual([...Deno.readDirSync(box.folder)], []);
});

Deno.test("on a file: create, get, export, rescale, maintain and describe", async () => {
  await using box = new Sandbox({ FRESHET_KV: "deep/my.db" });
  const input = JSON.stringify({ columns: { eu: "boolean", id: "int64", note: "string?" }, retention: "1d" });
  await box.freshet("create t --definition - --key eu,id --partition-by eu", { input });
  {
    await using db = await open({ kv: box.path("deep/my.db") });
    await db.table("t").upsert([{ eu: true, id: 2n ** 60n + 1n, note: "=1+1" }, { eu: false, id: -5 }, {
      eu: true,
      id: 7,
    }]);
  }
  const big = { eu: true, id: "1152921504606846977", note: "=1+1" };
  assert.deepEqual(JSON.parse(await box.freshet(`get t true ${big.id} --json`)), big);
  assert.equal(await box.refused(1, "get t true -5"), "freshet: t has no row with eu=true id=-5.\n");
  assert.match(await box.freshet("export t --where id>7 --columns note"), /^note\r?\n"?'=1\+1"?\r?\n$/);
  await box.freshet("export t out.json --where eu=true");
  assert.deepEqual(JSON.parse(box.read("out.json")), [{ eu: true, id: 7, note: null }, big]);

  await box.freshet("token create --tables t,u");
  assert.match(await box.freshet("token list"), /^ID +CAN +EXPIRES +TABLES\n\S{21} +read +never +t,u\n$/);

  assert.equal(await box.freshet("rescale t 4 --where eu=true"), "Rescaled 1 partition of t to 4 buckets.\n");
  assert.deepEqual(JSON.parse(await box.freshet("maintain --budget 1h --json")), { done: true });
  assert.match(
    await box.freshet("describe t"),
    /^t: primary key table, 3 rows.*retention +1d.*eu=false +1 +1 .*eu=true +4 +2 /s,
  );
});

Deno.test("on a server: import, export, tokens, and a backup that moves to a file", async () => {
  await using remote = await served();
  const { box, db, url } = remote;
  box.write("in.csv", "id,name\n1,Ada\nx,Bad\n2,=Grace\n");
  const result = JSON.parse(
    await box.freshet("import people in.csv --key id --type id=int32 --rejects bad.ndjson --json"),
  );
  assert.deepEqual([result.rows, result.rejected, result.created], [3, 1, true]);
  assert.equal(jsonLines(box.read("bad.ndjson"))[0].line, 3);
  assert.match(await box.freshet("export people --keep-formulas --where id>=2"), /^id,name\r?\n2,=Grace\r?\n$/);

  const { id, token } = JSON.parse(await box.freshet("token create --tables people --expires-in 1h --json"));
  await using reader = connect(url, { token });
  assert.deepEqual(await reader.table("people").get({ id: 1 }), { id: 1, name: "Ada" });
  await failure("forbidden", () => reader.table("people").delete({ id: 1 }));
  assert.deepEqual(jsonLines(await box.freshet("token list --json")).map((live) => live.id), [id]);
  await box.freshet(`token revoke ${id}`);
  const refusal = await box.refused(1, "tables --json", { env: { FRESHET_TOKEN: token } });
  assert.equal(JSON.parse(refusal).error.code, "unauthorized");

  await box.freshet("backup all.freshet");
  const input = Deno.readFileSync(box.path("all.freshet"));
  await box.refused(1, "restore --kv copy.db", { input: input.subarray(0, -1) });
  assert.equal(await box.freshet("restore --kv copy.db", { input }), "Restored 1 table: people.\n");
  await db.dropTable("people");
  assert.match(await box.freshet("tables --kv copy.db"), /^TABLE +KIND +ROWS +SIZE\npeople +primary key +2 /);
});

Deno.test("tail shows before and after, stops on SIGINT, and a consumer goes on from there", async () => {
  await using remote = await served();
  const { box, db } = remote;
  const table = await db.createTable({ name: "t", columns: { id: "int32", plan: "string" }, primaryKey: ["id"] });
  await table.upsert({ id: 1, plan: "free" });
  const tail = box.start(freshet("tail t --from snapshot"));
  await tail.says(/insert +id=1 plan=free\n/);
  await table.upsert({ id: 1, plan: "pro" });
  await table.delete({ id: 1 });
  await tail.says(/update +id=1 plan=free → pro\n.*delete +id=1 plan=pro\n/);
  const { code, stderr } = await tail.kill("SIGINT");
  assert.deepEqual([code, stderr], [0, ""]);

  const ops = async (line: string) => jsonLines(await box.freshet(line)).map(({ op }) => op);
  assert.deepEqual(await ops("tail t --consumer c --no-follow --limit 2 --json"), ["insert", "update"]);
  assert.deepEqual(await ops("tail t --consumer c --no-follow --json"), ["delete"]);
});

Deno.test("users' text cannot drive the terminal, and a closed pipe ends a command quietly", async () => {
  await using remote = await served();
  const { box, db } = remote;
  const evil = "\x1b]0;x\x07\x9b2J\u202e\r\nforged";
  const definition = {
    name: "t",
    columns: { [evil]: "string", constructor: "json" },
    primaryKey: [evil],
    partitionBy: [evil],
  };
  await (await db.createTable(definition)).upsert({ [evil]: evil, constructor: { [evil]: evil } });
  const lines = ["describe t", "export t --format table", ["get", "t", evil], "tail t --no-follow", [
    "get",
    "t",
    `${evil}?`,
  ]];
  for (const line of lines) {
    const { stdout, stderr } = await box.start(freshet(line)).ended;
    assert.match(stdout + stderr, /\\u001b\]0;x/);
    assert.doesNotMatch(stdout + stderr, /[^\n -~…]|^forged/m);
  }

  const log = await db.createTable({ name: "log", columns: { text: "string" } });
  await log.append(Array.from({ length: 4000 }, () => ({ text: "x".repeat(1000) })));
  const exporting = box.start(freshet("export log"));
  await exporting.says(/text/);
  exporting.hangUp();
  const { code, stdout, stderr } = await exporting.ended;
  assert.deepEqual([code, stderr, stdout.length < 4_000_000], [0, "", true]);
});

Deno.test("serve runs until it is told to stop, and serves the console", async () => {
  await using box = new Sandbox();
  const { server, url } = await box.serve();
  const page = await fetch(url);
  assert.match(page.headers.get("content-security-policy")!, /default-src 'none'/);
  assert.match(await page.text(), /<title>Freshet/);
  assert.equal((await server.kill("SIGTERM")).code, 0);
});

Deno.test("the command and the server find the lake where the library put it", async () => {
  await using box = new Sandbox({ FRESHET_KV: "app/my.db" });
  await using db = await open({ kv: box.path("app/my.db"), upkeep: false });
  const table = await db.createTable({ name: "t", columns: { n: "int32" }, lake: true });
  const { url } = await box.serve();
  for (const maintain of [() => box.freshet("maintain"), () => connect(url).maintain()]) {
    await table.append({ n: 1 });
    await maintain();
    assert.match((await table.describe()).lake!.metadataLocation!, /\/app\/lake\//);
  }
});

Deno.test("drop takes a consumer, partitions or the table, and only with --yes", async () => {
  await using remote = await served();
  const { box, db } = remote;
  const table = await db.createTable({ name: "t", columns: { id: "int64" }, partitionBy: ["id"] });
  await table.append([1n, 2n, 2n ** 53n, 2n ** 53n + 1n].map((id) => ({ id })));
  await Array.fromAsync(table.changes({ consumer: "c" }));
  assert.match(await box.refused(2, "drop t"), /--yes/);
  assert.match(await box.refused(1, "drop t --where {} --yes"), /no condition/);

  assert.equal(await box.freshet("drop t --consumer c --yes"), "Dropped the consumer c of t.\n");
  assert.equal((await table.describe()).consumers, undefined);
  assert.equal(await box.freshet("drop t --where id<2 --yes"), "Dropped 1 partition of t.\n");
  await box.freshet(`drop t --where id=${2n ** 53n + 1n} --yes`);
  assert.deepEqual(await Array.fromAsync(table.scan()), [{ id: 2n }, { id: 2n ** 53n }]);
  assert.deepEqual(JSON.parse(await box.freshet("drop t --yes --json")), { table: "t" });
  assert.deepEqual(await db.listTables(), []);
});
