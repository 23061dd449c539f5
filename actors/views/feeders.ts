// Which feeder a table has.
import { hasCode } from "../../storage/errors.ts";
import type { Budget } from "../budget.ts";
import type { Lake } from "../lake/port.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import type { Feeder } from "./feeder.ts";
import { Rollup } from "./rollup.ts";
import { ViewFeeder } from "./view.ts";

/** Undefined for a table that is neither a view nor a rollup. */
export function feederOf(table: OpenTable, state: TableState, lake: () => Promise<Lake>): Feeder | undefined {
  if (state.metadata.view) return new ViewFeeder(table, state, lake);
  return state.metadata.rollup ? new Rollup(table, state, lake) : undefined;
}

/** Runs the feeder of the table that has that name now, whatever had it when this instance last looked. */
export async function feed(table: OpenTable, lake: () => Promise<Lake>, budget: Budget): Promise<Feeder | undefined> {
  const { actor } = table;
  const state = actor.cached?.metadata.source ? actor.cached : await actor.refresh();
  const feeder = feederOf(table, state, lake);
  try {
    await feeder?.run(budget);
    return feeder;
  } catch (error) {
    const isReplaced = actor.cached !== undefined && actor.cached.keys.space !== state.keys.space;
    if (!hasCode(error, "not_found") || !isReplaced) throw error;
    return await feed(table, lake, budget);
  }
}
