// Followers on one instance share one reading of the feed, and each still gets what it would have got alone.
import type { Change, ChangesOptions } from "../../actors/api/types.ts";
import { changesIn } from "../../actors/feed/page.ts";
import { Tail } from "../../actors/feed/tail.ts";
import { assert, failure } from "../support/assert.ts";
import { type KvCall, reads, waves } from "./tap.ts";
import { type Instance, KEYED, LOG, noise, range, rows, test, until, type World } from "./world.ts";

const WAIT_MS = 25_000;
/** The table's record is read with its bounds. */
const FEED_KINDS = ["feed", "bounds", "entry"] as const;

/** Followers of one instance, and what each has been given. They end when it closes. */
class Followers {
  readonly seen: Change[][] = [];
  readonly failures: unknown[] = [];

  constructor(private readonly world: World, private readonly instance: Instance) {}

  /** Resolves once all of them sleep. */
  async add(count: number, optionsOf: (index: number) => ChangesOptions = () => ({})): Promise<this> {
    for (const index of range(count)) {
      const seen: Change[] = [];
      this.seen.push(seen);
      void (async () => {
        for await (const page of this.instance.table.changes({ from: "latest", follow: true, ...optionsOf(index) })) {
          seen.push(...page.changes);
          if (optionsOf(index).consumer) await page.ack();
        }
      })().catch((error) => this.failures.push(error));
    }
    await this.asleep();
    return this;
  }

  /** Each sleeper has two timers, and the poller has one once it has slowed down. */
  asleep(): Promise<void> {
    return until(() => this.world.host.waiting > 2 * this.seen.length);
  }

  /** The clock moves meanwhile, since one that is late waits a moment for the others. */
  have(count: number): Promise<void> {
    return until(() => {
      this.world.host.advance(5);
      return this.seen.every(({ length }) => length === count);
    });
  }
}

/** Polls list the feed from its very start, backwards. How many there are depends only on how much time passes. */
function butPolls(calls: readonly KvCall[]): KvCall[] {
  return calls.filter((call) => !(reads("feed")(call) && call.keys[0].at(-1) === ""));
}

async function latest({ table }: Instance): Promise<string> {
  return (await table.readChanges({ from: "latest" })).cursor;
}

/** A table with one row, a writer, and another instance with followers. */
async function crowded(
  world: World,
  count = 3,
  definition: Record<string, unknown> = KEYED,
  optionsOf?: (index: number) => ChangesOptions,
) {
  const writer = await world.create(definition);
  await writer.table.write(undefined, rows(1, -1));
  const reader = await world.open();
  return {
    writer,
    reader,
    cursor: await latest(reader),
    followers: await new Followers(world, reader).add(count, optionsOf),
  };
}

for (const [kind, definition] of Object.entries({ "primary-key": KEYED, log: LOG })) {
  test(`a write to a ${kind} table is read once for followers of any columns and limit`, async (world) => {
    const optionsOf = (index: number) => ({ limit: [1, 4, 1000][index % 3], columns: [["id"], undefined][index % 2] });
    const { writer, reader, followers } = await crowded(world, 120, { ...definition, buckets: 8 }, optionsOf);
    await reader.table.write(undefined, rows(16, 100));
    await followers.have(16);
    await followers.asleep();
    for (const [round, { table }] of [reader, writer].entries()) {
      const calls = await reader.tap.during(async () => {
        await table.write(undefined, rows(16, 16 * round));
        world.host.advance(round * 1000);
        await followers.have(32 + 16 * round);
        await followers.asleep();
      });
      const feedReads = butPolls(calls).filter((call) => FEED_KINDS.some((kind) => reads(kind)(call)));
      // Each of the slowest followers' 16 pages is read after it was asked for.
      assert(feedReads.length <= 2 * 16 + 8, `${feedReads.length} reads`);
    }
    const alone = (await writer.changes()).slice(1);
    const idsOnly = alone.map((change) => ({ ...change, after: { id: change.after!.id } }));
    followers.seen.forEach((seen, index) => assert.deepEqual(seen, index % 2 ? alone : idsOnly));
  });
}

