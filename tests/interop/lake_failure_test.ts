import { FreshetError } from "../../storage/errors.ts";
import { assert, failure } from "../support/assert.ts";
import { assertLevel, folderOf, hinted, HOUR, inOrder, lakeRows, range, scanned, world } from "../lake/helpers.ts";
import { MemoryStore } from "../lake/memory_store.ts";

const log = { name: "t", columns: { id: "int32", value: "int32?" }, lake: true };
const keyed = { ...log, primaryKey: ["id"] };
const rows = (start, end, value = 0) => range(start, end, (id) => ({ id, value }));
const write = (table, definition, some) => definition.primaryKey ? table.upsert(some) : table.append(some);

function outage() {
  throw new FreshetError("unavailable", "The store is down.");
}

for (const [kind, definition] of Object.entries({ log, keyed })) {
  Deno.test(`${kind}: a pass that dies at any call to the store loses and doubles nothing`, async () => {
    // The fourth small file sets off a compaction, and the hours that pass a sweep.
    let died = true;
    for (let step = 0; died; step++) {
      await using w = await world();
      const table = await w.db.createTable(definition);
      for (let round = 0; round < 4; round++) {
        await write(table, definition, rows(round * 8, round * 8 + 10, round));
        if (round < 3) await table.maintain();
      }
      w.clock.ahead += 2 * HOUR;
      const view = new MemoryStore(w.store.files);
      let calls = 0;
      view.before = (call) => (calls > step || (call !== "get" && calls++ === step)) && outage();
      await (await w.instance(view)).table("t").maintain();
      died = calls > step;
      await lakeRows(w.store, table);
      assert.equal(await assertLevel(w.store, table), definition.primaryKey ? 34 : 40);
      await w.age(table);
      const { contents } = await hinted(w.store, table);
      const parquet = [...w.store.files.keys()].filter((path) => path.endsWith(".parquet"));
      assert.equal(parquet.length, contents.files.length, `orphans after dying at step ${step}`);
      assert.ok(died || step > 12, "the pass had fewer steps than expected");
    }
  });

  Deno.test(`${kind}: an instance that stalls at any write while another goes on does no harm`, async () => {
    let stalled = true;
    for (let step = 0; stalled; step++) {
      await using w = await world();
      const table = await w.db.createTable(definition);
      await write(table, definition, rows(0, 10));
      await table.maintain();
      await write(table, definition, rows(8, 20, 1));
      const view = new MemoryStore(w.store.files);
      let puts = 0;
      view.before = async (call) => {
        if (call !== "put" || puts++ !== step) return;
        await write(table, definition, rows(18, 30, 2));
        await w.age(table);
      };
      await (await w.instance(view)).table("t").maintain();
      stalled = puts > step;
      assert.deepEqual(w.errors, []);
      assert.deepEqual(inOrder(await lakeRows(w.store, table)), inOrder(await scanned(table)), `at step ${step}`);
    }
  });

  Deno.test(`${kind}: three instances tier at once under writes`, async () => {
    await using w = await world();
    await w.db.createTable({ ...definition, buckets: 2 });
    await Promise.all(range(0, 3, async (worker) => {
      const table = (await w.instance()).table("t");
      for (let round = 0; round < 6; round++) {
        await write(table, definition, rows(round * 5, round * 5 + 10, worker));
        await table.maintain();
      }
    }));
    assert.equal(await assertLevel(w.store, w.db.table("t")), definition.primaryKey ? 35 : 180);
  });

  Deno.test(`${kind}: passes with no time to spare still get there`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...definition, buckets: 2 });
    await write(table, definition, rows(0, definition.primaryKey ? 25_000 : 140_000));
    let passes = 1;
    while (!(await table.maintain({ budgetMs: 1 })).done) {
      assert.ok(++passes < 200);
      if (passes === 4) await write(table, definition, rows(24_000, 26_000, 1));
    }
    assert.ok(passes > 1);
    await assertLevel(w.store, table);
  });

  Deno.test(`${kind}: turned off for longer than the retention, and on again`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...definition, retention: "1h" });
    await write(table, definition, rows(0, 10));
    await table.maintain();
    await table.alter({ lake: false });
    await write(table, definition, rows(5, 20, 1));
    await w.age(table);
    await write(table, definition, rows(20, 30, 2));
    await table.alter({ lake: true });
    // A log table's second write was trimmed while there was no lake.
    assert.equal(await assertLevel(w.store, table), definition.primaryKey ? 30 : 20);
    await write(table, definition, rows(0, 3, 3));
    await assertLevel(w.store, table);
  });

  Deno.test(`${kind}: a restored table gets a folder of its own, with its history as of the backup`, async () => {
    await using original = await world();
    const table = await original.db.createTable({ ...definition, retention: "1h" });
    await write(table, definition, rows(0, 10));
    await original.age(table);
    await write(table, definition, rows(5, 20, 1));
    const expected = inOrder(await scanned(table));
    const backup = await new Response(original.db.backup()).bytes();
    for (let round = 0; round < 5; round++) {
      await write(table, definition, rows(round, round + 30, 2));
      await table.maintain();
    }
    await original.age(table);
    const before = [...original.store.files];

    await using copy = await world(original.store);
    copy.clock.ahead = original.clock.ahead;
    await copy.db.restore(backup);
    const restored = copy.db.table("t");
    assert.deepEqual(inOrder(await scanned(restored)), expected);
    await copy.age(restored);
    assert.deepEqual(inOrder(await lakeRows(copy.store, restored)), expected);
    await write(restored, definition, rows(0, 2, 9));
    await assertLevel(copy.store, restored);
    for (const [path, bytes] of before) assert.equal(original.store.files.get(path), bytes);
  });

  Deno.test(`${kind}: a lake that was moved gets metadata that names its new place`, async () => {
    await using w = await world();
    const table = await w.db.createTable({ ...definition, retention: "1h" });
    await write(table, definition, rows(0, 10));
    await w.age(table);
    await write(table, definition, rows(8, 12, 1));
    await table.maintain();
    const moved = new MemoryStore(new Map(w.store.files), "memory://elsewhere");
    const there = (await w.instance(moved)).table("t");
    await w.age(there);
    assert.equal(await assertLevel(moved, there), definition.primaryKey ? 12 : 14);
    assert.match((await hinted(moved, there)).snapshot["manifest-list"], /^memory:\/\/elsewhere\//);
  });
}

