// Brings one table's lake up to date. Every step starts from KV and ends in one checked commit, so it is safe to kill
// and safe to race: a loser has only written orphans.
import { hasCode } from "../../../storage/errors.ts";
import { compact } from "./compaction.ts";
import { readRecord } from "./record.ts";
import { hasParted } from "./restart.ts";
import { type Source, tierRound } from "./round.ts";
import type { Head, Site } from "./site.ts";
import { sweep } from "./sweep.ts";

/** However short of time passes are, they tidy after one commit in this many. */
const TIDY_EVERY = 8;

type Step = "round" | "tidy" | "last tidy";

/** Does a step, and returns the next one, or nothing if the lake is level. */
async function advance(site: Site, head: Head, source: Source, step: Step): Promise<Step | undefined> {
  const { record, state, folder, hinted } = head;
  if (!state.metadata.lake) return undefined;
  const parted = record !== undefined && await hasParted(head, record);
  if (record && !parted && hinted < record.version) await site.publish(state, folder, record);
  if (step === "round" || !record || parted) return await tierRound(site, head, source, parted) ? "last tidy" : "tidy";
  const swept = await sweep(site, head, record, source.spent);
  const busy = swept || await compact(site, head, record);
  return step === "tidy" ? "round" : busy ? "last tidy" : undefined;
}

/** Returns whether the lake is level: it has every change from before the call, and needs no compaction or sweep. */
export async function tierTable(site: Site, source: Source): Promise<boolean> {
  for (let step: Step | undefined = "round", steps = 0; step; steps++) {
    const head = await site.head();
    const owed = steps === 1 && (head.record?.version ?? 1) % TIDY_EVERY === 0;
    if (steps > 0 && !owed && source.spent()) return false;
    try {
      step = await advance(site, head, source, step);
    } catch (error) {
      // A file that is gone is no damage if another instance has moved on and swept it.
      if (!hasCode(error, "corrupt") || (await readRecord(head.state)).check.versionstamp === head.check.versionstamp) {
        throw error;
      }
    }
  }
  return true;
}
