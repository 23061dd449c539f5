import { assert } from "../support/assert.ts";
import { writes } from "./tap.ts";
import { KEYED, rows, test } from "./world.ts";

test("a first flush that lands after its dropped table was swept is swept too", async (world) => {
  const late = await world.create(KEYED);
  await late.table.upsert(rows(3));
  const bucket = await late.bucket();
  const held = late.tap.hold(writes("manifest"));
  const flushing = bucket.actor.flush(true);
  await held.reached;
  const other = await world.open();
  await other.db.dropTable("t");
  await world.age(other);
  held.release();
  await flushing;
  assert.notDeepEqual(await world.stored("manifest"), []);
  await world.age(other);
  assert.deepEqual(await world.stored("manifest"), []);
});
