// A table that is many times the memory budget.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { open } from "../../mod.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { assert, failure } from "../support/assert.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { reads } from "./tap.ts";
import { KEYED, range, rows, test, type World } from "./world.ts";

const COUNT = 8000;
const TEXT = "some text that makes a row longer ".repeat(3);
const ALL = rows(COUNT, 0, TEXT);
const KEYS = range(COUNT).map((nth) => ({ id: nth * 7919 % COUNT }));
const FOUND = KEYS.map(({ id }) => ALL[id]);
const SMALL = { cacheBytes: 60_000, flushBytes: 50_000 };

async function filled(world: World, settings = {}) {
  const instance = await world.create(KEYED, { ...SMALL, ...settings });
  for (const first of range(8)) await instance.table.upsert(FOUND.slice(first * 1000, first * 1000 + 1000));
  await instance.table.maintain();
  return instance;
}

async function blockReads({ table, tap }): Promise<number> {
  const calls = await tap.during(async () => assert.deepEqual(await table.getMany(KEYS), FOUND));
  return calls.filter(reads("chunk")).length;
}

test("past its memory an instance reads no block from KV that it has written or read before", async (world) => {
  const writer = await filled(world);
  assert.equal(await blockReads(writer), 0);
  const calls = await writer.tap.during(async () => {
    assert.deepEqual(await writer.scan(), ALL);
    await writer.table.upsert(FOUND);
    await writer.table.maintain();
  });
  assert.deepEqual(calls.filter(reads("chunk")), []);
  const { cache } = writer.db.engine.context;
  assert(cache.bytes <= SMALL.cacheBytes && cache.disk.bytes > 10 * SMALL.cacheBytes);
  assert(cache.disk.bytes < 20 * SMALL.cacheBytes, "the runs that were merged away have left the file");

  const reader = await world.open(SMALL);
  assert(await blockReads(reader) > 20);
  assert.equal(await blockReads(reader), 0);
});

test("index pages that memory has no room for come from the file too", async (world) => {
  const writer = await filled(world, { cacheBytes: 3000 });
  assert.equal(await blockReads(writer), 0);
});

test("a damaged, cut or unwritable cache file only costs reads of KV", async (world) => {
  const file = new MemoryFile();
  const writer = await filled(world, { cacheFile: () => file });
  for (const harm of [() => file.bytes.fill(7), () => file.bytes.reverse(), () => file.bytes = new Uint8Array()]) {
    harm();
    assert(await blockReads(writer) > 20);
    assert.equal(await blockReads(writer), 0);
  }
  file.bytes.fill(0);
  assert.deepEqual(await writer.scan(), ALL);

  const starved = await world.open({ ...SMALL, cacheFile: () => new MemoryFile(0) });
  for (const _ of range(2)) assert(await blockReads(starved) > 20);
  assert.equal(starved.db.engine.context.cache.disk.failures, 1);
});

Deno.test("the cache's file follows cacheDir and cacheBytes, needs no more rights, and leaves nothing", async () => {
  await using box = new Sandbox();
  box.write(
    "fill.ts",
    `import { open } from "${pathToFileURL(join(ROOT, "actors/api/open.ts"))}";
    const rows = Array.from({ length: 1500 }, (_, id) => ({ id, text: "x".repeat(1000) }));
    for (const options of [{}, { cacheDir: "kv/cache", cacheBytes: 100000 }, { cacheDir: false }, { cacheDir: "no" }]) {
      const db = await open({ kv: "kv/a.db", memoryBytes: 2 ** 20, ...options });
      const table = await db.createTable({ name: "t", ...${JSON.stringify(KEYED)} });
      await table.upsert(rows);
      await table.maintain();
      const found = await table.getMany(rows);
      const { disk } = db.engine.context.cache;
      console.log(found.every((row, id) => row.id === id), disk.bytes > 500000 ? "much" : disk.bytes, disk.failures);
    }`,
  );
  const rights = ["--allow-read=kv", "--allow-write=kv"];
  const output = await box.run([Deno.execPath(), "run", "--no-prompt", "--unstable-kv", ...rights, "fill.ts"]);
  assert.deepEqual(output.trim().split("\n"), ["true much 0", "true 98304 0", "true 0 0", "true 0 1"]);
  const names = (folder: string) => [...Deno.readDirSync(join(box.folder, folder))].map(({ name }) => name).sort();
  assert.deepEqual(names("."), ["fill.ts", "kv"]);
  assert.deepEqual([names("kv").filter((name) => !name.startsWith("a.db")), names("kv/cache")], [["cache"], []]);
});

Deno.test("open refuses a cacheDir or cacheBytes that is none", async () => {
  for (const options of [{ cacheDir: "" }, { cacheDir: true }, { cacheBytes: -1 }, { cacheBytes: "1GB" }]) {
    const { message } = await failure("invalid", () => open({ kv: ":memory:", ...options }));
    assert.match(message, new RegExp(Object.keys(options)[0]));
  }
});
