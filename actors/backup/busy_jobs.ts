// Reads the busiest jobs of several tables at one instant. A busy job's record has changed by the time that it is read
// again, so only a read that is a snapshot can show that two of them stood together. KV has two such reads: a few keys
// from anywhere, or one range, which here is one table's jobs.
import { type Found, GET_MANY_KEYS_MAX } from "../../storage/kv/store.ts";
import { openJobs, type TableProgress, withJobs } from "./progress.ts";

export interface JobsReading {
  readonly progress: TableProgress;
  /** Whether the snapshot covered that job. The caller must show that the others have not changed. */
  readonly covers: (job: Found) => boolean;
}

/** Undefined if one of the jobs has ended. */
export async function rereadBusyJobs(tables: readonly TableProgress[]): Promise<JobsReading[] | undefined> {
  const jobs = tables.flatMap((owner) => owner.jobs.map((job) => ({ owner, job })));
  // Those that were written last are the likeliest to be written next.
  const busiest = jobs.sort((a, b) => a.job.versionstamp < b.job.versionstamp ? 1 : -1).slice(0, GET_MANY_KEYS_MAX);
  const owners = new Set(busiest.map(({ owner }) => owner));
  if (owners.size === 0) return tables.map(uncovered);
  if (owners.size === 1) return await rereadTable(tables, busiest[0].owner);
  return await rereadKeys(tables, busiest.map(({ job }) => job));
}

function uncovered(progress: TableProgress): JobsReading {
  return { progress, covers: () => false };
}

async function rereadTable(tables: readonly TableProgress[], busy: TableProgress): Promise<JobsReading[] | undefined> {
  const jobs = await openJobs(busy.state);
  if (!jobs) return undefined;
  return tables.map((table) =>
    table === busy ? { progress: withJobs(busy, jobs), covers: () => true } : uncovered(table)
  );
}

async function rereadKeys(
  tables: readonly TableProgress[],
  busy: readonly Found[],
): Promise<JobsReading[] | undefined> {
  const entries = await tables[0].state.blobs.store.getMany(busy.map(({ key }) => key));
  const found = entries.filter((entry): entry is Found => entry.value !== null);
  if (found.length < busy.length) return undefined;
  const byKey = new Map(found.map((job) => [job.key.join(), job]));
  return tables.map((table) => ({
    progress: withJobs(table, table.jobs.map((job) => byKey.get(job.key.join()) ?? job)),
    covers: (job) => byKey.has(job.key.join()),
  }));
}
