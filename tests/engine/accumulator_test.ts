// Routes, assigners, batching, commit folding and the bounded write queue.
import { Accumulator, BatchSizeEstimate } from "../../actors/bucket/accumulator.ts";
import { Counters } from "../../actors/context.ts";
import { CompressionEstimate } from "../../storage/codec/compression.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { isKind, writes } from "./tap.ts";
import { type Instance, KEYED, LOG, noise, range, rows, test, until } from "./world.ts";

async function bucketsById(instance: Instance): Promise<(number | null)[]> {
  const changes = await instance.changes();
  return changes.sort((a, b) => Number(a.after!.id) - Number(b.after!.id)).map(({ bucket }) => bucket);
}

for (const [name, partitionBy, paths] of [["an unpartitioned", [], 1], ["a partitioned", ["text"], 3]] as const) {
  test(`10,000 warm appends to ${name} table resolve nothing, and go in batches`, async (world) => {
    const { table, tap, counters } = await world.create({ ...LOG, partitionBy });
    const append = (id: number) => table.append({ id, text: `p${id % 3}` });
    await Promise.all(range(3).map(append));
    const before = { ...counters };
    const calls = await tap.during(async () => {
      for (const round of range(100)) await Promise.all(range(100, round * 100).map(append));
    });

    assert.deepEqual([counters.pathsMade, counters.routesResolved], [paths, paths]);
    assert.equal(counters.metadataLoads, before.metadataLoads);
    assert.equal(counters.batchesOpened - before.batchesOpened, 100 * paths);
    assert.deepEqual(calls.filter(({ type }) => type !== "commit"), []);
    assert.equal((await table.stats()).rows, 10_003);
  });
}

test("a lone write goes at once, and those that come during its commit go as one", async (world) => {
  const instance = await world.create(LOG);
  const { table, tap, counters } = instance;
  const held = tap.hold(writes("head"));
  const pending = [table.append(rows(1))];
  await held.reached;
  for (const row of rows(20, 1)) {
    pending.push(table.append(row));
    await new Promise((resolve) => setTimeout(resolve));
  }
  held.release();
  await Promise.all(pending);
  assert.equal(counters.batchesCommitted, 2);
  assert.deepEqual(await instance.scan(), rows(21));
});

test("with one bucket's turn held, a write to another bucket finishes", async (world) => {
  const instance = await world.create({ ...LOG, buckets: 2, assigner: "round_robin" }, { local: false });
  const held = instance.tap.hold(writes("head"));
  const pending = instance.table.append(rows(1));
  await held.reached;
  await instance.table.append(rows(1, 1));
  assert.deepEqual(await instance.scan(), rows(1, 1));
  held.release();
  await pending;
  assert.deepEqual((await bucketsById(instance)).sort(), [0, 1]);
});

test("with the queue full, callers wait, then are overloaded, and nothing acknowledged is lost", async (world) => {
  const instance = await world.create(LOG, { queueBytes: 25_000 });
  const { table, tap, db } = instance;
  const queue = db.engine.context.rooms.writes;
  const text = noise(10_000);
  const append = (id: number, signal?: AbortSignal) => table.append({ id, text }, { signal });
  await append(0);
  const held = tap.hold(writes("head"));
  const admitted = [append(1), append(2)];
  const impatient = failure("overloaded", () => append(-1));
  await held.reached;
  assert.deepEqual([instance.counters.writesUnderWay, queue.waiting], [2, 1]);

  world.host.advance(6000);
  const abandoned = new AbortController();
  const aborted = assert.rejects(append(-2, abandoned.signal), { name: "AbortError" });
  const patient = range(3, 3).map((id) => append(id));
  await failure("overloaded", () => append(-3)); // The waiting room is bounded too.
  abandoned.abort();
  world.host.advance(6000);
  await Promise.all([impatient, aborted]);
  assert.equal(queue.waiting, 3);

  held.release();
  await Promise.all([...admitted, ...patient]);
  assert.deepEqual((await instance.scan()).map(({ id }) => id), range(6));
  assert.deepEqual([queue.bytes, instance.counters.writesUnderWay, queue.waiting, instance.counters.overloads], [
    0,
    0,
    0,
    2,
  ]);
  await table.append({ id: 6, text: noise(100_000) }); // Larger than the whole queue.
});

