// On a remote KV, ticks and the cron leave a trickle of writes for later, and nothing else.
import {
  DAY,
  HOUR,
  type Instance,
  KEYED,
  LOG,
  MINUTE,
  noise,
  range,
  rows,
  test,
  until,
  type World,
} from "../engine/world.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { assert } from "../support/assert.ts";
import { backlogOf } from "./distant.ts";

const REMOTE = { local: false };

/** Each minute, writes and then runs the cron on a cold instance. Returns the minutes in which that flushed. */
async function minutes(world: World, count: number, write?: (minute: number) => unknown, settings = {}) {
  const flushed: number[] = [];
  for (const minute of range(count, 1)) {
    await write?.(minute);
    world.host.advance(MINUTE);
    const { db, counters } = await world.open({ ...REMOTE, ...settings });
    assert.deepEqual(await db.runCron(), { done: true });
    assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
    if (counters.flushes > 0) flushed.push(minute);
  }
  return flushed;
}

/** A table that has had its first roll call, and has no note or alarm. */
async function idle(world: World, definition, settings = {}): Promise<Instance> {
  const instance = await world.create({ buckets: 1, ...definition }, { ...REMOTE, ...settings });
  for (const _ of range(3)) {
    await instance.db.maintain();
    world.host.advance(HOUR);
  }
  return instance;
}

for (const [name, every] of [["steady", 1], ["sparse", 7]] as const) {
  test(`a ${name} trickle is flushed about every half hour`, async (world) => {
    const { table } = await idle(world, KEYED);
    const flushed = await minutes(world, 75, (minute) => (minute - 1) % every === 0 && table.upsert(rows(1, minute)));
    assert(flushed.length === 2 && flushed[0] === 30 && flushed[1] >= 60, `it was flushed in minutes ${flushed}`);
  });
}

test("a pass that leaves a trickle takes five reads and no commit", async (world) => {
  const { db, table, tap } = await idle(world, KEYED);
  await minutes(world, 5, (minute) => table.upsert(rows(1, minute)));
  const calls = await tap.during(() => db.runCron());
  assert.deepEqual([calls.length, calls.filter(({ type }) => type === "commit")], [5, []]);
});

test("a tick leaves a trickle too", async (world) => {
  const { table, counters } = await idle(world, KEYED);
  const ticking = await world.open({ ...REMOTE, upkeep: true });
  await table.upsert(rows(1));
  for (const minute of range(30, 1)) {
    world.host.advance(MINUTE);
    await until(() => ticking.db.engine.context.store.usage.reads >= 2 * minute);
    await new Promise((resolve) => setTimeout(resolve, 20));
    if (minute < 30) assert.equal(counters.flushes + ticking.counters.flushes, 0);
  }
  await until(() => ticking.counters.flushes === 1);
});

const BUSY = {
  "many commits": async ({ table }) => {
    for (const id of range(128)) await table.upsert(rows(1, id));
  },
  "many bytes": ({ table }) => table.upsert(range(30).map((id) => ({ id, text: noise(10_000) }))),
};

for (const [name, write] of Object.entries(BUSY)) {
  test(`a trickle that turns into ${name} is flushed by the next pass`, async (world) => {
    const instance = await idle(world, KEYED);
    assert.deepEqual(await minutes(world, 3, (minute) => instance.table.upsert(rows(1, minute))), []);
    assert.deepEqual(await minutes(world, 2, () => write(instance)), [1, 2]);
  });
}

test("on a file, nothing is left for later", async (world) => {
  const { table } = await idle(world, KEYED);
  assert.deepEqual(await minutes(world, 2, (minute) => table.upsert(rows(1, minute)), { local: true }), [1, 2]);
});

test("maintain() flushes and trims what the cron has left", async (world) => {
  const { db, table, counters } = await idle(world, { ...LOG, retention: "10h" });
  await table.append(rows(3));
  assert.deepEqual(await minutes(world, 5), []);
  await db.maintain();
  assert.equal(counters.flushes, 1);
  world.host.advance(10 * HOUR - 10 * MINUTE);
  await db.maintain();
  await minutes(world, 7);
  assert.equal((await table.stats()).rows, 3);
  await db.maintain();
  assert.equal((await table.stats()).rows, 0);
});

for (const [retention, ms, lateMinutes] of [["30m", 30 * MINUTE, 1], ["8h", 8 * HOUR, 11], ["1d", DAY, 31]] as const) {
  test(`a few rows outstay a retention of ${retention} by at most ${lateMinutes} min`, async (world) => {
    const { db, table } = await idle(world, { ...LOG, retention });
    await table.append(rows(3));
    world.host.advance(ms - 5 * MINUTE);
    await db.maintain();
    await minutes(world, 5 + lateMinutes);
    assert.equal((await table.stats()).rows, 0);
  });
}

test("many rows are trimmed as soon as they expire", async (world) => {
  const { db, table } = await idle(world, { ...LOG, retention: "1d" });
  for (const id of range(128)) await table.append(rows(1, id));
  world.host.advance(DAY - MINUTE);
  await db.maintain();
  await minutes(world, 2);
  assert.equal((await table.stats()).rows, 0);
});

test("the rollup and the lake of a trickle do not wait", async (world) => {
  const lake = new MemoryStore();
  const { db, table } = await idle(world, { ...LOG, lake: { freshness: "1m" } }, { lake });
  const rollup = { from: "t", select: { id: "id" } };
  const copy = await db.createTable({ name: "copy", columns: { id: "int32" }, primaryKey: ["id"], rollup });
  await minutes(world, 10, undefined, { lake });
  for (const count of range(5, 1)) {
    assert.deepEqual(await minutes(world, 1, () => table.append(rows(1, count)), { lake }), []);
    assert.deepEqual([(await copy.stats()).rows, (await table.describe()).lake.lag.changes], [count, 0]);
  }
});

test("beside a trickle, many rows outstay their retention by at most 31 min", async (world) => {
  const { db, table } = await idle(world, { ...LOG, retention: "1d" });
  for (const id of range(128)) await table.append(rows(1, id));
  const trickle = () => table.append(rows(1, 128));
  world.host.advance(DAY - 2 * MINUTE);
  await trickle();
  await db.maintain();
  await minutes(world, 2 + 31, trickle);
  assert.equal((await table.stats()).rows, 1 + 2 + 31);
});
