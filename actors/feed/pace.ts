// How long a dispatcher rests between two rounds. Serving a follower takes about as long for one change as for fifty, on
// the thread that writers need too. So after a round it waits until most of those that it answered are back, lest it
// outrun them, and then rests in proportion to how long that took. Under many writes, each waking then brings more.
import type { Host } from "../../storage/host.ts";

const REST_MS_MIN = 5;
const REST_MS_MAX = 2000;
/** Followers get about a quarter of the time. */
const REST_PER_SERVING = 3;
/** Past this for each follower, the time is a network's or a reader's own, and is not waited for. */
const SERVING_MS_EACH_MAX = 0.5;
const SERVING_MS_MAX = 1500;
/** The least that serving one is taken to cost, for rounds that wake too few to be missed. */
const SERVING_MS_EACH_MIN = 0.05;
const RETURNED_SHARE_MIN = 0.98;

export class Pace {
  #start = 0;
  #servingMs = 0;
  #leastMs = 0;
  /** How many sleepers there must be for most to count as back. */
  #awaited = 0;
  #isAnswering = false;
  #isLevel = true;

  constructor(private readonly host: Host) {}

  /** A dispatcher that is behind rests only while the table `isWritten` to. */
  restLeftMs(isWritten: boolean): number {
    const restMs = this.#isLevel || isWritten
      ? Math.min(REST_MS_MAX, REST_MS_MIN + REST_PER_SERVING * this.#servingMs)
      : 0;
    return this.#servingMs + restMs - this.#elapsedMs;
  }

  beginAnswering(answered: number, sleepers: number, caughtUp: boolean): void {
    this.#start = this.host.now();
    this.#servingMs = Math.min(SERVING_MS_MAX, answered * SERVING_MS_EACH_MAX);
    this.#leastMs = answered * SERVING_MS_EACH_MIN;
    this.#awaited = Math.floor(sleepers * RETURNED_SHARE_MIN);
    this.#isLevel = caughtUp;
    this.#isAnswering = true;
  }

  endAnswering(sleepers: number): void {
    this.#isAnswering = false;
    this.noteSleepers(sleepers);
  }

  /** Returns whether that has made the rest shorter. */
  noteSleepers(count: number): boolean {
    if (this.#isAnswering || count < this.#awaited) return false;
    this.#awaited = Infinity;
    this.#servingMs = Math.min(this.#servingMs, Math.max(this.#leastMs, this.#elapsedMs));
    return true;
  }

  /** A clock that was put back ends a rest too. */
  get #elapsedMs(): number {
    return Math.abs(this.host.now() - this.#start);
  }
}
