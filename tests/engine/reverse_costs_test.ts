// A reverse scan reads only the tail that it needs, and a whole one costs about what a forward scan does.
import { assert } from "../support/assert.ts";
import { backward, checkReversed } from "./reverse_support.ts";
import { isKind, type KvCall, reads, waves } from "./tap.ts";
import { appendInCalls, TIMED_LOG, timedRows } from "./timed_log.ts";
import { KEYED, LOG, range, rows, test } from "./world.ts";

function bytesOf(calls: readonly KvCall[]): number {
  return calls.reduce((sum, { bytes }) => sum + bytes, 0);
}

test("the last rows of a log, a later page and a narrow range each read a small part of it", async (world) => {
  const instance = await world.create(TIMED_LOG);
  const { table, tap } = instance;
  await appendInCalls(instance, 30_000, 500);
  const whole = await tap.during(async () => await Array.fromAsync((await table.openScan({ reverse: true })).batches));
  const { next } = await table.page({ limit: 1234, columns: ["id"], reverse: true });
  for (
    const [first, options] of [
      [29_980, { limit: 20 }],
      [30_000 - 1234 - 20, { limit: 20, after: next! }],
      [9000, { where: { id: { gte: 9000, lt: 9020 } } }],
      [9000, { where: { id: { lt: 9020 } }, limit: 20 }],
    ] as const
  ) {
    const calls = await tap.during(async () => {
      assert.deepEqual((await backward(table, options)).map(({ id }) => id), range(20, first).reverse());
    });
    assert(bytesOf(calls) < bytesOf(whole) / 5, `${bytesOf(calls)} of ${bytesOf(whole)} bytes`);
    assert(waves(calls) <= 7, `${waves(calls)} round trips`);
  }
});

test("a log with more zones than one read gives is pruned back to its start", async (world) => {
  const { table, tap } = await world.create(TIMED_LOG, { entryBytes: 100 });
  for (const row of timedRows(600)) await table.append(row);
  const where = { id: { in: [0, 86, 87, 88, 89, 599] } };
  const calls = await tap.during(async () => {
    assert.deepEqual((await backward(table, { where })).map(({ id }) => id), where.id.in.toReversed());
  });
  assert(calls.filter(reads("zone")).length <= 3);
  assert(bytesOf(calls.filter(reads("entry"))) < 800);

  const forward = await tap.during(() => Array.fromAsync(table.scan()));
  const reverse = await tap.during(() => backward(table));
  assert(reverse.length <= forward.length + 1, `${reverse.length} calls, and ${forward.length} forward`);
  await table.maintain();
  assert.equal(await checkReversed(table, { where }, 6), 6);
});

test("a page that resumes among the zones of one key is still pruned", async (world) => {
  const { table, tap } = await world.create(TIMED_LOG, { entryBytes: 4000 });
  await table.append(timedRows(4000));
  const entries = await world.stored("entry");
  assert((await world.stored("zone")).length * 4 < entries.length, "a key has several zones");
  const entryBytesMax = Math.max(...entries.map(({ value }) => value.length));
  for (const resumed of [2000, 2300, 2600]) {
    const where = { id: { in: [0, resumed, 3999] } };
    const { next } = await table.page({ where, limit: 1, reverse: true });
    const calls = await tap.during(async () => {
      assert.deepEqual((await backward(table, { where, after: next! })).map(({ id }) => id), [resumed, 0]);
    });
    assert(bytesOf(calls.filter(reads("entry"))) <= 2 * entryBytesMax);
  }
});

for (const [kind, definition] of Object.entries({ "primary-key table": KEYED, log: LOG })) {
  test(`a reverse scan of a ${kind} reads small partitions together, and a page only the last`, async (world) => {
    const { table, tap } = await world.create({ ...definition, partitionBy: ["id"] });
    await table.write(undefined, rows(200));
    const whole = await tap.during(async () => assert.deepEqual(await backward(table), rows(200).reverse()));
    assert(waves(whole) <= 30, `${waves(whole)} round trips`);
    const page = await tap.during(() => table.page({ limit: 20, reverse: true }));
    const heads = page.flatMap(({ keys }) => keys).filter((key) => isKind(key, "head"));
    assert.equal(new Set(heads.map(String)).size, 21, "the buckets of the page's rows, and of the next row");
    assert.equal(page.filter(reads("partition")).length, 1);
  });
}

test("the last rows of a flushed primary-key table read a small part of its runs", async (world) => {
  const writer = await world.create(KEYED, { blockBytes: 500 });
  await writer.table.upsert(rows(8000));
  await writer.table.maintain();
  const { table, tap } = await world.open();
  const calls = await tap.during(async () => {
    assert.deepEqual(await backward(table, { limit: 20 }), rows(20, 7980).reverse());
  });
  assert(bytesOf(calls) < await world.storedBytes("chunk") / 4, `${bytesOf(calls)} bytes`);
});
