// Merging sorted sources, and choosing which runs to merge.
import type { ByteString } from "../byte_string.ts";
import { assert } from "../errors.ts";
import { countBelow, type Pairs } from "./block.ts";
import type { RunRef } from "./run_index.ts";

export type PairSource = AsyncIterable<Pairs> | Iterable<Pairs>;

/** Pairs in which `newer` wins over `older` where both have a key. */
function mergeTwo(newer: Pairs, older: Pairs): Pairs {
  const keys: ByteString[] = [];
  const values: ByteString[] = [];
  let olderAt = 0;
  for (let newerAt = 0; newerAt < newer.keys.length; newerAt++) {
    const key = newer.keys[newerAt];
    for (; olderAt < older.keys.length && older.keys[olderAt] < key; olderAt++) {
      keys.push(older.keys[olderAt]);
      values.push(older.values[olderAt]);
    }
    if (olderAt < older.keys.length && older.keys[olderAt] === key) olderAt++;
    keys.push(key);
    values.push(newer.values[newerAt]);
  }
  return { keys: keys.concat(older.keys.slice(olderAt)), values: values.concat(older.values.slice(olderAt)) };
}

function mergeAll(parts: readonly Pairs[]): Pairs {
  if (parts.length === 1) return parts[0];
  const half = (parts.length + 1) >> 1;
  return mergeTwo(mergeAll(parts.slice(0, half)), mergeAll(parts.slice(half)));
}

/** The pairs of one source that are in hand. */
class MergeInput {
  pairs: Pairs = { keys: [], values: [] };
  /** Those from `at` up to, but not including, `end` have not been taken. */
  at = 0;
  end = 0;
  readonly #iterator: AsyncIterator<Pairs> | Iterator<Pairs>;

  constructor(source: PairSource) {
    this.#iterator = Symbol.asyncIterator in source ? source[Symbol.asyncIterator]() : source[Symbol.iterator]();
  }

  get empty(): boolean {
    return this.at === this.end;
  }

  async fill(): Promise<void> {
    while (this.empty) {
      const next = await this.#iterator.next();
      if (next.done) return;
      this.pairs = next.value;
      this.at = 0;
      this.end = this.pairs.keys.length;
    }
  }

  takeThrough(key: ByteString): Pairs {
    const { keys, values } = this.pairs;
    const start = this.at;
    this.at = countBelow(keys, key);
    if (keys[this.at] === key) this.at++;
    return { keys: keys.slice(start, this.at), values: values.slice(start, this.at) };
  }

  takeFrom(key: ByteString): Pairs {
    const { keys, values } = this.pairs;
    const end = this.end;
    this.end = countBelow(keys, key);
    return { keys: keys.slice(this.end, end), values: values.slice(this.end, end) };
  }
}

/** Every source has shown all its keys up to the lowest of their last ones. */
function takeLowest(lanes: readonly MergeInput[]): Pairs {
  const bound = lanes.map((lane) => lane.pairs.keys.at(-1)!).reduce((low, key) => key < low ? key : low);
  const due = lanes.filter((lane) => lane.pairs.keys[lane.at] <= bound);
  return mergeAll(due.map((lane) => lane.takeThrough(bound)));
}

function takeHighest(lanes: readonly MergeInput[]): Pairs {
  const bound = lanes.map((lane) => lane.pairs.keys[0]).reduce((high, key) => key > high ? key : high);
  const due = lanes.filter((lane) => lane.pairs.keys[lane.end - 1] >= bound);
  return mergeAll(due.map((lane) => lane.takeFrom(bound)));
}

/**
 * Merges sources that are each in key order. Where several have a key, the first of them wins. With `reverse`, each
 * source gives its last slice first, and so does the result. The keys within a slice always rise.
 */
export async function* mergeSorted(sources: readonly PairSource[], reverse = false): AsyncGenerator<Pairs> {
  if (sources.length === 1) return yield* sources[0];
  let lanes = sources.map((source) => new MergeInput(source));
  let edge: ByteString | undefined;
  while (true) {
    await Promise.all(lanes.filter((lane) => lane.empty).map((lane) => lane.fill()));
    lanes = lanes.filter((lane) => !lane.empty);
    if (lanes.length === 0) return;
    const merged = reverse ? takeHighest(lanes) : takeLowest(lanes);
    const [first, last] = [merged.keys[0], merged.keys.at(-1)!];
    assert(edge === undefined || (reverse ? last < edge : edge < first), "a merge's keys do not rise");
    edge = reverse ? first : last;
    yield merged;
  }
}

/** Turns each slice of a source that is read in reverse, so that its keys fall throughout. */
export async function* falling(source: PairSource): AsyncGenerator<Pairs> {
  for await (const { keys, values } of source) yield { keys: keys.toReversed(), values: values.toReversed() };
}

export function joinPairs(source: Iterable<Pairs>): Pairs {
  const slices = [...source];
  return { keys: slices.flatMap(({ keys }) => keys), values: slices.flatMap(({ values }) => values) };
}

export async function* filterPairs(
  source: PairSource,
  keep: (value: ByteString, key: ByteString) => boolean,
): AsyncGenerator<Pairs> {
  for await (const { keys, values } of source) {
    const kept: Pairs = { keys: [], values: [] };
    for (let index = 0; index < keys.length; index++) {
      if (!keep(values[index], keys[index])) continue;
      kept.keys.push(keys[index]);
      kept.values.push(values[index]);
    }
    if (kept.keys.length > 0) yield kept;
  }
}

const TIER_RUNS = 4;
const RUNS_MAX = 12;

/**
 * The neighbouring runs to merge next, out of `runs`, newest first: four or more of about one size. When `thorough`,
 * all of them once they have `growth` times as many pairs as are `live`, or else as the oldest run has.
 */
export function runsToMerge(runs: readonly RunRef[], thorough = false, live?: number, growth = 2): readonly RunRef[] {
  const pairs = runs.reduce((sum, run) => sum + run.pairs, 0);
  if (thorough && runs.length > 1 && pairs >= growth * (live ?? runs.at(-1)!.pairs)) return runs;
  for (let start = 0; start + TIER_RUNS <= runs.length; start++) {
    let end = start + 1;
    for (let largest = runs[start].bytes; end < runs.length && runs[end].bytes <= 2 * largest; end++) {
      largest = Math.max(largest, runs[end].bytes);
    }
    if (end - start >= TIER_RUNS) return runs.slice(start, end);
  }
  return runs.length > RUNS_MAX ? runs.slice(0, runs.length - RUNS_MAX + TIER_RUNS) : [];
}
