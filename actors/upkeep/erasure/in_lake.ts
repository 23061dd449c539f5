// An erasure's two steps in the table's lake. A lake that has been switched off still has its files, so they are taken too.
import type { Budget } from "../../budget.ts";
import type { Lake } from "../../lake/port.ts";
import { lakeProgress } from "../../lake/progress.ts";
import type { ErasureJob } from "./job.ts";

/** Returns whether the lake's newest snapshot has nothing of the rows. */
export async function eraseFromLake(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  const { table, state, record } = job;
  if (record.lakeVersion !== undefined || !(state.metadata.lake || await lakeProgress(state))) return true;
  const lakeVersion = await table.tasks.tiering.run(async () => (await lake()).erase(table, record, budget));
  if (lakeVersion === undefined) return false;
  await job.save({ lakeVersion });
  return true;
}

/** Returns whether the earlier snapshots are gone, with their files. */
export async function forgetInLake(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  const { table, record: { lakeVersion } } = job;
  return !lakeVersion ||
    await table.tasks.tiering.run(async () => (await lake()).forgetBefore(table, lakeVersion, budget));
}
