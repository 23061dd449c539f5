// A bucket that takes too much of the memory for buffers is flushed.
import { openWith } from "../../actors/api/open.ts";
import { KEYED, rows, until } from "../engine/world.ts";
import { assert } from "../support/assert.ts";

Deno.test("a bucket whose write evicts it is flushed all the same", async () => {
  await using db = await openWith({ kv: ":memory:" }, { tuning: { bucketsBytes: 100_000 } });
  const table = await db.createTable({ name: "t", ...KEYED });
  const { counters } = db.engine.context;
  await table.upsert(rows(2000));
  await until(() => counters.flushes > 0);
  assert(counters.evictions > 0);
});
