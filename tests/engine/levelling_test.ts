// Storage and memory level off: retention, the sweeper, and what stats() says of them.
import { assert, failure } from "../support/assert.ts";
import { isKind, writes } from "./tap.ts";
import { DAY, HOUR, KEYED, LOG, MINUTE, noise, range, rows, test } from "./world.ts";

test("under steady overwrites with a short retention, stored bytes, keys and memory level off", async (world) => {
  const tuning = { graceMs: MINUTE, markMs: MINUTE, stageMs: MINUTE };
  const instance = await world.create({ ...KEYED, buckets: 2, retention: "90s" }, tuning);
  const { db, table } = instance;
  const samples: Record<string, number>[] = [];
  for (const round of range(90)) {
    for (const part of range(4)) {
      await table.upsert(rows(100, part * 100, noise(20)), { idempotencyKey: `${round}.${part}` });
    }
    // Keys that come and go leave tombstones, which must not pile up either.
    await table.upsert(rows(50, 1000 + round * 50));
    await table.delete(rows(50, 1000 + (round - 1) * 50));
    world.host.advance(MINUTE);
    await table.maintain();
    const stored = await world.stored();
    const bytes = stored.reduce((sum, { value }) => sum + value.length, 0);
    samples.push({
      bytes,
      keys: stored.length,
      memory: db.engine.context.cache.bytes + db.engine.router.residents.bytes,
    });
  }
  for (const name of ["bytes", "keys", "memory"]) {
    const [early, late] = [samples.slice(10, 30), samples.slice(70)].map((all) =>
      Math.max(...all.map((at) => at[name]))
    );
    assert(late <= early * 1.1, `${name} rose from ${early} to ${late}`);
  }
  assert.equal((await instance.scan()).length, 450);
});

test("retention trims quiet buckets, the space comes back, and offsets go on", async (world) => {
  const writer = await world.create({ ...LOG, partitionBy: ["id"], retention: "1h" });
  const { cursor } = await writer.table.readChanges({ from: "latest" });
  await writer.table.append(range(20).map((id) => ({ id, text: noise(id === 0 ? 200_000 : 10_000) })));
  const full = await world.storedBytes();
  world.host.advance(HOUR - 1);
  await writer.table.append(rows(1, 19));
  await writer.table.maintain();
  assert.equal((await writer.scan()).length, 21, "nothing goes early");

  // An instance that has never seen those buckets finds them.
  const janitor = await world.open();
  world.host.advance(2);
  await janitor.db.maintain();
  assert.deepEqual(await writer.scan(), rows(1, 19));
  assert.equal((await writer.table.stats()).rows, 1);
  await failure("cursor_expired", () => writer.changes(cursor));
  assert(await world.storedBytes() >= full, "trimmed entries stay for the grace period");

  await world.age(janitor);
  assert.deepEqual(await world.stored("entry"), []);
  assert(await world.storedBytes() < full / 20);
  await writer.table.append([...rows(1), ...rows(1, 19)]);
  assert.deepEqual((await janitor.changes()).map(({ offset }) => offset).sort(), [1, 2]);
});

test("retention trims a changelog and leaves the rows, and a cursor that had read it all stays good", async (world) => {
  const instance = await world.create({ ...KEYED, retention: "1h" });
  await instance.table.upsert(rows(100));
  const { cursor } = await instance.table.readChanges({ from: "latest" });
  await world.age(instance);
  assert.deepEqual(await world.stored("entry"), []);
  const cold = await world.open();
  assert.deepEqual(await cold.scan(), rows(100));
  await instance.table.upsert(rows(1, 0, "new"));
  assert.deepEqual((await cold.changes(cursor)).map(({ before, offset }) => [before, offset]), [[rows(1)[0], 100]]);
});

