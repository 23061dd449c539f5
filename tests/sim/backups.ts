// Takes a backup through the faults, and restores it into a KV of its own that has none.
import { backup } from "../../actors/api/backup.ts";
import { restore } from "../../actors/api/restore.ts";
import type { Database } from "../../actors/api/types.ts";
import { concat } from "../../storage/codec/concat.ts";
import type { Cluster, Span } from "./cluster.ts";
import { Instance, NO_FAULTS } from "./instance.ts";
import { MemoryKv } from "./memory_kv.ts";

/** Ends `span` once the backup is taken. The Database's own methods would wait in real time for these modules. */
export async function restoredCopy(cluster: Cluster, span: Span, excuses: string[]): Promise<Database | undefined> {
  const { signal } = new AbortController();
  const answer = await cluster.call("backup", (db) => Array.fromAsync(backup(db.engine, signal)), excuses);
  if (!answer.ok) return undefined;
  cluster.finish(span);
  const { clock, tuning, random } = cluster;
  const quiet = { faults: NO_FAULTS, local: false, upkeep: false, count() {}, log() {} };
  const world = { ...quiet, clock, tuning, data: new MemoryKv(10) };
  const copy = await new Instance(world, "copy", { roundTripMs: 0, skewMs: 0 }, random.fork()).db;
  await restore(copy.engine, concat(answer.value), signal);
  return copy;
}
