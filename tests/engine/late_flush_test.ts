import { assert } from "../support/assert.ts";
import { writes } from "./tap.ts";
import { HOUR, KEYED, rows, test } from "./world.ts";

const REMOVALS = {
  "dropped table": ({ db }) => db.dropTable("t"),
  "dropped partition": ({ table }) => table.dropPartitions({ id_bucket_1: 0 }),
};

for (const [what, remove] of Object.entries(REMOVALS)) {
  test(`a first flush that comes after its ${what} was swept leaves nothing`, async (world) => {
    const late = await world.create({ ...KEYED, partitionBy: ["bucket(1, id)"] });
    await late.table.upsert(rows(3));
    const held = late.tap.hold(writes("manifest"));
    world.host.advance(HOUR);
    const flushing = late.table.maintain().catch((error) => assert.equal(error.code, "not_found"));
    await held.reached;
    const other = await world.open();
    await remove(other);
    await world.age(other);
    const chunks = await world.stored("chunk");
    held.release();
    await flushing;
    assert.deepEqual([await world.stored("manifest"), await world.stored("chunk")], [[], chunks]);
  });
}
