// A user's read of a filtered feed, which may wait for a match. It reads for itself until it has reached the end of the
// feed, and from there the table's dispatcher reads for it.
import { checkLimit } from "../../storage/query/projection.ts";
import type { OpenTable } from "../router/router.ts";
import { type Cursor, encodeCursor, parseCursor } from "./cursor.ts";
import { Dispatcher, type WaitOutcome, type WaitRequest } from "./dispatcher.ts";
import type { BoundFilter, FeedFilter } from "./filter.ts";
import { readMatches } from "./matches.ts";
import { CHANGES_DEFAULT, type FeedPage } from "./page.ts";
import { Tail } from "./tail.ts";
import { type AwaitOptions, isAltered, sleepMs, startWait } from "./waiting.ts";

type FilteredOptions = AwaitOptions & { readonly filter: FeedFilter };

/** Like `awaitFeed`, for the changes that match. */
export async function awaitMatches(table: OpenTable, from: Cursor, given: FilteredOptions): Promise<FeedPage> {
  const { waitMs = 0, signal } = given;
  const options = { ...given, forUser: true };
  signal?.throwIfAborted();
  checkLimit(options.limit);
  if (waitMs <= 0) return readMatches(table, from, options);
  using _visit = Tail.open(table).visit();
  using wait = startWait(table, waitMs, signal);
  return await new FilteredWait(table, options, wait.ended).run(encodeCursor(from));
}

class FilteredWait {
  constructor(
    private readonly table: OpenTable,
    private readonly options: FilteredOptions,
    private readonly ended: AbortSignal,
  ) {}

  async run(from: string): Promise<FeedPage> {
    const { table, options, ended } = this;
    let outcome = await this.#rejoin(from) ?? from;
    while (typeof outcome === "string") {
      const wakings = table.wakeups.count;
      const page = await readMatches(table, parseCursor(outcome)!, options);
      if (page.segments.length > 0 || !page.caughtUp || ended.aborted || isAltered(table, options)) return page;
      outcome = await this.#sleepAfter(page, wakings) ?? page.cursor;
    }
    return outcome;
  }

  /** For a follower that comes back with the dispatcher's own cursor. */
  #rejoin(cursor: string): Promise<WaitOutcome> | undefined {
    const dispatcher = Dispatcher.of(this.table);
    const state = this.table.actor.cached;
    if (!state || !dispatcher?.serves(state) || isAltered(this.table, this.options)) return undefined;
    let filter: BoundFilter;
    try {
      filter = this.options.filter.under(state);
    } catch {
      // The state may be stale. Its own read refuses the filter if it is not.
      return undefined;
    }
    return this.#waitIn(filter, cursor, (request) => dispatcher.waitFromOwn(request));
  }

  /** `page` is empty, and at the end of the feed. */
  async #sleepAfter(page: FeedPage, wakings: number): Promise<WaitOutcome | undefined> {
    const { table, options } = this;
    const cursor = parseCursor(page.cursor)!;
    if (cursor.notBefore === undefined) {
      const filter = options.filter.under(page.state);
      const join = (request: WaitRequest): Promise<WaitOutcome> | undefined =>
        Dispatcher.open(table, page, wakings).waitFromChecked(request);
      return await this.#waitIn(filter, page.cursor, join);
    }
    options.onIdle?.(page);
    await table.wakeups.wait(page.state, cursor.stamp, wakings, sleepMs(table, cursor), this.ended);
  }

  #waitIn(
    filter: BoundFilter,
    cursor: string,
    join: (request: WaitRequest) => Promise<WaitOutcome> | undefined,
  ): Promise<WaitOutcome> | undefined {
    const { ended, options: { limit = CHANGES_DEFAULT, signal, onIdle, onPause = () => {} } } = this;
    const idle = (cursor: string): void =>
      onIdle?.({ state: filter.state, segments: [], columns: filter.shown, cursor, caughtUp: false });
    return join({ filter, cursor, limit, ended, signal, onIdle: idle, onPause })?.then((outcome) => {
      // A poll that is cut short still tells its caller how far it has come.
      if (signal?.aborted && typeof outcome === "string") idle(outcome);
      return outcome;
    });
  }
}
