// A local file syncs once for each commit, one at a time, so commits that are waiting anyway go as one. No commit in a
// group writes a key that another checks, so the group does what they would have done one after another. If it lands,
// all did. If it is refused, none did, and each tries alone. An unknown outcome is unknown to all of them.
import { type Commit, type CommitOutcome, CommitSize, LOCAL_CHECKS_MAX, VALUE_BYTES_MAX } from "./commit.ts";
import type { Key } from "./keys.ts";

/** Buckets that one event wakes, and the callers that the last commit answered, arrive within this many microtasks. */
const QUIET_MICROTASKS = 32;

interface WaitingCommit {
  readonly commit: Commit;
  readonly settle: (outcome: CommitOutcome) => void;
}

export class CommitFolder {
  readonly #waiting: WaitingCommit[] = [];
  #sending = false;
  /** The first checked key of the last commit, if that went alone. */
  #loneKey: Key | undefined;

  /** `send` applies its commits as one, and never rejects. */
  constructor(private readonly send: (commits: readonly Commit[]) => Promise<CommitOutcome>) {}

  /** Its first check must be of a key that it writes, and no commit of another first check may write what it checks. */
  commit(commit: Commit): Promise<CommitOutcome> {
    return new Promise((settle) => {
      this.#waiting.push({ commit, settle });
      if (!this.#sending) void this.#drain();
    });
  }

  async #drain(): Promise<void> {
    this.#sending = true;
    while (this.#waiting.length > 0) {
      for (let quiet = 0, seen = 0; quiet < QUIET_MICROTASKS; quiet++) {
        await undefined;
        if (seen < this.#waiting.length) [quiet, seen] = [0, this.#waiting.length];
        // One bucket has KV to itself. While its commit waited, KV would only stand idle.
        if (seen === 1 && this.#waiting[0].commit.checks![0].key === this.#loneKey) break;
      }
      const group = this.#waiting.splice(0, this.#foldable());
      this.#loneKey = group.length === 1 ? group[0].commit.checks![0].key : undefined;
      const outcome = await this.send(group.map(({ commit }) => commit));
      if (outcome.kind === "refused" && group.length > 1) {
        // KV does not say whose check failed, so each tries alone.
        for (const { commit, settle } of group) settle(await this.send([commit]));
      } else for (const { settle } of group) settle(outcome);
    }
    this.#sending = false;
  }

  /** How many of the waiting commits fit in one. Two that write one key would pass each other's check. */
  #foldable(): number {
    if (this.#waiting.length === 1) return 1;
    const size = new CommitSize();
    const owned = new Set<string>();
    let checks = 0;
    let stampedBytes = 0;
    const misfit = this.#waiting.findIndex(({ commit }, index) => {
      checks += commit.checks!.length;
      stampedBytes += commit.stamped?.value.length ?? 0;
      const full = size.addCommit(commit).full || checks > LOCAL_CHECKS_MAX || stampedBytes > VALUE_BYTES_MAX;
      const key = commit.checks![0].key.join();
      const clashes = owned.has(key);
      owned.add(key);
      return index > 0 && (full || clashes);
    });
    return misfit < 0 ? this.#waiting.length : misfit;
  }
}
