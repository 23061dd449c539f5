// From a stretch of a source's changes to what they add to each group of a view. A change is its row before, taken out,
// and its row after, added, so what a batch does and undoes never reaches the view's buckets.
//
// The result depends only on the changes, and not on how they were paged: whoever finishes a batch that another began
// must make the same deltas in the same order.
import { createHash } from "node:crypto";
import type { ByteString } from "../byte_string.ts";
import { KeyCodec, type KeyPart } from "../codec/sort_keys.ts";
import { PRIMARY_KEY_BYTES_MAX } from "../limits.ts";
import type { Weight } from "../query/aggregate/accumulator.ts";
import { Aggregation } from "../query/aggregate/aggregation.ts";
import { isZeroSum } from "../query/aggregate/float_sums.ts";
import type { SelectState } from "../query/aggregate/functions.ts";
import { binner } from "../query/aggregate/quantiles.ts";
import type { GroupedQuery } from "../query/aggregate/query.ts";
import { sortedPart } from "../runs/index_keys.ts";
import type { Batch } from "../schema/batch.ts";
import type { Cell, ColumnType, Integer } from "../schema/types.ts";
import { cellBytes } from "../schema/values.ts";
import type { ValueTally, ViewPlan } from "./plan.ts";
import { type DeltaEffect, distinctInOrder, type GroupDelta, ROWS } from "./totals.ts";
import { ValueChanges } from "./value_changes.ts";
import type { CountedValues } from "./value_nodes.ts";

/** What a group takes as a delta, besides what it takes while it is aggregated; and more for each of some totals. */
const DELTA_BYTES = 500;
const FLOAT_SUM_BYTES = 200;
const TALLY_BYTES = 350;
/** What each partition of a batch takes with no rows, and more for each unit of the plan's `groupWeight`. */
const PARTITION_BYTES = 20_000;
const PARTITION_BYTES_BY_WEIGHT = 3000;
/** A text counts as one more value for each of this many characters, since its nodes hold fewer. */
const CHARS_A_VALUE = 32;
const HASH_CHARS = 64;
/** `finish` yields after this many groups. */
const STEP_GROUPS = 256;
/** Of each text of a group that is too large for a key. Sixteen of these fit in one. */
export const UNFIT_CHARS_KEPT = 64;
const NO_SUMS = { integers: [], floats: [] } as const;

export interface Deltas {
  readonly deltas: readonly GroupDelta[];
  /** For each column of `groupBy`, the cell of each delta's group. */
  readonly keyColumns: readonly Cell[][];
  /** About what it takes to write them, as so many values. */
  readonly weight: number;
}

interface KeyedDelta {
  readonly key: ByteString;
  readonly cells: readonly Cell[];
  readonly delta: GroupDelta;
}

/** A text that is shorter than a hash is never taken for one. */
function identityOf(cell: Cell): Cell {
  return typeof cell === "string" && cell.length >= HASH_CHARS ? createHash("sha256").update(cell).digest("hex") : cell;
}

function valuesReader(state: SelectState, tally: ValueTally): (group: number) => CountedValues | undefined {
  const { kind, source, form } = tally;
  if (kind === "ends") {
    const [least, greatest] = [state.extreme(source, -1), state.extreme(source, 1)];
    return (group) => {
      if (least(group) === null) return undefined;
      const values = distinctInOrder([least(group), greatest(group)], form);
      return { values, counts: values.map(() => 1) };
    };
  }
  const standIn = kind === "bins" ? binner(source.type) : kind === "identities" ? identityOf : undefined;
  const changes = state.accumulator(kind, source, (footprint) => new ValueChanges(footprint, form, standIn));
  return (group) => changes.of(group);
}

/** The one kind of tally that an effect concerns, if it changes no sums. */
const ONLY_TALLY: Partial<Record<DeltaEffect, ValueTally["kind"]>> = { archive: "extremes", mend: "ends" };

/** The changes of one partition. */
class PartitionChanges {
  readonly aggregation: Aggregation<GroupedQuery>;
  readonly deltaOf: (group: number) => GroupDelta;

