// Missing or damaged data is an error: never a shorter answer, and never a hang.
import { FreshetError } from "../../storage/errors.ts";
import { assert, failure } from "../support/assert.ts";
import { isKind, type Kind, reads, writes } from "./tap.ts";
import { type Instance, KEYED, LOG, noise, range, rows, test, type World } from "./world.ts";

/** A table with runs, a repacked entry, an entry in chunks and a tail that is not flushed. */
async function fill(world: World, definition: Record<string, unknown>): Promise<void> {
  const { table } = await world.create(definition, { blockBytes: 256 });
  for (const id of range(10)) await table.write(undefined, rows(3, id * 3));
  await table.maintain();
  await table.write(undefined, { id: 100, text: noise(100_000) });
  await table.write(undefined, rows(2, 200));
}

function readings(keyed: boolean): Record<string, (instance: Instance) => Promise<unknown>> {
  const keys = range(202).map((id) => ({ id }));
  return {
    scan: (instance) => instance.scan(),
    changes: (instance) => instance.changes(),
    rows: async ({ table }) => (await table.stats()).rows,
    ...keyed ? { getMany: ({ table }) => table.getMany(keys) } : {},
  };
}

/** Harms each stored value in turn. Returns the keys whose harm some reading refused; no reading may differ. */
async function harmEach(
  world: World,
  keyed: boolean,
  kinds: readonly Kind[] | undefined,
  harm: (entry: Deno.KvEntry<Uint8Array>) => Promise<unknown>,
): Promise<Deno.KvKey[]> {
  const sound = await world.open();
  const reads = Object.entries(readings(keyed));
  const expected = await Promise.all(reads.map(([, read]) => read(sound)));
  const refused = new Set<Deno.KvKey>();
  for (const entry of await world.stored()) {
    if (kinds && !kinds.some((kind) => isKind(entry.key, kind))) continue;
    await harm(entry);
    for (const [index, [name, read]] of reads.entries()) {
      try {
        assert.deepEqual(await read(await world.open()), expected[index], `${name} differs without ${entry.key}`);
      } catch (error) {
        if (!(error instanceof FreshetError) || error.code !== "corrupt") throw error;
        refused.add(entry.key);
      }
    }
    await world.kv.set(entry.key, entry.value);
  }
  return [...refused];
}

for (const [name, definition] of Object.entries({ "primary-key": KEYED, log: LOG })) {
  const keyed = definition === KEYED;

  test(`a flipped byte anywhere in a ${name} table is corrupt, or is not read`, async (world) => {
    await fill(world, definition);
    let flips = 0;
    const refused = await harmEach(world, keyed, undefined, ({ key, value }) => {
      const at = (flips++ * 7) % value.length;
      return world.kv.set(key, value.with(at, value[at] ^ 0x10));
    });
    for (const kind of ["chunk", "entry", "head", "feed", "partition"] as const) {
      assert.equal(refused.filter((key) => isKind(key, kind)).length, (await world.stored(kind)).length, kind);
    }
  });

  test(`a missing chunk, entry or head of a ${name} table is corrupt`, async (world) => {
    await fill(world, definition);
    const kinds = ["chunk", "entry", "head"] as const;
    const refused = await harmEach(world, keyed, kinds, ({ key }) => world.kv.delete(key));
    assert.equal(refused.length, (await Promise.all(kinds.map((kind) => world.stored(kind)))).flat().length);
  });

  test(`a ${name} table that has lost its head takes no write, warm or cold`, async (world) => {
    const warm = await world.create(definition);
    await warm.table.write(undefined, rows(3));
    await world.kv.delete((await world.stored("head"))[0].key);
    for (const instance of [warm, await world.open()]) {
      await failure("corrupt", () => instance.scan());
      await failure("corrupt", () => instance.table.write(undefined, rows(1, 5)));
    }
    assert.equal((await world.stored("entry")).length, 1);
  });
}

test("a commit missing from the middle of the feed is corrupt", async (world) => {
  const instance = await world.create(LOG);
  for (const id of range(3)) await instance.table.append(rows(1, id));
  await world.kv.delete((await world.stored("feed"))[1].key);
  await failure("corrupt", () => instance.changes());
});

test("upkeep of a bucket that has lost its manifests is corrupt", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(rows(3));
  await table.maintain();
  for (const { key } of await world.stored("manifest")) await world.kv.delete(key);
  await table.upsert(rows(3, 3));
  await failure("corrupt", () => table.maintain());
});

test("a failed flush loses nothing, and the next one does not skip past it", async (world) => {
  const { table, tap, counters } = await world.create(KEYED);
  await table.upsert(rows(10));
  await table.maintain();
  await table.upsert(rows(10, 10));
  tap.fail(writes("chunk"));
  await failure("unavailable", () => table.maintain());
  assert.equal(counters.flushes, 1);
  assert.deepEqual(await (await world.open()).scan(), rows(20));

  await table.upsert(rows(10, 20));
  await table.maintain();
  const cold = await world.open();
  const calls = await cold.tap.during(async () => assert.deepEqual(await cold.scan(), rows(30)));
  assert.deepEqual(calls.filter(reads("entry")), [], "the runs alone hold every row");
});

test("a row whose commit failed is never readable", async (world) => {
  const instance = await world.create(KEYED);
  const { table, tap } = instance;
  await table.upsert(rows(1));
  const held = tap.hold(writes("head"));
  const pending = table.upsert(rows(1, 0, "second"));
  await held.reached;
  assert.deepEqual(await instance.scan(), rows(1), "a row is not readable while its commit is under way");
  held.release();
  await pending;

  for (const text of ["small", noise(1_500_000)]) {
    tap.fail(writes("head"));
    await failure("unavailable", () => table.upsert([{ id: 0, text }, { id: 1, text: "lost" }]));
    assert.deepEqual(await instance.scan(), rows(1, 0, "second"));
  }
  await table.upsert(rows(1, 2));
  await table.maintain();
  for (const reader of [instance, await world.open()]) {
    assert.deepEqual(await reader.scan(), [...rows(1, 0, "second"), ...rows(1, 2)]);
    assert.deepEqual((await reader.changes()).map(({ offset }) => offset), [0, 1, 2]);
  }
});

test("a commit that lands and reports failure is acknowledged, once", async (world) => {
  const instance = await world.create(LOG, { local: false });
  instance.tap.fail(writes("head"), "after");
  assert.deepEqual(await instance.table.append(rows(2)), { rows: 2, changed: 2, duplicate: false });
  await instance.table.append(rows(1, 2));
  assert.deepEqual(await instance.scan(), rows(3));
});
