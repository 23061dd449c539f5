// A backup holds all of an atomic commit or none of it.
import { decodeHead } from "../../actors/wal/head.ts";
import { isKind, reads, writes } from "../engine/tap.ts";
import { range, test, type World } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";
import {
  backUpAmid,
  balances,
  checkAllResume,
  createAccounts,
  jobRows,
  startImports,
  stepAll,
  testLiveTransfers,
  total,
  transfer,
} from "./bank.ts";
import { backUp, backUpAround, EVENTS, restored, USAGE } from "./support.ts";

const PAIR = ["a", "b"];
const EIGHT = range(8).map((at) => `t${at}`);

/**
 * Runs `meanwhile` between the moments of the first two tables that a backup reads, and restores the backup. Rollups are
 * read first, and other tables from the last name to the first.
 */
async function restoredAfterRace(world: World, meanwhile: () => Promise<unknown>) {
  const { db, tap } = await world.open();
  let moments = 0;
  const second = tap.hold((call) => reads("feed")(call) && ++moments === 2);
  const backup = backUp(db);
  await second.reached;
  await meanwhile();
  second.release();
  return await restored(await backup);
}

async function createRollup(db): Promise<void> {
  await db.createTable(EVENTS);
  await db.createTable(USAGE);
  await db.maintain();
}

/** Each event has a user of its own. One more is added, which a batch with a number that was used would skip. */
async function checkRollup(copy): Promise<void> {
  await copy.table("events").append({ id: 0, user: 1_000_000 });
  await copy.maintain();
  const events = await scan(copy.table("events"));
  assert.deepEqual(await jobRows(copy.table("usage")), events.map(({ user }) => ({ id: user, n: 1 })));
}

test("a commit between two tables' moments is in both, and a later one in neither", async (world) => {
  const { db } = await world.open();
  await createAccounts(db, PAIR);
  const { copy } = await restoredAfterRace(world, () => transfer(db, PAIR));
  assert.deepEqual(await balances(copy, PAIR), [-1, 1]);
  const later = await restored(await backUpAround(db, () => transfer(db, PAIR)));
  assert.deepEqual(await balances(later.copy, PAIR), [-1, 1]);
});

test("a row that a commit checked in one table is there with what it wrote in another", async (world) => {
  const { db } = await world.open();
  await createAccounts(db, PAIR);
  const { copy } = await restoredAfterRace(world, async () => {
    await db.table("b").upsert({ id: 7, n: 1 });
    assert((await db.atomic().check("b", { id: 7 }, {}).insert("a", { id: 7, n: 1 }).commit()).ok);
  });
  assert.deepEqual([await scan(copy.table("a")), await scan(copy.table("b"))], [[{ id: 7, n: 1 }], [{ id: 7, n: 1 }]]);
});

test("a table that is rescaled, altered and loaded before such a commit is copied with all that", async (world) => {
  const { db } = await world.open();
  await createAccounts(db, PAIR);
  const load = (db) => db.table("b").load([{ id: 1, n: 1 }], { idempotencyKey: "load" });
  const { copy } = await restoredAfterRace(world, async () => {
    await db.table("b").rescale({ buckets: 3 });
    await db.table("b").alter({ addColumns: { note: "string?" } });
    await load(db);
    await transfer(db, PAIR);
  });
  assert.deepEqual(await balances(copy, PAIR), [-1, 1]);
  assert.equal((await load(copy)).duplicate, true);
  assert.deepEqual(await jobRows(copy.table("b")), [{ id: 1, n: 1, note: null }]);
});

test("an import that goes on, and one that ends, before such a commit have records that fit", async (world) => {
  const { db } = await world.open();
  await createAccounts(db, PAIR);
  const imports = await startImports(db, ["b", "b"]);
  const { copy } = await restoredAfterRace(world, async () => {
    for (const _ of range(3)) await stepAll(imports);
    await imports[0].finish();
    await transfer(db, PAIR);
  });
  assert.deepEqual(await balances(copy, PAIR), [-1, 1]);
  await checkAllResume(imports, copy);
});

Deno.test("a commit to a rollup's own table is whole at any step, and the rollup is not ahead of its source", async () => {
  const site = new Site();
  const db = await site.open();
  await createAccounts(db, ["a"]);
  await createRollup(db);
  const { calls } = await backUpAmid(site, () => {});
  // The first calls come before any moment.
  for (let at = 16; at < calls; at += 3) {
    const { backup } = await backUpAmid(site, async (call) => {
      if (call !== at) return;
      await db.table("events").append({ id: 0, user: at });
      await db.table("usage").maintain();
      await transfer(db, ["a", "usage"]);
    });
    const { copy } = await restored(backup);
    assert.equal(await total(copy, ["a", "usage"]), 0);
    await checkRollup(copy);
  }
});

Deno.test("a backup finishes though commits, rollups and imports move on between any two of its calls", async () => {
  const site = new Site();
  const db = await site.open();
  await createAccounts(db, PAIR);
  await createRollup(db);
  const imports = await startImports(db, PAIR);
  const names = [...PAIR, "usage"];
  const { backup } = await backUpAmid(site, async (call) => {
    await db.table("events").append({ id: 0, user: call });
    await db.table("usage").maintain({ budgetMs: 0 });
    await stepAll(imports);
    await transfer(db, names);
  });
  const { copy } = await restored(backup);
  assert.equal(await total(copy, names), 0);
  await checkRollup(copy);
  await checkAllResume(imports, copy);
});

