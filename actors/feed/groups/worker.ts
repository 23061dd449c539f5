// The loop behind `consume()`, for the embedded engine and the HTTP client alike. It uses nothing of Deno.
//
// Three things go on side by side: syncing, reading ahead, and running the handler. The worker starts a change only
// while its lease is sure to hold, and gives a slot up only when no handler is at work in it. So a key's changes run in
// order, one at a time, unless a worker is cut off for longer than its lease in the middle of one.
import { invalid, willPass } from "../../../storage/errors.ts";
import { backOff, type Host, isWithin, randomId, sleep } from "../../../storage/host.ts";
import { copyOf } from "../../../storage/schema/copy.ts";
import { show } from "../../../storage/schema/untrusted.ts";
import { WAIT_MS } from "../follow.ts";
import type { Change, ConsumeOptions } from "../types.ts";
import { errorText } from "./error_text.ts";
import { type GroupPort, LEASE_SLACK, type SyncRequest } from "./protocol.ts";
import { type Task, TaskBoard } from "./task_board.ts";

const ATTEMPTS_DEFAULT = 5;
const LEASE_MS_DEFAULT = 10_000;
const LEASE_MS_MIN = 100;
const RETRY_MS_FIRST = 100;
const RETRY_MS_MAX = 30_000;
/** A busy worker syncs this often for each worker of the group, so that the record has about ten commits a second. */
const BUSY_SYNC_MS = 100;
/** The same while slots are changing hands. Its pauses before a reset that it may not pass grow by as much. */
const ASK_MS = 15;
/** Workers often start together, so for this long after one has come or gone, more are expected. */
const SETTLING_MS = 1000;
const HELD_MS_MAX = 500;
const ABSENT_MS_MAX = 3000;
/** How long handlers may run one after another before the event loop gets a turn. */
const BUSY_MS_MAX = 50;

export type ChangeHandler = (change: Change) => unknown;

function wholeOption(name: string, value: unknown, least: number, otherwise: number): number {
  if (value === undefined) return otherwise;
  if (Number.isSafeInteger(value) && value as number >= least) return value as number;
  throw invalid(`Cannot consume with ${name} ${show(value)}: use a whole number from ${least}.`, { option: name });
}

/** Wakes whoever waits for something to have changed. */
class Bell {
  #rung = new AbortController();

  /** Aborts at the next `ring`. */
  get next(): AbortSignal {
    return this.#rung.signal;
  }

  ring(): void {
    const rung = this.#rung;
    this.#rung = new AbortController();
    rung.abort(null);
  }
}

class Worker {
  readonly #board = new TaskBoard();
  readonly #identity: Pick<SyncRequest, "worker" | "where" | "from" | "leaseMs">;
  readonly #attempts: number;
  readonly #concurrency: number;
  readonly #leaseMs: number;
  readonly #deadLetter: string | undefined;
  readonly #stopper = new AbortController();
  /** The reader may want more; the next sync may be due sooner; the read under way lacks slots that it has gained. */
  readonly #bells = { read: new Bell(), sync: new Bell(), gained: new Bell() };
  readonly #running = new Set<Promise<void>>();
  #failure: { readonly error: unknown } | undefined;
  #syncedAt = 0;
  #turnedAt = 0;
  #workers = 0;
  #workersChangedAt = 0;
  /** Whether other slots may be waiting for its next sync, to get past a reset. */
  #isAwaited = false;
  /** How many reads in a row a reset has held back. */
  #heldReads = 0;
  /** It has new slots, or is at a reset. A read that may wait would then be kept for others who are late. */
  #isBehind = false;
  #isDrained = false;

  constructor(
    private readonly port: GroupPort,
    private readonly host: Host,
    options: ConsumeOptions,
    private readonly handler: ChangeHandler,
  ) {
    this.#attempts = wholeOption("attempts", options.attempts, 1, ATTEMPTS_DEFAULT);
    this.#concurrency = wholeOption("concurrency", options.concurrency, 1, 1);
    this.#leaseMs = wholeOption("leaseMs", options.leaseMs, LEASE_MS_MIN, LEASE_MS_DEFAULT);
    this.#deadLetter = options.deadLetter;
    const where = copyOf(options.where);
    this.#identity = { worker: randomId(host), where, from: options.from, leaseMs: this.#leaseMs };
  }

