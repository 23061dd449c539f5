// Brings one table's lake up to date, in steps: a round, a compaction or a sweep. A step reads the lake's KV record,
// writes files under names that no other attempt has, and ends in one commit that checks the record. The cursor moves
// in the commit that names the files, so each change is in the lake once, and retention trims only behind that cursor.
// A step that is killed or loses a race has written only orphans, which a later sweep deletes.
import { MissingFromLake } from "../../storage/lake/object_store.ts";
import { compact } from "./compaction.ts";
import { isPublished, publish } from "./publish.ts";
import { readRecord } from "./record.ts";
import { tierRound } from "./round.ts";
import type { LakeHead, Site } from "./site.ts";
import type { ChangeSource } from "./source.ts";
import { standingOf } from "./standing.ts";
import { sweep } from "./sweep.ts";

/** However short of time passes are, they tidy after one commit in this many. */
const TIDY_EVERY = 8;

type TieringStep = "round" | "tidy" | "last tidy";

function afterRound(caughtUp: boolean): TieringStep {
  return caughtUp ? "last tidy" : "tidy";
}

/** Starts the lake's history again, unless another instance has done so or chosen another folder for it. */
async function rebuild(site: Site, source: ChangeSource, path: string): Promise<boolean> {
  const head = await site.head();
  if (head.record?.rebuildIn !== path) return false;
  return await tierRound(site, head, source, true);
}

/**
 * Makes the folder show the record, as every other step needs. It is `ready` if it does, `noted` if that has changed
 * the record, and otherwise says whether the round that began the lake's history has caught up.
 */
export async function prepare(
  site: Site,
  head: LakeHead,
  source: ChangeSource,
): Promise<"ready" | "noted" | { caughtUp: boolean }> {
  const { record, state, folder, hinted } = head;
  if (!record) {
    // A hint with no record is the work of another copy of this database.
    const start = hinted > 0 ? { ...head, folder: site.freshFolder(state), hinted: 0 } : head;
    return { caughtUp: await tierRound(site, start, source, false) };
  }
  const standing = await standingOf(head, record);
  if (standing === "taken" || standing === "lost") {
    const rebuildIn = standing === "taken" ? site.freshFolder(state).path : folder.path;
    if (record.rebuildIn !== rebuildIn) await site.commit(head, { ...record, rebuildIn });
    return { caughtUp: await rebuild(site, source, rebuildIn) };
  }
  const isNoted = isPublished(folder, record);
  if (standing === "unpublished" || hinted < record.version || !isNoted) await publish(site, head, record);
  return isNoted ? "ready" : "noted";
}

/** Gives `otherwise` if a file is missing because another instance has replaced it and swept it. */
export async function unlessOvertaken<T>(head: LakeHead, step: Promise<T>, otherwise: T): Promise<T> {
  try {
    return await step;
  } catch (error) {
    if (!(error instanceof MissingFromLake)) throw error;
    const { check } = await readRecord(head.state);
    if (check.versionstamp === head.check.versionstamp) throw error;
    return otherwise;
  }
}

/** Does a step, and returns the next one, or nothing if the lake has caught up. */
async function advance(
  site: Site,
  head: LakeHead,
  source: ChangeSource,
  step: TieringStep,
): Promise<TieringStep | undefined> {
  if (!head.state.metadata.lake) return undefined;
  const prepared = await prepare(site, head, source);
  if (prepared !== "ready") return prepared === "noted" ? step : afterRound(prepared.caughtUp);
  const record = head.record!;
  if (step === "round") return afterRound(await tierRound(site, head, source, false));
  await source.giveWayToDependents();
  const swept = await sweep(site, head, record, source.budget);
  const busy = swept || await compact(site, head, record);
  return step === "tidy" ? "round" : busy ? "last tidy" : undefined;
}

/**
 * Returns whether the lake has caught up: it has every change from before the call, and needs no compaction or sweep.
 */
export async function tierTable(site: Site, source: ChangeSource): Promise<boolean> {
  let firstVersion: number | undefined;
  for (let step: TieringStep | undefined = "round", steps = 0; step; steps++) {
    const head = await site.head();
    const version = head.record?.version;
    if (steps === 0) firstVersion = version;
    // A pass whose round had nothing to commit has done no work yet, and could otherwise never find the lake caught up.
    const owed = steps === 1 && version !== undefined && (version === firstVersion || version % TIDY_EVERY === 0);
    if (steps > 0 && !owed && source.budget.spent) return false;
    step = await unlessOvertaken(head, advance(site, head, source, step), step);
  }
  return true;
}
