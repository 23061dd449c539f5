// Many readers at once take turns or smaller steps, so that what they hold together is bounded.
import { assert } from "../support/assert.ts";
import { reads } from "./tap.ts";
import { KEYED, LOG, noise, range, test, until } from "./world.ts";

const large = (count: number) => range(count).map((id) => ({ id, text: noise(1000) }));

test("scans that run at once read less far ahead, and one that is alone again reads as far as before", async (world) => {
  const { table } = await world.create({ ...KEYED, buckets: 8 });
  await table.upsert(large(1000));
  await table.maintain();
  const reader = await world.open({ cacheBytes: 1 });
  const largestRead = async (scans: number) => {
    const calls = await reader.tap.during(async () => {
      for (const rows of await Promise.all(range(scans).map(() => reader.scan()))) assert.equal(rows.length, 1000);
    });
    return Math.max(...calls.filter(reads("chunk")).map(({ keys }) => keys.length));
  };
  assert.equal(await largestRead(1), 10);
  assert(await largestRead(32) <= 4);
  assert.equal(await largestRead(1), 10);
});

test("large pages of changes are built a few at a time, and a small one does not wait for them", async (world) => {
  const writer = await world.create(LOG);
  await writer.table.append(large(3000));
  const { cursor } = await writer.table.readChanges({ from: "latest" });
  await writer.table.append({ id: -1, text: "" });
  const { table, tap } = await world.open();
  let started = 0;
  const holds = range(8).map(() => tap.hold((call) => reads("entry")(call) && call.keys[0].at(-1) === 0));
  for (const { reached } of holds) reached.then(() => started++);
  const pages = range(8).map(() => table.readChanges({ from: "earliest", limit: 3000 }));
  await until(() => started > 0);
  assert.equal((await table.readChanges({ from: cursor })).segments.length, 1);
  assert(started <= 4, `${started} were built at once`);
  for (const { release } of holds) release();
  for (const { segments } of await Promise.all(pages)) {
    assert.equal(segments.reduce((sum, { length }) => sum + length, 0), 3000);
  }
});
