// One lookup of many keys in sorted runs. What is cached answers at once. The keys that are left wait for one wave of
// reads for each level of index that is missing, and one for their blocks.
import type { ByteString } from "../byte_string.ts";
import { tooLarge } from "../errors.ts";
import { collectIfWorthwhile } from "../garbage.ts";
import { BODY_BYTES_MAX, KIB, MIB } from "../limits.ts";
import { type Block, findInBlock } from "./block.ts";
import { bloomHash } from "./bloom.ts";
import type { IndexPage, Root, RunRef } from "./run_index.ts";
import { type RunPieces, Wave } from "./run_pieces.ts";

/** A lookup that needs more than this is split, so that its memory is bounded by what it returns. */
const WAVE_BYTES_MAX = 8 * MIB;
/** A smaller wave waits for no other. */
const SMALL_WAVE_BYTES_MAX = 128 * KIB;
/** A value of this size is copied out of its block once, however often its key is asked for. */
const SHARED_VALUE_BYTES_MIN = KIB;

/** Told how many bytes of values a lookup has found so far. It may stop the lookup by throwing. */
export type OnBytesRead = (bytes: number) => void;

export function tooManyStoredBytes(): Error {
  return tooLarge(`Cannot read the rows of those keys: they pass ${BODY_BYTES_MAX / MIB} MiB. Send fewer keys a call.`);
}

export class RunSearch {
  #bytes = 0;
  #large: Map<ByteString, ByteString> | undefined;
  #roots: readonly Root[] = [];
  // Made when something is first missing.
  #pages: Wave<IndexPage> | undefined;
  #blocks: Wave<Block> | undefined;

  constructor(
    private readonly pieces: RunPieces,
    private readonly runs: readonly RunRef[],
    private readonly keys: readonly ByteString[],
    private readonly values: (ByteString | undefined)[],
    private readonly progress: OnBytesRead | undefined,
  ) {}

  /** Sets the values of the keys at those indexes. With nothing returned, it has. */
  find(wanted: readonly number[]): Promise<void> | undefined {
    const roots: Root[] = [];
    for (const run of this.runs) {
      const root = this.pieces.root(run);
      if (!root) return this.pieces.roots(this.runs).then((loaded) => this.#findUnder(loaded, wanted));
      roots.push(root);
    }
    return this.#findUnder(roots, wanted);
  }

  #findUnder(roots: readonly Root[], wanted: readonly number[]): Promise<void> | undefined {
    this.#roots = roots;
    const left = this.#unsettled(wanted);
    return left && this.#fetch(left);
  }

  /** Settles the keys that it can, and returns the others, if there are any. */
  #unsettled(wanted: readonly number[]): number[] | undefined {
    let left: number[] | undefined;
    for (const at of wanted) {
      if (this.#settle(at)) {
        this.#bytes += this.values[at]?.length ?? 0;
        this.progress?.(this.#bytes);
      } else (left ??= []).push(at);
    }
    return left;
  }

  /** Sets a key's value from the first run that has it, or else notes all that it may need and returns false. */
  #settle(at: number): boolean {
    const { runs, pieces } = this;
    const key = this.keys[at];
    this.values[at] = this.#large?.get(key);
    if (this.values[at] !== undefined) return true;
    const hash = bloomHash(key);
    let isSettled = true;
    for (let nth = 0; nth < runs.length; nth++) {
      const run = runs[nth];
      const root = this.#roots[nth];
      const pageAt = root.childFor(key);
      if (pageAt === root.length) continue;
      const page = this.#pages?.get(root, pageAt) ?? pieces.page(run, root, pageAt);
      if (!page) {
        (this.#pages ??= new Wave()).want(run, root, pageAt);
        isSettled = false;
        continue;
      }
      if (!page.mayHold(hash)) continue;
      const blockAt = page.childFor(key);
      const block = this.#blocks?.get(page, blockAt) ?? pieces.block(run, page, blockAt);
      if (!block) {
        (this.#pages ??= new Wave()).set(root, pageAt, page);
        (this.#blocks ??= new Wave()).want(run, page, blockAt);
        isSettled = false;
        continue;
      }
      const value = findInBlock(block, key, hash);
      if (value === undefined) continue;
      if (!isSettled) return false;
      this.values[at] = value;
      if (value.length >= SHARED_VALUE_BYTES_MIN) (this.#large ??= new Map()).set(key, value);
      return true;
    }
    return isSettled;
  }

  async #fetch(wanted: readonly number[]): Promise<void> {
    for (let left: readonly number[] | undefined = wanted; left; left = this.#unsettled(left)) {
      const [pages, blocks] = [this.#pages!, this.#blocks!];
      if (!pages.empty) await this.pieces.loadPages(pages);
      else if (left.length === 1 || blocks.bytes <= WAVE_BYTES_MAX) await this.#loadBlocks(blocks);
      else return this.#findInParts(left, Math.ceil(2 * blocks.bytes / WAVE_BYTES_MAX));
    }
  }

  async #loadBlocks(blocks: Wave<Block>): Promise<void> {
    using place = blocks.bytes > SMALL_WAVE_BYTES_MAX ? await this.pieces.cache.loading.enter(blocks.bytes) : undefined;
    if (place) collectIfWorthwhile();
    // The lookup may have been stopped during the wait.
    this.progress?.(this.#bytes);
    await this.pieces.loadBlocks(blocks, true);
  }

  async #findInParts(wanted: readonly number[], parts: number): Promise<void> {
    const { keys } = this;
    const sorted = wanted.toSorted((a, b) => keys[a] < keys[b] ? -1 : Number(keys[a] > keys[b]));
    const size = Math.ceil(sorted.length / parts);
    const bytesMax = this.#bytes + BODY_BYTES_MAX;
    for (let start = 0; start < sorted.length; start += size) {
      this.#pages = undefined;
      this.#blocks = undefined;
      await this.find(sorted.slice(start, start + size));
      if (this.#bytes > bytesMax) throw tooManyStoredBytes();
    }
  }
}
