// Tells whether a table has several followers on this instance, and how long one of them should give the others to come
// and share a reading. Followers have no names, and are away between two pages, so it goes by two signs: two wait at
// once, or one is behind a cursor that was asked for before. A wrong guess costs KV calls or a short wait.
import type { Host } from "../../storage/host.ts";
import { type Cursor, isBehind } from "./cursor.ts";

/** How long a sign counts for. */
const SIGN_MS = 2000;
/** The time between two readings, after none, one, two and more in a row have found nothing new. */
const GAPS_MS = [10, 50, 200, 500];

export class Crowd {
  #present = 0;
  #furthest: Cursor | undefined;
  #signTime = -Infinity;
  #emptyReadings = 0;

  constructor(private readonly host: Host) {}

  get isGathered(): boolean {
    return this.#present > 1 || Math.abs(this.host.now() - this.#signTime) < SIGN_MS;
  }

  /** It grows quickly, so that followers who trickle back after one write cost a few readings however many they are. */
  get gapMs(): number {
    return GAPS_MS[Math.min(this.#emptyReadings, GAPS_MS.length - 1)];
  }

  /** Counts a follower as present until the result is disposed of. */
  join(from: Cursor): Disposable {
    this.#present++;
    if (this.#furthest?.table === from.table && isBehind(from, this.#furthest)) this.#signTime = this.host.now();
    else if (!from.snapshot) this.#furthest = from;
    return {
      [Symbol.dispose]: () => {
        if (this.#present-- > 1) this.#signTime = this.host.now();
      },
    };
  }

  noteReading(foundCommits: boolean): void {
    this.#emptyReadings = foundCommits ? 0 : this.#emptyReadings + 1;
  }
}
