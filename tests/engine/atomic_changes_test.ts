// Atomic commits whose tables are made, dropped or rescaled around them.
import { assert, failure } from "../support/assert.ts";
import { addToBoth, appends, COUNTERS, counts, twoTables } from "./atomic_support.ts";
import { KEYED, noise, range, test } from "./world.ts";

const aWhile = () => new Promise((resolve) => setTimeout(resolve, 5));

test("a large commit is whole on an instance that has dropped and reloaded its table's state", async (world) => {
  const { db, table, tap } = await world.open({ local: false });
  const creation = tap.hold(({ type }) => type === "commit");
  const created = db.define({ name: "t", ...KEYED });
  await creation.reached;
  // Its reply says that there is no table, and comes when the bucket is in use.
  const reply = tap.hold(({ type }) => type === "getMany", "after");
  const early = failure("not_found", () => table.get({ id: 1 }));
  await reply.reached;
  creation.release();
  await created;
  await table.upsert({ id: 1, text: "" });
  reply.release();
  await early;
  const row = { id: 2, text: noise(200_000) };
  await db.atomic().upsert("t", row).commit();
  assert.deepEqual(await (await world.open()).table.get({ id: 2 }), row);
});

test("a request's commit that waits while its table is made again and rescaled goes to the new buckets", async (world) => {
  const instance = await twoTables(world, 1, { local: true });
  const { db, tap } = instance;
  const add = (id: number, ...tables: string[]) =>
    db.commitSteps(tables.map((table) => ({ table, op: "upsert", rows: [{ id, n: 1 }] })), {});
  const first = tap.hold(appends);
  const commits = [add(0, "u")];
  await first.reached;
  commits.push(add(0, "u"), add(-1, "t", "u"));
  await aWhile();
  await db.dropTable("t");
  await db.define({ name: "t", ...COUNTERS });
  await instance.table.upsert({ id: 0, n: 0 });
  const second = tap.hold(appends);
  first.release();
  await second.reached;
  await aWhile();
  await instance.table.rescale({ buckets: 2 });
  commits.push(add(-2, "t", "u"));
  await aWhile();
  second.release();
  await Promise.all(commits);
  assert.deepEqual((await (await world.open()).scan()).map(({ id }) => id), [-2, -1, 0]);
});

test("a repeat is known although its rows now lie in too many buckets", async (world) => {
  const instance = await twoTables(world, 16);
  await addToBoth(instance, { idempotencyKey: "k" });
  await instance.table.rescale({ buckets: 64 });
  assert.equal((await addToBoth(instance, { idempotencyKey: "k" })).duplicate, true);
  await failure("too_large", () => addToBoth(instance, { idempotencyKey: "new" }));
  assert.deepEqual(await counts(instance), [2]);
});

test("a repeat after a rescale has the outcome from both tables, and its calls do not grow with its steps", async (world) => {
  const instance = await twoTables(world, 2);
  const send = () =>
    range(200).reduce(
      (atomic, id) => atomic.upsert(id % 2 === 0 ? "t" : "u", { id, n: id }, { returning: true }),
      instance.db.atomic(),
    ).commit({ idempotencyKey: "k" });
  const { results } = await send();
  await instance.table.rescale({ buckets: 3 });
  let repeat;
  const calls = await instance.tap.during(async () => repeat = await send());
  assert.deepEqual(repeat.results, results.map((result) => ({ ...result, changed: 0 })));
  assert(calls.length < 20, `${calls.length} calls`);
});

test("a hold whose first table has been dropped and swept leaves nothing there", async (world) => {
  const [instance, other] = [await twoTables(world, 32), await world.open()];
  const { space } = (await instance.db.engine.router.table("t").actor.state()).keys;
  await other.db.dropTable("t");
  await world.age(other);
  const held = instance.tap.hold(({ type }) => type === "commit", "after");
  const commit = failure(
    "not_found",
    () =>
      instance.db.atomic().upsert("t", { id: 0, n: 1 }).upsert("u", range(500).map((id) => ({ id, n: 1 }))).commit(),
  );
  await held.reached;
  assert.deepEqual((await world.stored()).filter(({ key }) => key[1] === space), []);
  held.release();
  await commit;
});
