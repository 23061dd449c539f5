// Expiry is exact, costs what has expired, and survives races and kills.
import { Budget } from "../../actors/budget.ts";
import { expireRows } from "../../actors/upkeep/expiry.ts";
import { connect } from "../../http/client/mod.ts";
import { createHandler } from "../../http/handler.ts";
import { backUp } from "../backup/support.ts";
import { isKind, type KvCall, reads, writes } from "../engine/tap.ts";
import { DAY, HOUR, type Instance, MINUTE, noise, range, test, type World } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { changesOf, Site } from "../support/site.ts";

const TTL = { column: "at", after: "5h" };
const TTL_MS = 5 * HOUR;
const TIMED = { columns: { id: "int32", at: "timestamp?" }, primaryKey: ["id"], ttl: TTL };
const HOURLY = { columns: TIMED.columns, partitionBy: ["hour(at)"], ttl: TTL };

/** Rows that expire in that many milliseconds. */
function expiring({ host }: World | Site, ms: number, ids: number[]) {
  return ids.map((id) => ({ id, at: host.now() + ms - TTL_MS }));
}

function expire({ db: { engine } }: Instance): Promise<boolean> {
  return expireRows(engine.router.table("t"), new Budget(engine.context.host));
}

async function storedRows({ table }: Pick<Instance, "table">): Promise<number> {
  return (await table.stats()).rows;
}

async function expiredIds(table): Promise<number[]> {
  return (await changesOf(table)).filter(({ expired }) => expired).map(({ before }) => before.id).sort((a, b) => a - b);
}

/** A routine pass of a new instance on a remote KV, after that long. */
async function cron(world: World, afterMs: number): Promise<KvCall[]> {
  world.host.advance(afterMs);
  const { db: { engine }, tap } = await world.open({ local: false });
  return await tap.during(() => engine.upkeep.runCron(new Budget(world.host)));
}

test("a row expires at the very millisecond, and a date counts from its start in UTC", async (world) => {
  const { db } = await world.open();
  const today = new Date(world.host.now()).toISOString();
  const cases = [["timestamp", today, 0], ["timestamp", today.replace("Z", "001Z"), 1], [
    "date",
    today.slice(0, 10),
    0,
  ]];
  for (const [nth, [type, at]] of cases.entries()) {
    const table = await db.createTable({ ...TIMED, name: `t${nth}`, columns: { id: "int32", at: type } });
    const [first, last] = ["0001-01-01", "9999-12-31"].map((day) => type === "date" ? day : `${day}T00:00:00Z`);
    await table.upsert([{ id: 1, at }, { id: 2, at: first }, { id: 3, at: last }]);
  }
  world.host.advance(TTL_MS - 1);
  for (const ms of [-1, 0, 1]) {
    for (const [nth, [, , lateMs]] of cases.entries()) {
      const table = db.table(`t${nth}`);
      const ids = ms < lateMs ? [1, 3] : [3];
      const found = await table.getMany([1, 2, 3].map((id) => ({ id })));
      assert.deepEqual([found.flatMap((row) => row?.id ?? []), (await table.page()).rows.map(({ id }) => id)], [
        ids,
        ids,
      ]);
      await table.maintain();
      assert.equal(await storedRows({ table }), ids.length);
    }
    world.host.advance(1);
  }
});

test("a log's partition goes at the very millisecond at which its last row would expire", async (world) => {
  const { db } = await world.open();
  const cases = [
    ["timestamp", "hour(at)", "2032-02-03T04:05:00Z", "2032-02-03T05:00Z"],
    ["date", "at", "2032-02-04", "2032-02-04"],
    ["timestamp", "day(at)", "2032-02-04T00:00:00Z", "2032-02-05"],
    ["date", "month(at)", "2032-02-01", "2032-02-29"],
    ["timestamp", "year(at)", "2032-01-01T00:00:00Z", "2033-01-01"],
  ];
  for (const [type, span, at, end] of cases) {
    const table = await db.createTable({ name: "t", columns: { at: type }, partitionBy: [span], ttl: TTL });
    await table.append({ at });
    for (const [ms, rows] of [[-1, 1], [0, 0]]) {
      world.host.advance(Date.parse(end) + TTL_MS + ms - world.host.now());
      await table.maintain();
      assert.equal(await storedRows({ table }), rows, span);
    }
    await db.dropTable("t");
  }
});

