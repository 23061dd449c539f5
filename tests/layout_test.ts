// The source keeps to the layers that docs/architecture.md gives.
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
