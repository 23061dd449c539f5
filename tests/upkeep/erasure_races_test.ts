// What an erasure rewrites, and how it holds up beside other instances, backups, rescales, retention and alters.
import { DAY, HOUR, MINUTE, noise, range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { markersInKv } from "../support/markers.ts";
import { changesOf, scan } from "../support/site.ts";
import { Budget } from "../../actors/budget.ts";
import { Eraser } from "../../actors/upkeep/erasure/eraser.ts";
import { ErasureJob } from "../../actors/upkeep/erasure/job.ts";
import { finish, prepare } from "../../actors/upkeep/erasure/purge.ts";
import { beginErasure } from "../../actors/upkeep/erasure/removal.ts";
import { decodeHead } from "../../actors/wal/head.ts";
import { decodeZones } from "../../actors/wal/zone.ts";
import { ErasureSite } from "./erasure_site.ts";

const SECRET = "SECRETqz7";
const LOG = { name: "t", columns: { id: "int32", user: "string", text: "string?" } };
const KEYED = { ...LOG, primaryKey: ["id"] };
const WHERE = { user: SECRET };

const rowsOf = (count, first = 0) =>
  range(count, first).map((id) => ({ id, user: id % 10 ? "other" : SECRET, text: null }));
const others = (rows) => rows.filter(({ user }) => user !== SECRET);

/** Calls go through until `when` says to hold one, which then waits for `release`. */
function holding(when) {
  const [held, released] = [Promise.withResolvers(), Promise.withResolvers()];
  let isArmed = true;
  const link = async (kind, call) => {
    if (isArmed && when(kind)) {
      isArmed = false;
      held.resolve();
      await released.promise;
    }
    return await call();
  };
  return { link, held: held.promise, release: released.resolve };
}

/** The generations of the entries and manifests, and the number of chunks, that were written during `action`. */
async function written({ site }: ErasureSite, action) {
  const before = new Set(site.data.all().map(({ versionstamp }) => versionstamp));
  await action();
  const keys = site.data.all().filter(({ versionstamp }) => !before.has(versionstamp)).map(({ key }) => key);
  const ofKind = (kind) => keys.filter((key) => key[2] === kind);
  const shards = [...ofKind("e"), ...ofKind("m")].map((key) => `${key[3]}.${key[4]}`);
  return { shards: new Set(shards).size, entries: ofKind("e").length };
}

Deno.test("an erasure by key rewrites one bucket of a primary-key table", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const table = await db.createTable({ ...KEYED, partitionBy: ["bucket(2, id)"], buckets: 4 });
  for (const _round of range(3)) {
    await table.upsert(rowsOf(200).map((row) => ({ ...row, user: row.id === 7 ? SECRET : "other" })));
    await db.maintain();
  }
  const { shards, entries } = await written(site, async () => {
    assert.deepEqual(await table.erase({ id: 7 }), { rows: 1 });
    await site.assertErased(db, [SECRET]);
  });
  assert.deepEqual([shards, entries], [1, 4]);
});

Deno.test("an erasure rewrites only the entries of a log that have a match", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const log = await db.createTable(LOG);
  for (const nth of range(5)) await log.append(nth === 2 ? rowsOf(200, 400) : others(rowsOf(200, nth * 200)));
  await db.maintain();
  assert.deepEqual(await written(site, () => log.erase({ user: "nobody" })), { shards: 0, entries: 0 });
  assert.deepEqual(await written(site, () => log.erase(WHERE)), { shards: 1, entries: 1 });
  await site.assertErased(db, [SECRET]);
  assert.deepEqual(await scan(log), others(rowsOf(1000)));
});

