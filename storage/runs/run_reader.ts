// Lookups and scans over sorted runs, through the cache.
import type { ByteString } from "../byte_string.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import { tooLarge } from "../errors.ts";
import { collectIfWorthwhile } from "../garbage.ts";
import type { Blobs, Extent } from "../kv/blobs.ts";
import { BODY_BYTES_MAX, KIB, MIB } from "../limits.ts";
import { asBlock, type Block, blockMemory, countBelow, decodeBlock, findInBlock, type Pairs } from "./block.ts";
import { bloomHash, mayHold } from "./bloom.ts";
import type { Cache } from "./cache.ts";
import { isOneLargeRow, standIn } from "./large_values.ts";
import { decodeIndex, type Index, indexBytes, type IndexPage, type Root, type RunRef } from "./run_index.ts";

const SCAN_CHUNKS_FIRST = 4;
/** A lookup that needs more than this is split, so that its memory is bounded by what it returns. */
const WAVE_BYTES_MAX = 8 * MIB;
/** A smaller wave waits for no other. */
const SMALL_WAVE_BYTES_MAX = 128 * KIB;
/** A value of this size is copied out of its block once, however often its key is asked for. */
const SHARED_VALUE_BYTES_MIN = KIB;

/** Told how many bytes of values a lookup has found so far. It may stop the lookup by throwing. */
export type OnBytesRead = (bytes: number) => void;

/** What the parts of one lookup have in common. */
interface Search {
  readonly runs: readonly RunRef[];
  readonly keys: readonly ByteString[];
  readonly values: (ByteString | undefined)[];
  readonly progress: OnBytesRead | undefined;
  bytes: number;
  large?: Map<ByteString, ByteString>;
}

/** Where runs' bytes come from. */
type RunSource = Pick<Blobs, "readExtents">;

/** Children of indexes that are wanted from KV. It keeps what it loads, whatever the cache evicts meanwhile. */
class Wave<Child> {
  readonly #wanted = new Map<Extent, { run: RunRef; parent: Index<Child>; child: number }>();
  readonly loaded = new Map<Extent, Child>();

  constructor(private readonly decode: (bytes: Uint8Array) => [child: Child, memoryBytes: number]) {}

  get empty(): boolean {
    return this.#wanted.size === 0;
  }

