// An atomic commit from start to end: check its steps, wait for room, find their buckets, and queue it. Nothing of it is
// stored until all of it is, so if one of its tables changes meanwhile it simply starts again.
import { atStep, FreshetError, hasCode, isPassing } from "../../../storage/errors.ts";
import { MIB } from "../../../storage/limits.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import type { Reservation } from "../../../storage/room.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { Router } from "../../router/router.ts";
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
import type { Verdict } from "./verdict.ts";

export interface StepWritten extends RowReport {
  readonly rows: number;
  readonly changed: number;
}

/** As `AtomicResult`, with rows as they are stored. */
export type Committed =
  | { readonly ok: true; readonly duplicate: boolean; readonly results: readonly StepWritten[] }
  | { readonly ok: false; readonly step: number; readonly row: number };

type CommitTables = ReadonlyMap<string, CommitTable>;

/** After this many attempts on partitions that are absent, a commit makes them: others keep being made beside them. */
const ABSENT_ATTEMPTS_MAX = 4;
/** Rows that take more memory than this once they have been checked wait for room first. */
const CHECKED_AHEAD_BYTES_MAX = MIB;

/** The commit takes its place among its tables' writes at once, even if its rows are yet to come. */
export async function commitAtomically(
  router: Router,
  committer: Committer,
  sent: readonly PendingStep[],
  request: CommitRequest,
): Promise<Committed> {
  const names = tablesOf(sent);
  const order = new CommitOrder(request.inOrder ? names.map((name) => router.table(name)) : []);
  try {
    const steps = withRows(sent);
    const ready = steps instanceof Promise ? await steps : steps;
    return await new AtomicCall(router, committer, order, names, ready, request).run();
  } finally {
    order.end();
  }
}

class AtomicCall {
  #room: Reservation | undefined;
  #absentAttempts = 0;

  constructor(
    private readonly router: Router,
    private readonly committer: Committer,
    private readonly order: CommitOrder,
    private readonly names: readonly string[],
    private readonly steps: readonly Step[],
    private readonly request: CommitRequest,
  ) {}

  async run(): Promise<Committed> {
    const { counters } = this.router.context;
    counters.writesUnderWay++;
    try {
      for (;;) {
        this.request.signal?.throwIfAborted();
        const tables = this.#cachedTables();
        const committed = tables && await this.#attempt(tables);
        if (committed) return committed;
        if (!tables) await allOf(this.names.map((name) => this.router.table(name).actor.unsealed()));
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

  /** Undefined if one is not cached, or is sealed. They are looked up each time: the router forgets a dropped table. */
  #cachedTables(): CommitTables | undefined {
    const tables = new Map<string, CommitTable>();
    for (const name of this.names) {
      const table = this.router.table(name);
      const state = table.actor.cached;
      if (!state || state.current.intent) return undefined;
      tables.set(name, { table, state, routes: table.routes(state) });
    }
    return tables;
  }

  /** Undefined if it is to start again. */
  async #attempt(tables: CommitTables): Promise<Committed | undefined> {
    let checked: CheckedSteps;
    let routed: RoutedCommit | Verdict;
    try {
      const stateOf = (name: string): TableState => tables.get(name)!.state;
      const cellBytes = workingBytesOf(this.steps, stateOf);
      if (!this.#room && cellBytes > CHECKED_AHEAD_BYTES_MAX) await this.#enterQueue(cellBytes, undefined);
      checked = checkSteps(this.steps, stateOf, this.request);
      const entering = this.#room ? undefined : this.#enterQueue(cellBytes + checked.bytes, checked.calls);
      if (entering) await entering;
      const routing = routeCommit(tables, checked);
      routed = routing instanceof Promise ? await routing : routing;
    } catch (error) {
      if (await isRefusalOfStaleTables(error, tables)) return undefined;
      throw error;
    }
    const verdict = "kind" in routed ? routed : await this.#submit(routed);
    if (verdict?.kind === "made") return this.#made(checked.calls, verdict.shares);
    if (verdict?.kind === "repeat") return this.#repeated(checked.calls, tables, verdict.marks);
    if (verdict?.kind === "unmet") return { ok: false, step: verdict.step, row: verdict.row };
    if (verdict?.kind === "failed") throw verdict.error;
    return undefined;
  }

  /** Waits for its place, and then for its group. Undefined if it is to start again. */
  async #submit(routed: RoutedCommit): Promise<Verdict | undefined> {
    const { order } = this;
    const { absent, absences, tables } = routed;
    for (let earlier = order.turnToDispatch(); earlier; earlier = order.turnToDispatch()) await earlier;
    // A commit that may have partitions to make keeps later calls waiting until it has.
    if (absent.size === 0) order.dispatched(tables);
    // An earlier call may have made one of them meanwhile.
    else if (absent.keys().some((route) => route.live)) return undefined;
    else this.#absentAttempts++;
    const needsAllAbsent = absences.size > ABSENCES_MAX || this.#absentAttempts > ABSENT_ATTEMPTS_MAX;
    const commit = needsAllAbsent ? { ...routed, needsAllAbsent } : routed;
    const answer = await this.committer.submit(commit, () => order.cameBack());
    if (answer.kind === "lacks") await createAbsent(routed, answer.partitions);
    return answer.kind === "lacks" || answer.kind === "stale" ? undefined : answer;
  }

  /** It answers at once if there is room, and no earlier call is yet to ask for its own. */
  #enterQueue(bytes: number, calls: readonly Call[] | undefined): Promise<void> | undefined {
    const { order, router: { context }, request: { signal } } = this;
    const earlier = order.turnToQueue();
    if (earlier) return earlier.then(() => this.#enterQueue(bytes, calls));
    signal?.throwIfAborted();
    const room = enterWriteQueue(context, Math.min(bytes, largeCallBytes(context)), signal);
    order.queued(calls);
    if (room instanceof Promise) return room.then((reservation) => void (this.#room = reservation));
    this.#room = room;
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
    const returning = new Set(calls.filter(({ returning }) => returning).map(({ state }) => state.metadata.name));
    const refresh = async (
      name: string,
    ): Promise<[string, TableState]> => [name, await tables.get(name)!.table.actor.refresh()];
    const states = new Map(await allOf([...returning].map(refresh)));
    const readable = calls.map((call) => ({ ...call, state: states.get(call.state.metadata.name) ?? call.state }));
    if (marks.some(({ ownChanges }) => ownChanges !== undefined)) return this.#made(readable, shares);
    return {
      ok: true,
      duplicate: true,
      results: resultsOf(readable, shares.map((share) => ({ ...share, changed: 0 }))),
    };
  }
}

/** An instance refreshes before it refuses. If it cannot, it fails with the reason for that. */
async function isRefusalOfStaleTables(error: unknown, tables: CommitTables): Promise<boolean> {
  if (!(error instanceof FreshetError) || isPassing(error.code)) return false;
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
