// Release 0.1 would take an erased row's gap for a row of nulls.
import { cpSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { open } from "../../mod.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { PLAIN, releasedCallsOn, ROW } from "../compat/gate.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { REFUSAL, test } from "./release.ts";

test("the release refuses a table that has been erased from, and not one that deleteWhere was used on", async (site) => {
  const { db, old } = site;
  const table = await db.createTable(PLAIN);
  await old.table("t").upsert([ROW, { ...ROW, id: 2 }]);
  assert.deepEqual(await table.deleteWhere({ id: 2 }), { changed: 1 });
  assert.deepEqual(await scan(old.table("t")), [ROW]);
  assert.deepEqual(await table.erase({ id: ROW.id }), { rows: 1 });
  for (const [name, call] of Object.entries(releasedCallsOn(PLAIN))) await assert.rejects(call(old), REFUSAL, name);
});

Deno.test("rows can be erased from each table that the release wrote", async () => {
  await using box = new Sandbox();
  cpSync(`${ROOT}/tests/compat/v1/lake`, box.path("lake"), { recursive: true });
  Deno.writeFileSync(box.path("freshet.db"), gunzipSync(Deno.readFileSync(`${ROOT}/tests/compat/v1/freshet.db.gz`)));
  const errors = [];
  await using db = await open({
    kv: box.path("freshet.db"),
    upkeep: false,
    graceMs: 0,
    onError: (e) => errors.push(e),
  });
  await db.maintain();
  let erased = 0;
  for (const name of await db.listTables()) {
    const table = db.table(name);
    const rows = await scan(table);
    if (rows.length === 0) continue;
    const [column, value] = Object.entries(rows[0]).find(([, cell]) => cell !== null && typeof cell !== "object");
    const kept = rows.filter((row) => row[column] !== value);
    assert.deepEqual(await table.erase({ [column]: value }), { rows: rows.length - kept.length }, name);
    assert.deepEqual([await db.maintain(), errors], [{ done: true }, []], name);
    assert.deepEqual([await scan(table), (await table.describe()).erasing], [kept, undefined], name);
    erased++;
  }
  assert(erased > 2);
});
