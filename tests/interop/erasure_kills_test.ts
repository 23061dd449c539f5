// An erasure whose instance dies at one write after another, to KV or to the lake, and is finished by the next instance.
import { HOUR } from "../engine/world.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { assert } from "../support/assert.ts";
import { contents, ErasureSite, fillKeyed, fillLog, survivors, WHERE } from "../upkeep/erasure_site.ts";

const KINDS = {
  "a primary-key table": (db) => fillKeyed(db),
  "a versioned table": (db) => fillKeyed(db, { merge: { engine: "versioned", column: "n" } }),
  "a log": (db, { site }) => fillLog(db, site),
};
/** It dies at about this many of its writes, evenly spread. */
const KILLS = Number(Deno.env.get("KILLS") ?? 40);

/** Erases and maintains until that many writes have landed, and never hears of the last. Returns how many did. */
async function dyingAfter(site: ErasureSite, writesMax: number): Promise<number> {
  const dead = Promise.withResolvers();
  const never = new Promise(() => {});
  let writes = 0;
  const link = async (kind, call) => {
    if (writes >= writesMax) return dead.resolve(), never;
    if (kind === "commit") writes++;
    return await call();
  };
  const lake = new MemoryStore(site.lake.files);
  lake.before = (call) => link(call === "put" || call === "delete" ? "commit" : "read", () => {});
  const db = await new ErasureSite(site.site, lake).open({ link, timeoutMs: HOUR });
  const work = async () => {
    await db.table("t").erase(WHERE);
    await db.maintain();
    site.site.advance(HOUR + 1000);
    await db.maintain();
  };
  await Promise.race([work(), dead.promise]);
  return writes;
}

for (const [kind, fill] of Object.entries(KINDS)) {
  // A dead instance is never closed.
  const options = { sanitizeOps: false, sanitizeResources: false };
  Deno.test(`an erasure from ${kind} is finished wherever it is killed`, options, async () => {
    const filled = new ErasureSite();
    await using writer = await filled.open();
    await fill(writer, filled);
    const kept = await survivors(writer);
    const writes = await dyingAfter(filled.copy(), Infinity);
    assert(writes > 100, `${writes}`);
    for (let kill = 1; kill < writes; kill += kill < 6 ? 1 : Math.ceil(writes / KILLS)) {
      const site = filled.copy();
      await dyingAfter(site, kill);
      await using db = await site.open();
      const { erasing } = await db.table("t").describe();
      if (kill === 1) assert.equal(erasing, true);
      // Its grace period begins only once its rows are removed.
      if (erasing) await db.maintain();
      await site.assertErased(db).catch((error) => assert.fail(`killed after ${kill} writes: ${error.message}`));
      assert.deepEqual(await contents(db), kept, `killed after ${kill} writes`);
    }
  });
}
