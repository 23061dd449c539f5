// What one instance does while another changes things under it.
import { assert, failure } from "../support/assert.ts";
import { isKind, reads, writes } from "./tap.ts";
import { KEYED, LOG, noise, range, rows, test, until } from "./world.ts";

test("two instances that race to create a partition end up in the same one", async (world) => {
  const slow = await world.create({ ...LOG, partitionBy: ["text"], buckets: 2 });
  const fast = await world.open();
  const held = slow.tap.hold(writes("partition"));
  const losing = slow.table.append([{ id: 1, text: "shared" }, { id: 2, text: "slow's own" }]);
  await held.reached;
  await fast.table.append({ id: 3, text: "shared" });
  held.release();
  await losing;
  const cold = await world.open();
  assert.deepEqual((await cold.table.partitions()).map(({ values }) => values.text), ["shared", "slow's own"]);
  assert.deepEqual((await cold.scan({ text: "shared" })).map(({ id }) => id).sort(), [1, 3]);
  assert.equal(new Set((await world.stored("head")).map(({ key }) => key[3])).size, 2, "one generation each");
});

test("the loser of a race reads what it missed and decides again", async (world) => {
  const merge = { engine: "aggregate", functions: { n: "sum" } };
  const slow = await world.create({ columns: { id: "int32", n: "int32" }, primaryKey: ["id"], merge });
  const held = slow.tap.hold(writes("head"));
  const losing = slow.table.upsert({ id: 1, n: 1 });
  await held.reached;
  await (await world.open()).table.upsert({ id: 1, n: 10 });
  held.release();
  await losing;
  assert.deepEqual((await slow.changes()).map(({ op, after }) => [op, after!.n]), [["insert", 10], ["update", 11]]);
  assert.equal(slow.counters.conflicts, 1);
});

test("an instance that has not heard of an alter gives right answers", async (world) => {
  const { table } = await world.create({ ...KEYED, columns: { ...KEYED.columns, old: "int32?" } });
  await table.upsert({ id: 1, text: "a", old: 1 });
  const stale = await Promise.all(range(6).map(() => world.open()));
  for (const instance of stale) await instance.table.upsert({ id: 1, text: "a", old: 1 });
  await table.alter({ addColumns: { added: "int32?" }, renameColumns: { text: "name" }, dropColumns: ["old"] });
  const row = { id: 1, name: "b", added: 2 };
  await table.upsert(row);

  assert.deepEqual(await stale[0].table.get({ id: 1 }), row);
  assert.deepEqual(await stale[1].scan({ added: 2 }), [row]);
  const last = (await stale[2].changes()).at(-1)!;
  assert.deepEqual([last.before, last.after], [{ id: 1, name: "a", added: null }, row]);
  await failure("invalid", () => stale[3].table.upsert({ id: 2, text: "by its old name" }));
  await stale[4].table.upsert({ id: 3, name: "c", added: 3 });
  await stale[5].table.delete({ id: 1 });
  assert.deepEqual(await stale[0].scan(), [{ id: 3, name: "c", added: 3 }]);
});

test("a stale instance routes by the new spec, and does not refuse by the old one", async (world) => {
  const { table } = await world.create({ ...LOG, partitionBy: ["text"] });
  const stale = [await world.open(), await world.open()];
  for (const instance of stale) await instance.table.append({ id: 1, text: "a" });
  await table.alter({ partitionBy: ["id"] });
  await stale[0].table.append({ id: 2, text: "a" });
  await stale[1].table.append({ id: 3, text: "too long for a partition ".repeat(30) });
  assert.deepEqual((await table.partitions()).map(({ values }) => values), [{ text: "a" }, { id: 2 }, { id: 3 }]);
});

