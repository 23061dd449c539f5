// Release 0.1 meets the holds of this code's wide atomic commits. It must refuse a held bucket, and harm nothing.
import { openWith } from "../../actors/api/open.ts";
import { open } from "../../mod.ts";
import { systemHost } from "../../storage/host.ts";
import { backUp } from "../backup/support.ts";
import { appends } from "../engine/atomic_support.ts";
import { isKind, Tap } from "../engine/tap.ts";
import { DAY, MINUTE } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, scan } from "../support/site.ts";
import { everything, heldHeads, holdRecords } from "./held.ts";
import { feedOf, maintainAsRelease, REFUSAL, startRelease, test } from "./release.ts";
import { adding, countsIn, keysIn, WIDE } from "./wide_tables.ts";

const BOTH = ["first", "held"];

/** A commit's last KV commit checks the buckets of "first" itself, and has no room left for any check of "held". */
async function createTables(db) {
  await db.createTable({ name: "first", ...WIDE, buckets: 8 });
  await db.createTable({ name: "held", ...WIDE });
  await addToBoth(db).commit();
}

function addToBoth(db, rows = adding(1)) {
  return db.atomic().upsert("first", rows).upsert("held", rows);
}

/** Stops a commit before its last KV commit. A KV that is given as a handle counts as remote, so it takes holds. */
async function stall(kv, steps = addToBoth) {
  const tap = new Tap(kv);
  const db = await open({ kv: tap.kv, upkeep: false, timeoutMs: 10 * MINUTE });
  const { reached, release } = tap.hold(appends);
  const result = steps(db).commit();
  await Promise.race([reached, result]);
  assert.equal((await heldHeads(kv)).length, WIDE.buckets);
  return {
    resume() {
      release();
      return result;
    },
    async [Symbol.asyncDispose]() {
      release();
      await Promise.allSettled([result]);
      await db.close();
    },
  };
}

const CALLS_ON_HEADS = {
  upsert: (table) => table.upsert(adding(100)),
  "upsert with an idempotency key": (table) => table.upsert(adding(100), { idempotencyKey: "once" }),
  "insert that changes nothing": (table) => table.insert(adding(100)),
  delete: (table) => table.delete(keysIn()),
  import: (table) => table.import(adding(100)),
  load: (table) => table.load(adding(100)),
  overwrite: (table) => table.load(adding(100), { mode: "overwrite" }),
  rescale: (table) => table.rescale({ buckets: 2, where: { region: "eu" } }),
  dropPartitions: (table) => table.dropPartitions({ region: "eu" }),
  get: (table) => table.get(keysIn()[0]),
  scan,
  snapshot: (table) => Array.fromAsync(table.changes()),
  stats: (table) => table.stats(),
  maintain: (table) => table.maintain(),
};

test("the release refuses held buckets, warm or cold, and works again after the commit", async (site) => {
  const { box, db, kv, old } = site;
  await createTables(db);
  const table = old.table("held");
  await table.upsert([...adding(0), ...adding(1, "us")]);
  const plan = await table.planBulk({ mode: "overwrite", statistics: await table.bulkStatistics(adding(100)) });
  const writer = table.bulkWriter(plan);
  await writer.write(adding(100));
  const message = await writer.prepareCommit();
  await using cold = await startRelease(box);
  const logs = async () =>
    (await everything(kv)).filter(({ key }) =>
      ["head", "entry", "feed", "partition"].some((kind) => isKind(key, kind))
    );

  await using commit = await stall(kv);
  const before = await logs();
  for (
    const [name, call] of Object.entries({
      ...CALLS_ON_HEADS,
      bulk: (table) => table.commitBulk(plan, [message]),
    })
  ) {
    await assert.rejects(call(table), REFUSAL, `warm: ${name}`);
    await assert.rejects(call(cold.table("held")), REFUSAL, `cold: ${name}`);
  }
  // The reply has begun by then, so the server can only cut it off.
  await assert.rejects(backUp(old), { code: "unavailable" });
  assert.deepEqual(await logs(), before);

  // The feed needs no head, and other partitions and tables are not held.
  assert.deepEqual(await feedOf(table), await feedOf(db.table("held")));
  assert.deepEqual(await countsIn(old, ["first"]), [1]);
  const partial = await table.upsert([...adding(100), ...adding(1, "us")]).catch((error) => error);
  assert.deepEqual([partial.code, partial.details.cause.code], ["partial", "corrupt"]);

  assert.equal((await commit.resume()).ok, true);
  for (const side of [db, old, cold]) assert.deepEqual(await countsIn(side, BOTH), [2]);
  for (const call of Object.values(CALLS_ON_HEADS)) await call(table);
  await backUp(old);
});