  /** About how many bytes are wanted. */
  get bytes(): number {
    let bytes = 0;
    for (const [extent, { run }] of this.#wanted) bytes += extent.count * run.bytes / run.chunks;
    return bytes;
  }

  want(run: RunRef, parent: Index<Child>, child: number): void {
    this.#wanted.set(parent.extents[child], { run, parent, child });
  }

  async load(blobs: RunSource, cache: Cache | undefined): Promise<void> {
    const wanted = [...this.#wanted];
    this.#wanted.clear();
    const fetched = await blobs.readExtents(wanted.map(([extent, { run }]) => [run.id, extent]));
    wanted.forEach(([extent, { parent, child }], index) => {
      // KV's threads each have a heap of their own. Keeping their buffers fragments them all, by 100 MB or so.
      const [value, bytes] = this.decode(cache ? new Uint8Array(fetched[index]) : fetched[index]);
      this.loaded.set(extent, value);
      if (cache && parent.children[child]?.value === undefined) parent.children[child] = cache.hold(value, bytes);
    });
  }
}

function toIndex<Child>(bytes: Uint8Array): [Index<Child>, number] {
  const index = decodeIndex<Child>(bytes);
  return [index, indexBytes(index, bytes.length)];
}

function toBlock(bytes: Uint8Array): [Block, number] {
  const block = asBlock(bytes);
  return [block, blockMemory(block)];
}

export class RunReader {
  constructor(readonly blobs: RunSource, readonly cache: Cache) {}

  /**
   * Sets `values[at]` for each `at` in `wanted` to the value of `keys[at]` in the first of `runs` that has it.
   * All the blocks that are not cached come in one wave, after one for each level of index that is not.
   */
  lookup(
    runs: readonly RunRef[],
    keys: readonly ByteString[],
    wanted: readonly number[],
    values: (ByteString | undefined)[],
    progress?: OnBytesRead,
  ): Promise<void> {
    return this.#search({ runs, keys, values, progress, bytes: 0, large: undefined }, wanted);
  }

  async #search(search: Search, wanted: readonly number[]): Promise<void> {
    const { blobs, cache } = this;
    const { runs, keys, values } = search;
    const roots = this.#cachedRoots(runs) ?? await this.#loadRoots(runs);
    const pages = new Wave<IndexPage>(toIndex);
    const blocks = new Wave(toBlock);
    const settle = (at: number): boolean => {
      const key = keys[at];
      values[at] = search.large?.get(key);
      if (values[at] !== undefined) return true;
      const hash = bloomHash(key);
      let settled = true;
      for (let run = 0; run < runs.length; run++) {
        const root = roots[run];
        const pageAt = countBelow(root.lastKeys, key);
        if (pageAt === root.lastKeys.length) continue;
        const page = pages.loaded.get(root.extents[pageAt]) ?? cache.use(root.children[pageAt]);
        if (!page) {
          pages.want(runs[run], root, pageAt);
          settled = false;
          continue;
        }
        if (!mayHold(page.bloom, hash)) continue;
        const blockAt = countBelow(page.lastKeys, key);
        const block = blocks.loaded.get(page.extents[blockAt]) ?? cache.use(page.children[blockAt]);
        if (block === undefined) {
          pages.loaded.set(root.extents[pageAt], page);
          blocks.want(runs[run], page, blockAt);
          settled = false;
          continue;
        }
        const value = findInBlock(block, key, hash);
        if (value === undefined) continue;
        if (!settled) break;
        values[at] = value;
        if (value.length >= SHARED_VALUE_BYTES_MIN) {
          search.large ??= new Map();
          search.large.set(key, value);
        }
        break;
      }
      return settled;
    };
    const isLeft = (at: number): boolean => {
      if (!settle(at)) return true;
      search.bytes += values[at]?.length ?? 0;
      search.progress?.(search.bytes);
      return false;
    };
    for (let left = wanted.filter(isLeft); left.length > 0; left = left.filter(isLeft)) {
      if (!pages.empty) await pages.load(blobs, cache);
      else if (left.length === 1 || blocks.bytes <= WAVE_BYTES_MAX) await this.#loadBlocks(search, blocks);
      else return this.#lookupInParts(search, left, Math.ceil(2 * blocks.bytes / WAVE_BYTES_MAX));
    }
  }

  async #loadBlocks({ progress, bytes }: Search, blocks: Wave<Block>): Promise<void> {
    const { blobs, cache } = this;
    const waveBytes = blocks.bytes;
    using place = waveBytes > SMALL_WAVE_BYTES_MAX ? await cache.loading.enter(waveBytes) : undefined;
    if (place) collectIfWorthwhile();
    // The lookup may have been stopped during the wait.
    progress?.(bytes);
    await blocks.load(blobs, cache);
  }

