// The lake: an object store in memory that each instance reaches through its own faults, and the audit of its rows.
import { openWith } from "../../actors/api/open.ts";
import { VERSION_HINT, versionOf } from "../../storage/lake/names.ts";
import { type ObjectStore, storeUnavailable } from "../../storage/lake/object_store.ts";
import { hinted, inOrder, lakeRows } from "../lake/helpers.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { assert } from "../support/assert.ts";
import type { Cluster } from "./cluster.ts";
import { kvOver, type Link, MemoryKv } from "./memory_kv.ts";

export type LakeFiles = Map<string, Uint8Array>;

const { url } = new MemoryStore();

/** Has the engine load the lake's code. That takes real time, which must not pass in the middle of a run. */
export async function loadLakeCode(): Promise<void> {
  const kv = kvOver(new MemoryKv(10), (_, call) => Promise.resolve(call()));
  await using db = await openWith({ kv, upkeep: false }, { lake: new MemoryStore() });
  await db.engine.lake();
}

/** A put or a delete meets the faults of a commit: it may land late, twice, or with no reply. */
export function storeOver(files: LakeFiles, link: Link, count: (what: string) => void): ObjectStore {
  async function send<T>(action: string, path: string, call: () => T): Promise<T> {
    try {
      const answer = await link(action === "put" || action === "delete" ? "commit" : "read", call);
      count(`lake ${action}: ok`);
      return answer;
    } catch (error) {
      count(`lake ${action}: unknown`);
      throw storeUnavailable(action, `${url}/${path}`, error);
    }
  }
  return {
    url,
    get: (path, range) => send("get", path, () => files.get(path)?.slice(range?.start, range?.end) ?? null),
    put(path, bytes) {
      const copy = new Uint8Array(bytes);
      return send("put", path, () => void files.set(path, copy));
    },
    delete: (path) => send("delete", path, () => void files.delete(path)),
    async *list(folder) {
      const isInside = (path: string) => path.slice(0, path.lastIndexOf("/")) === folder;
      yield* await send("list", folder, () => [...files.keys()].filter(isInside));
    },
  };
}

/** Once upkeep is done, a reader that goes by Iceberg's rules finds just the rows that a scan does. */
export async function auditLake(cluster: Cluster, name: string): Promise<void> {
  await cluster.level(name);
  const [tiered, scanned] = await cluster.get("readLake", async (db) => {
    const table = db.table(name);
    return [await lakeRows(new MemoryStore(cluster.lake), table), await Array.fromAsync(table.scan())];
  });
  assert.deepEqual(inOrder(tiered), inOrder(scanned), "the lake's rows are not the table's");
}

/** Once all has expired, each data file is in use, unless it was written for a version that is still to come. */
export async function auditLakeFiles(cluster: Cluster, name: string): Promise<void> {
  const { folder, contents } = await cluster.get(
    "readLake",
    (db) => hinted(new MemoryStore(cluster.lake), db.table(name)),
  );
  const hint = Number(new TextDecoder().decode(await folder.read(VERSION_HINT)));
  const used = new Set(contents.files.map((file) => file.name));
  const unused = (await Array.fromAsync(folder.list("data"))).filter((file) => !used.has(file));
  assert.deepEqual(unused.filter((file) => versionOf(file)! <= hint), [], "garbage outlived the lake's sweeps");
}
