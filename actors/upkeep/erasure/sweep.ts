// Deletes what may still hold an erasure's rows and is no longer part of the table, without waiting for the sweeper's times:
// former generations, abandoned stages and trash.
import type { StageRecord } from "../../../storage/kv/blobs.ts";
import { under } from "../../../storage/kv/keys.ts";
import { decodeRecord } from "../../../storage/kv/records.ts";
import type { Budget } from "../../budget.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { mayMatch } from "../../read/scan_parts.ts";
import { decodeTrash } from "../../wal/holds.ts";
import { GenerationSweep } from "../generations.ts";
import { isTrashInUse, TableSweep } from "../sweeper.ts";
import type { ErasureJob } from "./job.ts";

/**
 * A former generation with idempotency marks is kept for a day. Those of a primary-key table that may have a version let go
 * of their rows now. Returns their ids.
 */
async function dropFormerRows(job: ErasureJob, state: TableState): Promise<Set<string> | undefined> {
  const dropped = new Set<string>();
  if (!state.keyed) return dropped;
  for await (const entry of state.blobs.store.list(state.keys.all("trash"))) {
    const { generation } = decodeTrash(entry.value);
    if (!generation || !mayMatch({ state, filter: job.filter }, { key: generation.partition })) continue;
    if (generation.until > job.record.cleanLayout!) continue;
    if (!await new GenerationSweep(job.table, state, generation).keepOnlyMarks()) return undefined;
    dropped.add(generation.id);
  }
  return dropped;
}

/** Whether a caller's write from before the cut is staged, and has neither been published nor lapsed. */
async function hasOpenStage({ record }: ErasureJob, { blobs: { store }, keys }: TableState): Promise<boolean> {
  for await (const entries of store.batches(under(keys.all("stage")))) {
    const stages = entries.map(({ value }) => decodeRecord<StageRecord>(value));
    if (stages.some(({ time, since = time, published }) => !published && since <= record.time)) return true;
  }
  return false;
}

/** Returns whether nothing is left. */
export async function sweepAtOnce(job: ErasureJob, budget: Budget): Promise<boolean> {
  const { table, record: { trashThrough, cleanSince } } = job;
  const state = await table.actor.latestUnsealed();
  if (state.keys.space !== job.state.keys.space || await isTrashInUse(table)) return false;
  const dropped = await dropFormerRows(job, state);
  if (!dropped) return false;
  const sweep = new TableSweep(table, state, budget);
  // A flush, merge or rescale that began before the runs were clean starts again.
  if (!await sweep.stages(({ since, isCopy }) => isCopy === true && since! <= cleanSince!)) return false;
  const isSwept = await sweep.trash(({ entry, shard, blobs }) =>
    (shard !== undefined || blobs !== undefined) &&
    (entry.versionstamp <= trashThrough! || (shard !== undefined && dropped.has(shard.generation)))
  );
  return isSwept && !await isTrashInUse(table) && !await hasOpenStage(job, state);
}
