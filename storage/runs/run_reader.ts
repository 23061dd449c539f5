// Lookups and scans over sorted runs, through the cache.
import { Buffer } from "node:buffer";
import type { ByteString } from "../byte_string.ts";
import { ByteWriter } from "../codec/bytes.ts";
import { EVERY_KEY, type KeyRange } from "../codec/sort_keys.ts";
import { assert } from "../errors.ts";
import { type Block, countBelow, decodeBlock, type Pairs } from "./block.ts";
import type { Cache } from "./cache.ts";
import { isOneLargeRow, standIn } from "./large_values.ts";
import type { PairStretch } from "./live_pairs.ts";
import { decodePrefixBlock } from "./prefix_block.ts";
import type { IndexPage, Root, RunRef } from "./run_index.ts";
import { RunPieces, type RunSource, Wave } from "./run_pieces.ts";
import { type OnBytesRead, RunSearch } from "./run_search.ts";

export type { OnBytesRead };

const SCAN_CHUNKS_FIRST = 4;
/** A scan that has come to its second index page reads this many more with it. */
const PAGES_AHEAD = 7;
/** The range may begin at the very end of its first block. */
const SHORT_SCAN_CHUNKS_FIRST = 2;

export interface ScanManner {
  /** Large rows are left for `inSlices` to read. */
  readonly standIns?: boolean;
  /** The last slice comes first. The keys within a slice still rise. */
  readonly reverse?: boolean;
  /** Its reader is likely to stop after a few pairs. */
  readonly isShort?: boolean;
  /** A read of several ranges starts on a few at once, to share their round trips. */
  readonly seeksTogether?: boolean;
}

/** Neighbouring blocks of one page, from `start` up to, but not including, `end`. */
interface BlockRange {
  readonly run: RunRef;
  readonly page: IndexPage;
  readonly start: number;
  readonly end: number;
}

/** The children that may hold keys of a range. */
function childrenIn(index: Root | IndexPage, range: KeyRange): { start: number; end: number } {
  const end = range.end === undefined ? index.length : Math.min(index.length, index.childFor(range.end) + 1);
  return { start: index.childFor(range.start), end };
}

/** What a child of a page has within a range. A large row's `block` has not been read. */
function stretchOf(run: RunRef, page: IndexPage, at: number, block: Block | undefined, range: KeyRange): PairStretch {
  if (!block) return within({ keys: [page.lastKey(at)], values: [standIn(run.id, page.extent(at))] }, range);
  const mayHoldStart = range.start !== "" && at === page.childFor(range.start);
  const mayHoldEnd = range.end !== undefined && at === page.childFor(range.end);
  if (!mayHoldStart && !mayHoldEnd) return block;
  const pairs: Pairs = { keys: [], values: [] };
  decodeBlock(block, pairs);
  return within(pairs, range);
}

export class RunReader {
  readonly #pieces: RunPieces;

  constructor(source: RunSource, cache: Cache) {
    this.#pieces = new RunPieces(source, cache);
  }