test("each of a stream of writes costs a crowd what it costs one follower, in as many round trips", async (world) => {
  const { reader, followers } = await crowded(world, 1);
  await reader.table.upsert(rows(1));
  await followers.have(1);
  let written = 1;
  const stream = async (): Promise<KvCall[]> => {
    await followers.asleep();
    for (const seen of followers.seen) seen.length = 0;
    return butPolls(
      await reader.tap.during(async () => {
        for (const count of range(10, 1)) {
          await reader.table.upsert(rows(1, written++));
          await followers.have(count);
        }
      }),
    );
  };
  // The commit, the feed, the table's record and the entry. A lone follower then looks again before it sleeps.
  assert((await stream()).length <= 10 * 6);
  await followers.add(300);
  const calls = await stream();
  assert.deepEqual([calls.length, waves(calls)], [10 * 4, 10 * 4]);
});

test("followers at different cursors share the reading that catches them up", async (world) => {
  const { writer, reader } = await crowded(world);
  const cursors: string[] = [];
  for (const id of range(40)) {
    cursors.push(await latest(writer));
    await writer.table.upsert(rows(1, id));
  }
  const cold = await world.open();
  await latest(cold);
  for (const { table, tap } of [reader, cold]) {
    const calls = await tap.during(async () => {
      const reading = Promise.all(cursors.toReversed().map((from) => table.readChanges({ from, waitMs: WAIT_MS })));
      world.host.advance(1000);
      assert.deepEqual((await reading).map(changesIn), range(40, 1));
    });
    assert(butPolls(calls).length <= 8, `${butPolls(calls).length} calls`);
  }
});

test("followers that come back late, one by one, wait and share a reading", async (world) => {
  const { reader, followers, cursor } = await crowded(world);
  await reader.table.upsert(rows(1));
  await followers.have(1);
  const calls = await reader.tap.during(async () => {
    const pages = [];
    for (const _ of range(60)) {
      pages.push(reader.table.readChanges({ from: cursor, waitMs: WAIT_MS }));
      await new Promise((resolve) => setTimeout(resolve));
    }
    world.host.advance(500);
    for (const page of await Promise.all(pages)) assert.deepEqual([changesIn(page), page.caughtUp], [1, true]);
  });
  assert(butPolls(calls).length <= 8, `${butPolls(calls).length} calls`);
});

test("idle followers cost no more than one, though their waits end at different times", async (world) => {
  const { reader, followers } = await crowded(world, 1);
  const pass = async (seconds: number, each?: () => Promise<unknown>): Promise<void> => {
    for (const _ of range(seconds)) {
      world.host.advance(1000);
      await followers.asleep();
      await each?.();
    }
  };
  const lone = await reader.tap.during(() => pass(50));
  await pass(25, () => followers.add(4));
  const crowd = await reader.tap.during(() => pass(50));
  assert(crowd.length <= lone.length, `${crowd.length} calls for a crowd, ${lone.length} for one`);
});

test("a read that begins after a write does not settle for a reading that was sent before it", async (world) => {
  const { writer, reader, cursor } = await crowded(world);
  const held = reader.tap.hold(reads("feed"), "after");
  const early = reader.table.readChanges({ from: cursor });
  await held.reached;
  await writer.table.upsert(rows(1));
  const late = [0, 1].map((waitMs) => reader.table.readChanges({ from: cursor, waitMs }));
  await new Promise((resolve) => setTimeout(resolve, 5));
  held.release();
  assert.equal(changesIn(await early), 0);
  for (const page of await Promise.all(late)) assert.deepEqual([changesIn(page), page.caughtUp], [1, true]);

  // The tail has one change for this cursor, and the feed has two.
  await writer.table.upsert(rows(1, 1));
  const waiting = reader.table.readChanges({ from: cursor, waitMs: WAIT_MS });
  world.host.advance(500);
  assert.equal(changesIn(await waiting), 2);
});

test("a crowd sees another instance's alter, reset and drop", async (world) => {
  const { writer, reader, followers, cursor } = await crowded(world, 3, { ...LOG, partitionBy: ["id"] });
  await writer.table.alter({ renameColumns: { text: "name" } });
  await writer.table.append({ id: 1, name: "new" });
  await writer.table.dropPartitions({ id: 1 });
  await failure("invalid", () => reader.table.readChanges({ from: cursor, columns: ["text"] }));
  await followers.have(2);
  for (const seen of followers.seen) {
    assert.deepEqual(seen.map(({ op, after }) => [op, after]), [["insert", { id: 1, name: "new" }], ["reset", null]]);
  }
  await followers.asleep();
  await writer.db.dropTable("t");
  world.host.advance(30_000);
  await until(() => followers.failures.length === 3);
  for (const error of followers.failures) await failure("cursor_expired", () => Promise.reject(error));
});

