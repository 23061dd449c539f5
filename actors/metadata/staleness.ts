// "My table state was stale, so refresh and go again", for every caller.
//
// An instance works from its cached state of a table, and finds out afterwards whether that was current: from a check in
// its commit, or from a read of `current` beside its other reads. Stale metadata may make it refuse what it should take,
// or look for data that has been swept. So before it fails in one of those ways, it refreshes.
import { hasCode } from "../../storage/errors.ts";
import type { TableActor } from "./table_actor.ts";
import type { TableState } from "./table_state.ts";

/** What an attempt returns if it has seen, through the table's actor, that its state is stale. */
export const STALE_STATE: unique symbol = Symbol("stale state");

/** None of these leaves anything stored. */
function mayBeFromStaleState(error: unknown): boolean {
  return (["invalid", "too_large", "cursor_expired", "forbidden"] as const).some((code) => hasCode(error, code));
}

/** Throws `error`, unless it may have come of `state`, and the table has another layout now. */
export async function throwUnlessStale(table: TableActor, state: TableState, error: unknown): Promise<void> {
  if (!mayBeFromStaleState(error) || state.hasSameLayoutAs(await table.refresh())) throw error;
}

/** Runs `attempt` on the cached state, and again on a newer one for as long as that may be why it did not succeed. */
export async function withTableState<T>(
  table: TableActor,
  attempt: (state: TableState) => T | typeof STALE_STATE | Promise<T | typeof STALE_STATE>,
): Promise<T> {
  for (;;) {
    const state = table.cached ?? await table.state();
    try {
      const result = await attempt(state);
      if (result !== STALE_STATE) return result;
    } catch (error) {
      await throwUnlessStale(table, state, error);
    }
  }
}

/** Runs `read` until the table has had one layout from before it to after it. Only then does a failure count. */
export async function onOneLayout<T>(table: TableActor, read: (state: TableState) => Promise<T>): Promise<T> {
  for (;;) {
    const state = await table.state();
    const [outcome] = await Promise.allSettled([read(state)]);
    if (!state.hasSameLayoutAs(await table.refresh())) continue;
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }
}

/** Whether the table has been changed or dropped since `state`. False if that cannot be read. */
export function hasChanged(table: TableActor, state: TableState): Promise<boolean> {
  return table.refresh().then((fresh) => fresh !== state, (error) => hasCode(error, "not_found"));
}
