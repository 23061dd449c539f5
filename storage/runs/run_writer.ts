// Writes sorted pairs as a run.
import { detached } from "../byte_string.ts";
import { assert } from "../errors.ts";
import { collectIfWorthwhile } from "../garbage.ts";
import type { Extent, Stage } from "../kv/blobs.ts";
import { blockMemory, encodeBlock, PAIR_OVERHEAD_BYTES, type Pairs } from "./block.ts";
import { buildBloom } from "./bloom.ts";
import type { Cache } from "./cache.ts";
import type { PairSource } from "./merge.ts";
import { addChild, emptyIndex, encodeIndex, indexBytes, type IndexPage, type Root, type RunRef } from "./run_index.ts";

const PAGE_BLOCKS_MAX = 128;
const PAGE_KEY_BYTES_MAX = 16_384;

export interface RunOptions {
  /** A block ends before it passes this size, unless it is one pair. At most 32 KiB. */
  readonly blockBytes: number;
  /** Gets the new blocks for as long as it has room, so that what was just written is warm. */
  readonly cache: Cache;
}

/** Where a run's bytes go. */
type RunSink = Pick<Stage, "newBlobId" | "add" | "full" | "spill">;

/** Several may share a sink, if they take turns. */
export class RunWriter {
  readonly #id: string;
  readonly #root: Root = emptyIndex();
  #page: IndexPage = emptyIndex();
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

  async write(more: Pairs): Promise<void> {
    assert(more.keys.length === more.values.length, "a run's keys and values differ in number");
    const keys = this.#left.keys.concat(more.keys);
    const values = this.#left.values.concat(more.values);
    let start = 0;
    for (let end = 0, bytes = 0; end < keys.length; end++) {
      assert(end === 0 || keys[end - 1] < keys[end], "a run's keys do not rise");
      const size = keys[end].length + values[end].length + PAIR_OVERHEAD_BYTES;
      if (end > start && bytes + size > this.options.blockBytes) {
        this.#addBlock({ keys, values }, start, end);
        [start, bytes] = [end, 0];
        if (this.stage.full) {
          collectIfWorthwhile();
          await this.stage.spill({ behind: true });
        }
      }
      bytes += size;
    }
    // Copied, so that a few pairs do not keep alive the many blocks that they were sliced from.
    this.#left = { keys: keys.slice(start).map(detached), values: values.slice(start).map(detached) };
  }

  /** There is no run if nothing was written. */
  finish(): RunRef | undefined {
    if (this.#left.keys.length > 0) this.#addBlock(this.#left, 0, this.#left.keys.length);
    if (this.#pairs === 0) return undefined;
    if (this.#hashes.length > 0) this.#endPage();
    const bytes = encodeIndex(this.#root);
    const { first } = this.#add(bytes);
    this.options.cache.hold(this.#root, indexBytes(this.#root, bytes.length), this.#id);
    return { id: this.#id, chunks: this.#chunks, root: first, pairs: this.#pairs, bytes: this.#bytes };
  }

  #addBlock(pairs: Pairs, start: number, end: number): void {
    const block = encodeBlock(pairs, start, end, this.#hashes);
    const lastKey = pairs.keys[end - 1];
    const { cache } = this.options;
    const slot = cache.hasRoom(blockMemory(block)) ? cache.hold(block, blockMemory(block)) : undefined;
    addChild(this.#page, lastKey, this.#add(block), slot);
    this.#pairs += end - start;
    this.#pageKeyBytes += lastKey.length;
    if (this.#page.extents.length === PAGE_BLOCKS_MAX || this.#pageKeyBytes > PAGE_KEY_BYTES_MAX) this.#endPage();
  }

  #endPage(): void {
    const page = this.#page;
    page.bloom = buildBloom(this.#hashes);
    const bytes = encodeIndex(page);
    const slot = this.options.cache.hold(page, indexBytes(page, bytes.length));
    addChild(this.#root, page.lastKeys.at(-1)!, this.#add(bytes), slot);
    this.#page = emptyIndex();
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
