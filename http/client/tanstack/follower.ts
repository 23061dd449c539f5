// Keeps a collection equal to a table, from the start of its sync to its cleanup.
//
// The follower takes turns at two things: it reads the feed to its end, and then waits for more. Changes are staged,
// and given to the collection only at the feed's end, so it never shows part of a snapshot or of a commit.
//
// A write learns that it has synced by waiting for a read to the end that began after it was acknowledged. That holds
// whatever the write did, so nothing has to find it among the changes, where it may never appear.
import type { ChangePage, View } from "../../../actors/api/types.ts";
import { schemaOfPage } from "../../../actors/feed/follow.ts";
import { type FreshetError, isPassing } from "../../../storage/errors.ts";
import { sleep } from "../../../storage/host.ts";
import type { RemoteRow } from "../rows.ts";
import { clientHost, link } from "../transport.ts";
import { RowFormat } from "./row_format.ts";
import type { CollectionKey, CollectionSink } from "./types.ts";

const FIRST_PAUSE_MS = 100;
const PAUSE_MS_MAX = 3000;

export interface FollowedTable {
  readonly table: Pick<View, "changes" | "describe">;
  readonly where: RemoteRow | undefined;
  /** As last described. */
  format: RowFormat | undefined;
  lastError: unknown;
}

/** Not by `instanceof`: the client may be in another bundle, with a class of its own. */
function codeOf(error: unknown): FreshetError["code"] | undefined {
  return (error as Partial<FreshetError> | null | undefined)?.code;
}

/** Whether the server is away or busy. */
export function isTransient(error: unknown): boolean {
  return isPassing(codeOf(error));
}

export class CollectionFollower {
  readonly #source: FollowedTable;
  readonly #sink: CollectionSink<RemoteRow>;
  readonly #stopper = new AbortController();
  /** Undefined when the next read must start from a snapshot. */
  #place: { format: RowFormat; cursor: string; schema?: string } | undefined;
  /** What the collection has yet to be given. Null is a delete. */
  readonly #staged = new Map<CollectionKey, RemoteRow | null>();
  /** The keys of the rows that it has been given. */
  readonly #published = new Set<CollectionKey>();
  #isReady = false;
  /** Failures and fresh starts since the collection was last up to date. */
  #setbacks = 0;
  readonly #waiters: (() => void)[] = [];
  /** Ends the wait for more changes. */
  #interrupter: AbortController | undefined;

  constructor(source: FollowedTable, sink: CollectionSink<RemoteRow>) {
    this.#source = source;
    this.#sink = sink;
    this.#run();
  }

  /** Resolves once the collection has been given all that was acknowledged before the call, or syncing has stopped. */
  caughtUp(): Promise<void> {
    if (this.#stopper.signal.aborted) return Promise.resolve();
    this.#interrupter?.abort();
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  get isStopped(): boolean {
    return this.#stopper.signal.aborted;
  }

  stop(): void {
    this.#stopper.abort();
    this.#release(this.#waiters.length);
  }

  async #run(): Promise<void> {
    while (!this.isStopped) {
      try {
        await this.#pauseAfterSetbacks();
        await this.#readToEnd();
        if (this.#place !== undefined && this.#waiters.length === 0) await this.#follow(this.#place.cursor);
      } catch (error) {
        if (!this.isStopped) this.#handle(error);
      }
    }
  }

  #handle(error: unknown): void {
    this.#setbacks = Math.max(this.#setbacks, 1);
    if (codeOf(error) === "cursor_expired") {
      this.#place = undefined;
      return;
    }
    this.#source.lastError = error;
    if (isTransient(error)) return;
    this.stop();
    this.#sink.markError(error);
  }

  async #pauseAfterSetbacks(): Promise<void> {
    const setbacks = this.#setbacks++;
    if (setbacks === 0) return;
    const boundMs = Math.min(PAUSE_MS_MAX, FIRST_PAUSE_MS * 2 ** setbacks);
    await sleep(clientHost, clientHost.random() * boundMs, this.#stopper.signal);
    this.#stopper.signal.throwIfAborted();
  }

  async #readToEnd(): Promise<void> {
    const { table, where } = this.#source;
    const earlierWaiters = this.#waiters.length;
    this.#place ??= await this.#startAgain();
    for await (
      const page of table.changes({ where, from: this.#place.cursor, signal: this.#stopper.signal })
    ) {
      if (!this.#take(page)) return;
    }
    this.#release(earlierWaiters);
  }

  async #follow(from: string): Promise<void> {
    const { table, where } = this.#source;
    this.#interrupter = new AbortController();
    const { signal } = this.#interrupter;
    const unlink = link(this.#stopper.signal, this.#interrupter);
    try {
      for await (const page of table.changes({ where, from, follow: true, signal })) {
        if (!this.#take(page)) return;
      }
    } finally {
      unlink();
    }
  }

  /** Stages the removal of every row. The snapshot then puts back those that are still there. */
  async #startAgain(): Promise<{ format: RowFormat; cursor: string }> {
    const { definition } = await this.#source.table.describe();
    const format = new RowFormat(definition);
    this.#source.format = format;
    this.#staged.clear();
    for (const key of this.#published) this.#staged.set(key, null);
    return { format, cursor: "snapshot" };
  }

  /** Says whether reading can go on from this page. */
  #take(page: ChangePage): boolean {
    const { changes, cursor, caughtUp } = page;
    this.#stopper.signal.throwIfAborted();
    this.#source.lastError = undefined;
    const { format, schema = schemaOfPage(page) } = this.#place!;
    // A column may have been replaced by another of its name.
    if (schema !== schemaOfPage(page)) {
      this.#place = undefined;
      return false;
    }
    for (const { op, before, after } of changes) {
      const row = after ?? before;
      if (op === "reset" || row === null || !format.fits(row)) {
        this.#place = undefined;
        return false;
      }
      this.#staged.set(format.collectionKey(row), after);
    }
    this.#place = { format, cursor, schema };
    if (caughtUp) this.#publish();
    return true;
  }

  #publish(): void {
    this.#setbacks = 0;
    if (this.#isReady && this.#staged.size === 0) return;
    const sink = this.#sink;
    sink.begin();
    // TanStack DB holds a sync transaction back while a write is under way, unless it truncates. The first must not
    // wait, or the collection would be ready with no rows. Later ones must not truncate: that redraws every row.
    if (!this.#isReady) sink.truncate();
    for (const [key, row] of this.#staged) {
      if (row !== null) {
        sink.write({ type: this.#published.has(key) ? "update" : "insert", value: row });
        this.#published.add(key);
      } else if (this.#published.delete(key)) {
        sink.write({ type: "delete", key });
      }
    }
    this.#staged.clear();
    sink.commit();
    if (!this.#isReady) sink.markReady();
    this.#isReady = true;
  }

  #release(waiters: number): void {
    for (const resolve of this.#waiters.splice(0, waiters)) resolve();
  }
}
