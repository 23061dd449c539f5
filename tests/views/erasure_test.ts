// What an erasure does to the views of a table.
import { readErasure } from "../../actors/metadata/erasures.ts";
import { erasureOfView } from "../../actors/views/erasure.ts";
import { feederRecord } from "../../actors/views/progress.ts";
import { reads } from "../engine/tap.ts";
import { range, test } from "../engine/world.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { assert, failure } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";
import { aggregateOf, fresh, startErasure, stateOf, stepView, TINY } from "./support.ts";

const COLUMNS = { p: "int32", tenant: "string", user: "string", n: "int64" };
const SELECT = { rows: "count()", sum: "sum(n)", least: "min(n)", last: "max(user)", p50: "quantile(0.5, n)" };
const BY_TENANT = { groupBy: ["tenant"], select: SELECT };
const SECRET = "zz-secret";

/** Every fifth is the secret user's, and those have the ends of both columns. */
const events = (count, first = 0) =>
  range(count, first).map((at) => {
    const isSecret = at % 5 === 0;
    return { p: at % 2, tenant: `t${at % 3}`, user: isSecret ? `${SECRET}${at}` : `u${at}`, n: isSecret ? -at : at };
  });
const SECRETS = { user: { prefix: SECRET } };
const isKept = ({ user }) => !user.startsWith(SECRET);

async function logOn(site, settings = {}, tuning = TINY) {
  const db = await site.open(tuning);
  return { db, table: await db.createTable({ name: "t", columns: COLUMNS, buckets: 1, ...settings }) };
}

async function recordOf(db, name) {
  return await feederRecord(await db.engine.router.table(name).actor.refresh());
}

Deno.test("a log's views lose the erased rows, find their ends again, and keep no erased value", async () => {
  const { db, table } = await logOn(new Site(), { partitionBy: ["p"] });
  await table.append(events(60));
  const queries = { a: BY_TENANT, b: { select: { users: "countDistinct(user)", last: "max(user)" } } };
  for (const [name, query] of Object.entries(queries)) await fresh(await table.createView({ name, ...query }));
  assert((await stateOf(db, "b")).some((pair) => pair.includes(SECRET)));
  assert.deepEqual(await table.erase(SECRETS), { rows: 12 });
  for (const [name, query] of Object.entries(queries)) {
    assert.deepEqual(await scan(db.table(name)), await table.aggregate(query));
    const stored = [...await stateOf(db, name), JSON.stringify(await recordOf(db, name))];
    assert.deepEqual(stored.filter((pair) => pair.includes(SECRET) || /^[eh]/.test(pair)), []);
  }
});

for (const [what, where] of [["subtracts rows", SECRETS], ["refills groups", { tenant: "t1" }]]) {
  Deno.test(`a view that ${what} survives a kill after any commit, with later rows and a dropped partition`, async () => {
    const site = new Site();
    const { db, table } = await logOn(site, { partitionBy: ["p"] });
    await table.append(events(24));
    const view = await table.createView({ name: "v", ...BY_TENANT });
    await fresh(view);
    await startErasure(db, where);
    await table.append(events(6, 100));
    await table.dropPartitions({ p: 0 });
    await table.append(events(6, 200));
    const first = site.commits;
    await view.catchUp();
    const last = site.commits;
    await db.maintain();
    const right = await table.aggregate(BY_TENANT);
    assert(last - first > 20 && right.length === 3);
    for (let commits = first; commits <= last; commits++) {
      const cold = await site.killedAfter(commits).open();
      assert.deepEqual(await fresh(cold.table("v")), right, `after commit ${commits - first}`);
    }
  });
}

Deno.test("erased rows that only the lake has are taken out, unless the view never counted them", async () => {
  const site = new Site();
  const { db, table } = await logOn(site, { retention: "1h", lake: true }, { lake: new MemoryStore() });
  await table.append(events(30));
  const early = await table.createView({ name: "early", ...BY_TENANT });
  await db.maintain();
  site.advance(2 * 3_600_000);
  await db.maintain();
  await table.alter({ lake: false });
  const late = await table.createView({ name: "late", ...BY_TENANT });
  await table.alter({ lake: true });
  await table.append(events(30, 30));
  assert.deepEqual(await table.erase(SECRETS), { rows: 12 });
  assert.deepEqual(await scan(early), await aggregateOf(COLUMNS, events(60).filter(isKept), BY_TENANT));
  assert.deepEqual(await scan(late), await aggregateOf(COLUMNS, events(30, 30).filter(isKept), BY_TENANT));
});

Deno.test("trimmed rows stay counted, unless the condition picks their whole group", async () => {
  const site = new Site();
  const { db, table } = await logOn(site, { retention: "1h" });
  const old = events(30).filter(isKept);
  await table.append(old);
  const query = { groupBy: ["tenant"], select: { rows: "count()", sum: "sum(n)", last: "max(user)" } };
  const view = await table.createView({ name: "v", ...query });
  await site.age(1);
  assert.deepEqual(await scan(table), []);
  await table.append([{ p: 0, tenant: "t0", user: SECRET, n: 1 }]);
  await table.erase(SECRETS);
  // The greatest of the trimmed values was forgotten for the erased one, and the least is all that is left of them.
  const before = await aggregateOf(COLUMNS, old, query);
  assert.deepEqual(await scan(view), [{ ...before[0], last: "u12" }, before[1], before[2]]);

  await startErasure(db, { tenant: "t0" });
  await table.append([{ p: 0, tenant: "t0", user: "later", n: 7 }]);
  assert.deepEqual(await fresh(view), [{ tenant: "t0", rows: 1n, sum: 7n, last: "later" }, before[1], before[2]]);
});

