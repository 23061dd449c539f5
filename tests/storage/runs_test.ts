// Sorted runs, their merging and the cache, against plain maps.
import { systemHost } from "../../storage/host.ts";
import { Blobs, Stage } from "../../storage/kv/blobs.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { Store } from "../../storage/kv/store.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { bloomHash, buildBloom, mayHold } from "../../storage/runs/bloom.ts";
import { Cache } from "../../storage/runs/cache.ts";
import { DiskCache } from "../../storage/runs/disk_cache.ts";
import { mergeSorted, type PairSource, runsToMerge } from "../../storage/runs/merge.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { byteString, check } from "./arbitraries.ts";

type Entries = [key: string, value: string][];

const keyRange = fc.tuple(byteString, fc.option(byteString, { nil: undefined }))
  .map(([a, b]) => b !== undefined && b < a ? { start: b, end: a } : { start: a, end: b });

function entries(maxLength: number): fc.Arbitrary<Entries> {
  return fc.array(fc.tuple(byteString, byteString), { maxLength, size: "max" });
}

/** The last value of each key, in key order. */
function sorted(all: Entries, { start, end }: { start: string; end?: string } = { start: "" }): Entries {
  return [...new Map(all)].filter(([key]) => start <= key && !(key >= end!)).sort(([a], [b]) => a < b ? -1 : 1);
}

function inSlices(all: Entries, size: number): Pairs[] {
  return Array.from({ length: Math.ceil(all.length / size) }, (_, nth) => all.slice(nth * size, nth * size + size))
    .map((slice) => ({ keys: slice.map(([key]) => key), values: slice.map(([, value]) => value) }));
}

async function collect(source: PairSource): Promise<Entries> {
  return (await Array.fromAsync(source)).flatMap(({ keys, values }) => keys.map((key, at) => [key, values[at]]));
}

function blobsOn(kv: Deno.Kv): Blobs {
  return new Blobs(new Store(kv, systemHost, { local: true, timeoutMs: 1000 }), new TableKeys("space"));
}

async function store(blobs: Blobs, all: Entries, blockBytes: number, cache: Cache): Promise<RunRef[]> {
  const stage = new Stage(blobs);
  const run = await writeRun(stage, inSlices(all, 37), { blockBytes, cache });
  await stage.spill();
  return run ? [run] : [];
}

Deno.test("runs answer lookups and range scans as a map does, whatever the block and cache sizes", async () => {
  using kv = await Deno.openKv(":memory:");
  const blobs = blobsOn(kv);
  const sizes = fc.tuple(
    fc.constantFrom(1, 40, 4080),
    fc.constantFrom(0, 3000, 1e6),
    fc.constantFrom(0, 20_000, 1e6),
    fc.boolean(),
  );
  const cases = fc.tuple(fc.array(entries(250), { maxLength: 3 }), fc.array(byteString), keyRange, sizes);
  await check(cases, async ([layers, absent, range, [blockBytes, cacheBytes, diskBytes, warm]]) => {
    const newCache = () => new Cache(cacheBytes, new DiskCache(diskBytes, () => new MemoryFile()));
    const cache = newCache();
    const runs: RunRef[] = [];
    for (const layer of layers) runs.unshift(...await store(blobs, sorted(layer), blockBytes, cache));
    const reader = new RunReader(blobs, warm ? cache : newCache());
    const model = new Map(layers.flat());
    const keys = [...absent, ...model.keys(), ...absent];
    const values = keys.map(() => undefined);
    await reader.lookup(runs, keys, [...keys.keys()], values);
    assert.deepEqual(values, keys.map((key) => model.get(key)));
    const scanned = await collect(mergeSorted(runs.map((run) => reader.scan(run, range, 8))));
    assert.deepEqual(scanned, sorted(layers.flat(), range));
  }, 50);
});

Deno.test("a run holds the longest keys, and values larger than a block, a chunk and a commit", async () => {
  using kv = await Deno.openKv(":memory:");
  const blobs = blobsOn(kv);
  const lengths = [0, 4076, 32_768, 65_527, 65_536, 1_000_000, 1];
  const all = lengths.map((length, at): Entries[0] => [`${at}`.repeat(at % 2 ? 8192 : 1), "\xfe".repeat(length)]);
  const runs = await store(blobs, all, 4080, new Cache(0));
  const reader = new RunReader(blobs, new Cache(0));
  const values = all.map(() => undefined);
  await reader.lookup(runs, all.map(([key]) => key), [...all.keys()], values);
  assert(all.every(([, value], at) => value === values[at]));
  assert.deepEqual(await collect(reader.scan(runs[0], { start: "" }, 4)), all);
});

Deno.test("a merge is in key order and the first source wins, however the sources are sliced", () =>
  check(fc.array(fc.tuple(entries(30), fc.integer({ min: 1, max: 9 })), { maxLength: 6 }), async (sources) => {
    const merged = mergeSorted(
      sources.map(([all, size]) => [{ keys: [], values: [] }, ...inSlices(sorted(all), size)]),
    );
    assert.deepEqual(await collect(merged), sorted(sources.toReversed().flatMap(([all]) => all)));
  }, 100));

Deno.test("a filter passes every key that it has, and few others", () => {
  const hashes = Array.from({ length: 20_000 }, (_, nth) => bloomHash(`key ${nth}`));
  const bloom = buildBloom(hashes.slice(0, 10_000));
  assert(hashes.slice(0, 10_000).every((hash) => mayHold(bloom, 0, hash)));
  assert(hashes.slice(10_000).filter((hash) => mayHold(bloom, 0, hash)).length < 200);
});

Deno.test("merging keeps runs few, and rewrites each byte a few times", () => {
  const run = (bytes: number): RunRef => ({ id: "", chunks: 1, root: 0, pairs: bytes, bytes });
  return check(fc.array(fc.integer({ min: 1, max: 1000 }), { minLength: 200, maxLength: 500 }), (flushes) => {
    const runs: RunRef[] = [];
    let rewritten = 0;
    for (const bytes of flushes) {
      runs.unshift(run(bytes));
      for (let inputs; (inputs = runsToMerge(runs, false)).length > 0;) {
        const merged = run(inputs.reduce((sum, { bytes }) => sum + bytes, 0));
        assert.deepEqual(runs.splice(runs.indexOf(inputs[0]), inputs.length, merged), inputs, "only neighbours merge");
        rewritten += merged.bytes;
      }
      assert(runs.length <= 12);
    }
    assert(rewritten < 8 * flushes.reduce((sum, bytes) => sum + bytes));
  }, 20);
});

Deno.test("the cache stays within its budget, and keeps what is used", () => {
  const cache = new Cache(10_000);
  const [hot, cold] = [cache.hold("hot", 500), cache.hold("cold", 500, "name")];
  for (let nth = 0; nth < 100; nth++) {
    assert.equal(cache.use(hot), "hot");
    cache.hold(nth, 500);
    assert(cache.bytes <= 10_000);
  }
  assert.deepEqual([cache.use(cold), cache.named("name")], [undefined, undefined]);
});
