// One running instance: its actors, its upkeep, and the calls that closing waits for.
import { FreshetError, invalid } from "../../storage/errors.ts";
import { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import type { Lake } from "../lake/port.ts";
import type { Router } from "../router/router.ts";
import { Upkeep, type UpkeepOptions } from "../upkeep/upkeep.ts";
import { Committer } from "../write/atomic/committer.ts";
import { checkOptionNames } from "./options.ts";
import type { MaintainOptions } from "./types.ts";

export class Engine {
  readonly upkeep: Upkeep;
  readonly router: Router;
  readonly committer: Committer;
  readonly lake: () => Promise<Lake>;
  readonly #closer = new AbortController();
  readonly #followerSignals = new WeakSet<AbortSignal>();
  #calls = 0;
  #drained: (() => void) | undefined;
  #closed: Promise<void> | undefined;

  constructor(readonly context: Context, options: UpkeepOptions, private readonly closeKv: () => void) {
    this.upkeep = new Upkeep(context, options);
    this.router = this.upkeep.router;
    this.committer = new Committer(context);
    this.lake = options.lake;
  }

  /** Aborts when `close` is called. */
  get closing(): AbortSignal {
    return this.#closer.signal;
  }

  /** `signal`, or closing, whichever comes first. */
  orClosing(signal: AbortSignal | undefined): AbortSignal {
    if (!signal) return this.closing;
    return this.#followerSignals.has(signal) ? signal : AbortSignal.any([signal, this.closing]);
  }

  /**
   * The same, for a follower that passes one signal with each of many reads. It is the follower's own, since adding a
   * listener takes time for each that a signal has, and `orClosing` takes it as it is.
   */
  followerSignal(signal: AbortSignal | undefined): AbortSignal {
    const own = AbortSignal.any(signal ? [signal, this.closing] : [this.closing]);
    this.#followerSignals.add(own);
    return own;
  }

  /** Runs a call that `close` waits for. If `signal` aborts, the caller stops waiting but the call runs on. */
  call<T>(action: () => T | Promise<T>, signal?: AbortSignal): Promise<T> {
    if (signal && typeof signal.addEventListener !== "function") {
      return Promise.reject(invalid("Cannot use that signal. Give an AbortSignal, such as controller.signal."));
    }
    const running = this.#tracked(action);
    if (!signal) return running;
    return new Promise((resolve, reject) => {
      const abort = (): void => reject(signal.reason);
      signal.addEventListener("abort", abort);
      running.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
    });
  }

  /** Runs upkeep as a call, within the budget that `options` give. `work` says whether it got everything done. */
  maintain(options: MaintainOptions, work: (budget: Budget) => Promise<boolean>): Promise<{ done: boolean }> {
    const { budgetMs, signal } = options;
    return this.call(async () => {
      checkOptionNames("maintain", options);
      signal?.throwIfAborted();
      return { done: await work(new Budget(this.context.host, budgetMs, this.orClosing(signal))) };
    }, signal);
  }

  async #tracked<T>(action: () => T | Promise<T>): Promise<T> {
    if (this.#closed) throw this.closing.reason;
    this.#calls++;
    try {
      return await action();
    } finally {
      if (--this.#calls === 0) this.#drained?.();
    }
  }

  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  async #close(): Promise<void> {
    this.#closer.abort(new FreshetError("invalid", "Cannot use the database: it has been closed. Open it again."));
    const drained = Promise.withResolvers<void>();
    this.#drained = drained.resolve;
    await Promise.all([this.#calls > 0 && drained.promise, this.upkeep.close()]);
    await Promise.allSettled(this.context.owed);
    this.router.close();
    this.closeKv();
  }
}
