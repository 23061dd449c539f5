// What a conditional write says of its rows, where the call is packed, rerouted or long past.
import { assert, failure } from "../support/assert.ts";
import { appends, COUNTERS, everywhere } from "./atomic_support.ts";
import { noise, range, test } from "./world.ts";

const ODD = range(500).filter((id) => id % 2 === 1);
const byParity = () => range(500).map((id) => ({ id, n: id % 2 }));
const IF_EVEN = { if: { n: 0 }, returning: true, idempotencyKey: "k" };
const AFTER = range(500).map((id) => ({ id, n: id % 2 === 0 ? 5 : 1, text: null }));

test("a packed call has the outcome and the fingerprint of a small one, across its slices", async (world) => {
  const packing = await world.create({ ...COUNTERS, buckets: 2 }, { sliceBytes: 10_000 });
  await packing.table.upsert(byParity());
  // Each even key passes once, and is refused in a later slice.
  const rows = [...everywhere(5), ...everywhere(5)];
  const first = await packing.table.patch(rows, IF_EVEN);
  const outcome = { rows: 1000, unchanged: [...ODD, ...range(500, 500)], returned: [...AFTER, ...AFTER] };
  assert.deepEqual(first, { ...outcome, changed: 250, duplicate: false });
  await packing.table.delete(everywhere());
  for (const { table } of [packing, await world.open()]) {
    assert.deepEqual(await table.patch(rows, IF_EVEN), { ...outcome, changed: 0, duplicate: true });
  }
  await failure("too_large", () => packing.table.patch([...rows, rows[0]], { returning: true }));
});

test("a call that a rescale cuts in two has one outcome, and so has its repeat", async (world) => {
  const [instance, other] = [await world.create({ ...COUNTERS, buckets: 4 }, { local: false }), await world.open()];
  await instance.table.upsert(byParity());
  const held = instance.tap.hold(appends);
  const call = instance.table.patch(everywhere(5), IF_EVEN);
  await held.reached;
  await other.table.rescale({ buckets: 3 });
  held.release();
  const outcome = { rows: 500, unchanged: ODD, returned: AFTER };
  assert.deepEqual(await call, { ...outcome, changed: 250, duplicate: false });
  await other.table.rescale({ buckets: 2 });
  await other.table.delete(everywhere());
  assert.deepEqual(await other.table.patch(everywhere(5), IF_EVEN), { ...outcome, changed: 0, duplicate: true });
});

test("rows whose condition's column is dropped in mid-call are not written without it", async (world) => {
  const [instance, other] = [await world.create({ ...COUNTERS, buckets: 2 }, { local: false }), await world.open()];
  await instance.table.upsert(everywhere());
  const held = instance.tap.hold(appends);
  const call = instance.table.patch(everywhere(), { if: { text: { isNull: true } } });
  await held.reached;
  await other.table.alter({ dropColumns: ["text"] });
  held.release();
  assert.match((await failure("unavailable", () => call)).message, /"text": it has been dropped/);
  const written = (await other.scan({ n: 2 })).length;
  assert(written > 0 && written < 500);
});

test("a repeat gets its large rows from runs, in the present schema, until the mark expires", async (world) => {
  const instance = await world.create(COUNTERS);
  const text = noise(300_000);
  await instance.table.upsert(range(3).map((id) => ({ id, n: 1, text })));
  const send = ({ table }) => table.patch(everywhere(1, 3), { returning: true, idempotencyKey: "k" });
  await send(instance);
  const stale = await world.open();
  await stale.table.describe();
  await instance.table.alter({ renameColumns: { text: "words" }, addColumns: { more: "int32?" } });
  await instance.table.delete(everywhere(1, 3));
  await (await instance.bucket()).actor.flush(true);
  assert.deepEqual((await send(stale)).returned, range(3).map((id) => ({ id, n: 2, words: text, more: null })));
  await world.age(instance);
  assert(await world.storedBytes() < 20_000);
});
