// Deleting rows by a condition, and erasing them.
import { assert, contract, equal, failure, HOUR } from "./harness.ts";

const PEOPLE = { name: "people", columns: { id: "int32", user: "string", note: "string?" }, primaryKey: ["id"] };
const EVENTS = { name: "events", columns: { id: "int32", user: "string" } };

const range = (count) => Array.from({ length: count }, (_, n) => n);
const people = (count) => range(count).map((id) => ({ id, user: `u${id % 3}` }));
const ids = async (table, options?) => (await Array.fromAsync(table.scan(options))).map(({ id }) => id);
const read = async (table, from, options?) => {
  const pages = await Array.fromAsync(table.changes({ from, ...options }));
  return { changes: pages.flatMap(({ changes }) => changes), cursor: pages.at(-1).cursor };
};

async function finish(db, { advance }, table) {
  advance(HOUR + 1000);
  equal(await db.maintain(), { done: true });
  equal((await table.describe()).erasing, undefined);
}

contract("deleteWhere deletes the rows that match, in every partition and bucket, as ordinary deletes", async (db) => {
  const table = await db.createTable({ ...PEOPLE, partitionBy: ["bucket(2, id)"], buckets: 2 });
  await table.upsert(people(9));
  const { cursor } = await read(table, "latest");
  equal(await table.deleteWhere({ user: "u1", id: { gt: 1 } }), { changed: 2 });
  equal(await table.deleteWhere({ user: "nobody" }), { changed: 0 });
  equal((await ids(table)).sort(), [0, 1, 2, 3, 5, 6, 8]);
  const { changes } = await read(table, cursor);
  equal(changes.map(({ op, before }) => `${op} ${before.id}`).sort(), ["delete 4", "delete 7"]);
});

contract("deleteWhere and erase refuse what they cannot do, and change nothing", async (db) => {
  const [table, log] = [await db.createTable({ ...PEOPLE, deletes: "reject" }), await db.createTable(EVENTS)];
  const view = await table.createView({ name: "counts", groupBy: ["user"], select: { n: "count()" } });
  await table.upsert(people(3));
  const refusals = [
    [() => table.deleteWhere({}), /no condition/],
    [() => table.erase({}), /no condition/],
    [() => table.erase({ user: undefined }), /no condition|matches nothing/],
    [() => table.erase({ nope: 1 }), /no such column/],
    [() => table.deleteWhere({ user: "nobody" }), /"reject"/],
    [() => log.deleteWhere({ user: "u1" }), /log table/],
    [() => view.deleteWhere({ user: "u1" }), /view/],
    [() => view.erase({ user: "u1" }), /Erase them from "people"/],
  ];
  for (const [call, message] of refusals) assert.match((await failure("invalid", call)).message, message);
  const tooMany = range(6000).map((n) => `somebody ${n}`);
  assert.match((await failure("too_large", () => table.erase({ user: { in: tooMany } }))).message, /several calls/);
  equal([await ids(table), (await table.describe()).erasing], [[0, 1, 2], undefined]);
});

contract(
  "erase takes rows whatever the table says of deletes, and later writes that match are kept",
  async (db, world) => {
    const settings = [{ deletes: "reject" }, { deletes: "ignore" }, { merge: { engine: "first_row" } }, {
      changelog: "wal",
    }];
    for (const [nth, setting] of settings.entries()) {
      const table = await db.createTable({ ...PEOPLE, name: `t${nth}`, ...setting });
      await table.upsert(people(6));
      equal(await table.erase({ user: "u0" }), { rows: 2 });
      equal([await table.get({ id: 0 }), await ids(table), (await table.describe()).erasing], [
        null,
        [1, 2, 4, 5],
        true,
      ]);
      await table.upsert({ id: 3, user: "u0", note: "later" });
      await finish(db, world, table);
      equal([await ids(table), (await table.get({ id: 3 })).note], [[1, 2, 3, 4, 5], "later"]);
      equal((await read(table, "earliest")).changes.map(({ offset }) => offset), [1, 2, 4, 5, 8]);
    }
  },
);

contract("a follower gets an erasure's deletes, or if it is too late, cursor_expired", async (db, world) => {
  const table = await db.createTable(PEOPLE);
  await table.upsert(people(3));
  const { cursor: before } = await read(table, "latest");
  await table.erase({ user: "u1" });
  await table.upsert({ id: 9, user: "u2" });
  await db.maintain();
  const { changes, cursor: after } = await read(table, before);
  equal(changes.map(({ op, before }) => [op, before?.id]), [["delete", 1], ["insert", undefined]]);
  await finish(db, world, table);
  await failure("cursor_expired", () => read(table, before));
  equal((await read(table, after)).changes, []);
  for (const from of ["earliest", "2001-01-01T00:00:00Z"]) {
    const again = await read(table, from, { limit: 1 });
    equal(again.changes.map(({ offset, after }) => [offset, after.id]), [[0, 0], [2, 2], [4, 9]]);
  }
  equal((await read(table, "snapshot")).changes.map(({ after }) => after.id), [0, 2, 9]);
});

contract("a row that has stopped matching stays, and its history starts after its last match", async (db, world) => {
  const table = await db.createTable(PEOPLE);
  for (const user of ["first", "secret", "third", "fourth"]) await table.upsert({ id: 1, user });
  equal(await table.erase({ user: "secret" }), { rows: 0 });
  await finish(db, world, table);
  const { changes } = await read(table, "earliest");
  equal(changes.map(({ op, offset, before, after }) => [op, offset, before?.user, after.user]), [
    ["insert", 2, undefined, "third"],
    ["update", 3, "third", "fourth"],
  ]);
});

contract("a log's erased rows leave gaps at once, in scans, pages, feeds and counts", async (db, world) => {
  const log = await db.createTable(EVENTS);
  await log.append(people(7));
  const { cursor } = await read(log, "latest");
  await log.append({ id: 7, user: "u1" });
  equal(await log.erase({ user: { in: ["u0", "u1"] } }), { rows: 6 });
  await log.append({ id: 8, user: "u0" });
  for (const _round of ["before", "after"]) {
    equal([await ids(log), await ids(log, { reverse: true }), (await log.stats()).rows], [[2, 5, 8], [8, 5, 2], 3]);
    equal(await log.aggregate({ select: { n: "count()" } }), [{ n: 3n }]);
    for (const reverse of [false, true]) {
      const first = await log.page({ limit: 1, reverse });
      equal((await log.page({ limit: 1, reverse, after: first.next })).rows[0].id, 5);
    }
    equal((await read(log, "earliest", { limit: 2 })).changes.map(({ offset }) => offset), [2, 5, 8]);
    equal((await read(log, "earliest", { limit: 1, where: { user: "u2" } })).changes.map(({ offset }) => offset), [
      2,
      5,
    ]);
    equal((await read(log, cursor)).changes.map(({ offset }) => offset), [8]);
    await finish(db, world, log);
  }
});

contract("a repeat of a call is not given the rows that have been erased since", async (db, world) => {
  const table = await db.createTable(PEOPLE);
  const call = (key, rows) => table.upsert(rows, { idempotencyKey: key, returning: true });
  await call("early", people(2));
  await table.erase({ user: "u1" });
  await call("late", [{ id: 4, user: "u1" }]);
  await finish(db, world, table);
  const [early, late] = [await call("early", people(2)), await call("late", [{ id: 4, user: "u1" }])];
  equal([early.duplicate, early.returned.map((row) => row?.id), late.returned[0].id], [true, [0, undefined], 4]);
  equal(await ids(table), [0, 4]);
});
