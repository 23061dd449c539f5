// A reverse scan gives the forward scan's rows in the opposite order, whatever happens between its reads and pages.
import { KIB } from "../../storage/limits.ts";
import { Random } from "../sim/random.ts";
import { assert, failure } from "../support/assert.ts";
import { backward, checkReversed, pagedBackward } from "./reverse_support.ts";
import { reads } from "./tap.ts";
import { DAY, type Instance, KEYED, LOG, noise, range, rows, test } from "./world.ts";

const BY_TENS = { partitionBy: ["truncate(10, id)"] };

async function appendSingly({ table }: Instance, count: number, first = 0): Promise<void> {
  for (const row of rows(count, first)) await table.append(row);
}

function someWhere(random: Random, idMax: number): unknown {
  const some = (): number => random.int(0, idMax);
  const id = some();
  return random.choose([
    { id: { gte: id, lt: id + idMax / 4 } },
    { id: { in: range(6).map(some) } },
    { id: { lte: id } },
    { text: { prefix: "row 1" } },
  ]);
}

for (const seed of range(4)) {
  test(`a primary-key table reads the same backward, seed ${seed}`, async (world) => {
    const random = new Random(seed);
    const partitionBy = seed % 2 === 0 ? [] : ["truncate(100, id)"];
    const { table } = await world.create({ ...KEYED, partitionBy, buckets: random.int(1, 3) }, { blockBytes: 200 });
    for (const round of range(4)) {
      await table.upsert(range(120).map(() => ({ id: random.int(0, 400), text: `row ${round}` })));
      await table.delete(range(30).map(() => ({ id: random.int(0, 400) })));
      if (round < 3) await table.maintain();
    }
    assert(await checkReversed(table, {}, 7) > 100);
    for (const _ of range(4)) await checkReversed(table, { where: someWhere(random, 400), columns: ["text", "id"] });
  });

  test(`a log reads the same backward, seed ${seed}`, async (world) => {
    const random = new Random(seed);
    const { table } = await world.create({ ...LOG, buckets: random.int(1, 3) }, { entryBytes: 600 });
    let count = 0;
    for (const call of range(60)) {
      const length = Math.floor(random.spread(1, 40));
      await table.append(rows(length, count));
      count += length;
      if (call === 35) await table.maintain();
      if (call === 45 && seed % 2 === 1) await table.alter({ partitionBy: ["truncate(50, id)"] });
    }
    assert.equal(await checkReversed(table, {}, 7), count);
    for (const _ of range(4)) await checkReversed(table, { where: someWhere(random, count), columns: ["text"] });
  });
}

test("pages of one row pass every edge of keys, buckets and partitions", async (world) => {
  const { db, table } = await world.create({ ...LOG, ...BY_TENS, buckets: 2, assigner: "round_robin" });
  assert.deepEqual(await table.page({ reverse: true }), { rows: [], next: null });
  await table.append(rows(15));
  await checkReversed(table, {}, 15);
  await db.define({ name: "words", columns: { word: "string" }, primaryKey: ["word"] });
  await db.table("words").upsert(["", "\0", "\0\0", "a", "a\0", "b"].map((word) => ({ word })));
  assert.equal(await checkReversed(db.table("words"), {}, 6), 6);
});

for (const [kind, definition] of Object.entries({ "primary-key table": KEYED, log: LOG })) {
  test(`large rows of a ${kind} read the same backward`, async (world) => {
    const { table } = await world.create(definition);
    for (const id of range(6)) await table.write(undefined, [{ id, text: noise(id % 2 === 0 ? 100 * KIB : 10) }]);
    await table.maintain();
    assert.equal(await checkReversed((await world.open()).table), 6);
  });

  test(`pages of a ${kind} go on past a partition that is dropped, or dropped and made again`, async (world) => {
    const { table } = await world.create({ ...definition, ...BY_TENS });
    await table.write(undefined, rows(30));
    const found = await pagedBackward(table, { limit: 4 }, async (pages) => {
      if (pages === 1) await table.dropPartitions({ id_trunc_10: 20 });
      if (pages !== 2) return;
      await table.dropPartitions({ id_trunc_10: 10 });
      await table.write(undefined, rows(2, 10, "new"));
    });
    assert.deepEqual(found, [...rows(10), ...rows(2, 10, "new"), ...rows(4, 16), ...rows(4, 26)].reverse());
  });
}

