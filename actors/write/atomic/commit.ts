// An atomic commit from start to end: check its steps, wait for room, find their buckets, and queue it. Nothing of it is
// stored until all of it is, so if one of its tables changes meanwhile it simply starts again.
import { atStep, FreshetError, hasCode } from "../../../storage/errors.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import type { Reservation } from "../../../storage/room.ts";
import { hasChanged } from "../../metadata/staleness.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { Router } from "../../router/router.ts";
import type { StepOutcome } from "../../tablet/outcomes.ts";
import { type Call, type Duplicate, wantsOutcomes } from "../../tablet/share.ts";
import { reportOf, type RowReport } from "../returned.ts";
import { CALL_BYTES, enterWriteQueue } from "../write.ts";
import type { Committer } from "./committer.ts";
import { ABSENCES_MAX } from "./footprint.ts";
import { type CommitTable, createAbsent, routeCommit, type RoutedCommit } from "./routing.ts";
import { checkSteps, type CommitRequest, type Step, tablesOf } from "./steps.ts";

export interface StepWritten extends RowReport {
  readonly rows: number;
  readonly changed: number;
}

/** As `AtomicResult`, with rows as they are stored. */
export type Committed =
  | { readonly ok: true; readonly duplicate: boolean; readonly results: readonly StepWritten[] }
  | { readonly ok: false; readonly step: number; readonly row: number };

type CommitTables = ReadonlyMap<string, CommitTable>;

/** A commit that starts again this often makes its absent partitions, since others keep being made beside them. */
const ATTEMPTS_ON_ABSENCE_MAX = 4;

export class AtomicCall {
  #room: Reservation | undefined;
  #attempts = 0;

  constructor(
    private readonly router: Router,
    private readonly committer: Committer,
    private readonly steps: readonly Step[],
    private readonly request: CommitRequest,
  ) {}

  /** Call it once. */
  async run(): Promise<Committed> {
    const { counters } = this.router.context;
    const names = tablesOf(this.steps);
    counters.writesUnderWay++;
    try {
      for (;;) {
        this.request.signal?.throwIfAborted();
        const tables = this.#cachedTables(names) ?? await this.#unsealedTables(names);
        const committed = await this.#attempt(tables);
        if (committed) return committed;
      }
    } catch (error) {
      throw this.#located(error);
    } finally {
      counters.writesUnderWay--;
      this.#room?.resize(0);
    }
  }

  /** A table that does not exist is the fault of the first step that names it. */
  #located(error: unknown): unknown {
    if (!hasCode(error, "not_found") || error.details.step !== undefined) return error;
    const step = this.steps.findIndex(({ table }) => table === error.details.table);
    return step < 0 ? error : atStep(error, step);
  }

  #cachedTables(names: readonly string[]): CommitTables | undefined {
    const tables = new Map<string, CommitTable>();
    for (const name of names) {
      const table = this.router.table(name);
      const state = table.actor.cached;
      if (!state || state.current.intent) return undefined;
      tables.set(name, { table, state, routes: table.routes(state) });
    }
    return tables;
  }

  async #unsealedTables(names: readonly string[]): Promise<CommitTables> {
    for (;;) {
      await allOf(names.map((name) => this.router.table(name).actor.unsealed()));
      const tables = this.#cachedTables(names);
      if (tables) return tables;
    }
  }

  /** Undefined if it is to start again. */
  async #attempt(tables: CommitTables): Promise<Committed | undefined> {
    let queued: { calls: readonly Call[]; routed: RoutedCommit };
    try {
      const checked = checkSteps(this.steps, (name) => tables.get(name)!.state, this.request);
      if (!this.#room) {
        const room = enterWriteQueue(
          this.router.context,
          checked.bytes + CALL_BYTES * this.steps.length,
          this.request.signal,
        );
        this.#room = room instanceof Promise ? await room : room;
      }
      const routed = routeCommit(tables, checked);
      queued = { calls: checked.calls, routed: routed instanceof Promise ? await routed : routed };
    } catch (error) {
      if (await mayBeFromStaleState(error, tables)) return undefined;
      throw error;
    }
    const { calls, routed } = queued;
    if (routed.absences.size > (++this.#attempts > ATTEMPTS_ON_ABSENCE_MAX ? 0 : ABSENCES_MAX)) {
      await createAbsent(routed, routed.absent.keys());
      return undefined;
    }
    const answer = await this.committer.submit(routed);
    if (answer.kind === "made") return this.#made(calls, answer.shares);
    if (answer.kind === "repeat") return this.#repeated(calls, tables, answer.marks);
    if (answer.kind === "unmet") return { ok: false, step: answer.step, row: answer.row };
    if (answer.kind === "failed") throw answer.error;
    if (answer.kind === "lacks") await createAbsent(routed, answer.partitions);
    return undefined;
  }

  #made(calls: readonly Call[], shares: readonly StepOutcome[]): Committed {
    const { counters } = this.router.context;
    for (const { op, rows } of calls) if (op !== "check") counters.rowsWritten += rows.length;
    return { ok: true, duplicate: false, results: resultsOf(calls, shares) };
  }

  /** What a client's earlier attempt of this very call did is told as this one's own. */
  async #repeated(calls: readonly Call[], tables: CommitTables, marks: readonly Duplicate[]): Promise<Committed> {
    const shares = marks.flatMap(({ steps }) => steps);
    // The first call's rows may be of a schema that this one's state does not have.
    const stateFor = ({ state, returning }: Call): TableState | Promise<TableState> =>
      returning ? tables.get(state.metadata.name)!.table.actor.refresh() : state;
    const states = await allOf(calls.map(stateFor));
    const readable = calls.map((call, step) => ({ ...call, state: states[step] }));
    if (marks.some(({ ownChanges }) => ownChanges !== undefined)) return this.#made(readable, shares);
    return {
      ok: true,
      duplicate: true,
      results: resultsOf(readable, shares.map((share) => ({ ...share, changed: 0 }))),
    };
  }
}

/** An instance refreshes before it refuses. */
async function mayBeFromStaleState(error: unknown, tables: CommitTables): Promise<boolean> {
  if (!(error instanceof FreshetError) || hasCode(error, "unavailable") || hasCode(error, "overloaded")) return false;
  const changes = await Promise.all([...tables.values()].map(({ table, state }) => hasChanged(table.actor, state)));
  return changes.includes(true);
}

function resultsOf(calls: readonly Call[], shares: readonly StepOutcome[]): StepWritten[] {
  const byStep = calls.map((): StepOutcome[] => []);
  for (const share of shares) byStep[share.step].push(share);
  return calls.map((call, step) => {
    const rows = call.rows.length;
    const changed = byStep[step].reduce((sum, share) => sum + share.changed, 0);
    if (!wantsOutcomes(call)) return { rows, changed };
    const outcomes = byStep[step].flatMap((share) => share.outcomes ?? []);
    return { rows, changed, ...reportOf(outcomes, rows, call.returning && call.state) };
  });
}
