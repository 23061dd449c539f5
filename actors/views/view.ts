// Feeds a view. A batch is a stretch of changes with no reset in it. Between batches there are two other kinds of work,
// which walk the view's state a step at a time. They need no marks, since a repeat finds nothing left to do:
//
//   drain     at a reset, takes out what that partition gave each group
//   publish   gives their rows to the groups that were held back
//
// Rows are held back through the opening snapshot, and from a reset to the end of its commit. So nobody sees a part of a
// build or of an overwrite, and an overwrite that leaves a group as it was makes no change.
//
// An erasure of its source is taken out by such batches and walks too, in the stages that `take_out.ts` lists.
import type { ByteString } from "../../storage/byte_string.ts";
import { assert, hasCode } from "../../storage/errors.ts";
import { jsonWriter } from "../../storage/schema/values.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import {
  groupOfStateKey,
  GROUPS_PREFIX,
  HELD_PREFIX,
  LOST_ENDS_PREFIX,
  partitionOfStateKey,
  PARTS_PREFIX,
  totalsPrefix,
} from "../../storage/views/state_keys.ts";
import { isNarrower } from "../../storage/views/widening.ts";
import type { Budget } from "../budget.ts";
import { firstUnread } from "../feed/commits.ts";
import { type Cursor, encodeCursor, parseCursor } from "../feed/cursor.ts";
import { changesIn } from "../feed/page.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { applyTrimming } from "../feed/trimming.ts";
import { lakeProgress } from "../lake/progress.ts";
import { readBounds } from "../metadata/bounds.ts";
import { widenDependent } from "../metadata/dependents_widening.ts";
import { type Erasure, filterOf, readErasure } from "../metadata/erasures.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { FIRST_PLACE, type Place } from "../read/page_token.ts";
import { Feeder, type FeederJob, type FeedStretch, type FirstRecord, StartsAgain } from "./feeder.ts";
import { GroupWriter } from "./group_writes.ts";
import { type FeederRecord, isUnbuilt, mustPublish } from "./progress.ts";
import { type StateWalk, walkState } from "./state_walk.ts";
import {
  dueErasure,
  groupTest,
  hadRead,
  REBUILD_STAGES,
  removedErasures,
  resumption,
  stagesOf,
  type TakeOut,
  type TakeOutStage,
  withDone,
} from "./take_out.ts";
import { LAST_PLACE, type RowsPiece, takeOutPieces } from "./take_out_rows.ts";
import { partitionOfTotals, ViewDraft } from "./view_draft.ts";

/** A delta whose values weigh more is split, so that a piece of a batch can end inside a large group. */
const DELTA_WEIGHT_MAX = 128;
const GROUP_CHARS_SHOWN = 200;
/** The key of the one group of a view with no `groupBy`, which has a row even if it has no state. */
const ONLY_GROUP: ByteString = "";
/** The keys that each walking stage of a take-out looks for. */
const WALKED_IN: Partial<Record<TakeOutStage, ByteString>> = {
  unflag: LOST_ENDS_PREFIX,
  wipeParts: PARTS_PREFIX,
  wipe: GROUPS_PREFIX,
};

/** What a walk does to some groups of one partition. */
type WalkWork = "drain" | "archive" | "unflag";

/** The record with nothing left of its last step. */
function afresh({ error: _error, walked: _walked, ...record }: FeederRecord): FeederRecord {
  return record;
}

function atPlace(cursor: Cursor, place: Place): string {
  return encodeCursor({ ...cursor, snapshot: { ...cursor.snapshot!, place } });
}

export class ViewFeeder extends Feeder<ViewDraft> {
  readonly #groups = new GroupWriter(this.target, this.state.keys.space);
  /** The one that it is taking out, or last did. */
  #erasure: Erasure | undefined;

  protected override async firstRecord({ stamp, cold }: Cursor, source: TableState): Promise<FirstRecord> {
    const erased = removedErasures(source.metadata);
    const mayLackCold = !source.keyed && !cold && (await readBounds(source)).lost !== "";
    const lacksCold = mayLackCold && await lakeProgress(source) !== undefined;
    return { skipped: 0, heldThrough: stamp, ...(erased.length > 0 && { erased }), ...(lacksCold && { lacksCold }) };
  }

  protected override hasOtherWork(record: FeederRecord): boolean {
    const source = this.#knownSource?.metadata;
    if (!source) return false;
    return isNarrower(this.state.metadata, source) || dueErasure(source, record.erased) !== undefined;
  }

