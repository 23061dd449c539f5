// An erasure reaches every file of the lake, and leaves every other row where it was.
import { Budget } from "../../actors/budget.ts";
import { momentNow } from "../../actors/feed/snapshot.ts";
import { assert } from "../support/assert.ts";
import { assertLevel, hinted, inOrder, lakeRows, MINUTE, range, scanned, world } from "./helpers.ts";
import { assertForgotten, assertLakeHas, markersIn } from "./lifecycle.ts";

// They sort last, so that they are bounds too.
const [USER, KEY, EARLY] = ["zUSERq7", "zKEYw5", "zEARLYb9"];
const COLUMNS = { id: "string", user: "string", n: "int32" };
const LOG = { name: "t", columns: COLUMNS, retention: "1h", lake: true };
const KEYED = { name: "t", columns: COLUMNS, primaryKey: ["id"], lake: true };

const rowsOf = (start, end, isErased = (n) => n % 3 === 0) =>
  range(start, end, (n) => ({ id: `${isErased(n) ? KEY : "k"}${n}`, user: isErased(n) ? USER : "u", n }));
const others = (rows) => rows.filter(({ user }) => user !== USER);
const dataFiles = async (w, table) => (await hinted(w.store, table)).contents.files.map(({ name }) => name);

async function inRounds(table, ...rounds) {
  const isKeyed = (await table.describe()).definition.primaryKey?.length > 0;
  for (const rows of rounds) {
    await (isKeyed ? table.upsert(rows) : table.append(rows));
    await table.maintain();
  }
  return rounds.flat();
}

async function paged(table, options) {
  const rows = [];
  for (let after;;) {
    const page = await table.page({ ...options, limit: 4, after });
    rows.push(...page.rows);
    if (!(after = page.next)) return rows;
  }
}

Deno.test("a log's files lose the erased rows, and scans, compaction and a restore go over the gaps", async () => {
  await using w = await world();
  const table = await w.db.createTable(LOG);
  const all = await inRounds(table, rowsOf(0, 10), rowsOf(10, 13, () => true), rowsOf(13, 20, () => false));
  await w.age(table);
  const clean = (await dataFiles(w, table)).find((name) => name.endsWith(".13.parquet"));
  // The lake meets these with their gaps, the last of which ends the bucket.
  await table.append(rowsOf(21, 40));
  assert.deepEqual(await markersIn(w.store, [USER, KEY]), [USER, KEY]);
  await table.erase({ user: USER });
  const files = await dataFiles(w, table);
  assert.deepEqual([files.length, files.includes(clean)], [3, true]);

  const later = { id: "later", user: USER, n: 40 };
  const kept = [...others([...all, ...rowsOf(21, 40)]), later];
  await table.append(later);
  await assertForgotten(w, table, [KEY]);
  await w.age(table);
  assert.equal((await dataFiles(w, table)).length, 1);
  await assertLakeHas(w, table, kept);
  assert.deepEqual(await paged(table, {}), kept);
  assert.deepEqual(await paged(table, { reverse: true }), kept.toReversed());
  assert.deepEqual(await scanned(table, { where: { n: { gt: 36 } } }), kept.slice(-3));

  await using copy = await world(w.store);
  await copy.db.restore(await new Response(w.db.backup()).bytes());
  await assertLakeHas(copy, copy.db.table("t"), kept);
});

Deno.test("a backup from before an erasure reads what the lake still has", async () => {
  await using w = await world();
  const table = await w.db.createTable(LOG);
  const all = await inRounds(table, rowsOf(0, 3, () => true), rowsOf(3, 10));
  await w.age(table);
  const backup = await new Response(w.db.backup()).bytes();
  await inRounds(table, rowsOf(10, 20), rowsOf(20, 30), rowsOf(30, 40));
  await table.erase({ user: USER });
  await assertForgotten(w, table, [USER, KEY]);
  await using copy = await world(w.store);
  await copy.db.restore(backup);
  assert.deepEqual(await scanned(copy.db.table("t")), others(all));
  assert.equal(await assertLevel(w.store, copy.db.table("t")), others(all).length);
});

Deno.test("no version of an erased key stays in a data file, the key index or a manifest", async () => {
  await using w = await world();
  const table = await w.db.createTable(KEYED);
  const early = { id: `${KEY}x`, user: EARLY, n: 0 };
  await inRounds(table, [early, ...rowsOf(100, 130, () => false)], [{ ...early, user: USER }, ...rowsOf(0, 30)]);
  await inRounds(table, rowsOf(200, 203, () => false));
  const clean = (await dataFiles(w, table)).find((name) => name.includes(".key.2."));
  assert.deepEqual(await markersIn(w.store, [USER, KEY, EARLY]), [USER, KEY, EARLY]);
  await table.erase({ user: USER });
  await table.maintain();
  assert.ok((await dataFiles(w, table)).includes(clean));
  await table.upsert({ id: "later", user: USER, n: 1 });
  await assertForgotten(w, table, [KEY, EARLY]);
  await table.upsert(rowsOf(100, 110, () => false).map((row) => ({ ...row, n: -1 })));
  assert.equal(await assertLevel(w.store, table), 54);
});

