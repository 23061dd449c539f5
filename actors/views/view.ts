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
import type { Cell } from "../../storage/schema/types.ts";
import { jsonWriter } from "../../storage/schema/values.ts";
import type { Fold } from "../../storage/views/fold.ts";
import { HELD_PREFIX, totalsPrefix } from "../../storage/views/state_keys.ts";
import type { Budget } from "../budget.ts";
import type { Cursor } from "../feed/cursor.ts";
import { changesIn, type FeedPage } from "../feed/page.ts";
import { fewer, isOversize, isPartlyOversize } from "../jobs/pieces.ts";
import { toBatch } from "../read/columns.ts";
import { write } from "../write/write.ts";
import { Feeder, type FeederJob, type FeedStretch } from "./feeder.ts";
import { type FeederRecord, mustPublish } from "./progress.ts";
import { groupsWithState } from "./state_walk.ts";
import { partitionOfTotals, ViewDraft } from "./view_draft.ts";

/** A larger delta is split, so that a piece of a batch can end inside a large group. */
const DELTA_VALUES_MAX = 128;
/** A step of a walk has one group for this many of a piece's values. */
const VALUES_A_WALKED_GROUP = 4;
const GROUP_CHARS_SHOWN = 200;
/** The key of the one group of a view with no `groupBy`, which has a row even if it has no state. */
const ONLY_GROUP: ByteString = "";

/** How many changes come before the page's first reset, if it has one. */
function changesBeforeReset({ segments }: FeedPage): number | undefined {
  const reset = segments.findIndex(({ kind }) => kind === "reset");
  return reset < 0 ? undefined : changesIn({ segments: segments.slice(0, reset) });
}

export class ViewFeeder extends Feeder {
  protected override firstRecord({ stamp }: Cursor): Pick<FeederRecord, "skipped" | "heldThrough"> {
    return { skipped: 0, heldThrough: stamp };
  }

  protected override newDraft(): ViewDraft {
    return new ViewDraft(this.target.context, this.state);
  }

  protected override async gather(job: FeederJob, draft: ViewDraft, budget: Budget): Promise<FeedStretch | undefined> {
    if (mustPublish(job.record)) return await this.#publish(job).then(() => undefined);
    const opening = { deltaValues: Math.min(DELTA_VALUES_MAX, this.target.context.tuning.viewPieceValues) };
    let stretch: FeedStretch = { count: 0, to: job.record.from, caughtUp: false, opening };
    do {
      let page = await this.read(stretch.to, draft.wanted);
      const beforeReset = changesBeforeReset(page);
      if (beforeReset === 0) {
        return stretch.count > 0 ? stretch : await this.#drain(job, stretch.to).then(() => undefined);
      }
      if (beforeReset !== undefined) page = await this.read(stretch.to, beforeReset);
      await draft.add(page);
      stretch = { ...stretch, count: stretch.count + changesIn(page), to: page.cursor, caughtUp: page.caughtUp };
    } while (!stretch.caughtUp && draft.wanted > 0 && !budget.spent);
    return stretch;
  }

  get #walkedGroupsMax(): number {
    return Math.ceil(this.target.context.tuning.viewPieceValues / VALUES_A_WALKED_GROUP);
  }

  /** One step of taking out the partition that is reset just after `cursor`. */
  async #drain(job: FeederJob, cursor: string): Promise<void> {
    const { record: { error: _error, walked = "", ...record } } = job;
    let page = await this.read(cursor, 1);
    // Commits with no changes may come before the reset, and so small a page lists only a few.
    while (page.segments.length === 0 && !page.caughtUp) page = await this.read(page.cursor, 1);
    const [reset] = page.segments;
    assert(reset?.kind === "reset", "a view's source has lost the reset that it was about to take out");
    const partition = partitionOfTotals(reset.partition);
    const walk = { prefix: totalsPrefix(partition), from: atob(walked) };
    const groups = await groupsWithState(this.target, walk, this.#walkedGroupsMax);
    if (groups.length === 0) {
      await this.store(job, { ...record, from: page.cursor, heldThrough: reset.stamp });
      return;
    }
    await this.#foldFirst(job.guard, groups, {
      kind: "drain",
      partition,
      valuesMax: this.target.context.tuning.viewPieceValues,
    });
    // Any of them may have more left.
    await this.store(job, { ...record, walked: btoa(groups[0]) });
  }

  /** One step of publishing. A group that no row can hold stays held back, and the first of those is the fault. */
  async #publish(job: FeederJob): Promise<void> {
    const { record: { error: _error, walked, ...record } } = job;
    const groupsMax = this.#walkedGroupsMax;
    const isGrouped = this.state.metadata.primaryKey.length > 0;
    const walk = { prefix: HELD_PREFIX, from: atob(walked ?? "") };
    const groups = isGrouped ? await groupsWithState(this.target, walk, groupsMax) : [ONLY_GROUP];
    const done = await this.#foldFirst(job.guard, groups, { kind: "publish" });
    const fault = (walked === undefined ? undefined : record.fault) ?? done.fault;
    const isFinished = !isGrouped || (done.count === groups.length && groups.length < groupsMax);
    const next = isFinished ? { heldThrough: undefined } : { walked: btoa(groups[done.count - 1] + "\0") };
    await this.store(job, { ...record, fault, ...next });
  }

  /** Writes to as many of the first groups as one write can take, and says how many that was. */
  async #foldFirst(
    guard: Check,
    groups: readonly ByteString[],
    fold: Fold,
  ): Promise<{ count: number; fault?: FeederRecord["fault"] }> {
    if (groups.length === 0) return { count: 0 };
    const { metadata, codecs } = this.state;
    const columns = metadata.primaryKey.map((index) => metadata.columns[index]);
    const keys = groups.map((group) => codecs.primaryKey.decode(group));
    const rows = toBatch(columns, keys.length, columns.map((_, column) => keys.map((cells) => cells[column])));
    try {
      const { skipped } = await write(this.target, rows, { fold, guard, namedBy: this.state });
      const [first] = skipped.toSorted((a, b) => a.row - b.row);
      const fault = first && { code: first.error.code, message: this.#inGroup(keys[first.row], first.error.message) };
      return { count: groups.length, fault };
    } catch (error) {
      if (groups.length === 1 || !(isOversize(error) || isPartlyOversize(error))) throw error;
      return await this.#foldFirst(guard, groups.slice(0, fewer(groups.length)), fold);
    }
  }

  #inGroup(key: readonly Cell[], message: string): string {
    const { name, columns } = this.state.metadata;
    const group = Object.fromEntries(key.map((cell, at) => [columns[at].name, jsonWriter(columns[at].type)(cell)]));
    return `The view ${name} has no right row for the group ${
      JSON.stringify(group).slice(0, GROUP_CHARS_SHOWN)
    }. ${message}`;
  }
}