  constructor(plan: ViewPlan, partition: ByteString | undefined, effect: DeltaEffect | undefined) {
    // It keeps only the state that is asked for here.
    this.aggregation = new Aggregation({ ...plan.query, select: [] });
    const { state } = this.aggregation;
    const only = effect && ONLY_TALLY[effect];
    const integers: ((group: number) => Integer)[] = only ? [] : [
      state.count(undefined),
      () => 0,
      ...plan.integers.map(({ kind, source }) => kind === "count" ? state.count(source) : state.integerSum(source)),
    ];
    const floats = only ? [] : plan.floatSums.map((source) => state.floatSums(source));
    const values = plan.tallies.map((tally) => only && tally.kind !== only ? undefined : valuesReader(state, tally));
    this.deltaOf = (group) => ({
      partition,
      effect,
      integers: integers.map((read) => read(group)),
      floats: floats.map((sums) => sums.exact(group)),
      values: values.map((read) => read?.(group)),
      isPartial: false,
    });
  }
}

function changesNothing({ integers, floats, values }: GroupDelta): boolean {
  return integers.every((integer) => integer === 0) && floats.every(isZeroSum) && values.every((some) => !some);
}

function weightOf(value: Cell): number {
  return typeof value === "string" ? 1 + Math.floor(value.length / CHARS_A_VALUE) : 1;
}

function valuesWeight({ values }: GroupDelta): number {
  let weight = 0;
  for (const some of values) for (const value of some?.values ?? []) weight += weightOf(value);
  return weight;
}

/** The delta as several, each with one value or with values of that weight at most. The last has its sums. */
function split(delta: GroupDelta, weightMax: number): GroupDelta[] {
  const pieces: GroupDelta[] = [];
  delta.values.forEach((all, tally) => {
    for (let start = 0, end = 0; all && start < all.values.length; start = end) {
      let weight = weightOf(all.values[end++]);
      while (end < all.values.length && weight + weightOf(all.values[end]) <= weightMax) {
        weight += weightOf(all.values[end++]);
      }
      const some = { values: all.values.slice(start, end), counts: all.counts.slice(start, end) };
      const values = delta.values.map((_, other) => other === tally ? some : undefined);
      pieces.push({ ...delta, ...NO_SUMS, values, isPartial: true });
    }
  });
  return [...pieces, { ...delta, values: [] }];
}

export class DeltaBuilder {
  readonly #partitions = new Map<ByteString | undefined, PartitionChanges>();
  readonly #archived = new Map<ByteString | undefined, PartitionChanges>();

  /** About how much memory each further group takes, and each further partition, if `finish` is counted too. */
  readonly groupBytes: number;
  readonly partitionBytes: number;

  /** With an `effect`, every row must be added with the weight 1. */
  constructor(private readonly plan: ViewPlan, private readonly effect?: "erase" | "mend") {
    this.groupBytes = DELTA_BYTES + plan.floatSums.length * FLOAT_SUM_BYTES + plan.tallies.length * TALLY_BYTES;
    this.partitionBytes = PARTITION_BYTES + plan.groupWeight * PARTITION_BYTES_BY_WEIGHT;
  }

  /** About how much memory it takes, and will take to finish. */
  get bytes(): number {
    let bytes = 0;
    for (const { aggregation } of [...this.#partitions.values(), ...this.#archived.values()]) {
      bytes += this.partitionBytes + aggregation.bytes + aggregation.groupCount * this.groupBytes;
    }
    return bytes;
  }

  has(partition: ByteString | undefined): boolean {
    return this.#partitions.has(partition);
  }

  /** Adds or takes out those `rows` of the batch that pass the view's filter. It has the plan's `sources`. */
  add(partition: ByteString | undefined, batch: Batch, rows: readonly number[], weight: Weight): void {
    this.#add(this.#partitions, this.effect, partition, batch, rows, weight);
  }

  /** For rows that stay counted, and that their source will never take out. */
  archive(partition: ByteString | undefined, batch: Batch, rows: readonly number[]): void {
    if (this.plan.hasTally("extremes")) this.#add(this.#archived, "archive", partition, batch, rows, 1);
  }

  #add(
    partitions: Map<ByteString | undefined, PartitionChanges>,
    effect: DeltaEffect | undefined,
    partition: ByteString | undefined,
    batch: Batch,
    rows: readonly number[],
    weight: Weight,
  ): void {
    const { filter, query: { sources } } = this.plan;
    let passing = rows;
    for (const id of filter.columnIds) {
      const { cells } = batch.vectors[sources.findIndex((source) => source.id === id)];
      const test = filter.test(id);
      passing = passing.filter((row) => test(cells[row]));
    }
    if (passing.length === 0) return;
    if (!partitions.has(partition)) partitions.set(partition, new PartitionChanges(this.plan, partition, effect));
    const { aggregation } = partitions.get(partition)!;
    for (const _step of aggregation.add(passing.length === batch.length ? batch : batch.pick(passing), weight));
  }

