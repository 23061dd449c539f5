// Brings a view or a rollup level for a `fresh` read. When it is level already, showing that takes one round trip.
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { Budget } from "../budget.ts";
import type { Lake } from "../lake/port.ts";
import { FEEDER_JOB } from "../metadata/job_records.ts";
import { STALE_STATE, withTableState } from "../metadata/staleness.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { OpenTable } from "../router/router.ts";
import { lastStamp } from "../router/wakeups.ts";
import { feederOf } from "./feeders.ts";
import type { FeederRecord } from "./progress.ts";

/** Deletes a table's expired rows, and says whether it got through them all. It gives way to another instance that does. */
export type ExpiryStep = (table: OpenTable, budget: Budget) => Promise<boolean>;

/** After these, the read leaves the rest to that instance. */
const EXPIRY_ATTEMPTS_MAX = 8;

/** A view that lacks a group's row gives no answer, as its aggregate would not. */
export function throwIfFaulty(record: FeederRecord | undefined): void {
  if (record?.fault) throw new FreshetError(record.fault.code, record.fault.message);
}

/** The source's own error may quote its rows, which a reader of `table` need have no right to. */
export function errorForSource(table: OpenTable, source: OpenTable, error: unknown): unknown {
  if (!hasCode(error, "invalid") && !hasCode(error, "too_large")) return error;
  return new FreshetError(error.code, stuckSource(table.name, source.name));
}

export function stuckSource(name: string, source: string): string {
  return `Cannot bring ${name} up to date, since its source ${source} is not. Describe ${source} to see why.`;
}

/** Reads of such a table leave out rows that it has yet to delete, and that its views still count. */
function hidesExpired({ keyed, ttl }: TableMetadata): boolean {
  return keyed && ttl !== null && !ttl.archive;
}

async function deleteExpired(source: OpenTable, expire: ExpiryStep, budget: Budget): Promise<void> {
  for (let attempt = 0; attempt < EXPIRY_ATTEMPTS_MAX && !budget.spent; attempt++) {
    if (await expire(source, budget)) return;
    await backOff(source.context.host, attempt);
  }
}

/**
 * Resolves once the table has all that was acknowledged before the call. Any other table has that already. With `expire`, a
 * view has also lost the rows that had expired by then.
 */
export function catchUp(
  table: OpenTable,
  lake: () => Promise<Lake>,
  signal: AbortSignal,
  expire?: ExpiryStep,
): Promise<void> {
  const { actor, context: { host, store } } = table;
  return withTableState(actor, async (state) => {
    signal.throwIfAborted();
    const feeder = feederOf(table, state, lake);
    const source = state.metadata.source && table.router.table(state.metadata.source.sourceName);
    const known = source && await ifTableExists(source.actor.state());
    if (!feeder || !known) return await actor.refresh() === state ? undefined : STALE_STATE;
    // Cached states of tables that have been replaced may name each other in a ring.
    if (known.metadata.source && known.current.id === state.metadata.source.sourceId) {
      try {
        await catchUp(source, lake, signal, expire);
      } catch (error) {
        if (hasCode(error, "not_found") && await actor.refresh() !== state) return STALE_STATE;
        throw errorForSource(table, source, error);
      }
    }

    const budget = new Budget(host, Infinity, signal);
    const { view } = state.metadata;
    if (expire && view?.sourceId === known.current.id && hidesExpired(known.metadata)) {
      await deleteExpired(source, expire, budget);
    }

    const keys = [actor.key, source.actor.key, state.keys.named("job", FEEDER_JOB)];
    const [through, [current, sourceCurrent, record]] = await Promise.all([lastStamp(known), store.getMany(keys)]);
    // A layout change adds to the feed when it is finished, which may be only now.
    const isCurrent = (await actor.observe(current)).keys.space === state.keys.space &&
      known.hasSameLayoutAs(await source.actor.observe(sourceCurrent));
    if (!isCurrent) return STALE_STATE;
    feeder.observe(record);
    if (!feeder.isLevel(through)) await feeder.run(budget, through);
    signal.throwIfAborted();
    throwIfFaulty(feeder.record);
  });
}
