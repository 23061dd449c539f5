// A wrong clock makes things expire early or late. It hides no change, and holds nothing else up.
import { assert, failure } from "../support/assert.ts";
import { reads } from "./tap.ts";
import { DAY, HOUR, type Instance, LOG, MINUTE, range, rows, test, until, type World } from "./world.ts";

const YEAR = 365 * DAY;
const iso = (time: number) => new Date(time).toISOString();
const idsFrom = async (instance: Instance, from: string) =>
  (await instance.changes(from)).map(({ after }) => after!.id);

/** Commit n is made at `start + n` seconds. Five in six are stamped by a clock that is an hour behind. */
async function disorderedLog(world: World, commits: number) {
  const good = await world.create({ ...LOG, partitionBy: ["text"] });
  const late = await world.open({ skewMs: -HOUR });
  const start = world.host.now();
  for (const id of range(commits)) {
    await (id % 6 === 0 ? good.table.append({ id, text: "good" }) : late.table.append({ id, text: "late" }));
    world.host.advance(1000);
  }
  return { good, start };
}

test("a feed from a time skips nothing when a clock is behind, before and after upkeep has measured it", async (world) => {
  const { good, start } = await disorderedLog(world, 1500);
  for (const measured of [false, true]) {
    if (measured) await good.table.maintain();
    for (const first of [0, 600, 1020, 1494]) {
      assert.deepEqual(await idsFrom(good, iso(start + first * 1000)), range(1500 - first, first));
    }
  }
});

test("a late time in a measured feed is found without reading the feed", async (world) => {
  const instance = await world.create(LOG);
  const start = world.host.now();
  for (const id of range(3000)) {
    await instance.table.append({ id, text: "" });
    world.host.advance(1000);
  }
  const bytesRead = async () => {
    const calls = await instance.tap.during(async () => {
      assert.deepEqual(await idsFrom(instance, iso(start + 2990_000)), range(10, 2990));
    });
    return calls.filter(reads("feed")).reduce((sum, { bytes }) => sum + bytes, 0);
  };
  const unmeasured = await bytesRead();
  await instance.table.maintain();
  assert(await bytesRead() < unmeasured / 5);
});

test("a feed from a time to come gives nothing earlier, however long it is left, and then everything", async (world) => {
  const instance = await world.create({ ...LOG, retention: "1h", partitionBy: ["text"] });
  const { table } = instance;
  await table.append({ id: 0, text: "" });
  const { cursor } = await table.readChanges({ from: iso(world.host.now() + DAY) });
  await table.consumers.acquire("c", { holder: "w", from: cursor });
  await table.append({ id: 1, text: "" });
  assert.deepEqual(await idsFrom(instance, cursor), []);
  world.host.advance(2 * HOUR);
  await table.maintain();
  await table.append({ id: 2, text: "" });
  const [{ lag, expired }] = (await table.describe()).consumers!;
  assert.deepEqual({ lag, expired }, { lag: { changes: 0, ms: 0 }, expired: undefined });
  world.host.advance(DAY);
  await table.append({ id: 3, text: "" });
  await (await world.open({ skewMs: -DAY })).table.append({ id: 4, text: "late" });
  assert.deepEqual(await idsFrom(instance, cursor), [3, 4]);
  world.host.advance(2 * HOUR);
  await table.maintain();
  await failure("cursor_expired", () => idsFrom(instance, cursor));
});

test("a follower whose time has come takes the next change, whatever its writer's clock says", async (world) => {
  const { table, tap } = await world.create(LOG);
  const late = await world.open({ skewMs: -HOUR });
  const waiting = table.readChanges({ from: iso(world.host.now() + 5000), waitMs: MINUTE });
  await until(() => world.host.waiting >= 2);
  const looking = tap.hold(reads("single"));
  world.host.advance(5000);
  await looking.reached;
  looking.release();
  await new Promise((resolve) => setTimeout(resolve, 50));
  await late.table.append({ id: 1, text: "" });
  const polling = setInterval(() => world.host.advance(1000), 5);
  const page = await waiting.finally(() => clearInterval(polling));
  assert.equal(page.segments.length, 1);
});

test("a write from a clock a year ahead neither stamps later changes nor stops retention", async (world) => {
  const instance = await world.create({ ...LOG, retention: "1d" });
  const start = world.host.now();
  await (await world.open({ skewMs: YEAR })).table.append({ id: 0, text: "" });
  await instance.table.append({ id: 1, text: "" });
  assert.equal(Date.parse((await instance.changes())[1].time), start);
  world.host.advance(23 * HOUR);
  await instance.table.append({ id: 2, text: "" });
  await instance.table.maintain();
  assert.deepEqual(await idsFrom(instance, "earliest"), [0, 1, 2]);
  world.host.advance(2 * HOUR);
  assert.deepEqual(await instance.table.maintain(), { done: true });
  assert.deepEqual(await idsFrom(instance, "earliest"), [2]);
  assert.deepEqual(await idsFrom(instance, iso(start + HOUR)), [2]);
  await failure("cursor_expired", () => idsFrom(instance, iso(start)));
});

test("upkeep on a clock a year behind trims nothing that is young", async (world) => {
  const instance = await world.create({ ...LOG, retention: "1d" });
  const late = await world.open({ skewMs: -YEAR });
  await instance.table.append({ id: 0, text: "" });
  await late.table.append({ id: 1, text: "" });
  await late.table.maintain();
  await instance.table.maintain();
  assert.deepEqual(await idsFrom(instance, "earliest"), [0, 1]);
});

test("a worker that dies on a clock a year ahead does not keep its lease for that year", async (world) => {
  const { table } = await world.create(LOG);
  await (await world.open({ skewMs: MINUTE })).table.consumers.acquire("near", { holder: "first" });
  await failure("conflict", () => table.consumers.acquire("near", { holder: "second" }));
  await (await world.open({ skewMs: YEAR })).table.consumers.acquire("far", { holder: "first" });
  await table.consumers.acquire("far", { holder: "second" });
  await failure("conflict", () => table.consumers.renew("far", "first"));
});

test("a backup that dies on a clock a year ahead does not stop sweeping for that year", async (world) => {
  const instance = await world.create({ ...LOG, retention: "1h" });
  await instance.table.append(rows(10));
  await (await world.open({ skewMs: YEAR })).db.backup().getReader().read();
  await world.age(instance);
  assert.deepEqual([await world.stored("pin"), await world.stored("entry")], [[], []]);
});

test("a dropped partition waits for a rollup whose next change was stamped a year ahead", async (world) => {
  const instance = await world.create({ ...LOG, partitionBy: ["text"] });
  const { db, table } = instance;
  await db.define({
    name: "copy",
    columns: { id: "int32" },
    primaryKey: ["id"],
    rollup: { from: "t", select: { id: "id" } },
  });
  await db.table("copy").maintain();
  await (await world.open({ skewMs: YEAR })).table.append({ id: 1, text: "a" });
  await table.dropPartitions({ text: "a" });
  world.host.advance(2 * HOUR);
  const failing = await world.open({ onError() {} });
  failing.tap.fail(reads("entry"));
  assert.deepEqual(await failing.table.maintain(), { done: false });
  await db.table("copy").maintain();
  assert.deepEqual(await db.table("copy").get({ id: 1 }), { id: 1 });
});
