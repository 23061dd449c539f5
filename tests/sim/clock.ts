// Virtual time. Events run one at a time, and every promise that one settles has run before the next.
import process from "node:process";

interface Event {
  readonly at: number;
  readonly action: () => void;
}

/** A tick that is asked for from within a microtask comes once no microtask is left. */
function afterMicrotasks(action: () => void): void {
  queueMicrotask(() => process.nextTick(action));
}

export class Clock {
  now = 0;
  events = 0;
  /** The next one is last. */
  readonly #queue: Event[] = [];
  #failure: { error: unknown } | undefined;

  /** Returns a function that cancels. Events of one time run in the order in which they were set. */
  after(ms: number, action: () => void): () => void {
    const event: Event = { at: this.now + Math.max(0, ms), action };
    let index = this.#queue.length;
    while (index > 0 && this.#queue[index - 1].at <= event.at) index--;
    this.#queue.splice(index, 0, event);
    return () => {
      const index = this.#queue.indexOf(event);
      if (index >= 0) this.#queue.splice(index, 1);
    };
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Ends the run with this error. */
  fail(error: unknown): void {
    this.#failure ??= { error };
  }

  /** Runs events until `main` settles. It fails if they run out first, or if there is no end to them. */
  run<T>(main: () => Promise<T>, eventsMax = 400_000): Promise<T> {
    return new Promise((resolve, reject) => {
      let result: { value: T } | undefined;
      main().then((value) => result = { value }, (error) => this.fail(error));
      const step = (): void => {
        if (this.#failure) return reject(this.#failure.error);
        if (result) return resolve(result.value);
        const event = this.#queue.pop();
        if (!event) return reject(new Error("deadlock: a call waits, and nothing is left to happen"));
        if (++this.events > eventsMax) return reject(new Error(`livelock: no end after ${eventsMax} events`));
        this.now = event.at;
        event.action();
        afterMicrotasks(step);
      };
      afterMicrotasks(step);
    });
  }
}
