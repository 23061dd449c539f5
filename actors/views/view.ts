// Feeds a view. A batch is a stretch of changes with no reset in it. Between batches there are two other kinds of work,
// which walk the view's state a step at a time. They need no marks, since a repeat finds nothing left to do:
//
//   drain     at a reset, takes out what that partition gave each group
//   publish   gives their rows to the groups that were held back
//
// Rows are held back through the opening snapshot, and from a reset to the end of its commit. So nobody sees a part of a
// build or of an overwrite, and an overwrite that leaves a group as it was makes no change.
import type { ByteString } from "../../storage/byte_string.ts";
import { assert } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { jsonWriter } from "../../storage/schema/values.ts";
import type { Fold } from "../../storage/views/fold.ts";
import { ViewPlan } from "../../storage/views/plan.ts";
import { HELD_PREFIX, totalsPrefix } from "../../storage/views/state_keys.ts";
import type { Budget } from "../budget.ts";
import type { Cursor } from "../feed/cursor.ts";
import { changesIn } from "../feed/page.ts";
import { fewer, isOversizeSomewhere } from "../jobs/pieces.ts";
import { toBatch } from "../read/columns.ts";
import type { Written } from "../write/tally.ts";
import { write } from "../write/write.ts";
import { Feeder, type FeederJob, type FeedStretch } from "./feeder.ts";
import { type FeederRecord, mustPublish } from "./progress.ts";
import { groupsWithState } from "./state_walk.ts";
import { partitionOfTotals, ViewDraft } from "./view_draft.ts";

/** A delta whose values weigh more is split, so that a piece of a batch can end inside a large group. */
const DELTA_WEIGHT_MAX = 128;
/** A drain does not know how large its groups are, so its steps start small. */
const DRAINED_GROUPS_FIRST = 64;
const GROUP_CHARS_SHOWN = 200;
/** The key of the one group of a view with no `groupBy`, which has a row even if it has no state. */
const ONLY_GROUP: ByteString = "";

export class ViewFeeder extends Feeder {
  /** The groups of its last step of a drain, and how much the next may take. Those limits fall and rise again. */
  #drained: readonly ByteString[] = [];
  #drainedGroupsMax = DRAINED_GROUPS_FIRST;
  #drainedValuesMax = this.target.context.tuning.viewPieceValues;

  protected override firstRecord({ stamp }: Cursor): Pick<FeederRecord, "skipped" | "heldThrough"> {
    return { skipped: 0, heldThrough: stamp };
  }

  protected override newDraft(): ViewDraft {
    return new ViewDraft(this.target.context, this.state, this.source.actor.cached?.metadata.hasSeveralViews ?? false);
  }

  protected override async gather(
    job: FeederJob,
    draft: ViewDraft,
    budget: Budget,
  ): Promise<FeedStretch | "other work"> {
    if (mustPublish(job.record)) {
      await this.#publish(job);
      return "other work";
    }
    const opening = { deltaWeight: Math.min(DELTA_WEIGHT_MAX, this.target.context.tuning.viewPieceValues) };
    let stretch: FeedStretch = { count: 0, to: job.record.from, caughtUp: false, opening };
    do {
      let page = await this.read(stretch.to, draft.wanted);
      if (page.segments[0]?.kind === "reset") {
        if (stretch.count > 0) return stretch;
        await this.#drain(job, stretch.to);
        return "other work";
      }
      const taken = draft.takesOf(page);
      if (taken < changesIn(page)) page = await this.read(stretch.to, taken);
      await draft.add(page);
      stretch = { ...stretch, count: stretch.count + changesIn(page), to: page.cursor, caughtUp: page.caughtUp };
    } while (!stretch.caughtUp && draft.wanted > 0 && !budget.spent);
    return stretch;
  }

