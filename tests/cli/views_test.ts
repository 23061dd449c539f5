// Views through the command, as real processes.
import { serve } from "../../http/serve.ts";
import { open } from "../../mod.ts";
import { assert } from "../support/assert.ts";
import { freshet, jsonLines, Sandbox } from "./harness.ts";

const ORDERS = { name: "orders", columns: { id: "int32", region: "string?", amount: "int32" }, primaryKey: ["id"] };

Deno.test("on a file: create builds a view, and a read says that it is behind unless it is --fresh", async () => {
  await using box = new Sandbox({ FRESHET_KV: "my.db" });
  await using db = await open({ kv: box.path("my.db"), upkeep: false });
  const orders = await db.createTable(ORDERS);
  await orders.upsert([{ id: 1, region: "null", amount: 5 }, { id: 2, amount: 7 }, { id: 3, amount: -1 }]);
  await db.createTable({ name: "zones", columns: { name: "string" } });
  const query = "--view-of orders --group-by region --select n=count(),top=max(amount) --where amount>0";
  assert.equal(await box.freshet(`create revenue ${query} --index byTop=top`), "Created revenue.\n");

  await orders.upsert({ id: 4, amount: 9 });
  const stale = await box.start(freshet("get revenue null --json")).ended;
  assert.deepEqual(JSON.parse(stale.stdout), { region: null, n: 1, top: 7 });
  assert.match(stale.stderr, /revenue is behind its source\. Add --fresh/);
  assert.match(
    await box.freshet("tables"),
    /SOURCE +LAG\norders +primary key .*B\nrevenue +view +2 .* orders +1 change, .*\nzones +log +0 +0 B\n$/,
  );

  const fresh = await box.start(freshet("export revenue --fresh --json --order-by top:desc")).ended;
  assert.deepEqual(jsonLines(fresh.stdout), [{ region: null, n: 2, top: 9 }, { region: "null", n: 1, top: 5 }]);
  assert.equal(fresh.stderr, "");
});

Deno.test("on a server: a view with no key, its error, its source's dependents, and mistakes", async () => {
  await using server = await serve({ port: 0, kv: ":memory:", log: "off" });
  await using box = new Sandbox({ FRESHET_URL: server.url });
  const shape = { columns: { id: "int32", n: "int64" }, primaryKey: ["id"] };
  const source = await server.db.createTable({ name: "t", ...shape, merge: { engine: "first_row" }, deletes: "allow" });
  const rolled = await server.db.createTable({
    name: "rolled",
    ...shape,
    rollup: { from: "t", select: { id: "id", n: "n" } },
  });
  await source.upsert([{ id: 1, n: 2n ** 63n - 1n }, { id: 2, n: 0 }]);
  const definition = JSON.stringify({ view: { from: "t", select: { sum: "sum(n)" } } });
  await box.freshet(["create", "total", "--definition", definition]);
  assert.equal(await box.freshet("get total --fresh"), "sum  9223372036854775807\n");

  await rolled.maintain();
  await source.delete({ id: 2 });
  await source.upsert({ id: 3, n: 1 });
  await rolled.maintain();
  await assert.rejects(server.db.table("total").maintain());
  const { error } = (await server.db.table("total").describe()).view;
  box.write("rows.csv", "sum\n1\n");
  const [view, ofSource, rollup, imported, stray] = await Promise.all([
    box.freshet("describe total"),
    box.freshet("describe t"),
    box.freshet("describe rolled"),
    box.refused(1, "import total rows.csv --dry-run"),
    box.refused(2, "create v id:int32 --select n=count()"),
  ]);
  assert.match(view, /^total: view of t, /);
  assert.ok(view.includes(error), view);
  assert.match(ofSource, /^Views and rollups: rolled, total$/m);
  assert.match(rollup, /^rollup +none +0 rows skipped; 1 delete and 0 resets ignored$/m);
  assert.match(imported, /it is a view\. Import into its source, t\./);
  assert.match(stray, /--select is for a view/);
  assert.match(await box.freshet("maintain"), /more to do.*\n.*cannot go on: freshet tables /);
  assert.ok((await box.freshet("tables")).includes(`total: ${error}`));
});