Deno.test("an erased number is not left as the bound of a zone, and the zones still find the others", async () => {
  const site = new ErasureSite();
  await using db = await site.open({ entryBytes: 1000 });
  const log = await db.createTable({ name: "t", columns: { phone: "int64", text: "string" } });
  const phone = 41_791_234_567n;
  for (const nth of range(8)) await log.append([{ phone: nth, text: nth < 7 ? noise(200) : "" }, { phone, text: "" }]);
  await log.append({ phone, text: "" });
  const bounds = () =>
    site.site.data.all().flatMap(({ key, value }) =>
      key[2] === "z" ? decodeZones(value) : key[2] === "h" ? [decodeHead(value).zone] : []
    ).map(({ bounds: [{ high }] }) => high);
  assert(bounds().length > 2 && bounds().every((high) => high === Number(phone)));
  await log.erase({ phone });
  await site.assertErased(db, [`${phone}`]);
  assert(bounds().every((high) => high < 8), `${bounds()}`);
  for (const nth of range(8)) assert.equal((await log.page({ where: { phone: nth } })).rows.length, 1);
});

Deno.test("nor is it left in a zone whose rows retention had trimmed", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const log = await db.createTable({ name: "t", columns: { phone: "int64" }, retention: "1d" });
  await log.append({ phone: 41_791_234_567n });
  site.site.advance(2 * DAY);
  await log.append({ phone: 1 });
  await db.maintain();
  const open = () => decodeHead(site.site.data.all().find(({ key }) => key[2] === "h").value).zone.bounds;
  assert.equal(open()[0].high, 41_791_234_567);
  await log.erase({ phone: 41_791_234_567n });
  await site.assertErased(db, ["41791234567"]);
  assert.deepEqual([open(), (await log.page({ where: { phone: 1 } })).rows], [[], [{ phone: 1n }]]);
});

Deno.test("a trimmed row is erased from the repacked entry that still holds it", async () => {
  const site = new ErasureSite();
  // The first row fills a zone of its own.
  await using db = await site.open({ entryBytes: 1000 });
  const log = await db.createTable({ ...LOG, retention: "1d" });
  await log.append({ id: 1000, user: SECRET, text: noise(400) });
  site.site.advance(20 * HOUR);
  for (const row of others(rowsOf(20))) await log.append(row);
  await db.maintain();
  site.site.advance(5 * HOUR);
  await db.maintain();
  assert(markersInKv(site.site.data.all(), [SECRET]).has(SECRET));
  assert.deepEqual(await log.erase({ id: 1000 }), { rows: 0 });
  await site.assertErased(db, [SECRET]);
  assert.equal((await log.stats()).rows, 18);
});

Deno.test("a feed that starts between an erasure's last two steps has none of its changes, though they were cached", async () => {
  const site = new ErasureSite();
  await using db = await site.open({ cacheBytes: 1e7 });
  const table = await db.createTable({ ...KEYED, lake: true });
  await table.upsert(rowsOf(20));
  await table.erase(WHERE);
  await db.maintain();
  await table.changes({ from: "earliest", limit: 1 }).next();
  site.lake.before = () => Promise.reject(new Error("the store is down"));
  site.site.advance(HOUR + MINUTE);
  assert.deepEqual([await db.maintain(), (await table.describe()).erasing], [{ done: false }, true]);
  assert.deepEqual((await changesOf(table)).map(({ after }) => after), others(rowsOf(20)));
});

Deno.test("an erasure that began before an earlier one's cut is not held up by that one's gaps", async () => {
  const site = new ErasureSite();
  await using db = await site.open({ graceMs: 0 });
  await (await db.createTable(KEYED)).upsert(rowsOf(20));
  const { router, upkeep, lake, closing, context } = db.engine;
  const table = router.table("t");
  for (const where of [WHERE, { id: 1 }]) await beginErasure(table, where, undefined);
  const budget = new Budget(context.host);
  await new Eraser(table, lake, budget, closing).remove(1);
  for (const step of [prepare, prepare, prepare, finish]) {
    assert(await step(await ErasureJob.read(table, await table.actor.refresh(), 1), lake, budget));
  }
  assert.deepEqual(await upkeep.erase(table, { id: 2 }), { rows: 1 });
  await site.assertErased(db, [SECRET]);
  assert.equal((await scan(db.table("t"))).length, 16);
});