  protected override async newDraft(record: FeederRecord): Promise<ViewDraft> {
    const { takeOut } = record;
    const source = takeOut ? await this.source.actor.refresh() : this.#knownSource;
    if (source && isNarrower(this.state.metadata, source.metadata)) await this.#widen(source);
    if (takeOut && this.#erasure?.id !== takeOut.id) this.#erasure = await readErasure(source!, takeOut.id);
    const erasure = takeOut && this.#erasure;
    assert(!takeOut || erasure !== undefined, "an erasure was closed before a view had taken it out");
    const [stage] = takeOut?.stages ?? [];
    return new ViewDraft(this.target.context, this.state, {
      sharesSource: source?.metadata.hasSeveralViews ?? false,
      effect: stage === "subtract" ? "erase" : stage === "mend" ? stage : undefined,
      refilled: takeOut?.rebuilds && { filter: filterOf(erasure!), cut: erasure!.stamp, takeOut },
    });
  }

  protected override async gather(
    job: FeederJob,
    draft: ViewDraft,
    budget: Budget,
  ): Promise<FeedStretch | "other work"> {
    const { record } = job;
    const opening = { deltaWeight: Math.min(DELTA_WEIGHT_MAX, this.target.context.tuning.viewPieceValues) };
    const empty: FeedStretch = { count: 0, to: record.from, caughtUp: false, opening };
    if (record.takeOut?.stages.length) return await this.#gatherOfStage(job, empty, draft, budget);
    if (mustPublish(record)) {
      await this.#publish(job);
      return "other work";
    }
    if (await this.#beginIfDue(job)) return "other work";
    return await this.#gatherChanges(job, empty, draft, budget);
  }

  protected override async reread(job: FeederJob, draft: ViewDraft): Promise<void> {
    const { takeOut, count } = job.record;
    if (!takeOut?.stages.length) return await super.reread(job, draft);
    let left = count!;
    for await (const piece of this.#piecesOfStage(job, () => left)) {
      await draft.addPiece(piece);
      left -= piece.count;
      if (left === 0) return;
    }
    assert(false, "an open batch of an erasure is shorter than it was");
  }

  /** The source's state as this instance last saw it. */
  get #knownSource(): TableState | undefined {
    const { cached } = this.source.actor;
    return cached?.current.id === this.state.metadata.view!.sourceId ? cached : undefined;
  }

  get #walkedGroupsMax(): number {
    return Math.ceil(this.target.context.tuning.viewPieceValues / ViewPlan.of(this.state.metadata).groupWeight);
  }

