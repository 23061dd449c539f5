// Reads pages of changes for all of one client's followers. Those that wait share one long poll, since a browser has only
// six connections to a server. A poll changes nothing, so when a follower joins it is given up and sent again.
import type { Change } from "../../actors/api/types.ts";
import { BEHIND_WAIT_MS } from "../../actors/feed/follow.ts";
import { hasCode } from "../../storage/errors.ts";
import { fromWireError, type WireError } from "../wire/errors.ts";
import { SHARED_FEEDS_MAX } from "../wire/limits.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { tablePath, typedAsk } from "./asks.ts";
import { URL_CONDITION_LENGTH_MAX } from "./conditions.ts";
import { askingFresh } from "./fresh.ts";
import { rowReader } from "./rows.ts";
import { type Ask, clientHost, type Transport } from "./transport.ts";

/** After a server has refused a shared poll, as one of release 0.1 does, each follower polls alone for this long. */
const ALONE_MS = 60_000;
/** The followers that a poll has answered get this long to come back, so that the next one need not be sent twice. */
const GATHER_MS = 2;
/** A server's wait may end this much before the client's own clock says so. */
const EARLY_MS = 100;

export interface Feed {
  readonly table: string;
  readonly from?: string;
  readonly columns?: readonly string[];
  readonly where?: unknown;
  readonly limit?: number;
  /** The wait ends once the table has another. */
  readonly schema?: string;
}

export interface PollOptions {
  readonly waitMs: number;
  readonly fresh?: boolean;
  /** Goes on trying for as long as the server is away. */
  readonly persistent: boolean;
  readonly signal: AbortSignal;
}

/** As the server sends it. */
export interface SentPage {
  /** Their types, by name. */
  readonly columns?: Record<string, string>;
  readonly schema?: string;
  readonly changes: Change[];
  readonly cursor: string;
  readonly caughtUp: boolean;
}

type SentResult = SentPage | { readonly error: WireError } | null;

interface Waiter {
  feed: Feed;
  readonly deadline: number;
  resolve(answer: SentPage | "alone"): void;
  reject(error: unknown): void;
}

/** Turns the rows of its changes into TypeScript's values, in place. */
export function withRowsRead(page: SentPage): SentPage {
  const readRow = rowReader(page.columns ?? {});
  for (const { before, after } of page.changes) [before, after].forEach((row) => readRow(row));
  return page;
}

async function askForAll(transport: Transport, feeds: readonly Feed[], options: PollOptions): Promise<SentResult[]> {
  const { waitMs, fresh, persistent, signal } = options;
  const body = { feeds: feeds.map((feed) => ({ ...feed, fresh })), wait: waitMs / 1000 };
  const ask = {
    ...typedAsk("POST", "/v1/changes", body, "always"),
    persistent,
    signal,
    extraMs: fresh ? Infinity : waitMs,
  };
  return (await transport.json<{ results: SentResult[] }>(ask)).results;
}

async function askAlone(transport: Transport, feed: Feed, options: PollOptions): Promise<SentPage> {
  const { table, from, columns, limit, schema } = feed;
  const { waitMs, persistent, signal } = options;
  const where = feed.where === undefined ? undefined : toTypedJson(feed.where);
  if (where !== undefined && encodeURIComponent(where).length > URL_CONDITION_LENGTH_MAX) {
    for (;;) {
      const [result] = await askForAll(transport, [feed], options);
      if (result && "error" in result) throw fromWireError(result.error);
      if (result) return result;
    }
  }
  const ask: Ask = {
    method: "GET",
    path: `${tablePath(table)}/changes`,
    query: {
      from,
      columns: columns && JSON.stringify(columns),
      where,
      limit,
      schema,
      wait: waitMs / 1000,
      typed: true,
    },
    repeat: "always",
    persistent,
    extraMs: waitMs,
    signal,
  };
  return await transport.json(askingFresh(ask, options));
}

/** As many waiting followers as one request takes. */
class SharedPoll {
  readonly waiters = new Set<Waiter>();
  #underWay: AbortController | undefined;
  #cancelSending: (() => void) | undefined;

  constructor(private readonly transport: Transport, private readonly onRefused: () => void) {}

