// The loop behind `watch()`, for the embedded engine, the HTTP client and event streams alike. It uses nothing of Deno.
//
// It notes the end of the feed, scans, and then follows the feed from there. Where it can, it applies the changes to the
// scan's rows and shows them only at the end of the feed, so each result is the table as of one commit. Elsewhere a change
// takes a new scan. A new scan starts after all that has been shown, so no result is older than the one before.
import { hasCode } from "../../../storage/errors.ts";
import { type Host, isWithin, sleep } from "../../../storage/host.ts";
import { WATCHED_BYTES_MAX, WATCHED_ROWS_MAX } from "../../../storage/limits.ts";
import type { ResolvedDefinition } from "../../../storage/schema/definition_types.ts";
import type { Column } from "../../../storage/schema/types.ts";
import type { Change } from "../types.ts";
import { checkWatchLimit, planWatch, type WatchPlan, type WatchQuery } from "./plan.ts";
import {
  copyOfRow,
  shownOf,
  type ShownRow,
  tooManyBytes,
  tooManyRows,
  WatchedResult,
  type WatchedRow,
} from "./result.ts";

/** Shorter than the idle limits of common proxies, since an event stream's heartbeats come from it. */
const WAIT_MS = 15_000;
/** A watch that is further behind than this scans again. */
const BEHIND_PAGES_MAX = 20;
/** A table that overtakes this many scans in a row has some other fault. */
const FAILURES_MAX = 20;
/** How often a log is scanned for rows that retention has taken. */
const TRIMMED_MS = 60_000;
/** The least time between two scans for a row that has expired by this clock, and not yet by the engine's. */
const SKEWED_MS = 1000;
/** Between two scans it rests as long as the last one took, within these bounds. */
const REST_MS_MIN = 10;
const REST_MS_MAX = 5000;

export interface WatchedPage {
  readonly changes: readonly Change[];
  readonly cursor: string;
  readonly caughtUp: boolean;
  /** The same for two pages only if the table, its columns and its indexes are. */
  readonly schema: string;
}

export interface WatchPort {
  definition(): Promise<ResolvedDefinition>;
  explain(query: WatchQuery): Promise<{ index: string | null }>;
  /** It may stop early, with `isHeavy`, once it has more bytes than a result may. */
  page(query: WatchQuery): Promise<{ rows: WatchedRow[]; next: string | null; isHeavy?: true }>;
  /** Its wait ends early if the table's schema is no longer `schema`. */
  read(request: WatchPlan["feed"] & { from: string; waitMs: number; schema?: string }): Promise<WatchedPage>;
  /** Asked after a failure. It may pause, and gives whether to start again. */
  outlasts?(error: unknown): Promise<boolean>;
  readonly host: Host;
}

/** A result, or a sign of life from a wait that brought none. */
export type WatchEvent = { readonly columns: readonly Column[]; readonly rows: WatchedRow[] } | "waiting";

type WatchLook = { readonly plan: WatchPlan; readonly rows: readonly ShownRow[] } | "waiting";

/** The looks that come of one scan. It ends when another scan is needed. */
class WatchPass {
  #cursor: string;

  /** `end` was read before `plan` was made, or under the same schema. */
  constructor(
    private readonly port: WatchPort,
    private readonly plan: WatchPlan,
    private readonly end: WatchedPage,
    private readonly onScanned: () => void,
  ) {
    this.#cursor = end.cursor;
  }

  async *looks(limit: number | undefined): AsyncGenerator<WatchLook> {
    const { port, plan, port: { host } } = this;
    const start = host.now();
    const { rows, next, isHeavy = false } = await port.page(plan.scan);
    if (isHeavy && rows.length < (limit ?? Infinity)) throw tooManyBytes();
    if (next !== null && limit === undefined) throw tooManyRows();
    this.onScanned();
    if (plan.result) return yield* this.#applying(new WatchedResult(plan.result, rows, isHeavy || next !== null));

    const shown = plan.shown.map(({ name }) => name);
    const current = rows.map((row) => shownOf(row, shown));
    // A scan that met an altered table may have other names.
    if (rows.length > 0 && !shown.every((name) => Object.hasOwn(rows[0], name))) return;
    yield { plan, rows: current };
    const firstEnd = rows.reduce((first, row) => Math.min(first, plan.ttl?.endOf(row) ?? Infinity), Infinity);
    const expiry = firstEnd > start ? firstEnd : start + SKEWED_MS;
    while ((await this.#read(this.#waitUntil(expiry)))?.changes.length === 0) {
      if (host.now() >= expiry || (plan.isTrimmed && !isWithin(host, TRIMMED_MS, start))) return;
      yield "waiting";
    }
  }

  async *#applying(result: WatchedResult): AsyncGenerator<WatchLook> {
    let [isCaughtUp, pagesBehind, hasShown, hasChanged] = [false, 0, false, true];
    for (;;) {
      const page = await this.#read(isCaughtUp ? this.#waitUntil(result.nextExpiry) : 0);
      if (!page || page.changes.some(({ op }) => op === "reset")) return;
      result.apply(page.changes);
      hasChanged ||= page.changes.length > 0;
      isCaughtUp = page.caughtUp;
      pagesBehind = isCaughtUp ? 0 : pagesBehind + 1;
      if ((hasShown && pagesBehind > BEHIND_PAGES_MAX) || result.size > 2 * WATCHED_ROWS_MAX) return;
      if (!isCaughtUp) continue;
      if (result.dropExpired(this.port.host.now())) hasChanged = true;
      const rows = hasChanged ? result.rows() : "waiting";
      if (!rows) return;
      yield rows === "waiting" ? rows : { plan: this.plan, rows };
      hasShown = true;
      hasChanged = false;
    }
  }