test("a write that meets rows of a newer schema while it catches up is decided under that schema", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(rows(1));
  const slow = await world.open();
  const held = slow.tap.hold((call) => reads("hint")(call));
  const patching = slow.table.patch({ id: 0, text: "patched" });
  await held.reached;
  await table.alter({ addColumns: { added: "int32?" } });
  await table.patch({ id: 0, added: 1 });
  await table.maintain();
  held.release();
  await patching;
  assert.deepEqual(await table.get({ id: 0 }), { id: 0, text: "patched", added: 1 });
});

test("a stale instance follows a table that was dropped and made again", async (world) => {
  const { db, table } = await world.create(KEYED);
  const stale = [await world.open(), await world.open()];
  for (const instance of stale) await instance.table.upsert(rows(2));
  await db.dropTable("t");
  await db.define({ name: "t", ...KEYED, buckets: 3 });
  assert.equal(await stale[0].table.get({ id: 0 }), null);
  await stale[1].table.upsert(rows(1, 5));
  assert.deepEqual(await Array.fromAsync(table.scan()), rows(1, 5));
});

test("a stale instance's large write to a table that is long gone leaves nothing behind", async (world) => {
  const stale = await world.create(LOG);
  await stale.table.append(rows(1));
  const other = await world.open();
  await other.db.dropTable("t");
  await world.age(other);
  await failure("not_found", () => stale.table.append({ id: 1, text: noise(1_500_000) }));
  await world.age(other);
  assert.deepEqual((await world.stored()).map(({ key }) => key[1]), ["catalog"]);
});

for (const gone of ["table", "generation"]) {
  test(`upkeep that stalls until its ${gone} has been swept comes to an end`, async (world) => {
    const slow = await world.create(KEYED);
    await slow.table.upsert(rows(3));
    await slow.table.maintain();
    await slow.table.upsert(rows(3, 3));
    const held = slow.tap.hold(writes("manifest"));
    const maintaining = slow.db.maintain();
    await held.reached;
    const other = await world.open();
    await (gone === "table" ? other.db.dropTable("t") : other.table.rescale({ buckets: 2 }));
    await world.age(other);
    held.release();
    assert.deepEqual(await maintaining, { done: true });
  });
}

test("a lookup whose runs were merged and swept finds the new ones, and an open scan expires", async (world) => {
  const writer = await world.create(KEYED, { blockBytes: 256 });
  await writer.table.upsert(rows(2000));
  await writer.table.maintain();
  const [reader, scanner] = [await world.open(), await world.open()];
  await reader.table.get({ id: 0 });
  const scan = scanner.table.scan();
  await scan.next();
  await writer.table.upsert(rows(2000, 0, "new"));
  await reader.table.get({ id: 0 });
  await world.age(writer);
  await writer.table.upsert(rows(1, 5000));
  assert.deepEqual(await reader.table.get({ id: 1999 }), { id: 1999, text: "new 1999" });
  await failure("cursor_expired", () => Array.fromAsync(scan));
});

test("idle followers share one read a poll, however many partitions there are", async (world) => {
  const writer = await world.create({ ...LOG, partitionBy: ["id"] });
  await writer.table.append(rows(300));
  const { table, tap } = await world.open();
  const { cursor } = await table.readChanges({ from: "latest" });
  assert.equal((await tap.during(() => table.readChanges({ from: cursor }))).length, 2, "a poll by request");

  const followers = range(5).map(() => table.readChanges({ from: cursor, waitMs: 25_000 }));
  // Each follower has two timers, and the poller has one once it has slowed down.
  const asleep = (): boolean => world.host.waiting === 11;
  await until(asleep);
  const calls = await tap.during(async () => {
    for (const _ of range(10)) {
      world.host.advance(1000);
      await until(asleep);
    }
  });
  assert.deepEqual(calls.map(({ keys }) => isKind(keys[0], "feed")), range(10).map(() => true));

  await writer.table.append(rows(1, 7));
  world.host.advance(1000);
  for (const { segments } of await Promise.all(followers)) assert.equal(segments.length, 1);
});