  async #lookupInParts(search: Search, wanted: readonly number[], parts: number): Promise<void> {
    const { keys } = search;
    const sorted = wanted.toSorted((a, b) => keys[a] < keys[b] ? -1 : Number(keys[a] > keys[b]));
    const size = Math.ceil(sorted.length / parts);
    const bytesMax = search.bytes + BODY_BYTES_MAX;
    for (let start = 0; start < sorted.length; start += size) {
      await this.#search(search, sorted.slice(start, start + size));
      if (search.bytes > bytesMax) throw tooManyStoredBytes();
    }
  }

  /**
   * A run's pairs within a range, in order. Only a scan's first few blocks are cached, so a long one evicts little.
   * With `standIns`, large rows are left for `inSlices` to read.
   */
  async *scan(run: RunRef, { start, end }: KeyRange, chunksAhead: number, standIns = false): AsyncGenerator<Pairs> {
    const { blobs, cache } = this;
    const [root] = this.#cachedRoots([run]) ?? await this.#loadRoots([run]);
    let ahead = Math.min(SCAN_CHUNKS_FIRST, chunksAhead);
    let first = true;
    for (let pageAt = countBelow(root.lastKeys, start); pageAt < root.lastKeys.length; pageAt++) {
      const page = cache.use(root.children[pageAt]) ?? await this.#loadPage(run, root, pageAt);
      const needed = end === undefined ? Infinity : countBelow(page.lastKeys, end) + 1;
      const blockEnd = Math.min(needed, page.lastKeys.length);
      for (let blockAt = countBelow(page.lastKeys, start); blockAt < blockEnd;) {
        const wave = new Wave(toBlock);
        const from = blockAt;
        for (let chunks = 0; blockAt < blockEnd && chunks < ahead; blockAt++) {
          const extent = page.extents[blockAt];
          if (standIns && isOneLargeRow(extent)) continue;
          chunks += extent.count;
          const block = page.children[blockAt]?.value;
          if (block === undefined) wave.want(run, page, blockAt);
          else wave.loaded.set(extent, block);
        }
        if (!wave.empty) await wave.load(blobs, first ? cache : undefined);
        const pairs: Pairs = { keys: [], values: [] };
        for (let at = from; at < blockAt; at++) {
          const block = wave.loaded.get(page.extents[at]);
          if (block) decodeBlock(block, pairs);
          else {
            pairs.keys.push(page.lastKeys[at]);
            pairs.values.push(standIn(run.id, page.extents[at]));
          }
        }
        yield within(pairs, { start, end });
        ahead = Math.min(ahead * 4, chunksAhead);
        first = false;
      }
      if (needed <= page.lastKeys.length) return;
    }
  }

  /** Frees what the cache holds of a run that was replaced. */
  forget(run: RunRef): void {
    const root = this.cache.named<Root>(run.id);
    for (const page of root?.value?.children ?? []) {
      for (const block of page?.value?.children ?? []) this.cache.release(block);
      this.cache.release(page);
    }
    this.cache.release(root);
  }

  #cachedRoots(runs: readonly RunRef[]): Root[] | undefined {
    const roots = runs.map((run) => this.cache.use(this.cache.named<Root>(run.id)));
    return roots.includes(undefined) ? undefined : roots as Root[];
  }

  async #loadRoots(runs: readonly RunRef[]): Promise<Root[]> {
    const roots = runs.map((run) => this.cache.named<Root>(run.id)?.value);
    const cold = runs.filter((_, index) => !roots[index]);
    const fetched = await this.blobs.readExtents(
      cold.map(({ id, root, chunks }) => [id, { first: root, count: chunks - root }]),
    );
    return runs.map((run, index) => {
      // Another read may have loaded it meanwhile.
      const known = roots[index] ?? this.cache.named<Root>(run.id)?.value;
      if (known) return known;
      const [root, bytes] = toIndex<IndexPage>(fetched[cold.indexOf(run)]);
      return this.cache.hold(root, bytes, run.id).value!;
    });
  }

  async #loadPage(run: RunRef, root: Root, pageAt: number): Promise<IndexPage> {
    const wave = new Wave<IndexPage>(toIndex);
    wave.want(run, root, pageAt);
    await wave.load(this.blobs, this.cache);
    return wave.loaded.get(root.extents[pageAt])!;
  }
}

/** The pairs whose keys are in a range. */
export function within(pairs: Pairs, { start, end }: KeyRange): Pairs {
  const { keys, values } = pairs;
  const from = countBelow(keys, start);
  const to = end === undefined ? keys.length : countBelow(keys, end);
  return from === 0 && to === keys.length ? pairs : { keys: keys.slice(from, to), values: values.slice(from, to) };
}

export function tooManyStoredBytes(): Error {
  return tooLarge(`Cannot read the rows of those keys: they pass ${BODY_BYTES_MAX / MIB} MiB. Send fewer keys a call.`);
}
