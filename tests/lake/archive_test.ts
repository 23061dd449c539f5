// Rows that expire with `archive` stay in the lake, whatever else happens to it.
import { readRecord } from "../../actors/lake/record.ts";
import { assert } from "../support/assert.ts";
import { assertLevel, folderOf, hinted, HOUR, lakeRows, MINUTE, range, scanned, world } from "./helpers.ts";
import { assertForgotten, assertLakeHas, markersIn, timeIn } from "./lifecycle.ts";

const ttl = { column: "at", after: "10m", archive: true };
const columns = { id: "int32", at: "timestamp", note: "string" };
const KEYED = { name: "t", columns, primaryKey: ["id"], ttl, retention: "1h", lake: true };
const LOG = { name: "t", columns, partitionBy: ["hour(at)"], ttl, retention: "1h", lake: true };

async function write(w, table, start, end, note = "first") {
  const rows = range(start, end, (id) => ({ id, at: timeIn(w), note }));
  await ((await table.describe()).definition.primaryKey?.length ? table.upsert(rows) : table.append(rows));
  return rows;
}

/** Lets all that has been written expire. */
async function expire(w, table) {
  w.clock.ahead += 2 * HOUR;
  await table.maintain();
  await table.maintain();
  assert.deepEqual(await scanned(table), []);
}

async function restored(w, backup) {
  const copy = await world(w.store);
  copy.clock.ahead = w.clock.ahead;
  await copy.db.restore(backup);
  return copy;
}

const backupOf = (w) => new Response(w.db.backup()).bytes();

Deno.test("an archived key that comes again has two rows, and changes touch only the second", async () => {
  await using w = await world();
  const table = await w.db.createTable(KEYED);
  // The lake first hears of these when they are no longer in KV.
  const rows = await write(w, table, 0, 5);
  w.clock.ahead += 11 * MINUTE;
  rows.push(...await write(w, table, 0, 5, "second"));
  await assertLakeHas(w, table, rows);
  assert.deepEqual((await hinted(w.store, table)).json.schemas.at(-1)["identifier-field-ids"], []);
  await table.delete({ id: 4 });
  rows.splice(-2, 2, ...await write(w, table, 3, 4, "third"));
  await assertLakeHas(w, table, rows);

  for (let round = 0; round < 8; round++) {
    w.clock.ahead += 11 * MINUTE;
    // Written and archived between two rounds.
    rows.push(...await write(w, table, 0, 2));
    w.clock.ahead += 11 * MINUTE;
    rows.push(...await write(w, table, round * 20, round * 20 + 20));
    await assertLakeHas(w, table, rows);
  }
  const { record } = await readRecord(await w.db.engine.router.table("t").actor.state());
  assert.ok(record.runs.reduce((sum, { pairs }) => sum + pairs, 0) <= 60, "the key index has archived keys");
  assert.ok((await hinted(w.store, table)).contents.archived.length < 5);

  await table.alter({ ttl: { ...ttl, archive: false } });
  await expire(w, table);
  await assertLakeHas(w, table, rows.slice(0, -20));
  assert.deepEqual((await hinted(w.store, table)).json.schemas.at(-1)["identifier-field-ids"], []);
});

for (const definition of [KEYED, LOG]) {
  const kind = definition === LOG ? "log" : "primary-key table";

  Deno.test(`a ${kind} with no archive loses what expires`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...definition, ttl: { ...ttl, archive: false } });
    await write(w, table, 0, 3);
    assert.equal(await assertLevel(w.store, table), 3);
    await expire(w, table);
    await assertLakeHas(w, table, []);
  });

  Deno.test(`a ${kind}'s archive outlives a restore, an expired snapshot and an expired cursor`, async () => {
    await using w = await world();
    const table = await w.db.createTable(definition);
    const rows = await write(w, table, 0, 3);
    await table.maintain();
    await expire(w, table);
    await w.age(table);
    // The backup's lake has yet to hear of these, and of their being archived.
    w.store.before = () => assert.fail("down");
    rows.push(...await write(w, table, 2, 5, "second"));
    await expire(w, table);
    rows.push(...await write(w, table, 4, 6, "third"));
    const backup = await backupOf(w);
    w.store.before = () => {};
    w.errors.length = 0;
    {
      await using copy = await restored(w, backup);
      await assertLakeHas(copy, copy.db.table("t"), rows);
    }

    const all = [...rows];
    for (let round = 0; round < 4; round++) {
      await expire(w, table);
      all.push(...await write(w, table, 0, 2, "the original's"));
    }
    await expire(w, table);
    await w.age(table);
    {
      await using copy = await restored(w, backup);
      await assertLakeHas(copy, copy.db.table("t"), rows);
    }

    await table.alter({ lake: false });
    await write(w, table, 0, 1, "missed");
    await expire(w, table);
    await w.age(table);
    await table.alter({ lake: true });
    await assertLakeHas(w, table, [...all, ...await write(w, table, 0, 1, "last")]);
  });

  Deno.test(`a ${kind} does not go on without its archive until it is told to`, async () => {
    await using w = await world();
    const table = await w.db.createTable(definition);
    await write(w, table, 0, 3);
    await table.maintain();
    await expire(w, table);
    await w.age(table);
    const folder = await folderOf(w.store, table);
    w.store.files.clear();
    const rows = await write(w, table, 3, 4);
    await table.maintain();
    assert.match((await table.describe()).lake.error, /are not all in .* create the file .*start-over/);
    await folder.write("start-over", new Uint8Array());
    w.errors.length = 0;
    await assertLakeHas(w, table, rows);
  });

  Deno.test(`an erasure takes a ${kind}'s archived rows, but for those written after it`, async () => {
    await using w = await world();
    const table = await w.db.createTable(definition);
    await write(w, table, 0, 1, "zMARKq7");
    const rows = await write(w, table, 1, 3);
    await table.maintain();
    await expire(w, table);
    assert.deepEqual(await markersIn(w.store, ["zMARKq7"]), ["zMARKq7"]);
    await table.erase({ id: 0 });
    for (const note of ["later", "later still"]) {
      rows.push(...await write(w, table, 0, 1, note));
      w.clock.ahead += 11 * MINUTE;
    }
    await assertForgotten(w, table, ["zMARKq7"]);
    await assertLakeHas(w, table, rows);
  });
}

