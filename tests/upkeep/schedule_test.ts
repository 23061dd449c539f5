// Upkeep looks only at tables that are due, and still comes to all their work.
import { Budget } from "../../actors/budget.ts";
import { type KvCall, writes } from "../engine/tap.ts";
import { DAY, HOUR, type Instance, KEYED, LOG, MINUTE, noise, range, rows, test, type World } from "../engine/world.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { assert, failure } from "../support/assert.ts";
import { backlogOf } from "./distant.ts";

const carriesNote = ({ keys }: KvCall): boolean => keys.some((key) => key[1] === "due");

/** One run of a cron, on an instance that knows nothing. */
async function cron(world: World, afterMs: number, settings = {}): Promise<Instance & { calls: KvCall[] }> {
  world.host.advance(afterMs);
  const instance = await world.open(settings);
  const calls = await instance.tap.during(async () => assert.deepEqual(await instance.db.maintain(), { done: true }));
  return Object.assign(instance, { calls });
}

/** Does what is due in the next few hours, which is well before the next roll call. */
async function settle(world: World, settings = {}): Promise<void> {
  for (const ms of [5 * MINUTE, HOUR + 1, HOUR + 1]) await cron(world, ms, settings);
  assert.equal((await cron(world, MINUTE, settings)).calls.length, 2, "the database is not idle");
}

test("upkeep of 30 idle tables takes two read units, from a cold instance or on a tick", async (world) => {
  const { db } = await world.open();
  for (const n of range(30)) await (await db.createTable({ name: `t${n}`, ...KEYED })).upsert(rows(1));
  await settle(world);
  const { usage } = (await world.open({ upkeep: true })).db.engine.context.store;
  world.host.advance(MINUTE);
  while (world.host.waiting === 0) await new Promise((resolve) => setTimeout(resolve));
  assert.deepEqual([usage.reads, usage.readUnits, usage.commits], [2, 2, 0]);

  await db.table("t7").upsert(rows(1, 1));
  const { calls, counters } = await cron(world, 0);
  assert.equal(counters.flushes, 1);
  assert.equal(new Set(calls.flatMap(({ keys }) => keys).filter((key) => key[1] === "table").map(String)).size, 1);
});

test("an instance that leaves its passes to a cron makes none", async (world) => {
  const { db } = await world.create(KEYED, { upkeep: true });
  const { upkeep, context: { store: { usage } } } = db.engine;
  upkeep.stopTicking();
  const { reads } = usage;
  world.host.advance(MINUTE);
  await db.close();
  assert.equal(usage.reads, reads);
});

test("writes carry a note once in two minutes, in the commit that they make anyway", async (world) => {
  const { table, tap } = await world.create({ ...LOG, buckets: 1 }, { local: false });
  await table.append(rows(1));
  const calls = await tap.during(async () => {
    for (const _ of range(60)) {
      world.host.advance(10_000);
      await table.append(rows(1));
    }
  });
  assert.deepEqual([calls.length, calls.filter(carriesNote).length], [60, 5]);
});

test("a write that carries no note is found, though a pass has seen the last note", async (world) => {
  const { table, tap } = await world.create(KEYED);
  await table.upsert(rows(1));
  await cron(world, 119_000);
  assert(!(await tap.during(() => table.upsert(rows(1, 1)))).some(carriesNote));
  assert.equal((await cron(world, 10 * MINUTE)).counters.flushes, 1);
});

test("a note whose commit failed is sent again", async (world) => {
  const { table, tap } = await world.create(KEYED);
  await settle(world);
  tap.fail(writes("head"));
  await assert.rejects(table.upsert(rows(1)));
  await table.upsert(rows(1));
  assert.equal((await cron(world, 0)).counters.flushes, 1);
});

test("a write that lands while a pass takes its table off the schedule keeps it on", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(rows(1));
  await cron(world, 0);
  world.host.advance(5 * MINUTE);
  const slow = await world.open();
  const held = slow.tap.hold((call) => call.type === "commit" && carriesNote(call));
  const pass = slow.db.maintain();
  await held.reached;
  await table.upsert(rows(1, 1));
  held.release();
  await pass;
  assert.equal((await cron(world, 0)).counters.flushes, 1);
});

test("a view that every pass feeds keeps no spent alarms", async (world) => {
  const { db, table } = await world.create(KEYED);
  await table.createView({ name: "v", select: { rows: "count()" } });
  for (const id of range(8)) {
    await table.upsert(rows(1, id));
    await db.maintain();
    world.host.advance(HOUR);
  }
  const due = (await world.stored()).filter(({ key }) => key[1] === "due" && key.at(-1) === "v");
  assert(due.length <= 4, `${due.length} keys say that the view is due`);
  await settle(world);
});

