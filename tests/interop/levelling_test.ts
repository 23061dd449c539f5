// Storage levels off at sizes and lengths that take too long for the quick tests.
import { range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { backlogOf, distantTest, levelsOff, PAIRS } from "../upkeep/distant.ts";

distantTest("256 busy buckets stay level for an hour, 10 ms from KV", (distant) => levelsOff(distant, 256, 60, 10_000));

distantTest(
  "2,048 busy buckets level off on 10 s of upkeep a minute, 10 ms from KV",
  (distant) => levelsOff(distant, 2048, 12, 10_000),
);

distantTest(
  "with time for only some of the buckets each minute, upkeep stays a few minutes behind",
  async (distant) => {
    const db = await distant.open();
    const table = await db.createTable({ name: "t", ...PAIRS, buckets: 500, retention: "1m" });
    const keys = await distant.minutes(db, 30, 800, (v) => table.upsert(range(1500).map((k) => ({ k, v }))));
    const { tables, seconds } = await backlogOf(db);
    assert(tables === 1 && seconds < 300, `the backlog is ${tables} tables and ${seconds} s`);
    assert(Math.max(...keys) < 30 * 500, `KV had these numbers of keys: ${keys.join(" ")}`);
  },
);
