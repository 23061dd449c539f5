// A restore of some of a backup's tables, or under other names, most often beside the live originals.
import { connect, createHandler } from "../../mod.ts";
import { DAY, KEYED, range, rows } from "../engine/world.ts";
import { assertLevel, folderOf, world } from "../lake/helpers.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, latest, scan, Site } from "../support/site.ts";
import { backUp, EVENTS, USAGE } from "./support.ts";

const PER_USER = { name: "per_user", groupBy: ["user"], select: { n: "count()" } };
const BY_SIZE = { name: "by_size", groupBy: ["n"], select: { users: "count()" } };
const FAMILY = ["events", "usage", "per_user", "by_size"];
const OLD_NAMES = Object.fromEntries(FAMILY.map((name) => [name, `old_${name}`]));

const eventsOf = (user, count) => range(count).map((id) => ({ id, user }));
const ids = (changes) => changes.map(({ after }) => after.id);

/** A log with a rollup, a view and a view of that, which are all behind it, and a table that stands alone. */
async function sample(site = new Site()) {
  const db = await site.open();
  const events = await db.createTable(EVENTS);
  await db.createTable(USAGE);
  await (await events.createView(PER_USER)).createView(BY_SIZE);
  await (await db.createTable({ name: "t", ...KEYED })).upsert(rows(3));
  await events.append(eventsOf(1, 2));
  await db.maintain();
  await events.append(eventsOf(2, 3));
  return db;
}

/** What each of a source's three dependents makes of it. */
async function countsIn(db, [usage, perUser, bySize]) {
  const read = async (name, column) => (await scan(db.table(name))).map((row) => Number(row[column]));
  return [await read(usage, "n"), await read(perUser, "n"), await read(bySize, "n")];
}

Deno.test("a renamed copy and its original go their own ways, and neither takes the other's places", async () => {
  const site = new Site();
  const db = await sample(site);
  const live = db.table("t");
  await db.maintain();
  const backup = await backUp(db);
  await live.delete({ id: 0 });
  assert.deepEqual(await db.restore(backup, { tables: ["t"], rename: { t: "old" } }), { tables: ["old"] });
  const copy = db.table("old");
  assert.equal((await copy.describe()).definition.name, "old");
  await copy.upsert(rows(1, 7));
  await live.upsert(rows(1, 8));

  for (const [one, other] of [[live, copy], [copy, live]]) {
    await failure("cursor_expired", async () => changesOf(other, await latest(one)));
    const { next } = await one.page({ limit: 1 });
    await assert.rejects(other.page({ after: next }), { name: "FreshetError" });
  }
  assert.deepEqual(ids(await changesOf(copy)), [0, 1, 2, 7]);

  const both = await new Site().open();
  await both.restore(await backUp(db));
  assert.deepEqual((await scan(both.table("t"))).map(({ id }) => id), [1, 2, 8]);
  await db.dropTable("t");
  await site.age();
  for (const place of [db, both, await site.open()]) {
    assert.deepEqual(await scan(place.table("old")), [...rows(3), ...rows(1, 7)]);
  }
});

Deno.test("a token for the original does not reach the copy, even under the original's name", async () => {
  const db = await sample();
  const { token } = await db.createToken({ tables: ["events"], can: ["read"], where: { user: 1 } });
  const backup = await backUp(db);
  await db.restore(backup, { tables: ["events"], rename: { events: "old" } });
  await using holder = connect("http://localhost", { fetch: createHandler(db, { token: "a".repeat(32) }), token });
  assert.equal((await scan(holder.table("events"))).length, 2);
  await failure("forbidden", () => scan(holder.table("old")));
  for (const name of FAMILY.toReversed()) await db.dropTable(name);
  await db.restore(backup, { tables: ["t"], rename: { t: "events" } });
  await failure("forbidden", () => scan(holder.table("events")));
});

Deno.test("a renamed copy keeps its consumers, groups and idempotency keys", async () => {
  const db = await sample();
  const live = db.table("t");
  const work = async (table, count) => {
    const [stop, seen] = [new AbortController(), []];
    await table.consume({ group: "g", from: "earliest", signal: stop.signal }, (change) => {
      if (seen.push(change) === count) stop.abort();
    });
    return ids(seen).sort();
  };
  for await (const page of live.changes({ consumer: "c", from: "earliest" })) await page.ack();
  assert.deepEqual(await work(live, 3), [0, 1, 2]);
  await live.upsert(rows(1, 3), { idempotencyKey: "once" });
  await db.restore(await backUp(db), { tables: ["t"], rename: { t: "old" } });

  for (const table of [db.table("old"), live]) {
    const { consumers, groups } = await table.describe();
    assert.deepEqual([consumers[0].lag.changes, groups[0].lag.changes], [1, 1]);
    for await (const page of table.changes({ consumer: "c" })) {
      assert.deepEqual(ids(page.changes), [3]);
      await page.ack();
    }
    assert.deepEqual(await work(table, 1), [3]);
    assert.equal((await table.upsert(rows(1, 3), { idempotencyKey: "once" })).duplicate, true);
  }
});

