// Aggregates and sorts read a primary-key table in no order, and must find just the rows that a plain scan does.
import { KIB, MIB } from "../../storage/limits.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { typeName } from "../../storage/schema/types.ts";
import { Random } from "../sim/random.ts";
import { check, tables } from "../storage/arbitraries.ts";
import { assert, failure } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { reads } from "./tap.ts";
import { type Instance, KEYED, range, rows, test, World } from "./world.ts";

const TINY = { blockBytes: 200, flushBytes: 1 };
const COUNT = { select: { n: "count()" } };

/** The cells of each row, by its first column. */
async function cellsOf({ table }: Instance, request, anyOrder: boolean) {
  const batches = await Array.fromAsync((await table.openScan(request, anyOrder)).batches);
  const found = batches.flatMap(({ length, vectors }) => range(length).map((row) => vectors.map((v) => v.cells[row])));
  return found.sort((a, b) => Number(a[0]) - Number(b[0]));
}

async function checkAgainstScan(instance: Instance, request = {}): Promise<void> {
  assert.deepEqual(await cellsOf(instance, request, true), await cellsOf(instance, request, false));
}

async function shapeOf(instance: Instance): Promise<{ runs: number; buffered: number }> {
  const bucket = await instance.bucket();
  const { rows } = await bucket.actor.view(await instance.db.engine.context.store.get(bucket.headKey));
  return { runs: rows.runs.length, buffered: rows.bufferSize.pairs };
}

Deno.test("any columns, in runs of several schemas under a buffer, are read as a scan reads them", async () => {
  const kinds = new Set<string>();
  let layered = 0;
  await check(fc.tuple(tables(8, 30), fc.nat()), async ([drawn, seed]) => {
    const random = new Random(seed);
    using kv = await Deno.openKv(":memory:");
    const world = new World(kv);
    const types = drawn.columns.map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]);
    const columns = { id: "int32", dropped: "json?", ...Object.fromEntries(types) };
    const flushing = await world.create({ columns, primaryKey: ["id"], buckets: random.choose([1, 1, 3]) }, TINY);
    const buffering = await world.open();
    for (const round of range(4)) {
      const { table } = round < 3 ? flushing : buffering;
      const ids = range(random.int(20, 120), random.int(0, 100)).filter(() => random.chance(0.8));
      const chosen = ids.map(() => random.choose(drawn.rows));
      const vectors = drawn.columns.map((column, at) => ({ ...column, cells: chosen.map((row) => row[at]) }));
      const numbers = (round < 2 ? ["id"] : ["id", "added"])
        .map((name) => ({ name, type: { kind: "int32" as const }, nullable: false, cells: ids }));
      await table.write("upsert", new Batch(ids.length, [...numbers, ...vectors]));
      if (round === 0) await table.patch(ids.slice(0, 9).map((id) => ({ id, dropped: { é: id } })));
      await table.delete(range(10).map(() => ({ id: random.int(0, 220) })));
      if (round < 3) await table.maintain();
      if (round === 1) await table.alter({ dropColumns: ["dropped"], addColumns: { added: "int32?" } });
    }

    const reader = await world.open();
    const some = ["id", ...[...types.map(([name]) => name), "added"].filter(() => random.chance(0.4))];
    await checkAgainstScan(reader);
    await checkAgainstScan(reader, { columns: some });
    await checkAgainstScan(reader, { where: { id: { gte: random.int(0, 100), lt: random.int(100, 220) } } });
    await checkAgainstScan(reader, { where: { id: { in: range(50).map(() => random.int(0, 220)) } } });
    const { runs, buffered } = await shapeOf(reader);
    if (runs > 1 && buffered > 0) layered++;
    for (const { type } of drawn.columns) kinds.add(type.kind);
    await world.close();
  }, 12);
  assert.equal(kinds.size, 10);
  assert(layered >= 6, `only ${layered} tables had several runs and a buffer`);
});

test("a versioned tombstone is no row, and hides the one beneath it", async (world) => {
  const definition = { columns: { id: "int32", v: "int32" }, primaryKey: ["id"] };
  const { table } = await world.create({ ...definition, merge: { engine: "versioned", column: "v" } }, TINY);
  await table.upsert(range(300).map((id) => ({ id, v: 1 })));
  await table.maintain();
  await table.delete(range(100).map((n) => ({ id: 3 * n, v: 2 })));
  await table.maintain();
  await (await world.open()).table.delete({ id: 1, v: 2 });
  assert.deepEqual(await table.aggregate(COUNT), [{ n: 199n }]);
});

test("large rows hide and are hidden, and one that is hidden is not read", async (world) => {
  const writer = await world.create(KEYED, TINY);
  await writer.table.upsert(range(8).map((id) => ({ id, text: id % 2 ? "small" : "x".repeat(MIB) })));
  await writer.table.maintain();
  await writer.table.upsert([{ id: 0, text: "" }, { id: 1, text: "é".repeat(50 * KIB) }, { id: 2, text: "" }]);
  await writer.table.maintain();
  const reader = await world.open();
  await reader.table.delete({ id: 4 });
  const calls = await reader.tap.during(() => cellsOf(reader, {}, true));
  const bytes = calls.reduce((sum, call) => sum + call.bytes, 0);
  assert(bytes < 1.5 * MIB, `${bytes} bytes were read`);
  await checkAgainstScan(reader);
  await checkAgainstScan(reader, { where: { id: { gt: 1, lt: 6 } } });
});

async function manyBlocks(world: World): Promise<Instance> {
  const writer = await world.create({ ...KEYED, buckets: 2 }, TINY);
  await writer.table.upsert(rows(1500));
  await writer.table.maintain();
  return writer;
}

test("a missing block is an error, wherever it is", async (world) => {
  await manyBlocks(world);
  const chunks = await world.stored("chunk");
  for (const { key, value } of chunks.filter((_, nth) => nth % 23 === 0)) {
    await world.kv.delete(key);
    const { table } = await world.open();
    await failure("corrupt", () => table.aggregate(COUNT));
    await world.kv.set(key, value);
  }
});

test("a reader that stops waits for the blocks on their way, and does not hear of their failure", async (world) => {
  await manyBlocks(world);
  const { table, tap } = await world.open();
  const isLongRead = (call) => call.type === "list" && reads("chunk")(call);
  const held = tap.hold(isLongRead);
  tap.fail(isLongRead);
  const batches = (await table.openScan({}, true)).batches[Symbol.asyncIterator]();
  await batches.next();
  await held.reached;
  // A rejection is reported as unhandled only once the event loop has turned.
  await new Promise((resolve) => setTimeout(resolve, 5));
  const stopped = batches.return!();
  assert.equal(await Promise.race([stopped, new Promise((resolve) => setTimeout(resolve, 20, "waits"))]), "waits");
  held.release();
  assert.equal((await stopped).done, true);
});

test("a read that the sweeper overtakes has expired", async (world) => {
  const writer = await manyBlocks(world);
  const { table } = await world.open();
  const batches = (await table.openScan({}, true)).batches[Symbol.asyncIterator]();
  await batches.next();
  await writer.table.upsert(rows(1500, 0, "new"));
  await world.age(writer);
  await failure("cursor_expired", () => Array.fromAsync({ [Symbol.asyncIterator]: () => batches }));
});
