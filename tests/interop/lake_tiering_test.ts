import { openWith } from "../../actors/api/open.ts";
import { systemHost } from "../../storage/host.ts";
import { assert } from "../support/assert.ts";
import { assertLevel, folderOf, hinted, lakeRows, range, seeded, world } from "../lake/helpers.ts";
import { MemoryStore } from "../lake/memory_store.ts";

const events = { name: "events", columns: { n: "int32", region: "string?" }, lake: true };
const accounts = { name: "accounts", columns: { id: "int32", value: "int32?" }, primaryKey: ["id"], lake: true };

Deno.test("a log table appends, and its snapshots say how far they go", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...events, buckets: 3, assigner: "round_robin", partitionBy: ["region"] });
  assert.equal((await table.describe()).lake.metadataLocation, undefined);
  assert.equal(await assertLevel(w.store, table), 0);
  await table.append(range(0, 100, (n) => ({ n, region: ["a/b", null, "null", ""][n % 4] })));
  assert.equal((await table.describe()).lake.lag.changes, 100);
  const before = Date.now();
  assert.equal(await assertLevel(w.store, table), 100);
  const { snapshot, contents } = await hinted(w.store, table);
  const { lake } = await table.describe();
  assert.equal(new Set(contents.files.map(({ partition }) => partition.key)).size, 4);
  assert.equal(snapshot.summary.operation, "append");
  assert.equal(snapshot.summary["total-records"], "100");
  assert.equal(snapshot.summary["freshet.cursor"], lake.cursor);
  assert.equal(snapshot.summary["freshet.complete-through"], lake.completeThrough);
  assert.ok(Date.parse(lake.completeThrough) >= before);
  assert.equal(lake.lag.changes, 0);

  const written = w.store.bytesWritten;
  await table.maintain();
  assert.equal(w.store.bytesWritten, written, "an idle table commits nothing");
});

const ENGINES = {
  last_row: { engine: "last_row" },
  first_row: { engine: "first_row" },
  versioned: { engine: "versioned", column: "version" },
  groups: { engine: "versioned", groups: { version: ["value"] } },
  aggregate: { engine: "aggregate", functions: { value: "sum" } },
};

for (const [name, merge] of Object.entries(ENGINES)) {
  for (const changelog of ["full", "wal"]) {
    Deno.test(`one row for each key: ${name}, ${changelog} changelog`, async () => {
      await using w = await world();
      const columns = { ...accounts.columns, id: "string", version: "int32?" };
      const table = await w.db.createTable({ ...accounts, columns, merge, changelog, partitionBy: ["bucket(2, id)"] });
      const random = seeded(name.length + changelog.length);
      for (let round = 0; round < 8; round++) {
        for (let call = 0; call < 4; call++) {
          const rows = range(
            0,
            1 + random(25),
            () => ({ id: `é${random(80)}`, value: random(100), version: random(9) }),
          );
          await table[["upsert", "upsert", "insert", "delete"][random(4)]](rows);
        }
        await assertLevel(w.store, round % 3 === 2 ? (await w.instance()).table("accounts") : table);
      }
    });
  }
}

Deno.test("overwrites, dropped partitions and rescales come through", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...accounts, partitionBy: ["truncate(100, id)"], buckets: 2 });
  const rows = (start, end, value) => range(start, end, (id) => ({ id, value }));
  await table.upsert(rows(0, 300, 1));
  await assertLevel(w.store, table);
  await table.upsert(rows(40, 60, 2));
  await table.load(rows(50, 70, 3), { mode: "overwrite" });
  await table.upsert(rows(45, 55, 4));
  assert.equal(await assertLevel(w.store, table), 225);
  await table.upsert(rows(100, 110, 5));
  await table.rescale({ buckets: 5 });
  await table.upsert(rows(105, 115, 6));
  await table.load(rows(112, 120, 7));
  assert.equal(await assertLevel(w.store, table), 225);
  await table.dropPartitions({ id_trunc_100: 200 });
  assert.equal(await assertLevel(w.store, table), 125);
  await table.upsert(rows(200, 210, 8));
  await table.delete(rows(0, 100, null));
  assert.equal(await assertLevel(w.store, table), 110);
});

Deno.test("columns and specs evolve, also while the lake is behind", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...events, partitionBy: ["region"] });
  await table.append([{ n: 1, region: "a" }, { n: 2, region: "b" }]);
  await assertLevel(w.store, table);
  await table.alter({ renameColumns: { n: "number" }, addColumns: { note: "string?" } });
  await assertLevel(w.store, table);
  assert.deepEqual(Object.keys((await lakeRows(w.store, table))[0]), ["number", "region", "note"]);

  await table.append({ number: 3, region: "a", note: "old spec" });
  await table.alter({ partitionBy: ["bucket(2, number)"] });
  await table.append({ number: 4, region: "a" });
  await table.dropPartitions({ region: "b" });
  assert.equal(await assertLevel(w.store, table), 3);
  assert.deepEqual((await hinted(w.store, table)).json["partition-specs"].map((spec) => spec["spec-id"]), [0, 1]);

  await table.dropPartitions({ region: "a" });
  await table.alter({ dropColumns: ["region"] });
  await table.alter({ addColumns: { region: "int32?" } });
  await table.maintain();
  assert.deepEqual(await lakeRows(w.store, table), [{ number: 4, note: null, region: null }]);
  const { json } = await hinted(w.store, table);
  assert.deepEqual([json["partition-specs"].length, json.snapshots.length], [1, 1]);
});

