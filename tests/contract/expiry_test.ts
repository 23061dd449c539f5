import { assert, columnOf, contract, equal, failure, feedOf, HOUR, range, rowsOf } from "./harness.ts";

const DAY = 24 * HOUR;
const TTL = { column: "seen", after: "1h" };
const VISITS = { name: "visits", columns: { id: "int32", seen: "timestamp?", n: "int32?" }, primaryKey: ["id"] };
const EVENTS = { name: "events", columns: { id: "int32", seen: "timestamp?" }, partitionBy: ["day(seen)"] };

const hoursAgo = ({ now }, hours) => new Date(now() - hours * HOUR);
const visits = (db, more = {}) => db.createTable({ ...VISITS, ttl: TTL, ...more });
const ids = (table, options?) => columnOf(table, "id", options);

async function opsOf(table, options?) {
  const { changes } = await feedOf(table, options);
  return changes.map(({ op, before, after, expired }) => `${expired ? "expired " : ""}${op} ${(after ?? before)?.id}`);
}

contract("a ttl that could not be kept exactly is refused, with the reason", async (db) => {
  const refuses = async (call, reason) => assert.match((await failure("invalid", call)).message, reason);
  await refuses(() => visits(db, { ttl: { column: "n", after: "1h" } }), /type int32.*date, timestamp/);
  await refuses(() => visits(db, { ttl: { column: "gone", after: "1h" } }), /not a column/);
  await refuses(() => visits(db, { ttl: { column: "seen", after: "forever" } }), /cannot be "forever"/);
  await refuses(() => visits(db, { ttl: { column: "seen", after: "soon" } }), /not a duration/);
  await refuses(() => visits(db, { changelog: "wal" }), /changelog: "full"/);
  for (const partitionBy of [[], ["seen"], ["bucket(4, seen)"], ["id"]]) {
    await refuses(() => db.createTable({ ...EVENTS, partitionBy, ttl: TTL }), /day\(seen\)/);
  }
  const log = await db.createTable({ ...EVENTS, ttl: TTL });
  await refuses(() => log.alter({ partitionBy: ["id"] }), /whole partitions/);
  await log.alter({ partitionBy: ["id"], ttl: null });
  const table = await visits(db);
  await refuses(() => table.alter({ dropColumns: ["seen"] }), /the ttl depends on/);
  const view = await table.createView({ name: "last", select: { seen: "max(seen)" } });
  await refuses(() => view.alter({ ttl: TTL }), /Give its source a ttl/);
});

contract("the ttl's index is not to be seen, and leaves room for sixteen others", async (db, world) => {
  const table = await visits(db);
  await table.upsert({ id: 1, seen: hoursAgo(world, 0) });
  const { definition, building } = await table.describe();
  equal([definition.ttl, definition.indexes, building], [TTL, undefined, undefined]);
  equal(await table.explain({ orderBy: ["seen"] }), { index: null, sorts: true });
  assert.match((await failure("invalid", () => rowsOf(table, { orderBy: ["seen"] }))).message, /add an index\.$/);
  assert.match((await failure("invalid", () => table.alter({ dropIndexes: [""] }))).message, /has none/);
  await table.alter({ addIndexes: Object.fromEntries(range(16, (nth) => [`by${nth}`, ["n"]])) });
  await table.alter({ ttl: null, dropColumns: ["seen"] });
  equal(await rowsOf(table), [{ id: 1, n: null }]);
  await failure("invalid", () => rowsOf(table, { withExpired: true }));
});

