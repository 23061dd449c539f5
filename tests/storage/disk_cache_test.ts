// The cache on disk gives back what it was given, or nothing.
import { DiskCache } from "../../storage/runs/disk_cache.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { check } from "./arbitraries.ts";

const LENGTHS = [1, 100, 4095, 4096, 4097, 9000, 70_000];

const NOISE = new Uint8Array(71_000).map((_, at) => at * at >> 5);

function piece(run: number, chunk: number): Uint8Array {
  return NOISE.subarray(run * 10 + chunk).subarray(0, LENGTHS[(run + chunk) % LENGTHS.length]);
}

Deno.test("a disk cache stays within its size, and never gives other bytes, whatever happens to its file", async () => {
  const step = fc.tuple(fc.constantFrom("put", "put", "put", "get", "forget", "flip", "cut"), fc.nat(2), fc.nat(9));
  let [hits, failures] = [0, 0];
  await check(fc.tuple(fc.constantFrom(0, 5000, 40_000, 1e6), fc.array(step, { size: "large" })), ([size, steps]) => {
    const file = new MemoryFile();
    const cache = new DiskCache(size, () => file);
    for (const [action, run, chunk] of steps) {
      const bytes = piece(run, chunk);
      if (action === "put") assert.equal(cache.put(`${run}`, chunk, bytes), bytes.length <= size - size % 4096);
      if (action === "forget") cache.forget(`${run}`);
      if (action === "flip") file.bytes[chunk * 4096] ^= 1;
      if (action === "cut") file.bytes = file.bytes.slice(0, chunk * 5000);
      const found = cache.get(`${run}`, chunk);
      assert(!found || (action !== "forget" && found.equals(bytes)));
      assert(file.bytes.length <= size && cache.bytes <= size);
    }
    for (const run of [0, 1, 2]) cache.forget(`${run}`);
    assert.equal(cache.bytes, 0);
    hits += cache.hits;
    failures += cache.failures;
  }, 40);
  assert(hits > 100 && failures > 10, `${hits} hits and ${failures} failures`);
});

Deno.test("a disk cache keeps what is used, and reuses the room of a forgotten run before it grows", () => {
  const file = new MemoryFile();
  const cache = new DiskCache(10 * 4096, () => file);
  const block = new Uint8Array(4096);
  for (let run = 0; run < 20; run++) {
    for (const chunk of [0, 1, 2]) cache.put(`${run}`, chunk, block);
    cache.forget(`${run}`);
  }
  assert.equal(file.bytes.length, 3 * 4096);
  cache.put("hot", 0, block);
  for (let chunk = 0; chunk < 100; chunk++) {
    cache.put("cold", chunk, block);
    assert(cache.get("hot", 0), `after ${chunk} others`);
  }
  assert(!cache.has("cold", 0) && cache.has("cold", 99));
});

Deno.test("on a full disk the cache gives its space back, and goes on with half as much", () => {
  const files: MemoryFile[] = [];
  const cache = new DiskCache(1e6, () => files[files.push(new MemoryFile(20 * 4096)) - 1]);
  for (let chunk = 0; chunk < 100; chunk++) cache.put("run", chunk, new Uint8Array(4096));
  assert.deepEqual(files.map(({ closed, bytes }) => [closed, bytes.length / 4096]), [[true, 20], [false, 10]]);
  assert.deepEqual([cache.failures, cache.has("run", 99)], [1, true]);
  cache.close();
  assert.deepEqual([files[1].closed, cache.put("run", 0, new Uint8Array(1))], [true, false]);
});