Deno.test("a source without its views neither feeds nor waits for those of the original", async () => {
  const site = new Site();
  const db = await sample(site);
  await db.table("events").alter({ retention: "1h" });
  await db.restore(await backUp(db), { tables: ["events"], rename: { events: "old" } });
  const copy = db.table("old");
  assert.equal((await copy.describe()).dependents, undefined);
  await copy.append(eventsOf(9, 9));
  await copy.alter({ dropColumns: ["user"] });
  await site.age();
  assert.deepEqual(await scan(copy), []);
  await db.dropTable("old");
  assert.deepEqual(await countsIn(db, FAMILY.slice(1)), [[2, 3], [2, 3], [2, 3]]);
  assert.deepEqual((await db.table("events").describe()).dependents.sort(), ["per_user", "usage"]);
});

Deno.test("a renamed family goes on beside the original, from any commit of its feeders", async () => {
  const site = new Site();
  const db = await sample(site);
  const before = site.commits;
  await db.maintain();
  for (const commits of range(site.commits - before, before).filter((at) => at % 2 === 0)) {
    const both = await site.killedAfter(commits).open();
    await both.restore(await backUp(both), { tables: FAMILY, rename: OLD_NAMES });
    await both.table("events").append(eventsOf(3, 4));
    await both.table("old_events").append(eventsOf(3, 5));
    assert.deepEqual(await both.maintain(), { done: true });
    assert.deepEqual(await countsIn(both, FAMILY.slice(1)), [[2, 3, 4], [2, 3, 4], [2, 3, 4]]);
    assert.deepEqual(await countsIn(both, Object.values(OLD_NAMES).slice(1)), [[2, 3, 5], [2, 3, 5], [2, 3, 5]]);
  }
});

Deno.test("any part of a family can be renamed, and its first definitions still match under the new names", async () => {
  const db = await sample();
  for (const name of FAMILY) await db.table(name).alter({ retention: "3d" });
  const backup = await backUp(db);
  for (const rename of [{ events: "log" }, { per_user: "users" }, { usage: "per_user", per_user: "usage" }]) {
    const copy = await new Site().open();
    const [log, usage, perUser, bySize] = FAMILY.map((name) => rename[name] ?? name);
    assert.deepEqual((await copy.restore(backup, { rename })).tables, [log, usage, perUser, bySize, "t"].sort());
    const events = await copy.createTable({ ...EVENTS, name: log });
    await copy.createTable({ ...USAGE, name: usage, rollup: { ...USAGE.rollup, from: log } });
    await (await events.createView({ ...PER_USER, name: perUser })).createView(BY_SIZE);
    await copy.maintain();
    assert.deepEqual(await countsIn(copy, [usage, perUser, bySize]), [[2, 3], [2, 3], [2, 3]]);
    await failure("conflict", () => copy.dropTable(log));
    for (const name of [bySize, perUser, usage, log]) await copy.dropTable(name);
  }
});

Deno.test("a renamed log reads its trimmed rows, and never writes to the original's lake folder", async () => {
  await using w = await world();
  const live = await w.db.createTable({ ...EVENTS, retention: "1h", lake: true });
  await live.append(eventsOf(1, 3));
  await w.age(live);
  assert.deepEqual(await changesOf(live), []);
  await live.append(eventsOf(2, 1));
  await w.db.restore(await backUp(w.db), { rename: { events: "old" } });
  const copy = w.db.table("old");
  assert.equal((await scan(copy)).length, 4);
  assert.equal((await copy.describe()).lake.lag.changes, 1);

  const { path } = await folderOf(w.store, live);
  w.store.before = (call, file) => assert(["get", "list"].includes(call) || !file.startsWith(path), `${call} ${file}`);
  await copy.append(eventsOf(3, 2));
  assert.equal(await assertLevel(w.store, copy), 6);
  await w.age(copy);
  w.store.before = () => {};
  assert.equal(await assertLevel(w.store, live), 4);
  for (const file of w.store.files.keys()) if (file.startsWith(path)) w.store.files.delete(file);
  assert.equal((await scan((await w.instance()).table("old"))).length, 6);
});

