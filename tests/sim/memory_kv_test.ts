import { assert } from "../support/assert.ts";
import { kvOver, MemoryKv } from "./memory_kv.ts";
import { Random } from "./random.ts";

const PARTS = [
  ...["", "a", "a\0", "a\0b", "ab", "é", "\uffff", "😀"],
  ...[-Infinity, -2.5, -1, 0, 1, 256, 1e15, Infinity],
  ...[[], [0], [0, 255], [1], [255]].map((bytes) => new Uint8Array(bytes)),
];

function modelKv(): Deno.Kv {
  return kvOver(new MemoryKv(100), (_, call) => Promise.resolve().then(call));
}

/** What a seeded series of calls answers, with each versionstamp as the number of its commit. */
async function transcript(kv: Deno.Kv): Promise<string[]> {
  const random = new Random(1);
  const key = () => [random.choose(PARTS), ...random.chance(0.5) ? [random.choose(PARTS)] : []];
  const stamps: string[] = [];
  const lines: string[] = [];
  const note = (answer: unknown) =>
    lines.push(JSON.stringify(answer).replace(/[0-9a-f]{20}/g, (stamp) => `#${stamps.indexOf(stamp)}`));
  const plain = ({ key, value, versionstamp }: Deno.KvEntryMaybe<unknown>) => [key, value, versionstamp];
  for (let step = 0; step < 400; step++) {
    const entries = await kv.getMany([key(), key()]);
    note(entries.map(plain));
    const atomic = kv.atomic().check(random.chance(0.7) ? entries[0] : { key: entries[0].key, versionstamp: null });
    for (let count = random.int(0, 4); count > 0; count--) {
      const value = new Uint8Array([step, count]);
      if (random.chance(0.3)) atomic.delete(key());
      else atomic.set(random.chance(0.2) ? ["stamped", kv.commitVersionstamp()] : key(), value);
    }
    const result = await atomic.commit();
    if (result.ok) stamps.push(result.versionstamp);
    note(result.ok);
    const limit = random.int(1, 30);
    const list = async () =>
      (await Array.fromAsync(kv.list({ start: key(), end: key() }, { limit, reverse: random.chance(0.5) }))).map(plain);
    note(await list().catch(() => "refused"));
  }
  assert.deepEqual(stamps, [...new Set(stamps)].sort());
  return lines;
}

Deno.test("the simulation's KV answers as Deno KV does", async () => {
  using real = await Deno.openKv(":memory:");
  assert.deepEqual(await transcript(modelKv()), await transcript(real));
});

Deno.test("the simulation's KV has Deno KV's limits, to the byte", async () => {
  const times = (count: number) => Array.from({ length: count }, (_, index) => index);
  const sets = (kv: Deno.Kv, count: number, key: (index: number) => Deno.KvKey, bytes: (index: number) => number) =>
    times(count).reduce((atomic, index) => atomic.set(key(index), new Uint8Array(bytes(index))), kv.atomic()).commit();
  const limits: [number, (kv: Deno.Kv, size: number) => Promise<unknown>][] = [
    [10, (kv, size) => kv.getMany(times(size).map((index) => [index]))],
    [2046, (kv, size) => sets(kv, 1, () => ["k".repeat(size)], () => 1)],
    [65_536, (kv, size) => sets(kv, 1, () => [0], () => size)],
    [1000, (kv, size) => sets(kv, size, (index) => [index], () => 1)],
    [32_534, (kv, size) => sets(kv, 13, (index) => [index], (index) => index ? 65_536 : size)],
    [1469, (kv, size) => sets(kv, 41, (index) => [index, "k".repeat(index ? 2000 : size)], () => 1)],
    [100, (kv, size) => kv.atomic().check(...times(size).map((id) => ({ key: [id], versionstamp: null }))).commit()],
  ];
  using real = await Deno.openKv(":memory:");
  for (const kv of [real, modelKv()]) {
    for (const [max, call] of limits) {
      await call(kv, max);
      await assert.rejects(call(kv, max + 1), TypeError, `${max} is not the limit`);
    }
  }
});
