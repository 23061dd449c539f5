// The features that came after release 0.1, as they were first stored: each must open, and go on from where it was.
import { DAY, HOUR, range } from "../engine/world.ts";
import { lakeRows } from "../lake/helpers.ts";
import { assert, failure } from "../support/assert.ts";
import { markersInBackup } from "../support/markers.ts";
import { changesOf, contentsOf } from "./contents.ts";
import { clientOf, Fixture, openAt } from "./fixture.ts";
import * as calls from "./v2_calls.ts";

const fixture = new Fixture("v2");
const { expected } = fixture;

const scan = (table, options = {}) => Array.fromAsync(table.scan(options));
const idsOf = (rows) => rows.map(({ id }) => id);
const sorted = (ids: number[]) => ids.toSorted((a, b) => a - b);

async function checkRepeats(db) {
  await db.table("stock").upsert({ sku: "jam", left: 10 });
  const taken = await calls.takeStock(db);
  assert.deepEqual(
    [taken.duplicate, taken.unchanged, taken.returned],
    [true, [1], [{ sku: "tea", left: 1 }, { sku: "jam", left: 1 }]],
  );
  const placed = await calls.placeOrder(db);
  assert.deepEqual([placed.ok, placed.duplicate, placed.results[1].returned], [true, true, [{ sku: "tea", left: 0 }]]);
  assert.equal((await scan(db.table("audit"))).length, 1);
}

async function checkIndexes(db) {
  const orders = db.table("orders");
  assert.deepEqual(await orders.explain(calls.NEWEST_PAID), { index: "byStatus", sorts: false });
  const paid = [100, ...range(19).map((n) => 58 - 3 * n), 0];
  assert.deepEqual(idsOf(await scan(orders, { ...calls.NEWEST_PAID, limit: 100 })), paid);
  assert.deepEqual(idsOf((await orders.page({ ...calls.NEWEST_PAID, after: expected.next })).rows), paid.slice(5, 10));
  assert.deepEqual(idsOf(await scan(orders, { where: { region: "asia" } })), [3]);

  const parts = db.table("parts");
  assert.deepEqual((await parts.describe()).building, ["byBin"]);
  await parts.upsert([{ id: 0, bin: 200 }, { id: 1499, bin: -1 }]);
  await parts.maintain();
  assert.deepEqual(await parts.explain({ orderBy: ["bin"] }), { index: "byBin", sorts: false });
  assert.deepEqual(await scan(parts, { orderBy: ["bin"] }), (await scan(parts)).sort((a, b) => a.bin - b.bin));
}

async function checkReaders(db) {
  const from = expected.paidCursor;
  assert.deepEqual(await changesOf(db.table("orders"), { where: calls.PAID, from }), expected.afterPaidCursor);
  assert.deepEqual(expected.afterPaidCursor.map(([, op]) => op).sort(), ["delete", "insert", "insert"]);
  assert.deepEqual(await calls.ship(db, 3), [0, 1, 100]);
  const letters = await scan(db.table("failed"));
  assert.deepEqual(letters.map(({ group, after }) => [group, after.id]), [["shipping", 4]]);
}

async function checkRowToken(db, token: string, cursors: string[]) {
  await using acme = clientOf(db, token);
  const orders = acme.table("orders");
  assert.deepEqual(sorted(idsOf(await scan(orders))), [...range(30).map((n) => 2 * n), 100]);
  await failure("forbidden", () => orders.upsert(calls.order(1)));
  for (const start of [{ consumer: "sync" }, ...cursors.map((from) => ({ from }))]) {
    assert.deepEqual((await changesOf(orders, start)).map(([, , , after]) => after.id), [100, 0]);
  }
}

async function checkStoredTokens(db) {
  await checkRowToken(db, expected.acmeToken, [expected.acmeCursor]);
  await using inserter = clientOf(db, expected.insertToken);
  await inserter.table("audit").append({ what: "opened", id: 0 });
  await failure("forbidden", () => scan(inserter.table("audit")));
}

