// How often a group has each value, as a B+tree. Its root lies in the group's own record, and has the least and the
// greatest value at hand. A change reads and rewrites one node of each level, however many values the group has, and a
// quantile follows one path down by the counts.
//
// Nothing here waits. A method that meets a node which is not in memory says so, the store notes that the node is
// wanted, and the caller loads what all of its trees want in one wave and asks again.
//
// A node is split when it is too large, and removed when it is empty. Nodes are not joined, so each has one value at least.
import { FreshetError } from "../errors.ts";
import type { Cell } from "../schema/types.ts";
import {
  type CountedValues,
  type InnerNode,
  noChildren,
  noValues,
  type ValueForm,
  type ValueNode,
} from "./value_nodes.ts";

export interface NodeStore {
  /** The most entries that a node has. It is at least 4. */
  readonly entriesMax: number;
  /** Undefined if it has yet to be loaded. */
  node(id: number, form: ValueForm): ValueNode | undefined;
  /** Stores the node under that id, or under a new one, which it returns. */
  put(node: ValueNode, form: ValueForm, id?: number): number;
  remove(id: number): void;
}

/** A node with more text than this is split too, for as long as that leaves two entries in each half. */
const NODE_CHARS_MAX = 1024;

/** A view's state must have all that is taken out of it. */
export function lacksValue(): FreshetError {
  const why = "it was asked to take out a value that it does not have. A row's group changes like that if a column " +
    "under truncate is widened while it has values near the lowest of its old type, or if a time zone's rules change";
  return new FreshetError("corrupt", `Cannot keep the view up to date: ${why}. Drop the view, and create it again.`);
}

function sumOf(counts: readonly number[]): number {
  let sum = 0;
  for (const count of counts) sum += count;
  return sum;
}

function charsOf(values: readonly Cell[]): number {
  if (typeof values[0] !== "string") return 0;
  return (values as string[]).reduce((sum, value) => sum + value.length, 0);
}

function greatestOf(node: ValueNode): Cell {
  return (node.children ? node.highs : node.values).at(-1) ?? null;
}

function sliceOf(node: ValueNode, start: number, end: number): ValueNode {
  const leaf = { values: node.values.slice(start, end), counts: node.counts.slice(start, end) };
  if (!node.children) return leaf;
  return { ...leaf, highs: node.highs.slice(start, end), children: node.children.slice(start, end) };
}

function addEntry(parent: InnerNode, low: Cell, count: number, high: Cell, child: number): void {
  parent.values.push(low);
  parent.counts.push(count);
  parent.highs.push(high);
  parent.children.push(child);
}

export class ValueTree {
  constructor(
    private readonly store: NodeStore,
    private readonly form: ValueForm,
    public root: ValueNode = noValues(),
    public distinctCount = 0,
  ) {}

  /** Of its values, each as often as it has it. */
  get count(): number {
    return sumOf(this.root.counts);
  }

  /** Null if it is empty. */
  get least(): Cell {
    return this.root.values[0] ?? null;
  }

  get greatest(): Cell {
    return greatestOf(this.root);
  }

  /** The value at that place, counted from 1, or undefined if a node on the way has yet to be loaded. */
  atRank(rank: number): Cell | undefined {
    let left = rank;
    for (let node: ValueNode | undefined = this.root; node;) {
      let entry = 0;
      while (left > node.counts[entry]) left -= node.counts[entry++];
      if (!node.children) return node.values[entry];
      node = this.store.node(node.children[entry], this.form);
    }
  }

  /** Its least values, that many at most, or undefined if some of their nodes have yet to be loaded. */
  leading(count: number): CountedValues | undefined {
    const found = noValues();
    let wanted = count;
    let isLoaded = true;
    const visit = (node: ValueNode): void => {
      for (let entry = 0; entry < node.values.length && wanted > 0; entry++) {
        if (!node.children) {
          found.values.push(node.values[entry]);
          found.counts.push(node.counts[entry]);
          wanted--;
          continue;
        }
        const child = this.store.node(node.children[entry], this.form);
        if (child) visit(child);
        else {
          isLoaded = false;
          wanted -= Math.min(node.counts[entry], this.store.entriesMax);
        }
      }
    };
    visit(this.root);
    return isLoaded ? found : undefined;
  }

