// Sees a table's new indexes through to their use. On a file, nothing else would build them once the command has gone.
import { setTimeout as sleep } from "node:timers/promises";
import type { Description, Table } from "../../actors/api/types.ts";
import { duration } from "./layout.ts";
import { redraw, remark } from "./terminal.ts";

/** Upkeep does other work too, so it is run in slices, which end once the indexes are in use. */
const SLICE_MS = 5000;
/** Between looks, when upkeep has nothing to do and the indexes are still not in use. */
const PAUSE_MS = 200;
const REDRAW_MS = 100;

/** What the user should know of indexes that the command leaves unfinished. */
export function unfinishedText(table: string, building: readonly string[]): string {
  return `Not in use yet: ${building.join(", ")}. A running server goes on building, and so does ` +
    `freshet maintain ${table}.`;
}

/** Returns the table's description once no index is building. `first` is the latest that the caller has. */
export async function finishIndexes(table: Table, first: Description, signal: AbortSignal): Promise<Description> {
  let description = first;
  const building = (): string[] => description.building ?? [];
  if (building().length === 0) return description;

  const startedAt = performance.now();
  const draw = (): void => redraw(`Building ${building().join(", ")}  ${duration(performance.now() - startedAt)}`);
  const timer = Deno.stderr.isTerminal() ? setInterval(draw, REDRAW_MS) : undefined;
  let hasEnded = false;
  const end = (): void => {
    if (hasEnded) return;
    hasEnded = true;
    clearInterval(timer);
    if (timer !== undefined) redraw("");
    if (building().length > 0) remark(`${table.name} is altered. ${unfinishedText(table.name, building())}`);
  };
  // An interrupted command may be made to exit before upkeep has come to a stop.
  signal.addEventListener("abort", end);
  try {
    while (building().length > 0) {
      const { done } = await table.maintain({ budgetMs: SLICE_MS, signal });
      description = await table.describe();
      if (done && building().length > 0) await sleep(PAUSE_MS, undefined, { signal });
    }
    return description;
  } finally {
    end();
  }
}
