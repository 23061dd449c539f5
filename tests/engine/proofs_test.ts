// What lookups ask of KV to know that they are fresh.
import { assert, failure } from "../support/assert.ts";
import { reads, waves, writes } from "./tap.ts";
import { KEYED, range, rows, test, until } from "./world.ts";

const STALE = { staleMs: 1000 };

for (const [buckets, callsMax] of [[1, 1], [8, 1], [32, 4]]) {
  test(`64 lookups at once in ${buckets} buckets share one proof`, async (world) => {
    const { table, tap } = await world.create({ ...KEYED, buckets });
    await table.upsert(rows(640));
    const all = async () => assert.deepEqual(await Promise.all(range(64).map((id) => table.get({ id }))), rows(64));
    await all();
    const calls = await tap.during(all);
    assert(calls.length <= callsMax && waves(calls) === 1, `${calls.length} calls`);
  });
}

test("lookups that come during a proof share the next, and see what was written before they came", async (world) => {
  const writer = await world.create(KEYED);
  await writer.table.upsert(rows(10));
  const { table, tap } = await world.open();
  await table.get({ id: 0 });
  const calls = await tap.during(async () => {
    const held = tap.hold(reads("head"), "after");
    const first = table.get({ id: 0 });
    await held.reached;
    await writer.table.upsert(rows(10, 0, "new"));
    const later = [];
    for (const id of range(10)) {
      later.push(table.get({ id }));
      await new Promise((resolve) => setTimeout(resolve));
    }
    held.release();
    await first;
    assert.deepEqual(await Promise.all(later), rows(10, 0, "new"));
  });
  assert.equal(calls.filter(reads("head")).length, 2);
});

test("a proof that a remote KV has lost holds up no later lookup, and one that fails fails no later one", async (world) => {
  const { table, tap } = await world.create(KEYED, { local: false });
  await table.upsert(rows(2));
  const held = tap.hold(reads("head"));
  const first = table.get({ id: 0 });
  await held.reached;
  assert.deepEqual(await table.get({ id: 1 }), rows(1, 1)[0]);
  held.release();
  await first;
  tap.fail(reads("head"));
  await failure("unavailable", () => table.get({ id: 0 }));
  assert.deepEqual(await table.get({ id: 1 }), rows(1, 1)[0]);
});

test("a bad key fails only its own lookup", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(rows(2));
  const outcomes = await Promise.allSettled([{ id: 0 }, { id: "x" }, { id: 1 }].map((key) => table.get(key)));
  assert.deepEqual(outcomes.map(({ status }) => status), ["fulfilled", "rejected", "fulfilled"]);
});

test("a lookup in many buckets decodes rows that an alter and a write put in between its calls", async (world) => {
  const writer = await world.create({ ...KEYED, buckets: 30 });
  await writer.table.upsert(rows(300));
  const { table, tap } = await world.open();
  const keys = range(300).map((id) => ({ id }));
  await table.getMany(keys);
  let seen = 0;
  const held = tap.hold((call) => reads("head")(call) && ++seen === 3);
  const found = table.getMany(keys);
  await held.reached;
  await writer.table.alter({ addColumns: { more: "int32?" } });
  await writer.table.upsert(rows(300).map((row) => ({ ...row, more: 1 })));
  held.release();
  assert.deepEqual((await found).map((row) => row.more), keys.map(() => 1));
});

test("with staleMs a hot key costs no call, be it there or not, and is proved again in time", async (world) => {
  const writer = await world.create({ ...KEYED, partitionBy: ["id"] });
  await writer.table.upsert(rows(1));
  const { table, tap } = await world.open();
  const both = () => table.getMany([{ id: 0 }, { id: 1 }], STALE);
  await both();
  await writer.table.upsert(rows(2, 0, "new"));
  world.host.advance(999);
  assert.deepEqual(await tap.during(async () => assert.deepEqual(await both(), [...rows(1), null])), []);
  world.host.advance(1);
  assert.deepEqual(await both(), rows(2, 0, "new"));
  await writer.table.upsert(rows(2, 0, "newer"));
  world.host.advance(-5000);
  assert.deepEqual(await both(), rows(2, 0, "newer"), "a clock that was set back vouches for nothing");
});

test("a proof's age counts from when it was sent", async (world) => {
  const writer = await world.create(KEYED);
  await writer.table.upsert(rows(1));
  const { table, tap } = await world.open();
  await table.get({ id: 0 });
  const held = tap.hold(reads("head"), "after");
  const slow = table.get({ id: 0 });
  await held.reached;
  await writer.table.upsert(rows(1, 0, "new"));
  world.host.advance(1000);
  held.release();
  await slow;
  assert.deepEqual([await table.get({ id: 0 }, STALE)], rows(1, 0, "new"));
});

