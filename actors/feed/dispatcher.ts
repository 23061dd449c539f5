// Follows a table for all of an instance's filtered followers, and wakes only those that a change matches.
//
// It reads the feed in _rounds_. Each new page is offered to the sleepers that are filed under its values, which keep
// their matches; all the others have passed that page without being touched. A sleeper is _due_ once it has a match or
// its wait has ended, and is answered after the first round that began after it joined. So as for any other follower,
// a page comes only from a reading that was sent after its call began.
//
// It only saves work. It serves one schema of one table, and on any failure or change of those it closes, and tells
// each sleeper how far that one has come. The sleeper then reads for itself, and meets the failure if it lasts.
import { sleep } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { parseCursor } from "./cursor.ts";
import { readFeed } from "./feed.ts";
import { type BoundFilter, countOf, type Match, pickChanges } from "./filter.ts";
import { IndexedPage } from "./indexed_page.ts";
import { type FeedPage, PAGE_BYTES, pageLimit } from "./page.ts";
import { Pace } from "./pace.ts";
import { RecentPages } from "./recent_pages.ts";
import { Sleepers } from "./sleepers.ts";
import { LINGER_MS, Tail } from "./tail.ts";
import { RECHECK_MS } from "./waiting.ts";

const PAGE_CHANGES = 10_000;
/** A round that has read this much answers its sleepers, though it has not reached the end of the feed. */
const ROUND_BYTES = 3 * PAGE_BYTES;

export interface WaitRequest {
  readonly filter: BoundFilter;
  readonly cursor: string;
  readonly limit: number;
  /** Aborts when an empty page will do. */
  readonly ended: AbortSignal;
  /** Aborts when the caller has left. The wait then ends at once, with a cursor. */
  readonly signal: AbortSignal | undefined;
  /** Called if it must wait for a round before anything can be said of it. */
  readonly onPause: () => void;
  /** Called with its cursor, once it has no match up to the end of the feed. What it throws fails the wait. */
  readonly onIdle: (cursor: string) => void;
}

/** A page, or the cursor from which the follower must read for itself. No match lies before that. */
export type WaitOutcome = FeedPage | string;

interface Sleeper extends WaitRequest {
  /** It has read all commits up to and including this one. */
  readonly after: Stamp;
  /** How many rounds had begun when it joined. */
  readonly joined: number;
  readonly matches: Match[];
  count: number;
  bytes: number;
  /** The cursors before the first page in which it had a match, and before the first that it had no room for. */
  quietUntil?: string;
  fullAt?: string;
  readonly settle: (outcome: WaitOutcome | Promise<never>) => void;
}

const dispatchers = new WeakMap<OpenTable, Dispatcher>();

export class Dispatcher {
  readonly #sleepers = new Sleepers<Sleeper>();
  readonly #due = new Set<Sleeper>();
  /** Those who joined while the feed may have gone on, and are not known to be idle before the next round. */
  readonly #unsure = new Set<Sleeper>();
  readonly #recent: RecentPages;
  #roundsBegun = 0;
  /** The last round that reached the end of the feed. */
  #levelRound = 0;
  #isBehind = false;
  readonly #pace: Pace;
  #isRunning = false;
  #isResting = false;
  /** Ends the loop's present sleep. */
  #nudge: AbortController | undefined;
  #stopLingering: (() => void) | undefined;

