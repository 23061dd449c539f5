// Flushes and merges share one thread with the writes and reads that callers wait for, so they work in short steps.
import { type Host, sleep } from "../host.ts";
import type { Pairs } from "./block.ts";
import type { PairSource } from "./merge.ts";

const STEP_PAIRS = 1024;
/** A step lasts half as long as the work that it gave way to, so that merges keep up with a writer that never rests. */
const BUSY_SHARE = 1 / 2;
const BUSY_MS_MIN = 2;
const BUSY_MS_MAX = 10;

export class StepClock {
  #since: number;
  #busyMs = BUSY_MS_MIN;

  constructor(private readonly host: Host) {
    this.#since = host.now();
  }

  /** Lets the event loop turn, if its owner has been at work for a while. */
  async pauseIfDue(): Promise<void> {
    const { host } = this;
    const pausedAt = host.now();
    if (Math.abs(pausedAt - this.#since) < this.#busyMs) return;
    await sleep(host, 0);
    this.#since = host.now();
    this.#busyMs = Math.max(BUSY_MS_MIN, Math.min(BUSY_MS_MAX, (this.#since - pausedAt) * BUSY_SHARE));
  }
}

/** The same pairs. It lets the event loop turn whenever it and its reader have been at work for a while. */
export async function* paced(source: PairSource, host: Host): AsyncGenerator<Pairs> {
  const clock = new StepClock(host);
  for await (const { keys, values } of source) {
    let at = 0;
    do {
      await clock.pauseIfDue();
      if (at < keys.length) yield { keys: keys.slice(at, at + STEP_PAIRS), values: values.slice(at, at + STEP_PAIRS) };
      at += STEP_PAIRS;
    } while (at < keys.length);
  }
}
