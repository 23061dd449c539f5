import { assert, contract, equal, feedOf, firstPage, historyOf, range, rowsOf, sameItems } from "./harness.ts";

const TASKS = { name: "tasks", columns: { id: "int32", owner: "string?", title: "string?" }, primaryKey: ["id"] };
const MINE = { where: { owner: "a" } };
const task = (id, owner, title = null) => ({ id, owner, title });

contract("rows enter and leave a filtered feed, with nothing shown from outside it", async (db) => {
  const tasks = await db.createTable(TASKS);
  await tasks.upsert([task(1, "a", "one"), task(2, "b", "private")]);
  const snapshot = await firstPage(tasks, MINE);
  equal(snapshot.changes.map(({ op, after }) => [op, after]), [["insert", task(1, "a", "one")]]);
  await tasks.upsert([task(2, "a", "two"), task(1, "a", "first"), task(1, "b", "private"), task(3, null)]);
  await tasks.delete([{ id: 1 }, { id: 2 }]);
  equal(await historyOf(tasks, { ...MINE, from: snapshot.cursor }), [
    ["insert", null, task(2, "a", "two")],
    ["update", task(1, "a", "one"), task(1, "a", "first")],
    ["delete", task(1, "a", "first"), null],
    ["delete", task(2, "a", "two"), null],
  ]);
  // The side that a change lacks is null in every column, which must not pass for a row.
  equal(await historyOf(tasks, { where: { owner: { isNull: true } } }), [["insert", null, task(3, null)]]);
});

contract("a filter may name a column that is not read, but on a wal table only a key", async (db) => {
  const tasks = await db.createTable(TASKS);
  const wal = await db.createTable({ ...TASKS, name: "wal", changelog: "wal" });
  for (const table of [tasks, wal]) await table.upsert([task(1, "a"), task(2, "b")]);
  equal(await historyOf(tasks, { ...MINE, columns: ["id"] }), [["insert", null, { id: 1 }]]);
  equal(await historyOf(wal, { where: { id: 2 } }), [["upsert", null, task(2, "b")]]);
  await assert.rejects(firstPage(wal, MINE), { code: "invalid", message: /primary key/ });
  await assert.rejects(firstPage(tasks, { where: { ownr: "a" } }), { code: "invalid", message: /no such column/ });
  await assert.rejects(firstPage(tasks, { where: { owner: undefined } }), { code: "invalid", message: /undefined/ });
  await assert.rejects(firstPage(tasks, { where: null }), { code: "invalid", message: /null/ });
});

contract("a filtered page is full, keeps the changes' ids and offsets, and passes over the others", async (db) => {
  const tasks = await db.createTable({ ...TASKS, buckets: 2 });
  await tasks.upsert(range(4500, (id) => task(id, id % 900 === 7 ? "a" : "b")));
  const whole = await feedOf(tasks);
  for (const from of ["earliest", "snapshot"]) {
    const { pages, changes, cursor } = await feedOf(tasks, { ...MINE, from, limit: 2 });
    equal(pages.map((page) => page.changes.length), [2, 2, 1]);
    equal([cursor, new Set(changes.map(({ id }) => id)).size], [whole.cursor, 5]);
    if (from === "earliest") equal(changes, whole.changes.filter(({ after }) => after.owner === "a"));
  }
});

contract("a replica of a filtered feed equals the filtered scan through loads, resets and rescales", async (db) => {
  const columns = { region: "string", id: "int32", n: "int32" };
  const table = await db.createTable({ name: "t", columns, primaryKey: ["region", "id"], partitionBy: ["region"] });
  const where = { region: { ne: "far" }, n: { gte: 5 } };
  const rows = (region, shift) => range(12, (id) => ({ region, id, n: (id + shift) % 10 }));
  const replica = new Map();
  const resets = [];
  let from = "snapshot";
  await table.upsert([...rows("eu", 0), ...rows("us", 1), ...rows("far", 2)]);
  for (
    const step of [
      () => {},
      () => table.load(rows("eu", 3)),
      () => table.rescale({ buckets: 3 }),
      () => table.upsert(rows("us", 4)),
      () => table.load([...rows("us", 6).slice(4), ...rows("far", 1)], { mode: "overwrite" }),
      () => table.dropPartitions({ region: { in: ["eu", "far"] } }),
    ]
  ) {
    await step();
    const { changes, cursor } = await feedOf(table, { from, where, limit: 5 });
    for (const { op, before, after, partition: { values: { region } } } of changes) {
      if (op === "reset") resets.push(region);
      for (const key of replica.keys()) if (op === "reset" && key.startsWith(region)) replica.delete(key);
      if (op !== "reset") equal(replica.get(region + (after ?? before).id) ?? null, before);
      if (before) replica.delete(region + before.id);
      if (after) replica.set(region + after.id, after);
    }
    from = cursor;
    sameItems([...replica.values()], await rowsOf(table, { where }));
  }
  assert(replica.size > 0 && resets.includes("us") && resets.includes("eu"));
});

contract("a filtered follower waits for its own rows, whichever instance writes them", async (db, { instance }) => {
  const tasks = await db.createTable(TASKS);
  const other = (await instance()).table("tasks");
  const pages = tasks.changes({ ...MINE, follow: true });
  await pages.next();
  for (const [id, writer] of [tasks, other, tasks].entries()) {
    const next = pages.next();
    await writer.upsert(task(100 + id, "b"));
    await writer.upsert(task(id, "a"));
    equal((await next).value.changes.map(({ after }) => after), [task(id, "a")]);
  }
  const next = pages.next();
  await db.dropTable("tasks");
  await assert.rejects(next, { code: "cursor_expired" });
});

contract("a filtered consumer's place moves past the changes that it left out", async (db) => {
  const tasks = await db.createTable(TASKS);
  await tasks.upsert([task(1, "a"), task(2, "b"), task(3, "b")]);
  for await (const page of tasks.changes({ ...MINE, consumer: "mine", from: "earliest" })) await page.ack();
  equal((await tasks.describe()).consumers[0].lag.changes, 0);
});
