// Indexes beside other work on their table, in orders that the model test and the simulation have found.
import { assert } from "../support/assert.ts";
import { type Instance, KEYED, rows, test, World } from "./world.ts";

const INDEXED = { ...KEYED, indexes: { byText: ["text"] } };

const byText = ({ table }: Instance) => Array.fromAsync(table.scan({ orderBy: ["text"] }));

/** Gives `check` an instance on a new KV, into which the backup has been restored. */
async function inCopy(backup: ReadableStream<Uint8Array>, check: (copy: Instance) => Promise<void>): Promise<void> {
  using kv = await Deno.openKv(":memory:");
  const world = new World(kv);
  const copy = await world.open();
  await copy.db.restore(backup);
  await check(copy);
  await world.close();
}

test("a backup has the runs of an index", async (world) => {
  const { db, table } = await world.create(INDEXED);
  await table.upsert(rows(5));
  await table.maintain();
  await inCopy(db.backup(), async (copy) => assert.deepEqual(await byText(copy), rows(5)));
});

/** A backup that has fixed its moment, and copies the buckets only after `meanwhile`. */
async function backupAround({ db }: Instance, meanwhile: () => Promise<unknown>): Promise<ReadableStream<Uint8Array>> {
  const blocks = db.backup().values();
  const first = await blocks.next();
  await meanwhile();
  return ReadableStream.from([first.value, ...await Array.fromAsync(blocks)]);
}

test("a backup leaves out an index that was added after its moment", async (world) => {
  const source = await world.create({ ...KEYED, columns: { ...KEYED.columns, n: "int32?" } });
  await source.table.upsert(rows(5).map((row) => ({ ...row, n: -row.id })));
  await source.table.maintain();
  const backup = await backupAround(source, () => source.table.alter({ addIndexes: { byN: ["n"] } }));
  await inCopy(backup, async (copy) => {
    // It gets the id that the other had.
    await copy.table.alter({ addIndexes: INDEXED.indexes });
    assert.deepEqual((await byText(copy)).map(({ id }) => id), [0, 1, 2, 3, 4]);
  });
});

test("a backup keeps an index that was dropped after its moment", async (world) => {
  const source = await world.create(INDEXED);
  await source.table.upsert(rows(5));
  await source.table.maintain();
  const backup = await backupAround(source, () => source.table.alter({ dropIndexes: ["byText"] }));
  await inCopy(backup, async (copy) => assert.deepEqual(await byText(copy), rows(5)));
});
