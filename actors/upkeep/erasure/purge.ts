// What upkeep does for an erasure whose rows have been removed, in steps that its record names:
//
//   runs      merges old versions away; on a log, works out the zones again
//   marks     takes out what only the changelog shows to be of those rows
//   readers   brings the views and the lake past the cut, and opens an erasure of each view's own history
//   history   once the grace period is over, blanks the changelog
//   sweep     deletes all that was replaced, however young it is, and closes the erasure
//
// The first three run at once, so that reads of what they replace get most of a grace period. If upkeep comes late, they
// get less: there is no second one.
import { isFarAhead } from "../../../storage/host.ts";
import type { Budget } from "../../budget.ts";
import { momentNow } from "../../feed/snapshot.ts";
import { applyTrimming } from "../../feed/trimming.ts";
import type { Lake } from "../../lake/port.ts";
import { ifTableExists } from "../../metadata/table_actor.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { OpenTable } from "../../router/router.ts";
import { erasureOfView, takeOutErasure } from "../../views/erasure.ts";
import { isTrashInUse } from "../sweeper.ts";
import { blankChangelog } from "./history.ts";
import { eraseFromLake, forgetInLake } from "./in_lake.ts";
import { type ErasureJob, type ErasureRecord, openErasure, Overtaken } from "./job.ts";
import { purgeByHistory, purgeRuns } from "./runs.ts";
import { sweepAtOnce } from "./sweep.ts";
import { walkBuckets } from "./walk.ts";
import { tightenZones } from "./zones.ts";

export function graceEnd({ context: { host, tuning } }: OpenTable, { time }: ErasureRecord): number {
  // A clock that was far ahead must not put it off.
  return isFarAhead(host, time) ? host.now() : time + tuning.graceMs;
}

/** Whether it has nothing to do before its grace period is over. */
export function isPrepared({ step }: ErasureRecord): boolean {
  return step === "history" || step === "sweep";
}

export function viewsOf(table: OpenTable, { metadata }: TableState): OpenTable[] {
  return metadata.data.dependents.filter(({ isView }) => isView).map(({ name }) => table.router.table(name));
}

/** Whether the view has an open erasure that follows from that one of its source. */
async function isErasingFor(view: OpenTable, { id }: ErasureRecord): Promise<boolean> {
  const state = await ifTableExists(view.actor.refresh());
  return state?.metadata.erasures.some(({ origin }) => origin === id) ?? false;
}

/** A view's rows are right by now, but its old versions are of the rows that were erased. */
async function eraseViewHistory({ state: source, record }: ErasureJob, view: OpenTable): Promise<void> {
  if (await isErasingFor(view, record)) return;
  await ifTableExists(
    openErasure(view, { stage: "removed", origin: record.id }, async ({ metadata }) => {
      if (metadata.view?.sourceId !== source.current.id) throw new Overtaken();
      const { stamp, layout } = await momentNow(view);
      return { ...erasureOfView(metadata, source.metadata, record), stamp, layout, time: record.time };
    }).then(({ state }) => state),
  );
}

/** Takes one of the steps that need not wait. Returns false if it did not get through it. */
export async function prepare(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  const { table, state, record: { step = "runs" } } = job;
  if (step === "runs") {
    const isDone = state.keyed
      ? await purgeRuns(job, budget)
      : await walkBuckets(job, budget, ({ bucket }, head) => tightenZones(job, bucket, head, budget));
    if (isDone) await job.save({ step: state.keyed ? "marks" : "readers", place: undefined });
    return isDone;
  }
  if (step === "marks") {
    if (!await purgeByHistory(job, budget)) return false;
    if (state.metadata.version < 0) await job.save({ step: "readers", place: undefined });
    else await fenceRescales(job);
    return true;
  }
  if (state.keyed && !await takeOutErasure(table, job.record, lake, budget)) return false;
  for (const view of viewsOf(table, state)) await eraseViewHistory(job, view);
  if (!await eraseFromLake(job, lake, budget)) return false;
  // Entries that retention has passed must be in the trash by now.
  if (!await applyTrimming(table, await table.actor.latestUnsealed(), budget)) return false;
  // This only gets a versionstamp of now.
  await job.save({});
  const clean = { cleanSince: table.context.host.now(), cleanLayout: (await table.actor.refresh()).current.layout };
  await job.save({ step: "history", trashThrough: job.check.versionstamp!, ...clean });
  return true;
}

/** A rescale copies versioned tombstones. One that is under way must start again, and after one that landed, so must we. */
function fenceRescales(job: ErasureJob): Promise<void> {
  const { state: { current: { layout } }, record } = job;
  const step = layout === record.layout ? "readers" : "runs";
  return job.moveTo("removed", { step, layout, place: undefined }, {
    wipes: true,
    holds: ({ current }) => current.layout === layout,
  });
}

/** Takes one of the steps that end it. The views' erasures must have had their turn. */
export async function finish(job: ErasureJob, lake: () => Promise<Lake>, budget: Budget): Promise<boolean> {
  const { table, state, record } = job;
  if (record.step === "history" && state.keyed) {
    if (await isTrashInUse(table) || !await blankChangelog(job, budget)) return false;
    await job.noteBlanked({ step: "sweep", place: undefined });
    return true;
  }
  const isSwept = await sweepAtOnce(job, budget);
  if (!isSwept || !await forgetInLake(job, lake, budget)) return false;
  for (const view of viewsOf(table, state)) if (await isErasingFor(view, record)) return false;
  await job.close();
  return true;
}
