// What a log's expired partitions leave in KV.
import { HOUR, range, test } from "../engine/world.ts";
import { assert } from "../support/assert.ts";

const EXPIRING = { columns: { at: "timestamp" }, partitionBy: ["hour(at)"], ttl: { column: "at", after: "1h" } };

// An idempotency key holds a generation for a day, so it is swept before its reset is or after, by the retention.
for (const [retention, isMarked] of [["1s", false], ["1s", true], ["2d", true]] as const) {
  test(`an expiring log levels off with a retention of ${retention}${isMarked ? " and marks" : ""}`, async (world) => {
    const { db, table } = await world.create({ ...EXPIRING, retention });
    for (const round of range(16)) {
      await table.append({ at: world.host.now() }, { idempotencyKey: isMarked ? `${round}` : undefined });
      await db.maintain();
      // It passes over the entries that are swept.
      await Array.fromAsync(table.changes({ from: "earliest" }));
      world.host.advance(12 * HOUR);
    }
    const { length } = await world.stored("gone");
    assert(length <= 4, `${length} swept generations are still recorded`);
  });
}