test("retention, and then its trash, come due with no write", async (world) => {
  const { table } = await world.create({ ...LOG, retention: "5h" });
  await table.append(rows(3));
  await settle(world);
  assert.equal((await table.stats()).rows, 3);
  await cron(world, 3 * HOUR);
  assert.equal((await table.stats()).rows, 0);
  await cron(world, HOUR + 1);
  assert.deepEqual([await world.stored("entry"), await world.stored("trash")], [[], []]);
});

const CHANGES = {
  "a shorter retention": ({ table }) => table.alter({ retention: "1s" }),
  "a rescale": ({ table }) => table.rescale({ buckets: 2 }),
  "a load": ({ table }) => table.load(rows(5), { mode: "overwrite" }),
  "an abandoned stage": ({ table, tap }) => {
    tap.fail(writes("head"));
    return assert.rejects(table.upsert({ id: 1, text: noise(1_000_000) }));
  },
  "the table's own upkeep": ({ table }, world) => {
    world.host.advance(4 * HOUR);
    return table.maintain();
  },
};

for (const [name, change] of Object.entries(CHANGES)) {
  test(`what ${name} leaves is swept without a roll call`, async (world) => {
    const instance = await world.create({ ...KEYED, retention: "5h" });
    await instance.table.upsert(rows(3));
    await settle(world);
    await change(instance, world);
    const left = async () => [...await world.stored("trash"), ...await world.stored("stage")].length;
    assert(await left() > 0);
    for (const _ of range(8)) await cron(world, HOUR + 1);
    assert.equal(await left(), 0);
  });
}

test("a shorter retention trims an idle table in the next pass", async (world) => {
  const { table } = await world.create({ ...LOG, retention: "7d" });
  await table.append(rows(3));
  await settle(world);
  await table.alter({ retention: "1s" });
  await cron(world, 0);
  assert.equal((await table.stats()).rows, 0);
});

test("one pass fills a rollup that was not due, and flushes it", async (world) => {
  const { db, table } = await world.create(LOG);
  const rollup = { from: "t", select: { id: "id" } };
  const copy = await db.createTable({ name: "copy", columns: { id: "int32" }, primaryKey: ["id"], rollup });
  await settle(world);
  await table.append(rows(3));
  assert.equal((await cron(world, 0)).counters.flushes, 2);
  assert.equal((await copy.stats()).rows, 3);
});

test("one pass takes a change through a chain of rollups that are all due", async (world) => {
  const { db, table } = await world.create(LOG);
  const names = ["t", "a", "b", "c", "d"];
  for (const at of range(4, 1)) {
    const rollup = { from: names[at - 1], select: { id: "id" } };
    const shape = { columns: { id: "int32" }, primaryKey: ["id"], merge: { engine: "first_row" } };
    await db.createTable({ name: names[at], ...shape, rollup });
  }
  await cron(world, 0);
  await table.append(rows(3));
  await cron(world, 0);
  assert.equal((await db.table("d").stats()).rows, 3);
});

test("a lake is tiered when its freshness runs out, with no write to say so", async (world) => {
  const lake = new MemoryStore();
  const { db, table } = await world.create({ ...LOG, lake: { freshness: "30m" } }, { lake });
  await settle(world, { lake });
  await table.append(rows(3));
  for (const [minutes, lag] of [[5, 3], [20, 3], [6, 0]]) {
    world.host.advance(minutes * MINUTE);
    await db.engine.upkeep.maintainAll(new Budget(world.host), false);
    assert.equal((await table.describe()).lake.lag.changes, lag);
  }
  await settle(world, { lake });
});

test("maintain() tiers a lake that ticks leave for later, and which costs them nothing meanwhile", async (world) => {
  const lake = new MemoryStore();
  const { db, table, tap } = await world.create({ ...LOG, lake: { freshness: "30m" } }, { lake });
  const tick = () => db.engine.upkeep.maintainAll(new Budget(world.host), false);
  await settle(world, { lake });
  await table.append(rows(3));
  world.host.advance(5 * MINUTE);
  await tick();
  assert.equal((await tap.during(tick)).length, 2);
  assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
  await cron(world, MINUTE, { lake });
  assert.equal((await table.describe()).lake.lag.changes, 0);
  assert.equal((await cron(world, 0, { lake })).calls.length, 2);
});