  get #walkedGroupsMax(): number {
    return Math.ceil(this.target.context.tuning.viewPieceValues / ViewPlan.of(this.state.metadata).groupWeight);
  }

  /** One step of taking out the partition that is reset just after `cursor`. */
  async #drain(job: FeederJob, cursor: string): Promise<void> {
    const { record: { error: _error, walked, ...record } } = job;
    let page = await this.read(cursor, 1);
    // Commits with no changes may come before the reset, and so small a page lists only a few.
    while (page.segments.length === 0 && !page.caughtUp) page = await this.read(page.cursor, 1);
    const [reset] = page.segments;
    assert(reset?.kind === "reset", "a view's source has lost the reset that it was about to take out");
    const partition = partitionOfTotals(reset.partition);
    const walk = { prefix: totalsPrefix(partition), from: atob(walked ?? "") };
    const found = await groupsWithState(this.target, walk, this.#walkedGroupsMax);
    if (found.length === 0) {
      await this.store(job, { ...record, from: page.cursor, heldThrough: reset.stamp });
      return;
    }
    // The record changes before the state does, since that is how a backup tells that the view has read further.
    const first = btoa(found[0]);
    const walking = first === walked ? job : await this.store(job, { ...record, walked: first });
    if (!walking) return;
    const finished = this.#drained.filter((group) => group < found[0]).length;
    this.#drained = found.slice(0, Math.max(this.#drainedGroupsMax, 2 * finished));
    await this.#drainSome(walking.guard, partition);
  }

  async #drainSome(guard: Check, partition: ByteString | undefined): Promise<void> {
    const valuesMax = this.#drainedValuesMax;
    try {
      await this.#fold(guard, this.#drained, { kind: "drain", partition, valuesMax });
      this.#drainedValuesMax = Math.min(2 * valuesMax, this.target.context.tuning.viewPieceValues);
      this.#drainedGroupsMax = Math.min(2 * this.#drainedGroupsMax, DRAINED_GROUPS_FIRST);
    } catch (error) {
      if (!isOversizeSomewhere(error) || (valuesMax === 1 && this.#drained.length === 1)) throw error;
      this.#drainedValuesMax = fewer(valuesMax);
      this.#drained = this.#drained.slice(0, fewer(this.#drained.length));
      this.#drainedGroupsMax = this.#drained.length;
      await this.#drainSome(guard, partition);
    }
  }

  /**
   * One step of publishing. A group that no row can hold stays held back, and the first of those is the fault. If no others
   * were held back, finding that one is all that there is to do.
   */
  async #publish(job: FeederJob): Promise<void> {
    const { record: { error: _error, walked, ...record } } = job;
    const seeksFault = record.heldThrough === undefined;
    const groupsMax = seeksFault ? 1 : this.#walkedGroupsMax;
    const isGrouped = this.state.metadata.primaryKey.length > 0;
    const walk = { prefix: HELD_PREFIX, from: atob(walked ?? "") };
    const groups = isGrouped ? await groupsWithState(this.target, walk, groupsMax) : [ONLY_GROUP];
    const done = await this.#publishFirst(job.guard, groups);
    const fault = (walked === undefined ? undefined : record.fault) ?? done.fault;
    const isAtEnd = !isGrouped || (done.count === groups.length && groups.length < groupsMax);
    const next = isAtEnd || (seeksFault && fault)
      ? { heldThrough: undefined, checksFault: undefined }
      : { walked: btoa(groups[done.count - 1] + "\0") };
    await this.store(job, { ...record, fault, ...next });
  }

  /** Publishes as many of the first groups as one write can take, and says how many that was. */
  async #publishFirst(
    guard: Check,
    groups: readonly ByteString[],
  ): Promise<{ count: number; fault?: FeederRecord["fault"] }> {
    if (groups.length === 0) return { count: 0 };
    try {
      const { skipped } = await this.#fold(guard, groups, { kind: "publish" });
      const [first] = skipped.toSorted((a, b) => a.row - b.row);
      const fault = first && { code: first.error.code, message: this.#inGroup(groups[first.row], first.error.message) };
      return { count: groups.length, fault };
    } catch (error) {
      if (groups.length === 1 || !isOversizeSomewhere(error)) throw error;
      return await this.#publishFirst(guard, groups.slice(0, fewer(groups.length)));
    }
  }

  #fold(guard: Check, groups: readonly ByteString[], fold: Fold): Promise<Written> {
    const { metadata, codecs } = this.state;
    const columns = metadata.primaryKey.map((index) => metadata.columns[index]);
    const keys = groups.map((group) => codecs.primaryKey.decode(group));
    const rows = toBatch(columns, keys.length, columns.map((_, column) => keys.map((cells) => cells[column])));
    return write(this.target, rows, { fold, guard, namedBy: this.state });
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
}
