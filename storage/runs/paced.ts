// Flushes and merges share one thread with the writes and reads that callers wait for, so they work in short steps.
import { type Host, sleep } from "../host.ts";
import type { Pairs } from "./block.ts";
import type { PairSource } from "./merge.ts";

const STEP_PAIRS = 1024;
/** A step lasts half as long as the work that it gave way to, so that merges keep up with a writer that never rests. */
const BUSY_SHARE = 1 / 2;
const BUSY_MS_MIN = 2;
const BUSY_MS_MAX = 10;

/** The same pairs. It lets the event loop turn whenever it and its reader have been at work for a while. */
export async function* paced(source: PairSource, host: Host): AsyncGenerator<Pairs> {
  let since = host.now();
  let busyMs = BUSY_MS_MIN;
  for await (const { keys, values } of source) {
    let at = 0;
    do {
      if (Math.abs(host.now() - since) >= busyMs) {
        const pausedAt = host.now();
        await sleep(host, 0);
        since = host.now();
        busyMs = Math.max(BUSY_MS_MIN, Math.min(BUSY_MS_MAX, (since - pausedAt) * BUSY_SHARE));
      }
      if (at < keys.length) yield { keys: keys.slice(at, at + STEP_PAIRS), values: values.slice(at, at + STEP_PAIRS) };
      at += STEP_PAIRS;
    } while (at < keys.length);
  }
}
