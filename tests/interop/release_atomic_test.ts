// Release 0.1 beside conditional writes and atomic commits, which store ordinary entries, marks and feed items.
import { open } from "../../mod.ts";
import { backUp } from "../backup/support.ts";
import { Sandbox } from "../cli/harness.ts";
import { range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { alongside, scan } from "../support/site.ts";
import { KV_ENV, startDenokv } from "./denokv.ts";
import { feedOf, startRelease, test, unpackRelease } from "./release.ts";
import { adding, addToAll, keysIn, WIDE } from "./wide_tables.ts";

const PAIR = ["a", "b"];

/** The keyed calls of one round. Each has an outcome that only its mark can give again. */
function callsOf(round) {
  const rows = adding(1).map((row) => ({ ...row, data: Uint8Array.of(round) }));
  return [
    (db) =>
      db.atomic().upsert("a", rows, { returning: true }).upsert("b", rows).append("log", { round })
        .commit({ idempotencyKey: `atomic ${round}` }),
    (db) => db.table("a").patch(rows, { if: { id: { lt: round } }, returning: true, idempotencyKey: `if ${round}` }),
    (db) => db.table("b").delete(keysIn(), { if: { n: -1 }, idempotencyKey: `unmet ${round}` }),
  ];
}

function asRepeat(result) {
  if (!result.results) return { ...result, changed: 0, duplicate: true };
  return { ...result, duplicate: true, results: result.results.map((step) => ({ ...step, changed: 0 })) };
}

async function metric({ url }, name) {
  return Number(new RegExp(`^freshet_${name}_total (\\d+)`, "m").exec(await (await fetch(`${url}/metrics`)).text())[1]);
}

test("the release reads, compacts and backs up what they wrote, and keeps their outcomes", async ({ box, db, old }) => {
  for (const name of PAIR) await db.createTable({ name, ...WIDE });
  await db.createTable({ name: "log", columns: { round: "int32" } });
  const made = [];
  for (const round of range(8)) {
    for (const call of callsOf(round)) made.push([call, await call(db)]);
    assert.deepEqual(await old.maintain(), { done: true });
  }
  assert(await metric(old, "flushes") > 0 && await metric(old, "compactions") > 0);
  await old.table("b").rescale({ buckets: 3 });
  // These stay in the log, for the backup to copy from there.
  for (const call of callsOf(8)) made.push([call, await call(db)]);

  await using copy = await startRelease(box, "copy.db");
  await copy.restore(await backUp(old));
  for (const name of [...PAIR, "log"]) {
    const [rows, changes] = [await scan(db.table(name)), await feedOf(db.table(name))];
    for (const side of [old, copy]) {
      assert.deepEqual([await scan(side.table(name)), await feedOf(side.table(name))], [rows, changes]);
    }
  }
  for (const file of ["shared.db", "copy.db"]) {
    await using cold = await open({ kv: box.path(file), upkeep: false });
    for (const [call, first] of made) assert.deepEqual(await call(cold), asRepeat(first));
  }
  await assert.rejects(old.table("a").upsert(adding(1), { idempotencyKey: "atomic 0" }), { code: "conflict" });
});

Deno.test("on denokv, the release's writers race with wide commits, and each write is made once", async () => {
  await using denokv = await startDenokv();
  await using box = new Sandbox(KV_ENV);
  await unpackRelease(box);
  using kv = await denokv.openKv();
  await using db = await open({ kv, upkeep: false });
  await using old = await startRelease(box, denokv.url);
  for (const name of PAIR) await db.createTable({ name, ...WIDE, buckets: 8 });
  await addToAll(db, 1_000_000, PAIR).commit();

  const tally = { transfers: 0, writes: 0, refusals: 0 };
  const added = { a: keysIn().map(() => 0), b: keysIn().map(() => 0) };
  const write = (name) => async (round) => {
    const row = adding(1)[round % keysIn().length];
    try {
      await old.table(name).upsert(row);
      added[name][row.id]++;
      tally.writes++;
    } catch (error) {
      if (error.code !== "corrupt") throw error;
      tally.refusals++;
    }
  };
  await alongside(PAIR.map(write), async () => {
    for (; tally.transfers < 10 || tally.refusals === 0; tally.transfers++) {
      assert(tally.transfers < 200, "the release never met a hold");
      const transfer = db.atomic().patch("a", adding(-1000), { if: { n: { gte: 1000 } } }).patch("b", adding(1000));
      assert.equal((await transfer.commit()).ok, true);
    }
  });
  console.log(tally);
  assert(added.b.some((count) => count > 0), "the release never wrote between two holds");
  for (const [name, moved] of [["a", -1000 * tally.transfers], ["b", 1000 * tally.transfers]]) {
    for (const side of [db, old]) {
      const rows = await side.table(name).getMany(keysIn());
      assert.deepEqual(rows.map(({ n }) => n), added[name].map((count) => 1_000_000 + moved + count));
    }
  }
});
