// Writes that are not awaited between reach each key in the order they were made, whatever the first must wait for.
import { tableFromArrays } from "../../storage/formats/arrow/lib.ts";
import { assert, failure } from "../support/assert.ts";
import { reads, writes } from "./tap.ts";
import { type Instance, KEYED, noise, range, rows, test } from "./world.ts";

const PARTITIONED = { ...KEYED, partitionBy: ["id"] };

async function textsOf(instance: Instance, id: number) {
  const changes = (await instance.changes()).filter(({ before, after }) => (after ?? before)!.id === id);
  return changes.map(({ after }) => after?.text ?? null);
}

test("a write that makes a partition is not overtaken", async (world) => {
  const instance = await world.create(PARTITIONED);
  const { table } = instance;
  await table.upsert({ id: 1, text: "old" });
  await Promise.all([table.upsert([{ id: 1, text: "a" }, { id: 2, text: "" }]), table.upsert({ id: 1, text: "b" })]);
  assert.deepEqual(await textsOf(instance, 1), ["old", "a", "b"]);
});

test("a delete finds the partition that the write before it makes", async (world) => {
  const instance = await world.create(PARTITIONED);
  await Promise.all([instance.table.upsert({ id: 1, text: "a" }), instance.table.delete({ id: 1 })]);
  assert.deepEqual(await textsOf(instance, 1), ["a", null]);
});

test("a write that looks for its key in a former layout is not overtaken", async (world) => {
  const instance = await world.create(KEYED);
  const { table } = instance;
  await table.upsert({ id: 1, text: "old" }, { idempotencyKey: "old" });
  await table.rescale({ buckets: 3 });
  await table.get({ id: 1 });
  await Promise.all([table.upsert({ id: 1, text: "a" }, { idempotencyKey: "a" }), table.upsert({ id: 1, text: "b" })]);
  assert.deepEqual(await textsOf(instance, 1), ["old", "a", "b"]);
});

test("writes that look for their keys in a former spec do so side by side", async (world) => {
  const { table, tap } = await world.create({ columns: KEYED.columns });
  await table.append({ id: 1, text: "old" }, { idempotencyKey: "old" });
  await table.alter({ partitionBy: ["id"] });
  await table.append({ id: 1, text: "warm" }, { idempotencyKey: "warm" });
  const calls = await tap.during(() =>
    Promise.all(range(20).map((n) => table.append({ id: 1, text: "" }, { idempotencyKey: `key ${n}` })))
  );
  assert.equal(new Set(calls.filter(reads("head")).map(({ wave }) => wave)).size, 1);
});

test("Arrow rows are not overtaken while they are read", async (world) => {
  const instance = await world.create({ columns: { id: "int32", text: "int32" }, primaryKey: ["id"] });
  const arrow = tableFromArrays({ id: Int32Array.of(1), text: Int32Array.of(1) });
  await Promise.all([instance.table.upsert(arrow), instance.table.upsert({ id: 1, text: 2 })]);
  assert.deepEqual(await textsOf(instance, 1), [1, 2]);
});

test("a write of a column that the instance has yet to hear of is not overtaken, nor left without room", async (world) => {
  const instance = await world.create(KEYED, { queueBytes: 1000 });
  await (await world.open()).table.alter({ addColumns: { more: "int32?" } });
  const large = noise(5000);
  await Promise.all([
    instance.table.upsert({ id: 1, text: "a", more: 1 }),
    instance.table.upsert({ id: 1, text: large }),
  ]);
  assert.deepEqual(await textsOf(instance, 1), ["a", large]);
});

test("writes that are routed again after a rescale keep their order", async (world) => {
  const instance = await world.create({ ...KEYED, buckets: 4 }, { local: false });
  const { table, tap } = instance;
  await table.upsert(rows(20, 0, "old"));
  await (await world.open()).table.rescale({ buckets: 3 });
  // One of the first call's buckets is slow to learn of the rescale.
  const slow = tap.hold(writes("head"));
  const calls = [table.upsert(rows(20, 0, "a")), ...rows(20, 0, "b").map((row) => table.upsert(row))];
  await slow.reached;
  await table.describe();
  await new Promise((resolve) => setTimeout(resolve, 20));
  calls.push(...rows(20, 0, "c").map((row) => table.upsert(row)));
  await new Promise((resolve) => setTimeout(resolve, 20));
  slow.release();
  await Promise.all(calls);
  for (const id of range(20)) {
    assert.deepEqual(
      await textsOf(instance, id),
      ["old", "a", "b", "c"].map((text) => `${text} ${id}`),
    );
  }
});

test("a log's rows that are routed again do not go behind a later call's in another bucket", async (world) => {
  const instance = await world.create({ columns: KEYED.columns, buckets: 2, assigner: "round_robin" }, {
    local: false,
  });
  const { table, tap } = instance;
  await table.append(rows(2, 0, "old"));
  const slow = tap.hold(writes("head"));
  const calls = [
    table.append({ id: 0, text: "a" }),
    table.append({ id: 0, text: "b" }),
    table.append({ id: 0, text: "c" }),
  ];
  await calls[1];
  await (await world.open()).table.alter({ retention: "1d" });
  slow.release();
  await Promise.all(calls);
  const buckets = Map.groupBy((await instance.changes()).slice(2), ({ bucket }) => bucket);
  assert.deepEqual([...buckets.values()].map((changes) => changes.map(({ after }) => after!.text)), [["b"], [
    "a",
    "c",
  ]]);
});

test("a write that is refused holds up none behind it", async (world) => {
  const instance = await world.create(KEYED);
  const refused = failure("invalid", () => instance.table.upsert({ id: "one", text: "a" }));
  await Promise.all([refused, instance.table.upsert({ id: 1, text: "b" })]);
  assert.deepEqual(await textsOf(instance, 1), ["b"]);
});