test("the release works again once a hold is aborted, on buckets that had no head too", async (site) => {
  const { box, db, kv, old } = site;
  await createTables(db);
  const [written, ...others] = adding(1, "us");
  await db.table("held").upsert(written);
  await using _commit = await stall(kv, (db) => db.atomic().upsert("first", adding(1)).upsert("held", others));
  await assert.rejects(old.table("held").upsert(others), REFUSAL);
  await db.table("held").alter({ retention: "9d" });

  assert.deepEqual([await heldHeads(kv), (await scan(old.table("held"))).length], [[], keysIn().length + 1]);
  await using copy = await startRelease(box, "copy.db");
  await copy.restore(await backUp(old));
  for (const side of [old, copy]) {
    await side.table("held").upsert(others);
    await side.table("held").rescale({ buckets: 3 });
    assert.deepEqual(await side.maintain(), { done: true });
    assert.deepEqual([await countsIn(side, BOTH), (await scan(side.table("held"))).length], [[1], 2 * keysIn().length]);
  }
});

// The release knows nothing of holds, so it does not abort them as this code does when it changes a table.
test("a commit lands whole after the release has altered a table that it holds", async ({ db, kv, old }) => {
  await createTables(db);
  const rows = adding(1).map((row) => ({ ...row, data: Uint8Array.of(row.id) }));
  await using commit = await stall(kv, (db) => addToBoth(db, rows));
  await old.table("held").alter({ dropColumns: ["data"], addColumns: { note: "string?" } });
  assert.equal((await commit.resume()).ok, true);
  const expected = adding(2).map((row) => ({ ...row, note: null }));
  for (const side of [db, old]) {
    assert.deepEqual(await side.table("held").getMany(keysIn()), expected);
    assert.deepEqual(await countsIn(side, BOTH), [2]);
    assert.equal((await changesOf(side.table("held"))).length, 2 * rows.length);
  }
});

test("a commit counts as made before the release dropped a table that it holds", async ({ box, db, kv, old }) => {
  await createTables(db);
  await using commit = await stall(kv);
  const [{ key: [, space] }] = await heldHeads(kv);
  await old.dropTable("held");
  await old.createTable({ name: "held", ...WIDE });
  assert.equal((await commit.resume()).ok, true);
  for (const side of [db, old]) {
    assert.deepEqual([await countsIn(side, ["first"]), await scan(side.table("held"))], [[2], []]);
  }
  assert.equal(await maintainAsRelease(box), "done");
  assert.deepEqual((await everything(kv)).filter(({ key }) => key[1] === space), []);
});

test("the release's drop of a table that the last commit checks stops the commit", async ({ db, kv, old }) => {
  await createTables(db);
  await using commit = await stall(kv);
  await old.dropTable("first");
  await failure("not_found", commit.resume);
  assert.deepEqual([await holdRecords(kv), await countsIn(old, ["held"])], [[], [1]]);
});

test("the release's upkeep sweeps nothing that a held commit has staged", async ({ box, db, kv, old }) => {
  await createTables(db);
  await old.maintain();
  const rows = adding(1).map((row) => ({ ...row, data: crypto.getRandomValues(new Uint8Array(40_000)) }));
  await using commit = await stall(kv, (db) => addToBoth(db, rows));
  const chunks = async () => (await everything(kv)).filter(({ key }) => isKind(key, "chunk")).length;
  const staged = await chunks();
  await maintainAsRelease(box, DAY);
  assert(staged > 100 && await chunks() >= staged);
  assert.equal((await commit.resume()).ok, true);
  assert.equal(await maintainAsRelease(box, 2 * DAY), "done");
  for (const side of [db, old]) {
    for (const name of BOTH) {
      assert.deepEqual(await side.table(name).getMany(keysIn()), rows.map((row) => ({ ...row, n: 2 })));
      assert.deepEqual((await changesOf(side.table(name))).filter(({ after }) => after.data).length, rows.length);
    }
  }
});

test("upkeep aborts an abandoned hold, though the release's upkeep met it first", async ({ box, db, kv, old }) => {
  await createTables(db);
  await using _commit = await stall(kv);
  await maintainAsRelease(box, 5 * MINUTE);
  const host = { ...systemHost, now: () => Date.now() + 5 * MINUTE };
  await using later = await openWith({ kv: box.path("shared.db"), upkeep: false }, { host });
  await later.maintain();
  assert.deepEqual([(await heldHeads(kv)).length, await holdRecords(kv)], [0, []]);
  assert.deepEqual(await countsIn(old, BOTH), [1]);
});

test("an aborted hold leaves nothing that stops the release's upkeep", async ({ box, db, kv }) => {
  await createTables(db);
  await using _commit = await stall(kv);
  await db.table("held").alter({ retention: "9d" });
  assert.equal(await maintainAsRelease(box, 5 * MINUTE), "done");
});
