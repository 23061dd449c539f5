// An erasure's two steps in the table's lake. A lake that has been switched off still has its files, so they are taken too.
import type { Budget } from "../../budget.ts";
import type { Lake } from "../../lake/port.ts";
import { lakeProgress } from "../../lake/progress.ts";
import type { ErasureJob } from "./job.ts";

/** Runs `work` in the table's turn at its lake. With no lake there is nothing to do. */
async function inLake({ table, state }: ErasureJob, work: () => Promise<boolean>): Promise<boolean> {
  return !(state.metadata.lake || await lakeProgress(state)) || await table.tasks.tiering.run(work);
}

/** Returns whether the lake's newest snapshot has nothing of the rows. The lake remembers that, so a repeat costs little. */
export function eraseFromLake(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  return inLake(job, async () => await (await lake()).erase(job.table, job.record, budget) !== undefined);
}

/** Returns whether the earlier snapshots are gone, with their files. The lake may have been started again meanwhile. */
export function forgetInLake(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  return inLake(job, async () => {
    const version = await (await lake()).erase(job.table, job.record, budget);
    return version !== undefined && await (await lake()).forgetBefore(job.table, version, budget);
  });
}