test("a cursor that retention has overtaken expires, though the tail still has its changes", async (world) => {
  const { writer, reader, followers, cursor } = await crowded(world, 3, { ...KEYED, retention: "1h" });
  await reader.table.upsert(rows(1));
  await followers.have(1);
  await (await world.open({ skewMs: 2 * 3_600_000 })).table.maintain();
  for (const { table } of [writer, reader]) {
    for (const waitMs of [0, 1]) await failure("cursor_expired", () => table.readChanges({ from: cursor, waitMs }));
  }
});

test("a damaged entry fails only the readers that need it", async (world) => {
  const writer = await world.create(LOG);
  const cursors: string[] = [];
  for (const id of range(4)) {
    await writer.table.append(rows(1, id));
    cursors.push(await latest(writer));
  }
  const { key, value } = (await world.stored("entry"))[1];
  await world.kv.set(key, value.with(-1, value.at(-1)! ^ 1));
  const { table } = await world.open();
  await table.readChanges({ from: cursors[3], waitMs: 1 });
  const read = (from: string) => table.readChanges({ from, waitMs: 1 }).then(changesIn, (error) => error.code);
  assert.deepEqual(await Promise.all([cursors[0], ...cursors].map(read)), ["corrupt", "corrupt", 2, 1, 0]);
});

test("one failed call to KV ends none of a crowd", async (world) => {
  const { reader, followers } = await crowded(world);
  for (const [at, kind] of (["bounds", "entry"] as const).entries()) {
    await reader.table.upsert(rows(1, 2 * at));
    await followers.have(2 * at + 1);
    reader.tap.fail(reads(kind));
    await reader.table.upsert(rows(1, 2 * at + 1));
    await followers.have(2 * at + 2);
  }
  assert.deepEqual(followers.failures, []);
});

test("a reading that a remote KV has lost does not hold up the next", async (world) => {
  const { table, tap } = await world.create(KEYED, { local: false });
  const from = (await table.readChanges({ from: "latest" })).cursor;
  const held = tap.hold(reads("feed"));
  const stuck = table.readChanges({ from, waitMs: 1 });
  await held.reached;
  await table.upsert(rows(1));
  const next = table.readChanges({ from });
  await new Promise((resolve) => setTimeout(resolve));
  world.host.advance(500);
  assert.equal(changesIn(await next), 1);
  held.release();
  await stuck;
});

test("what one follower does to its changes does not reach another", async (world) => {
  const columns = { id: "int32", text: "string?", data: "json?", raw: "bytes?" };
  const { reader, followers } = await crowded(world, 2, { columns, partitionBy: ["id"] });
  await reader.table.append({ id: 1, data: { list: [1] }, raw: new Uint8Array([1]) });
  await followers.have(1);
  const [[mine], [theirs]] = followers.seen;
  const expected = structuredClone(theirs);
  (mine.after!.data as { list: number[] }).list.push(2);
  (mine.after!.raw as Uint8Array).fill(9);
  mine.after!.id = mine.partition.values.id = 7;
  assert.deepEqual([theirs, (await reader.changes())[1]], [expected, expected]);
});

test("the tail is bounded, leaves a slow follower to read for itself, and is let go", async (world) => {
  // Every feed item names its partition, so a long name fills the window with few commits.
  const text = "p".repeat(500);
  const writer = await world.create({ ...KEYED, primaryKey: ["text", "id"], partitionBy: ["text"], buckets: 64 });
  const write = (count: number, first: number) => writer.table.upsert(range(count, first).map((id) => ({ id, text })));
  await write(1, -1);
  const reader = await world.open();
  const { context: { cache }, router } = reader.db.engine;
  const slow = await latest(reader);
  const stop = new AbortController();
  const followers = await new Followers(world, reader).add(2, () => ({ signal: stop.signal, columns: ["id"] }));
  for (const round of range(3)) {
    for (const step of range(6)) await write(200, 1200 * round + 200 * step);
    world.host.advance(1000);
    await followers.have(1200 * (round + 1));
    await followers.asleep();
  }
  const { window } = Tail.of(router.table("t"))!.current!;
  assert(window.isFull && window.memoryBytes < 5 << 20, `${window.memoryBytes} bytes`);
  stop.abort();
  await until(() => world.host.waiting === 1);
  const first = await reader.table.readChanges({ from: slow, limit: 1, waitMs: WAIT_MS });
  const own = await writer.table.readChanges({ from: slow, limit: 1 });
  assert.deepEqual({ ...first, state: null }, { ...own, state: null });
  assert(cache.bytes > 4 << 20);
  world.host.advance(5000);
  assert.equal(Tail.of(router.table("t")), undefined);
  assert(cache.bytes < 100_000, `${cache.bytes} bytes`);
});