  /** How long a read may wait for changes, if a row expires at that time. */
  #waitUntil(time: number): number {
    return Math.min(WAIT_MS, Math.max(REST_MS_MIN, Math.ceil(time - this.port.host.now())));
  }

  /** Undefined if the table has been altered. */
  async #read(waitMs: number): Promise<WatchedPage | undefined> {
    const { schema } = this.end;
    const page = await this.port.read({ ...this.plan.feed, from: this.#cursor, waitMs, schema });
    this.#cursor = page.cursor;
    return page.schema === schema ? page : undefined;
  }
}

function readEnd(port: WatchPort): Promise<WatchedPage> {
  return port.read({ from: "latest", columns: undefined, where: undefined, waitMs: 0 });
}

async function newPlan(port: WatchPort, query: WatchQuery): Promise<WatchPlan> {
  const { index } = await port.explain(query);
  return planWatch(await port.definition(), query, index);
}

/** Whether a pass that began under `schema` failed only because the table has changed. */
async function isOvertaken(port: WatchPort, schema: string | undefined, error: unknown): Promise<boolean> {
  if (hasCode(error, "cursor_expired")) return true;
  // The plan names a key's or an index's columns, which may have been renamed.
  return hasCode(error, "invalid") && schema !== undefined && (await readEnd(port)).schema !== schema;
}

function isSame(look: Exclude<WatchLook, "waiting">, last: Exclude<WatchLook, "waiting">): boolean {
  const { rows, plan } = look;
  if (rows.length !== last.rows.length || !rows.every(({ text }, at) => text === last.rows[at].text)) return false;
  const names = ({ shown }: WatchPlan): string => JSON.stringify(shown.map(({ name }) => name));
  return rows.length === 0 || names(plan) === names(last.plan);
}

/** It ends quietly when `signal` aborts. The port's calls must heed that signal. */
export async function* watchEvents(
  port: WatchPort,
  query: WatchQuery,
  signal: AbortSignal,
): AsyncGenerator<WatchEvent> {
  checkWatchLimit(query.limit);
  let last: Exclude<WatchLook, "waiting"> | undefined;
  let known: { readonly schema: string; readonly plan: WatchPlan } | undefined;
  let failures = 0;
  while (!signal.aborted) {
    const start = port.host.now();
    let scanMs = 0;
    let end: WatchedPage | undefined;
    try {
      end = await readEnd(port);
      if (known?.schema !== end.schema) known = { schema: end.schema, plan: await newPlan(port, query) };
      const pass = new WatchPass(port, known.plan, end, () => scanMs = Math.abs(port.host.now() - start));
      for await (const look of pass.looks(query.limit)) {
        failures = 0;
        if (signal.aborted) return;
        if (look === "waiting" || (last && isSame(look, last))) {
          yield "waiting";
          continue;
        }
        if (look.rows.reduce((sum, { text }) => sum + text.length, 0) > WATCHED_BYTES_MAX) throw tooManyBytes();
        last = look;
        yield { columns: look.plan.shown, rows: look.rows.map(copyOfRow) };
      }
    } catch (error) {
      if (signal.aborted) return;
      const startsAgain = ++failures <= FAILURES_MAX && await isOvertaken(port, end?.schema, error);
      if (!startsAgain && !(last && await port.outlasts?.(error))) throw error;
    }
    await sleep(port.host, Math.min(REST_MS_MAX, Math.max(REST_MS_MIN, scanMs)), signal);
  }
}

export async function* rowsOf(events: AsyncIterable<WatchEvent>): AsyncGenerator<WatchedRow[]> {
  for await (const event of events) if (event !== "waiting") yield event.rows;
}
