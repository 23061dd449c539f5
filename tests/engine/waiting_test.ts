// Who waits for whom among a bucket's writers, readers and upkeep, on one instance and on two.
import { Budget } from "../../actors/budget.ts";
import { Mailbox } from "../../actors/mailbox.ts";
import { assert, failure } from "../support/assert.ts";
import { reads, writes } from "./tap.ts";
import { DAY, type Instance, KEYED, MINUTE, range, rows, test, until } from "./world.ts";

const REMOTE = { local: false };
/** With these, a call of a few hundred rows is packed and staged as runs. */
const SMALL_SLICES = { ...REMOTE, sliceBytes: 4000, entryBytes: 600 };

const flush = async (instance: Instance) => (await instance.bucket()).actor.flush(true);
const manifestOf = async (instance: Instance) => (await instance.bucket()).actor.manifest();

test("a write does not wait for a flush's commit", async (world) => {
  const instance = await world.create(KEYED, REMOTE);
  await instance.table.upsert(rows(3));
  const held = instance.tap.hold(writes("chunk"));
  const maintaining = instance.table.maintain();
  await held.reached;
  await instance.table.upsert(rows(1, 3));
  held.release();
  await maintaining;
  assert.deepEqual(await instance.scan(), rows(4));
});

test("a write that has landed does not wait for a reader that is replaying it", async (world) => {
  const instance = await world.create(KEYED, REMOTE);
  await instance.table.upsert(rows(1));
  const reply = instance.tap.hold(writes("head"), "after");
  const writing = instance.table.upsert(rows(1, 5));
  await reply.reached;
  const replay = instance.tap.hold(reads("entry"));
  const found = instance.table.get({ id: 5 });
  await replay.reached;
  reply.release();
  assert.equal((await writing).changed, 1);
  replay.release();
  assert.deepEqual(await found, rows(1, 5)[0]);
});

test("reads do not wait while a large write is decided, although the bucket has moved on", async (world) => {
  const [instance, other] = [await world.create(KEYED, SMALL_SLICES), await world.open(REMOTE)];
  await instance.table.upsert(rows(5));
  const held = instance.tap.hold(writes("chunk"));
  const writing = instance.table.upsert(rows(500, 0, "large"));
  await held.reached;
  await other.table.upsert(rows(1, 5));
  await other.table.maintain();
  assert.deepEqual([await instance.scan(), await instance.table.get({ id: 5 })], [rows(6), rows(6)[5]]);
  held.release();
  await writing;
  assert.deepEqual(await other.scan(), rows(500, 0, "large"));
  assert.equal((await other.changes()).filter(({ op }) => op === "update").length, 6);
});

test("a large write that seems to change nothing has seen one state of the bucket", async (world) => {
  const [other, instance] = [await world.create(KEYED, REMOTE), await world.open(SMALL_SLICES)];
  await other.table.upsert([...rows(1, 1999), ...rows(1, -1)]);
  await other.table.maintain();
  await instance.table.describe();
  const held = instance.tap.hold(reads("chunk"));
  const deleting = instance.table.delete(range(2000).map((id) => ({ id })));
  await held.reached;
  // At every moment the first key or the last is there.
  await other.table.upsert(rows(1));
  await other.table.delete({ id: 1999 });
  await instance.table.get({ id: 0 });
  held.release();
  assert.equal((await deleting).changed, 1);
  assert.deepEqual(await other.scan(), rows(1, -1));
});

test("a large write whose retry lands first is a duplicate, not an overflow", async (world) => {
  const merge = { engine: "aggregate", functions: { n: "sum" } } as const;
  const other = await world.create({ columns: { id: "int32", n: "int32" }, primaryKey: ["id"], merge }, REMOTE);
  await other.table.upsert({ id: 0, n: 1 });
  await other.table.maintain();
  const instance = await world.open(SMALL_SLICES);
  const batch = range(2000).map((id) => ({ id, n: id === 1999 ? 2e9 : 1 }));
  await instance.table.describe();
  const held = instance.tap.hold(reads("chunk"));
  const first = instance.table.upsert(batch, { idempotencyKey: "once" });
  await held.reached;
  await other.table.upsert(batch, { idempotencyKey: "once" });
  await instance.table.get({ id: 1999 });
  held.release();
  assert.equal((await first).duplicate, true);
});

test("a large write publishes its runs, although another instance has taken the epoch", async (world) => {
  const [instance, other] = [await world.create(KEYED, SMALL_SLICES), await world.open(REMOTE)];
  for (const round of range(4)) {
    await instance.table.upsert(rows(2, round * 2));
    await flush(instance);
  }
  await other.table.maintain();
  assert(other.counters.compactions > 0);
  await instance.table.upsert(rows(500));
  const calls = await instance.tap.during(() => instance.table.get({ id: 400 }));
  assert.deepEqual([instance.counters.flushes, calls.filter(reads("entry"))], [5, []]);
});

test("a writer that must flush waits under a second for a claim whose holder has died", async (world) => {
  const [writer, other] = [await world.create(KEYED, { ...REMOTE, flushEntries: 1 }), await world.open(REMOTE)];
  await writer.table.upsert(rows(1));
  await flush(writer);
  for (const id of range(4, 1)) await writer.table.upsert(rows(1, id));
  other.tap.fail(writes("chunk"));
  await failure("unavailable", () => other.table.maintain());

  const start = world.host.now();
  let isWritten = false;
  const writing = writer.table.upsert(rows(1, 5)).then(() => isWritten = true);
  await until(() => (world.host.advance(1), isWritten));
  await writing;
  assert(world.host.now() - start < 1000, `it waited ${world.host.now() - start} ms`);
  assert.equal(writer.counters.flushes, 2);
});

test("repacking that was left to an instance which then closed is done later", async (world) => {
  const [first, second] = [await world.create(KEYED, REMOTE), await world.open(REMOTE)];
  for (const id of range(100)) await first.table.upsert(rows(1, id));
  await flush(first);
  await first.db.close();
  assert.equal(await second.db.engine.upkeep.maintainAll(new Budget(world.host), false), false);
  world.host.advance(10 * MINUTE);
  assert.deepEqual(await second.db.maintain(), { done: true });
  assert.equal((await world.stored("entry")).length, 1);
});

test("marks expire although a cold writer is at work when their day comes", async (world) => {
  const first = await world.create(KEYED, REMOTE);
  await first.table.upsert(rows(1), { idempotencyKey: "once" });
  await first.table.maintain();
  world.host.advance(3 * DAY);
  const second = await world.open(REMOTE);
  const held = second.tap.hold(reads("ticket"));
  const writing = second.table.upsert(rows(1, 1));
  await held.reached;
  const maintaining = second.table.maintain();
  // Long enough for upkeep to finish, if it did not wait for the writer's turn.
  await new Promise((resolve) => setTimeout(resolve, 200));
  held.release();
  await Promise.all([writing, maintaining]);
  await world.age(second);
  assert.deepEqual((await manifestOf(second)).marks, []);
});

Deno.test("a full mailbox refuses new work, and still takes a turn that finishes a write", async () => {
  const mailbox = new Mailbox();
  const first = Promise.withResolvers<void>();
  const turns = range(100_001).map(() => mailbox.run(() => first.promise));
  await failure("overloaded", () => mailbox.run(() => "refused"));
  const owed = [mailbox.run(() => "owed", true), mailbox.step(() => "step")];
  first.resolve();
  assert.deepEqual((await Promise.all([...turns, ...owed])).slice(-2), ["owed", "step"]);
});
