// A write buffer over sorted runs: a log-structured merge tree.
import type { ByteString } from "../../storage/byte_string.ts";
import { EVERY_KEY, type KeyRange } from "../../storage/codec/sort_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { BufferSnapshot } from "../../storage/runs/buffer_snapshot.ts";
import { type LivePairs, livePairs } from "../../storage/runs/live_pairs.ts";
import { mergeSorted } from "../../storage/runs/merge.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import type { OnBytesRead, RunReader, ScanManner } from "../../storage/runs/run_reader.ts";
import { WriteBuffer } from "../../storage/runs/write_buffer.ts";

/** What a buffered pair takes in memory besides its bytes. */
export const PAIR_MEMORY_BYTES = 120;

const RANGES_TOGETHER_MAX = 32;

export type Values = (ByteString | undefined)[];

export interface CachedValues {
  readonly values: Values;
  /** The indexes of the keys that only KV could answer for. */
  readonly unknown: readonly number[];
}

function unanswered(values: Values): number[] {
  const indexes: number[] = [];
  for (let index = 0; index < values.length; index++) if (values[index] === undefined) indexes.push(index);
  return indexes;
}

/** `values` has the buffer's answers, among which are its tombstones. What is left goes to the runs in one batch. */
function lookUpRest(
  reader: RunReader,
  runs: readonly RunRef[],
  keys: readonly ByteString[],
  values: Values,
  progress: OnBytesRead | undefined,
): Values | Promise<Values> {
  const wanted = unanswered(values);
  if (wanted.length === 0 || runs.length === 0) return values;
  return reader.lookup(runs, keys, wanted, values, progress)?.then(() => values) ?? values;
}

/** Some ranges of a tree at one moment. Later writes do not reach it. */
export class TreeSnapshot {
  constructor(
    private readonly reader: RunReader,
    readonly runs: readonly RunRef[],
    private readonly ranges: readonly KeyRange[],
    private readonly buffer: Pick<BufferSnapshot, "pairs" | "countIn">,
    /** The size of the whole buffer, overwritten pairs included. */
    readonly bufferSize: { readonly bytes: number; readonly pairs: number },
  ) {}

  /** The same moment, with other ranges. */
  within(ranges: readonly KeyRange[]): TreeSnapshot {
    return new TreeSnapshot(this.reader, this.runs, ranges, this.buffer, this.bufferSize);
  }

  /** The same moment, as if it had only its buffer and that many of its newest runs. */
  newest(runs: number): TreeSnapshot {
    return new TreeSnapshot(this.reader, this.runs.slice(0, runs), this.ranges, this.buffer, this.bufferSize);
  }

  /** In key order, tombstones included. Each run is read `chunksAhead` at a time. */
  async *pairs(chunksAhead: number, manner: ScanManner = {}): AsyncGenerator<Pairs> {
    const { reverse } = manner;
    const left = reverse ? this.ranges.toReversed() : [...this.ranges];
    const togetherMax = manner.seeksTogether ? Math.min(RANGES_TOGETHER_MAX, chunksAhead) : 1;
    // The first range is read alone, since it brings in index pages that the others would all ask for.
    for (let together = 1; left.length > 0; together = Math.min(togetherMax, together * 4)) {
      const ahead = Math.ceil(chunksAhead / Math.min(together, left.length));
      const sources = left.splice(0, together).flatMap((range) => [
        this.buffer.pairs(range, reverse),
        ...this.runs.map((run) => this.reader.scan(run, range, ahead, manner)),
      ]);
      yield* mergeSorted(sources, reverse);
    }
  }

  /** The same pairs in no order, with stand-ins for large rows. Each run has up to twice `chunksAhead` in hand. */
  async *livePairs(chunksAhead: number): AsyncGenerator<LivePairs> {
    for (const range of this.ranges) {
      const buffered = this.buffer.pairs(range).map((pairs) => [pairs]);
      const stored = this.runs.map((run) => this.reader.stretches(run, range, chunksAhead));
      yield* livePairs([buffered, ...stored]);
    }
  }

