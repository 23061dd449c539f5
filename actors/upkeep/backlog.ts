// How far behind upkeep is in the whole database. It takes two reads, and looks at no table.
import type { Context } from "../context.ts";
import { listOrphans, orphanEnd } from "./orphans.ts";
import { readSchedule, ROLL_CALL_MS, waitingSince } from "./schedule.ts";

export interface Backlog {
  /** Tables with work that is overdue, dropped ones included. */
  readonly tables: number;
  /** How long the oldest of that work has waited. */
  readonly ms: number;
}

export async function readBacklog(context: Context): Promise<Backlog> {
  const [{ tables, rollCall }, orphans] = await Promise.all([readSchedule(context), listOrphans(context)]);
  const now = context.host.now();
  const dueTimes = [...tables.map(waitingSince), ...orphans.map((entry) => orphanEnd(context, entry))];
  const overdue = dueTimes.filter((time) => time <= now);
  // A late roll call shows that no pass runs at all, even if writers keep every note new.
  const oldest = overdue.reduce((first, time) => Math.min(first, time), (rollCall ?? Infinity) + ROLL_CALL_MS);
  return { tables: overdue.length, ms: Math.max(0, now - oldest) };
}
