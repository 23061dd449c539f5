// What conditions and atomic commits cost in calls to KV, and which commits share one.
import { assert, failure } from "../support/assert.ts";
import { addToBoth, appends, COUNTERS, counts, everywhere, kinds, twoTables } from "./atomic_support.ts";
import { waves } from "./tap.ts";
import { range, test } from "./world.ts";

const transfer = ({ db }, id, options = {}, amount = 1) =>
  db.atomic().patch("t", { id, n: -amount }, { if: { n: { gte: amount } } }).upsert("u", { id, n: amount })
    .commit(options);

for (const local of [true, false]) {
  const where = local ? "a file" : "a remote KV";

  test(`a warm conditional write is one commit on ${where}, and 64 of them share it`, async (world) => {
    const { table, tap } = await twoTables(world, 1, { local });
    const take = (options = {}) =>
      table.upsert({ id: 0, n: 1 }, { if: { n: { lt: 50 } }, returning: true, ...options });
    assert.deepEqual(kinds(await tap.during(take)), ["commit"]);
    assert.deepEqual(kinds(await tap.during(() => take({ idempotencyKey: "k" }))), ["commit"]);
    assert.deepEqual(kinds(await tap.during(() => Promise.all(range(64).map(() => take())))), ["commit"]);
    const refused = await tap.during(take);
    assert.deepEqual([kinds(refused).includes("commit"), waves(refused)], [false, 1]);
    assert.equal((await table.get({ id: 0 })).n, 50);
  });

  test(`a warm atomic commit is one commit on ${where}, and a refused one is one read`, async (world) => {
    const instance = await twoTables(world, 4, { local });
    const { tap } = instance;
    assert.deepEqual(kinds(await tap.during(() => transfer(instance, 0))), ["commit"]);
    assert.deepEqual(kinds(await tap.during(() => transfer(instance, 1, { idempotencyKey: "k" }))), ["commit"]);
    assert.deepEqual(kinds(await tap.during(() => transfer(instance, 0))), ["getMany"]);
    assert.deepEqual(kinds(await tap.during(() => addToBoth(instance))), ["commit"]);
  });

  test(`64 callers of transfers share each commit on ${where}, and each has its own answer`, async (world) => {
    const instance = await twoTables(world, 2, { local });
    const answers: boolean[][] = range(64).map(() => []);
    const caller = async (id: number) => {
      for (const _ of range(3)) answers[id].push((await transfer(instance, id, {}, id % 2)).ok);
    };
    const calls = await instance.tap.during(() => Promise.all(range(64).map(caller)));
    assert.deepEqual(kinds(calls).filter((kind) => kind === "commit").length, 3);
    assert.deepEqual(answers, range(64).map((id) => [true, id % 2 === 0, id % 2 === 0]));
  });
}

test("a commit to 64 buckets is one commit on a file, and three round trips on a remote KV", async (world) => {
  const remote = await twoTables(world, 32);
  const calls = await remote.tap.during(() => addToBoth(remote));
  assert.deepEqual([waves(calls), kinds(calls)], [3, range(8).map(() => "commit")]);
  const local = await world.open();
  await addToBoth(local);
  assert.deepEqual(kinds(await local.tap.during(() => addToBoth(local))), ["commit"]);
  assert.deepEqual(await counts(remote), [4]);
});

test("commits with no bucket in common share a commit only while it needs no hold", async (world) => {
  const instance = await twoTables(world, 32);
  const ids = [];
  for (const id of range(500)) {
    const before = (await instance.table.stats()).buckets.map(({ changes }) => changes);
    await instance.table.upsert({ id, n: 1 });
    const bucket = (await instance.table.stats()).buckets.findIndex(({ changes }, at) => changes > before[at]);
    ids[bucket] ??= id;
    if (ids.filter((id) => id !== undefined).length === 8) break;
  }
  const calls = await instance.tap.during(() => Promise.all(ids.flat().map((id) => transfer(instance, id))));
  const commits = calls.filter(({ type }) => type === "commit");
  assert.deepEqual([commits.length, commits.every(appends), waves(commits)], [2, true, 1]);
});

test("a commit that waits for KV holds up only those that share a bucket with it", async (world) => {
  const instance = await twoTables(world, 1);
  await instance.db.define({ name: "v", ...COUNTERS });
  const held = instance.tap.hold(appends);
  const order = [];
  const add = (names: string[]) =>
    names.reduce((atomic, name) => atomic.upsert(name, { id: 0, n: 1 }), instance.db.atomic()).commit()
      .then(() => order.push(names.join("")));
  const first = add(["t"]);
  await held.reached;
  await add(["v"]);
  // The second could start, but it would pass the first of these.
  const later = [add(["t", "u"]), add(["u"])];
  await add(["v"]);
  held.release();
  await Promise.all([first, ...later]);
  assert.deepEqual(order, ["v", "v", "t", "tu", "u"]);
});

