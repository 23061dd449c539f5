// The feature gate, as this code keeps it. tests/interop/release_test.ts tries it on release 0.1 itself.
import { BackupReader, BackupWriter } from "../../actors/backup/format.ts";
import { connect, createHandler } from "../../mod.ts";
import { keys } from "../../storage/kv/keys.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import { backUp } from "../backup/support.ts";
import { DAY, noise, test, World } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";
import { callsOn, decodeStored, PLAIN, ROW, storedOf, storedRecord } from "./gate.ts";

const GATED = { ...PLAIN, updateBefore: "ignore" };
const EVENTS = { name: "events", columns: { id: "int32" }, retention: "1d" };
const TOTALS = {
  name: "totals",
  columns: { id: "int32", n: "int32" },
  primaryKey: ["id"],
  merge: { engine: "aggregate", functions: { n: "sum" } },
};

async function gateOf(kv: Deno.Kv, name = "t") {
  const { version, record } = await storedRecord(kv, name);
  return [version, record.features];
}

/** Sets the gate as a later release would. Returns what lifts it. */
async function useTeleport(kv: Deno.Kv, name: string) {
  const { record } = await storedRecord(kv, name);
  await kv.set(keys.table(name), encodeRecord({ ...record, features: ["updateBefore", "teleport"] }).with(0, 2));
  return () => kv.set(keys.table(name), encodeRecord(record));
}

async function refusesTeleport(table: string, call: () => unknown, what?: string) {
  const { message, details } = await failure("unsupported_format", call).catch((cause) => {
    throw new Error(`${what} was not refused rightly`, { cause });
  });
  assert.match(message, new RegExp(`table "${table}": it uses "teleport", which .* not know\\. Upgrade Freshet\\.$`));
  assert.deepEqual(details, { table, features: ["teleport"] });
}

test("a table that uses no new feature has the record and the backup of release 0.1", async (world) => {
  const { db } = await world.create({ ...PLAIN, updateBefore: "delete" });
  const { version, record } = await storedRecord(world.kv, "t");
  assert.deepEqual([version, Object.keys(record)], [1, ["id", "space", "era", "layout", "metadata"]]);
  assert.equal((await backUp(db))[15], 1);
});

Deno.test("the gate is set at creation, and every rewrite of the record keeps it", async () => {
  const site = new Site();
  await using db = await site.open();
  const table = await db.createTable({ ...GATED, merge: { engine: "first_row" } });
  await table.upsert(ROW);
  await table.alter({ addColumns: { extra: "string?" } });
  await table.rescale({ buckets: 3 });
  await table.load([{ ...ROW, id: 2 }]);
  await table.dropPartitions({ region: "eu" });
  await db.define({ ...TOTALS, rollup: { from: "t", select: { id: "id", n: 1 } } });
  await db.dropTable("totals");
  const gates = site.data.journal.flatMap(({ mutations }) => mutations)
    .filter(({ key }) => key[1] === "table" && key[2] === "t")
    .map(({ value }) => decodeStored(value))
    .map(({ version, record }) => [version, record.features]);
  assert(gates.length > 12, "each layout change seals, flips and finishes");
  assert.deepEqual(gates, gates.map(() => [2, ["updateBefore"]]));
});

test("alter sets the gate, and lifts it again", async (world) => {
  const { table } = await world.create(PLAIN);
  await table.alter({ updateBefore: "ignore" });
  assert.deepEqual(await gateOf(world.kv), [2, ["updateBefore"]]);
  await table.alter({ updateBefore: "delete" });
  assert.deepEqual(await gateOf(world.kv), [1, undefined]);
});

test("a restore gates the tables that were gated, and no others", async (world) => {
  const { db, table } = await world.create(GATED);
  await db.define(EVENTS);
  await table.upsert(ROW);
  const backup = await backUp(db);
  assert.equal(backup[15], 2);
  using kv = await Deno.openKv(":memory:");
  const copy = await new World(kv).open();
  await copy.db.restore(backup);
  assert.deepEqual([await gateOf(kv), await gateOf(kv, "events")], [[2, ["updateBefore"]], [1, undefined]]);
  assert.deepEqual(await copy.scan(), [ROW]);
  await copy.db.close();
});

test("a backup with a feature that this code lacks is refused whole", async (world) => {
  const { db } = await world.create(GATED);
  await db.define(EVENTS);
  const pieces = [await backUp(db)];
  const reader = new BackupReader(() => Promise.resolve(pieces.pop()));
  const writer = new BackupWriter();
  const listed = await reader.start();
  const parts = [writer.start(listed.map((one) => one.features ? { ...one, features: ["teleport"] } : one))];
  for await (const puts of reader.puts()) parts.push(writer.puts(puts));
  parts.push(writer.end());

  using kv = await Deno.openKv(":memory:");
  const empty = new World(kv);
  const copy = await empty.open();
  await refusesTeleport("t", () => copy.db.restore(ReadableStream.from(parts)));
  assert.deepEqual(await empty.stored(), []);
  await empty.close();
});

