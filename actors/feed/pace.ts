// How fast a dispatcher serves its followers. Serving one takes about as long for one change as for fifty, on the thread
// that writers need too.
//
// So it answers them a group at a time, and waits until most of a group are back. That keeps it from outrunning them,
// and few of their pages are in memory at once. After a round it rests in proportion to how long all that took, so that
// under many writes each waking brings more.
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import { type Host, sleep } from "../../storage/host.ts";

const GROUP_CHANGES = 2500;
const GROUP_FOLLOWERS = 200;
/** A smaller group is not waited for. */
const AWAITED_FOLLOWERS_MIN = 10;
const RETURNED_SHARE_MIN = 0.9;
/** Past this for each follower, the time is a network's or a reader's own, and is not waited for. */
const RETURN_MS_EACH_MAX = 0.5;

const REST_MS_MIN = 5;
const REST_MS_MAX = 2000;
/** Followers get about a quarter of the time. */
const REST_PER_SERVING = 3;
/** More than this for each follower was some other work's, such as a collection of garbage. */
const SERVING_MS_EACH_MAX = 1;

export class Pace {
  /** How many of the last group it waits for. */
  #awaited = 0;
  #returned: AbortController | undefined;
  #rest = { from: 0, ms: 0 };

  constructor(private readonly host: Host) {}

  /** A clock that was put back ends a rest too. */
  get restLeftMs(): number {
    return this.#rest.ms - Math.abs(this.host.now() - this.#rest.from);
  }

  /** `answer` gives how many changes it has handed over, or undefined if that follower had left. */
  async serve<T>(followers: readonly T[], answer: (follower: T) => number | undefined): Promise<void> {
    const { host } = this;
    const start = host.now();
    for (let next = 0; next < followers.length;) {
      let [answered, changes] = [0, 0];
      while (next < followers.length && answered < GROUP_FOLLOWERS && changes < GROUP_CHANGES) {
        const count = answer(followers[next++]);
        if (count !== undefined) answered++;
        changes += count ?? 0;
      }
      if (answered >= AWAITED_FOLLOWERS_MIN) await this.#untilBack(answered);
      if (next < followers.length) await sleep(host, 0);
      collectIfWorthwhile();
    }
    const servingMs = Math.min(Math.abs(host.now() - start), followers.length * SERVING_MS_EACH_MAX);
    this.#rest = { from: host.now(), ms: Math.min(REST_MS_MAX, REST_MS_MIN + REST_PER_SERVING * servingMs) };
  }

  noteReturn(): void {
    if (--this.#awaited === 0) this.#returned?.abort(null);
  }

  async #untilBack(answered: number): Promise<void> {
    this.#awaited = Math.ceil(answered * RETURNED_SHARE_MIN);
    this.#returned = new AbortController();
    await sleep(this.host, answered * RETURN_MS_EACH_MAX, this.#returned.signal);
  }
}