Deno.test("what upkeep reads for open erasures does not grow with their number", async () => {
  const callsWith = async (count) => {
    const site = new ErasureSite();
    let calls = 0;
    await using db = await site.open({ link: (_kind, call) => (calls++, Promise.resolve().then(call)) });
    const table = await db.createTable(KEYED);
    for (const id of range(count)) await table.erase({ id });
    await table.maintain();
    calls = 0;
    await table.maintain();
    return calls;
  };
  assert.equal(await callsWith(12), await callsWith(3));
});

Deno.test("a log counts its rows rightly while retention trims its gaps", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const log = await db.createTable({ ...LOG, retention: "1d" });
  for (const half of [0, 1]) {
    for (const row of rowsOf(30, half * 30)) await log.append(row);
    site.site.advance(10 * HOUR);
  }
  await db.maintain();
  await log.erase(WHERE);
  for (const rows of [54, 27, 0]) {
    assert.deepEqual([(await log.stats()).rows, (await scan(log)).length], [rows, rows]);
    site.site.advance(9 * HOUR);
    await db.maintain();
  }
});

Deno.test("an instance that slept through an erasure has the right rows and indexes, and empties its cache", async () => {
  const site = new ErasureSite();
  await using sleeper = await site.open({ flushBytes: 1e6, cacheBytes: 5000 });
  const table = await sleeper.createTable({ ...KEYED, indexes: { byUser: ["user"] } });
  await table.upsert(rowsOf(2000));
  await table.maintain();
  await table.upsert(rowsOf(20, 2000));
  assert.equal((await table.page({ where: WHERE })).rows.length, 202);
  assert((await site.search(sleeper, [SECRET])).cache.has(SECRET));
  const files = site.cacheFiles.splice(0);
  await using db = await site.open();
  await db.table("t").erase(WHERE);
  await site.assertErased(db, [SECRET]);
  assert.deepEqual([await table.get({ id: 2010 }), (await table.page({ where: WHERE })).rows], [null, []]);
  assert.deepEqual(await scan(table), others(rowsOf(2020)));
  assert(files.length > 0 && files.every(({ closed }) => closed));
});

Deno.test("with more keys than it can hold, an erasure goes through the changelog several times", async () => {
  const site = new ErasureSite();
  await using db = await site.open({ erasedKeysBytes: 1000 });
  const table = await db.createTable(KEYED);
  const early = rowsOf(300).map((row) => ({ ...row, user: "other", text: row.user === SECRET ? "EARLYkb9" : null }));
  await table.upsert(early, { idempotencyKey: "early", returning: true });
  await table.rescale({ buckets: 2 });
  await table.upsert(rowsOf(300));
  await table.erase(WHERE);
  await site.assertErased(db, [SECRET, "EARLYkb9"]);
  assert.equal((await changesOf(table)).length, 2 * 270);
});

Deno.test("a versioned table forgets the deleted keys that matched, and goes on guarding the others", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const merge = { engine: "versioned", column: "at" };
  const table = await db.createTable({ name: "t", columns: { id: "string", at: "int32" }, primaryKey: ["id"], merge });
  const later = `${SECRET.slice(0, 6)} later`;
  await table.delete([{ id: SECRET, at: 5 }, { id: "other", at: 5 }]);
  await table.erase({ id: { prefix: SECRET.slice(0, 6) } });
  await table.delete({ id: later, at: 5 });
  await site.assertErased(db, [SECRET]);
  await table.upsert([SECRET, "other", later].map((id) => ({ id, at: 1 })));
  assert.deepEqual(await scan(table), [{ id: SECRET, at: 1 }]);
});

Deno.test("a rescale that copied the rows before they were erased starts again", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const table = await db.createTable(KEYED);
  await table.upsert(rowsOf(100));
  let commits = 0;
  // Its first commit changes the definition, and its second stages the copy.
  const { link, held, release } = holding((kind) => kind === "commit" && ++commits === 2);
  await using slow = await site.open({ link });
  const rescaling = slow.table("t").rescale({ buckets: 3 });
  await held;
  await table.erase(WHERE);
  await db.maintain();
  release();
  assert.equal((await rescaling)[0].buckets, 3);
  await site.assertErased(db, [SECRET]);
  assert.deepEqual(await scan(table), others(rowsOf(100)));
});

