// A user's read of the feed, which may wait for a change.
//
// A read that does not wait, and a lone follower's, starts with a new reading of the feed. In a crowd that would cost a
// reading for each follower that comes back for more, so there a follower first looks at the tail's last reading. If that
// was sent after its call began, it is as good as one of its own. An older one can still tell it three things:
//
// - There is nothing new. It sleeps, as if it had never been away, and is woken like any other sleeper.
// - There is more than a page. It has a backlog, and asks for the next reading at once.
// - There is a page or less. It waits a moment, so that others who are late can share the next reading.
//
// So a page comes only from a reading that was sent after its call began, and only such a reading refuses a call.
import { checkLimit } from "../../storage/query/projection.ts";
import type { OpenTable } from "../router/router.ts";
import { type Cursor, parseCursor } from "./cursor.ts";
import { readFeed } from "./feed.ts";
import { type FeedPage, type PageOptions, schemaNameOf } from "./page.ts";
import { Tail, type TailVisit } from "./tail.ts";
import type { TailReading } from "./tail_reading.ts";

/** Polls look only for commits. This often, a sleeper has the table's record read too, to see that it is still there. */
export const RECHECK_MS = 30_000;

export interface AwaitOptions extends PageOptions {
  readonly waitMs?: number;
  readonly signal?: AbortSignal;
  /** The schema name of the caller's last page. The wait ends once this instance knows the table to have another. */
  readonly schema?: string;
  /** Called before each sleep with an empty page, which would do as the answer. What it throws fails the read. */
  readonly onIdle?: (page: FeedPage) => void;
  /** Called before it waits a moment for others. Like a sleep, that lets later writes into its page. */
  readonly onPause?: () => void;
}

/** What one look at the feed came to. `isEnd` says that the page is empty because the feed ended there `ageMs` ago. */
interface Look {
  readonly page: FeedPage;
  readonly isEnd: boolean;
  readonly ageMs: number;
}

/** Like `readFeed`, for users. When there are no changes it waits up to `waitMs` for one. */
export async function awaitFeed(table: OpenTable, from: Cursor, given: AwaitOptions): Promise<FeedPage> {
  const { waitMs = 0, signal } = given;
  const options = { ...given, forUser: true };
  signal?.throwIfAborted();
  checkLimit(options.limit);
  if (waitMs <= 0) return readNow(table, from, options);
  const tail = Tail.open(table);
  using visit = tail.visit();
  using _presence = tail.crowd.join(from);
  using wait = startWait(table, waitMs, signal);
  return await new WaitingRead(table, tail, visit, options, wait.ended).run(from);
}

export function isAltered({ actor: { cached: state } }: OpenTable, { schema }: AwaitOptions): boolean {
  return schema !== undefined && state !== undefined && schemaNameOf({ state }) !== schema;
}

/** `ended` aborts after `waitMs`, or when `signal` does. */
export function startWait(table: OpenTable, waitMs: number, signal?: AbortSignal): Disposable & { ended: AbortSignal } {
  const ended = new AbortController();
  // With no reason given, each would make an error, stack and all.
  const end = (): void => ended.abort(null);
  const cancel = table.context.host.timer(waitMs, end);
  signal?.addEventListener("abort", end);
  return {
    ended: ended.signal,
    [Symbol.dispose](): void {
      cancel();
      signal?.removeEventListener("abort", end);
    },
  };
}

/** How long a follower may sleep before it must look again, if no commit comes. */
export function sleepMs({ context: { host } }: OpenTable, cursor: Cursor, ageMs = 0): number {
  const untilStartMs = (cursor.notBefore ?? Infinity) - host.now();
  return Math.max(1, Math.min(RECHECK_MS - ageMs, untilStartMs));
}

async function readNow(table: OpenTable, from: Cursor, options: AwaitOptions): Promise<FeedPage> {
  for (let cursor = from;;) {
    using visit = Tail.of(table)?.visit({ stays: false });
    const page = await readFeed(table, cursor, { ...options, visit });
    if (page.segments.length > 0 || page.caughtUp) return page;
    options.signal?.throwIfAborted();
    cursor = parseCursor(page.cursor)!;
  }
}

class WaitingRead {
  #hasPaused = false;

  constructor(
    private readonly table: OpenTable,
    private readonly tail: Tail,
    private readonly visit: TailVisit,
    private readonly options: AwaitOptions,
    private readonly ended: AbortSignal,
  ) {}

  async run(from: Cursor): Promise<FeedPage> {
    const { table, options, ended } = this;
    for (let cursor = from;;) {
      options.signal?.throwIfAborted();
      const wakings = table.wakeups.count;
      const look = await this.#look(cursor);
      if (!look) continue;
      const { page, isEnd, ageMs } = look;
      if (page.segments.length > 0 || (page.caughtUp && ended.aborted)) return page;
      cursor = parseCursor(page.cursor)!;
      const state = table.actor.cached;
      if (!isEnd || !state) continue;
      if (isAltered(table, options)) return readNow(table, cursor, options);
      options.onIdle?.(page);
      await table.wakeups.wait(state, cursor.stamp, wakings, sleepMs(table, cursor, ageMs), ended);
    }
  }

  /** Undefined if it has only paused. */
  async #look(cursor: Cursor): Promise<Look | undefined> {
    const { table, tail } = this;
    const last = this.#lastReading(cursor);
    if (last) {
      // Whatever went wrong is met again below, on a new reading.
      const look = await this.#lookAt(last, cursor).catch(() => undefined);
      if (look && look !== "backlog") return look;
      const pauseMs = look ? 0 : tail.crowd.gapMs - this.#ageOf(last);
      if (pauseMs > 0 && !this.#hasPaused && !this.ended.aborted) {
        this.#hasPaused = true;
        this.options.onPause?.();
        await table.wakeups.wait(last.state, last.window.end, last.sent.wakings, pauseMs, this.ended);
        return undefined;
      }
    }
    const page = await readFeed(table, cursor, { ...this.options, visit: this.visit });
    return { page, isEnd: page.caughtUp, ageMs: 0 };
  }

  /** The tail's last reading, if there is a crowd to share it with and it has something to say of `cursor`. */
  #lastReading(cursor: Cursor): TailReading | undefined {
    if (!this.tail.crowd.isGathered || cursor.snapshot || cursor.notBefore !== undefined) return undefined;
    const last = this.tail.current;
    const isOfCursor = last?.state.current.id === cursor.table && last.window.covers(cursor.stamp);
    return isOfCursor && this.#ageOf(last) < RECHECK_MS ? last : undefined;
  }

  /** If it takes a newer reading, this gives only whether there is a backlog. */
  async #lookAt(reading: TailReading, cursor: Cursor): Promise<Look | "backlog" | undefined> {
    const plan = reading.plan(cursor, this.options);
    const ageMs = this.#ageOf(reading);
    const isFresh = this.visit.isFresh(reading.sent);
    if (plan.caughtUp && plan.parts.length === 0) {
      if (!isFresh && (this.ended.aborted || !this.table.wakeups.isSeenToEndAt(reading.window.end))) return undefined;
      const page = { state: plan.state, segments: [], columns: plan.columns, cursor: plan.cursor, caughtUp: isFresh };
      return { page, isEnd: true, ageMs };
    }
    if (!isFresh) return plan.caughtUp ? undefined : "backlog";
    return { page: await reading.page(plan, this.options), isEnd: plan.caughtUp, ageMs };
  }

  /** A clock that was put back makes a reading old too. */
  #ageOf({ sent }: TailReading): number {
    return Math.abs(this.table.context.host.now() - sent.time);
  }
}
