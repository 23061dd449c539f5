// On a local file, the body of a primary-key table's large entry lies in a blob of one chunk.
import { INLINE_BYTES_MAX, TINY_BYTES } from "../../actors/wal/entry.ts";
import { backUp, backUpAround } from "../backup/support.ts";
import { assert, failure } from "../support/assert.ts";
import { countSetAside } from "./set_aside.ts";
import { reads, writes } from "./tap.ts";
import { DAY, type Instance, KEYED, LOG, noise, range, test, World } from "./world.ts";

type Row = { id: number; text: string };

const byId = (a, b): number => a.id - b.id;

/** Writes each row in a call of its own. */
async function fill({ table }: Instance, count: number, first = 0, length = 40_000): Promise<Row[]> {
  const rows = range(count, first).map((id) => ({ id, text: noise(length) }));
  for (const row of rows) await table.upsert(row);
  return rows;
}

/** A cold instance finds those rows, and one change for each of `changed`. */
async function check(world: World, rows: Row[], changed = rows, local = true): Promise<void> {
  const cold = await world.open({ local });
  assert.deepEqual(await cold.table.getMany(rows.map(({ id }) => ({ id }))), rows);
  assert.deepEqual((await cold.scan()).sort(byId), rows);
  assert.deepEqual((await cold.changes()).map(({ after }) => after).sort(byId), changed);
}

async function checkRestored(backup: Uint8Array, rows: Row[], local = true): Promise<void> {
  using kv = await Deno.openKv(":memory:");
  const world = new World(kv);
  const copy = await world.open({ local });
  await copy.db.restore(backup);
  await check(world, rows, rows, local);
  await world.age(copy);
  assert.equal(await countSetAside(kv), 0);
  await check(world, rows, [], local);
  await world.close();
}

for (
  const [what, definition, local, length, count] of [
    ["a keyed table's large entry is set aside", KEYED, true, 40_000, 1],
    ["a small entry is not set aside", KEYED, true, 4000, 0],
    ["a log's entry is not set aside", LOG, true, 40_000, 0],
    ["nothing is set aside on a remote KV", KEYED, false, 40_000, 0],
  ] as const
) {
  test(what, async (world) => {
    const { table, tap } = await world.create(definition, { local });
    const write = (id: number) => table[definition === LOG ? "append" : "upsert"]({ id, text: noise(length) });
    await write(0);
    assert.deepEqual((await tap.during(() => write(1))).map(({ type }) => type), ["commit"]);
    assert.equal(await countSetAside(world.kv), 2 * count);
  });
}

test("bodies of every size around the two bounds are stored and read", async (world) => {
  const writer = await world.create(KEYED, { compressBytes: Infinity });
  const rows: Row[] = [];
  for (const bound of [TINY_BYTES, INLINE_BYTES_MAX]) {
    const before = await countSetAside(world.kv);
    for (const length of range(100, bound - 100)) rows.push(...await fill(writer, 1, rows.length, length));
    const count = await countSetAside(world.kv) - before;
    assert(count > 0 && count < 100, `${count} were set aside, so the sizes miss the bound of ${bound}`);
  }
  await check(world, rows);
});

test("a call that sets entries aside in many buckets keeps to KV's limits", async (world) => {
  const { table } = await world.create({ ...KEYED, partitionBy: ["id"] });
  const rows = range(60).map((id) => ({ id, text: noise(60_000) }));
  await table.upsert(rows);
  assert.equal(await countSetAside(world.kv), rows.length);
  await check(world, rows);
});

test("retention sweeps the bodies of the entries that it trims, and no others", async (world) => {
  const writer = await world.create({ ...KEYED, retention: "10d" });
  const old = await fill(writer, 20);
  world.host.advance(9 * DAY);
  const recent = await fill(writer, 3, 20);
  for (const _ of range(3)) {
    world.host.advance(2 * DAY);
    await writer.db.maintain();
  }
  assert.equal(await countSetAside(world.kv), recent.length);
  await check(world, [...old, ...recent], recent);
  await world.age(writer);
  assert.equal(await countSetAside(world.kv), 0);
  await check(world, [...old, ...recent], []);
});

test("a reader whose entries' bodies are swept under it moves on to the runs", async (world) => {
  const writer = await world.create(KEYED);
  const reader = await world.open();
  await reader.table.get({ id: 0 });
  const rows = await fill(writer, 1);
  await reader.table.get({ id: 0 });
  rows.push(...await fill(writer, 2, 1));
  const held = reader.tap.hold(reads("chunk"));
  const reading = reader.table.get({ id: 2 });
  await held.reached;
  await world.age(writer);
  assert.equal(await countSetAside(world.kv), 0);
  held.release();
  assert.deepEqual(await reading, rows[2]);
});

test("a repacked entry is set aside, and a backup may end in the middle of it", async (world) => {
  const writer = await world.create(KEYED, { flushEntries: 16 });
  const early = await fill(writer, 6, 0, 3000);
  const late: Row[] = [];
  const backup = await backUpAround(writer.db, async () => {
    late.push(...await fill(writer, 10, 6, 3000));
    await writer.db.maintain();
    assert.deepEqual([(await world.stored("entry")).length, await countSetAside(world.kv)], [1, 1]);
  });
  await check(world, [...early, ...late]);
  await checkRestored(backup, early);
  await world.age(writer);
  assert.equal(await countSetAside(world.kv), 0);
});

for (const local of [true, false]) {
  test(`a backup has the bodies, and a ${local ? "file" : "remote KV"} reads and sweeps them`, async (world) => {
    const writer = await world.create(KEYED);
    const rows = await fill(writer, 30, 0, 60_000);
    await checkRestored(await backUp(writer.db), rows, local);
  });
}

test("the bodies outlast a rescale with the changelog, and go with it", async (world) => {
  const writer = await world.create({ ...KEYED, retention: "10d" });
  const rows = await fill(writer, 5);
  await writer.table.rescale({ buckets: 3 });
  for (const _ of range(3)) {
    world.host.advance(DAY);
    await writer.db.maintain();
  }
  await check(world, rows);
  await world.age(writer);
  assert.equal(await countSetAside(world.kv), 0);
  await check(world, rows, []);
});

test("the bodies go with a dropped table", async (world) => {
  const writer = await world.create(KEYED);
  await fill(writer, 5);
  await writer.db.dropTable("t");
  await world.age(writer);
  assert.deepEqual(await world.stored("chunk"), []);
});

test("a write whose reply was lost is found by its body, and one that failed leaves none", async (world) => {
  const writer = await world.create(KEYED);
  const rows = await fill(writer, 1);
  writer.tap.fail(writes("head"), "after");
  rows.push(...await fill(writer, 1, 1));
  writer.tap.fail(writes("head"), "before");
  await failure("unavailable", () => fill(writer, 1, 2));
  assert.equal(await countSetAside(world.kv), 2);
  await check(world, rows);
});

test("a write that loses a race leaves no body behind", async (world) => {
  const writer = await world.create(KEYED);
  const rows = await fill(writer, 1);
  rows.push(...await fill(await world.open(), 1, 1), ...await fill(writer, 1, 2));
  assert.deepEqual([writer.counters.conflicts, await countSetAside(world.kv)], [1, 3]);
  await check(world, rows);
});