test("a table that is made meanwhile is left out, unless it has part of a commit that is in", async (world) => {
  const { db } = await world.open();
  await createAccounts(db, PAIR);
  const apart = await restoredAfterRace(world, async () => {
    await createAccounts(db, ["plain"]);
    await db.table("plain").upsert({ id: 0, n: 1 });
    await db.table("a").upsert({ id: 0, n: 1 });
  });
  assert.deepEqual(await apart.copy.listTables(), PAIR);
  const tied = await restoredAfterRace(world, async () => {
    await createAccounts(db, ["new"]);
    await transfer(db, ["a", "new"]);
  });
  assert.deepEqual(await balances(tied.copy, ["a", "new"]), [-1, 1]);
});

test("a table that is dropped and made again after its moment is copied as the new one", async (world) => {
  const { db } = await world.open();
  await createAccounts(db, PAIR);
  const { copy } = await restoredAfterRace(world, async () => {
    await db.dropTable("b");
    await createAccounts(db, ["b"]);
    await transfer(db, PAIR);
  });
  assert.deepEqual(await balances(copy, PAIR), [-1, 1]);
});

test("a table that is made, paid, emptied and dropped meanwhile takes nothing with it", async (world) => {
  const [{ db }, far] = [await world.open(), await world.open()];
  await createAccounts(db, ["a"]);
  const before = far.tap.hold(reads("feed"));
  const backup = backUp(far.db);
  await before.reached;
  await createAccounts(db, ["brief"]);
  await transfer(db, ["a", "brief"]);
  const after = far.tap.hold(reads("job"));
  before.release();
  await after.reached;
  await transfer(db, ["brief", "a"]);
  await db.dropTable("brief");
  after.release();
  assert.deepEqual(await balances((await restored(await backup)).copy, ["a"]), [0]);
});

test("the versionstamps that a restored table came with play no part in the cut", async (world) => {
  const origin = await new Site().open();
  await createAccounts(origin, [...PAIR, "idle"]);
  for (const _ of range(50)) await transfer(origin, [...PAIR, "idle"]);
  const { db } = await world.open();
  await db.restore(await backUp(origin));
  await createAccounts(db, ["native"]);
  const far = await world.open();
  const { space } = (await db.engine.router.table("a").actor.refresh()).keys;
  const last = far.tap.hold((call) => reads("feed")(call) && call.keys[0][1] === space);
  const backup = backUpAround(far.db, () => transfer(db, ["native", "b"]));
  await last.reached;
  await transfer(db, [...PAIR, "native"]);
  last.release();
  const { copy } = await restored(await backup);
  assert.deepEqual(await balances(copy, [...PAIR, "idle", "native"]), [-102, 51, 50, 1]);
});

testLiveTransfers(PAIR);

test("a stalled hold is not copied, and holds up neither the backup nor the copy's writers", async (world) => {
  const [stalled, { db }] = [await world.open({ local: false }), await world.open({ local: false })];
  const names = EIGHT;
  await createAccounts(db, names);
  // The last two have no entry yet, so they have a head only while it is held.
  await transfer(db, names.slice(0, 6));
  const lastCommit = stalled.tap.hold(writes("entry"));
  const committed = transfer(stalled.db, names);
  await lastCommit.reached;
  assert((await world.stored("head")).some(({ value }) => decodeHead(value).heldBy));
  const { site, copy } = await restored(await backUp(db));
  lastCommit.release();
  await committed;
  const isOfHold = ({ key, value }) => key[1] === "hold" || (isKind(key, "head") && decodeHead(value).heldBy);
  assert.deepEqual([site.data.all().filter(isOfHold), site.keys("trash")], [[], []]);
  await transfer(copy, names);
  assert.deepEqual(await balances(copy, names), [-12, 2, 2, 2, 2, 2, 1, 1]);
});

Deno.test("keys of atomic commits and conditional writes give their first outcomes in the copy", async () => {
  const db = await new Site().open();
  await createAccounts(db, PAIR, { buckets: 2 });
  await db.table("b").upsert({ id: 1, n: 5 });
  const calls = (db, round) => [
    () =>
      db.atomic()
        .upsert(db.table("a"), range(4).map((id) => ({ id, n: 1 })), { returning: true })
        .upsert(db.table("b"), { id: 2, n: 1 }, { if: { n: { lt: 2 } }, returning: true })
        .commit({ idempotencyKey: `commit ${round}` }),
    () =>
      db.table("b").upsert({ id: 1, n: 1 }, { if: { n: { lt: 5 } }, returning: true, idempotencyKey: `if ${round}` }),
  ];
  const firsts = [];
  for (const round of ["flushed", "logged"]) {
    if (round === "logged") await db.maintain();
    for (const call of calls(db, round)) firsts.push(await call());
  }
  const { copy } = await restored(await backUp(db));
  await copy.table("b").upsert({ id: 1, n: -5 });
  const told = (result) => (result.results ?? [result]).map(({ unchanged, returned }) => ({ unchanged, returned }));
  for (const [at, call] of [...calls(copy, "flushed"), ...calls(copy, "logged")].entries()) {
    const repeat = await call();
    assert.equal(repeat.duplicate, true);
    assert.deepEqual(told(repeat), told(firsts[at]));
  }
  assert.deepEqual(await scan(copy.table("a")), await scan(db.table("a")));
  assert.deepEqual(await scan(copy.table("b")), [{ id: 1, n: 0 }, { id: 2, n: 2 }]);
});

Deno.test("with no commit across tables, busy writers cost the cut a few reads a table at most", async () => {
  const site = new Site();
  const db = await site.open();
  await createAccounts(db, EIGHT.slice(0, 4));
  const idle = await backUpAmid(site, () => {});
  const busy = await backUpAmid(site, (call) => db.table(EIGHT[call % 4]).upsert({ id: 0, n: 1 }));
  assert(busy.calls <= idle.calls + 4 * 5);
});