test("upkeep repacks tiny entries into few, which read the same", async (world) => {
  const instance = await world.create(LOG);
  for (const row of rows(200)) await instance.table.append(row);
  const [changes, bytes] = [await instance.changes(), await world.storedBytes("entry")];
  const { next } = await instance.table.page({ limit: 150 });
  await instance.table.maintain();
  assert.equal((await world.stored("entry")).length, 1);
  assert(await world.storedBytes("entry") < bytes / 2);
  const cold = await world.open();
  assert.deepEqual(await cold.changes(), changes);
  assert.deepEqual((await cold.table.page({ after: next! })).rows, rows(50, 150));
});

for (const changelog of ["full", "wal"]) {
  test(`stats() gives the rows, changes and bytes of a ${changelog} table, by bucket`, async (world) => {
    const instance = await world.create({ ...KEYED, changelog, partitionBy: ["truncate(500, id)"], buckets: 2 });
    const { table } = instance;
    assert.deepEqual(await table.stats(), { rows: 0, bytes: 0, changes: 0, buckets: [] });
    await table.upsert(range(1000).map((id) => ({ id, text: noise(100) })));
    await table.maintain();
    await table.upsert(rows(100));
    await table.delete(rows(300, 800));
    const stats = await (await world.open()).table.stats();
    assert.deepEqual([stats.rows, stats.changes, stats.buckets.length], [800, 1300, 4]);
    const rowsFrom = (start: number) =>
      stats.buckets.reduce((sum, { partition, rows }) => sum + (partition.values.id_trunc_500 === start ? rows : 0), 0);
    assert.deepEqual([rowsFrom(0), rowsFrom(500)], [500, 300]);
    const assertNearStored = async (bytes: number): Promise<void> => {
      const stored = await world.storedBytes("entry") + await world.storedBytes("chunk");
      assert(bytes <= stored && bytes > stored * 0.95, `stats() says ${bytes} bytes of ${stored}`);
    };
    await assertNearStored(stats.bytes);
    await world.age(instance);
    await assertNearStored((await table.stats()).bytes);
  });
}

for (const [name, definition] of Object.entries({ "primary-key": KEYED, log: LOG })) {
  test(`a dropped ${name} partition is swept to nothing, and then its table`, async (world) => {
    const instance = await world.create({ ...definition, partitionBy: ["truncate(100, id)"], buckets: 2 });
    const { db, table } = instance;
    const sent = range(100).map((id) => ({ id, text: noise(3000) }));
    await table.write(undefined, sent, { idempotencyKey: "marked" });
    await table.maintain();
    await table.write(undefined, rows(10));
    await table.dropPartitions({ id_trunc_100: 0 });
    await world.age(instance);
    for (const kind of ["partition", "retired", "head", "entry", "manifest", "hint", "trash", "stage"] as const) {
      assert.deepEqual((await world.stored(kind)).map(({ key }) => key), [], kind);
    }
    assert.equal((await world.stored("chunk")).length, 1, "the table's metadata");

    await table.write(undefined, sent);
    await world.kv.set(["the application's", "own"], new Uint8Array(1));
    await db.dropTable("t");
    await db.maintain();
    assert(await world.storedBytes() > 200_000, "a dropped table stays for the grace period");
    await world.age(instance);
    assert.deepEqual((await world.stored()).map(({ key }) => key[1]), ["catalog", "own"]);
  });
}

test("chunks that a crash left staged are swept, and the late publisher stages them again", async (world) => {
  const slow = await world.create(LOG);
  const row = { id: 1, text: noise(1_500_000) };
  const held = slow.tap.hold(writes("head"));
  const pending = slow.table.append(row);
  await held.reached;
  assert(await world.storedBytes("chunk") > 1e6);
  const other = await world.open();
  world.host.advance(DAY);
  await other.db.maintain();
  assert(await world.storedBytes() < 2000);
  held.release();
  await pending;
  await world.age(other);
  assert.deepEqual(await other.scan(), [row]);
  assert(!(await world.stored()).some(({ key }) => isKind(key, "stage")));
});
