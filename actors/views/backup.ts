// What a backup must do so that the copy of a view follows the erasures that the copy of its source has.
import { decodeRecord } from "../../storage/kv/records.ts";
import type { Found } from "../../storage/kv/store.ts";
import { Budget } from "../budget.ts";
import type { Lake } from "../lake/port.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { type FeederRecord, feederRecord } from "./progress.ts";
import { ViewFeeder } from "./view.ts";

function isOutOfFeed(record: FeederRecord | undefined): boolean {
  return (record?.takeOut?.stages.length ?? 0) > 0;
}

/** A backup has no earlier moments of a table, so a view must be done with the one from which it takes an erasure out. */
export async function finishTakeOut(
  view: OpenTable,
  state: TableState,
  lake: () => Promise<Lake>,
  signal: AbortSignal,
): Promise<void> {
  while (isOutOfFeed(await feederRecord(state))) {
    signal.throwIfAborted();
    await new ViewFeeder(view, state, lake).run(new Budget(view.context.host, 0));
  }
}

/**
 * Whether the backup must start again. `first` was the table's state before any view's record was read, and `captured` and
 * `jobs` are what the backup has. A source whose erasure has moved on may lack rows that a view's copy has yet to take out.
 */
export function isAmidErasure(first: TableState, captured: TableState, jobs: readonly Found[]): boolean {
  const { view, data: { dependents }, erasures } = captured.metadata;
  if (view && jobs.some(({ value }) => isOutOfFeed(decodeRecord<FeederRecord>(value)))) return true;
  return dependents.length > 0 && JSON.stringify(erasures) !== JSON.stringify(first.metadata.erasures);
}
