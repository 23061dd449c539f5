// An atomic commit takes a partition that does not exist for empty, and makes it only to store something there.
import { assert, failure } from "../support/assert.ts";
import { appends, COUNTERS, everywhere } from "./atomic_support.ts";
import { reads } from "./tap.ts";
import { range, test, type World } from "./world.ts";

const BY_ID = { ...COUNTERS, partitionBy: ["id"] };

async function setUp(world: World, buckets: number) {
  const instance = await world.create(BY_ID, { local: false });
  await instance.db.define({ name: "u", ...COUNTERS, buckets });
  return { instance, other: await world.open() };
}

for (const [how, buckets] of [["in one commit", 1], ["under a hold", 32]] as const) {
  test(`a row that appears in a new partition fails a check of its absence, ${how}`, async (world) => {
    const { instance, other } = await setUp(world, buckets);
    const held = instance.tap.hold(appends);
    const commit = instance.db.atomic().check("t", { id: 1 }, null).upsert("u", everywhere()).commit();
    await held.reached;
    await other.table.upsert({ id: 1, n: 1 });
    held.release();
    assert.deepEqual(await commit, { ok: false, step: 0, row: 0 });
    assert.equal((await other.db.table("u").stats()).rows, 0);
  });
}

test("a commit that is refused by a partition's absence is decided again if it has been made", async (world) => {
  const { instance, other } = await setUp(world, 1);
  let lookups = 0;
  const held = instance.tap.hold((call) => reads("partition")(call) && ++lookups === 2);
  const commit = instance.db.atomic().patch("t", { id: 1, n: 1 }, { if: {} }).commit();
  await held.reached;
  await other.table.upsert({ id: 1, n: 1 });
  held.release();
  assert((await commit).ok);
  assert.equal((await other.table.get({ id: 1 })).n, 2);
});

test("a check of absence gets through although other partitions keep being made", async (world) => {
  const { instance, other } = await setUp(world, 1);
  let held = instance.tap.hold(appends);
  const commit = instance.db.atomic().check("t", { id: -1 }, null).upsert("u", { id: 0, n: 1 }).commit();
  let rivals = 0;
  while (await Promise.race([held.reached, commit]) === undefined) {
    await other.table.upsert({ id: rivals++, n: 1 });
    assert(rivals < 10);
    const last = held;
    held = instance.tap.hold(appends);
    last.release();
  }
  assert((await commit).ok && rivals > 1);
});

test("checks of absent partitions in 15 tables hold on a KV that takes ten checks", async (world) => {
  const { instance: { db } } = await setUp(world, 1);
  const atomic = db.atomic();
  for (const nth of range(15)) {
    await db.define({ name: `t${nth}`, ...BY_ID });
    atomic.check(`t${nth}`, { id: 1 }, null);
  }
  assert((await atomic.commit()).ok);
  assert.equal((await atomic.patch("u", { id: 0, n: 1 }, { if: { n: 1 } }).commit()).ok, false);
  assert.deepEqual(await db.table("t0").partitions(), []);
  await db.table("u").upsert({ id: 0, n: 1 });
  assert((await atomic.commit()).ok);
});

test("a commit that only checks is not sent back by other partitions being made, and makes none", async (world) => {
  const { instance, other } = await setUp(world, 1);
  const held = instance.tap.hold(reads("partition"));
  const calls = await instance.tap.during(async () => {
    const commit = instance.db.atomic().check("t", { id: -1 }, null).commit();
    await held.reached;
    await other.table.upsert({ id: 1, n: 1 });
    held.release();
    assert((await commit).ok);
  });
  assert.deepEqual([calls.length, (await other.table.partitions()).length], [4, 1]);
});

test("a commit to too many buckets of new partitions is refused before any is made", async (world) => {
  const definition = { ...COUNTERS, partitionBy: ["truncate(250, id)"], buckets: 40 };
  const { db, table } = await world.create(definition);
  await failure("too_large", () => db.atomic().upsert("t", everywhere()).commit());
  assert.deepEqual(await table.partitions(), []);
});

test("64 partitions with values near their limit are one commit, or too many for its feed key", async (world) => {
  const { db } = await world.create({ columns: { name: "string" }, partitionBy: ["name"] });
  const named = (length: number) => range(64).map((nth) => ({ name: String(nth).padEnd(length, "x") }));
  assert((await db.atomic().append("t", named(450)).commit()).ok);
  await failure("too_large", () => db.atomic().append("t", named(512)).commit());
  assert.equal((await Array.fromAsync(db.table("t").scan())).length, 64);
});

test("a check of absence gets through beside commits that write, while other partitions keep being made", async (world) => {
  const { instance: { db, tap }, other } = await setUp(world, 1);
  const commit = (step) => db.commitSteps([{ table: "u", op: "check", rows: { id: -1 }, if: null }, step], {});
  let isChecked = false;
  const keepWriting = async () => {
    while (!isChecked) await commit({ table: "u", op: "upsert", rows: { id: 0, n: 1 } });
  };
  let held = tap.hold(appends);
  const writers = [keepWriting(), keepWriting()];
  const check = commit({ table: "t", op: "check", rows: { id: -1 }, if: null }).finally(() => isChecked = true);
  let rivals = 0;
  for (; rivals < 40 && await Promise.race([held.reached, check]) === undefined; rivals++) {
    await other.table.upsert({ id: rivals, n: 1 });
    const last = held;
    held = tap.hold(appends);
    last.release();
  }
  held.release();
  await Promise.all([check, ...writers]);
  assert(rivals < 40, "it waited for as long as partitions were made");
  assert.equal((await other.table.partitions()).length, rivals);
});
