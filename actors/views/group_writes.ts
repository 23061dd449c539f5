// Writes to a view that name its groups by their keys. Each forgets what it does, so a repeat finds nothing left to do, and
// they need no marks.
import type { ByteString } from "../../storage/byte_string.ts";
import type { Check } from "../../storage/kv/commit.ts";
import type { Drain, Fold } from "../../storage/views/fold.ts";
import { fewer, isOversizeSomewhere } from "../jobs/pieces.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import { toBatch } from "../read/columns.ts";
import type { OpenTable } from "../router/router.ts";
import type { Written } from "../write/tally.ts";
import { write } from "../write/write.ts";

/** A drain does not know how large its groups are, so its steps start small. */
const DRAINED_GROUPS_FIRST = 64;

export class GroupWriter {
  /** The groups of its last step of a drain, and how much the next may take. Those limits fall and rise again. */
  #drained: readonly ByteString[] = [];
  #drainedGroupsMax = DRAINED_GROUPS_FIRST;
  #drainedValuesMax: number;

  constructor(private readonly view: OpenTable, private readonly space: string) {
    this.#drainedValuesMax = view.context.tuning.viewPieceValues;
  }

  async fold(guard: Check, groups: readonly ByteString[], fold: Fold): Promise<Written> {
    // The walk that found the groups has refreshed this, so its columns are wide enough for them.
    const state = await this.view.actor.state();
    if (state.keys.space !== this.space) throw noSuchTable(this.view.name);
    const { metadata, codecs } = state;
    const columns = metadata.primaryKey.map((index) => metadata.columns[index]);
    const keys = groups.map((group) => codecs.primaryKey.decode(group));
    const rows = toBatch(columns, keys.length, columns.map((_, column) => keys.map((cells) => cells[column])));
    return await write(this.view, rows, { fold, guard, namedBy: state });
  }

  /** Folds as many of the first groups as one write can take, and says how many that was. */
  async foldFirst(guard: Check, groups: readonly ByteString[], fold: Fold): Promise<Written & { count: number }> {
    try {
      return { ...await this.fold(guard, groups, fold), count: groups.length };
    } catch (error) {
      if (groups.length === 1 || !isOversizeSomewhere(error)) throw error;
      return await this.foldFirst(guard, groups.slice(0, fewer(groups.length)), fold);
    }
  }

  /** Drains a part of the first groups. `found` are those that still have something, in order. */
  drainFirst(guard: Check, found: readonly ByteString[], drain: Omit<Drain, "valuesMax">): Promise<void> {
    const finished = this.#drained.filter((group) => group < found[0]).length;
    this.#drained = found.slice(0, Math.max(this.#drainedGroupsMax, 2 * finished));
    return this.#drainSome(guard, drain);
  }

  async #drainSome(guard: Check, drain: Omit<Drain, "valuesMax">): Promise<void> {
    const valuesMax = this.#drainedValuesMax;
    try {
      await this.fold(guard, this.#drained, { ...drain, valuesMax });
      this.#drainedValuesMax = Math.min(2 * valuesMax, this.view.context.tuning.viewPieceValues);
      this.#drainedGroupsMax = Math.min(2 * this.#drainedGroupsMax, DRAINED_GROUPS_FIRST);
    } catch (error) {
      if (!isOversizeSomewhere(error) || (valuesMax === 1 && this.#drained.length === 1)) throw error;
      this.#drainedValuesMax = fewer(valuesMax);
      this.#drained = this.#drained.slice(0, fewer(this.#drained.length));
      this.#drainedGroupsMax = this.#drained.length;
      await this.#drainSome(guard, drain);
    }
  }
}
