// The tail of a table's feed: its newest commits, which an instance reads once for all of its followers, views and rollups.
//
// A reading lists the feed's new keys, and then reads the table's record and bounds, as a lone reader would. One is under
// way at a time, and all who ask meanwhile share the next. Readings are numbered, and a caller notes the number at which
// its visit began, so it can tell those that were sent afterwards. Only those have every write that was acknowledged
// before its call, and `read` gives it no other. `waiting.ts` says what a follower may do with an older one.
//
// The tail is only a cache. It lies in the instance's cache, under that budget, and is let go soon after its last visitor
// has left. It never waits for a reader: one whose cursor it does not cover gets no page here, and reads for itself.
import { hasCode } from "../../storage/errors.ts";
import { type Stamp, stampOf } from "../../storage/kv/keys.ts";
import type { Slot } from "../../storage/runs/cache.ts";
import type { Bounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import { recheck } from "../read/long_read.ts";
import type { OpenTable } from "../router/router.ts";
import { Crowd } from "./crowd.ts";
import type { Cursor } from "./cursor.ts";
import type { FeedPage, PageOptions } from "./page.ts";
import { TailEntries } from "./tail_entries.ts";
import { type Sending, TailReading } from "./tail_reading.ts";
import { FeedWindow } from "./window.ts";

/** Followers are away between two pages, so the tail outlasts its last visitor by this long. */
export const LINGER_MS = 5000;
/** A reading waits no longer for the one before it, whose call a remote KV may have lost. */
const TURN_MS_MAX = 500;
/** What a reading takes besides its window. */
const READING_BYTES = 1000;

/** One call's use of a tail. */
export interface TailVisit extends Disposable {
  /** Whether a reading was sent after the visit began. */
  isFresh(sent: Sending): boolean;
  /** A page from a fresh reading, sent since the table's last waking. Undefined if the caller must read for itself. */
  read(known: TableState, from: Cursor, options: PageOptions): Promise<FeedPage | undefined>;
}

/** A reading that has been asked for. */
interface ReadingOrder extends PromiseWithResolvers<TailReading> {
  known: TableState;
  /** The oldest of its callers' cursors. */
  wanted: Stamp;
  callers: number;
  cancelTimer?: () => void;
}

const tails = new WeakMap<OpenTable, Tail>();
/**
 * Where each table's last full window started. No later one goes further back. This outlasts the tail and its window, or a
 * reader that is far behind would have a window listed for each of its pages, and find itself outside every one.
 */
const fullWindows = new WeakMap<OpenTable, { readonly space: string; readonly start: Stamp }>();

export class Tail {
  readonly crowd: Crowd;
  #last: Slot<TailReading> | undefined;
  /** With what they were read under. The feed must skip the changes of generations that are swept, and erased rows. */
  #entries: { readonly held: TailEntries; readonly under: string } | undefined;
  #underWay: { readonly order: ReadingOrder; readonly sent: Sending } | undefined;
  #next: ReadingOrder | undefined;
  #readingsSent = 0;
  #visitors = 0;
  #stopLingering: (() => void) | undefined;
  #isClosed = false;

  private constructor(private readonly table: OpenTable) {
    this.crowd = new Crowd(table.context.host);
  }

  /** The table's tail, if somebody follows it. */
  static of(table: OpenTable): Tail | undefined {
    return tails.get(table);
  }

  /** The table's tail, which is made if need be. Visit it at once. */
  static open(table: OpenTable): Tail {
    if (!tails.has(table)) tails.set(table, new Tail(table));
    return tails.get(table)!;
  }

  /** The last reading, unless this instance has heard of a commit or another change of the table since it was sent. */
  get current(): TailReading | undefined {
    const { context, wakeups, actor } = this.table;
    const last = this.#last?.value && context.cache.use(this.#last);
    return last?.sent.wakings === wakeups.count && last.state === actor.cached ? last : undefined;
  }

  /** The value of the commit at `stamp`, if the tail has it. */
  commitAt(state: TableState, stamp: Stamp): Uint8Array | undefined {
    const [entry] = this.#windowOf(state)?.list(stamp, 1) ?? [];
    return entry && stampOf(entry.key) === stamp ? entry.value : undefined;
  }

  /** Unless it `stays`, the visit does not keep the tail. That is for a caller who is not expected back. */
  visit({ stays = true } = {}): TailVisit {
    const began = this.#readingsSent;
    const isFresh = ({ number }: Sending): boolean => number > began;
    if (stays) this.#enter();
    return {
      isFresh,
      read: (known, from, options) => this.#read(isFresh, known, from, options),
      [Symbol.dispose]: () => stays ? this.#leave() : undefined,
    };
  }

  #enter(): void {
    this.#visitors++;
    this.#stopLingering?.();
  }

  #leave(): void {
    if (--this.#visitors > 0) return;
    const { context, router } = this.table;
    if (router.closed.aborted) return this.#close();
    const cancel = context.host.timer(LINGER_MS, this.#close, true);
    router.closed.addEventListener("abort", this.#close);
    this.#stopLingering = () => {
      cancel();
      router.closed.removeEventListener("abort", this.#close);
      this.#stopLingering = undefined;
    };
  }

  readonly #close = (): void => {
    this.#stopLingering?.();
    this.#isClosed = true;
    tails.delete(this.table);
    this.table.context.cache.release(this.#last);
    this.#entries?.held.close();
  };

  async #read(
    isFresh: TailVisit["isFresh"],
    known: TableState,
    from: Cursor,
    options: PageOptions,
  ): Promise<FeedPage | undefined> {
    const full = fullWindows.get(this.table);
    if (this.#isClosed || (full?.space === known.keys.space && from.stamp < full.start)) return undefined;
    let reading: TailReading;
    try {
      reading = await this.#order(isFresh, known, from.stamp);
    } catch (error) {
      // The table that was found dropped may be an earlier one than the caller's.
      if (hasCode(error, "cursor_expired")) return undefined;
      throw error;
    }
    if (reading.state.keys.space !== known.keys.space || !reading.window.covers(from.stamp)) return undefined;
    return reading.page(reading.plan(from, options), options);
  }

  #windowOf({ keys }: TableState): FeedWindow | undefined {
    const last = this.#last?.value;
    return last?.state.keys.space === keys.space ? last.window : undefined;
  }

  /** The reading that is under way if it will do, and otherwise the next. */
  #order(isFresh: TailVisit["isFresh"], known: TableState, stamp: Stamp): Promise<TailReading> {
    if (this.#underWay) {
      const { order, sent } = this.#underWay;
      const goesBackFarEnough = order.wanted <= stamp || this.#windowOf(known)?.covers(stamp);
      if (isFresh(sent) && sent.wakings === this.table.wakeups.count && goesBackFarEnough) {
        order.callers++;
        return order.promise;
      }
    }
    const order: ReadingOrder = this.#next ??= {
      known,
      wanted: stamp,
      callers: 0,
      ...Promise.withResolvers<TailReading>(),
    };
    order.known = known;
    order.callers++;
    if (stamp < order.wanted) order.wanted = stamp;
    const { host, store } = this.table.context;
    if (!this.#underWay) void this.#send(order);
    else if (!store.local) order.cancelTimer ??= host.timer(TURN_MS_MAX, () => void this.#send(order));
    return order.promise;
  }

  async #send(order: ReadingOrder): Promise<void> {
    const { context, wakeups } = this.table;
    const sent = { number: ++this.#readingsSent, wakings: wakeups.count, time: context.host.now() };
    order.cancelTimer?.();
    this.#next = undefined;
    this.#underWay = { order, sent };
    // One failed call would end every follower, where each on its own would most likely have got through.
    const tryAgain = (error: unknown): Promise<TailReading> =>
      order.callers > 1 && hasCode(error, "unavailable") ? this.#take(order, sent) : Promise.reject(error);
    await this.#take(order, sent).catch(tryAgain).then(order.resolve, order.reject);
    if (this.#underWay?.order !== order) return;
    this.#underWay = undefined;
    if (this.#next) void this.#send(this.#next);
  }

  async #take({ known, wanted }: ReadingOrder, sent: Sending): Promise<TailReading> {
    let window = this.#windowOf(known);
    for (let before = known;;) {
      window = await FeedWindow.advance(window, before, wanted);
      const { state, bounds } = await recheck(this.table, before);
      // A layout change that was finished just now may have added to the feed after it was listed.
      if (state.current.layout === before.current.layout) return this.#keep(sent, window, state, bounds);
      before = state;
    }
  }

  /** A reading that has been overtaken, or has outlasted the tail, still serves its own callers. */
  #keep(sent: Sending, window: FeedWindow, state: TableState, bounds: Bounds): TailReading {
    const { table, table: { context: { cache }, wakeups } } = this;
    const last = this.#last?.value;
    if (this.#isClosed || (last && last.sent.number > sent.number)) {
      const entries = new TailEntries(cache, state);
      entries.close();
      return new TailReading(table, sent, window, state, bounds, entries);
    }
    const reading = new TailReading(table, sent, window, state, bounds, this.#entriesUnder(state, bounds.forgotten));
    cache.release(this.#last);
    this.#last = cache.hold(reading, window.memoryBytes + READING_BYTES);
    if (window.isFull) fullWindows.set(table, { space: state.keys.space, start: window.start });
    this.crowd.noteReading(window.end !== last?.window.end);
    wakeups.reached(window.hasCommits ? window.end : "");
    return reading;
  }

  #entriesUnder(state: TableState, forgotten: number): TailEntries {
    const under = `${state.keys.space} ${forgotten} ${state.metadata.data.erasures?.wipes}`;
    if (this.#entries?.under !== under) {
      this.#entries?.held.close();
      this.#entries = { held: new TailEntries(this.table.context.cache, state), under };
    }
    this.#entries.held.holdsStored = state.metadata.hasSeveralViews;
    return this.#entries.held;
  }
}
