// Finds a time in a table's feed. Commits are stamped by their writers' clocks, so their times may be out of order by
// any amount, and halving the feed by time alone would skip some. Upkeep therefore measures each stretch of the feed:
// a search passes over the stretches that are too early, halves the next as far as its disorder allows, and reads on
// from there. What has not been measured is simply read, so the record affects speed and never the answer.
import type { Stamp } from "../../storage/kv/keys.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { TableState } from "../metadata/table_state.ts";
import { changeCount, commitTime, decodeFeedCommit, type FeedCommit } from "../wal/feed_item.ts";
import { commitsAfter } from "./commits.ts";

/** The commits after the stretch before, up to and including `through`. */
interface Stretch {
  readonly through: Stamp;
  readonly commits: number;
  readonly earliest: number;
  readonly latest: number;
  /** No commit's time is more than this before that of an earlier commit of the stretch. */
  readonly disorderMs: number;
}

const STRETCH_COMMITS_MIN = 1024;
const STRETCHES_MAX = 32;
/** Reading this many commits takes one call. On a local KV, each commit raises the versionstamp by 2^16. */
const LINEAR_STAMPS = 256n << 16n;

function joined(first: Stretch, second: Stretch): Stretch {
  return {
    through: second.through,
    commits: first.commits + second.commits,
    earliest: Math.min(first.earliest, second.earliest),
    latest: Math.max(first.latest, second.latest),
    disorderMs: Math.max(first.disorderMs, second.disorderMs, first.latest - second.earliest),
  };
}

function addCommit(stretches: Stretch[], through: Stamp, time: number): void {
  const added: Stretch = { through, commits: 1, earliest: time, latest: time, disorderMs: 0 };
  const last = stretches.at(-1);
  if (last && last.commits < STRETCH_COMMITS_MIN) stretches[stretches.length - 1] = joined(last, added);
  else stretches.push(added);
  if (stretches.length <= STRETCHES_MAX) return;
  const sizes = stretches.slice(1, -1).map((second, at) => stretches[at].commits + second.commits);
  const smallest = sizes.indexOf(Math.min(...sizes));
  stretches.splice(smallest, 2, joined(stretches[smallest], stretches[smallest + 1]));
}

/** Measures the commits that are new to the record, until `spent`. The feed starts after `trimmed`. */
export async function measureTimes(state: TableState, trimmed: Stamp, spent: () => boolean): Promise<void> {
  const { blobs: { store }, keys } = state;
  const entry = await store.get(keys.single("times"));
  const stretches = (recordOf<Stretch[]>(entry) ?? []).filter(({ through }) => through > trimmed);
  const start = stretches.at(-1)?.through ?? trimmed;
  for await (const commits of commitsAfter(state, start)) {
    for (const commit of commits) addCommit(stretches, commit.stamp, commitTime(commit));
    if (spent()) break;
  }
  if ((stretches.at(-1)?.through ?? start) === start) return;
  await store.tryCommit("record upkeep", {
    checks: [entry, state.check],
    sets: [[entry.key, encodeRecord(stretches)]],
  });
}

/** A stamp from `start` on, within the stretch, up to which every commit is earlier than `time`. */
async function halve({ blobs, keys }: TableState, start: Stamp, stretch: Stretch, time: number): Promise<Stamp> {
  const asNumber = (stamp: Stamp): bigint => BigInt("0x0" + stamp);
  let low = start;
  let high = asNumber(stretch.through);
  while (high - asNumber(low) > LINEAR_STAMPS) {
    const middle = (asNumber(low) + high) / 2n;
    const [entry] = await blobs.store.range(keys.feedAfter(middle.toString(16).padStart(24, "0")), 1);
    const commit = entry && decodeFeedCommit(entry);
    if (commit && commit.stamp <= stretch.through && commitTime(commit) + stretch.disorderMs < time) low = commit.stamp;
    else high = middle;
  }
  return low;
}

/** How many of the commit's changes come before its first that was made at `time` or later, if it has one. */
function changesBefore({ items }: FeedCommit, time: number): number | undefined {
  // A write that changed nothing may still have committed its idempotency mark.
  const first = items.findIndex((item) => item.time >= time && changeCount(item) > 0);
  return first < 0 ? undefined : items.slice(0, first).reduce((sum, item) => sum + changeCount(item), 0);
}

/** The place, from `start` on, just before the first change made at `time` or later, and whether there is one. */
export async function findTime(
  state: TableState,
  start: Stamp,
  time: number,
): Promise<{ stamp: Stamp; read?: number; found: boolean }> {
  let before = start;
  for (const stretch of recordOf<Stretch[]>(await state.blobs.store.get(state.keys.single("times"))) ?? []) {
    if (stretch.through <= before) continue;
    const mayHaveIt = stretch.latest >= time;
    before = mayHaveIt ? await halve(state, before, stretch, time) : stretch.through;
    if (mayHaveIt) break;
  }
  for await (const commits of commitsAfter(state, before)) {
    for (const commit of commits) {
      const read = changesBefore(commit, time);
      if (read === 0) return { stamp: before, found: true };
      if (read !== undefined) return { stamp: commit.stamp, read, found: true };
      before = commit.stamp;
    }
  }
  return { stamp: before, found: false };
}