async function checkViews(db) {
  const [orders, revenue, overall] = ["orders", "revenue", "overall"].map((name) => db.table(name));
  const checkLevel = async (largest: string) => {
    assert.equal((await overall.get({}, { fresh: true })).largest, largest);
    for (const [name, query] of Object.entries(calls.QUERIES)) {
      assert.deepEqual(await scan(db.table(name), { fresh: true }), await orders.aggregate(query));
    }
    const orderBy = [["total", "desc"]];
    assert.deepEqual(await revenue.explain({ orderBy }), { index: "byTotal", sorts: false });
    assert.deepEqual(await scan(revenue, { orderBy }), await orders.aggregate({ ...calls.QUERIES.revenue, orderBy }));
  };
  await checkLevel("100.50");
  await orders.delete({ tenant: "acme", id: 100 });
  await checkLevel("58.50");
  await orders.dropPartitions({ tenant: "acme" });
  await checkLevel("57.50");
  await orders.createView({ name: "calendar", ...calls.QUERIES.calendar });
}

async function checkMigration(db) {
  const first = await db.createTable({ ...calls.USERS_FIRST, retention: "7d" }, { evolve: true });
  await first.upsert({ id: 1, visits: 7, score: 1, credit: 2, nick: "one" });
  const second = await db.createTable(calls.USERS_SECOND, { evolve: true });
  assert.deepEqual(await scan(second, { where: { plan: "pro" } }), [
    { id: 1, visits: 7n, score: 1, credit: "2.00", nick: "one", plan: "pro" },
  ]);
  assert.deepEqual(await db.table("usage").get({}, { fresh: true }), { most: 7n, credit: "4.50" });
  assert.equal((await db.table("replica").upsert({ id: 1, op: "-U" })).changed, 0);
}

/** For when every row has expired, and upkeep has run. */
async function checkExpired({ db, lake }) {
  for (const kind of ["key", "log"]) {
    assert.deepEqual([await scan(db.table(`expiring_${kind}`)), await scan(db.table(`archiving_${kind}`))], [[], []]);
    assert.deepEqual(await db.table(`expiring_${kind}_count`).get({}), { rows: 0n, last: null });
    assert.deepEqual(await db.table(`archiving_${kind}_count`).get({}), { rows: 5n, last: 4 });
    assert.deepEqual(sorted(idsOf(await lakeRows(lake, db.table(`archiving_${kind}`)))), range(5));
  }
}

/** For after the grace period, and upkeep. */
async function checkErased({ db, lake }) {
  for (const name of ["people", "visits"]) {
    assert.equal((await db.table(name).describe()).erasing, undefined);
    assert.deepEqual(idsOf(await scan(db.table(name))), [2, 5, 8]);
    assert.deepEqual(sorted(idsOf(await lakeRows(lake, db.table(name)))), [2, 5, 8]);
    assert.deepEqual(await scan(db.table(`${name}_by_email`)), [{ email: "kept@example.com", rows: 3n }]);
  }
  const found = await markersInBackup(await new Response(db.backup()).bytes(), ["erased@", "erasing@", "kept@"]);
  assert.deepEqual([...found.keys()], ["kept@"]);
}

async function checkWhole(site, checkTokens: () => Promise<void>) {
  const { db, clock } = site;
  assert.deepEqual(await contentsOf(db), expected.tables);
  assert.deepEqual(idsOf(await scan(db.table("expiring_key"))), [2, 4]);
  for (const name of ["people", "visits"]) assert.equal((await db.table(name).describe()).erasing, true);
  await checkRepeats(db);
  await checkIndexes(db);
  await checkReaders(db);
  await checkTokens();
  await checkViews(db);
  await checkMigration(db);
  clock.advance(3 * HOUR);
  assert.deepEqual(await db.maintain(), { done: true });
  await checkExpired(site);
  await checkErased(site);
}

Deno.test("the v2 database opens whole, and each feature goes on", async () => {
  using copy = fixture.copy({ database: true });
  await using site = await openAt(copy.folder, expected.now);
  const { db } = site;
  await checkWhole(site, () => checkStoredTokens(db));
});

Deno.test("the v2 backup restores whole, and each feature goes on", async () => {
  using copy = fixture.copy({ database: false });
  await using site = await openAt(copy.folder, expected.now);
  const { db } = site;
  await db.restore(fixture.read("backup"));
  // A backup has no tokens, but a new one with the same condition takes over the old one's consumer.
  await checkWhole(site, async () => checkRowToken(db, (await db.createToken(calls.ACME)).token, []));
});

Deno.test("upkeep finishes what the v2 database had left to do, ten years later", async () => {
  using copy = fixture.copy({ database: true });
  await using site = await openAt(copy.folder, expected.now + 3650 * DAY);
  const { db } = site;
  assert.deepEqual(await db.maintain(), { done: true });
  await checkExpired(site);
  await checkErased(site);
  assert.deepEqual((await db.table("parts").describe()).building, []);
  await checkViews(db);
});
