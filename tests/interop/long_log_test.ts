// A narrow range of times reads a twentieth at most of a log of a million rows, however that was written.
import { backUp } from "../backup/support.ts";
import { appendInCalls, checkPruned, TIMED_LOG, timedRows } from "../engine/timed_log.ts";
import { type Instance, range, test } from "../engine/world.ts";

const ROWS = 1_000_000;

const WRITERS: Record<string, (writer: Instance) => Promise<unknown>> = {
  "calls of 1,000": (writer) => appendInCalls(writer, ROWS, 1000),
  "calls of 100,000": (writer) => appendInCalls(writer, ROWS, 100_000),
  "one call": (writer) => appendInCalls(writer, ROWS, ROWS),
  "an import": ({ table }) => table.import(timedRows(ROWS)),
  "64 callers of one row each": async ({ table }) => {
    for (const turn of range(ROWS / 64)) await Promise.all(timedRows(64, turn * 64).map((row) => table.append(row)));
  },
};

const SPREADS = {
  "one bucket": {},
  "8 buckets": { buckets: 8 },
  "8 buckets by key": { buckets: 8, bucketKey: ["id"] },
};

for (const [how, write] of Object.entries(WRITERS)) {
  for (const [spread, buckets] of Object.entries(SPREADS)) {
    // A million rows in commits of eight take minutes.
    if (how.includes("one row") && "bucketKey" in buckets) continue;
    test(`a narrow range of a million rows, from ${how} into ${spread}`, async (world) => {
      const writer = await world.create({ ...TIMED_LOG, ...buckets }, { local: false });
      await write(writer);
      const shares = [await checkPruned(world, ROWS)];
      await writer.db.maintain();
      shares.push(await checkPruned(world, ROWS));
      const backup = await backUp(writer.db);
      await writer.db.dropTable("t");
      await writer.db.restore(backup);
      shares.push(await checkPruned(world, ROWS));
      console.log(`as written, after upkeep, restored: ${shares.map((share) => `${(100 * share).toFixed(1)}%`)}`);
    });
  }
}
