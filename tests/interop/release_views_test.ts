// Release 0.1 knows nothing of views. It must not write to one, nor trim or drop what one has yet to read.
import { cpSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { open } from "../../mod.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { contentsOf } from "../compat/contents.ts";
import { PLAIN, releasedCallsOn, ROW, storedOf } from "../compat/gate.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { REFUSAL, test } from "./release.ts";

const COUNTS = { name: "counts", groupBy: ["region"], select: { rows: "count()" } };

function freshRows(view) {
  return Array.fromAsync(view.scan({ fresh: true }));
}

test("the release refuses a view and its source, and takes the source again once it has no view", async (site) => {
  const { db, kv, old } = site;
  const table = await db.createTable(PLAIN);
  await old.table("t").upsert(ROW);
  const stored = async (name) => [await storedOf(kv, "t"), await storedOf(kv, name)];

  for (const [name, call] of Object.entries(releasedCallsOn(PLAIN))) {
    // The release has just used the table, so each call is the first to meet the gate.
    assert.deepEqual(await scan(old.table("t")), [ROW], name);
    const view = await table.createView(COUNTS);
    assert.deepEqual(await freshRows(view), [{ region: "eu", rows: 1n }]);
    const before = await stored(view.name);
    await assert.rejects(call(old), REFUSAL, `of the source: ${name}`);
    await assert.rejects(scan(old.table(view.name)), REFUSAL);
    await assert.rejects(old.table(view.name).upsert({ region: "us", rows: 1 }), REFUSAL);
    await assert.rejects(old.dropTable(view.name), REFUSAL);
    assert.deepEqual(await stored(view.name), before, name);
    await db.dropTable(view.name);
  }

  for (const name of ["first", "second"]) await table.createView({ ...COUNTS, name });
  await db.dropTable("first");
  await assert.rejects(scan(old.table("t")), REFUSAL);
  await db.dropTable("second");
  await old.table("t").upsert({ ...ROW, id: 2 });
  assert.deepEqual(await old.maintain(), { done: true });
  assert.deepEqual(await freshRows(await table.createView(COUNTS)), [{ region: "eu", rows: 2n }]);
});

Deno.test("the tables that the release wrote take views, and their rollup goes on", async () => {
  await using box = new Sandbox();
  cpSync(`${ROOT}/tests/compat/v1/lake`, box.path("lake"), { recursive: true });
  Deno.writeFileSync(box.path("freshet.db"), gunzipSync(Deno.readFileSync(`${ROOT}/tests/compat/v1/freshet.db.gz`)));
  await using db = await open({ kv: box.path("freshet.db"), upkeep: false });
  // `events` is a log, and `usage` its rollup. `users` has rows of two schemas, some not flushed, and a versioned delete.
  const queries = {
    events: { groupBy: ["customer"], select: { calls: "count()", largest: "max(size)" } },
    usage: { select: { calls: "sum(calls)", most: "max(calls)" } },
    users: { groupBy: ["plan"], select: { users: "count()", first: "min(name)" } },
  };
  async function checkViews() {
    for (const [name, query] of Object.entries(queries)) {
      assert.deepEqual(await freshRows(db.table(`${name}_view`)), await db.table(name).aggregate(query), name);
    }
  }

  await db.table("usage").maintain();
  const before = await contentsOf(db);
  for (const [name, query] of Object.entries(queries)) {
    await db.table(name).createView({ name: `${name}_view`, ...query });
  }
  await checkViews();
  const after = await contentsOf(db);
  for (const name of Object.keys(before)) assert.deepEqual(after[name], before[name], name);
  assert.deepEqual((await db.table("events").describe()).dependents.toSorted(), ["events_view", "usage"]);

  await db.table("events").append({ customer: "acme", at: "2024-03-01", size: 1000 });
  await db.table("users").upsert({ name: "user-2", version: 3, plan: "pro" });
  await checkViews();
  const counted = (await scan(db.table("events_view"))).map(({ customer, calls }) => ({ customer, calls }));
  assert.deepEqual(await scan(db.table("usage")), counted);
});
