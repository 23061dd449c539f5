// The manifest chain: its hint, its probes and its epochs.
import { Counters } from "../../actors/context.ts";
import { WalShard } from "../../actors/wal/wal_shard.ts";
import { Blobs } from "../../storage/kv/blobs.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import { assert, failure } from "../support/assert.ts";
import { reads, writes } from "./tap.ts";
import { KEYED, MINUTE, range, rows, test, type World } from "./world.ts";

const KEYS = new TableKeys("space");
const SHARD = { generation: "g", bucket: 0 };

const always = () => true;

async function openChain(world: World) {
  const { db, tap } = await world.open();
  const context = { ...db.engine.context, counters: new Counters() };
  const partition = { key: "", label: "[]" };
  const address = { tableName: "t", keyed: true, blobs: new Blobs(context.store, KEYS), partition, shard: SHARD };
  return { chain: new WalShard(context, address), tap, counters: context.counters };
}

/** Publishes until the chain has that many versions. */
async function grow(chain: WalShard, versions: number): Promise<void> {
  const claimed = (await chain.claim(true, always))!;
  while (chain.manifest.version < versions) await chain.publish(claimed, ({ flushed }) => ({ flushed: flushed + 1 }));
}

async function prune(world: World, below: number): Promise<void> {
  for (const version of range(below)) await world.kv.delete(KEYS.manifest(SHARD, version));
}

test("hint lags of 0, 1, 2, 10, 100 and 126 cost 2, 2, 6, 14, 126 and 190 probes, at most 64 a round", async (world) => {
  await grow((await openChain(world)).chain, 130);
  for (const [lag, probes] of [[0, 2], [1, 2], [2, 6], [10, 14], [100, 126], [126, 190]]) {
    await world.kv.set(KEYS.hint(SHARD), encodeRecord(130 - lag));
    const { chain, tap, counters } = await openChain(world);
    const calls = await tap.during(async () => assert.equal((await chain.newestManifest()).version, 130));
    // Each round also reads its base.
    const rounds = [...Map.groupBy(calls.filter(reads("manifest")), ({ wave }) => wave).values()]
      .map((round) => round.flatMap(({ keys }) => keys).length - 1);
    assert.deepEqual(rounds, [2, 4, 8, 16, 32, 64, 64].slice(0, rounds.length), `lag ${lag}`);
    assert.deepEqual([rounds.reduce((sum, count) => sum + count), counters.manifestProbes], [probes, probes]);
  }
});

test("a hint at any version, or missing, ahead, pruned or damaged, still finds the newest", async (world) => {
  await grow((await openChain(world)).chain, 70);
  await prune(world, 5);
  const hints = [...range(73), 1e9, -1, 1.5, "text"].map(encodeRecord);
  for (const hint of [...hints, new Uint8Array(3), undefined]) {
    await (hint ? world.kv.set(KEYS.hint(SHARD), hint) : world.kv.delete(KEYS.hint(SHARD)));
    assert.equal((await (await openChain(world)).chain.newestManifest()).version, 70);
  }
});

test("a warm writer probes for nothing", async (world) => {
  const { table, tap, counters } = await world.create(KEYED, { flushEntries: 1 });
  for (const row of rows(10)) await table.upsert(row);
  const before = { ...counters };
  const calls = await tap.during(async () => {
    for (const row of rows(40)) await table.upsert(row);
  });
  assert.equal(counters.flushes - before.flushes, 10);
  assert.deepEqual(calls.filter((call) => reads("manifest")(call) || reads("hint")(call)), []);
});

test("a fenced epoch publishes nothing, even into a slot that pruning has emptied", async (world) => {
  for (const pruned of [false, true]) {
    const [old, next] = [(await openChain(world)).chain, (await openChain(world)).chain];
    const claimed = (await old.claim(true, always))!;
    await grow(next, old.manifest.version + 4);
    assert.equal(next.manifest.epoch, claimed.epoch + 1);
    if (pruned) await prune(world, next.manifest.version);
    const before = await world.stored();
    const also = { sets: [[KEYS.chunk("run", 0), new Uint8Array(1)] as const] };
    assert.equal(await old.publish(claimed, () => ({ flushed: 1000 }), also), "fenced");
    assert.deepEqual(await world.stored(), before);
  }
});

test("a holder that published lately is left alone, and a refused claim leaves nothing behind", async (world) => {
  const [holder, other] = [await openChain(world), await openChain(world)];
  await grow(holder.chain, 2);
  const before = await world.stored();
  assert.equal(await other.chain.claim(false, always), undefined);
  other.tap.fail(writes("manifest"));
  await failure("unavailable", () => other.chain.claim(true, always));
  assert.deepEqual(await world.stored(), before);
  assert.equal(await holder.chain.publish(holder.chain.manifest, () => ({ flushed: 5 })), "published");
  world.host.advance(MINUTE);
  assert.equal((await other.chain.claim(false, always))?.epoch, 2);
});

test("a manifest that lands and reports failure is published once", async (world) => {
  const { chain, tap } = await openChain(world);
  await grow(chain, 1);
  tap.fail(writes("manifest"), "after");
  assert.equal(await chain.publish(chain.manifest, ({ flushed }) => ({ flushed: flushed + 1 })), "published");
  assert.deepEqual([chain.manifest.version, chain.manifest.flushed], [2, 1]);
});

test("refused calls leave no manifest, epoch or anything else behind", async (world) => {
  const { db, table } = await world.open();
  await failure("not_found", () => table.upsert(rows(1)));
  await failure("not_found", () => table.maintain());
  await failure("invalid", () => db.define({ name: "t", ...KEYED, bucketKey: ["text"] }));
  assert.deepEqual(await world.stored(), []);

  await db.define({ name: "t", ...KEYED });
  // Upkeep moves the new table's alarm.
  const storedButSchedule = async () => (await world.stored()).filter(({ key }) => key[1] !== "due");
  const before = await storedButSchedule();
  await failure("conflict", () => db.define({ name: "t", ...KEYED, buckets: 2 }));
  await failure("invalid", () => table.append(rows(1)));
  await failure("invalid", () => table.patch({ id: 1 }));
  await table.get({ id: 1 });
  await table.maintain();
  assert.deepEqual(await storedButSchedule(), before);
});

test("a flush that is overtaken by another instance's does not bring old rows back", async (world) => {
  const slow = await world.create(KEYED);
  await slow.table.upsert(rows(5, 0, "old"));
  const held = slow.tap.hold(writes("chunk"));
  const maintaining = slow.table.maintain();
  await held.reached;
  const fast = await world.open();
  await fast.table.upsert(rows(5, 0, "new"));
  await fast.table.maintain();
  held.release();
  await maintaining;
  assert.equal(slow.counters.flushes, 0);
  for (const reader of [slow, await world.open()]) assert.deepEqual(await reader.scan(), rows(5, 0, "new"));
});
