// What one write does to the groups of a view's bucket: how their state changes, and which rows that gives them.
// It reads the state in waves, one for each level of the deepest value tree that it touches, and changes nothing.
import type { ByteString } from "../byte_string.ts";
import { FreshetError } from "../errors.ts";
import type { Pairs } from "../runs/block.ts";
import { checkRowSize } from "../schema/row_size.ts";
import type { Cell } from "../schema/types.ts";
import type { TableMetadata } from "../table/table_metadata.ts";
import { ViewPlan } from "./plan.ts";
import { StateLoader, type StateLookup } from "./state_loader.ts";
import { StoredGroup } from "./stored_group.ts";
import { type GroupDelta, type GroupTotals, ROWS } from "./totals.ts";
import { type CountedValues, negated } from "./value_nodes.ts";
import type { ValueTree } from "./value_tree.ts";

/** A write to a view. Each of its rows is the key of a group. */
export type Fold =
  /** Adds a delta for each row. If it `holdsRows`, the groups' rows stay as they are until they are published. */
  | { readonly kind: "add"; readonly deltas: readonly GroupDelta[]; readonly holdsRows: boolean }
  /**
   * Takes out what a partition gave the groups, or as much of it as has `valuesMax` values, and holds their rows back.
   * It forgets what it takes out, so a repeat takes nothing out twice.
   */
  | Drain
  /** Forgets that the groups lack ends of a partition's values. Their rows are held back. */
  | { readonly kind: "mended"; readonly partition: ByteString | undefined }
  /** Brings the rows of groups that were held back up to date. If it `dropsFaulty`, one that can have none loses its old one. */
  | { readonly kind: "publish"; readonly dropsFaulty?: boolean };

export interface Drain {
  readonly kind: "drain";
  readonly partition: ByteString | undefined;
  readonly valuesMax: number;
  /** The groups keep what the partition gave them, and only forget that it was that partition's. No row changes. */
  readonly isArchived?: boolean;
}

/** The part of a write that goes to one bucket. */
export interface FoldShare {
  readonly fold: Fold;
  /** Indexes into `keys`, `keyColumns` and the fold's deltas. */
  readonly rows: readonly number[];
  readonly keys: readonly ByteString[];
  readonly keyColumns: readonly ArrayLike<Cell | undefined>[];
}

/** A group's row as it must be now. */
export interface GroupRow {
  /** One of the write's rows that names the group. */
  readonly row: number;
  /** Null if it must have none. */
  readonly cells: Cell[] | null;
}

export interface Folded {
  readonly state: Pairs;
  readonly rows: readonly GroupRow[];
  /** The groups that no row can hold. Their rows are held back. */
  readonly faults: readonly { readonly row: number; readonly error: FreshetError }[];
}

interface TouchedGroup {
  readonly group: StoredGroup;
  readonly row: number;
}

interface TreeChange {
  readonly tree: ValueTree;
  readonly change: CountedValues;
}

function forgetLoss(group: StoredGroup, partition: ByteString | undefined): void {
  group.endsFlagOf(partition).isLost = false;
  group.isHeld = true;
}

class BucketFold {
  readonly #plan: ViewPlan;
  readonly #loader: StateLoader;
  readonly #touched = new Map<ByteString, TouchedGroup>();

  constructor(
    private readonly metadata: TableMetadata,
    private readonly share: FoldShare,
    lookup: StateLookup,
    private readonly entriesMax: number,
  ) {
    this.#plan = ViewPlan.of(metadata);
    this.#loader = new StateLoader(lookup);
  }