test("a follower that is far behind fills the tail once, however slow it is or small the cache", async (world) => {
  const text = "p".repeat(500);
  const writer = await world.create({ ...KEYED, primaryKey: ["text", "id"], partitionBy: ["text"], buckets: 64 });
  const from = await latest(writer);
  for (const step of range(20)) await writer.table.upsert(range(200, 200 * step).map((id) => ({ id, text })));
  for (const [cacheBytes, pauseMs] of [[64 << 20, 5000], [1 << 20, 0]]) {
    const { table, tap } = await world.open({ cacheBytes });
    let { cursor } = await table.readChanges({ from, limit: 10, waitMs: WAIT_MS });
    const calls = await tap.during(async () => {
      for (const _ of range(3)) {
        world.host.advance(pauseMs);
        ({ cursor } = await table.readChanges({ from: cursor, limit: 10, waitMs: WAIT_MS }));
      }
    });
    assert.equal(calls.filter(reads("feed")).length, 3, `with a cache of ${cacheBytes} bytes`);
  }
});

test("a crowd is given a large page a group at a time", async (world) => {
  const { reader, cursor } = await crowded(world, 2, LOG);
  let given = 0;
  const pages = range(30).map(() => reader.table.readChanges({ from: cursor, waitMs: WAIT_MS }));
  for (const page of pages) page.then(() => given++);
  await until(() => world.host.waiting > 64);
  await reader.table.append({ id: 1, text: noise(500_000) });
  await Promise.race(pages);
  for (const _ of range(100)) await Promise.resolve();
  assert(given < 12, `${given} at once`);
  assert.equal(new Set(await Promise.all(pages)).size, 1, "the page was decoded more than once");
});

test("consumers share the reading, and an ack is one commit", async (world) => {
  const { reader, followers } = await crowded(world, 20, KEYED, (index) => ({ consumer: `c${index}` }));
  // Each has a third timer, to renew its lease.
  const acked = (): Promise<void> => until(() => world.host.waiting > 60);
  await acked();
  await reader.table.upsert(rows(1));
  await followers.have(1);
  await acked();
  const calls = await reader.tap.during(async () => {
    await reader.table.upsert(rows(1, 1));
    await followers.have(2);
    await acked();
  });
  assert.deepEqual(Object.values(Object.groupBy(butPolls(calls), ({ type }) => type)).map(({ length }) => length), [
    21,
    1,
    2,
  ]);
  assert((await reader.table.describe()).consumers.every(({ lag }) => lag.changes === 0));
});

test("rollups and followers read a source's entries once between them", async (world) => {
  const { db, table, tap } = await world.create({ ...LOG, buckets: 2 });
  const names = ["a", "b", "c"];
  for (const name of names) {
    await db.define({
      name,
      columns: { id: "int32" },
      primaryKey: ["id"],
      rollup: { from: "t", select: { id: "id" } },
    });
    await db.table(name).maintain();
  }
  const { cursor } = await table.readChanges({ from: "latest" });
  for (const id of range(10)) await table.append(rows(1, id));
  const space = db.engine.router.table("t").actor.cached!.keys.space;
  const calls = await tap.during(async () => {
    await table.readChanges({ from: cursor, waitMs: 1 });
    for (const name of names) await db.table(name).maintain();
  });
  assert(calls.filter((call) => reads("entry")(call) && call.keys[0][1] === space).length <= 2);
  for (const name of names) assert.equal((await db.table(name).page()).rows.length, 10);
});