Deno.test("a condition on the key spares the files whose deleted rows are of other keys", async () => {
  await using w = await world();
  const table = await w.db.createTable(KEYED);
  await inRounds(table, rowsOf(0, 10, () => false), rowsOf(10, 20, (n) => n === 15));
  await table.delete({ id: "k1" });
  const [spared] = (await dataFiles(w, table)).filter((name) => name.includes(".key.0."));
  await table.erase({ id: `${KEY}15` });
  await assertForgotten(w, table, [KEY, USER]);
  assert.ok((await dataFiles(w, table)).includes(spared));
  assert.equal(await assertLevel(w.store, table), 18);
});

for (const definition of [LOG, KEYED]) {
  const kind = definition === LOG ? "log" : "primary-key table";

  Deno.test(`a ${kind} whose lake is switched off is erased from it, and is whole once it is on again`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...definition, retention: "30d" });
    const all = await inRounds(table, rowsOf(0, 10), rowsOf(10, 20));
    await table.alter({ lake: false });
    await table.erase({ user: USER });
    await assertForgotten(w, table, [USER, KEY]);
    await table.alter({ lake: true });
    await assertLakeHas(w, table, others(all));
  });

  Deno.test(`a restored ${kind} is erased in a folder of its own, even with its lake off`, async () => {
    await using w = await world();
    const all = await inRounds(await w.db.createTable(definition), rowsOf(0, 10));
    await w.age(w.db.table("t"));
    const before = new Map(w.store.files);
    await using copy = await world(w.store);
    const table = copy.db.table("t");
    await copy.db.restore(await new Response(w.db.backup()).bytes());
    await table.alter({ lake: false });
    await table.erase({ user: USER });
    await copy.age(table);
    assert.equal((await table.describe()).erasing, undefined);
    for (const [path, bytes] of before) assert.equal(w.store.files.get(path), bytes);
    for (const path of before.keys()) w.store.files.delete(path);
    assert.deepEqual(await markersIn(w.store, [USER, KEY]), []);
    await table.alter({ lake: true });
    await assertLakeHas(copy, table, others(all));
  });

  Deno.test(`erasing a ${kind}'s lake gets there with no time to spare, and with failures on the way`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...definition, partitionBy: ["bucket(3, id)"] });
    const all = await inRounds(table, rowsOf(0, 30), rowsOf(30, 60));
    if (definition === KEYED) await table.deleteWhere({ user: USER });
    const [lake, open] = [await w.db.engine.lake(), w.db.engine.router.table("t")];
    const { state, stamp } = await momentNow(open);
    const erasure = { id: 1, where: { user: USER }, columns: [state.metadata.columns[1]], stamp, time: 0 };
    let [calls, failures, version] = [0, 0, undefined];
    /** Each attempt gets one change to the store further than the last, until one is not cut short. */
    async function attempt(call) {
      for (let allowed = 0;; allowed++) {
        let left = allowed;
        w.store.before = (kind) => assert.ok(kind === "get" || kind === "list" || left-- > 0, "killed");
        const outcome = await call(new Budget(open.context.host, 0)).then((value) => ({ value }), () => undefined);
        w.store.before = () => {};
        if (outcome) return outcome.value;
        assert.ok(++failures < 200 && left < 0);
      }
    }
    for (; version === undefined; calls++) version = await attempt((budget) => lake.erase(open, erasure, budget));
    assert.ok(calls > 2 && failures > 2);
    assert.equal(await lake.erase(open, erasure, new Budget(open.context.host, 0)), version);
    while (!await attempt((budget) => lake.forgetBefore(open, version, budget))) assert.ok(++calls < 50);
    assert.deepEqual(await markersIn(w.store, [USER, KEY]), []);
    assert.deepEqual(inOrder(await lakeRows(w.store, table)), inOrder(others(all)));
  });
}

Deno.test("snapshots since the erasure keep their grace period, and the ordinary sweep goes on", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...LOG, retention: "30d" });
  await inRounds(table, rowsOf(0, 10));
  await table.erase({ user: USER });
  await table.maintain();
  w.clock.ahead += 50 * MINUTE;
  await inRounds(table, rowsOf(10, 12, () => false), rowsOf(12, 14, () => false));
  const { snapshots } = (await hinted(w.store, table)).json;
  w.clock.ahead -= 49 * MINUTE;
  await assertForgotten(w, table, [USER, KEY]);
  assert.deepEqual((await hinted(w.store, table)).json.snapshots, snapshots.slice(-3));
  await w.age(table);
  assert.equal((await hinted(w.store, table)).json.snapshots.length, 1);
  assert.equal(await assertLevel(w.store, table), 10);
});
