// Opens the buckets of a log table. `log_forward.ts` and `log_backward.ts` read them.
import { EMPTY_MANIFEST } from "../wal/manifest.ts";
import { openBackward } from "./log_backward.ts";
import { openForward } from "./log_forward.ts";
import type { ColdReader } from "./log_reading.ts";
import { endOfLog, headsAndBoundsAt } from "./long_read.ts";
import { canPrune } from "./pruning.ts";
import { untilFailure, type WaveLimit } from "./read_ahead.ts";
import type { OpenPart, ScanPart, ScanPlan } from "./scan_parts.ts";

/** Opens the first of `parts`, and the others up to one that fails. */
export async function openLogParts(
  plan: ScanPlan,
  parts: readonly ScanPart[],
  limit: WaveLimit,
  cold: ColdReader,
): Promise<OpenPart[]> {
  const { table, state } = plan;
  const buckets = parts.map((part) => part.buckets[0]);
  const { heads, bounds } = await headsAndBoundsAt(table, state, state.current.layout, buckets);
  // Retention moves the start of the feed before that of any log.
  const mayBeTrimmed = bounds.trimmed !== "";
  const filter = canPrune(plan.filter, state.metadata.columns) ? plan.filter : undefined;
  return await untilFailure(parts.map(async (part, index) => {
    const bucket = buckets[index];
    const { logStart } = mayBeTrimmed ? await bucket.actor.manifest() : EMPTY_MANIFEST;
    const head = await endOfLog(bucket, heads[index]);
    const log = { plan, part, head, logStart, filter, cold };
    return await (plan.reverse ? openBackward(log, limit.rows) : openForward(log));
  }));
}
