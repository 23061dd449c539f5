// Work that no caller waits for. Each subject has at most one task running and one more to follow it.
import type { Context } from "../context.ts";

interface Task {
  readonly delayMs: number;
  readonly work: () => Promise<unknown>;
}

interface Subject {
  /** Cancels the delay before the task starts. Absent once it runs. */
  cancel?: () => void;
  running?: Promise<void>;
  next?: Task;
}

export class Background {
  readonly #lanes = new Map<object, Subject>();
  readonly #closed = new AbortController();

  constructor(
    private readonly context: Context,
    private readonly enabled: boolean,
    private readonly onError: (error: unknown) => void,
  ) {}

  get closing(): AbortSignal {
    return this.#closed.signal;
  }

  start(subject: object, delayMs: number, work: Task["work"]): void {
    if (!this.enabled || this.closing.aborted) return;
    const busy = this.#lanes.get(subject);
    if (busy) {
      if (!busy.cancel) busy.next = { delayMs, work };
      return;
    }
    const lane: Subject = {};
    this.#lanes.set(subject, lane);
    const run = (): void => {
      lane.cancel = undefined;
      lane.running = work().then(() => {}, this.onError).finally(() => {
        this.#lanes.delete(subject);
        if (lane.next) this.start(subject, lane.next.delayMs, lane.next.work);
      });
    };
    lane.cancel = this.context.host.timer(delayMs, run, true);
  }

  async close(): Promise<void> {
    this.#closed.abort();
    const lanes = [...this.#lanes.values()];
    for (const lane of lanes) lane.cancel?.();
    await Promise.all(lanes.map((lane) => lane.running));
  }
}
