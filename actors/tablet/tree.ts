// A write buffer over sorted runs: a log-structured merge tree.
import type { ByteString } from "../../storage/byte_string.ts";
import { EVERY_KEY, type KeyRange } from "../../storage/codec/sort_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { mergeSorted } from "../../storage/runs/merge.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import type { OnBytesRead, RunReader } from "../../storage/runs/run_reader.ts";
import { WriteBuffer } from "../../storage/runs/write_buffer.ts";

/** What a buffered pair takes in memory besides its bytes. */
export const PAIR_MEMORY_BYTES = 120;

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

/** Some ranges of a tree at one moment. Later writes do not reach it. */
export class TreeSnapshot {
  constructor(
    private readonly reader: RunReader,
    readonly runs: readonly RunRef[],
    private readonly ranges: readonly KeyRange[],
    /** The buffer's pairs in each range. */
    readonly buffered: readonly Iterable<Pairs>[],
    /** The size of the whole buffer, overwritten pairs included. */
    readonly bufferSize: { readonly bytes: number; readonly pairs: number },
  ) {}

  /** In key order, tombstones included. Each run is read `chunksAhead` at a time. */
  async *pairs(chunksAhead: number, standIns = false): AsyncGenerator<Pairs> {
    for (const [index, range] of this.ranges.entries()) {
      const stored = this.runs.map((run) => this.reader.scan(run, range, chunksAhead, standIns));
      yield* mergeSorted([this.buffered[index], ...stored]);
    }
  }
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

  /**
   * The value of each key as of this call. The buffer answers first, and its tombstones are answers; what is left goes
   * to the runs in one batch.
   */
  lookup(keys: readonly ByteString[], progress?: OnBytesRead): Values | Promise<Values> {
    const values = this.#buffer.getMany(keys);
    const wanted = unanswered(values);
    if (wanted.length === 0 || this.runs.length === 0) return values;
    return this.reader.lookup(this.runs, keys, wanted, values, progress)?.then(() => values) ?? values;
  }

  /** Like `lookup`, without asking KV. */
  lookupCached(keys: readonly ByteString[], progress: OnBytesRead): CachedValues {
    const values = this.#buffer.getMany(keys);
    return { values, unknown: this.reader.lookupCached(this.runs, keys, unanswered(values), values, progress) };
  }

  snapshot(ranges: readonly KeyRange[] = [EVERY_KEY]): TreeSnapshot {
    const buffered = ranges.map((range) => this.buffered(range));
    return new TreeSnapshot(this.reader, this.runs, ranges, buffered, { bytes: this.bytes, pairs: this.pairs });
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
