// Times small writes that are sent beside other work.
import { setTimeout as sleep } from "node:timers/promises";

const PROBE_EVERY_MS = 10;

/**
 * Calls `write` on a fixed schedule until `stop` aborts. Each is timed from when it was due, so a stall counts against
 * every write that it held up.
 */
export async function probe(write: (index: number) => Promise<unknown>, stop: AbortSignal): Promise<number[]> {
  const start = performance.now();
  const times: Promise<number>[] = [];
  do {
    const due = start + times.length * PROBE_EVERY_MS;
    while (performance.now() < due) await sleep(Math.ceil(due - performance.now()));
    times.push(write(times.length).then(() => performance.now() - due));
  } while (!stop.aborted);
  return Promise.all(times);
}
