import { assert, failure } from "../support/assert.ts";
import { range, scanned, world } from "./helpers.ts";
import { MemoryStore } from "./memory_store.ts";

const events = {
  name: "events",
  columns: { n: "int32", odd: "boolean" },
  partitionBy: ["odd"],
  buckets: 2,
  retention: "1h",
  lake: true,
};
const rows = (start, end) => range(start, end, (n) => ({ n, odd: n % 2 === 1 }));

async function assertCounts(table, hot, cold) {
  const stats = await table.statsWithCold();
  assert.deepEqual([stats.rows, stats.coldRows], [hot, cold]);
  const odd = stats.buckets.filter(({ partition }) => partition.values.odd);
  const counted = odd.reduce((sum, { rows, coldRows = 0 }) => sum + rows + coldRows, 0);
  assert.equal(counted, (await scanned(table, { where: { odd: true } })).length);
}

Deno.test("a log's hot and cold rows add up to those that a scan finds", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  await table.append(rows(0, 100));
  await assertCounts(table, 100, undefined);
  await w.age(table);
  await assertCounts(table, 0, 100);
  assert.equal("coldRows" in await table.stats(), false);

  // These are in the lake and in KV at once.
  await table.append(rows(100, 130));
  await table.maintain();
  await assertCounts(table, 30, 100);
  await table.erase({ n: { in: [3, 4, 5, 101] } });
  await assertCounts(table, 29, 97);
  await table.dropPartitions({ odd: false });
  await assertCounts(table, 14, 48);
  await table.alter({ lake: false });
  await assertCounts(table, 14, undefined);
});

Deno.test("a lake's file that is trimmed from KV in part is counted in part, with and without gaps", async () => {
  await using w = await world();
  const table = await w.db.createTable({ ...events, buckets: 1, partitionBy: [] });
  await table.append(rows(0, 100));
  w.clock.ahead += 2 * 3_600_000;
  await table.append(rows(100, 130));
  await table.maintain();
  await table.maintain();
  const counts = async () => {
    const { rows, coldRows } = await table.statsWithCold();
    return [rows, coldRows];
  };
  assert.deepEqual(await counts(), [30, 100]);
  await table.erase({ n: { in: [3, 4, 101] } });
  assert.deepEqual(await counts(), [29, 98]);
});

Deno.test("only the count of cold rows needs the lake", async () => {
  await using w = await world();
  const table = await w.db.createTable(events);
  await table.append(rows(0, 10));
  await w.age(table);
  const cutOff = (await w.instance(new MemoryStore())).table("events");
  assert.equal((await cutOff.stats()).rows, 0);
  await failure("corrupt", () => cutOff.statsWithCold());
});