test("the hash assigner spreads keys evenly, and the same on every instance", async (world) => {
  const first = await world.create({ ...LOG, buckets: 4, bucketKey: ["text"] });
  const keyed = (from: number) => range(1000).map((key) => ({ id: from + key, text: `key ${key}` }));
  await first.table.append(keyed(0));
  await (await world.open()).table.append(keyed(1000).reverse());
  const buckets = await bucketsById(first);
  assert.deepEqual(buckets.slice(0, 1000), buckets.slice(1000));
  for (const bucket of range(4)) assert(Math.abs(buckets.filter((each) => each === bucket).length - 500) < 80);
});

test("the sticky assigner stays with a bucket until its batch is sent, then moves on", async (world) => {
  const instance = await world.create({ ...LOG, buckets: 3 });
  await instance.table.append(rows(1, -1));
  for (const round of range(6)) await Promise.all(rows(5, round * 5).map((row) => instance.table.append(row)));
  const [start, ...buckets] = await bucketsById(instance);
  assert.deepEqual(buckets, range(30).map((id) => (start! + 1 + Math.floor(id / 5)) % 3));
});

test("the round-robin assigner deals rows out across calls", async (world) => {
  const instance = await world.create({ ...LOG, buckets: 3, assigner: "round_robin" });
  for (const round of range(4)) await instance.table.append(rows(4, round * 4));
  const buckets = await bucketsById(instance);
  assert.deepEqual(buckets, range(16).map((id) => (buckets[0]! + id) % 3));
});

for (const assigner of ["sticky", "round_robin"]) {
  test(`a write with an idempotency key is assigned the same way everywhere: ${assigner}`, async (world) => {
    const first = await world.create({ ...LOG, buckets: 16, assigner });
    const send = async () => (await world.open()).table.append(rows(5), { idempotencyKey: "once" });
    assert.equal((await send()).duplicate, false);
    for (const _ of range(4)) assert.deepEqual(await send(), { rows: 5, changed: 0, duplicate: true });
    assert.equal((await first.scan()).length, 5);
  });
}

Deno.test("the batch size grows while batches fill, up to what a commit holds, and shrinks when they do not", () => {
  const size = new BatchSizeEstimate();
  const after = (batches: number, fill: number, ratio: number): number => {
    for (const _ of range(batches)) size.observe(size.bytes * fill, fill === 1, ratio);
    return size.bytes;
  };
  assert.equal(after(1, 1, 1), 256 * KIB);
  assert.equal(after(10, 1, 1), 512 * KIB);
  assert.equal(after(10, 1, 0.25), 2 * MIB);
  assert.equal(after(10, 1, 0.001), 4 * MIB);
  assert.equal(after(10, 0.75, 0.001), 4 * MIB);
  assert(after(1, 0.1, 0.001) < 4 * MIB && size.bytes > 3 * MIB);
  assert.equal(after(100, 0.1, 0.001), 128 * KIB);
});

Deno.test("the compression estimate worsens at once and improves slowly", () => {
  const estimate = new CompressionEstimate(0.2);
  estimate.observe(1);
  assert.equal(estimate.ratio, 1);
  assert.equal(range(64).filter(() => estimate.worthTrying()).length, 4, "what did not compress is tried now and then");
  estimate.observe(0.2);
  assert(estimate.ratio > 0.85 && estimate.ratio < 1);
  for (const _ of range(40)) estimate.observe(0.2);
  assert(estimate.ratio < 0.21 && estimate.worthTrying() && estimate.worthTrying());
});

test("a busy bucket's batches grow, and further for rows that compress", async (world) => {
  const instance = await world.create(LOG);
  // Calls to a cold table reach the bucket one by one, so their batches would depend on how soon KV answers.
  await instance.table.append({ id: 0, text: "warm" });
  /** How many batches 3 MB of small calls take. */
  const flood = async (text: () => string) => {
    const before = instance.counters.batchesCommitted;
    await Promise.all(range(300).map((id) => instance.table.append({ id, text: text() })));
    return instance.counters.batchesCommitted - before;
  };
  const incompressible = await flood(() => noise(10_000));
  assert(incompressible >= 5 && incompressible <= 10, `${incompressible} batches`);
  for (const _ of range(2)) await flood(() => "a".repeat(10_000));
  const compressible = await flood(() => "a".repeat(10_000));
  assert(compressible <= 3, `${compressible} batches`);
});

