// Reads hold a bounded amount, however large or wide the rows are.
import { KIB, MIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { KEYED, range, test, until } from "../engine/world.ts";

const WIDE = { columns: Object.fromEntries(range(1000).map((n) => n ? [`c${n}`, "boolean?"] : ["id", "int32"])) };

function repeated(count: number): { id: number }[] {
  return range(count).map(() => ({ id: 0 }));
}

test("a lookup stops reading as soon as its rows pass the limit", async (world) => {
  const writer = await world.create(KEYED);
  await writer.table.upsert(range(8).map((id) => ({ id, text: "x".repeat(3 * MIB) })));
  await writer.table.maintain();
  const { table, tap } = await world.open();
  const keys = range(8 * 400).map((n) => ({ id: n % 8 }));
  const calls = await tap.during(() => failure("too_large", () => table.getMany(keys)));
  const bytes = calls.reduce((sum, call) => sum + call.bytes, 0);
  assert(bytes < 10 * MIB, `${bytes} bytes were read`);
});

test("large lookups wait for each other's room, and then give up, while small ones go on", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert([{ id: 0, text: "x".repeat(3 * MIB) }, { id: 1, text: "small" }]);
  const held = await table.lookup(repeated(20));
  const timers = world.host.waiting;
  const refused = failure("overloaded", () => table.lookup(repeated(20)));
  await until(() => world.host.waiting > timers);
  assert.equal((await table.get({ id: 1 }))?.text, "small");
  world.host.advance(10_000);
  await refused;
  const waiting = table.getMany(repeated(20));
  await until(() => world.host.waiting > timers);
  held.meter[Symbol.dispose]();
  assert.equal((await waiting)[19]?.text, "x".repeat(3 * MIB));
});

test("a scan of many buckets reads a large row only when its turn has come", async (world) => {
  const writer = await world.create({ ...KEYED, buckets: 32 }, { flushBytes: 1 });
  const stored = range(60).map((id) => ({ id, text: id % 5 === 4 ? "small" : `${id}`.padEnd(300 * KIB) }));
  await writer.table.upsert(stored);
  await writer.table.maintain();
  const reader = await world.open();
  const calls = await reader.tap.during(() => reader.table.page({ limit: 1 }));
  const bytes = calls.reduce((sum, call) => sum + call.bytes, 0);
  assert(bytes < 3 * MIB, `${bytes} bytes were read`);
  assert.deepEqual(await reader.scan(), stored);
});

for (const [kind, more] of Object.entries({ log: {}, "primary-key table": { primaryKey: ["id"] } })) {
  test(`batches and change pages of a wide ${kind} are bounded by their cells`, async (world) => {
    const { table } = await world.create({ ...WIDE, ...more });
    await table.write(undefined, range(700).map((id) => ({ id })));
    const batches = await Array.fromAsync((await table.openScan()).batches);
    assert(batches.every(({ length }) => length < 300));
    assert.deepEqual(batches.flatMap(({ vectors }) => Array.from(vectors[0].cells)), range(700));
    const pages = await Array.fromAsync(table.changes({ from: "earliest", limit: 100_000 }));
    assert.deepEqual(pages.map(({ changes }) => changes.length), [500, 200]);
    const second = await table.page({ limit: 1, after: (await table.page({ limit: 400 })).next! });
    assert.equal(second.rows[0].id, 400);
  });
}