Deno.test("while the store is down writes go on, nothing is trimmed, and the lag shows", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...log, retention: "1h" });
  await table.append(rows(0, 5));
  await table.maintain();
  w.store.before = outage;
  await table.append(rows(5, 12));
  for (let turn = 0; turn < 3; turn++) {
    w.clock.ahead += 2 * HOUR;
    assert.deepEqual(await table.maintain(), { done: false });
  }
  const { lake } = await table.describe();
  assert.equal(lake.lag.changes, 7);
  assert.ok(lake.lag.ms >= 6 * HOUR);
  assert.match(lake.error, /store is down/);
  const lags = (await w.db.metrics()).filter(({ name }) => /lake.*lag|lag.*lake/.test(name));
  assert.ok(lags.some(({ samples }) => samples.some(({ value }) => value === 7)));
  w.store.before = () => {};
  assert.equal(await assertLevel(w.store, table), 12);
  assert.equal((await table.describe()).lake.error, undefined);
});

Deno.test("a table that is made again does not show the dropped table's lake error", async () => {
  await using w = await world();
  const table = await w.db.createTable(log);
  await table.append(rows(0, 5));
  w.store.before = outage;
  await table.maintain();
  assert.match((await table.describe()).lake.error, /store is down/);
  const other = await w.instance();
  await other.dropTable("t");
  await other.createTable(log);
  assert.equal((await table.describe()).lake.error, undefined);
});

Deno.test("every pass repairs the version hint", async () => {
  await using w = await world();
  const table = await w.db.createTable(log);
  for (const id of [1, 2]) {
    await table.append({ id });
    await table.maintain();
  }
  const folder = await folderOf(w.store, table);
  for (const damage of ["1", "", "two"]) {
    await folder.write("metadata/version-hint.text", new TextEncoder().encode(damage));
    assert.equal(await assertLevel(w.store, table), 2);
  }
});

Deno.test("a lost lake is written again if KV has every row, and is an error if not", async () => {
  await using w = await world();
  const whole = await w.db.createTable({ ...keyed, name: "whole" });
  const trimmed = await w.db.createTable({ ...log, retention: "1h" });
  await whole.upsert(rows(0, 5));
  await trimmed.append(rows(0, 5));
  await w.age(w.db);
  await trimmed.append(rows(5, 8));
  w.store.files.clear();
  assert.equal(await assertLevel(w.store, whole), 5);
  await failure("corrupt", () => scanned(trimmed));
  assert.deepEqual(await trimmed.maintain(), { done: false });
  assert.match((await trimmed.describe()).lake.error, /start-over/);
  await (await folderOf(w.store, trimmed)).write("start-over", new Uint8Array());
  assert.equal(await assertLevel(w.store, trimmed), 3);
});

for (const [outcome, lands] of [["refused", true], ["unknown", true], ["unknown", false]]) {
  Deno.test(`a commit that KV calls ${outcome} and that ${lands ? "landed" : "did not land"} counts once`, async () => {
    await using w = await world();
    const table = await w.db.createTable(log);
    const { store } = w.db.engine.context;
    const commit = store.commit.bind(store);
    let lies = 0;
    store.commit = async (change) => {
      if (change.sets?.[0]?.[0].at(-1) !== "lake" || lies++ > 0) return commit(change);
      if (lands) await commit(change);
      return { kind: outcome };
    };
    await table.append(rows(0, 5));
    assert.deepEqual(await table.maintain(), { done: outcome === "refused" });
    assert.equal(await assertLevel(w.store, table), 5);
    assert.equal((await hinted(w.store, table)).json.snapshots.length, 1);
  });
}

Deno.test("a table that is dropped during a round gets no record", async () => {
  await using w = await world();
  const table = await w.db.createTable(log);
  await table.append(rows(0, 5));
  const other = await w.instance();
  w.store.before = (call, path) => call === "put" && path.endsWith(".metadata.json") && other.dropTable("t");
  await failure("not_found", () => table.maintain());
  assert.ok(!(await Array.fromAsync(w.kv.list({ prefix: [] }))).some(({ key }) => key.at(-1) === "lake"));
});
