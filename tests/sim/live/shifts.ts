// Keeps live readers at work beside the clients. Each works a _shift_ on one instance, and then moves to any other.
import { sleep } from "../../../storage/host.ts";
import type { Cluster } from "../cluster.ts";
import type { Instance } from "../instance.ts";

/** It ends by itself if it fails, and must end when `over` aborts. */
export type Shift = (instance: Instance, over: AbortSignal) => Promise<void>;

export class Shifts {
  /** While it is set, a shift ends only by failing. */
  staying = false;
  readonly #stopper = new AbortController();
  readonly #loops: Promise<void>[] = [];

  constructor(private readonly cluster: Cluster) {}

  /** Begins one shift after another. `onTime` is called just before one is ended for having lasted long enough. */
  keep(shift: Shift, msMax: number, onTime?: (instance: Instance) => Promise<void> | void): void {
    const { cluster, cluster: { clock, random } } = this;
    const stopped = this.#stopper.signal;
    const pause = (ms: number, signal: AbortSignal) => sleep({ timer: clock.after.bind(clock) }, ms, signal);
    const loop = async (): Promise<void> => {
      while (await pause(random.spread(1, msMax / 10), stopped), !stopped.aborted) {
        const instance = cluster.pick();
        const over = new AbortController();
        const end = (): void => over.abort();
        stopped.addEventListener("abort", end);
        const timing = pause(random.spread(msMax / 50, msMax), over.signal).then(async () => {
          if (over.signal.aborted || this.staying) return;
          await onTime?.(instance);
          end();
        });
        await Promise.all([shift(instance, over.signal).finally(end), timing]);
        stopped.removeEventListener("abort", end);
      }
    };
    this.#loops.push(loop().catch((error) => clock.fail(error)));
  }

  async stop(): Promise<void> {
    this.#stopper.abort();
    await Promise.all(this.#loops);
  }
}