Deno.test("a backup of an open erasure finishes it where it is restored", async () => {
  for (const definition of [KEYED, LOG]) {
    const [site, elsewhere] = [new ErasureSite(), new ErasureSite()];
    await using db = await site.open();
    await using restored = await elsewhere.open();
    const table = await db.createTable(definition);
    await table.write(undefined, rowsOf(50));
    await table.erase(WHERE);
    await db.maintain();
    await restored.restore(db.backup());
    assert.equal((await restored.table("t").describe()).erasing, true);
    await elsewhere.assertErased(restored, [SECRET]);
    assert.deepEqual(await scan(restored.table("t")), others(rowsOf(50)));
  }
});

Deno.test("a backup under way holds back a changelog's erasure, and fails if a log's overtakes it", async () => {
  for (const definition of [KEYED, LOG]) {
    const site = new ErasureSite();
    await using db = await site.open({ graceMs: 0 });
    const table = await db.createTable(definition);
    await table.write(undefined, rowsOf(50));
    const backup = db.backup()[Symbol.asyncIterator]();
    await backup.next();
    await table.erase(WHERE);
    assert.deepEqual([await db.maintain(), (await table.describe()).erasing], [{ done: false }, true]);
    if (definition === KEYED) await Array.fromAsync(backup);
    else assert.match((await failure("cursor_expired", () => Array.fromAsync(backup))).message, /were erased/);
    await site.assertErased(db, [SECRET]);
  }
});

Deno.test("a backup that stalls until its pin has lapsed fails if a changelog was blanked meanwhile", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const table = await db.createTable(KEYED);
  await table.upsert(rowsOf(50));
  const backup = db.backup()[Symbol.asyncIterator]();
  await backup.next();
  await table.erase(WHERE);
  await site.assertErased(db, [SECRET]);
  await failure("cursor_expired", () => Array.fromAsync(backup));
});

Deno.test("an erasure stays open until the staged rows of a write that died have lapsed", async () => {
  const site = new ErasureSite();
  await using db = await site.open({ graceMs: 0 });
  const table = await db.createTable(KEYED);
  const plan = await table.planBulk({ mode: "overwrite", statistics: await table.bulkStatistics(rowsOf(20)) });
  const writer = table.bulkWriter(plan);
  await writer.write(rowsOf(20));
  await writer.prepareCommit();
  await table.erase(WHERE);
  assert.deepEqual([await db.maintain(), (await table.describe()).erasing], [{ done: false }, true]);
  assert(markersInKv(site.site.data.all(), [SECRET]).has(SECRET));
  site.site.advance(11 * MINUTE);
  assert.deepEqual([await db.maintain(), (await table.describe()).erasing], [{ done: true }, undefined]);
  assert.equal(markersInKv(site.site.data.all(), [SECRET]).size, 0);
});

Deno.test("an erasure follows its columns through a rename and a drop, and several end in turn", async () => {
  const site = new ErasureSite();
  await using db = await site.open();
  const table = await db.createTable(KEYED);
  await table.upsert([...rowsOf(30), { id: 99, user: "other", text: "SECONDwx5" }]);
  await table.erase(WHERE);
  await table.alter({ renameColumns: { user: "text", text: "user" } });
  site.site.advance(30 * MINUTE);
  assert.deepEqual(await table.erase({ user: "SECONDwx5" }), { rows: 1 });
  await table.alter({ dropColumns: ["text", "user"] });
  site.site.advance(31 * MINUTE);
  assert.deepEqual([await db.maintain(), (await table.describe()).erasing], [{ done: true }, true]);
  assert.deepEqual([...markersInKv(site.site.data.all(), [SECRET, "SECONDwx5"]).keys()], ["SECONDwx5"]);
  await site.assertErased(db, [SECRET, "SECONDwx5"]);
  assert.equal((await changesOf(table)).length, 27);
});

