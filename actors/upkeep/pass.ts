// One pass of upkeep over the database. Tables that are due are visited side by side, each with a share of the budget,
// and dropped tables are swept beside them. Those that run out of time share what the others have left.
import { hasCode } from "../../storage/errors.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import type { Budget } from "../budget.ts";
import type { OpenTable, Router } from "../router/router.ts";
import { type NextWork, nextWork, NO_WORK } from "./next_work.ts";
import { sweepOrphans } from "./orphans.ts";
import {
  callRoll,
  type DueTable,
  endRollCall,
  isDue,
  isRollCallDue,
  keepsNote,
  markOverdue,
  readSchedule,
  reschedule,
  type Schedule,
} from "./schedule.ts";

/** A visit has a few calls of its own in flight. Its work on buckets waits for lanes, which all visits share. */
const TABLES_AT_ONCE = 16;

/** Does a table's upkeep, and returns whether all of it is up to date. */
export type TableVisitor = (table: OpenTable, budget: Budget) => Promise<boolean>;

export class Pass {
  /** The tables that this pass will not visit again, and whether each is up to date. */
  readonly #ended = new Map<string, boolean>();
  /** The tables that exist and have been visited, and are on the schedule for whatever work they still have. */
  readonly #rescheduled = new Set<string>();
  /** The rollups of rollups that this round has fed. Their own visits may have come before their rows did. */
  readonly #fedLate = new Set<string>();
  readonly #failures: unknown[] = [];
  /** Whether a visit of this round may have given a table work that it has not had time for. */
  #wantsRound = false;

  /** With `force`, it also visits the tables whose lakes lag by less than their freshness allows. */
  constructor(
    private readonly router: Router,
    private readonly budget: Budget,
    private readonly force: boolean,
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
    return tables.filter((table) => isDue(table, this.force) && !this.#ended.has(table.name));
  }

  /** A round of every table. If none could be visited, there is nothing to record, and the next pass tries again. */
  async #rollCall(schedule: Schedule): Promise<boolean> {
    const { context } = this.router;
    const time = context.host.now();
    const tables = await callRoll(context, schedule);
    const hasReachedAll = await this.#round(tables);
    const missed = tables.filter(({ name }) => !this.#rescheduled.has(name) && !this.#ended.get(name));
    if (this.#rescheduled.size > 0) await endRollCall(context, time, missed);
    return hasReachedAll;
  }

  /** Starts at a random table, so that a short budget starves none. Returns whether it came to them all. */
  async #round(due: readonly DueTable[]): Promise<boolean> {
    const first = Math.floor(this.router.context.host.random() * due.length);
    let started = 0;
    this.#wantsRound = false;
    await mapConcurrently([...due.slice(first), ...due.slice(0, first)], async (table) => {
      if (started > 0 && this.budget.spent) return;
      const waves = Math.ceil((due.length - started++) / TABLES_AT_ONCE);
      await this.#visitTable(table, this.budget.share(waves)).catch(async (error) => {
        this.#ended.set(table.name, this.#fail(error));
        // The visit's failure is the one to tell, and KV may be the cause of both.
        await markOverdue(this.router.context, table).catch(() => {});
      });
    }, TABLES_AT_ONCE);
    for (const name of this.#fedLate) this.#ended.delete(name);
    this.#fedLate.clear();
    return started === due.length;
  }

  /** If it throws, the table stays on the schedule as it was. */
  async #visitTable(due: DueTable, share: Budget): Promise<void> {
    const { context } = this.router;
    const table = this.router.table(due.name);
    const keepNote = keepsNote(due, context.host.now());
    let isDone: boolean;
    let next: NextWork;
    try {
      isDone = await this.visit(table, share);
      next = isDone && keepNote ? NO_WORK : await nextWork(table);
    } catch (error) {
      // The table that is missing may be another, which a rollup reads.
      if (!hasCode(error, "not_found") || table.actor.cached) throw error;
      this.#ended.set(due.name, true);
      return reschedule(context, due, false, NO_WORK);
    }
    const isOutOfTime = !isDone && share.spent && !this.budget.spent;
    if (!isOutOfTime) this.#ended.set(due.name, isDone);
    // A visit writes to the table's rollups, which may not have been due.
    const metadata = table.actor.cached?.metadata;
    const rollups = metadata?.data.dependents ?? [];
    this.#wantsRound ||= isOutOfTime || rollups.length > 0;
    if (metadata?.rollup) rollups.forEach(({ name }) => this.#fedLate.add(name));
    const time = isDone ? next.time : Math.min(next.time, context.host.now());
    await reschedule(context, due, keepNote, { ...next, time });
    this.#rescheduled.add(due.name);
  }

  #fail(error: unknown): false {
    if (!hasCode(error, "not_found")) this.#failures.push(error);
    return false;
  }
}