contract("an expired row is absent from every read, before upkeep has deleted it", async (db, world) => {
  const table = await visits(db, { buckets: 2, indexes: { byN: ["n"], bySeen: ["seen"] } });
  const seen = [hoursAgo(world, 0.9), hoursAgo(world, 0), null];
  await table.upsert(range(6, (id) => ({ id, seen: seen[id % 3], n: id })));
  await table.maintain();
  equal((await table.get({ id: 0 })).id, 0);
  world.advance(HOUR / 2);
  const left = [1, 2, 4, 5];
  for (const reader of [table, (await world.instance()).table("visits")]) {
    for (const options of [{ staleMs: DAY }, undefined]) {
      const keys = range(6, (id) => ({ id }));
      const singly = await Promise.all(keys.map((key) => reader.get(key, options)));
      equal(singly.map((row) => row?.id), [undefined, 1, 2, undefined, 4, 5]);
      equal(await reader.getMany(keys, options), singly);
    }
    equal(await ids(reader, { columns: ["id"] }), left);
    equal(await ids(reader, { reverse: true }), left.toReversed());
    equal(await ids(reader, { where: { n: { lt: 9 } } }), left);
    equal(await ids(reader, { where: { seen: seen[0] } }), []);
    equal((await ids(reader, { orderBy: ["seen"] })).sort(), left);
    equal(await ids(reader, { orderBy: [["n", "desc"], "seen"], limit: 9 }), left.toReversed());
    const first = await reader.page({ limit: 2 });
    equal([first.rows.length, (await reader.page({ limit: 2, after: first.next })).next], [2, null]);
    equal(await reader.aggregate({ select: { rows: "count()" } }), [{ rows: 4n }]);
  }
  equal([(await table.stats()).rows, (await opsOf(table, { from: "snapshot" })).length], [6, 6]);
  await table.maintain();
  equal((await table.stats()).rows, 4);
});

contract("a write takes an expired row for absent, and followers are told of its expiry first", async (db, world) => {
  const table = await visits(db, { columns: { ...VISITS.columns, text: "string?" } });
  const [old, seen] = [hoursAgo(world, 2), hoursAgo(world, 0)];
  await table.upsert(range(8, (id) => ({ id, seen: old, n: 1, text: "old" })));
  const { cursor } = await feedOf(table);
  equal((await table.upsert({ id: 0, seen })).changed, 1);
  equal((await table.insert({ id: 1, seen })).changed, 1);
  await table.patch({ id: 2, n: 2 });
  equal((await table.delete({ id: 3 })).changed, 0);
  equal((await table.patch({ id: 4, seen }, { if: { n: 1 } })).unchanged, [0]);
  equal((await table.getOrInsert([{ id: 5 }]))[0].text, null);
  equal((await db.atomic().check(table, { id: 6 }, { n: 1 }).commit()).ok, false);
  equal((await db.atomic().check(table, { id: 6 }, null).insert(table, { id: 7, seen }).commit()).ok, true);
  equal(await columnOf(table, "text"), [null, null, null, null, null]);
  const ops = [0, 1, 2, 3, 4, 5, 7].map((
    id,
  ) => [`expired delete ${id}`, ...id === 3 || id === 4 ? [] : [`insert ${id}`]]);
  equal(await opsOf(table, { from: cursor }), ops.flat());
  equal(await opsOf(table, { from: cursor, where: { id: 1 }, columns: ["id"] }), ops[1]);
});

contract("every merge engine starts afresh on an expired row, and none can keep upkeep from it", async (db, world) => {
  const engines = {
    first: { merge: { engine: "first_row" } },
    versioned: { merge: { engine: "versioned", column: "n" }, columns: { ...VISITS.columns, n: "int32" } },
    sums: { merge: { engine: "aggregate", functions: { n: "sum" } } },
    undeletable: { deletes: "reject" },
  };
  for (const [name, more] of Object.entries(engines)) {
    const table = await visits(db, { name, ...more });
    await table.upsert([1, 2].map((id) => ({ id, seen: hoursAgo(world, 2), n: 5 })));
    await table.upsert({ id: 1, seen: hoursAgo(world, 0), n: 3 });
    await table.maintain();
    equal(await columnOf(table, "n"), [3], name);
    equal((await opsOf(table)).slice(2), ["expired delete 1", "insert 1", "expired delete 2"], name);
  }
  const columns = { ...VISITS.columns, n: "int64" };
  const numbered = await visits(db, { columns, autoIncrement: "n" });
  await numbered.upsert([1, 1].map((id) => ({ id, seen: hoursAgo(world, 2) })));
  await numbered.upsert({ id: 1 });
  const { changes } = await feedOf(numbered);
  equal(new Set(changes.flatMap(({ after }) => after?.n ?? [])).size, 3);
});