Deno.test("archived partitions outlive their spec, and then its column", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...LOG, partitionBy: ["hour(at)", "note"] });
  const rows = [...await write(w, table, 0, 2, "a"), ...await write(w, table, 2, 4, "b")];
  await table.maintain();
  await table.alter({ partitionBy: ["hour(at)"] });
  await expire(w, table);
  await w.age(table);
  await assertLakeHas(w, table, rows);
  const backup = await backupOf(w);
  await table.alter({ dropColumns: ["note"] });
  await assertLakeHas(w, table, rows.map(({ id, at }) => ({ id, at })));
  assert.deepEqual((await hinted(w.store, table)).json["partition-specs"].map(({ fields }) => fields.length), [1, 0]);
  await table.erase({ id: 1 });
  assert.deepEqual((await lakeRows(w.store, table)).map(({ id }) => id).sort(), [0, 2, 3]);

  await w.age(table);
  await using copy = await restored(w, backup);
  await copy.db.maintain();
  assert.match((await copy.db.table("t").describe()).lake.error, /no longer has the partitions of its archived rows/);
});

Deno.test("an overwrite takes the archived rows too", async () => {
  await using w = await world();
  const table = await w.db.createTable(KEYED);
  await write(w, table, 0, 3);
  await table.maintain();
  await expire(w, table);
  const rows = [{ id: 1, at: timeIn(w), note: "new" }];
  await table.load(rows, { mode: "overwrite" });
  await assertLakeHas(w, table, rows);
});

for (const retention of ["1h", "forever"]) {
  Deno.test(`dropping a log's partition leaves what it had archived, with a retention of ${retention}`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...LOG, ttl: undefined, retention });
    const view = await table.createView({ name: "v", select: { rows: "count()" } });
    const at = timeIn(w);
    const drop = async () => table.dropPartitions((await table.partitions())[0].values);
    const append = (id) => table.append({ id, at, note: "" });
    const assertKept = async (w) => {
      await assertLakeHas(w, w.db.table("t"), [{ id: 1, at, note: "" }]);
      assert.deepEqual(await w.db.table(view.name).get({}, { fresh: true }), { rows: 1n });
    };
    await append(0);
    await table.maintain();
    await drop();
    await table.alter({ ttl });
    await append(1);
    await expire(w, table);
    await table.alter({ ttl: { ...ttl, archive: false } });
    await append(2);
    await expire(w, table);
    await assertKept(w);
    await table.alter({ ttl: null });
    await append(3);
    await assertLakeHas(w, table, [1, 3].map((id) => ({ id, at, note: "" })));
    await drop();
    await assertKept(w);

    await w.age(table);
    await using copy = await restored(w, await backupOf(w));
    await assertKept(copy);
    await table.alter({ lake: false });
    await append(4);
    await drop();
    await w.age(table);
    await table.alter({ lake: true });
    await assertKept(w);
  });
}

Deno.test("a primary-key table's partition can be overwritten and dropped after all of its rows were archived", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...KEYED, primaryKey: ["id", "at"], partitionBy: ["hour(at)"] });
  const view = await table.createView({ name: "v", select: { rows: "count()" } });
  const at = timeIn(w);
  await table.upsert([1, 2].map((id) => ({ id, at, note: "first" })));
  const [{ values }] = await table.partitions();
  await expire(w, table);
  const backfill = [{ id: 1, at, note: "second" }];
  await table.load(backfill, { mode: "overwrite" });
  await expire(w, table);
  await assertLakeHas(w, table, backfill);
  assert.deepEqual(await view.get({}, { fresh: true }), { rows: 1n });
  assert.equal((await table.dropPartitions(values)).length, 1);
  await assertLakeHas(w, table, []);
});

Deno.test("a log that has archived nothing is restored without its lake, though it has dropped a partition", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...LOG, ttl: { ...ttl, after: "30d" }, retention: "forever" });
  const rows = [{ id: 1, at: timeIn(w, -5 * HOUR), note: "" }, { id: 2, at: timeIn(w), note: "" }];
  await table.append(rows);
  await table.dropPartitions((await table.partitions())[0].values);
  await table.maintain();
  await using copy = await world();
  await copy.db.restore(await backupOf(w));
  await assertLakeHas(copy, copy.db.table("t"), rows.slice(1));
});
