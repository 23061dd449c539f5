// Release 0.1 knows nothing of a ttl. It would show expired rows, merge into them, and misread their deletes.
import { PLAIN, releasedCallsOn, ROW, storedOf } from "../compat/gate.ts";
import { assert } from "../support/assert.ts";
import { REFUSAL, startRelease, test } from "./release.ts";

const TTL = { column: "at", after: "1h" };

test("the release refuses a table that has gained a ttl, cold or warm, and stores nothing", async (site) => {
  const { box, db, kv, old } = site;
  await using cold = await startRelease(box);
  for (const [name, call] of Object.entries(releasedCallsOn(PLAIN))) {
    // The gate never lifts, so each call needs a new table to be the first to meet it.
    const table = await db.createTable(PLAIN);
    await old.table("t").upsert(ROW);
    await table.alter({ addColumns: { at: "timestamp?" }, ttl: TTL });
    const before = await storedOf(kv, "t");
    await assert.rejects(call(old), REFUSAL, `warm: ${name}`);
    await assert.rejects(call(cold), REFUSAL, `cold: ${name}`);
    assert.deepEqual(await storedOf(kv, "t"), before, name);
    await db.dropTable("t");
  }
});

test("the release refuses a log with a ttl, also once that is removed, and serves the other tables", async (site) => {
  const { db, old } = site;
  const log = await db.createTable({ name: "log", columns: { at: "timestamp" }, partitionBy: ["day(at)"], ttl: TTL });
  await db.createTable(PLAIN);
  await assert.rejects(old.table("log").append({ at: 0 }), REFUSAL);
  await log.alter({ ttl: null });
  await assert.rejects(old.table("log").page(), REFUSAL);
  await old.table("t").upsert(ROW);
  assert.deepEqual(await db.table("t").get(ROW), ROW);
});