test("an unknown feature refuses every call, warm or cold, and nothing of the table changes", async (world) => {
  const first = await world.create({ ...PLAIN, merge: { engine: "first_row" } });
  await first.table.upsert(ROW);
  const calls = {
    ...callsOn(PLAIN),
    rollup: (db) => db.createTable({ ...TOTALS, rollup: { from: "t", select: { id: "id", n: 1 } } }),
  };
  const instances = [];
  for (const name of Object.keys(calls)) {
    const warm = await world.open();
    await warm.table.upsert(ROW);
    await warm.table.get(ROW);
    instances.push([name, warm], [name, await world.open()]);
  }
  const lift = await useTeleport(world.kv, "t");
  const versions = async () => (await world.stored()).map(({ key, versionstamp }) => ({ key, versionstamp }));
  const before = await versions();
  world.host.advance(30 * DAY);
  for (const [name, { db }] of instances) await refusesTeleport("t", () => calls[name](db), name);
  // It would be staged ahead of its commit, if the instance still trusted what it had cached.
  const [, refusedOnce] = instances.find(([name]) => name === "describe");
  await refusesTeleport("t", () => refusedOnce.table.upsert({ ...ROW, id: 9, text: noise(3_000_000) }));
  assert.deepEqual(await versions(), before);

  await lift();
  for (const [, instance] of instances) assert.deepEqual(await instance.scan(), [ROW]);
});

test("the refusal reaches a client, and a follower that is waiting", async (world) => {
  const { db, table } = await world.create(PLAIN);
  const pages = table.changes({ follow: true });
  await pages.next();
  await useTeleport(world.kv, "t");
  await refusesTeleport("t", () => pages.next());
  const fetch = createHandler(db, { public: true });
  await using client = connect("http://localhost", { fetch });
  await refusesTeleport("t", () => client.table("t").upsert(ROW));
  assert.deepEqual(await client.listTables(), ["t"]);
  assert.equal((await fetch(new Request("http://localhost/iceberg/v1/namespaces/default/tables"))).status, 200);
});

test("beside a refused table, the others are written, rolled up, trimmed and swept", async (world) => {
  const { db, table } = await world.create(PLAIN);
  await table.upsert(ROW);
  const events = await db.createTable(EVENTS);
  const totals = await db.createTable({ ...TOTALS, rollup: { from: "events", select: { id: "id", n: 1 } } });
  await db.createTable({ ...EVENTS, name: "dropped" });
  const { space } = (await storedRecord(world.kv, "dropped")).record;
  await useTeleport(world.kv, "t");
  const before = await storedOf(world.kv, "t");

  await events.append([{ id: 1 }, { id: 1 }]);
  await db.dropTable("dropped");
  for (let round = 0; round < 3; round++) {
    await refusesTeleport("t", () => db.maintain());
    world.host.advance(8 * DAY);
  }
  assert.deepEqual([await scan(totals), await scan(events)], [[{ id: 1, n: 2 }], []]);
  assert.deepEqual((await world.stored()).filter(({ key }) => key.includes(space)), []);
  assert.deepEqual(await storedOf(world.kv, "t"), before);
});

test("a refused rollup misses nothing: its source takes writes, and keeps them past retention", async (world) => {
  const { db, counters } = await world.open({ onError() {} });
  const events = await db.createTable(EVENTS);
  const totals = await db.createTable({ ...TOTALS, rollup: { from: "events", select: { id: "id", n: 1 } } });
  await db.maintain();
  const lift = await useTeleport(world.kv, "totals");
  const before = await storedOf(world.kv, "totals");
  await events.append([{ id: 1 }, { id: 1 }], { idempotencyKey: "once" });
  for (let round = 0; round < 3; round++) {
    world.host.advance(8 * DAY);
    await refusesTeleport("totals", () => events.maintain());
  }
  assert(counters.flushes > 0);
  assert.deepEqual(await storedOf(world.kv, "totals"), before);
  await lift();
  await totals.maintain();
  assert.deepEqual(await scan(totals), [{ id: 1, n: 2 }]);
});

test("a rollup of a refused table stands still, and can be read", async (world) => {
  const { db } = await world.open({ onError() {} });
  const events = await db.createTable(EVENTS);
  const totals = await db.createTable({ ...TOTALS, rollup: { from: "events", select: { id: "id", n: 1 } } });
  await events.append({ id: 1 });
  await db.maintain();
  await events.append({ id: 1 });
  const lift = await useTeleport(world.kv, "events");
  const before = await storedOf(world.kv, "events");
  await refusesTeleport("events", () => totals.maintain());
  await refusesTeleport("events", () => db.dropTable("totals"));
  assert.deepEqual([await scan(totals), await storedOf(world.kv, "events")], [[{ id: 1, n: 1 }], before]);
  await lift();
  await totals.maintain();
  assert.deepEqual(await scan(totals), [{ id: 1, n: 2 }]);
});

test("updateBefore is read from its ungated form too", async (world) => {
  const { db } = await world.create(GATED);
  const { metadata } = await db.engine.router.table("t").actor.refresh();
  const { updateBefore: _, ...others } = metadata.toJSON();
  const ungated = { ...others, deletes: "reject", ignoringUpdateBefore: { deletes: "allow" } };
  assert.deepEqual(TableMetadata.fromJSON(ungated).toJSON(), metadata.toJSON());
});
