// What the actors promise their callers: turns, one live bucket for a shard, epochs, and what counts as swept.
import { Swept } from "../../actors/bucket/swept.ts";
import { assert, failure } from "../support/assert.ts";
import { reads, writes } from "./tap.ts";
import { KEYED, MINUTE, noise, range, rows, test, type World } from "./world.ts";

const settled = (promise: Promise<unknown>) => {
  const state = { done: false };
  promise.then(() => state.done = true, () => state.done = true);
  return state;
};

async function aWhile(): Promise<void> {
  for (const _ of range(30)) await new Promise((resolve) => setTimeout(resolve));
}

async function twoTables(world: World) {
  const instance = await world.create(KEYED, { local: false });
  await instance.db.define({ name: "u", ...KEYED });
  const other = await world.open();
  const stored = () => Promise.all(["t", "u"].map((name) => Array.fromAsync(other.db.table(name).scan())));
  return { instance, other, stored };
}

test("an atomic commit has its buckets' turns, so a later write waits until it is settled", async (world) => {
  const { instance, stored } = await twoTables(world);
  const held = instance.tap.hold(writes("head"));
  const commit = instance.db.atomic().upsert("t", rows(2)).upsert("u", rows(3)).commit();
  await held.reached;
  const later = instance.table.upsert(rows(1, 0, "later"));
  const waiting = settled(later);
  await aWhile();
  assert.deepEqual([waiting.done, await stored(), await instance.table.get({ id: 0 })], [false, [[], []], null]);

  held.release();
  assert.deepEqual((await commit).results.map(({ changed }) => changed), [2, 3]);
  await later;
  assert.equal(instance.counters.conflicts, 0);
  assert.deepEqual((await instance.changes()).at(-1)!.before, rows(1)[0]);
});

test("if one bucket of an atomic commit loses a race, neither changes, and it is decided again", async (world) => {
  const { instance, other, stored } = await twoTables(world);
  const held = instance.tap.hold(writes("head"));
  const commit = instance.db.atomic().upsert("t", rows(2)).insert("u", rows(3)).commit();
  await held.reached;
  await other.db.table("u").upsert(rows(1, 2));
  held.release();
  assert.deepEqual(await commit, { ok: false, step: 1, row: 2 });
  assert.deepEqual([await stored(), await instance.scan()], [[[], rows(1, 2)], []]);
  assert.equal((await instance.table.upsert(rows(1))).changed, 1);
});

test("a commit with more checks than a remote KV takes is a bug on a local one too", async (world) => {
  const { store } = (await world.open()).db.engine.context;
  const checks = (count: number, first = 0) => ({
    checks: range(count, first).map((n) => ({ key: [n], versionstamp: null })),
  });
  assert.equal((await store.commit(checks(10))).kind, "landed");
  await failure("internal", async () => await store.commit(checks(11)));
  await failure("internal", async () => await store.commit(checks(6), checks(5, 6)));
});

test("reads wait neither for a bucket's commit nor for its manifest", async (world) => {
  const instance = await world.create(KEYED, { local: false });
  const other = await world.open();
  for (const [id, kind] of ["head", "manifest"].entries()) {
    await instance.table.upsert(rows(1, -1));
    const held = instance.tap.hold(writes(kind));
    const stuck = kind === "head" ? instance.table.upsert(rows(1, -1)) : instance.table.maintain();
    await held.reached;
    await other.table.upsert(rows(1, id));
    assert.deepEqual(await instance.table.get({ id }), rows(1, id)[0]);
    assert.deepEqual((await instance.scan()).at(-1), rows(1, id)[0]);
    held.release();
    await stuck;
  }
});

test("a bucket that is flushing is not evicted, and one that has been takes no message", async (world) => {
  const instance = await world.create(KEYED, { local: false, bucketsBytes: 20_000 });
  await instance.db.define({ name: "crowd", ...KEYED, buckets: 64 });
  const crowdOut = () => instance.db.table("crowd").upsert(rows(500));
  await instance.table.upsert(rows(3));
  const bucket = await instance.bucket();
  const held = instance.tap.hold(writes("chunk"));
  const flushing = bucket.actor.flush(true);
  const { actor } = bucket;
  await held.reached;
  await crowdOut();
  assert(instance.counters.evictions > 50);
  assert.equal((await instance.bucket()).actor, actor);

  held.release();
  await flushing;
  await crowdOut();
  assert.notEqual(bucket.actor, actor);
  await failure("internal", () => actor.manifest());
  assert.deepEqual(await instance.scan(), rows(3));
});

for (const buckets of [1, 4]) {
  test(`with no upkeep, a writer flushes buffers that outgrow memory (buckets: ${buckets}), and seldom replays them`, async (world) => {
    const instance = await world.create({ ...KEYED, buckets }, { bucketsBytes: 1 << 20 });
    const written = range(60).map((nth) => rows(200, 200 * nth, "x".repeat(200)));
    for (const some of written) await instance.table.upsert(some);
    assert(instance.counters.evictions < 20, `${instance.counters.evictions} evictions`);
    assert.deepEqual(await instance.table.aggregate({ select: { rows: "count()" } }), [{ rows: 12_000n }]);
  });
}