test("a row token's reads lack an expired row, and its feed has the expiry", async (world) => {
  const { db, table } = await world.create(TIMED);
  const { token } = await db.createToken({ tables: ["t"], can: ["read"], where: { id: 1 } });
  const own = connect("http://freshet.test", { token, fetch: createHandler(db, { token: "admin" }) }).table("t");
  await table.upsert(expiring(world, 1, [1, 2]));
  assert.equal((await own.get({ id: 1 })).id, 1);
  world.host.advance(1);
  assert.deepEqual([await own.get({ id: 1 }), (await own.page()).rows], [null, []]);
  await table.maintain();
  assert.deepEqual(await expiredIds(own), [1]);
});

test("a primary-key table's partition of a span of time goes once it is empty, and no reader is told", async (world) => {
  const definition = { ...TIMED, columns: { id: "int32", at: "timestamp" }, primaryKey: ["id", "at"] };
  const instance = await world.create({ ...definition, partitionBy: ["hour(at)"] });
  const { db, table } = instance;
  const view = await table.createView({ name: "v", select: { rows: "count()" } });
  const early = expiring(world, MINUTE, [0]);
  await table.upsert([...early, ...expiring(world, HOUR, [1])]);
  for (const [ms, partitions] of [[MINUTE, 2], [HOUR - MINUTE - 1, 2], [1, 1], [HOUR, 0]]) {
    world.host.advance(ms);
    assert.deepEqual(await db.maintain(), { done: true });
    assert.equal((await table.partitions()).length, partitions);
  }
  await table.upsert(early);
  for (const _ of range(3)) {
    await db.maintain();
    world.host.advance(2 * HOUR);
  }
  assert.deepEqual(await table.partitions(), []);
  assert.deepEqual([await expiredIds(table), (await changesOf(table)).length], [[0, 0, 1], 6]);
  assert.deepEqual((await view.page()).rows, [{ rows: 0n }]);
  await world.age(instance);
  const { keys } = await db.engine.router.table("t").actor.state();
  const kinds = (await world.stored()).map(({ key }) => key).filter((key) => key[1] === keys.space);
  assert.deepEqual(
    (["partition", "head", "expiry"] as const).map((kind) => kinds.filter((key) => isKind(key, kind)).length),
    [0, 0, 1],
  );
});

test("a row that comes as its empty partition is being dropped keeps it until that row's delete", async (world) => {
  const definition = { ...TIMED, columns: { id: "int32", at: "timestamp" }, primaryKey: ["id", "at"] };
  const janitor = await world.create({ ...definition, partitionBy: ["hour(at)"] });
  const [first, late] = expiring(world, 0, [1, 2]);
  await janitor.table.upsert(first);
  await expire(janitor);
  world.host.advance(HOUR);
  const sealing = janitor.tap.hold(({ type, keys }) => type === "commit" && keys[0][1] === "table");
  const pass = expire(janitor);
  await sealing.reached;
  await (await world.open()).table.upsert(late);
  sealing.release();
  await pass;
  assert.equal(await storedRows(janitor), 1);
  await janitor.table.maintain();
  assert.deepEqual([await expiredIds(janitor.table), await janitor.table.partitions()], [[1, 2], []]);
});

test("a row that is refreshed while upkeep is deleting it survives, and expires in its turn", async (world) => {
  const janitor = await world.create(TIMED);
  const writer = await world.open();
  await writer.table.upsert(expiring(world, MINUTE, range(3)));
  world.host.advance(MINUTE);
  const held = janitor.tap.hold(writes("head"));
  const pass = janitor.table.maintain();
  await held.reached;
  await writer.table.upsert(expiring(world, HOUR, [1]));
  held.release();
  assert.deepEqual(await pass, { done: true });
  assert.deepEqual((await janitor.scan()).map(({ id }) => id), [1]);
  world.host.advance(HOUR);
  await janitor.db.maintain();
  assert.deepEqual(await expiredIds(janitor.table), [0, 1, 1, 2]);
});

test("a ttl that is lengthened while upkeep is deleting by the old one keeps its rows", async (world) => {
  for (const [definition, match] of [[TIMED, writes("head")], [HOURLY, reads("partition")]] as const) {
    const janitor = await world.create(definition);
    await janitor.table.write(undefined, expiring(world, HOUR, [1]));
    await janitor.table.maintain();
    world.host.advance(3 * HOUR);
    const held = janitor.tap.hold(match);
    const pass = janitor.table.maintain();
    await held.reached;
    await (await world.open()).table.alter({ ttl: { ...TTL, after: "1d" } });
    held.release();
    await pass;
    assert.equal(await storedRows(janitor), 1);
    world.host.advance(DAY);
    await janitor.db.maintain();
    assert.equal(await storedRows(janitor), 0);
    await janitor.db.dropTable("t");
  }
});

