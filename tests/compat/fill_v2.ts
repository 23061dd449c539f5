// What v2 holds: each feature that came after release 0.1, both settled by upkeep and with work still to do.
import { HOUR, Instance, MINUTE, range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { changesOf } from "./contents.ts";
import { clientOf } from "./fixture.ts";
import * as calls from "./v2_calls.ts";

/** A few rows then make runs of several blocks, value trees of several levels and a build of several steps. */
export const TUNING = { blockBytes: 400, flushBytes: 4000, viewNodeValues: 4 };

export async function fill(db, clock) {
  const stages = [sales, expiry, erasures, migration].map((feature) => feature(db, clock));
  for (const stage of stages) await stage.next();
  const parts = await db.createTable({ name: "parts", columns: { id: "int32", bin: "int32" }, primaryKey: ["id"] });
  await parts.upsert(range(1500).map((id) => ({ id, bin: id * 7 % 100 })));
  await db.maintain();
  clock.advance(3 * HOUR);
  assert.deepEqual(await db.maintain(), { done: true });

  const noted = {};
  for (const stage of stages) Object.assign(noted, (await stage.next()).value);
  await buildHalfAnIndex(db, parts);
  return noted;
}

// Each of these yields once, for three hours and upkeep. What it writes after that stays in the WAL.

async function* sales(db) {
  const orders = await db.createTable(calls.ORDERS);
  await orders.upsert(range(60).map((id) => calls.order(id)));
  const revenue = await orders.createView({
    name: "revenue",
    ...calls.QUERIES.revenue,
    indexes: { byTotal: ["total"] },
    lake: true,
  });
  await orders.createView({ name: "calendar", ...calls.QUERIES.calendar });
  await revenue.createView({ name: "overall", ...calls.OVERALL });
  const stock = await db.createTable({
    name: "stock",
    columns: { sku: "string", left: "int32" },
    primaryKey: ["sku"],
    merge: { engine: "aggregate", functions: { left: "sum" } },
  });
  await db.createTable({ name: "audit", columns: { what: "string", id: "int32" } });
  await stock.upsert([{ sku: "tea", left: 3 }, { sku: "jam", left: 1 }]);
  await calls.takeStock(db);
  assert.equal((await calls.ship(db, 20)).length, 20);
  yield;

  const acmeToken = (await db.createToken(calls.ACME)).token;
  const insertToken = (await db.createToken({ tables: ["audit"], can: ["insert"] })).token;
  await using acme = clientOf(db, acmeToken);
  for await (const page of acme.table("orders").changes({ consumer: "sync" })) await page.ack();
  const [{ cursor: acmeCursor }] = await Array.fromAsync(acme.table("orders").changes({ from: "latest" }));
  const [{ cursor: paidCursor }] = await Array.fromAsync(orders.changes({ where: calls.PAID, from: "latest" }));

  assert((await calls.placeOrder(db)).ok);
  await revenue.maintain();
  await orders.patch([{ tenant: "acme", id: 0, status: "paid" }, { tenant: "globex", id: 1, status: "refunded" }]);
  await orders.patch({ tenant: "globex", id: 3, region: "asia" });
  const { next } = await orders.page(calls.NEWEST_PAID);
  const afterPaidCursor = await changesOf(orders, { where: calls.PAID, from: paidCursor });
  return { acmeToken, insertToken, acmeCursor, paidCursor, afterPaidCursor, next };
}

async function* expiry(db, clock) {
  const columns = { id: "int32", at: "timestamp" };
  const kinds = { key: { primaryKey: ["id"] }, log: { partitionBy: ["hour(at)"] } };
  const tables = [];
  for (const [kind, shape] of Object.entries(kinds)) {
    for (const archive of [false, true]) {
      const name = `${archive ? "archiving" : "expiring"}_${kind}`;
      const ttl = { column: "at", after: "1h", archive };
      const table = await db.createTable({ name, columns, ...shape, ttl, lake: archive });
      await table.createView({ name: `${name}_count`, select: { rows: "count()", last: "max(id)" } });
      tables.push(kind === "log" ? (rows) => table.append(rows) : (rows) => table.upsert(rows));
    }
  }
  // Upkeep takes 0 and 1, and notes when 2 is due. Row 3 has expired in a primary-key table, and is still stored.
  const start = clock.now();
  for (const write of tables) await write([0, 1, 2].map((id) => ({ id, at: start + (id === 2 ? 3 * HOUR : 0) })));
  yield;
  for (const write of tables) await write([{ id: 3, at: clock.now() - HOUR - MINUTE }, { id: 4, at: clock.now() }]);
}

async function* erasures(db) {
  const columns = { id: "int32", email: "string" };
  const people = await db.createTable({
    name: "people",
    columns,
    primaryKey: ["id"],
    indexes: { byEmail: ["email"] },
    lake: true,
  });
  const visits = await db.createTable({ name: "visits", columns, lake: true });
  const rows = range(9).map((id) => ({ id, email: `${["erased", "erasing", "kept"][id % 3]}@example.com` }));
  await people.upsert(rows);
  await visits.append(rows);
  for (const table of [people, visits]) {
    await table.createView({ name: `${table.name}_by_email`, groupBy: ["email"], select: { rows: "count()" } });
    await table.maintain();
    await table.erase({ email: "erased@example.com" });
  }
  yield;
  for (const table of [people, visits]) {
    assert.equal((await table.describe()).erasing, undefined);
    await table.erase({ email: "erasing@example.com" });
  }
}

async function* migration(db) {
  const first = await db.createTable(calls.USERS_FIRST, { evolve: true });
  await first.createView({ name: "usage", select: { most: "max(visits)", credit: "sum(credit)" } });
  await first.upsert(range(3).map((id) => ({ id, visits: id, score: 0.5, credit: 1.25, nick: `user-${id}` })));
  await first.alter({ retention: "30d" });
  const changes = await db.createTable({
    name: "replica",
    columns: { id: "int32", op: "string" },
    primaryKey: ["id"],
    rowKind: "op",
    updateBefore: "ignore",
  });
  await changes.upsert({ id: 1, op: "+I" });
  yield;
  const second = await db.createTable(calls.USERS_SECOND, { evolve: true });
  await second.alter({ widenColumns: { score: "float64", credit: "decimal(20,2)", nick: "string?" } });
  await second.patch({ id: 1, visits: 2 ** 40, score: 0.1, credit: "123456789.25", nick: null, plan: "pro" });
}

async function buildHalfAnIndex(db, parts) {
  db.engine.upkeep.startIndexing = () => Promise.resolve();
  await parts.alter({ addIndexes: { byBin: ["bin"] } });
  const { actor } = await new Instance(db, null).bucket(0, "parts");
  // With no time, each call takes one step.
  while (!(await actor.manifest()).indexes?.builtTo) {
    assert.deepEqual(await parts.maintain({ budgetMs: 0 }), { done: false }, "the build must stop within the bucket");
  }
}
