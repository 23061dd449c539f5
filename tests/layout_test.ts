// The source keeps to the shape that docs/architecture.md gives.
import { dirname, join, relative } from "node:path";
import { assert } from "./support/assert.ts";

const ROOT = join(import.meta.dirname!, "..");

/** A folder may import from its own line and from earlier ones. */
const LAYERS = [
  "storage",
  "storage/schema",
  "storage/table",
  "storage/merge",
  "storage/query",
  "storage/codec storage/kv storage/runs storage/lake",
  "storage/views",
  "storage/formats",
  "actors",
  "actors/metadata actors/wal actors/tablet actors/bucket actors/router",
  "actors/write",
  "actors/read",
  "actors/feed",
  "actors/jobs",
  "actors/layout",
  "actors/bulk actors/views actors/lake actors/backup",
  "actors/upkeep",
  "actors/api",
  "http",
].map((line) => line.split(" "));

function* filesIn(folder: string): Generator<string> {
  for (const { name, isDirectory } of Deno.readDirSync(join(ROOT, folder))) {
    if (isDirectory) yield* filesIn(`${folder}/${name}`);
    else if (name.endsWith(".ts")) yield `${folder}/${name}`;
  }
}

function layerOf(file: string): number {
  const folder = file.startsWith("http/") ? "http" : dirname(file).split("/").slice(0, 2).join("/");
  const layer = LAYERS.findIndex((folders) => folders.includes(folder));
  assert.notEqual(layer, -1, `${folder} is in no layer`);
  return layer;
}

const SOURCES = ["storage", "actors", "http"].flatMap((folder) => [...filesIn(folder)]).map((file) => {
  const text = Deno.readTextFileSync(join(ROOT, file));
  const paths = [...text.matchAll(/(?:from |import\()"(\.[^"]+\.ts)"/g)].map(([, path]) => path);
  return { file, text, imports: paths.map((path) => relative(ROOT, join(ROOT, dirname(file), path))) };
});

Deno.test("imports run one way", () => {
  const upward = SOURCES.flatMap(({ file, imports }) =>
    imports.filter((other) => layerOf(other) > layerOf(file)).map((other) => `${file} -> ${other}`)
  );
  assert.deepEqual(upward, []);
});

Deno.test("only a bucket's own folders import its tablet, its WAL shard or its mailbox", () => {
  const owned =
    /^actors\/(tablet\/tablet|wal\/(wal_shard|tickets|manifest_chain)|bucket\/(accumulator|pipeline|bucket_upkeep))\.ts$/;
  const outsiders = SOURCES.filter(({ file }) => !/^actors\/(bucket|tablet|wal)\//.test(file));
  assert.deepEqual(
    outsiders.filter(({ imports }) => imports.some((other) => owned.test(other))).map(({ file }) => file),
    [],
  );
  assert(SOURCES.filter(({ file }) => owned.test(file)).length === 7, "one of those files has moved");
});

Deno.test("no type name is declared twice", () => {
  const names = SOURCES.flatMap(({ text }) =>
    [...text.matchAll(/^(?:export )?(?:interface|type|class) (\w+)/gm)].map(([, name]) => name)
  );
  assert.deepEqual(names.filter((name, index) => names.indexOf(name) < index), []);
});
