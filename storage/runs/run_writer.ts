// Writes sorted pairs as a run.
import { type ByteString, detached } from "../byte_string.ts";
import { assert } from "../errors.ts";
import { collectIfPressed, collectIfWorthwhile } from "../garbage.ts";
import type { Extent, Stage } from "../kv/blobs.ts";
import { type Block, encodeBlock, PAIR_OVERHEAD_BYTES, type Pairs } from "./block.ts";
import { buildBloom } from "./bloom.ts";
import type { Cache, Slot } from "./cache.ts";
import type { PairSource } from "./merge.ts";
import { encodeIndex, Index, type IndexEntry, type IndexPage, PAGE_BLOCKS_MAX, type RunRef } from "./run_index.ts";
import { holdIndex } from "./run_pieces.ts";

const PAGE_KEY_BYTES_MAX = 16_384;

export interface RunOptions {
  /** A block ends before it passes this size, unless it is one pair. At most 32 KiB. */
  readonly blockBytes: number;
  /** Gets the new blocks, in memory while there is room and then in its file, so that what was just written is warm. */
  readonly cache: Cache;
  /** Whether it is a flush or a merge, and not part of one large call. */
  readonly isUpkeep?: boolean;
  /** Its blocks are those of `prefix_block.ts`, which only a `RunCopier` makes, and it has no Bloom filters. */
  readonly isIndex?: boolean;
}

/** Where a run's bytes go. */
export type RunSink = Pick<Stage, "newBlobId" | "add" | "full" | "spill">;

/** An index that is not complete yet. */
interface OpenIndex<Child> {
  readonly entries: IndexEntry[];
  readonly slots: (Slot<Child> | undefined)[];
}

/** Several may share a sink, if they take turns. */
export class RunWriter {
  readonly #id: string;
  readonly #root: OpenIndex<IndexPage> = { entries: [], slots: [] };
  #page: OpenIndex<Block> = { entries: [], slots: [] };
  /** The block that is not full yet. It has the last key written, which the next must be above. */
  #left: Pairs = { keys: [], values: [] };
  #pageKeyBytes = 0;
  #hashes: number[] = [];
  #chunks = 0;
  #pairs = 0;
  #bytes = 0;

  constructor(private readonly stage: RunSink, private readonly options: RunOptions) {
    this.#id = stage.newBlobId();
  }

  /** Where the hashes of the next block's keys go. */
  get hashes(): number[] {
    return this.#hashes;
  }

  async write(more: Pairs): Promise<void> {
    assert(more.keys.length === more.values.length, "a run's keys and values differ in number");
    const keys = this.#left.keys.concat(more.keys);
    const values = this.#left.values.concat(more.values);
    let start = 0;
    for (let end = 0, bytes = 0; end < keys.length; end++) {
      assert(end === 0 || keys[end - 1] < keys[end], "a run's keys do not rise");
      const size = keys[end].length + values[end].length + PAIR_OVERHEAD_BYTES;
      if (end > start && bytes + size > this.options.blockBytes) {
        this.#addPairs({ keys, values }, start, end);
        if (this.stage.full) await this.spill(bytes > this.options.blockBytes);
        [start, bytes] = [end, 0];
      }
      bytes += size;
    }
    // Copied, so that a few pairs do not keep alive the many blocks that they were sliced from.
    this.#left = { keys: keys.slice(start).map(detached), values: values.slice(start).map(detached) };
  }

  async spill(hadLargePairs: boolean): Promise<void> {
    // The garbage of small pairs dies young, and that of large ones does not.
    if (this.options.isUpkeep && !hadLargePairs) collectIfPressed();
    else collectIfWorthwhile();
    await this.stage.spill({ behind: true });
  }

  /** There is no run if nothing was written. */
  finish(): RunRef | undefined {
    if (this.#left.keys.length > 0) this.#addPairs(this.#left, 0, this.#left.keys.length);
    if (this.#pairs === 0) return undefined;
    if (this.#page.entries.length > 0) this.#endPage();
    const root = new Index(encodeIndex(this.#root.entries), this.#root.slots);
    const { first } = this.#add(root.bytes);
    holdIndex(this.options.cache, root, this.#id, first, true);
    const run = { id: this.#id, chunks: this.#chunks, root: first, pairs: this.#pairs, bytes: this.#bytes };
    return this.options.isIndex ? { ...run, prefixed: true } : run;
  }

  /** For a caller that makes the blocks itself, and does not `write`. */
  addBlock(block: Block, lastKey: ByteString, pairs: number): void {
    const extent = this.#add(block);
    const { cache } = this.options;
    const fits = cache.hasRoomForBlock(block.length);
    if (!fits) cache.disk.put(this.#id, extent.first, block);
    this.#page.entries.push({ lastKey, extent });
    this.#page.slots.push(fits ? cache.holdBlock(block, this.#id, extent.first) : undefined);
    this.#pairs += pairs;
    this.#pageKeyBytes += lastKey.length;
    if (this.#page.entries.length === PAGE_BLOCKS_MAX || this.#pageKeyBytes > PAGE_KEY_BYTES_MAX) this.#endPage();
  }

  #addPairs(pairs: Pairs, start: number, end: number): void {
    this.addBlock(encodeBlock(pairs, start, end, this.#hashes), detached(pairs.keys[end - 1]), end - start);
  }

  #endPage(): void {
    const { entries, slots } = this.#page;
    const page = new Index(encodeIndex(entries, this.options.isIndex ? undefined : buildBloom(this.#hashes)), slots);
    const extent = this.#add(page.bytes);
    this.#root.entries.push({ lastKey: entries.at(-1)!.lastKey, extent });
    this.#root.slots.push(holdIndex(this.options.cache, page, this.#id, extent.first, false));
    this.#page = { entries: [], slots: [] };
    this.#pageKeyBytes = 0;
    this.#hashes = [];
  }

  #add(bytes: Uint8Array): Extent {
    const extent = this.stage.add(this.#id, this.#chunks, bytes);
    this.#chunks += extent.count;
    this.#bytes += bytes.length;
    return extent;
  }
}

/** Adds a run to `stage`. There is none if `source`, whose keys must rise, is empty. */
export async function writeRun(
  stage: RunSink,
  source: PairSource,
  options: RunOptions,
): Promise<RunRef | undefined> {
  const writer = new RunWriter(stage, options);
  for await (const pairs of source) await writer.write(pairs);
  return writer.finish();
}
