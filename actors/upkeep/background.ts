// Work that no caller waits for. Each subject has at most one task running and one more to follow it.
import type { Context } from "../context.ts";

interface SubjectTasks {
  /** Cancels the delay before the task starts. Absent once it runs. */
  cancel?: () => void;
  running?: Promise<void>;
  startNext?: () => void;
}

export class Background {
  readonly #subjects = new Map<object | string, SubjectTasks>();
  readonly #closed = new AbortController();

  constructor(
    private readonly context: Context,
    private readonly enabled: boolean,
    private readonly onError: (error: unknown) => void,
  ) {}

  get closing(): AbortSignal {
    return this.#closed.signal;
  }

  /** With a delay of `"none"` it uses no timer, so the work is under way before whoever caused it has been answered. */
  start(subject: object | string, delayMs: number | "none", work: () => Promise<unknown>): void {
    if (!this.enabled || this.closing.aborted) return;
    const busy = this.#subjects.get(subject);
    if (busy) {
      if (!busy.cancel) busy.startNext = () => this.start(subject, delayMs, work);
      return;
    }
    const tasks: SubjectTasks = {};
    this.#subjects.set(subject, tasks);
    const run = (): void => {
      tasks.cancel = undefined;
      tasks.running = work().then(() => {}, this.onError).finally(() => {
        this.#subjects.delete(subject);
        tasks.startNext?.();
      });
    };
    if (delayMs === "none") run();
    else tasks.cancel = this.context.host.timer(delayMs, run, true);
  }

  async close(): Promise<void> {
    this.#closed.abort();
    const all = [...this.#subjects.values()];
    for (const tasks of all) tasks.cancel?.();
    await Promise.all(all.map((tasks) => tasks.running));
  }
}
