// Views and rollups of a table whose rows expire.
import { DAY, HOUR, range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";
import { aggregateOf, fresh, stateOf, stepView, TINY } from "./support.ts";

const COLUMNS = { id: "int32", tenant: "string", at: "timestamp", n: "int32" };
const QUERY = { groupBy: ["tenant"], select: { rows: "count()", sum: "sum(n)", least: "min(n)", most: "max(n)" } };

async function expiring(settings, ttl = {}) {
  const site = new Site();
  const db = await site.open(TINY);
  const definition = { name: "t", columns: COLUMNS, buckets: 1, ttl: { column: "at", after: "1h", ...ttl } };
  const table = await db.createTable({ ...definition, ...settings });
  const view = await table.createView({ name: "v", ...QUERY });
  const written = [];
  const write = async (count, shift = 0) => {
    const at = new Date(site.host.now());
    const rows = range(count).map((id) => ({ id, tenant: `t${id % 2}`, at, n: id + shift }));
    await (settings.primaryKey ? table.upsert(rows) : table.append(rows));
    written.push(...rows);
  };
  return { site, db, table, view, write, written };
}

Deno.test("a fresh read of a view lacks the rows that have expired, before upkeep has come", async () => {
  const { site, table, view, write } = await expiring({ primaryKey: ["id"] });
  const top = await view.createView({ name: "top", select: { rows: "sum(rows)" } });
  await write(10);
  site.advance(HOUR / 2);
  await write(3, 50);
  await fresh(top);
  site.advance(HOUR / 2);
  assert.deepEqual(await fresh(top), [{ rows: 3n }]);
  assert.deepEqual(await scan(view), await table.aggregate(QUERY));
});

Deno.test("archived rows stay in a view, a key counts again, and only their ends are kept", async () => {
  const { site, db, table, view, write, written } = await expiring({ primaryKey: ["id"] }, { archive: true });
  const sizes = [];
  for (const round of range(4)) {
    await write(20, 100 * round);
    site.advance(2 * HOUR);
    // Without upkeep, the next write archives the rows that it meets.
    if (round % 2 === 1) await db.maintain();
    assert.deepEqual(await fresh(view), await aggregateOf(COLUMNS, written, QUERY));
    sizes.push((await stateOf(db, "v")).length);
  }
  assert.deepEqual(await scan(table), []);
  assert(sizes[3] <= sizes[1], `${sizes}`);
});

Deno.test("an erased tenant loses its archived rows too, and keeps those written later", async () => {
  for (const steps of [0, 1, 4]) {
    const { site, db, table, view, write, written } = await expiring({ primaryKey: ["id"] }, { archive: true });
    await write(10);
    site.advance(2 * HOUR);
    await db.maintain();
    await write(6, 100);
    await table.erase({ tenant: "t1" });
    const kept = written.splice(0).filter(({ tenant }) => tenant !== "t1");
    await stepView(db, "v", steps);
    const others = await scan(table);
    const later = [1, 3].map((id) => ({ id, tenant: "t1", at: new Date(site.host.now() - HOUR + 60_000), n: -id }));
    await table.upsert(later);
    site.advance(120_000);
    const again = { ...later[0], at: new Date(site.host.now()) };
    await table.upsert(again);
    assert.equal(others.length, 3);
    assert.deepEqual(await fresh(view), await aggregateOf(COLUMNS, [...kept, ...later, again], QUERY), `${steps}`);
  }
});

Deno.test("a view that has read past an erasure's cut keeps the matching rows that were archived since", async () => {
  const { site, db, table, write, written } = await expiring({ primaryKey: ["id"] }, { archive: true });
  await write(6);
  await table.erase({ tenant: "t1" });
  const kept = written.splice(0).filter(({ tenant }) => tenant !== "t1");
  for (const shift of [10, 20]) {
    site.advance(2 * HOUR);
    await write(6, shift);
  }
  // With the usual batch size, its build reads on to the end of the feed.
  const view = (await site.open()).table("v");
  assert.deepEqual(await fresh(view), await aggregateOf(COLUMNS, [...kept, ...written], QUERY));
  assert.deepEqual(await db.maintain(), { done: true });
});

Deno.test("a log's archived partitions stay in a view, and leave no state of their own", async () => {
  const { site, db, table, view, write, written } = await expiring({ partitionBy: ["day(at)"] }, { archive: true });
  for (const round of range(3)) {
    await write(6, round === 1 ? -50 : 10 * round);
    site.advance(2 * DAY);
    await db.maintain();
  }
  const right = await aggregateOf(COLUMNS, written, QUERY);
  assert.deepEqual([await scan(table), await fresh(view), (await stateOf(db, "v")).length], [[], right, 2]);
  // A late row makes the partition again, and dropping that takes out only what it has had since.
  await table.append(written[0]);
  await table.dropPartitions((await table.partitions())[0].values);
  assert.deepEqual(await fresh(view), right);
  await table.erase({ tenant: "t0" });
  assert.deepEqual(await scan(view), right.slice(1));
});

Deno.test("a log's expired partitions leave its views, and a rollup does not count expiry as ignored", async () => {
  for (const settings of [{ partitionBy: ["day(at)"] }, { primaryKey: ["id"], merge: { engine: "first_row" } }]) {
    const { site, db, view, write } = await expiring(settings);
    const rollup = await db.createTable({
      name: "r",
      columns: { tenant: "string", rows: "int64" },
      primaryKey: ["tenant"],
      merge: { engine: "aggregate", functions: { rows: "sum" } },
      rollup: { from: "t", select: { tenant: "tenant", rows: 1 } },
    });
    for (const _ of range(2)) {
      await write(4);
      site.advance(2 * DAY);
      await db.maintain();
    }
    assert.deepEqual(await fresh(view), []);
    assert.deepEqual((await fresh(rollup)).map(({ rows }) => rows), [4n, 4n]);
    assert.equal((await rollup.describe()).ignored, undefined);
  }
});
