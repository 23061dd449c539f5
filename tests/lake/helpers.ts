// Opens engines over a lake in memory, and reads that lake the way an outside engine does.
import { openWith } from "../../actors/api/open.ts";
import { SOURCE_LIMITS } from "../../storage/formats/chunks.ts";
import { readFields } from "../../storage/formats/columnar.ts";
import { memoryAccess } from "../../storage/formats/input.ts";
import { parquetMetadata } from "../../storage/formats/parquet/lib.ts";
import { openParquet } from "../../storage/formats/parquet/reader.ts";
import { systemHost } from "../../storage/host.ts";
import { LakeContents } from "../../storage/lake/contents.ts";
import { nameInUrl } from "../../storage/lake/names.ts";
import { TableFolder } from "../../storage/lake/object_store.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { parseType } from "../../storage/schema/values.ts";
import { kvOver } from "../sim/memory_kv.ts";
import { assert } from "../support/assert.ts";
import { MemoryStore } from "./memory_store.ts";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;

/** One KV, one lake and one clock, for any number of instances. The KV of a `site` can be copied, versionstamps and all. */
export async function world(store = new MemoryStore(), site?) {
  const kv = site ? kvOver(site.data, (_kind, call) => Promise.resolve().then(call)) : await Deno.openKv(":memory:");
  const clock = { ahead: 0 };
  const host = { ...systemHost, now: () => Date.now() + clock.ahead };
  const opened = [];
  const errors = [];
  async function instance(lake = store) {
    const db = await openWith({ kv, upkeep: false, onError: (error) => errors.push(error) }, {
      host,
      lake,
      local: true,
    });
    opened.push(db);
    return db;
  }
  return {
    kv,
    site,
    store,
    clock,
    errors,
    instance,
    db: await instance(),
    /** Lets the grace period pass often enough for everything that is garbage now to be deleted. */
    async age(table) {
      for (let turn = 0; turn < 3; turn++) {
        clock.ahead += 2 * HOUR;
        await table.maintain();
      }
    },
    async [Symbol.asyncDispose]() {
      for (const db of opened) await db.close();
      if (!site) kv.close();
    },
  };
}

export async function folderOf(store, table) {
  const { metadataLocation } = (await table.describe()).lake;
  return new TableFolder(store, metadataLocation.slice(store.url.length + 1).replace(/\/metadata\/[^/]+$/, ""));
}

/** The version that the hint names. */
export async function hinted(store, table) {
  const folder = await folderOf(store, table);
  const text = async (name) => new TextDecoder().decode(await folder.read(name));
  const json = JSON.parse(await text(`metadata/v${await text("metadata/version-hint.text")}.metadata.json`));
  const snapshot = json.snapshots.find((one) => one["snapshot-id"] === json["current-snapshot-id"]);
  return { folder, json, snapshot, contents: await LakeContents.load(folder, nameInUrl(snapshot["manifest-list"])) };
}

const TYPES = {
  int: "int32",
  long: "int64",
  float: "float32",
  double: "float64",
  binary: "bytes",
  timestamptz: "timestamp",
};
const DELETE_COLUMNS = [
  { id: 2147483546, name: "path", ...parseType("string") },
  { id: 2147483545, name: "position", ...parseType("int64") },
];

/** Matches columns to the file's field ids. One that the file lacks is all null. */
async function rowsOfFile(folder, file, columns) {
  const bytes = new Uint8Array(await folder.read(file.name));
  const ids = parquetMetadata(bytes.buffer).schema.slice(1).map(({ field_id }) => field_id);
  const source = openParquet(memoryAccess(bytes), SOURCE_LIMITS);
  const chosen = columns.filter(({ id }) => ids.includes(id)).map(({ id, name }) => {
    const index = ids.indexOf(id);
    return { ...source.fields[index], name, index };
  });
  const chunks = await Array.fromAsync(readFields(source, chosen));
  const nulls = Object.fromEntries(columns.map(({ name }) => [name, null]));
  return chunks.flatMap(({ rows }) => toRows(rows)).map((row) => ({ ...nulls, ...row }));
}

/** The rows by Iceberg's rules. It also checks that no position is deleted twice. */
export async function lakeRows(store, table) {
  const { folder, json, contents } = await hinted(store, table);
  const columns = json.schemas.find((schema) => schema["schema-id"] === json["current-schema-id"]).fields
    .map(({ id, name, type }) => ({ id, name, ...parseType(`${TYPES[type] ?? type}?`) }));
  const deleted = new Set();
  for (const file of contents.files.filter(({ target }) => target)) {
    const target = contents.files.find(({ name }) => name === file.target);
    assert.ok(target && target.sequence <= file.sequence && target.partition.key === file.partition.key);
    for (const { path, position } of await rowsOfFile(folder, file, DELETE_COLUMNS)) {
      assert.ok(!deleted.has(`${path}#${position}`), "a position is deleted twice");
      deleted.add(`${path}#${position}`);
    }
  }
  const rows = [];
  for (const file of contents.files.filter(({ target }) => !target)) {
    const all = await rowsOfFile(folder, file, columns);
    assert.equal(all.length, file.rows);
    all.forEach((row, position) => deleted.has(`${folder.urlOf(file.name)}#${position}`) || rows.push(row));
  }
  return rows;
}

export function inOrder(rows) {
  return rows.map((row) => JSON.stringify(row, (_, value) => typeof value === "bigint" ? `${value}n` : value)).sort();
}

export const scanned = (table, options?) => Array.fromAsync(table.scan(options));

/** Maintains the table, then expects the lake to have just what a scan has. Returns how many rows that is. */
export async function assertLevel(store, table) {
  const { done } = await table.maintain();
  assert.deepEqual([done, (await table.describe()).lake.error], [true, undefined]);
  const rows = inOrder(await lakeRows(store, table));
  assert.deepEqual(rows, inOrder(await scanned(table)));
  return rows.length;
}

export function range(start, end, make = (n) => n) {
  return Array.from({ length: end - start }, (_, index) => make(start + index));
}

/** The same numbers on every run. */
export function seeded(seed) {
  return (below) => Math.floor((seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32 * below);
}
