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
import type { GroupDelta } from "./totals.ts";
import type { CountedValues } from "./value_nodes.ts";
import type { ValueTree } from "./value_tree.ts";

/** A write to a view. Each of its rows is the key of a group. */
export type Fold =
  /** Adds a delta for each row. If it `holdsRows`, the groups' rows stay as they are until they are published. */
  | { readonly kind: "add"; readonly deltas: readonly GroupDelta[]; readonly holdsRows: boolean }
  /**
   * Takes out what a partition gave the groups, or as much of it as has `valuesMax` values, and holds their rows back.
   * It forgets what it takes out, so a repeat takes nothing out twice.
   */
  | { readonly kind: "drain"; readonly partition: ByteString | undefined; readonly valuesMax: number }
  /** Brings the rows of groups that were held back up to date. */
  | { readonly kind: "publish" };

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
    if (fold.kind === "add") groups.forEach((group, nth) => group.wantPart(fold.deltas[rows[nth]].partition));
    if (fold.kind === "drain") groups.forEach((group) => group.wantPart(fold.partition));
    await this.#loader.load();
    if (fold.kind === "add") await this.#add(groups, rows.map((row) => fold.deltas[row]), fold.holdsRows);
    if (fold.kind === "drain") await this.#drain(groups, fold.partition, fold.valuesMax);
    const published = await this.#publish();
    const state: Pairs = { keys: [], values: [] };
    const put = (key: ByteString, value: ByteString): void => {
      state.keys.push(key);
      state.values.push(value);
    };
    for (const { group } of this.#touched.values()) {
      group.putHeld(put);
      if (fold.kind !== "publish") group.putTotals(put);
    }
    return { state, ...published };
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
    const { tallies } = this.#plan;
    const changes: TreeChange[] = [];
    deltas.forEach((delta, nth) => {
      const all = groups[nth].totalsOf(delta.partition);
      groups[nth].isHeld = holdsRows || delta.isPartial;
      for (const totals of all) totals.addSums(delta, 1);
      delta.values.forEach((values, tally) => {
        if (!values) return;
        const change = tallies[tally].kind === "ends" ? all[0].widenEnds(tally, values) : values;
        for (const { trees } of all) changes.push({ tree: trees[tally], change });
      });
    });
    await this.#change(changes);
  }

  /** A partition's sums go last, so that its record is there for as long as it has anything left. */
  async #drain(groups: readonly StoredGroup[], partition: ByteString | undefined, valuesMax: number): Promise<void> {
    const { rows, keys } = this.share;
    const takings: { trees: ValueTree[]; count: number; found?: CountedValues }[] = [];
    let left = Math.ceil(valuesMax * rows.length / keys.length);
    const reached: StoredGroup[] = [];
    for (const group of groups) {
      if (left === 0) break;
      reached.push(group);
      group.isHeld = true;
      const all = group.totalsOf(partition);
      all[0].trees.forEach(({ distinctCount }, tally) => {
        const count = Math.min(left, distinctCount);
        if (count > 0) takings.push({ trees: all.map(({ trees }) => trees[tally]), count });
        left -= count;
      });
    }
    for (const { key } of groups.slice(reached.length)) this.#touched.delete(key);
    await this.#loader.loadFor(takings, (taking) => {
      taking.found = taking.trees[0].leading(taking.count);
      return taking.found !== undefined;
    });
    await this.#change(takings.flatMap(({ trees, found }) => {
      const change = { values: found!.values, counts: found!.counts.map((count) => -count) };
      return trees.map((tree) => ({ tree, change }));
    }));
    for (const group of reached) {
      const all = group.totalsOf(partition);
      if (all[0].hasValues) continue;
      const sums = { integers: [...all[0].integers], floats: [...all[0].floats] };
      for (const totals of all) totals.addSums(sums, -1);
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
    const { metadata: { columns, primaryKey }, share: { keyColumns } } = this;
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