  async run(): Promise<Folded> {
    const { fold, rows } = this.share;
    const groups = rows.map((row) => this.#groupOf(row));
    groups.forEach((group, nth) => this.#wantState(group, rows[nth]));
    await this.#loader.load();
    if (fold.kind === "add") await this.#add(groups, rows.map((row) => fold.deltas[row]), fold.holdsRows);
    if (fold.kind === "drain") await this.#drain(groups, fold);
    if (fold.kind === "mended") groups.forEach((group) => forgetLoss(group, fold.partition));
    const published = await this.#publish();
    const state: Pairs = { keys: [], values: [] };
    const put = (key: ByteString, value: ByteString): void => {
      state.keys.push(key);
      state.values.push(value);
    };
    for (const { group } of this.#touched.values()) {
      group.putFlags(put);
      if (fold.kind === "add" || fold.kind === "drain") group.putTotals(put);
    }
    return { state, ...published };
  }

  /** Has the loader read what that row of the write needs, besides its group's own record. */
  #wantState(group: StoredGroup, row: number): void {
    const { fold } = this.share;
    if (fold.kind === "drain") group.wantPart(fold.partition);
    if (fold.kind === "mended") group.endsFlagOf(fold.partition);
    if (fold.kind !== "add") return;
    const { partition, effect } = fold.deltas[row];
    group.wantPart(partition);
    if (effect === "erase" || effect === "mend") group.endsFlagOf(partition);
  }

  #groupOf(row: number): StoredGroup {
    const key = this.share.keys[row];
    let touched = this.#touched.get(key);
    if (!touched) {
      touched = { group: new StoredGroup(key, this.#plan, this.#loader, this.entriesMax), row };
      this.#touched.set(key, touched);
    }
    return touched.group;
  }

  async #add(groups: readonly StoredGroup[], deltas: readonly GroupDelta[], holdsRows: boolean): Promise<void> {
    const changes: TreeChange[] = [];
    const mended = new Set<StoredGroup>();
    deltas.forEach((delta, nth) => {
      const group = groups[nth];
      if (delta.effect === "mend") {
        if (!group.endsFlagOf(delta.partition).isLost) return;
        mended.add(group);
      }
      const all = group.totalsOf(delta.partition);
      group.isHeld = holdsRows || delta.isPartial;
      for (const totals of all) totals.addSums(delta, delta.effect === "erase" ? -1 : 1);
      delta.values.forEach((values, tally) => {
        for (const change of values ? this.#changesOf(group, delta, tally, values) : []) {
          for (const { trees } of all) changes.push({ tree: trees[tally], change });
        }
      });
      if (delta.effect === "erase" && all[0].integers[ROWS] === 0) group.endsFlagOf(delta.partition).isLost = false;
    });
    if (deltas[0]?.effect === "mend") {
      for (const group of groups) if (!mended.has(group)) this.#touched.delete(group.key);
    }
    await this.#change(changes);
  }

  /** What a delta's values do to the trees of one tally, in order. */
  #changesOf(group: StoredGroup, delta: GroupDelta, tally: number, values: CountedValues): CountedValues[] {
    const { partition, effect } = delta;
    const [own] = group.totalsOf(partition);
    if (effect === "archive") return [own.widenEnds(tally, values), negated(values)];
    if (this.#plan.tallies[tally].kind !== "ends") return [effect === "erase" ? negated(values) : values];
    if (effect !== "erase") return [own.widenEnds(tally, values)];
    const lost = own.eraseEnds(tally, values);
    if (lost.values.length > 0) group.endsFlagOf(partition).isLost = true;
    return [lost];
  }

  /** A partition's sums go last, so that its record is there for as long as it has anything left. */
  async #drain(groups: readonly StoredGroup[], { partition, valuesMax, isArchived }: Drain): Promise<void> {
    const { rows, keys } = this.share;
    const takings: { all: GroupTotals[]; tally: number; count: number; found?: CountedValues }[] = [];
    let left = Math.ceil(valuesMax * rows.length / keys.length);
    const reached: StoredGroup[] = [];
    for (const group of groups) {
      if (left === 0) break;
      reached.push(group);
      group.isHeld = !isArchived || group.wasHeld;
      const all = group.totalsOf(partition);
      all[0].trees.forEach(({ distinctCount }, tally) => {
        const count = Math.min(left, distinctCount);
        if (count > 0) takings.push({ all, tally, count });
        left -= count;
      });
    }
    for (const { key } of groups.slice(reached.length)) this.#touched.delete(key);
    await this.#loader.loadFor(takings, (taking) => {
      taking.found = taking.all[0].trees[taking.tally].leading(taking.count);
      return taking.found !== undefined;
    });
    await this.#change(takings.flatMap(({ all, tally, found }) => {
      const changes = all.map(({ trees }) => ({ tree: trees[tally], change: negated(found!) }));
      if (!isArchived) return changes;
      if (this.#plan.tallies[tally].kind !== "ends") return [changes[0]];
      const [, whole] = all;
      return [...changes, { tree: whole.trees[tally], change: whole.widenEnds(tally, found!) }];
    }));
    for (const group of reached) {
      const all = group.totalsOf(partition);
      if (all[0].hasValues) continue;
      const sums = { integers: [...all[0].integers], floats: [...all[0].floats] };
      for (const totals of isArchived ? [all[0]] : all) totals.addSums(sums, -1);
    }
  }

  async #change(changes: readonly TreeChange[]): Promise<void> {
    await this.#loader.loadFor(changes, ({ tree, change }) => tree.reaches(change));
    for (const { tree, change } of changes) {
      // An earlier change of the same tree may have emptied a node, whose values now belong to its neighbour.
      while (!tree.reaches(change)) await this.#loader.load();
      tree.add(change);
    }
  }

  async #publish(): Promise<Pick<Folded, "rows" | "faults">> {
    const { metadata: { columns, primaryKey }, share: { keyColumns, fold } } = this;
    const rows: GroupRow[] = [];
    const faults: Folded["faults"][number][] = [];
    const due = [...this.#touched.values()].filter(({ group }) => !group.isHeld);
    await this.#loader.loadFor(due, ({ group, row }) => {
      try {
        const selected = group.selected();
        if (selected === undefined) return false;
        const cells = selected && primaryKey.map((index) => keyColumns[index][row] as Cell).concat(selected);
        if (cells) checkRowSize(columns, cells);
        rows.push({ row, cells });
      } catch (error) {
        if (!(error instanceof FreshetError) || (error.code !== "invalid" && error.code !== "too_large")) throw error;
        group.isHeld = true;
        faults.push({ row, error });
        if (fold.kind === "publish" && fold.dropsFaulty) rows.push({ row, cells: null });
      }
      return true;
    });
    return { rows, faults };
  }
}

/** `entriesMax` is the size of the value trees' nodes. */
export function foldGroups(
  metadata: TableMetadata,
  share: FoldShare,
  lookup: StateLookup,
  entriesMax: number,
): Promise<Folded> {
  return new BucketFold(metadata, share, lookup, entriesMax).run();
}