  /** `wakings` is the table's count of them from before the reading that gave `cursor`. */
  private constructor(
    private readonly table: OpenTable,
    readonly state: TableState,
    cursor: string,
    private wakings: number,
  ) {
    this.#pace = new Pace(table.context.host);
    this.#recent = new RecentPages(table.context.cache, cursor);
    table.router.closed.addEventListener("abort", this.#close);
  }

  static of(table: OpenTable): Dispatcher | undefined {
    return dispatchers.get(table);
  }

  /** The table's dispatcher, for a follower whose own reading has just found the end of the feed at `page`. */
  static open(table: OpenTable, page: FeedPage, wakings: number): Dispatcher {
    const known = dispatchers.get(table);
    if (known) {
      const isLeftBehind = !known.#isRunning && known.#recent.endStamp < parseCursor(page.cursor)!.stamp;
      if (known.serves(page.state) && !isLeftBehind) return known;
      known.#close();
    }
    const dispatcher = new Dispatcher(table, page.state, page.cursor, wakings);
    dispatchers.set(table, dispatcher);
    return dispatcher;
  }

  serves({ codecs, keys }: TableState): boolean {
    return codecs === this.state.codecs && keys.space === this.state.keys.space;
  }

  /** Waits from a cursor that it gave out itself, which needs no check. Undefined for any other. */
  waitFromOwn(request: WaitRequest): Promise<WaitOutcome> | undefined {
    const pages = this.#recent.from(request.cursor);
    return pages && this.#join(request, "", pages);
  }

  /** Waits from a checked cursor that ends a commit. Undefined if that is too far back. */
  waitFromChecked(request: WaitRequest): Promise<WaitOutcome> | undefined {
    const { stamp } = parseCursor(request.cursor)!;
    const pages = this.#recent.after(stamp);
    return pages && this.#join(request, stamp, pages);
  }

  #join(request: WaitRequest, after: Stamp, missed: readonly IndexedPage[]): Promise<WaitOutcome> {
    const { ended, signal } = request;
    const { promise, resolve } = Promise.withResolvers<WaitOutcome>();
    const onEnded = (): void => this.#end(sleeper);
    const onLeft = (): void => this.#release(sleeper);
    const settle = (outcome: WaitOutcome | Promise<never>): void => {
      ended.removeEventListener("abort", onEnded);
      signal?.removeEventListener("abort", onLeft);
      resolve(outcome);
    };
    const sleeper: Sleeper = { ...request, after, joined: this.#roundsBegun, matches: [], count: 0, bytes: 0, settle };
    for (const page of missed) this.#offer(page, sleeper);
    this.#sleepers.add(sleeper);
    ended.addEventListener("abort", onEnded);
    signal?.addEventListener("abort", onLeft);
    const isDue = sleeper.quietUntil !== undefined || ended.aborted;
    if (!isDue && (after !== "" || this.#isAtEnd)) this.#tellIdle(sleeper);
    else {
      request.onPause();
      this.#callRound(isDue ? this.#due : this.#unsure, sleeper);
    }
    this.#pace.noteReturn();
    if (signal?.aborted) onLeft();
    this.#start();
    return promise;
  }

  /** Lets the sleeper take its matches in a page. */
  #offer(page: IndexedPage, sleeper: Sleeper): void {
    if (sleeper.fullAt !== undefined) return;
    const matches = page.matches(sleeper.filter, sleeper.after);
    if (matches.length === 0) return;
    sleeper.quietUntil ??= page.from;
    const count = countOf(matches);
    if (sleeper.count + count > sleeper.limit || sleeper.bytes >= PAGE_BYTES) {
      sleeper.fullAt = page.from;
      return;
    }
    sleeper.count += count;
    for (const match of matches) {
      const { segment, rows } = match;
      if (segment.kind === "rows") sleeper.bytes += segment.plainBytes! * rows.length / segment.length;
      sleeper.matches.push(match);
    }
  }

  get #isAtEnd(): boolean {
    const { wakeups } = this.table;
    return !this.#isBehind && wakeups.count === this.wakings && wakeups.isSeenToEndAt(this.#recent.endStamp);
  }

  #tellIdle(sleeper: Sleeper): void {
    try {
      sleeper.onIdle(this.#placeOf(sleeper, this.#recent.end));
    } catch (error) {
      if (this.#remove(sleeper)) sleeper.settle(Promise.reject(error));
    }
  }

  #callRound(waiting: Set<Sleeper>, sleeper: Sleeper): void {
    waiting.add(sleeper);
    if (!this.#isResting) this.#nudge?.abort(null);
  }

  /** A heartbeat needs no round of its own if one has reached the end of the feed since the sleeper joined. */
  #end(sleeper: Sleeper): void {
    if (!this.#sleepers.all.has(sleeper) || this.#due.has(sleeper)) return;
    if (this.#levelRound <= sleeper.joined) return this.#callRound(this.#due, sleeper);
    this.#remove(sleeper);
    sleeper.settle(this.#outcomeOf(sleeper, this.#recent.end, true));
  }

  /** Ends its wait with no page. */
  #release(sleeper: Sleeper): void {
    if (this.#remove(sleeper)) sleeper.settle(this.#placeOf(sleeper, sleeper.quietUntil ?? this.#recent.end));
  }

  #remove(sleeper: Sleeper): boolean {
    this.#due.delete(sleeper);
    this.#unsure.delete(sleeper);
    const wasThere = this.#sleepers.delete(sleeper);
    if (this.#sleepers.all.size === 0) this.#nudge?.abort(null);
    return wasThere;
  }

  /** `cursor`, unless the sleeper was past it when it joined. */
  #placeOf({ after, cursor: own }: Sleeper, cursor: string): string {
    return after !== "" && parseCursor(cursor)!.stamp <= after ? own : cursor;
  }

  #outcomeOf(sleeper: Sleeper, end: string, caughtUp: boolean): WaitOutcome {
    const { state } = this;
    const { matches, fullAt, filter: { shown } } = sleeper;
    const cursor = this.#placeOf(sleeper, fullAt ?? end);
    if (fullAt !== undefined && matches.length === 0) return cursor;
    const segments = matches.map(pickChanges);
    return { state, segments, columns: shown, cursor, caughtUp: caughtUp && fullAt === undefined };
  }

  #start(): void {
    if (this.#isRunning) return;
    this.#isRunning = true;
    this.#stopLingering?.();
    const { owed } = this.table.context;
    const running = this.#run().finally(() => owed.delete(running));
    owed.add(running);
  }

  async #run(): Promise<void> {
    const { table, table: { context: { host } } } = this;
    try {
      using _visit = Tail.open(table).visit();
      while (this.#sleepers.all.size > 0) {
        if (await this.#untilWanted()) await this.#round();
      }
    } catch {
      this.#close();
    }
    this.#isRunning = false;
    if (dispatchers.get(table) === this) this.#stopLingering = host.timer(LINGER_MS, this.#close, true);
  }

  /** Sleeps until a round is wanted, and has been rested for. Returns false if everybody has left. */
  async #untilWanted(): Promise<boolean> {
    const { context: { host }, wakeups } = this.table;
    const nudged = (): AbortSignal => (this.#nudge = new AbortController()).signal;
    if (!this.#isBehind && this.#due.size + this.#unsure.size === 0) {
      await wakeups.wait(this.state, this.#recent.endStamp, this.wakings, RECHECK_MS, nudged());
    }
    // One that is behind rests only for writers.
    const rests = !this.#isBehind || wakeups.count !== this.wakings;
    this.#isResting = true;
    if (rests && this.#sleepers.all.size > 0 && this.#pace.restLeftMs > 0) {
      await sleep(host, this.#pace.restLeftMs, nudged());
    }
    this.#isResting = false;
    this.#nudge = undefined;
    return this.#sleepers.all.size > 0;
  }

  async #round(): Promise<void> {
    const { table, state } = this;
    const round = ++this.#roundsBegun;
    this.wakings = table.wakeups.count;
    let caughtUp = false;
    for (let bytes = 0; !caughtUp && bytes < ROUND_BYTES && this.#sleepers.all.size > 0;) {
      using visit = Tail.open(table).visit();
      const from = this.#recent.end;
      const limit = pageLimit(PAGE_CHANGES, state.metadata.columns.length);
      const page = await readFeed(table, parseCursor(from)!, { limit, visit, forUser: true });
      if (dispatchers.get(table) !== this) return;
      if (!this.serves(page.state)) return this.#close();
      caughtUp = page.caughtUp;
      if (page.cursor !== from) bytes += this.#take(new IndexedPage(from, page));
    }
    this.#isBehind = !caughtUp;
    if (caughtUp) this.#levelRound = round;
    for (const sleeper of this.#unsure) {
      if (sleeper.joined === round) continue;
      this.#unsure.delete(sleeper);
      if (!this.#due.has(sleeper)) this.#tellIdle(sleeper);
    }
    const answered = [...this.#due].filter(({ joined }) => joined < round);
    await this.#pace.serve(answered, (sleeper) => this.#answer(sleeper, caughtUp));
  }

  /** Returns about how much memory the page takes. */
  #take(page: IndexedPage): number {
    for (const sleeper of this.#sleepers.candidates(page)) {
      this.#offer(page, sleeper);
      if (sleeper.quietUntil !== undefined) this.#due.add(sleeper);
    }
    this.#recent.add(page);
    return page.memoryBytes;
  }

  #answer(sleeper: Sleeper, caughtUp: boolean): number | undefined {
    if (!this.#remove(sleeper)) return undefined;
    this.table.context.counters.followersWoken++;
    sleeper.settle(this.#outcomeOf(sleeper, this.#recent.end, caughtUp));
    return sleeper.count;
  }

  readonly #close = (): void => {
    if (dispatchers.get(this.table) === this) dispatchers.delete(this.table);
    this.table.router.closed.removeEventListener("abort", this.#close);
    this.#stopLingering?.();
    for (const sleeper of this.#sleepers.all) this.#release(sleeper);
    this.#recent.clear();
  };
}