test("a slow instance's older view of a bucket does not put off a row that another has found", async (world) => {
  const slow = await world.create(TIMED);
  await slow.table.upsert(expiring(world, 3 * HOUR, [1]));
  await expire(slow);
  await slow.table.upsert(expiring(world, 2 * HOUR, [2]));
  const held = slow.tap.hold(writes("expiry"));
  const pass = expire(slow);
  await held.reached;
  const other = await world.open();
  await other.table.upsert(expiring(world, HOUR, [3]));
  await expire(other);
  held.release();
  await pass;
  world.host.advance(HOUR);
  await expire(other);
  assert.deepEqual(await expiredIds(other.table), [3]);
});

test("a late row that another instance notes while its partition is being dropped goes too", async (world) => {
  const slow = await world.create(HOURLY);
  const late = expiring(world, HOUR, [1]);
  await slow.table.append(late);
  await expire(slow);
  world.host.advance(3 * HOUR);
  const held = slow.tap.hold(writes("expiry"));
  const pass = expire(slow);
  await held.reached;
  const behind = await world.open({ skewMs: -3 * HOUR });
  await behind.table.append(late);
  await expire(behind);
  held.release();
  await pass;
  await expire(slow);
  assert.equal(await storedRows(slow), 0);
});

test("a pass opens only the buckets that are due, and does not read the dead entries again", async (world) => {
  // Each entry of the index fills a block.
  const settings = { blockBytes: 64 };
  const shape = { columns: { ...TIMED.columns, pad: "string" }, primaryKey: ["id", "pad"] };
  const writer = await world.create({ ...TIMED, ...shape, partitionBy: ["truncate(10000, id)"] }, settings);
  const upsert = (rows) => writer.table.upsert(rows.map((row) => ({ ...row, pad: "-".repeat(64) })));
  await upsert(range(30, 1).flatMap((nth) => expiring(world, HOUR, [nth * 10_000])));
  await upsert(range(1500).flatMap((id) => expiring(world, id + 1, [id])));
  // The hundred that go here are too few for a merge to drop their entries.
  for (const ms of [0, 100, 1]) {
    world.host.advance(ms);
    await writer.table.maintain();
  }
  world.host.advance(1);
  const cold = await world.open(settings);
  const calls = await cold.tap.during(() => expire(cold));
  const keys = calls.flatMap(({ keys }) => keys);
  assert.equal(new Set(keys.filter((key) => isKind(key, "head")).map(String)).size, 1);
  const bytes = calls.filter(reads("chunk")).reduce((sum, { bytes }) => sum + bytes, 0);
  // Most of it is index pages. The dead entries would add 18,000.
  assert(bytes < 48_000, `it read ${bytes} bytes of runs`);

  // This one lies among the dead entries.
  await upsert(expiring(world, -50, [9999]));
  await writer.table.maintain();
  assert.equal(await storedRows(writer), 30 + 1500 - 102);
});

test("a log's pass lists no partitions, and an idle look takes one round trip", async (world) => {
  const instance = await world.create(HOURLY);
  await instance.table.append(range(12).flatMap((id) => expiring(world, id * HOUR, [id])));
  await expire(instance);
  world.host.advance(HOUR);
  const calls = await instance.tap.during(() => expire(instance));
  assert(!calls.some((call) => call.type === "list" && reads("partition")(call)));
  assert.equal(await storedRows(instance), 11);
  await expire(instance);
  const idle = await instance.tap.during(() => expire(instance));
  assert.deepEqual([idle.length, new Set(idle.map(({ wave }) => wave)).size], [4, 1]);
});

const ARRIVALS = {
  "a write": ({ table }, rows) => table.upsert(rows),
  "a bulk write": ({ table }, rows) => table.load(rows),
  async "a rescale"({ table }, rows) {
    await table.upsert(rows);
    await table.maintain();
    await table.rescale({ buckets: 3 });
  },
  async "an alter"({ table }, rows) {
    await table.alter({ ttl: null });
    await table.upsert(rows);
    await table.maintain();
    await table.alter({ ttl: TTL });
  },
  async "a restore"({ db, table }, rows) {
    await table.upsert(rows);
    await table.maintain();
    const backup = await backUp(db);
    await db.dropTable("t");
    await db.restore(backup);
  },
};

