// An atomic commit keeps its place among the writes of its instance, whether or not they are awaited.
import { assert, failure } from "../support/assert.ts";
import { appends } from "./atomic_support.ts";
import { type Instance, KEYED, range, rows, test } from "./world.ts";

const WORDS = { ...KEYED, merge: { engine: "aggregate", functions: { text: "listagg" } } };

/** Adds the numbers from 0 to one row's text: by plain writes, and by commits to one table and to two, in a mix. */
function addInTurn({ db, table }: Instance, count: number) {
  return Promise.all(
    range(count).map((nth) => {
      const row = { id: 1, text: String(nth) };
      const kind = "appabbapbaabpp"[nth % 14];
      if (kind === "p") return table.upsert(row);
      const atomic = db.atomic().upsert("t", row);
      return (kind === "b" ? atomic.upsert("u", { id: nth, text: "" }) : atomic).commit();
    }),
  );
}

for (const [what, more] of [["one partition", {}], ["partitions that are yet to be made", { partitionBy: ["id"] }]]) {
  for (const isCold of [false, true]) {
    test(`commits and plain writes reach a key in order, in ${what}, ${isCold ? "cold" : "warm"}`, async (world) => {
      const warm = await world.create({ ...WORDS, ...more });
      await warm.db.define({ name: "u", ...KEYED, ...more });
      await addInTurn(isCold ? await world.open() : warm, 42);
      assert.equal((await warm.table.get({ id: 1 })).text, range(42).join());
    });
  }
}

for (const changed of ["t", "u"]) {
  for (const first of ["a plain write", "a commit"]) {
    test(`they stay in order if ${changed} is rescaled while ${first} is on its way`, async (world) => {
      const [instance, other] = [await world.create(WORDS, { local: false }), await world.open()];
      const { db, table } = instance;
      await db.define({ name: "u", ...KEYED });
      await db.atomic().upsert("t", rows(1, 5)).upsert("u", rows(1)).commit();
      const held = instance.tap.hold(appends);
      const row = { id: 1, text: "first" };
      const early = first === "a commit" ? db.atomic().upsert("t", row).upsert("u", row).commit() : table.upsert(row);
      await held.reached;
      const later = addInTurn(instance, 28);
      await other.db.table(changed).rescale({ buckets: 3 });
      held.release();
      await Promise.all([early, later]);
      assert.equal((await table.get({ id: 1 })).text, ["first", ...range(28)].join());
    });
  }
}

test("a plain write waits for an earlier commit only if they have a key in common", async (world) => {
  const { db, table, tap } = await world.create({ ...KEYED, partitionBy: ["id"] }, { local: false, sliceBytes: 5000 });
  await table.upsert(rows(2));
  const held = tap.hold(appends);
  const commit = db.atomic().upsert("t", rows(1, 0, "commit")).commit();
  await held.reached;
  await table.upsert(rows(1, 1, "beside"));
  const packed = table.upsert(range(200).flatMap(() => rows(1, 0, "packed")));
  held.release();
  await Promise.all([commit, packed]);
  assert.deepEqual(await Array.fromAsync(table.scan()), [...rows(1, 0, "packed"), ...rows(1, 1, "beside")]);
});

test("a commit that is refused gives up its place", async (world) => {
  const { db, table } = await world.create(KEYED);
  const calls = [
    db.atomic().upsert("t", { id: 1 }).commit(),
    db.atomic().upsert("t", rows(1, 1)).upsert("missing", rows(1)).commit(),
    table.upsert(rows(1, 1, "plain")),
  ];
  const outcomes = await Promise.allSettled(calls);
  assert.deepEqual(outcomes.map(({ reason }) => reason?.code), ["invalid", "not_found", undefined]);
});

test("a commit that is made just as an earlier one comes back stale does not pass it", async (world) => {
  const { db, table, tap } = await world.create(KEYED);
  await db.define({ name: "u", ...KEYED });
  const put = (text: string) => db.atomic().upsert("t", { id: 1, text });
  for (const microtasks of range(100)) {
    const held = tap.hold(appends, "after");
    const commits = [put("first").commit()];
    await held.reached;
    commits.push(put("stale").upsert("u", rows(1)).commit());
    await db.table("u").alter({ retention: `${microtasks + 1}d` });
    held.release();
    for (const _ of range(microtasks)) await undefined;
    await Promise.all([...commits, put("last").commit()]);
    assert.equal((await table.get({ id: 1 })).text, "last", `after ${microtasks} microtasks`);
  }
});

test("a plain write waits for an earlier commit of its key, though a later one has given up", async (world) => {
  const { db, table, tap } = await world.create(KEYED, { local: false });
  await db.define({ name: "u", ...KEYED });
  await db.atomic().upsert("t", rows(1)).upsert("u", rows(1)).commit();
  const held = tap.hold(appends);
  const calls = [db.atomic().upsert("u", rows(1)).commit()];
  await held.reached;
  calls.push(db.atomic().upsert("u", rows(1)).upsert("t", rows(1, 0, "commit")).commit());
  await db.define({ name: "wide", ...KEYED, buckets: 100 });
  await failure("too_large", () => db.atomic().upsert("t", rows(1)).upsert("wide", rows(900)).commit());
  calls.push(table.upsert(rows(1, 0, "plain")));
  held.release();
  await Promise.all(calls);
  assert.deepEqual(await table.get({ id: 0 }), rows(1, 0, "plain")[0]);
});
