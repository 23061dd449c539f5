// One lookup of many keys in sorted runs. What is cached answers at once. The keys that are left wait for one wave of
// reads for each level of index that is missing, and one for their blocks.
import type { ByteString } from "../byte_string.ts";
import { tooLarge } from "../errors.ts";
import { collectIfWorthwhile } from "../garbage.ts";
import { BODY_BYTES_MAX, KIB, MIB } from "../limits.ts";
import { type Block, findInBlock, readTrailer } from "./block.ts";
import { bloomHash } from "./bloom.ts";
import { keepRead } from "./prefetch.ts";
import type { IndexPage, Root, RunRef } from "./run_index.ts";
import { type RunPieces, Wave } from "./run_pieces.ts";

/** A lookup that needs more than this is split, so that its memory is bounded by what it returns. */
const WAVE_BYTES_MAX = 8 * MIB;
/** A smaller wave waits for no other. */
const SMALL_WAVE_BYTES_MAX = 128 * KIB;
/** A value of this size is copied out of its block once, however often its key is asked for. */
const SHARED_VALUE_BYTES_MIN = KIB;
/** The processor's nearest cache holds the trailers of this many. */
const PREFETCHED_BLOCKS = 32;

/** Told how many bytes of values a lookup has found so far. It may stop the lookup by throwing. */
export type OnBytesRead = (bytes: number) => void;

export function tooManyStoredBytes(): Error {
  return tooLarge(`Cannot read the rows of those keys: they pass ${BODY_BYTES_MAX / MIB} MiB. Send fewer keys a call.`);
}

/** The block that a run has a key in, if it has it. */
interface Probe {
  /** The key's index. */
  readonly at: number;
  readonly page: IndexPage;
  readonly blockAt: number;
}

function prefetchBlocks(probes: readonly Probe[], start: number, end: number): void {
  let read = 0;
  for (let nth = start; nth < end; nth++) {
    const block = probes[nth].page.children[probes[nth].blockAt]?.value;
    if (block) read |= readTrailer(block);
  }
  keepRead(read);
}

export class RunSearch {
  #bytes = 0;
  #large: Map<ByteString, ByteString> | undefined;
  #roots: readonly Root[] = [];
  /** Each key's `bloomHash`. */
  readonly #hashes: number[];
  /** The keys for which a piece is missing. */
  #blocked: Set<number> | undefined;
  // Made when something is first missing.
  #pages: Wave<IndexPage> | undefined;
  #blocks: Wave<Block> | undefined;

  constructor(
    private readonly pieces: RunPieces,
    private readonly runs: readonly RunRef[],
    private readonly keys: readonly ByteString[],
    private readonly values: (ByteString | undefined)[],
    private readonly progress: OnBytesRead | undefined,
  ) {
    this.#hashes = keys.map(() => 0);
  }

  /** Like `find` with only what the cache has. Returns the indexes that it could not settle. */
  findCached(wanted: readonly number[]): readonly number[] {
    const roots = this.#cachedRoots();
    if (!roots) return wanted;
    this.#roots = roots;
    return this.#unsettled(wanted) ?? [];
  }

  /** Sets the values of the keys at those indexes. With nothing returned, it has. */
  find(wanted: readonly number[]): Promise<void> | undefined {
    const roots = this.#cachedRoots();
    if (roots) return this.#findUnder(roots, wanted);
    return this.pieces.roots(this.runs).then((loaded) => this.#findUnder(loaded, wanted));
  }

  #cachedRoots(): Root[] | undefined {
    const roots: Root[] = [];
    for (const run of this.runs) {
      const root = this.pieces.root(run);
      if (!root) return undefined;
      roots.push(root);
    }
    return roots;
  }

  #findUnder(roots: readonly Root[], wanted: readonly number[]): Promise<void> | undefined {
    this.#roots = roots;
    const left = this.#unsettled(wanted);
    return left && this.#fetch(left);
  }

  /** Settles the keys that it can. It returns the others, if there are any, having noted all that they may need. */
  #unsettled(wanted: readonly number[]): number[] | undefined {
    this.#blocked = undefined as Set<number> | undefined;
    for (const at of wanted) this.#hashes[at] = bloomHash(this.keys[at]);
    for (let nth = 0; nth < this.runs.length && wanted.length > 0; nth++) {
      wanted = this.#notFoundIn(this.runs[nth], this.#roots[nth], wanted);
    }
    return this.#blocked && [...this.#blocked];
  }

  /** Each step is taken for all the keys before the next, which lets their reads of memory overlap. */
  #notFoundIn(run: RunRef, root: Root, wanted: readonly number[]): number[] {
    const pages = wanted.map((at) => this.#pageFor(run, root, at));
    const mayHold = pages.map((page, nth) => page?.mayHold(this.#hashes[wanted[nth]]));
    const absent: number[] = [];
    const probes: Probe[] = [];
    for (let nth = 0; nth < wanted.length; nth++) {
      const at = wanted[nth];
      if (mayHold[nth]) probes.push({ at, page: pages[nth]!, blockAt: pages[nth]!.childFor(this.keys[at]) });
      else absent.push(at);
    }
    for (let start = 0; start < probes.length; start += PREFETCHED_BLOCKS) {
      const end = Math.min(probes.length, start + PREFETCHED_BLOCKS);
      prefetchBlocks(probes, start, end);
      for (let nth = start; nth < end; nth++) if (!this.#isFoundBy(run, root, probes[nth])) absent.push(probes[nth].at);
    }
    return absent;
  }

  #pageFor(run: RunRef, root: Root, at: number): IndexPage | undefined {
    const pageAt = root.childFor(this.keys[at]);
    if (pageAt === root.length) return undefined;
    const page = this.#pages?.get(root, pageAt) ?? this.pieces.page(run, root, pageAt);
    if (page) return page;
    (this.#pages ??= new Wave()).want(run, root, pageAt);
    (this.#blocked ??= new Set()).add(at);
  }

  /** It sets the key's value too, unless a piece of a newer run is missing. */
  #isFoundBy(run: RunRef, root: Root, { at, page, blockAt }: Probe): boolean {
    const key = this.keys[at];
    let value = this.#large?.get(key);
    if (value === undefined) {
      const block = this.#blocks?.get(page, blockAt) ?? this.pieces.block(run, page, blockAt);
      if (!block) {
        this.#wantBlock(run, root, { at, page, blockAt });
        return false;
      }
      value = findInBlock(block, key, this.#hashes[at]);
      if (value === undefined) return false;
    }
    if (this.#blocked?.has(at)) return true;
    if (value.length >= SHARED_VALUE_BYTES_MIN) (this.#large ??= new Map()).set(key, value);
    this.values[at] = value;
    this.#bytes += value.length;
    this.progress?.(this.#bytes);
    return true;
  }

  /** A page that left memory and came back is another object. The blocks are all wanted of one, so each is read once. */
  #wantBlock(run: RunRef, root: Root, { at, page, blockAt }: Probe): void {
    const pages = this.#pages ??= new Wave();
    const pageAt = root.childFor(this.keys[at]);
    const kept = pages.get(root, pageAt) ?? page;
    pages.set(root, pageAt, kept);
    (this.#blocks ??= new Wave()).want(run, kept, blockAt);
    (this.#blocked ??= new Set()).add(at);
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
