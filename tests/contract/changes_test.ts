import {
  assert,
  columnOf,
  contract,
  counters,
  equal,
  failure,
  feedOf,
  firstPage,
  HOUR,
  keyed,
  numbers,
  range,
  rowsOf,
  sameItems,
} from "./harness.ts";

const values = ({ changes }) => changes.map(({ after }) => after.n);

contract("a change says where and when it happened", async (db) => {
  const table = await numbers(db, { columns: { p: "string", n: "int32" }, partitionBy: ["p"] });
  await table.append([{ p: "a", n: 8 }, { p: "a", n: 7 }]);
  const page = await firstPage(table);
  equal([Object.keys(page).sort(), page.caughtUp], [["caughtUp", "changes", "cursor"], true]);
  const { id, time, ...rest } = page.changes[1];
  equal(rest, {
    op: "insert",
    before: null,
    after: { p: "a", n: 7 },
    partition: { specId: 0, values: { p: "a" } },
    bucket: 0,
    offset: 1,
  });
  assert.equal(typeof id, "string");
  assert.match(time, /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$/);
  await failure("invalid", () => page.ack());
  for (const options of [{ from: "junk" }, { limit: 0 }, { columns: ["z"] }]) {
    await failure("invalid", () => firstPage(table, options));
  }
});

contract("changes come in commit order, with ids that never vary", async (db, world) => {
  const table = await numbers(db, { buckets: 3, bucketKey: ["n"] });
  const other = (await world.instance()).table("numbers");
  for (const n of range(12)) await (n % 2 ? table : other).append({ n });
  const first = await feedOf(table);
  equal([values(first), new Set(first.changes.map(({ id }) => id)).size], [range(12), 12]);
  await table.maintain();
  const again = await feedOf(other, { limit: 5 });
  equal(again.changes, first.changes);
  equal(again.pages.map(({ changes, caughtUp }) => [changes.length, caughtUp]), [[5, false], [5, false], [2, true]]);
});

contract("a snapshot hands over to the changes with no gap or overlap", async (db, world) => {
  const table = await keyed(db, { buckets: 4 });
  await table.upsert(range(40, (id) => ({ id, x: 1 })));
  const opening = await firstPage(table, { limit: 9 });
  assert(opening.changes.every(({ op, snapshot, offset }) => op === "insert" && snapshot === true && offset === null));
  await table.upsert(range(30, (n) => ({ id: 20 + n, x: 2 })));
  await table.delete([{ id: 1 }, { id: 39 }]);
  await table.maintain();
  world.advance(0.9 * HOUR);
  await table.rescale({ buckets: 2 });
  await table.maintain();
  const rest = await feedOf((await world.instance()).table("keyed"), { from: opening.cursor, limit: 9 });
  const mirror = new Map();
  for (const { before, after } of [...opening.changes, ...rest.changes]) {
    const { id } = after ?? before;
    equal(before, mirror.get(id) ?? null);
    if (after) mirror.set(id, after);
    else mirror.delete(id);
  }
  equal(mirror.size, 48);
  sameItems([...mirror.values()], await rowsOf(table));
});

contract("a feed starts from the latest, or from a time, inclusive", async (db, world) => {
  const table = await numbers(db);
  for (const n of range(3)) {
    await table.append({ n });
    world.advance(60_000);
  }
  const { changes } = await feedOf(table);
  equal(values(await feedOf(table, { from: changes[1].time })), [1, 2]);
  equal(values(await feedOf(table, { from: "2999-01-01T00:00:00Z" })), []);
  const latest = await feedOf(table, { from: "latest" });
  await table.append({ n: 3 });
  equal([values(latest), values(await feedOf(table, { from: latest.cursor }))], [[], [3]]);
});

contract("a cursor is short, and covers partitions made later", async (db) => {
  const table = await numbers(db, { partitionBy: ["n"], buckets: 2 });
  const { cursor } = await firstPage(table, { from: "latest" });
  await table.append(range(150, (n) => ({ n })));
  const feed = await feedOf(table, { from: cursor, limit: 100 });
  sameItems(values(feed), range(150));
  for (const page of feed.pages) assert.match(page.cursor, /^[\w.~-]{1,2047}$/);
});

contract("a follower is woken by writes from any instance, and ends quietly when aborted", async (db, world) => {
  const tables = [await numbers(db), (await world.instance()).table("numbers")];
  const stop = new AbortController();
  const seen = [];
  for await (const page of tables[0].changes({ follow: true, signal: stop.signal })) {
    seen.push(...values(page));
    const next = seen.length;
    setTimeout(() => next < 2 ? tables[next].append({ n: next }) : stop.abort(), 5);
  }
  equal(seen, [0, 1]);
});

contract("retention trims a log and expires its cursors, and offsets go on", async (db, world) => {
  const table = await numbers(db, { retention: "1h" });
  await table.append(range(3, (n) => ({ n })));
  const behind = (await firstPage(table, { limit: 1 })).cursor;
  const level = (await feedOf(table)).cursor;
  world.advance(3 * HOUR);
  await table.maintain();
  await table.append({ n: 3 });
  await failure("cursor_expired", () => feedOf(table, { from: behind }));
  equal((await feedOf(table)).changes.map(({ offset }) => offset), [3]);
  equal([await columnOf(table, "n"), values(await feedOf(table, { from: level }))], [[3], [3]]);
});