contract("a bulk write merges into no expired row, and upkeep finds those that it has copied", async (db, world) => {
  const table = await visits(db, { merge: { engine: "first_row" } });
  await table.upsert([1, 2].map((id) => ({ id, seen: hoursAgo(world, 0), n: 1 })));
  await table.maintain();
  world.advance(2 * HOUR);
  await table.load([{ id: 1, n: 2 }, { id: 3, seen: hoursAgo(world, 2) }]);
  equal(await columnOf(table, "n"), [2]);
  await table.maintain();
  equal((await table.stats()).rows, 1);
});

contract("an alter sets, moves and removes a ttl, and spares the rows that are not yet deleted", async (db, world) => {
  const table = await db.createTable({ ...VISITS, columns: { ...VISITS.columns, day: "date?" } });
  await table.upsert(range(4, (id) => ({ id, seen: hoursAgo(world, id + 0.5), day: id ? null : "2001-01-01" })));
  await table.alter({ ttl: { column: "seen", after: "3h" } });
  await table.maintain();
  await table.alter({ ttl: TTL });
  equal(await ids(table), [0]);
  await table.alter({ ttl: { column: "seen", after: "2h" }, renameColumns: { n: "count" } });
  await table.maintain();
  equal(await ids(table), [0, 1]);
  await table.alter({ ttl: { column: "day", after: "0s" } });
  await table.maintain();
  await table.alter({ ttl: null });
  world.advance(DAY);
  await table.maintain();
  equal(await ids(table), [1]);
  equal((await opsOf(table)).slice(4), [3, 2, 0].map((id) => `expired delete ${id}`));
});

contract("one maintain() takes expired rows out of a view, unless they are archived", async (db, world) => {
  for (const [archive, rows] of [[false, 1n], [true, 3n]]) {
    const table = await visits(db, { name: `t${rows}`, ttl: { ...TTL, archive } });
    const view = await table.createView({ name: `v${rows}`, select: { rows: "count()" } });
    await table.upsert(range(3, (id) => ({ id, seen: hoursAgo(world, id * 2) })));
    equal(await db.maintain(), { done: true });
    equal([await rowsOf(view), (await table.stats()).rows], [[{ rows }], 1]);
    equal((await opsOf(table)).slice(3).sort(), ["expired delete 1", "expired delete 2"]);
  }
});

contract("a log loses whole partitions, and again when a late row brings one back", async (db, world) => {
  const table = await db.createTable({ ...EVENTS, partitionBy: ["truncate(10, id)"] });
  await table.append({ id: 0, seen: hoursAgo(world, 99) });
  await table.alter({ partitionBy: ["truncate(10, id)", "day(seen)"], ttl: { column: "seen", after: "2d" } });
  await table.append([{ id: 1, seen: hoursAgo(world, 73) }, { id: 2, seen: hoursAgo(world, 47) }, { id: 3 }]);
  for (const late of [4, 5]) {
    await table.maintain();
    equal((await ids(table)).sort(), [0, 2, 3]);
    const { op, expired } = (await feedOf(table)).changes.at(-1);
    equal([op, expired], ["reset", true]);
    await table.append({ id: late, seen: hoursAgo(world, 73) });
  }
  world.advance(2 * DAY);
  await db.maintain();
  equal((await ids(table)).sort(), [0, 3]);
});

contract("a group's worker is told that a delete is an expiry", async (db, world) => {
  const table = await visits(db);
  await table.upsert({ id: 1, seen: hoursAgo(world, 2) });
  await table.maintain();
  const stop = new AbortController();
  const seen = [];
  await table.consume({ group: "g", from: "earliest", signal: stop.signal }, ({ op, expired }) => {
    if (seen.push([op, expired]) === 2) stop.abort();
  });
  equal(seen, [["insert", undefined], ["delete", true]]);
});

contract("a watch drops a row as it expires, with no upkeep", async (db) => {
  const ttl = { column: "seen", after: "0s" };
  // With partitions and no order, each result takes a scan.
  await Promise.all([[], ["id"]].map(async (partitionBy) => {
    const table = await visits(db, { name: `t${partitionBy}`, partitionBy, ttl });
    await table.upsert([{ id: 1 }, { id: 2, seen: new Date(0) }]);
    const results = table.watch({ columns: ["id"] });
    equal((await results.next()).value, [{ id: 1 }]);
    await table.upsert([{ id: 1, seen: new Date(Date.now() + 80) }, { id: 3, seen: new Date(0) }]);
    equal((await results.next()).value, []);
    await results.return();
  }));
});