Deno.test("a choice that cannot be met says why, and leaves nothing", async () => {
  const parts = await Array.fromAsync((await sample()).backup());
  const site = new Site();
  const db = await site.open();
  const restore = (choice, pieces = parts) => db.restore(ReadableStream.from(pieces), choice);
  const has = 'which has "by_size", "events", "per_user", "t", "usage"';
  const cases = [
    [{ tables: ["t", "nope"] }, `"nope": not in the backup, ${has}`],
    [{ rename: { constructor: "x" } }, `"constructor": not in the backup, ${has}`],
    [{ tables: ["t"], rename: { events: "x" } }, '"events": it is not among the tables to restore'],
    [{ tables: ["usage"] }, 'it is a rollup of "events"'],
    [{ tables: ["events", "by_size"] }, 'it is a view of "per_user"'],
    [{ rename: { t: "events" } }, 'under the one name "events"'],
    [{ rename: { t: "x", usage: "x" } }, 'under the one name "x"'],
    [{ rename: { t: "a b" } }, '"a b" as a table\'s name'],
    [{ tables: [] }, "an empty list"],
    [{ tables: "t" }, "tables"],
    [{ tables: [1] }, "name"],
    [{ rename: ["t"] }, "rename"],
  ];
  for (const [choice, text] of cases) {
    const { message } = await failure("invalid", () => restore(choice));
    assert(message.includes(text), message);
  }
  // Each of these is the block of one table, and only one of those is picked.
  for (const at of range(parts.length - 2, 1)) {
    await failure("invalid", () => restore({ tables: ["t"] }, parts.toSpliced(at, 1)));
  }
  await site.age(1);
  assert.deepEqual(site.data.all().filter(({ key }) => key[1] !== "catalog"), []);

  assert.deepEqual(await restore({ tables: ["t", "t"], rename: { t: "t" } }), { tables: ["t"] });
  const { details, message } = await failure(
    "conflict",
    () => restore({ tables: ["events"], rename: { events: "t" } }),
  );
  assert.deepEqual([details.reason, /already: t\./.test(message)], ["in_use", true]);
});

Deno.test("a renamed copy goes on expiring, and finishes an erasure that was open", async () => {
  const site = new Site();
  const db = await site.open();
  const columns = { id: "int32", at: "timestamp?" };
  const live = await db.createTable({ name: "t", columns, primaryKey: ["id"], ttl: { column: "at", after: "1d" } });
  await live.createView({ name: "v", select: { n: "count()" } });
  await live.upsert([{ id: 1 }, { id: 2 }, { id: 3, at: new Date() }]);
  await db.maintain();
  await live.erase({ id: 1 });
  await db.restore(await backUp(db), { rename: { t: "old", v: "old_v" } });
  const copy = db.table("old");
  assert.equal((await copy.describe()).erasing, true);
  site.advance(2 * DAY);
  assert.deepEqual(await db.maintain(), { done: true });
  assert.deepEqual([(await copy.describe()).erasing, (await copy.stats()).rows], [undefined, 1]);
  assert(!(await changesOf(copy)).some(({ before, after }) => (before ?? after).id === 1));
  assert.deepEqual(await scan(db.table("old_v")), [{ n: 1n }]);
});

Deno.test("an erasure in a renamed log leaves the original's lake alone", async () => {
  await using w = await world();
  const live = await w.db.createTable({ ...EVENTS, retention: "1h", lake: true });
  await live.append([...eventsOf(1, 3), ...eventsOf(2, 2), ...eventsOf(3, 1)]);
  await w.age(live);
  const backup = await backUp(w.db);
  await w.db.restore(backup, { rename: { events: "old" } });
  const files = new Map(w.store.files);
  assert.deepEqual(await w.db.table("old").erase({ user: 1 }), { rows: 3 });
  await w.age(w.db.table("old"));
  for (const [path, bytes] of files) assert.equal(w.store.files.get(path), bytes, path);
  assert.deepEqual([await assertLevel(w.store, w.db.table("old")), await assertLevel(w.store, live)], [3, 6]);

  // The trimmed rows are only in the lake, so those that are erased there are gone for the backup too.
  await live.erase({ user: 2 });
  await w.age(live);
  await w.db.restore(backup, { rename: { events: "later" } });
  assert.equal(await assertLevel(w.store, w.db.table("later")), 4);
});