for (const [name, arrive] of Object.entries(ARRIVALS)) {
  test(`after ${name}, routine passes cost nothing until a row expires, and then delete it`, async (world) => {
    const instance = await world.create(TIMED, { local: false });
    await cron(world, 0);
    const due = world.host.now() + 10 * HOUR;
    await arrive(instance, [...expiring(world, 10 * HOUR, range(5)), ...expiring(world, 11 * HOUR, [5])]);
    for (const ms of [5 * MINUTE, HOUR, 2 * HOUR, 2 * HOUR]) await cron(world, ms);
    const { buckets } = await instance.table.stats();
    const keyCount = 1 + 2 * buckets.filter(({ rows }) => rows > 0).length;
    assert.equal((await world.stored("expiry")).length, keyCount, "its progress, and each bucket's record and item");
    assert.equal((await cron(world, due - world.host.now() - 1)).length, 2);
    await cron(world, 1);
    assert.equal(await storedRows(instance), 1);
    await instance.table.alter({ ttl: null });
    await cron(world, MINUTE);
    assert.deepEqual(await world.stored("expiry"), []);
  });
}

test("rows are found even if their commits were swept from the feed before expiry had read them", async (world) => {
  const instance = await world.create({ ...TIMED, partitionBy: ["id"], retention: "1m" }, { graceMs: MINUTE });
  await instance.table.maintain();
  const [progress] = await world.stored("expiry");
  for (const row of expiring(world, HOUR, range(3))) await instance.table.upsert(row);
  for (const _ of range(3)) {
    world.host.advance(5 * MINUTE);
    await instance.table.maintain();
  }
  assert.equal((await world.stored("feed")).length, 1);
  for (const { key } of await world.stored("expiry")) await world.kv.delete(key);
  await world.kv.set(progress.key, progress.value);
  world.host.advance(HOUR);
  await instance.table.maintain();
  assert.equal(await storedRows(instance), 0);
});

test("a call that is decided in slices meets expired rows too, and passes with no time get to the end", async (world) => {
  const instance = await world.create({ ...TIMED, merge: { engine: "first_row" } }, { sliceBytes: 50_000 });
  const { table } = instance;
  await table.upsert(expiring(world, 0, range(1000)));
  assert.equal((await table.upsert(expiring(world, 1, range(2500)))).changed, 2500);
  world.host.advance(1);
  let passes = 1;
  while (!(await table.maintain({ budgetMs: 0 })).done) assert(passes++ < 20);
  const { rows, changes } = await table.stats();
  assert.deepEqual([passes > 1, rows, changes], [true, 0, 7000]);
});

test("under steady writes of short-lived rows, stored bytes and keys level off", async (world) => {
  const columns = { ...TIMED.columns, text: "string" };
  const tuning = { graceMs: MINUTE, stageMs: MINUTE };
  const instance = await world.create({ ...TIMED, columns, buckets: 2, retention: "90s" }, tuning);
  const samples: number[][] = [];
  for (const round of range(40)) {
    // Half of them refresh rows of the round before.
    const rows = expiring(world, 3 * MINUTE, range(100, round * 50));
    await instance.table.upsert(rows.map((row) => ({ ...row, text: noise(20) })));
    world.host.advance(MINUTE);
    await instance.table.maintain();
    samples.push([await world.storedBytes(), (await world.stored()).length]);
  }
  for (const at of [0, 1]) {
    const [early, late] = [samples.slice(8, 20), samples.slice(28)].map((all) =>
      Math.max(...all.map((one) => one[at]))
    );
    assert(late <= early * 1.1, `it rose from ${early} to ${late}`);
  }
  assert.equal(await storedRows(instance), 150);
});

for (const [name, definition] of Object.entries({ "primary-key table": { ...TIMED, buckets: 2 }, log: HOURLY })) {
  Deno.test(`after a kill at any commit, each of a ${name}'s rows expires once, and no sooner`, async () => {
    const site = new Site();
    const db = await site.open();
    const table = await db.createTable({ name: "t", ...definition });
    await table.write(undefined, range(6).flatMap((id) => expiring(site, (id - 3) * 4 * HOUR + 2 * HOUR, [id])));
    const first = site.commits;
    await db.maintain();
    for (let commits = first; commits < site.commits; commits++) {
      const left = site.killedAfter(commits);
      const again = await left.open({ sealMs: 1 });
      for (const rows of [3, 0]) {
        assert.deepEqual(await again.maintain(), { done: true });
        assert.equal(await storedRows({ table: again.table("t") }), rows, `killed after ${commits}`);
        left.advance(12 * HOUR);
      }
      assert.equal((await changesOf(again.table("t"))).filter(({ expired }) => expired).length, 6);
    }
  });
}