  async #widen(source: TableState): Promise<void> {
    await widenDependent(this.target.actor, source);
    const state = await this.target.actor.state();
    if (state.keys.space !== this.state.keys.space) throw noSuchTable(this.target.name);
    this.state = state;
  }

  async #gatherChanges(
    job: FeederJob,
    empty: FeedStretch,
    draft: ViewDraft,
    budget: Budget,
  ): Promise<FeedStretch | "other work"> {
    let stretch = empty;
    do {
      let page = await this.read(stretch.to, draft.wanted);
      if (page.segments[0]?.kind === "reset") {
        if (stretch.count > 0) return stretch;
        await this.#drainReset(job, stretch.to);
        return "other work";
      }
      const taken = draft.takesOf(page);
      if (taken < changesIn(page)) page = await this.read(stretch.to, taken);
      await draft.add(page);
      stretch = { ...stretch, count: stretch.count + changesIn(page), to: page.cursor, caughtUp: page.caughtUp };
    } while (!stretch.caughtUp && draft.wanted > 0 && !budget.spent);
    return stretch;
  }

  /** One step of taking out the partition that is reset just after `cursor`. */
  async #drainReset(job: FeederJob, cursor: string): Promise<void> {
    const { takeOut, heldThrough = "" } = job.record;
    let page = await this.read(cursor, 1);
    // Commits with no changes may come before the reset, and so small a page lists only a few.
    while (page.segments.length === 0 && !page.caughtUp) page = await this.read(page.cursor, 1);
    const [reset] = page.segments;
    assert(reset?.kind === "reset", "a view's source has lost the reset that it was about to take out");
    const isRefilled = takeOut?.rebuilds && reset.stamp <= takeOut.through && groupTest(this.state, this.#erasure!);
    const walk = {
      prefix: totalsPrefix(partitionOfTotals(reset.partition)),
      isWanted: isRefilled ? (group: ByteString) => !isRefilled(group) : undefined,
    };
    const isArchived = reset.expiry === "archived";
    const isDrained = takeOut !== undefined && hadRead(takeOut, reset.stamp, reset.passed);
    if (!isDrained && !await this.#walkStep(job, walk, isArchived ? "archive" : "drain")) return;
    const held = isArchived || heldThrough > reset.stamp ? {} : { heldThrough: reset.stamp };
    await this.store(job, { ...afresh(job.record), from: page.cursor, ...held });
  }

  /** Works on the first groups that have such a key, all of one partition. Returns whether there were none left. */
  async #walkStep(job: FeederJob, walk: Omit<StateWalk, "from">, work: WalkWork): Promise<boolean> {
    const { walked } = job.record;
    const { found, next } = await walkState(this.target, { ...walk, from: atob(walked ?? "") }, this.#walkedGroupsMax);
    const first = found[0] ?? next;
    if (first === undefined) return true;
    // The record changes before the state does, since that is how a backup tells that the view has read further.
    const walking = btoa(first) === walked
      ? job
      : await this.store(job, { ...afresh(job.record), walked: btoa(first) });
    if (!walking || found.length === 0) return false;
    const keys = found.map((rest) => walk.prefix + rest);
    const partition = partitionOfStateKey(keys[0]);
    const groups = keys.filter((key) => partitionOfStateKey(key) === partition).map(groupOfStateKey);
    if (work === "unflag") await this.#groups.foldFirst(walking.guard, groups, { kind: "mended", partition });
    else {
      const drain = { kind: "drain", partition, isArchived: work === "archive" } as const;
      await this.#groups.drainFirst(walking.guard, groups, drain);
    }
    return false;
  }

  /**
   * One step of publishing. A group that no row can hold stays held back, and the first of those is the fault. If no others
   * were held back, finding that one is all that there is to do.
   */
  async #publish(job: FeederJob): Promise<void> {
    const { walked, takeOut, erased } = job.record;
    const record = afresh(job.record);
    const seeksFault = record.heldThrough === undefined;
    const groupsMax = seeksFault ? 1 : this.#walkedGroupsMax;
    const isGrouped = this.state.metadata.primaryKey.length > 0;
    const walk = { prefix: HELD_PREFIX, from: atob(walked ?? "") };
    const groups = isGrouped ? (await walkState(this.target, walk, groupsMax)).found : [ONLY_GROUP];
    const done = await this.#publishFirst(job, groups);
    const fault = (walked === undefined ? undefined : record.fault) ?? done.fault;
    const isAtEnd = !isGrouped || (done.count === groups.length && groups.length < groupsMax);
    if (!isAtEnd && !(seeksFault && fault)) {
      await this.store(job, { ...record, fault, walked: btoa(groups[done.count - 1] + "\0") });
      return;
    }
    const takenOut = takeOut &&
      { takeOut: undefined, erased: withDone(this.#knownSource?.metadata, erased, takeOut.id) };
    await this.store(job, { ...record, fault, heldThrough: undefined, checksFault: undefined, ...takenOut });
  }

  /** Publishes as many of the first groups as one write can take, and says how many that was. */
  async #publishFirst(
    { guard, record }: FeederJob,
    groups: readonly ByteString[],
  ): Promise<{ count: number; fault?: FeederRecord["fault"] }> {
    if (groups.length === 0) return { count: 0 };
    // The row that a faulty group would keep may have an erased value.
    const fold = { kind: "publish", dropsFaulty: record.takeOut !== undefined } as const;
    const { skipped, count } = await this.#groups.foldFirst(guard, groups, fold);
    const [first] = skipped.toSorted((a, b) => a.row - b.row);
    const fault = first && { code: first.error.code, message: this.#inGroup(groups[first.row], first.error.message) };
    return { count, fault };
  }

  #inGroup(key: ByteString, message: string): string {
    const { metadata: { name, columns }, codecs } = this.state;
    const entries = codecs.primaryKey.decode(key).map((
      cell,
      at,
    ) => [columns[at].name, jsonWriter(columns[at].type)(cell)]);
    const group = JSON.stringify(Object.fromEntries(entries)).slice(0, GROUP_CHARS_SHOWN);
    return `The view ${name} has no right row for the group ${group}. ${message}`;
  }

  /** Begins to take out the source's next erasure, if the view can now. Returns whether the step is spent. */
  async #beginIfDue(job: FeederJob): Promise<boolean> {
    const { record } = job;
    const known = this.#knownSource;
    const id = known && dueErasure(known.metadata, record.erased);
    if (id === undefined || record.takeOut || isUnbuilt(record)) return false;
    const [erasure, source] = await Promise.all([readErasure(known!, id), this.source.actor.refresh()]);
    if (source !== known) return true;
    if (!erasure) {
      assert(await this.source.actor.refresh() !== source, "an open erasure has no record");
      return true;
    }
    // It cannot take a log's rows out before it has counted them.
    const unread = source.keyed ? undefined : await firstUnread(source, parseCursor(record.from)!);
    if (unread && unread.stamp <= erasure.stamp) return false;
    const stages = stagesOf(this.state.metadata, source.metadata, erasure, record.fault !== undefined);
    await this.#begin(job, source, { id, stages, ...resumption(record.from, source.metadata, erasure, stages) });
    return true;
  }

  /** Leaves the feed for a new snapshot. A batch that is open is given up. */
  async #begin(
    job: FeederJob,
    source: TableState,
    { id, stages, resume, reached }: Pick<TakeOut, "id" | "stages" | "reached"> & { resume: string },
  ): Promise<void> {
    const { openedAt: _openedAt, count: _count, to: _to, pieces: _pieces, ...record } = afresh(job.record);
    // As for a build, a log's start must not move between two readings of one batch.
    if (!source.keyed && !await applyTrimming(this.source, source)) return;
    const hasCold = stages.includes("subtract") && source.metadata.lake && !record.lacksCold &&
      (await readBounds(source)).lost !== "";
    const snapshot: Cursor = { ...await snapshotCursor(this.source), cold: hasCold || undefined };
    const { stamp: through } = snapshot;
    const leaves = stages.length > 0;
    const takeOut = {
      id,
      stages,
      through,
      reached,
      ...(leaves && { resume }),
      rebuilds: stages.includes("refill") || undefined,
    };
    const from = leaves ? encodeCursor(snapshot) : resume;
    await this.store(job, { ...record, from, heldThrough: through, takeOut }, [source.check]);
  }

  async #gatherOfStage(
    job: FeederJob,
    empty: FeedStretch,
    draft: ViewDraft,
    budget: Budget,
  ): Promise<FeedStretch | "other work"> {
    const [stage] = job.record.takeOut!.stages;
    const cursor = parseCursor(job.record.from)!;
    const prefix = WALKED_IN[stage];
    if (prefix === undefined && cursor.snapshot!.place.partition !== LAST_PLACE.partition) {
      let stretch = empty;
      for await (const piece of this.#piecesOfStage(job, () => draft.wanted)) {
        await draft.addPiece(piece);
        stretch = { ...stretch, count: stretch.count + piece.count, to: atPlace(cursor, piece.next) };
        if (draft.wanted === 0 || budget.spent) break;
      }
      return stretch;
    }
    const isWanted = stage === "wipeParts" || stage === "wipe" ? groupTest(this.state, this.#erasure!) : undefined;
    if (prefix === undefined || await this.#walkStep(job, { prefix, isWanted }, isWanted ? "drain" : "unflag")) {
      await this.#endStage(job, cursor);
    }
    return "other work";
  }

  async #endStage(job: FeederJob, cursor: Cursor): Promise<void> {
    const { resume, stages: [, ...stages], ...rest } = job.record.takeOut!;
    const next = stages.length > 0
      ? { from: atPlace(cursor, FIRST_PLACE), takeOut: { ...rest, stages, resume } }
      : { from: resume!, takeOut: { ...rest, stages } };
    await this.store(job, { ...afresh(job.record), ...next });
  }

  async *#piecesOfStage(job: FeederJob, room: () => number): AsyncGenerator<RowsPiece> {
    const { target: view, state: viewState, source } = this;
    const { id, stages: [stage], resume, reached } = job.record.takeOut!;
    assert(stage === "subtract" || stage === "mend" || stage === "refill", "a walk of a view has no rows to read");
    const [state, cursor, erasure] = [await source.actor.state(), parseCursor(job.record.from)!, this.#erasure!];
    try {
      yield* takeOutPieces({ view, viewState, source, state, erasure, stage, cursor, cold: this.cold, room });
    } catch (error) {
      if (!state.keyed || !hasCode(error, "cursor_expired")) throw error;
      // The purge of an earlier erasure has taken the snapshot's runs. Wiping the groups again undoes what was refilled.
      await this.#begin(job, await source.actor.refresh(), { id, stages: REBUILD_STAGES, resume: resume!, reached });
      throw new StartsAgain();
    }
  }
}
