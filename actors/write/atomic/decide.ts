// Decides a group's commits, one after another, on drafts of all its buckets. Each commit sees those before it, and one
// that is not to be made is rolled back from every draft. Once the drafts are loaded it never awaits.
import { atStep, FreshetError, tooLarge } from "../../../storage/errors.ts";
import { BODY_BYTES_MAX, MIB } from "../../../storage/limits.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import type { BucketTurn } from "../../bucket/turn.ts";
import type { Route } from "../../router/routes.ts";
import { BucketDraft, type Savepoint, type StoredValues } from "../../tablet/bucket_draft.ts";
import { Unmet } from "../../tablet/draft.ts";
import { BATCH_BYTES_HELD_MAX, LoadMeter } from "../../tablet/load_meter.ts";
import { encodeCommitMark, repeatResult } from "../../tablet/marks.ts";
import type { StepOutcome } from "../../tablet/outcomes.ts";
import type { ShareResult } from "../../tablet/share.ts";
import type { RoutedCommit, StepShare } from "./routing.ts";
import { repeatOf, type Verdict } from "./verdict.ts";

/** A share's draft, and its place among the shares that that was loaded for. */
interface DraftedShare {
  readonly draft: BucketDraft;
  readonly nth: number;
}

const EMPTY_TREE: StoredValues["rows"] = { lookup: (keys) => keys.map(() => undefined) };
const EMPTY_BUCKET: StoredValues = { rows: EMPTY_TREE, marks: EMPTY_TREE };

function rowOf(failure: unknown): number {
  return failure instanceof Unmet ? failure.row : (failure instanceof FreshetError && failure.details.row) || 0;
}

function groupShares(commits: readonly RoutedCommit[]): Map<string | Route, StepShare[]> {
  return Map.groupBy(commits.flatMap(({ steps }) => steps.flat()), ({ place }) => place);
}

export class GroupDraft {
  /** By the bucket's name. A bucket that none of the commits has rows for has none. */
  readonly buckets = new Map<string, BucketDraft>();
  readonly #shares = new Map<StepShare, DraftedShare>();

  /** It fails as `too_large` if the commits need too many stored rows. */
  async load(commits: readonly RoutedCommit[], turns: ReadonlyMap<string, BucketTurn>, now: number): Promise<void> {
    const meter = new LoadMeter(commits.length);
    const loads = [...groupShares(commits)].map(async ([place, shares]) => {
      let draft: BucketDraft;
      if (typeof place === "string") {
        draft = await turns.get(place)!.draft(shares, meter);
        this.buckets.set(place, draft);
      } else {
        draft = new BucketDraft(shares, now);
        await draft.load(EMPTY_BUCKET);
      }
      shares.forEach((share, nth) => this.#shares.set(share, { draft, nth }));
    });
    await allOf(loads);
  }

  /**
   * A verdict for each commit, or for as many of the first as fit in memory together. They hold only if the buckets were
   * as the drafts took them to be.
   */
  decide(commits: readonly RoutedCommit[]): Verdict[] {
    const verdicts: Verdict[] = [];
    for (const commit of commits) {
      if (this.#heldBytes > BATCH_BYTES_HELD_MAX) break;
      verdicts.push(this.#ifRepeat(commit) ?? this.#decideOne(commit));
    }
    return verdicts;
  }

  get #heldBytes(): number {
    let bytes = 0;
    for (const { heldBytes } of this.buckets.values()) bytes += heldBytes;
    return bytes;
  }

  /** A commit leaves its mark in every bucket that it writes to, so any one of them shows that it was made. */
  #ifRepeat({ steps, mark }: RoutedCommit): Verdict | undefined {
    if (!mark) return undefined;
    const found = new Map<string | Route, ShareResult>();
    for (const share of steps.flat()) {
      const { draft, nth } = this.#shares.get(share)!;
      const seen = found.has(share.place) ? undefined : draft.markOf(nth);
      if (seen) found.set(share.place, repeatResult(mark, seen));
    }
    return found.size === 0 ? undefined : repeatOf([...found.values()]);
  }

  #decideOne(commit: RoutedCommit): Verdict {
    const savepoints = new Map<BucketDraft, Savepoint>();
    const outcomes = new Map<string | Route, StepOutcome[]>();
    let verdict: Verdict | undefined;
    for (let step = 0; step < commit.steps.length && !verdict; step++) {
      verdict = this.#applyStep(commit.steps[step], step, savepoints, outcomes);
      if (changeBytesSince(savepoints) > BODY_BYTES_MAX) verdict ??= { kind: "failed", error: changesTooMany() };
    }
    verdict ??= this.#lacking(commit, outcomes);
    if (verdict) {
      for (const [draft, savepoint] of savepoints) draft.rollBack(savepoint);
      return verdict;
    }
    const { mark } = commit;
    for (const [place, steps] of mark ? outcomes : []) {
      const draft = this.buckets.get(place as string)!;
      draft.addMark(mark!.key, encodeCommitMark(mark!, draft.time, steps));
    }
    return { kind: "made", shares: [...outcomes.values()].flat() };
  }

  /** Gives a verdict only if the step ends its commit. Its rows lie in several buckets, and the first to fail counts. */
  #applyStep(
    shares: readonly StepShare[],
    step: number,
    savepoints: Map<BucketDraft, Savepoint>,
    outcomes: Map<string | Route, StepOutcome[]>,
  ): Verdict | undefined {
    const failures: unknown[] = [];
    for (const share of shares) {
      const { draft, nth } = this.#shares.get(share)!;
      if (!savepoints.has(draft)) savepoints.set(draft, draft.savepoint());
      try {
        const applied = draft.apply(nth);
        if (share.call.op === "check") continue;
        if (!outcomes.has(share.place)) outcomes.set(share.place, []);
        outcomes.get(share.place)!.push({ step, changed: applied.changed, outcomes: applied.outcomes });
      } catch (failure) {
        failures.push(failure);
      }
    }
    if (failures.length === 0) return undefined;
    const first = failures.reduce((first, failure) => rowOf(failure) < rowOf(first) ? failure : first);
    return first instanceof Unmet
      ? { kind: "unmet", step, row: first.row }
      : { kind: "failed", error: atStep(first, step) };
  }

  /** The partitions that do not exist, and in which the commit would store a row, a tombstone or its mark. */
  #lacking(commit: RoutedCommit, outcomes: ReadonlyMap<unknown, unknown>): Verdict | undefined {
    const { steps, mark, absent, needsAllAbsent } = commit;
    if (absent.size === 0 || outcomes.size === 0) return undefined;
    if (needsAllAbsent) return { kind: "lacks", partitions: [...absent.keys()] };
    const partitions = new Set<Route>();
    for (const share of steps.flat()) {
      const { place } = share;
      if (typeof place === "string" || !outcomes.has(place)) continue;
      if (mark || !this.#shares.get(share)!.draft.isEmpty) partitions.add(place);
    }
    return partitions.size > 0 ? { kind: "lacks", partitions: [...partitions] } : undefined;
  }
}

function changeBytesSince(savepoints: ReadonlyMap<BucketDraft, Savepoint>): number {
  let bytes = 0;
  for (const [draft, { rows }] of savepoints) bytes += draft.changeBytes - (rows?.bytes ?? 0);
  return bytes;
}

function changesTooMany(): FreshetError {
  return tooLarge(`Cannot commit: the steps make more than ${BODY_BYTES_MAX / MIB} MiB of changes. Split them.`);
}
