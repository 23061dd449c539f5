// Rare interleavings of atomic commits, set up by hand.
import { openWith } from "../../../actors/api/open.ts";
import { systemHost } from "../../../storage/host.ts";
import { range } from "../../engine/world.ts";
import { assert, failure } from "../../support/assert.ts";
import { isHold } from "../holds.ts";
import { kvOver, type Link, MemoryKv } from "../memory_kv.ts";
import { DAY_MS } from "../sent.ts";

const direct: Link = (_, call) => Promise.resolve().then(call);

function openOn(data: MemoryKv, link = direct, host = systemHost) {
  return openWith({ kv: kvOver(data, link), upkeep: false, graceMs: 0 }, { local: false, host });
}

const keyed = (name: string) => ({ name, columns: { id: "int32" }, primaryKey: ["id"] });

Deno.test("a commit that names a new column is not refused by an instance that cannot refresh", async () => {
  const data = new MemoryKv(10);
  let isDown = false;
  await using stale = await openOn(
    data,
    (kind, call) => isDown ? Promise.reject(new Error("KV is down")) : direct(kind, call),
  );
  await using other = await openOn(data);
  await stale.createTable(keyed("t"));
  await other.table("t").alter({ addColumns: { note: "string?" } });
  const commit = stale.atomic().upsert("t", { id: 1, note: "new" });
  isDown = true;
  await failure("unavailable", () => commit.commit());
  isDown = false;
  assert.ok((await commit.commit()).ok);
});

/** Two tables of eight buckets, so that a commit to all their rows takes a hold. */
async function createWide(db) {
  for (const name of ["a", "b"]) await db.createTable({ ...keyed(name), partitionBy: ["id"] });
  const rows = range(8).map((id) => ({ id }));
  return () => db.atomic().upsert("a", rows).upsert("b", rows).commit();
}

/** Drops those tables, and sweeps until their key spaces are no longer watched. */
async function sweepAfter(data: MemoryKv, names: string[], firstDay = 1): Promise<void> {
  for (const days of [firstDay, firstDay + 1]) {
    await using db = await openOn(data, direct, { ...systemHost, now: () => Date.now() + days * DAY_MS });
    for (const name of names.splice(0)) await db.dropTable(name);
    await db.maintain();
  }
}

const keysIn = (data: MemoryKv) =>
  data.all().map(({ key }) => key).filter((key) => !["catalog", "due"].includes(key[1]));

/** Once it `isArmed`, its instance reaches KV no more after the first commit that has a key of that kind. */
function dyingAfter(kind: string, isArmed = () => true): Link {
  let isDead = false;
  return (type, call, atomic) => {
    if (isDead) return Promise.reject(new Error("KV is down"));
    isDead = isArmed() && (atomic?.mutations.some(({ key }) => key[1] === kind) ?? false);
    return direct(type, call);
  };
}

Deno.test("upkeep ends the hold of a dead instance, one of whose tables had been dropped and swept before", async () => {
  const data = new MemoryKv(10);
  let isStale = false;
  await using stale = await openOn(data, dyingAfter("hold", () => isStale));
  const commit = await createWide(stale);
  await commit();
  await sweepAfter(data, ["a"]);
  isStale = true;
  await failure("unavailable", commit);
  assert.ok(keysIn(data).some(isHold));
  await sweepAfter(data, [], 3);
  assert.deepEqual(keysIn(data).filter(isHold), []);
});

Deno.test("a hold goes with its tables, though its instance and the one that dropped them have died", async () => {
  const data = new MemoryKv(10);
  await using holder = await openOn(data, dyingAfter("hold"));
  await failure("unavailable", await createWide(holder));
  for (const name of ["a", "b"]) {
    await using dropper = await openOn(data, dyingAfter("orphan"));
    await failure("unavailable", () => dropper.dropTable(name));
  }
  assert.ok(keysIn(data).some(isHold));
  await sweepAfter(data, []);
  assert.deepEqual(keysIn(data), []);
});