test("with staleMs an instance sees its own writes, also in a bucket that was evicted meanwhile", async (world) => {
  const { table, counters } = await world.create({ ...KEYED, buckets: 16 }, { bucketsBytes: 10_000 });
  const keys = range(50).map((id) => ({ id }));
  assert.deepEqual(await table.getMany(keys, STALE), keys.map(() => null));
  for (const text of ["a", "b", "c"]) {
    await table.upsert(rows(50, 0, text));
    assert.deepEqual(await table.getMany(keys, STALE), rows(50, 0, text));
  }
  await until(() => counters.evictions > 16);
});

test("with staleMs an instance sees its own loads, imports, layout changes and drops", async (world) => {
  const definition = { ...KEYED, partitionBy: ["id"] };
  const { db, table } = await world.create(definition);
  const both = () => table.getMany([{ id: 0 }, { id: 1 }], STALE);
  assert.deepEqual(await both(), [null, null]);
  await table.load(rows(1));
  assert.deepEqual(await both(), [...rows(1), null]);
  await table.import(rows(2, 0, "imported"));
  assert.deepEqual(await both(), rows(2, 0, "imported"));
  await table.load(rows(2, 0, "loaded"));
  assert.deepEqual(await both(), rows(2, 0, "loaded"));
  await table.rescale({ buckets: 2 });
  await table.upsert(rows(2));
  assert.deepEqual(await both(), rows(2));
  await table.dropPartitions({ id: 1 });
  assert.deepEqual(await both(), [...rows(1), null]);
  await db.dropTable("t");
  await failure("not_found", both);
  await db.define({ name: "t", ...definition });
  assert.deepEqual(await both(), [null, null]);
});

test("a commit is a proof for staleMs, from when it was sent", async (world) => {
  const { table, tap } = await world.create(KEYED);
  const other = await world.open();
  await table.upsert(rows(1, -1));
  const held = tap.hold(writes("head"), "after");
  const writing = table.upsert(rows(1));
  await held.reached;
  await other.table.upsert(rows(1, 0, "new"));
  world.host.advance(999);
  held.release();
  await writing;
  assert.deepEqual(await tap.during(async () => assert.deepEqual([await table.get({ id: 0 }, STALE)], rows(1))), []);
  world.host.advance(1);
  assert.deepEqual([await table.get({ id: 0 }, STALE)], rows(1, 0, "new"));
});

test("a commit proves nothing to a lookup without staleMs, nor for another bucket", async (world) => {
  const { table } = await world.create({ ...KEYED, partitionBy: ["id"] });
  const other = await world.open();
  await table.upsert(rows(2));
  world.host.advance(1000);
  await other.table.upsert(rows(1, 1, "new"));
  await table.upsert(rows(1, 0, "new"));
  assert.deepEqual(await table.getMany([{ id: 0 }, { id: 1 }], STALE), rows(2, 0, "new"));
  await table.upsert(rows(1));
  await other.table.upsert(rows(1, 0, "newer"));
  assert.deepEqual([await table.get({ id: 0 })], rows(1, 0, "newer"));
});

test("with staleMs an instance sees a write whose reply was lost, and one that found its row there", async (world) => {
  const { table, tap } = await world.create(KEYED, { local: false });
  const other = await world.open();
  await table.upsert(rows(1));
  tap.fail(writes("head"), "after");
  await table.upsert(rows(1, 0, "new"));
  assert.deepEqual([await table.get({ id: 0 }, STALE)], rows(1, 0, "new"));
  await other.table.upsert(rows(1, 1));
  assert.equal((await table.insert(rows(1, 1, "late"))).changed, 0);
  assert.deepEqual([await table.get({ id: 1 }, STALE)], rows(1, 1));
});

for (const evicted of [false, true]) {
  test(`a proof that a write overtook does not hide it${evicted ? ", though the bucket was evicted" : ""}`, async (world) => {
    const { table, tap, counters } = await world.create({ ...KEYED, partitionBy: ["id"] }, { bucketsBytes: 10_000 });
    await table.upsert(rows(1));
    const held = tap.hold(reads("head"), "after");
    const slow = table.get({ id: 0 });
    await held.reached;
    await table.upsert(rows(1, 0, "new"));
    for (let id = 1; evicted && counters.evictions < 8; id++) await table.upsert(rows(1, id));
    held.release();
    await slow;
    assert.deepEqual([await table.get({ id: 0 }, STALE)], rows(1, 0, "new"));
  });
}

for (
  const [what, flushed, definition] of [
    ["in runs", true, KEYED],
    ["behind entries that no run holds", false, KEYED],
    ["in one of several buckets", true, { ...KEYED, buckets: 4 }],
    ["in a small partition", true, { ...KEYED, partitionBy: ["truncate(5000, id)"] }],
  ]
) {
  test(`a cold lookup ${what} takes six round trips`, async (world) => {
    const writer = await world.create(definition, { local: false });
    await writer.table.upsert(rows(30_000, 0, "a row with some text"));
    await writer.table.maintain();
    if (!flushed) { for (const id of range(10)) await writer.table.upsert(rows(1, id)); }
    const { table, tap } = await world.open({ local: false });
    const calls = await tap.during(async () => assert.equal((await table.get({ id: 12_345 })).id, 12_345));
    assert(waves(calls) <= 6, `${waves(calls)} round trips`);
  });
}
