// An atomic commit from start to end: check its steps, wait for room, find their buckets, and queue it. Nothing of it is
// stored until all of it is, so if one of its tables changes meanwhile it simply starts again.
import { atStep, FreshetError, hasCode } from "../../../storage/errors.ts";
import { MIB } from "../../../storage/limits.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import type { Reservation } from "../../../storage/room.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { OpenTable, Router } from "../../router/router.ts";
import type { StepOutcome } from "../../tablet/outcomes.ts";
import { type Call, type Duplicate, wantsOutcomes } from "../../tablet/share.ts";
import { reportOf, type RowReport } from "../returned.ts";
import { enterWriteQueue, largeCallBytes } from "../write.ts";
import type { Committer } from "./committer.ts";
import { ABSENCES_MAX } from "./footprint.ts";
import { CommitOrder } from "./order.ts";
import { type CommitTable, createAbsent, routeCommit, type RoutedCommit } from "./routing.ts";
import {
  type CheckedSteps,
  checkSteps,
  type CommitRequest,
  type PendingStep,
  type Step,
  tablesOf,
  withRows,
  workingBytesOf,
} from "./steps.ts";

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
const ABSENT_ATTEMPTS_MAX = 4;

const CHECKED_AHEAD_BYTES_MAX = MIB;

/** The commit takes its place among its tables' writes at once, even if its rows are yet to come. */
export async function commitAtomically(
  router: Router,
  committer: Committer,
  sent: readonly PendingStep[],
  request: CommitRequest,
): Promise<Committed> {
  const tables = tablesOf(sent).map((name) => router.table(name));
  const order = new CommitOrder(request.inOrder ? tables : []);
  try {
    const steps = withRows(sent);
    return await new AtomicCall(committer, tables, order, steps instanceof Promise ? await steps : steps, request)
      .run();
  } finally {
    order.end();
  }
}

class AtomicCall {
  #room: Reservation | undefined;
  #absentAttempts = 0;

  constructor(
    private readonly committer: Committer,
    private readonly tables: readonly OpenTable[],
    private readonly order: CommitOrder,
    private readonly steps: readonly Step[],
    private readonly request: CommitRequest,
  ) {}

  async run(): Promise<Committed> {
    const { counters } = this.committer.context;
    counters.writesUnderWay++;
    try {
      for (;;) {
        this.request.signal?.throwIfAborted();
        const tables = this.#cachedTables();
        const committed = tables && await this.#attempt(tables);
        if (committed) return committed;
        if (!tables) await allOf(this.tables.map(({ actor }) => actor.unsealed()));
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

  /** Undefined if one is not cached, or is sealed. */
  #cachedTables(): CommitTables | undefined {
    const tables = new Map<string, CommitTable>();
    for (const table of this.tables) {
      const state = table.actor.cached;
      if (!state || state.current.intent) return undefined;
      tables.set(table.name, { table, state, routes: table.routes(state) });
    }
    return tables;
  }

  /** Undefined if it is to start again. */
  async #attempt(tables: CommitTables): Promise<Committed | undefined> {
    const { order } = this;
    let checked: CheckedSteps;
    let routed: RoutedCommit;
    try {
      const stateOf = (name: string): TableState => tables.get(name)!.state;
      const cellBytes = workingBytesOf(this.steps, stateOf);
      // Many rows take much more memory once they have been checked, so they wait for room first.
      if (!this.#room && cellBytes > CHECKED_AHEAD_BYTES_MAX) await this.#enterQueue(cellBytes, undefined);
      checked = checkSteps(this.steps, stateOf, this.request);
      const entering = this.#room ? undefined : this.#enterQueue(cellBytes + checked.bytes, checked.calls);
      if (entering) await entering;
      const routing = routeCommit(tables, checked);
      routed = routing instanceof Promise ? await routing : routing;
    } catch (error) {
      if (await mayBeFromStaleState(error, tables)) return undefined;
      throw error;
    }
    for (let earlier = order.turnToDispatch(); earlier; earlier = order.turnToDispatch()) await earlier;
    const { absent, absences } = routed;
    // An earlier call may have made one of its partitions meanwhile.
    if (absent.keys().some((route) => route.live)) return undefined;
    // A commit that may have partitions to make keeps later calls waiting until it has.
    if (absent.size === 0) order.dispatched(tables);
    else if (absences.size > ABSENCES_MAX || ++this.#absentAttempts > ABSENT_ATTEMPTS_MAX) {
      await createAbsent(routed, absent.keys());
      return undefined;
    }

    const answer = await this.committer.submit(routed);
    if (answer.kind === "made") return this.#made(checked.calls, answer.shares);
    if (answer.kind === "repeat") return this.#repeated(checked.calls, tables, answer.marks);
    if (answer.kind === "unmet") return { ok: false, step: answer.step, row: answer.row };
    if (answer.kind === "failed") throw answer.error;
    if (answer.kind === "lacks") await createAbsent(routed, answer.partitions);
    else order.cameBack();
    return undefined;
  }

  /** It answers at once if there is room, and no earlier call is yet to ask for its own. */
  #enterQueue(bytes: number, calls: readonly Call[] | undefined): Promise<void> | undefined {
    const { order, committer: { context }, request: { signal } } = this;
    const earlier = order.turnToQueue();
    if (earlier) return earlier.then(() => this.#enterQueue(bytes, calls));
    signal?.throwIfAborted();
    const room = enterWriteQueue(context, Math.min(bytes, largeCallBytes(context)), signal);
    order.queued(calls);
    if (room instanceof Promise) return room.then((reservation) => void (this.#room = reservation));
    this.#room = room;
  }

  #made(calls: readonly Call[], shares: readonly StepOutcome[]): Committed {
    const { counters } = this.committer.context;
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

/** An instance refreshes before it refuses. If it cannot, it fails with the reason for that. */
async function mayBeFromStaleState(error: unknown, tables: CommitTables): Promise<boolean> {
  if (!(error instanceof FreshetError) || hasCode(error, "unavailable") || hasCode(error, "overloaded")) return false;
  const changes = await allOf(
    [...tables.values()].map(async ({ table, state }) => await table.actor.refresh() !== state),
  );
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