  /** About what share of all its pairs is within its ranges. */
  async shareInRanges(): Promise<number> {
    const { reader, runs, ranges, buffer } = this;
    const counts = await Promise.all(ranges.flatMap((range) => runs.map((run) => reader.countIn(run, range))));
    const inRanges = [...counts, ...ranges.map((range) => buffer.countIn(range))].reduce(
      (sum, count) => sum + count,
      0,
    );
    return inRanges / Math.max(1, runs.reduce((sum, { pairs }) => sum + pairs, this.bufferSize.pairs));
  }
}

/** A tree at one moment, mainly for lookups. */
export interface TreeValues {
  readonly runs: readonly RunRef[];
  /** Overwritten pairs included. */
  readonly pairCount: number;
  lookup(keys: readonly ByteString[], progress?: OnBytesRead): Values | Promise<Values>;
  /** Nothing has been sorted for it, so it is for one reading. */
  within(ranges: readonly KeyRange[]): TreeSnapshot;
}

export class Tree {
  /** Newest first. */
  runs: readonly RunRef[] = [];
  /** Bytes and pairs put since the runs were made, overwritten ones included. */
  bytes = 0;
  pairs = 0;
  readonly #buffer = new WriteBuffer();
  /** For each batch in the buffer, its size and the log position that it brought the tree to. */
  #tail: { readonly position: number; readonly bytes: number; readonly pairs: number }[] = [];

  constructor(private readonly reader: RunReader) {}

  get memoryBytes(): number {
    return this.bytes + Math.max(this.pairs * PAIR_MEMORY_BYTES, this.#buffer.tableBytes);
  }

  put(position: number, pairs: Pairs): void {
    const count = pairs.keys.length;
    if (count === 0) return;
    const bytes = this.#buffer.put(pairs);
    this.bytes += bytes;
    this.pairs += count;
    this.#tail.push({ position, bytes, pairs: count });
  }

  /** Takes `runs`, which hold everything up to `flushed`, and drops that much of the buffer. */
  setRuns(runs: readonly RunRef[], flushed: number): void {
    this.runs = runs;
    if (!(this.#tail[0]?.position <= flushed)) return;
    const kept = this.#tail.filter(({ position }) => position > flushed);
    this.#buffer.drop(this.#tail.length - kept.length);
    this.#tail = kept;
    this.bytes = kept.reduce((sum, { bytes }) => sum + bytes, 0);
    this.pairs = kept.reduce((sum, { pairs }) => sum + pairs, 0);
  }

  /** The value of each key as of this call. */
  lookup(keys: readonly ByteString[], progress?: OnBytesRead): Values | Promise<Values> {
    return lookUpRest(this.reader, this.runs, keys, this.#buffer.getMany(keys), progress);
  }

  /** Like `lookup`, without asking KV. */
  lookupCached(keys: readonly ByteString[], progress: OnBytesRead): CachedValues {
    const values = this.#buffer.getMany(keys);
    return { values, unknown: this.reader.lookupCached(this.runs, keys, unanswered(values), values, progress) };
  }

  snapshot(ranges: readonly KeyRange[] = [EVERY_KEY]): TreeSnapshot {
    const buffer = this.#buffer.snapshot(ranges.length > 0);
    return new TreeSnapshot(this.reader, this.runs, ranges, buffer, { bytes: this.bytes, pairs: this.pairs });
  }

  valuesNow(): TreeValues {
    const { reader, runs } = this;
    const buffer = this.#buffer.snapshot(false);
    const bufferSize = { bytes: this.bytes, pairs: this.pairs };
    return {
      runs,
      pairCount: runs.reduce((sum, { pairs }) => sum + pairs, this.pairs),
      lookup: (keys, progress) => lookUpRest(reader, runs, keys, buffer.getMany(keys), progress),
      within: (ranges) => new TreeSnapshot(reader, runs, ranges, buffer, bufferSize),
    };
  }

  /** The buffer's pairs within a range as of this call, in key order. */
  buffered(range: KeyRange = EVERY_KEY): Iterable<Pairs> {
    return this.#buffer.pairs(range);
  }

  /** Like `buffered`, for a flush: it is read once, and does its sorting then. */
  unflushed(): Iterable<Pairs> {
    return this.#buffer.pairsInSteps();
  }
}