test("with no upkeep, idle buckets do not make a busy one flush", async (world) => {
  const instance = await world.create(KEYED, { bucketsBytes: 2 << 20 });
  await instance.db.define({ name: "idle", ...KEYED, buckets: 32 });
  await instance.db.table("idle").upsert(rows(4000, 0, "x".repeat(200)));
  for (const nth of range(20)) await instance.table.upsert(rows(100, 100 * nth, "x".repeat(200)));
  assert(instance.db.engine.router.residents.isCrowding((await instance.bucket()).actor));
  assert.equal(instance.counters.flushes, 0);
});

test("a flush whose epoch is taken gives way, and does not claim it back", async (world) => {
  const first = await world.create(KEYED);
  await first.table.upsert(rows(3));
  const held = first.tap.hold(writes("chunk"));
  const flushing = (await first.bucket()).actor.flush(false);
  await held.reached;
  world.host.advance(MINUTE);
  const second = await world.open();
  const secondHeld = second.tap.hold(writes("chunk"));
  const maintaining = second.table.maintain();
  await secondHeld.reached;

  held.release();
  assert.equal(await flushing, false);
  secondHeld.release();
  await maintaining;
  assert.deepEqual([first.counters.flushes, second.counters.flushes], [0, 1]);
  assert.equal((await (await first.bucket()).actor.manifest()).epoch, 2);
});

for (const winner of ["publishes", "dies"]) {
  test(`an urgent flush that is fenced waits until the winner ${winner}`, async (world) => {
    const [first, second] = [await world.create(KEYED), await world.open()];
    await first.table.upsert(rows(3));
    const holds = [first, second].map(({ tap }) => tap.hold(writes("chunk")));
    const firstDone = first.table.maintain();
    await holds[0].reached;
    const secondDone = second.table.maintain();
    await holds[1].reached;
    holds[0].release();
    const waiting = settled(firstDone);
    await aWhile();
    assert.deepEqual([waiting.done, (await (await first.bucket()).actor.manifest()).epoch], [false, 2]);

    if (winner === "dies") world.host.advance(600);
    else holds[1].release();
    assert.deepEqual(await firstDone, { done: true });
    holds[1].release();
    assert.deepEqual(await secondDone, { done: true });
    assert.deepEqual([first.counters.flushes, second.counters.flushes], winner === "dies" ? [1, 0] : [0, 1]);
  });
}

test("merges finish although another instance flushes during every one", async (world) => {
  const [merger, flusher] = [await world.create(KEYED), await world.open()];
  const flushOnce = async (round: number) => {
    await flusher.table.upsert(rows(50, round * 50));
    await (await flusher.bucket()).actor.flush(true);
  };
  for (let round = 0; round < 24; round += 4) {
    for (const step of range(3)) await flushOnce(round + step);
    if (round === 0) await flushOnce(100);
    const held = merger.tap.hold(reads("chunk"));
    const maintaining = merger.table.maintain({ budgetMs: 0 });
    await Promise.race([held.reached, maintaining]);
    await flushOnce(round + 3);
    held.release();
    await maintaining;
  }
  const { rows: runs } = await (await merger.bucket()).actor.manifest();
  assert(
    merger.counters.compactions >= 6 && runs.length <= 8,
    `${merger.counters.compactions} merges, ${runs.length} runs`,
  );
});

for (const fate of ["dropped", "rescaled", "damaged"]) {
  test(`what is missing from a bucket that was ${fate} is ${fate === "damaged" ? "corrupt" : "swept"}`, async (world) => {
    const writer = await world.create(KEYED);
    await writer.table.upsert(rows(100));
    await writer.table.maintain();
    const bucket = await (await world.open()).bucket();
    const head = await bucket.readHead();
    const [run] = (await bucket.actor.manifest()).rows;
    if (fate === "damaged") {
      for (const key of bucket.blobs.keysOf(run)) await world.kv.delete(key);
    } else {
      await (fate === "dropped" ? writer.db.dropTable("t") : writer.table.rescale({ buckets: 2 }));
      await world.age(writer);
    }
    const error = await bucket.actor.lookup(head, "rows", ["any key"]).catch((error) => error);
    assert.deepEqual(
      [error instanceof Swept, error.code],
      fate === "damaged" ? [false, "corrupt"] : [true, "cursor_expired"],
    );
  });
}

test("a lookup that is overtaken by the sweep of its layout goes again, on the new one", async (world) => {
  const writer = await world.create(KEYED);
  await writer.table.upsert(range(20).map((id) => ({ id, text: noise(100) })));
  await writer.table.maintain();
  const reader = await world.open();
  const held = reader.tap.hold(reads("manifest"));
  const found = reader.table.get({ id: 7 });
  await held.reached;
  await writer.table.rescale({ buckets: 2 });
  await world.age(writer);
  held.release();
  assert.deepEqual(await found, await writer.table.get({ id: 7 }));
  assert.notEqual(await found, null);
});

test("the router forgets a name with no table, once the writes to it have ended", async (world) => {
  const { db } = await world.open();
  const absent = db.table("absent");
  await failure("not_found", () => absent.describe());
  assert.deepEqual(db.engine.router.known, []);
  await Promise.all(range(3).map((id) => failure("not_found", () => absent.append({ id }))));
  assert.deepEqual(db.engine.router.known, []);
});
