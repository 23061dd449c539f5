// One group of a view while a write changes it: its totals, its partitions' totals, and the nodes that have been read.
import type { ByteString } from "../byte_string.ts";
import { ByteReader, Scratch } from "../codec/bytes.ts";
import { TOMBSTONE } from "../codec/rows.ts";
import { corrupt, tooLarge } from "../errors.ts";
import { PRIMARY_KEY_BYTES_MAX } from "../limits.ts";
import type { Cell, ColumnType } from "../schema/types.ts";
import type { ViewPlan } from "./plan.ts";
import type { StateLoader } from "./state_loader.ts";
import { HELD_PREFIX, lostEndsPrefix, nodeKey, totalsPrefix } from "./state_keys.ts";
import { GroupTotals, ROWS, UNFIT_ROWS } from "./totals.ts";
import { readNode, type ValueForm, type ValueNode, writeNode } from "./value_nodes.ts";
import type { NodeStore } from "./value_tree.ts";

/** A record's first byte, since a value that starts with 0 is taken for a tombstone. */
const RECORD = 1;
const FLAG_VALUE: ByteString = "\x01";

const scratch = new Scratch();

type PairSink = (key: ByteString, value: ByteString) => void;

/** A whole group's record has the next id for a node before its totals. */
function encodeRecord(totals: GroupTotals, nextNode?: number): ByteString {
  if (totals.isEmpty) return TOMBSTONE;
  const out = scratch.take().byte(RECORD);
  if (nextNode !== undefined) out.count(nextNode);
  totals.write(out);
  return out.toByteString();
}

function readerOf(record: ByteString): ByteReader | undefined {
  return record === TOMBSTONE ? undefined : new ByteReader(record, 1);
}

/** What a required `min` or `max` shows once both ends are erased, and no row that could replace them can be read. */
function blankOf({ kind }: ColumnType): Cell {
  if (kind === "string" || kind === "bytes") return "";
  return kind === "boolean" ? false : 0;
}

/** Whether a partition's totals lack an end that an erasure took. */
export interface EndsFlag {
  wasLost: boolean;
  isLost: boolean;
}

interface NodeSlot {
  /** Undefined until it has been loaded, and null once it has been removed. */
  node: ValueNode | null | undefined;
  form: ValueForm;
  isStored: boolean;
  isChanged: boolean;
}

export class StoredGroup implements NodeStore {
  /** It is there once the loader has loaded. */
  whole!: GroupTotals;
  /** Whether its row may not be what its totals give. */
  isHeld = false;
  wasHeld = false;
  #nextNode = 0;
  #parts: Map<ByteString, GroupTotals | undefined> | undefined;
  #endsFlags: Map<ByteString | undefined, EndsFlag> | undefined;
  #nodes: Map<number, NodeSlot> | undefined;

  constructor(
    readonly key: ByteString,
    private readonly plan: ViewPlan,
    private readonly loader: StateLoader,
    readonly entriesMax: number,
  ) {
    loader.want(totalsPrefix(undefined) + key, (record) => {
      const reader = readerOf(record);
      this.#nextNode = reader?.count() ?? 0;
      this.whole = new GroupTotals(plan, this, reader);
    });
    loader.want(HELD_PREFIX + key, (value) => this.wasHeld = value !== TOMBSTONE);
  }

  /** Has the loader read the totals that a partition gave it. */
  wantPart(partition: ByteString | undefined): void {
    if (partition === undefined || this.#parts?.has(partition)) return;
    const parts = this.#parts ??= new Map();
    parts.set(partition, undefined);
    this.loader.want(totalsPrefix(partition) + this.key, (record) => {
      parts.set(partition, new GroupTotals(this.plan, this, readerOf(record)));
    });
  }

  /** It is right once the loader has loaded. */
  endsFlagOf(partition: ByteString | undefined): EndsFlag {
    const flags = this.#endsFlags ??= new Map<ByteString | undefined, EndsFlag>();
    if (flags.has(partition)) return flags.get(partition)!;
    const flag = { wasLost: false, isLost: false };
    flags.set(partition, flag);
    this.loader.want(lostEndsPrefix(partition) + this.key, (value) => flag.isLost = flag.wasLost = value !== TOMBSTONE);
    return flag;
  }

  /** The totals that a partition's rows count in: its own first, if it has fields, and then the whole group's. */
  totalsOf(partition: ByteString | undefined): GroupTotals[] {
    return partition === undefined ? [this.whole] : [this.#parts!.get(partition)!, this.whole];
  }

  /**
   * The cells of its `select`, null if it has no row, or undefined if a node has yet to be loaded. It throws if no row
   * could hold them.
   */
  selected(): Cell[] | null | undefined {
    const { whole, plan } = this;
    if (whole.integers[UNFIT_ROWS] !== 0) {
      const removal = plan.isOfLog ? "Drop those rows' partition" : "Change or delete those rows";
      const mend = `${removal}, or make a view that groups by truncate() of the column.`;
      throw tooLarge(`Cannot keep a group whose key has over ${PRIMARY_KEY_BYTES_MAX} bytes. ${mend}`);
    }
    if (whole.integers[ROWS] === 0 && plan.query.groupBy.length > 0) return null;
    const cells = plan.readers.map((read) => read(whole));
    if (cells.includes(undefined)) return undefined;
    return plan.query.select.map(({ type, nullable }, at) => cells[at] ?? (nullable ? null : blankOf(type)));
  }

  node(id: number, form: ValueForm): ValueNode | undefined {
    const known = this.#nodes?.get(id);
    if (known) return known.node!;
    const slot: NodeSlot = { node: undefined, form, isStored: true, isChanged: false };
    (this.#nodes ??= new Map()).set(id, slot);
    this.loader.want(nodeKey(this.key, id), (value) => {
      if (value === TOMBSTONE) throw corrupt("a node of a view's state is missing");
      slot.node = readNode(new ByteReader(value), form);
    });
  }

  put(node: ValueNode, form: ValueForm, id: number = this.#nextNode++): number {
    const nodes = this.#nodes ??= new Map<number, NodeSlot>();
    nodes.set(id, { node, form, isStored: nodes.get(id)?.isStored ?? false, isChanged: true });
    return id;
  }

  remove(id: number): void {
    const slot = this.#nodes!.get(id)!;
    slot.node = null;
    slot.isChanged = slot.isStored;
  }

  /** Gives the pairs that say whether it is held back or lacks ends, where that has changed. */
  putFlags(put: PairSink): void {
    for (const [partition, { wasLost, isLost }] of this.#endsFlags ?? []) {
      if (isLost !== wasLost) put(lostEndsPrefix(partition) + this.key, isLost ? FLAG_VALUE : TOMBSTONE);
    }
    if (this.isHeld !== this.wasHeld) put(HELD_PREFIX + this.key, this.isHeld ? FLAG_VALUE : TOMBSTONE);
  }

  /** Gives the pairs of its totals, and of the nodes that have changed. */
  putTotals(put: PairSink): void {
    put(totalsPrefix(undefined) + this.key, encodeRecord(this.whole, this.#nextNode));
    for (const [partition, part] of this.#parts ?? []) put(totalsPrefix(partition) + this.key, encodeRecord(part!));
    for (const [id, { node, form, isChanged }] of this.#nodes ?? []) {
      if (!isChanged) continue;
      const out = scratch.take();
      if (node) writeNode(out, node, form);
      put(nodeKey(this.key, id), out.toByteString());
    }
  }
}
