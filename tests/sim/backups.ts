// Takes a backup, and restores it into a KV of its own beside the live lake, both through the faults.
import type { Database } from "../../actors/api/types.ts";
import { backup } from "../../actors/backup/backup.ts";
import { restore } from "../../actors/backup/restore.ts";
import { concat } from "../../storage/codec/concat.ts";
import type { Cluster, Span } from "./cluster.ts";
import { type Faults, Instance, NO_FAULTS } from "./instance.ts";
import { MemoryKv } from "./memory_kv.ts";

/** Ends `span` once the backup is taken. The Database's own methods would wait in real time for these modules. */
export async function restoredCopy(
  cluster: Cluster,
  span: Span,
  excuses: string[],
  instance?: Instance,
): Promise<Database | undefined> {
  const { signal } = new AbortController();
  const taken = await cluster.call(
    "backup",
    (db) => Array.fromAsync(backup(db.engine.router, db.engine.lake, (step) => step(), signal)),
    excuses,
    instance,
  );
  if (!taken.ok) return undefined;
  cluster.finish(span);
  const { clock, tuning, random, lake, jumps } = cluster;
  const count = (what: string) => cluster.count(what);
  const world = { clock, tuning, lake, jumps, data: new MemoryKv(10), local: false, upkeep: false, count, log() {} };
  const start = (faults: Faults) =>
    new Instance({ ...world, faults }, "copy", { roundTripMs: 1, skewMs: 0 }, random.fork());
  const attempt = (faults: Faults, expected: string[]) =>
    cluster.call("restore", (db) => restore(db.engine.context, concat(taken.value), signal), expected, start(faults));
  // The second try finds the names taken if the first got that far.
  if (!(await attempt(cluster.faults, [])).ok) await attempt(NO_FAULTS, ["conflict"]);
  return start(NO_FAULTS).db;
}
