// Finds which pairs of a tree no newer pair hides, for a reader that needs no order. Blocks are passed on as they are
// stored, each with a list of what is hidden in it, so no pair is copied and none becomes a string.
import type { Buffer } from "node:buffer";
import { ByteWriter } from "../codec/bytes.ts";
import type { Block, Pairs } from "./block.ts";
import { areSameBytes, BlockCursor, compareBytes } from "./block_bytes.ts";
import { refillFirst, settleFirst, startLanes } from "./lanes.ts";

/** Sorted pairs, as stored or as strings. */
export type PairStretch = Block | Pairs;

export interface LiveBlock {
  readonly block: Block;
  /** The indexes of the pairs that newer ones hide, rising. */
  readonly hidden: readonly number[];
}

/** Some of a tree's live pairs, tombstones included, in no order. */
export interface LivePairs {
  readonly blocks: LiveBlock[];
  /** Those that came as strings. */
  readonly loose: Pairs;
}

/** It gives its stretches in key order, several at a time. */
export type StretchSource = AsyncIterator<PairStretch[]> | Iterator<PairStretch[]>;

/** Shows keys that are strings as a BlockCursor shows a block's. */
class StringKeyCursor {
  readonly #key = new ByteWriter();
  #pairs: Pairs = { keys: [], values: [] };
  bytes: Buffer = this.#key.bytes;
  readonly keyAt = 0;
  valueAt = 0;

  get count(): number {
    return this.#pairs.keys.length;
  }

  start(pairs: Pairs): void {
    this.#pairs = pairs;
    this.goTo(0);
  }

  goTo(index: number): void {
    this.#key.length = 0;
    this.#key.chars(this.#pairs.keys[index]);
    this.bytes = this.#key.bytes;
    this.valueAt = this.#key.length;
  }
}

function isBlock(stretch: PairStretch): stretch is Block {
  return stretch instanceof Uint8Array;
}

/** One source, at its next pair. Its next stretches are on their way meanwhile. */
class LiveLane {
  readonly #blockCursor = new BlockCursor();
  readonly #stringCursor = new StringKeyCursor();
  #cursor: BlockCursor | StringKeyCursor = this.#blockCursor;
  /** The first is the one that the cursor is in. */
  #stretches: PairStretch[] = [];
  #index = 0;
  #hidden: number[] = [];
  #coming: Promise<IteratorResult<PairStretch[]>>;

  /** A higher `age` is an older source. */
  constructor(private readonly source: StretchSource, readonly age: number) {
    this.#coming = this.#ask();
  }

  /** Returns false at the end of the source. */
  async refill(): Promise<boolean> {
    do {
      const { done, value } = await this.#coming;
      if (done) return false;
      this.#coming = this.#ask();
      this.#stretches = value.filter((stretch) => isBlock(stretch) || stretch.keys.length > 0);
    } while (!this.#startStretch());
    return true;
  }

  /** Waits for the read that is under way, however it ends. */
  async settle(): Promise<void> {
    await this.#coming.catch(() => {});
  }

  compare(other: LiveLane): number {
    const mine = this.#cursor;
    const theirs = other.#cursor;
    return compareBytes(mine.bytes, mine.keyAt, mine.valueAt, theirs.bytes, theirs.keyAt, theirs.valueAt);
  }

  /**
   * Goes past a pair, or past a whole stretch if all of it is below `rival`, the lane with the next lowest key. Returns
   * false if the pair after that has yet to be read.
   */
  advance(rival: LiveLane | undefined, live: LivePairs): boolean {
    if (!rival || (this.#index === 0 && this.#endsBelow(rival))) return this.#endStretch(live);
    if (this.#hasKeyOf(rival)) this.#hidden.push(this.#index);
    this.#index++;
    if (this.#index === this.#cursor.count) return this.#endStretch(live);
    this.#cursor.goTo(this.#index);
    return true;
  }

  #ask(): Promise<IteratorResult<PairStretch[]>> {
    const coming = Promise.resolve(this.source.next());
    // A failure is met by the next refill, if there is one.
    coming.catch(() => {});
    return coming;
  }

  #hasKeyOf(other: LiveLane): boolean {
    const mine = this.#cursor;
    const theirs = other.#cursor;
    return areSameBytes(mine.bytes, mine.keyAt, mine.valueAt, theirs.bytes, theirs.keyAt, theirs.valueAt);
  }

  #endsBelow(other: LiveLane): boolean {
    this.#cursor.goTo(this.#cursor.count - 1);
    const isBelow = this.compare(other) < 0;
    this.#cursor.goTo(this.#index);
    return isBelow;
  }

  #startStretch(): boolean {
    if (this.#stretches.length === 0) return false;
    const [stretch] = this.#stretches;
    if (isBlock(stretch)) this.#blockCursor.start(stretch);
    else this.#stringCursor.start(stretch);
    this.#cursor = isBlock(stretch) ? this.#blockCursor : this.#stringCursor;
    this.#index = 0;
    this.#hidden = [];
    return true;
  }

  #endStretch(live: LivePairs): boolean {
    const stretch = this.#stretches.shift()!;
    if (isBlock(stretch)) live.blocks.push({ block: stretch, hidden: this.#hidden });
    else addUnhidden(live.loose, stretch, this.#hidden);
    return this.#startStretch();
  }
}

function addUnhidden(target: Pairs, { keys, values }: Pairs, hidden: readonly number[]): void {
  let hiddenPassed = 0;
  for (let index = 0; index < keys.length; index++) {
    if (hiddenPassed < hidden.length && hidden[hiddenPassed] === index) {
      hiddenPassed++;
      continue;
    }
    target.keys.push(keys[index]);
    target.values.push(values[index]);
  }
}

/** Goes through the pairs in hand, until the first lane must be refilled. */
function passStep(lanes: LiveLane[]): LivePairs {
  const live: LivePairs = { blocks: [], loose: { keys: [], values: [] } };
  while (lanes[0].advance(lanes.at(1), live)) settleFirst(lanes);
  return live;
}

/** `sources` are newest first. No read is under way once it has ended, failed or been stopped. */
export async function* livePairs(sources: readonly StretchSource[]): AsyncGenerator<LivePairs> {
  const all = sources.map((source, age) => new LiveLane(source, age));
  try {
    const lanes = await startLanes(all);
    while (lanes.length > 0) {
      yield passStep(lanes);
      await refillFirst(lanes);
    }
  } finally {
    await Promise.all(all.map((lane) => lane.settle()));
  }
}
