// The engine's assertions, each met by a caller or a stored value that breaks its invariant.
import { Tablet } from "../../actors/tablet/tablet.ts";
import { decodeEntry, encodeEntry, NO_PAIRS } from "../../actors/wal/entry.ts";
import { decodeHead, encodeHead } from "../../actors/wal/head.ts";
import { EMPTY_MANIFEST } from "../../actors/wal/manifest.ts";
import { WalShard } from "../../actors/wal/wal_shard.ts";
import { assert } from "../support/assert.ts";
import { KEYED, LOG, rows, test } from "./world.ts";

const isBug = (what: RegExp) => ({ code: "internal", message: what });

test("a log whose offsets have a gap is not read as if it had none", async (world) => {
  const { table } = await world.create(LOG);
  for (const row of rows(3)) await table.append(row);
  const { key, value } = (await world.stored("entry"))[1];
  const { extent, body } = decodeEntry(value);
  await world.kv.set(key, encodeEntry({ ...extent, firstOffset: 2 }, body));
  await assert.rejects((await world.open()).scan(), isBug(/offsets have a gap/));
});

test("a head that moves back is not believed", async (world) => {
  const { table } = await world.create(KEYED);
  await table.upsert(rows(3));
  const [{ key, value }] = await world.stored("head");
  await world.kv.set(key, encodeHead({ ...decodeHead(value), offset: 2 }));
  await assert.rejects(table.get({ id: 0 }), isBug(/head has moved back/));
});

test("a tablet takes no commit that does not follow what it has", async (world) => {
  const instance = await world.create(KEYED);
  const tablet = new Tablet(instance.db.engine.context, await instance.bucket(), () => Promise.resolve(EMPTY_MANIFEST));
  const effect = (position: number) => ({ position, rows: NO_PAIRS, marks: NO_PAIRS });
  tablet.apply(0, effect(1));
  assert.throws(() => tablet.apply(2, effect(3)), isBug(/skip log entries/));
});

test("a manifest moves only forwards, and trims only what is flushed", async (world) => {
  const instance = await world.create(KEYED);
  const wal = new WalShard(instance.db.engine.context, await instance.bucket());
  const claimed = (await wal.claim(true, () => true))!;
  const logStart = (position: number) => ({ logStart: { position, offset: 0, bytes: 0 } });
  await wal.publish(claimed, () => ({ flushed: 5, ...logStart(3) }));
  await assert.rejects(wal.publish(claimed, () => ({ flushed: 4 })), isBug(/forget a flush/));
  await assert.rejects(wal.publish(claimed, () => logStart(2)), isBug(/bring back trimmed/));
  await assert.rejects(wal.publish(claimed, () => logStart(6)), isBug(/that no run holds/));
});