Deno.test("a required end that is erased, with no row left to read, is blank", async () => {
  const site = new Site();
  const { table } = await logOn(site, { retention: "1h" });
  await table.append({ p: 0, tenant: "a", user: "m", n: 5 });
  const view = await table.createView({ name: "v", groupBy: ["tenant"], select: { n: "count()", last: "max(user)" } });
  await site.age(1);
  await table.append(["a", "z"].map((user) => ({ p: 1, tenant: "a", user, n: 1 })));
  await table.erase({ p: 1 });
  assert.deepEqual(await scan(view), [{ tenant: "a", n: 1n, last: "" }]);
});

test("a view reads only the partitions that an erasure may touch, and again only if it lost an end", async (world) => {
  const writer = await world.create({ columns: COLUMNS, partitionBy: ["p"], buckets: 1 });
  await writer.table.append(range(60).map((n) => ({ p: n % 6, tenant: "a", user: `u${n}`, n })));
  const query = { select: { most: "max(n)", rows: "count()" } };
  await fresh(await writer.table.createView({ name: "v", ...query }));
  const { space } = (await writer.db.engine.router.table("t").actor.refresh()).keys;
  const readsFor = async (where) => {
    await startErasure(writer.db, where);
    const { db, tap } = await world.open();
    const calls = await tap.during(() => fresh(db.table("v")));
    await writer.db.maintain();
    assert.deepEqual(await scan(db.table("v")), await writer.table.aggregate(query));
    return calls.filter((call) => reads("entry")(call) && call.keys[0][1] === space).length;
  };
  assert.deepEqual([await readsFor({ p: 5, n: 29 }), await readsFor({ p: 5, n: 59 })], [1, 2]);
});

Deno.test("a group that overflows does not hold an erasure up, and loses its old row", async () => {
  const { table } = await logOn(new Site());
  const view = await table.createView({ name: "v", ...BY_TENANT });
  await table.append([{ p: 0, tenant: "a", user: SECRET, n: 0 }, { p: 0, tenant: "b", user: "u", n: 1 }]);
  await fresh(view);
  await table.append(range(2).map(() => ({ p: 0, tenant: "a", user: "big", n: 2n ** 62n })));
  await table.erase(SECRETS);
  assert.deepEqual((await scan(view)).map(({ tenant }) => tenant), ["b"]);
  await table.erase({ user: "big" });
  assert.deepEqual(await fresh(view), await table.aggregate(BY_TENANT));
});

Deno.test("an erasure names the view that holds it up, and ends once that can go on", async () => {
  const site = new Site();
  const { db, table } = await logOn(site);
  await table.append(events(10));
  const view = await table.createView({ name: "v", ...BY_TENANT });
  const { space } = (await db.engine.router.table("v").actor.refresh()).keys;
  const { key } = site.data.all().find(({ key }) => key[1] === space && key.at(-1) === "rollup");
  const { value } = await db.engine.context.store.get(key);
  await db.engine.context.store.commit({ sets: [[key, value.with(-1, value.at(-1) ^ 1)]] });
  assert.match((await failure("corrupt", () => table.erase(SECRETS))).message, /its view "v" cannot go on/);
  await db.engine.context.store.commit({ sets: [[key, value]] });
  await db.maintain();
  assert.deepEqual(await scan(view), await aggregateOf(COLUMNS, events(10).filter(isKept), BY_TENANT));
});

Deno.test("a backup in the middle of a take-out restores to a view without the rows", async () => {
  for (const steps of [0, 2, 9]) {
    const { db, table } = await logOn(new Site(), { partitionBy: ["p"] });
    await table.append(events(40));
    await fresh(await table.createView({ name: "v", ...BY_TENANT }));
    await startErasure(db, SECRETS);
    await stepView(db, "v", steps);
    await table.dropPartitions({ p: 0 });
    const copy = await new Site().open();
    await copy.restore(db.backup());
    await copy.maintain();
    const left = events(40).filter((row) => isKept(row) && row.p === 1);
    assert.deepEqual(await fresh(copy.table("v")), await aggregateOf(COLUMNS, left, BY_TENANT), `${steps} steps`);
  }
});

Deno.test("an erasure's condition on a view's key covers every group that its rows can have been in", async () => {
  const columns = { tenant: "string", id: "int32", at: "timestamp", note: "string?" };
  const groupBy = { who: "tenant", tens: "truncate(10, id)", day: "day(at)", note: "note" };
  const conditionFor = async (where, { timeZone, ...settings } = {}) => {
    const db = await new Site().open();
    const table = await db.createTable({ name: "t", columns, ...settings });
    await table.createView({ name: "v", groupBy, timeZone });
    const { id } = await startErasure(db, where);
    const [view, source] = await Promise.all(["v", "t"].map((name) => db.engine.router.table(name).actor.refresh()));
    const found = erasureOfView(view.metadata, source.metadata, await readErasure(source, id));
    assert.deepEqual(found.columns.map(({ name }) => name), Object.keys(found.where));
    return found.where;
  };
  const where = { tenant: { ne: "a" }, id: { in: [3, 7, 25] }, at: { lt: "2024-03-01T00:00:00Z" } };
  const byKey = { who: { ne: "a" }, tens: { in: [0, 20] } };
  assert.deepEqual(await conditionFor(where), { ...byKey, day: { lte: "2024-02-29" } });
  assert.deepEqual(await conditionFor(where, { timeZone: "America/Havana" }), byKey);
  assert.deepEqual(await conditionFor(where, { primaryKey: ["tenant", "id"] }), byKey);
  assert.deepEqual(await conditionFor({ note: "x" }, { primaryKey: ["id"] }), {});
  const long = "x".repeat(5000);
  assert.deepEqual(await conditionFor({ note: long }), { note: { in: [long, long.slice(0, 64)] } });
});
