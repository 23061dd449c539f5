// Times how long a follower waits for a write.
import { setTimeout as sleep } from "node:timers/promises";
import { check } from "./suite.ts";
import type { Event } from "./workload.ts";

export const FOLLOWED_WRITES = 300;
/** Lets the follower get back to waiting before the next write. */
const PAUSE_MS = 2;

interface Followed<Row> {
  /** Follows from the latest change. */
  feed: AsyncIterable<{ changes: readonly { after: Row | null }[] }>;
  write(row: Event): Promise<unknown>;
  /** Throws unless `seen` is what the write of `row` should show. */
  expect(seen: (Row | null)[], row: Event): void;
}

/** Writes the rows one at a time. Each time is in milliseconds from the start of its write, so it includes the commit. */
export async function timesToFollower<Row>(rows: Event[], { feed, write, expect }: Followed<Row>): Promise<number[]> {
  const pages = feed[Symbol.asyncIterator]();
  await pages.next();
  const arrivalOf = async (row: Event): Promise<number> => {
    while (true) {
      const page = await pages.next();
      const seenAt = performance.now();
      check(!page.done, "the feed ended");
      if (page.value.changes.length === 0) continue;
      expect(page.value.changes.map((change) => change.after), row);
      return seenAt;
    }
  };
  const times: number[] = [];
  for (const row of rows) {
    const arrival = arrivalOf(row);
    await sleep(PAUSE_MS);
    const start = performance.now();
    await write(row);
    times.push(await arrival - start);
  }
  await pages.return?.();
  return times;
}
