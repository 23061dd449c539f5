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
  return (db) => db.atomic().upsert("a", rows).upsert("b", rows).commit();
}

/** Drops those tables, and sweeps until their key spaces are no longer watched. */
async function sweepAfter(data: MemoryKv, names: string[]): Promise<void> {
  for (const days of [1, 2]) {
    await using db = await openOn(data, direct, { ...systemHost, now: () => Date.now() + days * DAY_MS });
    for (const name of names.splice(0)) await db.dropTable(name);
    await db.maintain();
  }
}

const keysIn = (data: MemoryKv) =>
  data.all().map(({ key }) => key).filter((key) => !["catalog", "due"].includes(key[1]));

Deno.test("a wide commit leaves nothing in a table that was dropped and swept before it", async () => {
  const data = new MemoryKv(10);
  await using stale = await openOn(data);
  const commit = await createWide(stale);
  await commit(stale);
  await sweepAfter(data, ["a"]);
  await failure("not_found", () => commit(stale));
  await sweepAfter(data, ["b"]);
  assert.deepEqual(keysIn(data), []);
});

Deno.test("a hold goes with its tables, though its instance and the one that dropped them have died", async () => {
  const data = new MemoryKv(10);
  let isCutOff = false;
  const link: Link = (kind, call) => isCutOff ? Promise.reject(new Error("KV is down")) : direct(kind, call);
  /** Its instance makes no call after the first commit that writes or deletes such a key. */
  const diesAfter = (kind: string): Link => (type, call, atomic) =>
    link(type, call).finally(() => isCutOff ||= atomic?.mutations.some(({ key }) => key[1] === kind) ?? false);
  await using holder = await openOn(data, diesAfter("hold"));
  const commit = await createWide(holder);
  await failure("unavailable", () => commit(holder));
  for (const name of ["a", "b"]) {
    isCutOff = false;
    await using dropper = await openOn(data, diesAfter("orphan"));
    await failure("unavailable", () => dropper.dropTable(name));
  }
  assert.ok(keysIn(data).some(isHold));
  await sweepAfter(data, []);
  assert.deepEqual(keysIn(data), []);
});
