// None of KV's own limits reaches a user.
import { MIB } from "../../storage/limits.ts";
import { assert } from "../support/assert.ts";
import { LOG, range, test } from "../engine/world.ts";

test("a condition on a partition column may be longer than a KV key", async (world) => {
  const instance = await world.create({ ...LOG, partitionBy: ["text"] });
  await instance.table.append(["a", "x", "z"].map((text, id) => ({ id, text })));
  const texts = async (text: unknown) => (await instance.scan({ text })).map((row) => row.text);
  for (const long of ["x".repeat(3000), "x" + "\0".repeat(1050)]) {
    assert.deepEqual(await texts(long), []);
    assert.deepEqual(await texts({ in: [long, long + "y", "a"] }), ["a"]);
    assert.deepEqual(await texts({ gte: long }), ["z"]);
    assert.deepEqual(await texts({ lte: long }), ["a", "x"]);
  }
});

test("a write of many entries to a partition with a long value fits the feed", async (world) => {
  // As many entries as a call of 64 MiB makes.
  const instance = await world.create({ ...LOG, partitionBy: ["text"] }, { entryBytes: 100 });
  const text = "\x01".repeat(500);
  await instance.table.append(range(64).map((id) => ({ id, text })));
  assert((await world.stored("entry")).length >= 64);
  const changes = await (await world.open()).changes();
  assert.deepEqual(
    changes.map(({ offset, partition }) => [offset, partition.values]),
    range(64).map((at) => [at, { text }]),
  );
});

const LARGE = { columns: { id: "int32", n: "int32?", text: "string" }, primaryKey: ["id"] };

test("many small calls on one large row are committed in groups of bounded size", async (world) => {
  const { table, counters } = await world.create(LARGE);
  await table.upsert({ id: 0, text: "x".repeat(MIB) });
  await Promise.all(range(24).map((n) => table.patch({ id: 0, n })));
  assert(counters.batchesCommitted > 3, "48 MiB of changes were held at once");
  assert.equal((await table.get({ id: 0 }))!.n, 23);
  assert.equal((await table.stats()).changes, 25);
});

test("calls are not refused because their group's stored rows are too large together", async (world) => {
  const writer = await world.create({ ...LARGE, changelog: "wal" });
  const text = "x".repeat(3.9 * MIB);
  for (const id of range(18)) await writer.table.upsert({ id, text });
  await writer.table.maintain();
  const { table } = await world.open();
  const results = await Promise.all(range(18).map((id) => table.insert({ id, text: "dropped" })));
  assert.deepEqual(results.map(({ changed }) => changed), range(18).map(() => 0));
});