test("a busy table whose upkeep keeps failing shows in the backlog", async (world) => {
  const { db, table } = await world.create(KEYED);
  await table.upsert(rows(1));
  await db.maintain();
  const [{ key, value }] = await world.stored("receipt");
  await world.kv.set(key, new Uint8Array(3));
  for (const id of range(10)) {
    await table.upsert(rows(1, id));
    await failure("corrupt", () => db.maintain());
    world.host.advance(MINUTE);
  }
  assert.deepEqual(await backlogOf(db), { tables: 1, seconds: 600 });
  await world.kv.set(key, value);
  await db.maintain();
  assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
});

for (const [when, hasHadPass] of [["no pass has ever run", false], ["passes have stopped", true]] as const) {
  test(`a table that is written to without a pause shows in the backlog if ${when}`, async (world) => {
    const { db, table } = await world.create(KEYED);
    if (hasHadPass) await db.maintain();
    for (const id of range(10)) {
      await table.upsert(rows(1, id));
      world.host.advance(MINUTE);
    }
    assert.deepEqual(await backlogOf(db), { tables: 1, seconds: 420 });
    await db.maintain();
    assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
  });
}

test("rows that outstay their retention to wait for the lake are no backlog, until the lake is late", async (world) => {
  const lake = new MemoryStore();
  const { db, table } = await world.create({ ...LOG, retention: "1m", lake: { freshness: "30m" } }, { lake });
  const tick = () => db.engine.upkeep.maintainAll(new Budget(world.host), false);
  await settle(world, { lake });
  await table.append(rows(3));
  for (const _ of range(2)) {
    world.host.advance(10 * MINUTE);
    await tick();
    assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
  }
  world.host.advance(11 * MINUTE);
  await tick();
  assert.equal((await table.stats()).rows, 0);
  await table.append(rows(3));
  for (const _ of range(2)) {
    world.host.advance(10 * MINUTE);
    await tick();
  }
  world.host.advance(11 * MINUTE);
  assert.deepEqual(await backlogOf(db), { tables: 1, seconds: 60 });
});

for (const slowMinutes of [2, 10, 600]) {
  test(`a writer whose clock is ${slowMinutes} minutes slow is not missed`, async (world) => {
    await world.create(KEYED);
    await settle(world);
    const { table, tap } = await world.open({ skewMs: -slowMinutes * MINUTE });
    await table.upsert(rows(1));
    await cron(world, 90_000);
    assert(!(await tap.during(() => table.upsert(rows(1, 1)))).some(carriesNote));
    assert.equal((await cron(world, 3 * MINUTE)).counters.flushes, 1);
  });
}

test("a write with no note, as release 0.1 makes, is left by db.maintain() and not by the table's", async (world) => {
  const { table, counters } = await world.create(KEYED);
  await settle(world);
  await table.upsert(rows(1));
  await world.kv.delete(["freshet", "due", "written", "t"]);
  assert.equal((await cron(world, 0)).counters.flushes, 0);
  await table.maintain();
  assert.equal(counters.flushes, 1);
});

test("work that left no note is found on first meeting the database, and then within a day", async (world) => {
  const { table } = await world.create(KEYED);
  const writeWithNoNote = async (id: number): Promise<void> => {
    await table.upsert(rows(1, id));
    await world.kv.delete(["freshet", "due", "written", "t"]);
  };
  await writeWithNoNote(0);
  assert.equal((await cron(world, 0)).counters.flushes, 1);
  await settle(world);
  await writeWithNoNote(1);
  assert.equal((await cron(world, DAY)).counters.flushes, 1);
});

test("a roll call that runs out of time leaves the other tables on the schedule", async (world) => {
  const { db } = await world.open();
  for (const n of range(3)) await (await db.createTable({ name: `t${n}`, ...KEYED })).upsert(rows(1));
  for (const { key } of await world.stored()) if (key[1] === "due") await world.kv.delete(key);
  assert.deepEqual(await db.maintain({ budgetMs: 0 }), { done: false });
  assert.equal((await cron(world, 0)).counters.flushes, 2);
});

test("a clock a year ahead neither hides work for a year nor keeps a table due for one", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(rows(1));
  const ahead = await world.open({ skewMs: 365 * DAY });
  await ahead.db.maintain();
  await table.upsert(rows(1, 1));
  assert.equal((await cron(world, 0)).counters.flushes, 1);
  await ahead.table.upsert(rows(1, 2));
  await settle(world);
});

test("a damaged note only brings upkeep sooner", async (world) => {
  const { table } = await world.create(KEYED);
  await cron(world, 0);
  await table.upsert(rows(1));
  for (const { key } of await world.stored()) if (key[1] === "due") await world.kv.set(key, new Uint8Array(3));
  assert.equal((await cron(world, 0)).counters.flushes, 1);
  await settle(world);
});