test("pages go on across rescales", async (world) => {
  const { table } = await world.create({ ...KEYED, buckets: 2 });
  await table.upsert(rows(40));
  const found = await pagedBackward(table, { limit: 15 }, (pages) => table.rescale({ buckets: pages === 1 ? 5 : 1 }));
  assert.deepEqual(found, rows(40).reverse());
});

test("pages of a log repeat nothing when rows are appended and repacked between them", async (world) => {
  const instance = await world.create(LOG);
  await appendSingly(instance, 40);
  const found = await pagedBackward(instance.table, { limit: 7 }, async (pages) => {
    await appendSingly(instance, 8, 100 * pages);
    await instance.table.maintain();
  });
  assert((await world.stored("entry")).length < 10, "the entries were repacked");
  assert.deepEqual(found, rows(40).reverse());
});

test("a log may be repacked before any of a reverse scan's reads", async (world) => {
  const writer = await world.open();
  const reader = await world.open();
  for (const passed of range(4)) {
    await writer.db.define({ name: "t", ...LOG });
    await appendSingly(writer, 90);
    let lists = 0;
    const held = reader.tap.hold((call) => reads("entry")(call) && lists++ === passed);
    // The filter leaves the limit unmet, and the low limit keeps the batches short.
    const found = backward(reader.table, { where: { text: { in: ["row 89", "row 0"] } }, limit: 2 });
    await held.reached;
    await appendSingly(writer, 1, 89);
    await writer.table.maintain();
    assert.equal((await world.stored("entry")).length, 1);
    held.release();
    assert.deepEqual(await found, [...rows(1, 89), ...rows(1)]);
    await writer.db.dropTable("t");
    await world.age(writer);
  }
});

test("a reverse scan ends where the log is trimmed, even inside a repacked entry or between pages", async (world) => {
  const instance = await world.create({ ...LOG, retention: "7d" });
  const { table } = instance;
  await appendSingly(instance, 10);
  world.host.advance(5 * DAY);
  await appendSingly(instance, 10, 10);
  await table.maintain();
  assert.equal((await world.stored("entry")).length, 1);
  const { next } = await table.page({ limit: 12, reverse: true });
  world.host.advance(3 * DAY);
  await table.maintain();
  assert.deepEqual(await backward(table), rows(10, 10).reverse());
  assert.deepEqual(await table.page({ after: next!, reverse: true }), { rows: [], next: null });
});

test("a reverse scan that the sweeper overtakes has expired", async (world) => {
  const instance = await world.create({ ...LOG, retention: "7d" });
  for (const call of range(20)) await instance.table.append(rows(130, call * 130));
  const scan = instance.table.scan({ reverse: true })[Symbol.asyncIterator]();
  await scan.next();
  await world.age(instance);
  await failure("cursor_expired", () => Array.fromAsync({ [Symbol.asyncIterator]: () => scan }));
});

test("a missing entry or chunk is an error, after just the rows that follow it", async (world) => {
  const instance = await world.create(LOG);
  await appendSingly(instance, 20);
  const entries = await world.stored("entry");
  for (const position of [0, 3, 4, 10, 19]) {
    const { key, value } = entries[position];
    await world.kv.delete(key);
    const seen: unknown[] = [];
    await failure("corrupt", async () => {
      for await (const row of instance.table.scan({ reverse: true })) seen.push(row);
    });
    assert.deepEqual(seen, rows(20).slice(position + 1).reverse());
    await world.kv.set(key, value);
  }
  await instance.table.append({ id: 20, text: noise(100 * KIB) });
  // The table's metadata has a small chunk of its own.
  const chunk = (await world.stored("chunk")).find(({ value }) => value.length > 10 * KIB)!;
  await world.kv.delete(chunk.key);
  await failure("corrupt", () => backward(instance.table));
});
