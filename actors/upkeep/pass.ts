// One pass of upkeep over the database. Tables that are due are visited side by side, each with a share of the budget,
// and dropped tables are swept beside them. Those that run out of time share what the others have left.
import { hasCode } from "../../storage/errors.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import type { Budget } from "../budget.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { type NextWork, nextWork, NO_WORK } from "./next_work.ts";
import { sweepOrphans } from "./orphans.ts";
import { isTrickle, patienceMs } from "./patience.ts";
import {
  callRoll,
  deadlineOf,
  type DueTable,
  endRollCall,
  isDue,
  isRollCallDue,
  keepsNote,
  type Manner,
  markOverdue,
  readSchedule,
  reschedule,
  type Schedule,
  whileWritten,
} from "./schedule.ts";

/** A visit has a few calls of its own in flight. Its work on buckets waits for lanes, which all visits share. */
const TABLES_AT_ONCE = 16;

/** Does a table's upkeep, and returns whether it is up to date. Without `chores`, that is only its views, rollups and lake. */
export type TableVisitor = (table: OpenTable, budget: Budget, chores: boolean) => Promise<boolean>;

export class Pass {
  /** The tables that this pass will not visit again, and whether each is up to date. */
  readonly #ended = new Map<string, boolean>();
  /** The tables that exist and have been visited, and are on the schedule for whatever work they still have. */
  readonly #rescheduled = new Set<string>();
  /** The views and rollups of those that this round has fed. Their own visits may have come before their rows did. */
  readonly #fedLate = new Set<string>();
  readonly #failures: unknown[] = [];
  /** Whether a visit of this round may have given a table work that it has not had time for. */
  #wantsRound = false;

  constructor(
    private readonly router: Router,
    private readonly budget: Budget,
    private readonly manner: Manner,
    private readonly visit: TableVisitor,
  ) {}

  /** Returns whether everything is up to date. A failure stops no other table, and the first is thrown at the end. */
  async run(): Promise<boolean> {
    const parts = [this.#visitTables(), sweepOrphans(this.router.context, this.budget)];
    const outcomes = await Promise.all(parts.map((part) => part.catch((error) => this.#fail(error))));
    if (this.#failures.length > 0) throw this.#failures[0];
    return !outcomes.includes(false);
  }

  async #visitTables(): Promise<boolean> {
    const { context } = this.router;
    const schedule = await readSchedule(context);
    let hasReachedAll =
      await (isRollCallDue(context, schedule) ? this.#rollCall(schedule) : this.#round(this.#dueIn(schedule)));
    while (hasReachedAll && this.#wantsRound) {
      const due = this.#dueIn(await readSchedule(context));
      if (due.length > 0 && this.budget.spent) return false;
      hasReachedAll = await this.#round(due);
    }
    return hasReachedAll && this.#ended.values().every((isDone) => isDone);
  }

  #dueIn({ tables }: Schedule): DueTable[] {
    const now = this.router.context.host.now();
    return tables.filter((table) => isDue(table, this.manner, now) && !this.#ended.has(table.name));
  }

  /** A round of every table. If none could be visited, there is nothing to record, and the next pass tries again. */
  async #rollCall(schedule: Schedule): Promise<boolean> {
    const { context } = this.router;
    const time = context.host.now();
    const tables = await callRoll(context, schedule);
    const hasReachedAll = await this.#round(tables, false);
    const missed = tables.filter(({ name }) => !this.#rescheduled.has(name) && !this.#ended.get(name));
    if (this.#rescheduled.size > 0) await endRollCall(context, time, missed);
    return hasReachedAll;
  }

  /** Starts at a random table, so that a short budget starves none. Returns whether it came to them all. */
  async #round(due: readonly DueTable[], mayLeave = this.manner.routine): Promise<boolean> {
    const first = Math.floor(this.router.context.host.random() * due.length);
    let started = 0;
    this.#wantsRound = false;
    await mapConcurrently([...due.slice(first), ...due.slice(0, first)], async (table) => {
      if (started > 0 && this.budget.spent) return;
      const waves = Math.ceil((due.length - started++) / TABLES_AT_ONCE);
      await this.#visitTable(table, this.budget.share(waves), mayLeave).catch(async (error) => {
        this.#ended.set(table.name, this.#fail(error));
        // The visit's failure is the one to tell, and KV may be the cause of both.
        await markOverdue(this.router.context, table).catch(() => {});
      });
    }, TABLES_AT_ONCE);
    for (const name of this.#fedLate) this.#ended.delete(name);
    this.#fedLate.clear();
    return started === due.length;
  }

  /** Whether the table's chores may wait. A table that keeps its note is asked in every pass, so that is kept cheap. */
  async #mayWait(table: OpenTable, due: DueTable, keepNote: boolean): Promise<boolean> {
    const { context, context: { host, store } } = this.router;
    if (store.local || deadlineOf(due) <= host.now()) return false;
    const state = await table.actor.refresh();
    const waitMs = patienceMs(context, state);
    if (waitMs === 0) return false;
    return keepNote ? await isTrickle(state, waitMs) : (await nextWork(table)).deadline > host.now();
  }

  /** If it throws, the table stays on the schedule as it was. */
  async #visitTable(due: DueTable, share: Budget, mayLeave: boolean): Promise<void> {
    const { context } = this.router;
    const table = this.router.table(due.name);
    const keepNote = keepsNote(due, context.host.now());
    let isLeft: boolean;
    let isDone: boolean;
    let waitMs: number;
    let next: NextWork;
    try {
      isLeft = mayLeave && await this.#mayWait(table, due, keepNote);
      isDone = await this.visit(table, share, !isLeft);
      waitMs = patienceMs(context, await table.actor.state());
      next = isDone && keepNote ? whileWritten(context.host.now(), waitMs) : await nextWork(table);
    } catch (error) {
      // The table that is missing may be another, which a view or a rollup reads.
      if (!hasCode(error, "not_found") || table.actor.cached) throw error;
      this.#ended.set(due.name, true);
      return reschedule(context, due, false, NO_WORK);
    }
    const isOutOfTime = !isDone && share.spent && !this.budget.spent;
    if (!isOutOfTime) this.#ended.set(due.name, isDone);
    // A visit writes to the table's views and rollups, which may not have been due.
    const metadata = table.actor.cached?.metadata;
    const dependents = metadata?.data.dependents ?? [];
    this.#wantsRound ||= isOutOfTime || dependents.length > 0;
    if (metadata?.source) dependents.forEach(({ name }) => this.#fedLate.add(name));
    if (!isDone) {
      const time = Math.min(next.time, context.host.now());
      next = { ...next, time, deadline: Math.min(next.deadline, context.host.now()) };
    }
    // The alarms of chores that were left stand, or their deadline would never come.
    const keepsAlarms = isLeft && isDone && keepNote && due.alarms.length > 0;
    if (keepsAlarms) await reschedule(context, { ...due, alarms: [] }, keepNote, NO_WORK, waitMs);
    else await reschedule(context, due, keepNote, next, waitMs);
    this.#rescheduled.add(due.name);
  }

  #fail(error: unknown): false {
    if (!hasCode(error, "not_found")) this.#failures.push(error);
    return false;
  }
}
