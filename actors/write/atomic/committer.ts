// The queue of an instance's atomic commits. It puts those that wait into groups, each of which shares one KV commit.
//
// Groups that run side by side have no bucket in common. A commit starts only once every earlier one that shares a bucket
// with it has, so a wide commit is not starved by narrow ones. There is no linger timer: a lone commit goes at once.
import type { Context } from "../../context.ts";
import { JointFootprint } from "./footprint.ts";
import { Group, type GroupAnswer } from "./group.ts";
import type { RoutedCommit } from "./routing.ts";

export type CommitAnswer = Exclude<GroupAnswer, { kind: "again" }>;

interface QueuedCommit {
  readonly commit: RoutedCommit;
  readonly reply: (answer: CommitAnswer) => void;
  alone: boolean;
}

/** Callers that commit again as soon as they are answered are back within this many microtasks. */
const QUIET_MICROTASKS = 32;
/** Each arrival looks through the queue, so it looks only so far. */
const LOOKED_AT_MAX = 1024;

function isStale({ commit }: QueuedCommit): boolean {
  for (const { table, state } of commit.tables.values()) if (table.actor.cached !== state) return true;
  return false;
}

/** A group that has yet to start. */
class NextGroup extends JointFootprint {
  readonly members: QueuedCommit[] = [];

  get isClosed(): boolean {
    return this.members[0].alone;
  }
}

export class Committer {
  #waiting: QueuedCommit[] = [];
  /** The names of the buckets whose turns groups have, or have asked for. */
  readonly #busy = new Set<string>();
  #arrivals = 0;
  #isGathering = false;

  constructor(private readonly context: Context) {}

  /** It never rejects. A `stale` answer calls `onStale` first, before any later commit can be let in. */
  submit(commit: RoutedCommit, onStale: () => void): Promise<CommitAnswer> {
    return new Promise((resolve) => {
      const reply = (answer: CommitAnswer): void => {
        if (answer.kind === "stale") onStale();
        resolve(answer);
      };
      // Beside a commit that writes, it would be proved by its tables' counts of buckets, which is what keeps failing.
      this.#waiting.push({ commit, reply, alone: commit.needsAllAbsent === true });
      this.#arrivals++;
      void this.#startSoon();
    });
  }

  async #startSoon(): Promise<void> {
    if (this.#isGathering) return;
    this.#isGathering = true;
    for (let quiet = 0, seen = this.#arrivals; quiet < QUIET_MICROTASKS; quiet++) {
      await undefined;
      // Callers that arrive without end must not keep the first waiting.
      if (seen < this.#arrivals && this.#waiting.length < LOOKED_AT_MAX) [quiet, seen] = [0, this.#arrivals];
    }
    this.#isGathering = false;
    for (const group of this.#gather()) void this.#run(group);
  }

  /** Takes the commits that can start out of the queue. */
  #gather(): Set<NextGroup> {
    const groups = new Set<NextGroup>();
    const byBucket = new Map<string, NextGroup>();
    const blocked = new Set(this.#busy);
    // A commit whose states are all the cached ones has the same states as any other.
    if (this.#waiting.values().take(LOOKED_AT_MAX).some(isStale)) this.#sendBack(new Set());
    const lookedAt = this.#waiting.splice(0, LOOKED_AT_MAX);
    const left: QueuedCommit[] = [];
    for (const queued of lookedAt) {
      const names = [...queued.commit.buckets.keys()];
      if (names.some((name) => blocked.has(name)) || !this.#join(queued, groups, byBucket)) {
        left.push(queued);
        for (const name of names) blocked.add(name);
      }
    }
    this.#waiting = left.concat(this.#waiting);
    if (left.length < lookedAt.length && this.#waiting.length > left.length) void this.#startSoon();
    return groups;
  }

  /** Answers the stale commits that wait, and those that would pass one in a bucket. `passed` names such buckets. */
  #sendBack(passed: Set<string>): void {
    this.#waiting = this.#waiting.filter((queued) => {
      const names = [...queued.commit.buckets.keys()];
      if (!isStale(queued) && !names.some((name) => passed.has(name))) return true;
      for (const name of names) passed.add(name);
      queued.reply({ kind: "stale" });
      return false;
    });
  }

  /** Returns false if it overlaps groups that have no room for it. */
  #join(queued: QueuedCommit, groups: Set<NextGroup>, byBucket: Map<string, NextGroup>): boolean {
    const { commit, alone } = queued;
    const [first, ...others] = new Set(
      commit.buckets.keys().flatMap((name) => byBucket.get(name) ? [byBucket.get(name)!] : []),
    );
    let joined = first;
    if (first) {
      // It could not run beside them anyway, so they go together even if that takes a hold.
      const isOpen = !alone && ![first, ...others].some(({ isClosed }) => isClosed);
      if (!isOpen || !first.hasRoomFor([...others, commit])) return false;
    } else {
      const { checksMax } = this.context.store;
      const takesIt = (group: NextGroup): boolean => !group.isClosed && group.hasRoomFor([commit], checksMax);
      joined = (alone ? undefined : groups.values().find(takesIt)) ?? new NextGroup();
      groups.add(joined);
    }
    for (const other of others) {
      joined.add(other);
      joined.members.push(...other.members);
      groups.delete(other);
    }
    joined.add(commit);
    joined.members.push(queued);
    for (const { buckets } of [commit, ...others]) for (const name of buckets.keys()) byBucket.set(name, joined);
    return true;
  }

  async #run(group: NextGroup): Promise<void> {
    const { members, buckets } = group;
    for (const name of buckets.keys()) this.#busy.add(name);
    const answers = await new Group(this.context, group, members.map(({ commit }) => commit)).run();
    for (const name of buckets.keys()) this.#busy.delete(name);
    const again: QueuedCommit[] = [];
    answers.forEach((answer, nth) => {
      if (answer.kind === "again") again.push({ ...members[nth], alone: answer.alone });
      else members[nth].reply(answer);
    });
    this.#waiting = again.concat(this.#waiting);
    const cameBack = members.filter(({ commit }, nth) => answers[nth].kind === "stale" && commit.absent.size === 0);
    if (cameBack.length > 0) this.#sendBack(new Set(cameBack.flatMap(({ commit }) => [...commit.buckets.keys()])));
    if (this.#waiting.length > 0) void this.#startSoon();
  }
}