Deno.test("rows of dropped and overwritten partitions, and changes that retention has passed, are erased too", async () => {
  for (const definition of [KEYED, LOG]) {
    const site = new ErasureSite();
    await using db = await site.open();
    const table = await db.createTable({ ...definition, partitionBy: ["truncate(20, id)"], retention: "1d" });
    await table.write(undefined, rowsOf(20, 100));
    site.site.advance(DAY - MINUTE);
    await table.write(undefined, rowsOf(40), { idempotencyKey: "kept for a day" });
    await table.dropPartitions({ id_trunc_20: 0 });
    assert.deepEqual(await table.erase(WHERE), { rows: 4 });
    await db.maintain();
    site.site.advance(30 * MINUTE);
    await db.maintain();
    site.site.advance(-29 * MINUTE);
    await site.assertErased(db, [SECRET]);
    assert.equal((await table.write(undefined, rowsOf(40), { idempotencyKey: "kept for a day" })).duplicate, true);
  }
});

Deno.test("a scan that an erasure overtakes, at any call, gives a log's entry in its old form or its new", async () => {
  const filled = new ErasureSite();
  const rows = rowsOf(40).map((row) => ({ ...row, text: noise(3000) }));
  await using writer = await filled.open({ entryBytes: 1e6 });
  await (await writer.createTable(LOG)).append(rows);
  const lengths = new Set();
  for (let calls = 1, isOvertaken = true; isOvertaken; calls++) {
    const site = filled.copy();
    let left = calls;
    const { link, held, release } = holding(() => --left === 0);
    await using reader = await site.open({ link });
    await using db = await site.open();
    const scanning = scan(reader.table("t"));
    isOvertaken = await Promise.race([held.then(() => true), scanning.then(() => false)]);
    await db.table("t").erase(WHERE);
    release();
    const found = await scanning;
    assert.deepEqual(found, found.length === rows.length ? rows : others(rows));
    lengths.add(found.length);
  }
  assert.equal(lengths.size, 2);
});

Deno.test("a matching row that is written while an erasure runs keeps its changes, if it keeps its place", async () => {
  for (const where of [WHERE, { id: { in: [0, 10, 50] } }]) {
    const site = new ErasureSite();
    await using db = await site.open();
    const table = await db.createTable(KEYED);
    await table.upsert(rowsOf(11).map((row) => ({ ...row, text: row.user === SECRET ? "EARLYkb9" : null })));
    let commits = 0;
    // It is held at its first read after the deletes, before it fixes the cut.
    const { link, held, release } = holding((kind) => kind === "commit" ? (commits++, false) : commits >= 2);
    await using slow = await site.open({ link });
    const erasing = slow.table("t").erase(where);
    await held;
    await table.upsert([{ id: 10, user: SECRET }, { id: 50, user: SECRET }, { id: 50, user: SECRET, text: "again" }]);
    release();
    assert.deepEqual(await erasing, { rows: 2 });
    await site.assertErased(db, ["EARLYkb9"]);
    const changes = (await changesOf(table)).filter(({ after }) => after.user === SECRET);
    assert.deepEqual(changes.map(({ op, after }) => `${op} ${after.id}`), ["insert 10", "insert 50", "update 50"]);
  }
});

Deno.test("deleteWhere leaves a row that has stopped matching since the scan", async () => {
  const site = new ErasureSite();
  await using db = await site.open({ flushBytes: 1e9 });
  const table = await db.createTable(KEYED);
  await table.upsert(rowsOf(30));
  const { link, held, release } = holding((kind) => kind === "commit");
  await using slow = await site.open({ link });
  const deleting = slow.table("t").deleteWhere(WHERE);
  await held;
  await table.patch({ id: 10, user: "other" });
  release();
  assert.deepEqual([await deleting, (await table.get({ id: 10 })).user], [{ changed: 2 }, "other"]);
});
