// What a log's expired partitions leave in KV.
import { HOUR, range, test } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, latest } from "../support/site.ts";

const EXPIRING = { columns: { at: "timestamp" }, partitionBy: ["hour(at)"], ttl: { column: "at", after: "1h" } };

// An idempotency key holds a generation for a day, so it is swept before its reset is or after, by the retention.
const KINDS = [["1s", false], ["1s", true], ["2d", true], ["forever", false], ["forever", true]] as const;
for (const [retention, isMarked] of KINDS) {
  test(`an expiring log levels off with a retention of ${retention}${isMarked ? " and marks" : ""}`, async (world) => {
    const { db, table } = await world.create({ ...EXPIRING, retention });
    const commits = [];
    for (const round of range(24)) {
      await table.append({ at: world.host.now() }, { idempotencyKey: isMarked ? `${round}` : undefined });
      await db.maintain();
      // It passes over the entries that are swept.
      await Array.fromAsync(table.changes({ from: "earliest" }));
      commits.push((await world.stored("feed")).length);
      world.host.advance(12 * HOUR);
    }
    const { length } = await world.stored("gone");
    assert(length <= 4, `${length} swept generations are still recorded`);
    assert.equal(commits[23], commits[15], `the feed grows: ${commits}`);
  });
}

test("a follower of an expiring log that would miss a reset is told, and one that is nearer is not", async (world) => {
  const { db, table } = await world.create(EXPIRING);
  const cursors = [];
  for (const _round of range(6)) {
    await table.append({ at: world.host.now() });
    cursors.push(await latest(table));
    await db.maintain();
    world.host.advance(12 * HOUR);
  }
  await failure("cursor_expired", () => changesOf(table, cursors[0]));
  assert.deepEqual((await changesOf(table, cursors[4])).map(({ op }) => op).sort(), ["insert", "reset", "reset"]);
});

test("an expiring log's feed levels off though a partition was dropped before it had a ttl", async (world) => {
  const { db, table } = await world.create({ ...EXPIRING, ttl: undefined, retention: "forever" });
  await table.append({ at: world.host.now() });
  await table.dropPartitions((await table.partitions())[0].values);
  await table.alter({ ttl: EXPIRING.ttl });
  const commits = [];
  for (const _round of range(16)) {
    await table.append({ at: world.host.now() });
    await db.maintain();
    commits.push((await world.stored("feed")).length);
    world.host.advance(12 * HOUR);
  }
  assert.equal(commits[15], commits[9], `the feed grows: ${commits}`);
});

test("a follower has the ttl's duration to read a reset", async (world) => {
  const { db, table } = await world.create({ ...EXPIRING, ttl: { column: "at", after: "30d" }, retention: "forever" });
  await table.append({ at: world.host.now() });
  const cursor = await latest(table);
  await table.dropPartitions((await table.partitions())[0].values);
  for (const _round of range(4)) {
    world.host.advance(7 * 24 * HOUR);
    await db.maintain();
  }
  assert.deepEqual((await changesOf(table, cursor)).map(({ op }) => op), ["reset"]);
});
