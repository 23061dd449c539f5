// `deleteWhere`, `erase` and a restore's choice of tables, as calls. What an erasure leaves behind is tested elsewhere.
import { assert, columnOf, contract, equal, HOUR, keyed, numbers, range, rowsOf } from "./harness.ts";

contract("deleteWhere deletes what matches, and counts it", async (db) => {
  const table = await keyed(db, { buckets: 3 });
  await table.upsert(range(10, (id) => ({ id, x: id % 2 })));
  equal(await table.deleteWhere({ x: 1, id: { lt: 8 } }), { changed: 4 });
  equal(await table.deleteWhere({ x: 5 }), { changed: 0 });
  // No URL would hold this one.
  equal(await table.deleteWhere({ id: { in: range(20_000, (n) => n + 6) } }), { changed: 3 });
  equal(await columnOf(table, "id"), [0, 2, 4]);
});

contract("a call that would remove more than it says is refused", async (db) => {
  const table = await keyed(db);
  await table.upsert({ id: 1 });
  for (const call of ["deleteWhere", "erase"]) {
    for (const where of [undefined, null, {}, [], "id", { id: undefined }, { nope: 1 }]) {
      await assert.rejects(table[call](where), { code: "invalid" }, `${call} ${Deno.inspect(where)}`);
    }
    await assert.rejects(table[call]({ id: 1 }, { limit: 0 }), { code: "invalid", details: { option: "limit" } });
    await assert.rejects(table[call]({ id: 1 }, { signal: AbortSignal.abort() }), { name: "AbortError" });
    await assert.rejects(db.table("nope")[call]({ id: 1 }), { code: "not_found" });
  }
  await assert.rejects((await numbers(db)).deleteWhere({ n: 1 }), { code: "invalid", message: /erase/ });
  equal(await columnOf(table, "id"), [1]);
});

contract("erase counts its rows, and is described until the grace period is over", async (db, world) => {
  const log = await numbers(db);
  await log.append(range(4, (n) => ({ n })));
  equal(await log.erase({ n: { in: [1, 2n] } }), { rows: 2 });
  equal([await columnOf(log, "n"), (await log.describe()).erasing], [[0, 3], true]);
  world.advance(2 * HOUR);
  await log.maintain();
  equal((await log.describe()).erasing, undefined);
});

contract("a restore picks and renames tables", async (db) => {
  await (await numbers(db)).append({ n: 1 });
  await keyed(db);
  const backup = await new Response(db.backup()).bytes();
  for (const options of [{ tables: "numbers" }, { tables: [1] }, { rename: ["a"] }, { rename: { numbers: 1 } }]) {
    await assert.rejects(db.restore(backup, options), {
      code: "invalid",
      details: { option: Object.keys(options)[0] },
    });
  }
  equal(await db.restore(backup, { tables: ["numbers"], rename: { numbers: "copy" } }), { tables: ["copy"] });
  equal([await db.listTables(), await rowsOf(db.table("copy"))], [["copy", "keyed", "numbers"], [{ n: 1 }]]);
});
