// Release 0.1 knows nothing of indexes, so it must never store a row that one would lack.
import { cpSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { openWith } from "../../actors/api/open.ts";
import { connect, open } from "../../mod.ts";
import { backUp } from "../backup/support.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { contentsOf } from "../compat/contents.ts";
import { PLAIN, releasedCallsOn, ROW, storedOf } from "../compat/gate.ts";
import { Tap, writes } from "../engine/tap.ts";
import { MINUTE, range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { manifestsOf } from "./manifests.ts";
import { REFUSAL, startRelease, test, unpackRelease } from "./release.ts";

const BY_TEXT = { byText: ["text"] };
const TEXTS = { name: "t", columns: { id: "int32", text: "string" }, primaryKey: ["id"] };

function texts(ids, word) {
  return ids.map((id) => ({ id, text: `${word} ${99 - id}` }));
}

/** The table has just those rows, by its key and by its index. */
async function checkIndexed(table, rows, message?) {
  const query = { orderBy: ["text"] };
  assert.deepEqual(await table.explain(query), { index: "byText", sorts: false }, message);
  assert.deepEqual(await scan(table), rows.toSorted((a, b) => a.id - b.id), message);
  const byText = rows.toSorted((a, b) => a.text < b.text ? -1 : 1);
  assert.deepEqual(await Array.fromAsync(table.scan(query)), byText, message);
}

test("the release refuses a table that has gained an index, cold or warm, and stores nothing", async (site) => {
  const { box, db, kv, old } = site;
  await using cold = await startRelease(box);
  for (const [name, call] of Object.entries(releasedCallsOn(PLAIN))) {
    // The gate never lifts, so each call needs a new table to be the first to meet it.
    const table = await db.createTable(PLAIN);
    await old.table("t").upsert(ROW);
    assert.deepEqual(await old.table("t").get(ROW), ROW);
    await table.alter({ addIndexes: BY_TEXT });
    const before = await storedOf(kv, "t");
    await assert.rejects(call(old), REFUSAL, `warm: ${name}`);
    await assert.rejects(call(cold), REFUSAL, `cold: ${name}`);
    assert.deepEqual(await storedOf(kv, "t"), before, name);
    await checkIndexed(table, [ROW], name);
    await db.dropTable("t");
  }
});

test("the release's bulk write that was planned before an index cannot be committed by it", async ({ db, old }) => {
  for (const mode of ["append", "overwrite"]) {
    const table = await db.createTable({ ...TEXTS, name: mode });
    const [stored, loaded] = [texts([0, 1], "stored"), texts([2, 3], "loaded")];
    const oldTable = old.table(mode);
    await oldTable.upsert(stored);
    const plan = await oldTable.planBulk({ mode, statistics: await oldTable.bulkStatistics(loaded) });
    const writer = oldTable.bulkWriter(plan);
    await writer.write(loaded);
    const message = await writer.prepareCommit();
    await table.alter({ addIndexes: BY_TEXT });
    await assert.rejects(oldTable.commitBulk(plan, [message]), REFUSAL);
    await checkIndexed(table, stored);

    await table.commitBulk(plan, [message]);
    await checkIndexed(table, mode === "append" ? [...stored, ...loaded] : loaded);
  }
});

test("the release works on other tables, and refuses a dropped index's table and a prefix's rollup", async (site) => {
  const { db, old } = site;
  const table = await db.createTable({ ...TEXTS, indexes: BY_TEXT });
  await table.alter({ dropIndexes: ["byText"] });
  const other = await old.createTable({ ...TEXTS, name: "other" });
  await db.createTable({ name: "log", columns: TEXTS.columns });
  const rollup = { from: "log", select: { id: "id", text: "text" }, where: { text: { prefix: "kept" } } };
  const kept = await db.createTable({ ...TEXTS, name: "kept", rollup });
  for (const name of ["t", "kept"]) await assert.rejects(scan(old.table(name)), REFUSAL, name);

  const rows = [...texts([0], "kept"), ...texts([1], "left out")];
  await old.table("log").append(rows);
  await other.upsert(rows);
  await other.rescale({ buckets: 2 });
  assert.deepEqual(await other.maintain(), { done: true });
  await kept.maintain();
  assert.deepEqual([await scan(other), await scan(kept)], [rows, [rows[0]]]);

  await using client = connect(old.url);
  for (const options of [{ orderBy: ["id"] }, { reverse: true }, { where: rollup.where }]) {
    await failure("invalid", () => client.table("other").page(options));
  }
  await failure("invalid", () => client.table("other").alter({ addIndexes: BY_TEXT }));
  assert.deepEqual((await client.table("other").page({ orderBy: undefined, reverse: false })).rows, rows);
});

test("the release refuses a backup that has an index, whole", async ({ box, db, old }) => {
  await using origin = await open({ kv: box.path("origin.db"), upkeep: false });
  const rows = texts(range(5), "row");
  await (await origin.createTable({ ...TEXTS, indexes: BY_TEXT })).upsert(rows);
  await origin.createTable({ ...TEXTS, name: "plain" });
  await origin.maintain();
  const backup = await backUp(origin);
  await assert.rejects(old.restore(backup), { code: "unsupported_format", message: /version 2.*Upgrade Freshet/ });
  assert.deepEqual(await old.listTables(), []);
  await db.restore(backup);
  await assert.rejects(scan(old.table("t")), REFUSAL);
  await checkIndexed(db.table("t"), rows);
});

Deno.test("the tables that the release wrote take indexes, and are otherwise as they were", async () => {
  await using box = new Sandbox();
  cpSync(`${ROOT}/tests/compat/v1/lake`, box.path("lake"), { recursive: true });
  Deno.writeFileSync(box.path("freshet.db"), gunzipSync(Deno.readFileSync(`${ROOT}/tests/compat/v1/freshet.db.gz`)));
  await using db = await open({ kv: box.path("freshet.db"), upkeep: false });
  const before = await contentsOf(db);
  // `users` has rows of two schemas, some not flushed, and a versioned delete. `usage` is a rollup.
  for (const [name, columns] of [["users", ["plan", "id"]], ["keyed_types", ["at", "y"]], ["usage", ["calls"]]]) {
    const table = db.table(name);
    const sorted = await Array.fromAsync(table.scan({ orderBy: columns, limit: 100 }));
    assert.equal(sorted.length, before[name].rows.length);
    await table.alter({ addIndexes: { added: columns } });
    assert.deepEqual(await table.maintain(), { done: true });
    assert.deepEqual(await table.explain({ orderBy: columns }), { index: "added", sorts: false });
    assert.deepEqual(await Array.fromAsync(table.scan({ orderBy: columns })), sorted, name);
  }
  assert.deepEqual(await contentsOf(db), before);
  await db.table("users").upsert([{ name: "user-1", version: 3 }, { name: "user-2", version: 3, plan: "pro" }]);
  assert.deepEqual((await db.table("users").page({ where: { plan: "pro" }, columns: ["name"] })).rows, [{
    name: "user-2",
  }]);
});

// The release's library, in this process, is stopped at each of its calls to KV in turn while an index is added.

const FLUSHED = texts(range(8), "flushed");
/** They replace every flushed row, which makes the two runs worth a merge. */
const UNFLUSHED = texts(range(8), "unflushed");
const BY_RELEASE = texts(range(4, 2), "release");
const AFTER_ALTER = texts([0, 4, 20], "later");

/** `stores` is the rows that it writes if it succeeds. */
const WORK = {
  "flush and compaction": { start: (table) => table.maintain(), stores: [] },
  rescale: { start: (table) => table.rescale({ buckets: 2 }), stores: [] },
  load: { start: (table) => table.load(BY_RELEASE), stores: BY_RELEASE },
  upsert: { start: (table) => table.upsert(BY_RELEASE), stores: BY_RELEASE },
};

function merged(...batches) {
  return [...new Map(batches.flat().map((row) => [row.id, row])).values()];
}

/**
 * Stops the release's work before its `nth` call, and adds the index. The work goes on once the index is built or, with
 * `beforeBuild`, between the change of the table's record and the build's first manifest. Returns undefined if the work
 * has fewer calls, and otherwise its outcome and the manifests that it published after the alter.
 */
async function race(openRelease, { start, stores }, nth, beforeBuild) {
  using kv = await Deno.openKv(":memory:");
  const [oldTap, newTap] = [new Tap(kv), new Tap(kv)];
  const options = { upkeep: false, timeoutMs: MINUTE };
  await using old = await openRelease({ ...options, kv: oldTap.kv });
  // It does not wait long for a seal or a claim of the stopped release.
  await using db = await openWith({ ...options, kv: newTap.kv }, { tuning: { sealMs: 20, claimMs: 20 } });
  const oldTable = await old.createTable(TEXTS);
  await oldTable.upsert(FLUSHED);
  await oldTable.maintain();
  await oldTable.upsert(UNFLUSHED);

  let calls = 0;
  const stop = oldTap.hold(() => calls++ === nth);
  const work = start(oldTable).then(() => "done", (error) => error);
  if (await Promise.race([stop.reached, work])) return void stop.release();

  const table = db.table("t");
  // The work may have committed by now, and yet fail in what it does afterwards.
  const hasStored = (await table.get({ id: BY_RELEASE[0].id })).text === BY_RELEASE[0].text;
  const build = newTap.hold(writes("manifest"));
  const altered = table.alter({ addIndexes: BY_TEXT });
  await build.reached;
  if (!beforeBuild) {
    build.release();
    await altered;
    await table.upsert(AFTER_ALTER);
  }
  const [known] = await manifestsOf(kv, "t");
  stop.release();
  const outcome = await work;
  const [history] = await manifestsOf(kv, "t");
  build.release();
  await altered;
  if (beforeBuild) await table.upsert(AFTER_ALTER);

  const message = `call ${nth}, ${beforeBuild ? "before" : "after"} the build: ${outcome}`;
  if (outcome !== "done") assert.match(outcome.message, REFUSAL.message, message);
  else assert(hasStored || stores.length === 0, `it wrote after the alter, at ${message}`);
  const expected = merged(UNFLUSHED, hasStored ? stores : [], AFTER_ALTER);
  assert.deepEqual(await table.maintain(), { done: true }, message);
  await using cold = await open({ kv, upkeep: false });
  for (const reader of [table, cold.table("t")]) await checkIndexed(reader, expected, message);
  return { outcome, last: known.at(-1), published: history.filter(({ version }) => version > known.at(-1).version) };
}

for (const [name, work] of Object.entries(WORK)) {
  Deno.test(`an index is whole, wherever in the release's ${name} it is added`, async () => {
    await using box = new Sandbox();
    await unpackRelease(box);
    // No test here reads Parquet, and a package that only the release uses for it would be added to our lock file.
    box.write("release/storage/formats/parquet_lib.ts", "");
    const { open: openRelease } = await import(pathToFileURL(box.path("release/actors/api/open.ts")).href);
    const seen = new Set();
    for (let nth = 0;; nth++) {
      const late = await race(openRelease, work, nth, false);
      const early = await race(openRelease, work, nth, true);
      if (!late || !early) break;
      assert.deepEqual(late.published, [], `at call ${nth}, the release published past the index`);
      if (late.outcome !== "done") seen.add("refusal");
      if (early.published.some(({ flushed }) => flushed > early.last.flushed)) seen.add("flush");
      if (early.published.some(({ rows }) => rows.length < early.last.rows.length)) seen.add("merge");
    }
    // The release does not check the table's record when it flushes or merges, so only the manifest stops those.
    assert.deepEqual([...seen].sort(), name === "flush and compaction" ? ["flush", "merge", "refusal"] : ["refusal"]);
  });
}