  add(waiter: Waiter): void {
    this.waiters.add(waiter);
    if (this.waiters.size === 1) void this.#send();
    else this.#sendSoon();
  }

  /** The poll under way may go on without it. */
  remove(waiter: Waiter): void {
    this.waiters.delete(waiter);
    if (this.waiters.size > 0) return;
    this.#underWay?.abort();
    this.#cancelSending?.();
    this.#cancelSending = undefined;
  }

  #sendSoon(): void {
    this.#cancelSending ??= clientHost.timer(GATHER_MS, () => {
      this.#cancelSending = undefined;
      void this.#send();
    });
  }

  async #send(): Promise<void> {
    this.#underWay?.abort();
    const { signal } = this.#underWay = new AbortController();
    const waiters = [...this.waiters];
    const feeds = waiters.map(({ feed }) => feed);
    const deadline = Math.min(...waiters.map(({ deadline }) => deadline));
    const options = { waitMs: Math.max(0, Math.round(deadline - performance.now())), persistent: true, signal };
    try {
      const results = feeds.length === 1
        ? [await askAlone(this.transport, feeds[0], options)]
        : await askForAll(this.transport, feeds, options);
      if (signal.aborted) return;
      const isOver = feeds.length === 1 || performance.now() >= deadline - EARLY_MS;
      waiters.forEach((waiter, index) => this.#take(waiter, results[index], isOver));
    } catch (error) {
      if (signal.aborted) return;
      const isRefused = feeds.length > 1 && !hasCode(error, "unauthorized");
      if (isRefused) this.onRefused();
      for (const waiter of waiters) this.#end(waiter, () => isRefused ? waiter.resolve("alone") : waiter.reject(error));
    }
    if (this.waiters.size > 0) this.#sendSoon();
  }

  /** A follower whose feed is still quiet stays, until the wait is over for all. */
  #take(waiter: Waiter, result: SentResult, isOver: boolean): void {
    if (result === null) return;
    if ("error" in result) return this.#end(waiter, () => waiter.reject(fromWireError(result.error)));
    const isAltered = waiter.feed.schema !== undefined && waiter.feed.schema !== result.schema;
    if (result.changes.length > 0 || isAltered || (isOver && result.caughtUp)) {
      return this.#end(waiter, () => waiter.resolve(result));
    }
    waiter.feed = { ...waiter.feed, from: result.cursor };
  }

  #end(waiter: Waiter, settle: () => void): void {
    this.remove(waiter);
    settle();
  }
}

export class Polls {
  readonly #shared = new Set<SharedPoll>();
  #aloneUntil = -Infinity;

  constructor(private readonly transport: Transport) {}

  async read(feed: Feed, options: PollOptions): Promise<SentPage> {
    const isShared = options.waitMs > BEHIND_WAIT_MS && performance.now() >= this.#aloneUntil;
    const shared = isShared ? await this.#wait(feed, options) : "alone";
    return withRowsRead(shared === "alone" ? await askAlone(this.transport, feed, options) : shared);
  }

  async #wait(feed: Feed, { waitMs, signal }: PollOptions): Promise<SentPage | "alone"> {
    signal.throwIfAborted();
    const poll = [...this.#shared].find(({ waiters }) => waiters.size < SHARED_FEEDS_MAX) ??
      new SharedPoll(this.transport, () => this.#aloneUntil = performance.now() + ALONE_MS);
    let waiter!: Waiter;
    const answer = new Promise<SentPage | "alone">((resolve, reject) => {
      waiter = { feed, deadline: performance.now() + waitMs, resolve, reject };
    });
    const leave = (): void => waiter.reject(signal.reason);
    signal.addEventListener("abort", leave);
    this.#shared.add(poll);
    poll.add(waiter);
    try {
      return await answer;
    } finally {
      signal.removeEventListener("abort", leave);
      poll.remove(waiter);
      if (poll.waiters.size === 0) this.#shared.delete(poll);
    }
  }
}

const pollsOfTransport = new WeakMap<Transport, Polls>();

export function pollsOf(transport: Transport): Polls {
  if (!pollsOfTransport.has(transport)) pollsOfTransport.set(transport, new Polls(transport));
  return pollsOfTransport.get(transport)!;
}
