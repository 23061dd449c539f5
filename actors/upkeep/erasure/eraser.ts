// Works through a table's open erasures, oldest first: `removal.ts` for each, and then `purge.ts`.
import { FreshetError } from "../../../storage/errors.ts";
import { backOff } from "../../../storage/host.ts";
import { copyOf } from "../../../storage/schema/copy.ts";
import type { OpenErasure } from "../../../storage/table/metadata_data.ts";
import { Budget } from "../../budget.ts";
import type { Lake } from "../../lake/port.ts";
import { readErasure } from "../../metadata/erasures.ts";
import { ifTableExists, noSuchTable } from "../../metadata/table_actor.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { OpenTable } from "../../router/router.ts";
import { Interrupted } from "./entries.ts";
import { ErasureJob, type ErasureRecord, Overtaken, rowsTakenBy } from "./job.ts";
import { finish, graceEnd, isPrepared, prepare, viewsOf } from "./purge.ts";
import { advanceRemoval, beginErasure } from "./removal.ts";

/** They are prepared in order, so these are the last ones. */
async function unprepared(state: TableState, erasures: readonly OpenErasure[]): Promise<OpenErasure[]> {
  let first = erasures.length;
  for (; first > 0; first--) {
    const record = await readErasure<ErasureRecord>(state, erasures[first - 1].id);
    if (!record || isPrepared(record)) break;
  }
  return erasures.slice(first);
}

export class Eraser {
  /** Whether it has taken a step. It takes one whatever its budget. */
  #hasWorked = false;

  /** `signal` is the budget's. */
  constructor(
    private readonly table: OpenTable,
    private readonly lake: () => Promise<Lake>,
    private readonly budget: Budget,
    private readonly signal: AbortSignal,
  ) {}

  /** Brings the erasures up to that id to `removed`. Returns false if time ran out. */
  async remove(through = Infinity): Promise<boolean> {
    const state = await this.table.actor.refresh();
    for (const { id, stage } of state.metadata.erasures) {
      if (id > through || stage === "removed") continue;
      const step = (job: ErasureJob): Promise<boolean> => advanceRemoval(job, this.lake, this.budget, this.signal);
      if (!await this.#stepWhile(state, id, (job) => job.stage !== "removed", step)) return false;
    }
    return true;
  }

  /** Returns whether nothing is left that is due. */
  async run(): Promise<boolean> {
    const { table, lake, budget } = this;
    if (!await this.remove()) return false;
    const state = await table.actor.refresh();
    const removed = state.metadata.erasures.filter(({ stage }) => stage === "removed");
    for (const { id } of await unprepared(state, removed)) {
      if (!await this.#stepWhile(state, id, (job) => !isPrepared(job.record), (job) => prepare(job, lake, budget))) {
        return false;
      }
    }
    let areViewsDone = true;
    for (const view of removed.length > 0 ? viewsOf(table, state) : []) {
      if (!await ifTableExists(view.actor.refresh())) continue;
      const eraser = new Eraser(view, lake, budget, this.signal);
      areViewsDone = await eraser.run() && areViewsDone;
    }
    // They end in order, so that a cursor can say by one number which of them it has seen.
    const isDue = ({ record, state: { metadata } }: ErasureJob): boolean =>
      metadata.erasures[0].id === record.id && graceEnd(table, record) <= table.context.host.now();
    for (const { id } of removed) {
      if (!await this.#stepWhile(state, id, isDue, (job) => finish(job, lake, budget))) return false;
      if (table.actor.cached?.metadata.erasures[0]?.id === id) break;
    }
    return areViewsDone;
  }

  /** Returns false if a step did not get through, or time ran out. An instance takes one step of a table at a time. */
  async #stepWhile(
    state: TableState,
    id: number,
    isWanted: (job: ErasureJob) => boolean,
    step: (job: ErasureJob) => Promise<boolean>,
  ): Promise<boolean> {
    const { table, budget } = this;
    for (let losses = 0;;) {
      const outcome = await table.tasks.erasing.run(async () => {
        const job = await ErasureJob.read(table, state, id);
        if (!job || !isWanted(job)) return "done";
        if (this.#hasWorked && budget.spent) return "left";
        this.#hasWorked = true;
        try {
          return await step(job) ? "stepped" : "left";
        } catch (error) {
          if (error instanceof Overtaken) return "lost";
          if (error instanceof Interrupted || (this.signal.aborted && error === this.signal.reason)) return "left";
          // Once another instance has moved it on, what this one was reading may be gone.
          const { versionstamp } = await table.context.store.get(job.check.key).catch(() => job.check);
          if (versionstamp === job.check.versionstamp) throw error;
          return "lost";
        }
      });
      if (outcome === "done" || outcome === "left") return outcome === "done";
      if (outcome === "lost") await backOff(table.context.host, losses++);
    }
  }
}

/** Resolves once no read has the rows of the erasures up to that id. */
export async function finishRemovals(
  table: OpenTable,
  lake: () => Promise<Lake>,
  signal: AbortSignal,
  through = Infinity,
): Promise<void> {
  const { host } = table.context;
  const eraser = new Eraser(table, lake, new Budget(host, Infinity, signal), signal);
  for (let attempt = 0; !await eraser.remove(through); attempt++) {
    signal.throwIfAborted();
    await backOff(host, attempt);
  }
}

export async function erase(
  table: OpenTable,
  where: unknown,
  lake: () => Promise<Lake>,
  { signal, callId }: { signal: AbortSignal; callId?: string },
): Promise<{ rows: number }> {
  signal.throwIfAborted();
  const { id, state } = await beginErasure(table, copyOf(where), callId);
  try {
    await finishRemovals(table, lake, signal, id);
  } catch (error) {
    if (!(error instanceof FreshetError) || error.code === "not_found" || error === signal.reason) throw error;
    const rest = "The erasure is recorded, and upkeep will finish it when it can.";
    throw new FreshetError(error.code, `${error.message} ${rest}`, error.details);
  }
  if ((await table.actor.state()).keys.space !== state.keys.space) throw noSuchTable(table.name);
  return { rows: await rowsTakenBy(state, id) };
}

/** When the table's erasures next have work for upkeep, or Infinity. */
export async function nextErasure(table: OpenTable, state: TableState): Promise<number> {
  const { erasures } = state.metadata;
  if (erasures.length === 0) return Infinity;
  const [first, last] = await Promise.all(
    [erasures[0], erasures.at(-1)!].map(({ id }) => readErasure<ErasureRecord>(state, id)),
  );
  return first && last && isPrepared(last) ? graceEnd(table, first) : table.context.host.now();
}