  /**
   * Gives the deltas in the order of their groups, and then of their partitions. One whose values weigh more than
   * `weightMax` is split. It yields after each step, for the caller to pause.
   */
  *finish(weightMax: number): Generator<void, Deltas> {
    // A row that is archived may have been added by the same batch, so it comes after. The sort is stable.
    const all = (yield* this.#keyedDeltas(this.#partitions)).concat(yield* this.#keyedDeltas(this.#archived));
    all.sort((a, b) => a.key < b.key ? -1 : a.key > b.key ? 1 : 0);
    const deltas: GroupDelta[] = [];
    const keyColumns = this.plan.query.groupBy.map((): Cell[] => []);
    let weight = all.length * this.plan.groupWeight;
    for (const [at, { key, cells, delta: whole }] of all.entries()) {
      const delta = all[at + 1]?.key === key ? { ...whole, isPartial: true } : whole;
      const ofValues = valuesWeight(delta);
      weight += ofValues;
      for (const piece of ofValues > weightMax ? split(delta, weightMax) : [delta]) {
        deltas.push(piece);
        cells.forEach((cell, column) => keyColumns[column].push(cell));
      }
    }
    return { deltas, keyColumns, weight };
  }

  /** In the order of their partitions. */
  *#keyedDeltas(partitions: Map<ByteString | undefined, PartitionChanges>): Generator<void, KeyedDelta[]> {
    const { groupBy } = this.plan.query;
    const codec = new KeyCodec(groupBy.map(sortedPart));
    const found: KeyedDelta[] = [];
    for (const partition of [...partitions.keys()].sort()) {
      const { aggregation, deltaOf } = partitions.get(partition)!;
      for (let group = 0; group < aggregation.groupCount; group++) {
        if (group % STEP_GROUPS === 0) yield;
        const delta = deltaOf(group);
        if (changesNothing(delta)) continue;
        const cells = groupBy.map((_, column) => aggregation.readers[column](group));
        const key = codec.encode(cells);
        if (this.#fits(key, cells)) found.push({ key, cells, delta });
        else if (delta.integers.length > 0) found.push(unfit(key, cells, delta));
      }
    }
    return found;
  }

  #fits(key: ByteString, cells: readonly Cell[]): boolean {
    if (key.length <= PRIMARY_KEY_BYTES_MAX / 2) return true;
    const sizes = this.plan.query.groupBy.map((part, column) => cellBytes(widest(part), cells[column]));
    return sizes.reduce((sum, size) => sum + size, 0) <= PRIMARY_KEY_BYTES_MAX;
  }
}

/** A group must not stop fitting when its source is widened. */
function widest({ type }: KeyPart): ColumnType {
  return type.kind === "int32" || type.kind === "float32" ? { kind: "int64" } : type;
}

/** What is kept of a cell of a group that no key can hold. */
export function unfitCell(cell: Cell): Cell {
  return typeof cell === "string" ? cell.slice(0, UNFIT_CHARS_KEPT).toWellFormed() : cell;
}

/** For a group that no key can hold: its rows are counted in the group that has the start of each of its texts. */
function unfit(key: ByteString, cells: readonly Cell[], delta: GroupDelta): KeyedDelta {
  return {
    key,
    cells: cells.map(unfitCell),
    delta: { ...delta, ...NO_SUMS, integers: [0, delta.integers[ROWS]], values: [] },
  };
}
