// Erasure, proved by a search of all that is stored.
import { assert } from "../support/assert.ts";
import { contents, ErasureSite, fillKeyed, fillLog, MARKERS, survivors, WHERE } from "./erasure_site.ts";

const KINDS = {
  "a primary-key table": (db) => fillKeyed(db),
  "a versioned table": (db) => fillKeyed(db, { merge: { engine: "versioned", column: "n" } }),
  "a table with no rows before in its changelog": (db) => fillKeyed(db, { changelog: "wal" }),
  "a log": (db, { site }) => fillLog(db, site),
};

for (const [kind, fill] of Object.entries(KINDS)) {
  Deno.test(`no marker of the rows erased from ${kind} is left, and every other row is as it was`, async () => {
    const site = new ErasureSite();
    await using db = await site.open();
    const table = await fill(db, site);
    const before = await site.search(db);
    assert.deepEqual([...before.kv.keys()].sort(), MARKERS.toSorted());
    for (const place of ["lake", "cache", "backup"]) assert(before[place].size >= 2, `no markers in the ${place}`);
    const [kept, [{ rows }]] = [
      await survivors(db),
      await table.aggregate({ where: WHERE, select: { rows: "count()" } }),
    ];
    assert.deepEqual(await table.erase(WHERE), { rows: Number(rows) });
    assert.deepEqual(await contents(db), kept);
    await site.assertErased(db);
    assert.deepEqual(await contents(db), kept);
    await using cold = await site.open();
    assert.deepEqual(await contents(cold), kept);
  });
}