test("a commit that cannot be read for fails alone, and not its group", async (world) => {
  const writer = await twoTables(world, 1);
  await writer.db.table("u").maintain();
  const state = await writer.db.engine.router.table("u").actor.state();
  for (const { key } of await world.stored("entry")) if (key[1] === state.keys.space) await world.kv.delete(key);
  for (const { key } of await world.stored("manifest")) if (key[1] === state.keys.space) await world.kv.delete(key);
  const cold = await world.open();
  await Promise.all([cold.table.describe(), cold.db.table("u").describe(), cold.bucket()]);
  await failure("corrupt", () => transfer(cold, 0));
  const [damaged, sound] = await Promise.allSettled([
    transfer(cold, 0),
    cold.db.atomic().upsert("t", everywhere()).commit(),
  ]);
  assert.deepEqual([damaged.reason.code, sound.value.ok], ["corrupt", true]);
  assert.equal((await cold.table.get({ id: 0 })).n, 2);
});

test("a lookup that may be stale sees its own instance's atomic commit", async (world) => {
  const instance = await twoTables(world, 32);
  const read = () =>
    Promise.all(["t", "u"].map((name) => instance.db.table(name).getMany(everywhere(), { staleMs: 1e6 })));
  await read();
  await addToBoth(instance);
  assert.deepEqual((await read()).flat().filter(({ n }) => n !== 2), []);
});

test("closing waits for an atomic commit, and one that was aborted beforehand stores nothing", async (world) => {
  const instance = await twoTables(world, 1);
  await assert.rejects(addToBoth(instance, { signal: AbortSignal.abort(new Error("stop")) }), /stop/);
  const commit = addToBoth(instance);
  await instance.db.close();
  assert.deepEqual(await counts(await world.open()), [2]);
  assert((await commit).ok);
  await failure("invalid", () => addToBoth(instance));
});

test("a row that many steps name counts once towards what a commit may read", async (world) => {
  const instance = await world.create(COUNTERS);
  await instance.table.upsert({ id: 0, n: 1, text: "x".repeat(1_000_000) });
  await (await instance.bucket()).actor.flush(true);
  const atomic = range(100).reduce((atomic) => atomic.check("t", { id: 0 }, { n: 1 }), instance.db.atomic());
  assert((await atomic.commit()).ok);
});

test("a commit's size counts the values that are sent, and not the columns that a patch leaves out", async (world) => {
  const columns = Object.fromEntries(range(500).map((nth) => [`c${nth}`, "decimal(38,0)?"]));
  const { db } = await world.create({ ...COUNTERS, columns: { ...COUNTERS.columns, ...columns } });
  assert((await db.atomic().patch("t", everywhere(1, 600)).commit()).ok);
});

test("marks that hold returned rows end a batch, as changes do", async (world) => {
  const { table, counters } = await world.create(COUNTERS);
  await table.upsert({ id: 0, n: 1, text: "x".repeat(3_000_000) });
  const before = counters.batchesCommitted;
  const ask = (nth) => table.patch({ id: 0, n: 1 }, { if: { n: 0 }, returning: true, idempotencyKey: `k${nth}` });
  await Promise.all(range(8).map(ask));
  assert.equal(counters.batchesCommitted - before, 2);
});

test("a commit is refused for long lists in its conditions, or for a signal that is none", async (world) => {
  const { db, table } = await world.create(COUNTERS);
  const listed = { n: { in: range(5000) } };
  const atomic = range(100).reduce((atomic, id) => atomic.upsert("t", { id, n: 1 }, { if: listed }), db.atomic());
  await failure("too_large", () => atomic.commit());
  await failure("invalid", () => db.atomic().upsert("t", everywhere()).commit({ signal: new AbortController() }));
  assert.equal((await table.stats()).rows, 0);
});

test("commits flush buckets whose buffers pass the budget together, though upkeep does not run", async (world) => {
  const { db, table } = await world.create({ ...COUNTERS, buckets: 16 }, { bucketsBytes: 300_000 });
  const large = everywhere(1, 100).map((row) => ({ ...row, text: "x".repeat(1000) }));
  for (const _ of range(12)) await db.atomic().upsert("t", large).commit();
  const cold = await world.open();
  assert.deepEqual((await cold.scan()).map(({ n }) => n), large.map(() => 12));
  const { bytes } = cold.db.engine.router.residents;
  assert(bytes < 500_000, `a new instance replays ${bytes} bytes`);
  assert.equal((await table.stats()).rows, 100);
});