  /** Whether it has every node that adding `change` would touch. */
  reaches(change: CountedValues): boolean {
    return this.#reaches(this.root, change, 0, change.values.length);
  }

  /** Adds to the counts of some values, once it `reaches` them. A count may fall, but not below 0. */
  add(change: CountedValues): void {
    if (change.values.length === 0) return;
    let root = this.#changed(this.root, change, 0, change.values.length);
    while (this.#piecesFor(root) > 1) {
      const parent = noChildren();
      this.#adopt(parent, root, undefined);
      root = parent;
    }
    while (root.children?.length === 1) {
      const child = this.store.node(root.children[0], this.form);
      if (!child) break;
      this.store.remove(root.children[0]);
      root = child;
    }
    this.root = root.values.length > 0 ? root : noValues();
  }

  /** Where the values that belong under an entry end, among those of `change` from `start` to `end`. */
  #endUnder(node: InnerNode, entry: number, { values }: CountedValues, start: number, end: number): number {
    if (entry === node.values.length - 1) return end;
    const { compare } = this.form;
    const next = node.values[entry + 1];
    let stop = start;
    while (stop < end && compare(values[stop], next) < 0) stop++;
    return stop;
  }

  #reaches(node: ValueNode, change: CountedValues, start: number, end: number): boolean {
    if (!node.children) return true;
    let reachesAll = true;
    for (let entry = 0, from = start; from < end; entry++) {
      const to = this.#endUnder(node, entry, change, from, end);
      if (to === from) continue;
      const child = this.store.node(node.children[entry], this.form);
      if (!child || !this.#reaches(child, change, from, to)) reachesAll = false;
      from = to;
    }
    return reachesAll;
  }

  /** The node with that part of `change` added. It may be empty, or too large. */
  #changed(node: ValueNode, change: CountedValues, start: number, end: number): ValueNode {
    if (!node.children) return this.#changedLeaf(node, change, start, end);
    const changed = noChildren();
    for (let entry = 0, from = start; entry < node.children.length; entry++) {
      const id = node.children[entry];
      const to = this.#endUnder(node, entry, change, from, end);
      if (to === from) addEntry(changed, node.values[entry], node.counts[entry], node.highs[entry], id);
      else this.#adopt(changed, this.#changed(this.store.node(id, this.form)!, change, from, to), id);
      from = to;
    }
    return changed;
  }

  #changedLeaf(leaf: CountedValues, change: CountedValues, start: number, end: number): CountedValues {
    const { compare } = this.form;
    const values: Cell[] = [];
    const counts: number[] = [];
    let entry = 0;
    for (let at = start; at < end; at++) {
      const value = change.values[at];
      let order = 1;
      while (entry < leaf.values.length && (order = compare(leaf.values[entry], value)) < 0) {
        values.push(leaf.values[entry]);
        counts.push(leaf.counts[entry++]);
      }
      const count = change.counts[at] + (order === 0 ? leaf.counts[entry++] : 0);
      if (count < 0) throw lacksValue();
      if (count === 0) continue;
      values.push(value);
      counts.push(count);
    }
    for (; entry < leaf.values.length; entry++) {
      values.push(leaf.values[entry]);
      counts.push(leaf.counts[entry]);
    }
    this.distinctCount += values.length - leaf.values.length;
    return { values, counts };
  }

  /** How many nodes its entries need. */
  #piecesFor({ values }: ValueNode): number {
    const forText = Math.min(Math.ceil(charsOf(values) / NODE_CHARS_MAX), values.length >> 1);
    return Math.max(Math.ceil(values.length / this.store.entriesMax), forText);
  }

  /** Stores the node, split evenly if need be, as the parent's next children. `id` is the one that it had. */
  #adopt(parent: InnerNode, node: ValueNode, id: number | undefined): void {
    const { length } = node.values;
    const pieces = this.#piecesFor(node);
    if (pieces === 0) this.store.remove(id!);
    for (let nth = 0; nth < pieces; nth++) {
      const start = Math.floor(nth * length / pieces);
      const piece = pieces === 1 ? node : sliceOf(node, start, Math.floor((nth + 1) * length / pieces));
      const child = this.store.put(piece, this.form, nth === 0 ? id : undefined);
      addEntry(parent, piece.values[0], sumOf(piece.counts), greatestOf(piece), child);
    }
  }
}
