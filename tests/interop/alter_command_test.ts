// `alter`, indexes and ordered exports, on a file and on a server.
import { Arguments } from "../../http/cli/command.ts";
import { alter, alterationOf } from "../../http/cli/commands/alter.ts";
import { serve } from "../../http/serve.ts";
import { createHandler, open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { freshet, Sandbox } from "../cli/harness.ts";

const alterationIn = (line: string) => alterationOf(new Arguments(alter, ["t", ...line.split(" ")]));

Deno.test("every field of an alteration has a flag", async () => {
  const line = "--add-column n:decimal(9,2)? --function n=sum --rename-column a=b --drop-column c,d " +
    "--add-index x=b,n --add-index y=n --drop-index z --partition-by [] --update-before ignore --freshness 5m " +
    '--widen m:int64 --ttl at=30m --retention 2d --alteration {"retention":"1d"}';
  assert.deepEqual(await alterationIn(line), {
    addColumns: { n: "decimal(9,2)?" },
    functions: { n: "sum" },
    renameColumns: { a: "b" },
    dropColumns: ["c", "d"],
    widenColumns: { m: "int64" },
    ttl: { column: "at", after: "30m" },
    addIndexes: { x: ["b", "n"], y: ["n"] },
    dropIndexes: ["z"],
    partitionBy: [],
    updateBefore: "ignore",
    retention: "2d",
    lake: { freshness: "5m" },
  });
  assert.deepEqual(await alterationIn("--iceberg"), { lake: true });
  assert.deepEqual(await alterationIn('--no-iceberg --alteration {"retention":"1d"}'), {
    lake: false,
    retention: "1d",
  });
  assert.deepEqual(await alterationIn("--no-ttl"), { ttl: null });
  await assert.rejects(alterationIn("--ttl 30m"), /--ttl needs a column and a time/);
  await assert.rejects(alterationIn("--ttl at=1d --no-ttl"), /cannot go with/);
  await assert.rejects(alterationIn("--archive --no-archive"), /not both/);
  await assert.rejects(alterationIn("--widen m"), /needs a type/);
  await assert.rejects(alterationIn("--yes"), /needs a change/);
  await assert.rejects(alterationIn("--iceberg --no-iceberg"), /cannot go with/);
  await assert.rejects(alterationIn("--add-index a,b"), /needs a name and columns/);
  await assert.rejects(alterationIn("--add-index x=a --add-index x=b"), /named twice/);
  await assert.rejects(alterationIn("--rename-column a=c --rename-column a=d"), /--rename-column names "a" twice/);
  await assert.rejects(alterationIn("--function a=sum --function a=max"), /--function names "a" twice/);
  assert.deepEqual(await alterationIn('--iceberg --alteration {"lake":{"freshness":"5m"}}'), {
    lake: { freshness: "5m" },
  });
});

Deno.test("--iceberg keeps a freshness, and a table of sorted rows advises only what works", async () => {
  await using box = new Sandbox({ FRESHET_KV: "my.db" });
  await using db = await open({ kv: box.path("my.db"), upkeep: false });
  const columns = { id: "int32", n: "int32" } as const;
  const table = await db.createTable({ name: "t", columns, primaryKey: ["id"], lake: { freshness: "5m" } });
  await table.upsert(Array.from({ length: 101 }, (_, id) => ({ id, n: id })));
  const [altered, sorted, keyed] = await Promise.all([
    box.freshet("alter t --iceberg --json"),
    box.start(freshet("export t --order-by n --format table")).ended,
    box.start(freshet("export t --order-by id:desc --format table")).ended,
  ]);
  assert.deepEqual(JSON.parse(altered).definition.lake, { freshness: "5m" });
  assert.match(sorted.stderr, /For more, add --limit, or sort with freshet sql/);
  assert.match(keyed.stderr, /For more, add --limit or name a file/);
});

for (const place of ["a file", "a server"]) {
  Deno.test(`on ${place}: indexes come and go, and export gives rows in order`, async () => {
    await using box = new Sandbox({ FRESHET_KV: "my.db" });
    await using server = await serve({ port: 0, kv: box.path("my.db"), log: "off" });
    if (place === "a server") box.env.FRESHET_URL = server.url;
    await box.freshet("create t id:int32 who:string n:int32 old:string? --key id --buckets 2 --index byOld=old");
    await server.db.table("t").upsert(["bo", "ada", "adam", "cy"].map((who, id) => ({ id, who, n: id % 2 })));

    const change = "alter t --drop-index byOld --drop-column old --rename-column who=name --add-index byName=name";
    assert.match(await box.refused(2, change), /--yes/);
    assert.equal(await box.freshet(`${change} --yes`), "Altered t.\n");
    const [described, ordered, reversed, sorted, unbounded] = await Promise.all([
      box.freshet("describe t"),
      box.freshet("export t --where name^=ad --order-by name:desc --columns name"),
      box.freshet("export t --reverse --columns id --format table"),
      box.freshet("export t --order-by n:desc,name --limit 3 --columns name"),
      box.refused(1, "export t --order-by n"),
    ]);
    assert.match(described, /\n\nINDEX +COLUMNS +STATE\nbyName +name +in use\n\n/);
    assert.equal(ordered, "name\nadam\nada\n");
    assert.equal(reversed, "id\n 3\n 2\n 1\n 0\n");
    assert.equal(sorted, "name\nada\ncy\nadam\n");
    assert.match(unbounded, /--limit.*10,?000/);
  });
}

Deno.test("alter runs upkeep until an index is in use, and says how to go on if it is stopped", async () => {
  await using box = new Sandbox();
  await using db = await open({ kv: ":memory:" });
  await db.createTable({ name: "t", columns: { id: "int32", n: "int32" }, primaryKey: ["id"] });
  const handler = createHandler(db, { public: true });
  // As if the table were so large that an index took this many more slices of upkeep.
  let slicesLeft = 2;
  const secondRun = Promise.withResolvers<void>();
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async (request) => {
    const reply = await (await handler(request)).json();
    if (request.url.includes("/maintain")) {
      if (slicesLeft-- === Infinity) secondRun.resolve();
    } else if (slicesLeft > 0) reply.building = Object.keys(reply.definition.indexes).slice(-1);
    return Response.json(reply);
  });
  box.env.FRESHET_URL = `http://127.0.0.1:${server.addr.port}`;
  assert.deepEqual(JSON.parse(await box.freshet("alter t --add-index a=n --json")).building, []);
  assert.equal(slicesLeft, 0);

  slicesLeft = Infinity;
  const waiting = box.start(freshet("alter t --add-index b=n,id"));
  await Promise.race([secondRun.promise, waiting.ended]);
  const stopped = await waiting.kill("SIGINT");
  assert.deepEqual([stopped.code, stopped.stdout], [130, ""]);
  assert.match(stopped.stderr, /^t is altered\. Not in use yet: b\..*freshet maintain t\.\n$/);
  const hurried = await box.start(freshet("alter t --add-index c=id,n --no-wait")).ended;
  assert.deepEqual([hurried.code, hurried.stdout], [0, "Altered t.\n"]);
  assert.match(hurried.stderr, /^Not in use yet: c\./);
});