  /**
   * Sets `values[at]` for each `at` in `wanted` to the value of `keys[at]` in the first of `runs` that has it. With
   * nothing returned, the cache had them all.
   */
  lookup(
    runs: readonly RunRef[],
    keys: readonly ByteString[],
    wanted: readonly number[],
    values: (ByteString | undefined)[],
    progress?: OnBytesRead,
  ): Promise<void> | undefined {
    return new RunSearch(this.#pieces, runs, keys, values, progress).find(wanted);
  }

  /** Like `lookup`, without asking KV. Returns those of `wanted` that it would have to ask for. */
  lookupCached(
    runs: readonly RunRef[],
    keys: readonly ByteString[],
    wanted: readonly number[],
    values: (ByteString | undefined)[],
    progress?: OnBytesRead,
  ): readonly number[] {
    return new RunSearch(this.#pieces, runs, keys, values, progress).findCached(wanted);
  }

  /** A run's pairs within a range, in order. Only a scan's first few blocks are cached, so a long one evicts little. */
  async *scan(run: RunRef, range: KeyRange, chunksAhead: number, manner: ScanManner = {}): AsyncGenerator<Pairs> {
    let readsToKeep = manner.isShort ? 2 : 1;
    for await (const blocks of this.#blockRanges(run, range, chunksAhead, manner)) {
      yield within(await this.#read(blocks, manner.standIns ?? false, readsToKeep-- > 0), range);
    }
  }

  /**
   * Like `scan`, but a block that is wholly within the range is left as it is stored, and stays good. Large rows come as
   * stand-ins.
   */
  async *stretches(run: RunRef, range: KeyRange, chunksAhead: number): AsyncGenerator<PairStretch[]> {
    assert(!run.prefixed, "an index's blocks would be read as a table's");
    const pieces = this.#pieces;
    let readsToKeep = 1;
    for await (const { page, start, end } of this.#blockRanges(run, range, chunksAhead, { standIns: true })) {
      const wave = new Wave<Block>();
      for (let at = start; at < end; at++) {
        if (isOneLargeRow(page.extent(at))) continue;
        const cached = pieces.block(run, page, at);
        if (cached) wave.set(page, at, Buffer.from(cached));
        else wave.want(run, page, at);
      }
      const keep = readsToKeep-- > 0;
      if (!wave.empty) await pieces.loadBlocks(wave, keep, true);
      const stretches: PairStretch[] = [];
      for (let at = start; at < end; at++) stretches.push(stretchOf(run, page, at, wave.get(page, at), range));
      yield stretches;
    }
  }

  /** All of a run's blocks, in order. Each is good until more are asked for, and none is added to the cache. */
  async *blocks(run: RunRef, chunksAhead: number): AsyncGenerator<Block[]> {
    const pieces = this.#pieces;
    const out = new ByteWriter();
    for await (const { page, start, end } of this.#blockRanges(run, EVERY_KEY, chunksAhead, {})) {
      const wave = new Wave<Block>();
      const copies: (Block | undefined)[] = [];
      out.length = 0;
      for (let at = start; at < end; at++) {
        const cached = pieces.block(run, page, at);
        copies.push(cached && out.raw(cached).bytes.subarray(out.length - cached.length, out.length));
        if (!cached) wave.want(run, page, at);
      }
      if (!wave.empty) await pieces.loadBlocks(wave, false, true);
      yield copies.map((copy, nth) => copy ?? wave.get(page, start + nth)!);
    }
  }

  /** About how many of a run's pairs are within a range, to the nearest block. It reads no block. */
  async countIn(run: RunRef, { start, end }: KeyRange): Promise<number> {
    const pieces = this.#pieces;
    const root = pieces.root(run) ?? (await pieces.roots([run]))[0];
    const chunkOf = async (key: ByteString | undefined): Promise<number> => {
      const pageAt = key === undefined ? root.length : root.childFor(key);
      if (pageAt === root.length) return run.root;
      const page = pieces.page(run, root, pageAt) ?? await this.#loadPage(run, root, pageAt);
      return page.first(page.childFor(key!));
    };
    const [first, last] = await Promise.all([chunkOf(start), chunkOf(end)]);
    return run.pairs * (last - first) / run.root;
  }

  /** Frees what the cache holds of a run that was replaced. */
  forget(run: RunRef): void {
    this.#pieces.forget(run);
  }

  /** The blocks that may hold keys of a range, a few at first and then up to `chunksAhead` at a time. */
  async *#blockRanges(
    run: RunRef,
    range: KeyRange,
    chunksAhead: number,
    manner: ScanManner,
  ): AsyncGenerator<BlockRange> {
    const { standIns = false, reverse = false, isShort = false } = manner;
    const pieces = this.#pieces;
    const root = pieces.root(run) ?? (await pieces.roots([run]))[0];
    let ahead = Math.min(isShort ? SHORT_SCAN_CHUNKS_FIRST : SCAN_CHUNKS_FIRST, chunksAhead);
    const pages = childrenIn(root, range);
    const firstPage = pages.start;
    while (pages.start < pages.end) {
      const pageAt = reverse ? --pages.end : pages.start++;
      const later = reverse || pageAt === firstPage ? 0 : Math.min(PAGES_AHEAD, pages.end - pages.start);
      const page = pieces.page(run, root, pageAt) ?? await this.#loadPage(run, root, pageAt, later);
      for (const left = childrenIn(page, range); left.start < left.end;) {
        const before = { ...left };
        for (let chunks = 0; left.start < left.end && chunks < ahead;) {
          const extent = page.extent(reverse ? --left.end : left.start++);
          if (!standIns || !isOneLargeRow(extent)) chunks += extent.count;
        }
        const [start, end] = reverse ? [left.end, before.end] : [before.start, left.start];
        yield { run, page, start, end };
        ahead = Math.min(ahead * 4, chunksAhead);
      }
    }
  }

  /** So many `later` pages come into the cache with it. */
  async #loadPage(run: RunRef, root: Root, pageAt: number, later = 0): Promise<IndexPage> {
    const wave = new Wave<IndexPage>();
    for (let at = pageAt; at <= pageAt + later; at++) wave.want(run, root, at);
    await this.#pieces.loadPages(wave);
    return wave.get(root, pageAt)!;
  }

  async #read({ run, page, start, end }: BlockRange, standIns: boolean, keep: boolean): Promise<Pairs> {
    const pieces = this.#pieces;
    const isLeftOut = (at: number): boolean => standIns && isOneLargeRow(page.extent(at));
    const wave = new Wave<Block>();
    const pairs: Pairs = { keys: [], values: [] };
    for (let at = start; at < end;) {
      if (isLeftOut(at)) {
        pairs.keys.push(page.lastKey(at));
        pairs.values.push(standIn(run.id, page.extent(at++)));
        continue;
      }
      const block = wave.get(page, at) ?? pieces.block(run, page, at);
      if (block) {
        if (run.prefixed) decodePrefixBlock(block, pairs);
        else decodeBlock(block, pairs);
        at++;
        continue;
      }
      for (let later = at; later < end; later++) {
        if (!isLeftOut(later) && !pieces.hasBlock(run, page, later)) wave.want(run, page, later);
      }
      await pieces.loadBlocks(wave, keep, true);
    }
    return pairs;
  }
}

/** The pairs whose keys are in a range. */
export function within(pairs: Pairs, { start, end }: KeyRange): Pairs {
  const { keys, values } = pairs;
  const from = countBelow(keys, start);
  const to = end === undefined ? keys.length : countBelow(keys, end);
  return from === 0 && to === keys.length ? pairs : { keys: keys.slice(from, to), values: values.slice(from, to) };
}