Deno.test("a round costs what changed, on an instance that has nothing cached", async () => {
  await using w = await world();
  const columns = { id: "string", value: "int32" };
  const table = await w.db.createTable({ ...accounts, columns, changelog: "wal" });
  const row = (n, value) => ({ id: `key-${Math.imul(n, 2654435761) >>> 0}`, value });
  await table.upsert(range(0, 80_000, (n) => row(n, n)));
  await table.maintain();
  const size = w.store.bytesWritten;
  await table.upsert([row(7, -1), row(70_000, -1)]);
  await table.delete(row(40_000, 0));
  w.store.bytesRead = w.store.bytesWritten = 0;
  w.store.before = (call, path) => assert.ok(call !== "get" || !path.endsWith(".parquet"), "no data file is read");
  await (await w.instance()).table("accounts").maintain();
  w.store.before = () => {};
  assert.deepEqual(w.errors, []);
  assert.ok(w.store.bytesRead < size / 10, `read ${w.store.bytesRead} of ${size}`);
  assert.ok(w.store.bytesWritten < size / 50, `wrote ${w.store.bytesWritten} of ${size}`);
  const rows = await lakeRows(w.store, table);
  assert.deepEqual([rows.length, rows.filter(({ value }) => value < 0).length], [79_999, 2]);
});

Deno.test("small files and delete files are merged, and storage levels off", async () => {
  await using w = await world();
  const log = await w.db.createTable(events);
  const keyed = await w.db.createTable(accounts);
  await keyed.upsert(range(0, 300, (id) => ({ id, value: 0 })));
  for (let round = 0; round < 30; round++) {
    await log.append({ n: round });
    await keyed.upsert(range(round * 5, round * 5 + 5, (id) => ({ id, value: round })));
    await w.db.maintain();
  }
  for (const table of [log, keyed]) {
    const folder = await folderOf(w.store, table);
    const stored = () => [...w.store.files.keys()].filter((path) => path.startsWith(folder.path));
    const { contents } = await hinted(w.store, table);
    assert.ok(contents.files.length <= 8, `${contents.files.length} files`);
    assert.ok(stored().length > 100, "nothing is deleted within the grace period");
    await folder.write("data/notes.txt", new Uint8Array(1));
    await w.age(table);
    assert.equal((await hinted(w.store, table)).json.snapshots.length, 1);
    assert.ok(stored().length < 22, stored().join("\n"));
    assert.ok(await folder.has("data/notes.txt"), "files that are not ours stay");
    await assertLevel(w.store, table);
  }
  await keyed.upsert(range(0, 300, (id) => ({ id, value: -1 })));
  assert.equal(await assertLevel(w.store, keyed), 300);
});

Deno.test("a file that has lost a third of its rows is rewritten", async () => {
  await using w = await world();
  const table = await w.db.createTable(accounts);
  await table.upsert(range(0, 90, (id) => ({ id })));
  const filesAfterDeleting = async (start, end) => {
    await table.delete(range(start, end, (id) => ({ id })));
    await assertLevel(w.store, table);
    return (await hinted(w.store, table)).contents.files.map(({ rows }) => rows).sort();
  };
  await table.maintain();
  assert.deepEqual(await filesAfterDeleting(0, 29), [29, 90]);
  assert.deepEqual(await filesAfterDeleting(29, 30), [60]);
  assert.deepEqual(await filesAfterDeleting(89, 90), [1, 60]);
  assert.deepEqual(await filesAfterDeleting(30, 89), []);
});

Deno.test("a table made again under its name leaves the old files alone", async () => {
  await using w = await world();
  const first = await w.db.createTable(events);
  await first.append({ n: 1 });
  await first.maintain();
  const old = [...w.store.files];
  await w.db.dropTable("events");
  const second = await w.db.createTable(events);
  await second.append({ n: 2 });
  await w.age(second);
  await w.db.maintain();
  assert.deepEqual(await lakeRows(w.store, second), [{ n: 2, region: null }]);
  for (const [path, bytes] of old) assert.equal(w.store.files.get(path), bytes);
});

Deno.test("upkeep tiers by itself when the freshness has passed", async () => {
  const store = new MemoryStore();
  const timers = [];
  const timer = (ms, callback, background) => {
    if (ms !== 7000) return systemHost.timer(ms, callback, background);
    timers.push(callback);
    return () => {};
  };
  await using db = await openWith({ kv: ":memory:" }, { host: { ...systemHost, timer }, lake: store });
  const table = await db.createTable({ ...events, lake: { freshness: "7s" } });
  await table.append({ n: 1 });
  assert.deepEqual([timers.length, store.files.size], [1, 0]);
  await new Promise((published) => {
    store.before = (call, path) => call === "put" && path.endsWith("version-hint.text") && published();
    timers[0]();
  });
  assert.deepEqual(await lakeRows(store, table), [{ n: 1, region: null }]);
});
