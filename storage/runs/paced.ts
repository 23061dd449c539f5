// Flushes and merges share one thread with the writes and reads that callers wait for, so they work in short steps.
import { type Host, sleep } from "../host.ts";
import type { Pairs } from "./block.ts";
import type { PairSource } from "./merge.ts";

const STEP_PAIRS = 2048;
const BUSY_MS_MAX = 2;

/** The same pairs. It lets the event loop turn whenever it and its reader have been at work for a while. */
export async function* paced(source: PairSource, host: Host): AsyncGenerator<Pairs> {
  let since = host.now();
  for await (const { keys, values } of source) {
    let at = 0;
    do {
      if (Math.abs(host.now() - since) >= BUSY_MS_MAX) {
        await sleep(host, 0);
        since = host.now();
      }
      if (at < keys.length) yield { keys: keys.slice(at, at + STEP_PAIRS), values: values.slice(at, at + STEP_PAIRS) };
      at += STEP_PAIRS;
    } while (at < keys.length);
  }
}