  readonly stop = (): void => {
    this.#stopper.abort(null);
    this.#bells.read.ring();
    this.#bells.gained.ring();
  };

  /** A wrong URL or name should fail, so only later calls outlast the engine's absence. */
  async run(): Promise<void> {
    if (this.#deadLetter !== undefined) await this.port.deadLetter(this.#deadLetter);
    await this.#sync();
    const syncing = this.#keepSyncing().catch(this.#fail);
    await this.#keepReading().catch(this.#fail);
    await Promise.all(this.#running);
    this.#isDrained = true;
    this.#bells.sync.ring();
    await syncing;
    // If it cannot leave, its lease runs out.
    await this.port.sync({ ...this.#identity, progress: this.#board.progress(true), leave: true }).catch(() => {});
    if (this.#failure) throw this.#failure.error;
  }

  get #isStopped(): boolean {
    return this.#stopper.signal.aborted;
  }

  readonly #fail = (error: unknown): void => {
    this.#failure ??= { error };
    this.stop();
  };

  /** Undefined if the worker has stopped before `call` got through. */
  async #patiently<T>(call: () => Promise<T>): Promise<T | undefined> {
    for (let attempt = 0;; attempt++) {
      try {
        return await call();
      } catch (error) {
        if (!willPass(error)) throw error;
      }
      if (this.#isStopped) return undefined;
      await backOff(this.host, attempt + 5, Math.min(ABSENT_MS_MAX, this.#leaseMs / 4));
    }
  }

  async #sync(): Promise<void> {
    const sentAt = this.host.now();
    if (this.#board.isIdle) this.#isAwaited = false;
    const reply = await this.port.sync({ ...this.#identity, progress: this.#board.progress() });
    this.#syncedAt = sentAt;
    if (reply.workers !== this.#workers) this.#workersChangedAt = sentAt;
    this.#workers = reply.workers;
    if (this.#board.own(reply)) {
      this.#isBehind = true;
      this.#bells.gained.ring();
    }
    this.#proceed();
  }

  /** It goes on while the last handlers end, so that nobody takes their slots meanwhile. */
  async #keepSyncing(): Promise<void> {
    for (;;) {
      await this.#untilSyncIsDue();
      if (this.#isDrained) return;
      const hasSynced = await this.#patiently(() => this.#sync().then(() => true));
      // A stopped worker does not back off, and a slot that it has yet to release makes the next sync due at once.
      if (!hasSynced && !this.#isDrained) await sleep(this.host, ASK_MS, this.#bells.sync.next);
    }
  }

  async #untilSyncIsDue(): Promise<void> {
    const { host } = this;
    const since = host.now();
    while (!this.#isDrained && !this.#board.canRelease) {
      const leftMs = this.#syncGapMs() - Math.abs(host.now() - since);
      if (leftMs <= 0) return;
      const rung = this.#bells.sync.next;
      await sleep(host, leftMs, rung);
      if (!rung.aborted) return;
    }
  }

  #syncGapMs(): number {
    const { hasNews, lacksSlots, isIdle } = this.#board;
    const renewalMs = this.#leaseMs / 4;
    if (this.#isAwaited && hasNews && isIdle) return 0;
    const isSettling = !isIdle && isWithin(this.host, SETTLING_MS, this.#workersChangedAt);
    if (lacksSlots || isSettling) return Math.min(renewalMs, ASK_MS * this.#workers);
    return hasNews || !isIdle ? Math.min(renewalMs, BUSY_SYNC_MS * this.#workers) : renewalMs;
  }

  async #keepReading(): Promise<void> {
    while (!this.#isStopped) {
      if (this.#board.wanted().length > 0) await this.#patiently(() => this.#read(this.#board.wanted()));
      else await sleep(this.host, WAIT_MS, this.#bells.read.next);
    }
  }

  async #read(asked: ReturnType<TaskBoard["wanted"]>): Promise<void> {
    if (asked.length === 0 || this.#isStopped) return;
    const signal = this.#bells.gained.next;
    const slots = asked.map(({ slot, cursor }) => ({ slot, cursor }));
    // While slots are left out, it must come back for them soon.
    const waitMs = this.#isBehind ? 0 : this.#board.isAllOf(asked) ? WAIT_MS : BUSY_SYNC_MS;
    const page = await this.port.read({ slots, where: this.#identity.where, waitMs, signal })
      .catch((error) => signal.aborted ? undefined : Promise.reject(error));
    if (!page) return;
    this.#isBehind = page.isHeld || signal.aborted;
    this.#isAwaited ||= page.isHeld;
    this.#board.add(asked, page);
    this.#proceed();
    this.#bells.sync.ring();
    const hasMoved = asked.some(({ slot, cursor }) => cursor !== page.cursor && page.slots.includes(slot));
    this.#heldReads = page.isHeld && !hasMoved ? this.#heldReads + 1 : 0;
    const pauseMs = Math.min(HELD_MS_MAX, ASK_MS * this.#heldReads);
    if (pauseMs > 0) await sleep(this.host, pauseMs, this.#stopper.signal);
  }

  /** Starts what can be started. */
  #proceed(): void {
    const holdsLease = Math.abs(this.host.now() - this.#syncedAt) < this.#leaseMs * (1 - LEASE_SLACK);
    while (holdsLease && !this.#isStopped && this.#running.size < this.#concurrency) {
      const task = this.#board.start();
      if (!task) break;
      const running: Promise<void> = this.#handle(task).catch(this.#fail).then(() => {
        this.#running.delete(running);
        this.#proceed();
      });
      this.#running.add(running);
    }
    if (this.#board.wantsMore) this.#bells.read.ring();
    if (this.#board.canRelease || (this.#isAwaited && this.#board.isIdle)) this.#bells.sync.ring();
  }

  async #handle(task: Task): Promise<void> {
    await this.#turn();
    let isDone = false;
    try {
      if (this.#isStopped) return;
      isDone = await this.#attempt(task);
    } finally {
      if (isDone) this.#board.finish(task);
      else this.#board.pause(task);
    }
  }

  /** Handlers that never wait would keep timers from firing, and the lease from being renewed. */
  async #turn(): Promise<void> {
    if (Math.abs(this.host.now() - this.#turnedAt) < BUSY_MS_MAX) return;
    await sleep(this.host, 0);
    this.#turnedAt = this.host.now();
  }

  /** Returns whether the change is done with. */
  async #attempt(task: Task): Promise<boolean> {
    const { change } = task;
    try {
      // A handler may change what it is given, and the next attempt must not see that.
      await this.handler(structuredClone(change));
      return true;
    } catch (error) {
      // It may have failed only because it heeds the same signal.
      if (this.#isStopped) return false;
      const attempts = ++task.failures;
      if (attempts < this.#attempts) {
        void this.#retryLater(task);
        return false;
      }
      if (this.#deadLetter === undefined) throw error;
      const { id, op, before, after, partition, time } = change;
      const letter = { change: { id, op, before, after, partition, time }, error: errorText(error), attempts };
      return await this.#patiently(() => this.port.deadLetter(this.#deadLetter!, letter).then(() => true)) ?? false;
    }
  }

  async #retryLater(task: Task): Promise<void> {
    await sleep(this.host, Math.min(RETRY_MS_MAX, RETRY_MS_FIRST * 2 ** (task.failures - 1)), this.#stopper.signal);
    this.#board.retry(task);
    this.#proceed();
  }
}

/** Resolves once `signal` has aborted, the handlers under way have ended, and the worker has left its group. */
export async function consumeChanges(
  portOf: (group: string) => GroupPort,
  host: Host,
  options: ConsumeOptions,
  handler: ChangeHandler,
  signal: AbortSignal,
): Promise<void> {
  if (typeof options?.group !== "string") {
    throw invalid('Cannot consume without a group. Give its name, as in consume({ group: "mailers" }, handler).');
  }
  if (typeof handler !== "function") {
    throw invalid("Cannot consume without a handler. Pass a function after the options.");
  }
  if (options.deadLetter !== undefined && typeof options.deadLetter !== "string") {
    throw invalid(`Cannot consume with deadLetter ${show(options.deadLetter)}: give a table's name.`);
  }
  const worker = new Worker(portOf(options.group), host, options, handler);
  if (signal.aborted) return;
  signal.addEventListener("abort", worker.stop);
  try {
    await worker.run();
  } finally {
    signal.removeEventListener("abort", worker.stop);
  }
}
