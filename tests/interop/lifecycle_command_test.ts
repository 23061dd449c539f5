// `delete`, `erase`, expiry, evolving and a restore of some tables, as real processes, on a file and on a server.
import { serve } from "../../http/serve.ts";
import { Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";

const TOKEN = "an-admin-token-for-tests";

/** A file that a server in this process has open too. The commands use the one or the other. */
async function openPlace(place: string) {
  const box = new Sandbox({ FRESHET_KV: "my.db" });
  const server = await serve({ port: 0, kv: box.path("my.db"), token: TOKEN, log: "off" });
  if (place === "a server") Object.assign(box.env, { FRESHET_URL: server.url, FRESHET_TOKEN: TOKEN });
  return { box, db: server.db, [Symbol.asyncDispose]: () => server.close().then(() => box[Symbol.asyncDispose]()) };
}

const ORDERS = { name: "orders", columns: { id: "int32", who: "string" }, primaryKey: ["id"] };
const orders = Array.from({ length: 10 }, (_, id) => ({ id, who: id < 7 ? "ada" : "bob" }));

for (const place of ["a file", "a server"]) {
  Deno.test(`on ${place}: delete and erase take what their dry runs show`, async () => {
    await using opened = await openPlace(place);
    const { box, db } = opened;
    const table = await db.createTable(ORDERS);
    const log = await db.createTable({ name: "log", columns: ORDERS.columns });
    await Promise.all([table.upsert(orders), log.append(orders)]);

    assert.match(
      await box.freshet("delete orders --where who=ada --where id>0 --dry-run"),
      /^6 rows of orders match\.\n\nid +who\n( +\d +ada\n){5}and 1 more\n\nNothing was deleted\.\n$/,
    );
    assert.deepEqual(JSON.parse(await box.freshet("erase log --where id=9 --dry-run --yes --json")), {
      dryRun: true,
      matches: 1,
      sample: [orders[9]],
    });
    assert.match(await box.refused(2, "erase log --where id=9"), /--yes/);
    assert.deepEqual([await scan(table), await scan(log), (await log.describe()).erasing], [orders, orders, undefined]);

    assert.equal(await box.freshet("delete orders --where who=ada --where id>0"), "Deleted 6 rows of orders.\n");
    assert.match(await box.freshet("erase log --where who=bob --yes"), /^Erased 3 rows of log\..*older backups/s);
    assert.deepEqual(JSON.parse(await box.freshet("erase orders --where who=bob --yes --json")), { rows: 3 });
    assert.deepEqual([await scan(table), await scan(log)], [orders.slice(0, 1), orders.slice(0, 7)]);
    assert.match(await box.freshet("describe log"), /^Erasing: /m);
  });

  Deno.test(`on ${place}: a dry run refuses what the real run does`, async () => {
    await using opened = await openPlace(place);
    const { box, db } = opened;
    const table = await db.createTable(ORDERS);
    await table.upsert(orders);
    await table.createView({ name: "view", groupBy: ["id"], select: { n: "count()" } });
    await db.createTable({ name: "log", columns: ORDERS.columns });
    await db.createTable({ ...ORDERS, name: "rejects", deletes: "reject" });
    await (await db.createTable({ ...ORDERS, name: "ignores", deletes: "ignore" })).upsert(orders);
    const refuseBoth = async (line: string, message: RegExp, env = {}) => {
      for (const text of await Promise.all([line, `${line} --dry-run`].map((one) => box.refused(1, one, { env })))) {
        assert.match(text, message);
      }
    };
    await refuseBoth("delete log --where id=1", /it is a log table\. Use erase/);
    await refuseBoth("delete view --where id=1", /view/);
    await refuseBoth("delete rejects --where id=1", /deletes: "reject"/);
    await refuseBoth("delete orders --where id=one", /"id"/);
    await refuseBoth("erase view --where id=1 --yes", /is a view.*orders/);
    await refuseBoth("erase orders --where whom=ada --yes", /no such column/);
    await refuseBoth('erase orders --where {"id":{}} --yes', /no condition/);
    assert.match(await box.freshet("delete ignores --where id=1 --dry-run"), /ignores deletes/);
    assert.match(await box.freshet("delete ignores --where id=1"), /ignores deletes/);
    assert.equal((await scan(db.table("ignores"))).length, 10);
    if (place === "a server") {
      const tokenThat = async (...can) => ({ FRESHET_TOKEN: (await db.createToken({ tables: ["*"], can })).token });
      await refuseBoth("delete orders --where id=1 --json", /"forbidden"/, await tokenThat("read"));
      await refuseBoth("erase orders --where id=1 --yes --json", /"forbidden"/, await tokenThat("read", "write"));
    }
    assert.deepEqual(await scan(table), orders);
  });

  Deno.test(`on ${place}: a ttl is set, shown, changed and removed, and tail marks an expiry`, async () => {
    await using opened = await openPlace(place);
    const { box, db } = opened;
    const ttlAfter = async (line: string) => JSON.parse(await box.freshet(`${line} --json`)).definition.ttl;
    const archived = (column: string, after: string) => ({ column, after, archive: true });
    assert.deepEqual(await ttlAfter("create t id:int32 at:date --key id --ttl at=1d --archive"), archived("at", "1d"));
    assert.deepEqual(await ttlAfter("alter t --ttl at=7d"), archived("at", "7d"));
    assert.match(await box.freshet("describe t"), /^ttl +7d after at, then kept in the lake and in views$/m);
    assert.deepEqual(await ttlAfter("alter t --no-archive --rename-column at=seen"), { column: "seen", after: "7d" });
    assert.deepEqual(await ttlAfter("alter t --archive"), archived("seen", "7d"));

    await db.table("t").upsert([{ id: 1, seen: "2001-01-01" }, { id: 2, seen: "2999-01-01" }]);
    await db.table("t").delete({ id: 2 });
    await box.freshet("maintain");
    const changes = await box.freshet("tail t --no-follow");
    assert.match(changes, /delete {2}\(expired\) id=1 /);
    assert.match(changes, /delete {2}id=2 /);

    assert.equal(await ttlAfter("alter t --no-ttl"), undefined);
    assert.match(await box.refused(2, "alter t --archive"), /--ttl seen=30m/);
    assert.match(await box.refused(1, "alter t --ttl id=1d"), /date/);
  });

  Deno.test(`on ${place}: create --evolve adds and widens, and an older line changes nothing`, async () => {
    await using opened = await openPlace(place);
    const { box, db } = opened;
    const older = "create t id:int32 n:int32 f:float32 --key id --evolve";
    assert.equal(await box.freshet(older), "Created t.\n");
    await db.table("t").upsert({ id: 1, n: 2, f: 0.5 });
    const newer = "create t id:int32 n:int64 f:float32 note:string? --key id --index byN=n";
    await box.refused(1, newer);
    assert.equal(
      await box.freshet(`${newer} --evolve`),
      "Evolved t: widened n to int64, added the column note, added the index byN.\n",
    );
    assert.deepEqual((await db.table("t").describe()).building, []);
    assert.equal(await box.freshet("alter t --widen f:float64? --retention 3d"), "Altered t.\n");
    assert.equal(await box.freshet(older), "t is there already.\n");
    assert.match(await box.refused(1, "create t id:int32 n:string --key id --evolve"), /string/);
    assert.match(await box.refused(1, "alter t --widen n:int32"), /int32/);
    assert.deepEqual(await scan(db.table("t")), [{ id: 1, n: 2n, f: 0.5, note: null }]);
  });

  Deno.test(`on ${place}: restore brings tables back beside the live ones`, async () => {
    await using opened = await openPlace(place);
    const { box, db } = opened;
    const table = await db.createTable(ORDERS);
    await table.createView({ name: "per", groupBy: ["who"], select: { n: "count()" } });
    await db.createTable({ ...ORDERS, name: "other" });
    await table.upsert(orders);
    await box.freshet("backup b");
    await table.delete(orders);

    assert.match(await box.refused(1, "restore b --table order"), /which has "orders", "other", "per"/);
    assert.match(await box.refused(1, "restore b --table per --rename per=p"), /view of "orders"/);
    assert.match(await box.refused(1, "restore b --rename orders=o"), /already: other, per\./);
    assert.equal(
      await box.freshet("restore b --table orders --table per --rename orders=o --rename per=p"),
      "Restored 2 tables: o, p.\n",
    );
    assert.deepEqual([await scan(db.table("o")), await scan(table)], [orders, []]);
    assert.equal((await db.table("p").get({ who: "ada" }, { fresh: true })).n, 7n);
  });
}
