// Searching an index where it lies, and what a lookup in runs asks of KV.
import { systemHost } from "../../storage/host.ts";
import { Blobs, Stage } from "../../storage/kv/blobs.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { Store } from "../../storage/kv/store.ts";
import { Cache } from "../../storage/runs/cache.ts";
import { DiskCache } from "../../storage/runs/disk_cache.ts";
import { encodeIndex, Index, type RunRef } from "../../storage/runs/run_index.ts";
import type { RunSource } from "../../storage/runs/run_pieces.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import { Random } from "../sim/random.ts";
import { assert } from "../support/assert.ts";
import { MemoryFile } from "../support/memory_file.ts";

Deno.test("an index finds a key's child, whatever the keys share and however they end", () => {
  const random = new Random(1);
  const text = (lengthMax: number): string =>
    Array.from({ length: random.int(0, lengthMax) }, () => random.choose([..."\x00\x01\x03\x04\x80\xff"])).join("");
  for (let round = 0; round < 300; round++) {
    const prefix = text(6);
    const lastKeys = [...new Set(Array.from({ length: random.int(0, 40) }, () => prefix + text(7)))].sort();
    const index = new Index(encodeIndex(lastKeys.map((lastKey, first) => ({ lastKey, extent: { first, count: 1 } }))));
    const near = lastKeys.flatMap((key) => [key, key + text(2), key.slice(0, random.int(0, key.length)) + text(2)]);
    for (const key of ["", prefix, text(8), ...near]) {
      assert.equal(index.childFor(key), lastKeys.filter((lastKey) => lastKey < key).length);
    }
  }
});

/** Runs in a KV, with a note of the pieces that each round trip reads. */
class CountedRuns implements RunSource {
  readonly #blobs: Blobs;
  trips: string[][] = [];

  constructor(kv: Deno.Kv) {
    this.#blobs = new Blobs(new Store(kv, systemHost, { local: true, timeoutMs: 1000 }), new TableKeys("space"));
  }

  readonly readExtents: RunSource["readExtents"] = (extents) => {
    this.trips.push(extents.map(([blob, { first }]) => `${blob} ${first}`));
    return this.#blobs.readExtents(extents);
  };

  async write(keys: string[], value: string): Promise<RunRef> {
    const stage = new Stage(this.#blobs);
    const run = await writeRun(stage, [{ keys, values: keys.map(() => value) }], {
      blockBytes: 40,
      cache: new Cache(0),
    });
    await stage.spill();
    return run!;
  }
}

const keyOf = (number: number): string => String(number).padStart(4, "0");

async function lookUp(reader: RunReader, runs: RunRef[], keys: string[]): Promise<(string | undefined)[]> {
  const values = keys.map(() => undefined);
  await reader.lookup(runs, keys, [...keys.keys()], values);
  return values;
}

Deno.test("a cached block of an old run does not answer while a newer run's is only in KV", async () => {
  using kv = await Deno.openKv(":memory:");
  const source = new CountedRuns(kv);
  const [fresh, old] = [await source.write(["a"], "new"), await source.write(["a", "b"], "old")];
  const reader = new RunReader(source, new Cache(1e6));
  await lookUp(reader, [old], ["a"]);
  await lookUp(reader, [fresh], ["b"]);
  const values = [undefined, undefined, undefined];
  assert.deepEqual(reader.lookupCached([fresh, old], ["a", "b", "c"], [0, 1, 2], values), [0]);
  assert.deepEqual(values, [undefined, "old", undefined]);
  assert.deepEqual(await lookUp(reader, [fresh, old], ["a", "b", "c"]), ["new", "old", undefined]);
});

Deno.test("a lookup reads a block once, though its page goes in and out of memory", async () => {
  using kv = await Deno.openKv(":memory:");
  const source = new CountedRuns(kv);
  const run = await source.write(Array.from({ length: 1200 }, (_, number) => keyOf(number)), "value");
  const reader = new RunReader(source, new Cache(0, new DiskCache(1e6, () => new MemoryFile())));
  const numbers = [0, 600, 1100];
  await lookUp(reader, [run], numbers.map((number) => keyOf(number + 50)));
  source.trips = [];
  const keys = [...numbers, ...numbers, ...numbers].map(keyOf);
  assert.deepEqual(await lookUp(reader, [run], keys), keys.map(() => "value"));
  assert.deepEqual(source.trips.map((trip) => trip.length), [numbers.length]);
});