for (
  const [where, local, commits] of [["a local KV folds", true, 1], ["a remote KV does not fold", false, 8]] as const
) {
  test(`${where} the commits of one write's buckets`, async (world) => {
    const instance = await world.create({ ...KEYED, buckets: 8 }, { local });
    await instance.table.upsert(rows(100));
    const calls = await instance.tap.during(() => instance.table.upsert(rows(100, 100)));
    assert.deepEqual(calls.map(({ type, wave }) => [type, wave]), range(commits).map(() => ["commit", calls[0].wave]));
    assert.equal(calls.flatMap(({ keys }) => keys).filter((key) => isKind(key, "head")).length, 8);
    assert.equal((await instance.changes()).length, 200);
  });
}

test("a folded commit that one bucket's race refuses still applies every share once", async (world) => {
  const instance = await world.create({ ...KEYED, buckets: 8 });
  await instance.table.upsert(rows(100));
  await (await world.open()).table.upsert(rows(1, 0, "other"));
  await instance.table.upsert(rows(100, 0, "last"));
  assert.equal(instance.counters.conflicts, 1);
  const changes = await instance.changes();
  assert.equal(changes.length, 201);
  assert.deepEqual(changes.findLast(({ after }) => after!.id === 0)!.before, rows(1, 0, "other")[0]);
});

test("folding keeps within KV's limits on checks and bytes", async (world) => {
  const instance = await world.create({ ...LOG, buckets: 120, assigner: "round_robin" });
  for (const length of [1, 20_000]) await instance.table.append(range(120).map((id) => ({ id, text: noise(length) })));
  assert.equal((await instance.scan()).length, 240);
});

test("buckets and blocks are evicted under their budgets, and lose nothing", async (world) => {
  const budget = { bucketsBytes: 100_000, cacheBytes: 50_000 };
  const instance = await world.create({ ...KEYED, partitionBy: ["truncate(50, id)"] }, budget);
  const { router: { residents }, context: { cache } } = instance.db.engine;
  const withinBudget = (): void => assert(residents.bytes <= budget.bucketsBytes && cache.bytes <= budget.cacheBytes);
  for (const text of ["first", "second"]) {
    for (const partition of range(60)) await instance.table.upsert(rows(50, partition * 50, text)).then(withinBudget);
    if (text === "first") await instance.table.maintain().then(withinBudget);
  }
  assert(instance.counters.evictions > 100 && cache.misses > 0);
  assert.deepEqual(await instance.scan(), rows(3000, 0, "second"));
  withinBudget();
  assert.equal((await instance.changes()).filter(({ before }) => before?.text === `first ${before?.id}`).length, 3000);
});

test("a write to more buckets than the budget holds looks at few of them for each", async (world) => {
  const instance = await world.create({ ...KEYED, buckets: 400 }, { bucketsBytes: 30_000 });
  await instance.table.upsert(rows(2000));
  const looks = instance.counters.evictionVisits;
  assert(looks < 400 * 100, `${looks} looks`);
  await instance.table.get({ id: 0 });
  await until(() => instance.db.engine.router.residents.bytes <= 30_000);
});

Deno.test("a turn that throws fails its own batch, and the next has its turn", async () => {
  const bug = new Error("a bug");
  const outcomes = [() => Promise.reject(bug), () => Promise.resolve([{ kind: "applied" }])];
  const writer = { compressionRatio: 1, write: () => outcomes.shift()!(), leaveLine: () => Promise.resolve() };
  const mailbox = new Accumulator(writer, new Counters(), () => {});
  const call = { state: {}, rows: { length: 1, bytes: 1 } };
  const send = () => new Promise((reply) => mailbox.send({ call, rows: [0], reply }));
  assert.deepEqual([await send(), await send()], [{ kind: "failed", error: bug }, { kind: "applied" }]);
});

test("two groups of callers that come straight back end up in one batch", async (world) => {
  const { table, tap, counters } = await world.create(LOG);
  const caller = async (first: number) => {
    for (const row of rows(20, first)) await table.append(row);
  };
  const held = tap.hold(writes("head"));
  const early = caller(0);
  await held.reached;
  const late = caller(20);
  await new Promise((resolve) => setTimeout(resolve));
  held.release();
  await Promise.all([early, late]);
  assert(counters.batchesCommitted <= 23, `${counters.batchesCommitted} batches`);
});
