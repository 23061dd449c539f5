// Divides a table's budget among its kinds of work, so that one with a backlog cannot starve those after it.
import type { Budget } from "../budget.ts";

/** The work starts again when the table changes under it, but not for ever. */
const ROUNDS_MAX = 16;

export interface KindOfWork {
  /** Returns whether it is up to date. */
  run(share: Budget): Promise<boolean>;
  /** Whether to try again if it stops short with time to spare. */
  readonly insists: boolean;
  /** How many shares it gets. Default: 1. */
  readonly weight?: number;
}

function weightOf(kinds: readonly KindOfWork[]): number {
  return kinds.reduce((sum, { weight = 1 }) => sum + weight, 0);
}

/**
 * Runs each kind in order, with its share of the time that is left. Those that ran out of time then share what the
 * others did not use. Returns whether all are up to date.
 */
export async function runInShares(kinds: readonly KindOfWork[], budget: Budget): Promise<boolean> {
  const unfinished = new Set(kinds);
  /** Those that stopped short for a reason that more time would not mend. */
  const stuck = new Set<KindOfWork>();
  for (let round = 0; round < ROUNDS_MAX; round++) {
    // A kind leaves work for those after it, so they run again too.
    const due = kinds.filter((kind) => !stuck.has(kind));
    const first = due.findIndex((kind) => unfinished.has(kind));
    if (first < 0 || (round > 0 && budget.spent)) break;
    for (let at = first; at < due.length; at++) {
      const kind = due[at];
      const later = due.slice(at + 1).filter((other) => unfinished.has(other));
      const share = budget.share(1 + weightOf(later) / weightOf([kind]));
      if (await kind.run(share)) unfinished.delete(kind);
      else unfinished.add(kind);
      if (unfinished.has(kind) && !share.spent && !kind.insists) stuck.add(kind);
    }
  }
  return unfinished.size === 0;
}
