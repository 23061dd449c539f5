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
