// Counts the rare paths of expiry and erasure that the history does not show, by watching some of the engine's methods.
import { RowDraft } from "../../../actors/tablet/draft.ts";
import { ErasureJob } from "../../../actors/upkeep/erasure/job.ts";
import { isRow } from "../../../storage/codec/rows.ts";
import type { Cluster } from "../cluster.ts";

/** It watches until it is disposed of. */
export function countLifecyclePaths(cluster: Cluster): Disposable {
  const { apply } = RowDraft.prototype;
  const { read } = ErasureJob;
  RowDraft.prototype.apply = function (share, stored, first) {
    const applied = apply.call(this, share, stored, first);
    const { call: { removal }, rows } = share;
    const found = rows.filter((_, at) => stored[first + at] !== undefined && isRow(stored[first + at])).length;
    if (removal && applied.changed < found) {
      cluster.count(`${removal === "erase" ? "erase" : "expiry"}: spares a row that was written meanwhile`);
    }
    return applied;
  };
  /** The instance that first took up each step of each erasure. */
  const workers = new Map<string, string>();
  ErasureJob.read = async function (table, state, id) {
    const job = await read.call(this, table, state, id);
    if (!job) return job;
    const step = job.stage === "removed" ? job.record.step ?? "runs" : job.stage;
    const name = `${state.keys.space} ${id} ${step}`;
    if (!workers.has(name)) workers.set(name, table.context.instance);
    if (workers.get(name) !== table.context.instance) cluster.count(`erase: a second instance at ${step}`);
    return job;
  };
  return {
    [Symbol.dispose]() {
      RowDraft.prototype.apply = apply;
      ErasureJob.read = read;
    },
  };
}
