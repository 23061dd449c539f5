// What a tablet reads to find old values.
import { assert, failure } from "../support/assert.ts";
import { isKind, type KvCall, reads, waves } from "./tap.ts";
import { type Instance, KEYED, range, rows, test, type World } from "./world.ts";

/** An instance with nothing cached, on a table whose 20,000 rows are all in one run. */
async function coldRuns(world: World, definition: Record<string, unknown> = KEYED): Promise<Instance> {
  const { table } = await world.create(definition);
  await table.upsert(rows(20_000));
  await table.maintain();
  return world.open();
}

function chunkReads(calls: readonly KvCall[]): KvCall[] {
  return calls.filter(reads("chunk"));
}

test("1,000 keys in cold runs fetch their distinct blocks in one wave of full getMany calls", async (world) => {
  const { table, tap } = await coldRuns(world);
  await table.describe();
  const sent = range(1000).map((nth) => ({ id: nth * 20, text: "new" }));
  const calls = chunkReads(await tap.during(() => table.upsert(sent)));
  assert.equal(waves(calls), 3, "the index's root, its pages, then the blocks");
  const wave = calls.filter(({ wave }) => wave === calls.at(-1)!.wave);
  const blocks = wave.flatMap(({ keys }) => keys.map(String));
  assert(blocks.length > 50 && blocks.length < 200 && blocks.length === new Set(blocks).size, `${blocks.length}`);
  assert.equal(wave.length, Math.ceil(blocks.length / 10));
  const changes = (await Array.fromAsync(table.changes({ from: "earliest", limit: 30_000 })))[0].changes.slice(20_000);
  assert.deepEqual(changes.map(({ before }) => before), sent.map(({ id }) => rows(1, id)[0]));
});

test("buffered keys, tombstones and repeats fetch nothing", async (world) => {
  const writer = await coldRuns(world);
  await writer.table.upsert({ id: 5000, text: "buffered" });
  await writer.table.delete({ id: 15_000 });
  const { table, tap, db } = await world.open({ cacheBytes: 0 });
  const { cursor } = await table.readChanges({ from: "latest" });
  const sent = [5000, 15_000, 5000, 15_000].map((id, nth) => ({ id, text: `${nth}` }));
  assert.deepEqual(chunkReads(await tap.during(() => table.upsert(sent))), []);
  assert.equal(db.engine.context.cache.misses, 0);
  assert.deepEqual(
    (await writer.changes(cursor)).map(({ before }) => before?.text),
    ["buffered", undefined, "0", "1"],
  );

  const repeats = await tap.during(() => table.upsert(range(500).map((nth) => ({ id: 1, text: `${nth}` }))));
  assert.equal(chunkReads(repeats).at(-1)!.keys.length, 1, "one block for them all");
});

test("a run's filter spares the blocks of keys that it lacks", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(range(20_000).map((nth) => ({ id: nth * 2, text: "even ".repeat(20) })));
  await table.maintain();
  const cold = await world.open();
  const calls = await cold.tap.during(() => cold.table.getMany(range(500).map((nth) => ({ id: nth * 80 + 1 }))));
  const fetched = calls.flatMap(({ keys }) => keys).filter((key) => isKind(key, "chunk"));
  assert(fetched.length < 25, `${fetched.length} chunks for 500 absent keys in over 500 blocks`);
});

test("a full upsert on a wal table reads no block", async (world) => {
  const { table, tap } = await coldRuns(world, { ...KEYED, changelog: "wal" });
  await table.describe();
  assert.deepEqual(chunkReads(await tap.during(() => table.upsert(rows(1000, 500, "new")))), []);
  assert.notDeepEqual(chunkReads(await tap.during(() => table.patch({ id: 0, text: "needs the old row" }))), []);
  assert.equal((await table.stats()).rows, 20_000);
});

test("the changes of one call equal those of its rows sent one at a time", async (world) => {
  const { db } = await world.open({ blockBytes: 128 });
  const columns = { id: "int32", n: "int32", kind: "string" };
  const merge = { engine: "aggregate", functions: { n: "sum" } };
  const sent = range(150).map((n) => ({ id: (n * n + 3 * n) % 31, n, kind: n % 4 === 3 ? "-D" : "+U" }));
  const changesOf = async (name: string, calls: readonly unknown[]) => {
    await db.define({ name, columns, primaryKey: ["id"], merge, rowKind: "kind" });
    const table = db.table(name);
    await table.upsert(range(20).map((id) => ({ id, n: 1000, kind: "+I" })));
    await table.maintain();
    await table.delete(range(5).map((id) => ({ id })));
    for (const call of calls) await table.upsert(call);
    const [{ changes }] = await Array.fromAsync(table.changes({ from: "earliest" }));
    return changes.map(({ op, before, after, offset }) => ({ op, before, after, offset }));
  };
  const together = await changesOf("together", [sent]);
  assert.deepEqual(together, await changesOf("apart", sent));
  assert.deepEqual(new Set(together.slice(25).map(({ op }) => op)), new Set(["insert", "update", "delete"]));
});

test("a call that fails rolls back alone, and not its group", async (world) => {
  const merge = { engine: "aggregate", functions: { n: "sum" } };
  const instance = await world.create({ columns: { id: "int32", n: "int32" }, primaryKey: ["id"], merge });
  const { table, counters } = instance;
  await table.upsert({ id: 1, n: 2 ** 31 - 10 });
  await Promise.all([
    table.upsert({ id: 2, n: 1 }),
    failure("invalid", () => table.upsert([{ id: 2, n: 10 }, { id: 3, n: 10 }, { id: 1, n: 10 }])),
    table.upsert([{ id: 2, n: 100 }, { id: 1, n: 1 }]),
  ]);
  assert.equal(counters.batchesCommitted, 2);
  for (const reader of [instance, await world.open()]) {
    assert.deepEqual(await reader.scan(), [{ id: 1, n: 2 ** 31 - 9 }, { id: 2, n: 101 }]);
  }
});

test("with no upkeep, a writer far past the bound flushes before it appends", async (world) => {
  const { table } = await world.create(KEYED, { flushEntries: 4 });
  for (const row of rows(100)) await table.upsert(row);
  const bucket = await (await world.open()).bucket();
  const { position, rows: { bufferSize } } = await bucket.actor.view(await bucket.readHead());
  assert(position === 100 && bufferSize.pairs <= 16, `${bufferSize.pairs} rows replayed`);
});
