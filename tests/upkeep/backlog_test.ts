// Upkeep keeps up far from KV, shares its budget when it cannot, and then says so.
import { isKind } from "../engine/tap.ts";
import { DAY, HOUR, KEYED, MINUTE, range, rows, test } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { assertLevel, backlogOf, type Distant, distantTest, levelsOff, PAIRS } from "./distant.ts";

const count = ({ data }: Distant, kind): number => data.all().filter(({ key }) => isKind(key, kind)).length;

const isTrimmed = (table, from: string): Promise<boolean> =>
  table.readChanges({ from }).then(() => false, ({ code }) => code === "cursor_expired");

distantTest("256 busy buckets level off on 2 s of upkeep a minute", (distant) => levelsOff(distant, 256, 9, 2000));

distantTest("tables that are dropped beside 200 idle ones are swept as fast as they come", async (distant) => {
  const db = await distant.open({ stageMs: MINUTE });
  await Promise.all(range(200).map(async (n) => (await db.createTable({ name: `t${n}`, ...PAIRS })).upsert({ k: 1 })));
  const keys = await distant.minutes(db, 9, 10_000, async () => {
    await (await db.createTable({ name: "brief", ...PAIRS, buckets: 64 })).upsert(range(200).map((k) => ({ k })));
    await db.dropTable("brief");
  });
  assertLevel(keys);
  assert.equal(count(distant, "head"), 200);
});

distantTest("a table with more work than time starves no other table, and no kind of work", async (distant) => {
  const db = await distant.open({ stageMs: MINUTE });
  const large = await db.createTable({ name: "large", ...PAIRS, buckets: 768, retention: "1s" });
  const small = await db.createTable({ name: "small", columns: { n: "int32" }, retention: "1s" });
  await (await db.createTable({ name: "dropped", ...PAIRS })).upsert({ k: 1 });
  await db.dropTable("dropped");
  await large.upsert({ k: 0 });
  await distant.minutes(db, 1, 1000, () => small.append({ n: 1 }));
  const [trash] = distant.data.all().filter(({ key }) => isKind(key, "trash"));

  await small.append({ n: 2 });
  const { cursor } = await large.readChanges({ from: "latest" });
  await distant.minutes(db, 1, 600, () => large.upsert(range(3000).map((k) => ({ k }))));
  const { tables, seconds } = await backlogOf(db);
  assert(tables === 1 && seconds >= 60, `the backlog is ${tables} tables and ${seconds} s`);
  assert.equal((await small.stats()).rows, 0, "the small table was not trimmed");
  assert(!distant.data.all().includes(trash), "nothing was swept");
  assert(!distant.data.all().some(({ key }) => key[1] === "orphan"), "the dropped table is still there");
  assert(await isTrimmed(large, cursor), "the large table's retention waited for its flushes");

  assert.deepEqual(await db.maintain(), { done: true });
  assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
});

distantTest("a quiet table with next to no budget gets through its buckets beside a busy one", async (distant) => {
  // The busy table's writer has to flush before each append.
  const db = await distant.open({ flushEntries: 0.25 });
  const quiet = await db.createTable({ name: "quiet", ...PAIRS, buckets: 200 });
  const busy = await db.createTable({ name: "busy", ...PAIRS, buckets: 8 });
  await quiet.upsert(range(1000).map((k) => ({ k })));
  let isOver = false;
  const flushing = (async () => {
    for (let v = 0; !isOver; v++) await busy.upsert(range(50).map((k) => ({ k, v })));
  })();
  let isDone = false;
  for (let steps = 0; steps < 8 && !isDone; steps++) isDone = (await quiet.maintain({ budgetMs: 0 })).done;
  isOver = true;
  await flushing;
  assert(isDone, "it goes over the same buckets again and again");
});

distantTest("the backlog shows on any instance when no upkeep runs, for two reads", async (distant) => {
  const writer = await distant.open();
  for (const name of ["kept", "dropped"]) await (await writer.createTable({ name, ...PAIRS })).upsert({ k: 1 });
  await writer.maintain();
  await writer.dropTable("dropped");
  await distant.clock.sleep(HOUR);
  const db = await distant.open();
  const { tables, seconds } = await backlogOf(db);
  assert(tables >= 2 && seconds > 3000 && seconds < 3600, `the backlog is ${tables} tables and ${seconds} s`);
  assert.equal(db.engine.context.store.usage.reads, 2);
  await db.maintain();
  assert.deepEqual(await backlogOf(db), { tables: 0, seconds: 0 });
});

distantTest("a survey keeps to its budget, and goes on where it stopped", async (distant) => {
  const db = await distant.open();
  const table = await db.createTable({ name: "t", ...PAIRS, partitionBy: ["k"], buckets: 500 });
  await table.upsert(range(3).map((k) => ({ k })));
  const { usage } = db.engine.context.store;
  const outcomes: boolean[] = [];
  while (outcomes.length < 10 && !outcomes.at(-1)) {
    const before = usage.readUnits;
    outcomes.push((await table.maintain({ budgetMs: 0 })).done);
    assert(usage.readUnits - before < 700, `one step read ${usage.readUnits - before} keys`);
  }
  assert(outcomes.length >= 3 && outcomes.at(-1), `it went ${outcomes}`);
});

test("the expiry of marks keeps to its budget, and goes on where it stopped", async (world) => {
  const { table, counters } = await world.create({ ...KEYED, buckets: 20 });
  await table.upsert(rows(200), { idempotencyKey: "once" });
  await table.maintain();
  world.host.advance(3 * DAY);
  assert.deepEqual(await table.maintain({ budgetMs: 0 }), { done: false });
  assert(counters.compactions > 0 && counters.compactions <= 4, `one step made ${counters.compactions} merges`);
  await table.maintain();
  assert.equal(counters.compactions, 20);
});