contract("retention trims a changelog, and not its rows", async (db, world) => {
  const table = await keyed(db, { retention: "90s" });
  await table.upsert({ id: 1 });
  world.advance(100_000);
  await table.maintain();
  equal([
    (await feedOf(table)).changes,
    (await feedOf(table, { from: "snapshot" })).changes.length,
    await columnOf(table, "id"),
  ], [[], 1, [1]]);
});

contract("a consumer resumes after its last ack, and describe shows its lag", async (db, world) => {
  const table = await numbers(db);
  await table.append(range(5, (n) => ({ n })));
  for await (const page of table.changes({ consumer: "mailer", limit: 2 })) {
    if (values(page)[0] > 0) break;
    await page.ack();
  }
  const [{ name, active, lag }] = (await table.describe()).consumers;
  equal([name, active, lag.changes], ["mailer", false, 3]);
  const other = (await world.instance()).table("numbers");
  equal(values(await feedOf(other, { consumer: "mailer", from: "latest" })), [2, 3, 4]);
  await table.dropConsumer("mailer");
  equal(values(await feedOf(other, { consumer: "mailer" })), range(5));
});

contract("one worker holds a consumer's lease, until it lapses", async (db, world) => {
  const table = await numbers(db);
  await table.append({ n: 1 });
  const worker = table.changes({ consumer: "mailer" })[Symbol.asyncIterator]();
  const { value: page } = await worker.next();
  const other = (await world.instance()).table("numbers");
  equal((await failure("conflict", () => feedOf(other, { consumer: "mailer" }))).details.reason, "lease_held");
  world.advance(60_000);
  for await (const taken of other.changes({ consumer: "mailer" })) {
    equal(values(taken), [1]);
    await failure("conflict", () => page.ack());
  }
  await worker.return();
});

const usage = (db, rollup) =>
  db.createTable({
    name: "usage",
    columns: { who: "string", hour: "timestamp", hits: "int64", size: "int32" },
    primaryKey: ["who", "hour"],
    merge: { engine: "aggregate", functions: { hits: "sum", size: "sum" } },
    rollup: { from: "hits", select: { who: "who", hour: "hour(at)", hits: 1, size: "size" }, ...rollup },
  });
const hits = (db, more) =>
  db.createTable({
    name: "hits",
    columns: { id: "int32", who: "string", at: "timestamp", size: "int32" },
    buckets: 2,
    ...more,
  });
const hit = (id, at, size) => ({ id, who: "ann", at: `2025-05-05T${at}Z`, size });

contract("a rollup takes each row once, the old ones too, and ignores deletes", async (db, world) => {
  const source = await hits(db, { primaryKey: ["id"], merge: { engine: "first_row" } });
  await source.upsert(hit(1, "08:10:00", 2));
  const target = await usage(db, { where: { size: { gt: 0 } } });
  await source.upsert([hit(1, "08:10:00", 2), hit(2, "08:59:59", 3), hit(3, "09:00:00", 4), hit(4, "09:00:00", 0)]);
  await source.delete({ id: 2 });
  const results = await Promise.all([target.maintain(), (await world.instance()).table("usage").maintain()]);
  equal(results, [{ done: true }, { done: true }]);
  equal(await rowsOf(target), [
    { who: "ann", hour: "2025-05-05T08:00:00.000000Z", hits: 2n, size: 5 },
    { who: "ann", hour: "2025-05-05T09:00:00.000000Z", hits: 1n, size: 4 },
  ]);
  equal((await target.describe()).rollup, { lag: { changes: 0, ms: 0 }, skipped: 0 });
});

contract("a rollup skips and counts the rows that cannot merge", async (db) => {
  const source = await hits(db, { buckets: 1 });
  const target = await usage(db);
  await source.append([hit(1, "08:00:00", 2 ** 31 - 2), hit(2, "08:00:00", 5), hit(3, "08:00:00", 1)]);
  equal(await db.maintain(), { done: true });
  equal([await columnOf(target, "hits"), (await target.describe()).rollup.skipped], [[2n], 1]);
});

contract("a rollup is checked at creation, and holds its source in place", async (db) => {
  const source = await hits(db);
  await counters(db);
  for (
    const fault of [{ from: "counters" }, { select: { who: "who", hour: "who", hits: 1, size: 1 } }, {
      select: { who: "who" },
    }, { where: { z: 1 } }]
  ) {
    await failure("invalid", () => usage(db, fault));
  }
  await usage(db);
  equal((await failure("conflict", () => db.dropTable("hits"))).details.reason, "in_use");
  await failure("invalid", () => source.alter({ dropColumns: ["size"] }));
  await db.dropTable("usage");
  await db.dropTable("hits");
});

contract("a rollup follows its source with no call to maintain", async (db) => {
  const source = await hits(db);
  const target = await usage(db);
  await source.append(hit(1, "08:00:00", 6));
  for await (const { changes } of target.changes({ follow: true })) {
    if (changes.length > 0) return equal(changes[0].after.size, 6);
  }
}, { upkeep: true });

contract("a lake table's description names its Iceberg metadata once tiered", async (_, world) => {
  const table = await numbers(await world.instance({ lake: await world.folder() }), { lake: true });
  await table.append({ n: 1 });
  await table.maintain();
  const { metadataLocation, lag } = (await table.describe()).lake;
  const metadata = JSON.parse(await Deno.readTextFile(metadataLocation.replace(/^file:\/*/, "/")));
  equal([metadata["format-version"], metadata.snapshots.length, lag.changes], [2, 1, 0]);
});
