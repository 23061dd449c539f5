// A scan reads small partitions and buckets many at a time, and reads little that it may not need.
import { KIB, MIB } from "../../storage/limits.ts";
import { assert, failure } from "../support/assert.ts";
import { isKind, type KvCall, waves } from "./tap.ts";
import { HOUR, KEYED, LOG, noise, range, rows, test } from "./world.ts";

const BY_ID = { partitionBy: ["id"] };

function bytesOf(calls: readonly KvCall[]): number {
  return calls.reduce((sum, { bytes }) => sum + bytes, 0);
}

for (const [kind, definition] of Object.entries({ "primary-key table": KEYED, log: LOG })) {
  test(`a scan of 365 partitions of a ${kind} takes 50 round trips at most, and a page few calls`, async (world) => {
    const writer = await world.create({ ...definition, ...BY_ID });
    await writer.table.write(undefined, rows(365));
    for (const isFlushed of [false, true]) {
      if (isFlushed) await writer.table.maintain();
      const reader = await world.open();
      for (const warmth of ["cold", "warm"]) {
        const calls = await reader.tap.during(async () => assert.deepEqual(await reader.scan(), rows(365)));
        assert(waves(calls) <= 50, `${waves(calls)} round trips, ${warmth}`);
      }
      for (const limit of [1, 20]) {
        const calls = await reader.tap.during(() => reader.table.page({ limit }));
        const heads = calls.flatMap(({ keys }) => keys).filter((key) => isKind(key, "head"));
        assert.equal(new Set(heads.map(String)).size, limit + 1, "the buckets of the page's rows, and of the next row");
      }
    }
  });

  test(`a damaged partition of a ${kind} fails a scan only when the scan comes to it`, async (world) => {
    const writer = await world.create({ ...definition, ...BY_ID });
    await writer.table.write(undefined, rows(5));
    const before = await world.stored();
    await writer.table.write(undefined, rows(1, 5));
    const known = new Set(before.map(({ key }) => String(key)));
    const added = async (name: "head" | "entry" | "partition") =>
      (await world.stored(name)).find(({ key }) => !known.has(String(key)))!;
    const harmed = [await added("head"), await added("entry"), await added("partition")];
    await writer.table.write(undefined, rows(5, 6));
    for (const { key, value } of harmed) {
      await world.kv.set(key, value.with(10, value[10] ^ 1));
      const { table } = await world.open();
      const seen: unknown[] = [];
      await failure("corrupt", async () => {
        for await (const row of table.scan()) seen.push(row);
      });
      assert.deepEqual(seen, rows(5));
      await world.kv.set(key, value);
    }
  });

  test(`a scan of a ${kind} reads ahead no more than its share, though large partitions follow small`, async (world) => {
    const writer = await world.create({ ...definition, ...BY_ID });
    const text = noise(100 * KIB);
    await writer.table.write(undefined, [...rows(9), ...range(30, 9).map((id) => ({ id, text }))]);
    for (const isFlushed of [false, true]) {
      if (isFlushed) await writer.table.maintain();
      const { table, tap } = await world.open({ cacheBytes: 2 * MIB });
      const scan = table.scan()[Symbol.asyncIterator]();
      for (const id of range(39)) {
        const calls = await tap.during(async () => assert.equal((await scan.next()).value.id, id));
        assert(bytesOf(calls) < 700 * KIB, `${bytesOf(calls)} bytes were read for row ${id}`);
      }
      await scan.return!();
    }
  });
}

test("a scan replays few buffers ahead if they are large, however well their entries compress", async (world) => {
  const writer = await world.create({ ...KEYED, ...BY_ID });
  await writer.table.upsert([...rows(9), ...range(30, 9).map((id) => ({ id, text: "x".repeat(300 * KIB) }))]);
  const { table, db } = await world.open();
  for await (const { id } of table.scan()) if (id === 9) break;
  assert(db.engine.router.residents.bytes < 2 * MIB, `${db.engine.router.residents.bytes} bytes are buffered`);
});

test("a scan replays few buffers ahead if each is one large entry after many small ones", async (world) => {
  const writer = await world.create({ ...KEYED, ...BY_ID });
  for (const round of range(40)) await writer.table.upsert(rows(30, 9, `round ${round}`));
  await writer.table.maintain();
  await writer.table.upsert([...rows(9), ...range(30, 9).map((id) => ({ id, text: "x".repeat(300 * KIB) }))]);
  const { table, db } = await world.open();
  for await (const { id } of table.scan()) if (id === 9) break;
  assert(db.engine.router.residents.bytes < 2 * MIB, `${db.engine.router.residents.bytes} bytes are buffered`);
});

test("a scan of a log's 200 buckets takes 20 round trips at most, in the order of its buckets", async (world) => {
  const instance = await world.create({ ...LOG, buckets: 200, assigner: "round_robin" });
  await instance.table.append(rows(400));
  let found: Record<string, unknown>[] = [];
  const calls = await instance.tap.during(async () => found = await instance.scan());
  assert(waves(calls) <= 20, `${waves(calls)} round trips`);
  const inBucketOrder = (await instance.changes()).sort((a, b) => a.bucket - b.bucket || a.offset - b.offset);
  assert.deepEqual(found, inBucketOrder.map(({ after }) => after));
});

test("many scans of a log at once get smaller batches", async (world) => {
  const { table } = await world.create(LOG);
  await table.append(range(500).map((id) => ({ id, text: "x".repeat(1000) })));
  const longestBatch = async (): Promise<number> => {
    const batches = await Array.fromAsync((await table.openScan()).batches);
    assert.deepEqual(batches.flatMap(({ vectors }) => Array.from(vectors[0].cells)), range(500));
    return Math.max(...batches.map(({ length }) => length));
  };
  assert(Math.min(...await Promise.all(range(40).map(longestBatch))) < 250);
  assert.equal(await longestBatch(), 500);
});

test("dropped partitions cost a scan few round trips", async (world) => {
  const instance = await world.create({ ...LOG, ...BY_ID });
  await instance.table.append(rows(100));
  await instance.table.dropPartitions({ id: { lt: 99 } });
  const calls = await instance.tap.during(async () => assert.deepEqual(await instance.scan(), rows(1, 99)));
  assert(waves(calls) <= 20, `${waves(calls)} round trips`);
});

test("a scan that pauses for longer than the grace period still reads the partitions to come", async (world) => {
  const writer = await world.create({ ...KEYED, partitionBy: ["truncate(100, id)"] }, { blockBytes: 100 });
  await writer.table.upsert(rows(400));
  await writer.table.maintain();
  const { table } = await world.open();
  const seen: unknown[] = [];
  for await (const row of table.scan()) {
    if (seen.push(row) !== 200) continue;
    await writer.table.upsert(rows(400));
    await writer.table.maintain();
    world.host.advance(2 * HOUR);
    await writer.table.maintain();
  }
  assert.deepEqual(seen, rows(400));
});
