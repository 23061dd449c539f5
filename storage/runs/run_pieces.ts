// Gets a run's root, index pages and blocks from wherever is nearest: memory, the cache's file, or KV.
import type { Blobs, Extent } from "../kv/blobs.ts";
import { asBlock, type Block } from "./block.ts";
import type { Cache, Slot } from "./cache.ts";
import { Index, type IndexPage, PAGE_BLOCKS_MAX, type Root, type RunRef } from "./run_index.ts";

/** Where runs' bytes come from. */
export type RunSource = Pick<Blobs, "readExtents">;

/** One child of an index. */
export interface ChildOf<Child> {
  readonly run: RunRef;
  readonly parent: Index<Child>;
  readonly child: number;
}

/** Children that are wanted from KV, and then those that have come. It keeps them whatever the cache evicts. */
export class Wave<Child> {
  #wanted: ChildOf<Child>[] = [];
  /** About how many bytes are wanted. */
  bytes = 0;
  /** A child that is wanted and has not come is undefined. */
  readonly #byParent = new Map<Index<Child>, Map<number, Child | undefined>>();

  get empty(): boolean {
    return this.#wanted.length === 0;
  }

  get(parent: Index<Child>, child: number): Child | undefined {
    return this.#byParent.get(parent)?.get(child);
  }

  set(parent: Index<Child>, child: number, value: Child | undefined): void {
    const children = this.#byParent.get(parent) ?? new Map();
    this.#byParent.set(parent, children.set(child, value));
  }

  want(run: RunRef, parent: Index<Child>, child: number): void {
    if (this.#byParent.get(parent)?.has(child)) return;
    this.set(parent, child, undefined);
    this.#wanted.push({ run, parent, child });
    this.bytes += parent.extent(child).count * run.bytes / run.chunks;
  }

  /** Reads all that is wanted in one round trip. */
  async load(
    source: RunSource,
    take: (place: ChildOf<Child>, bytes: Uint8Array) => Child,
    isScan = false,
  ): Promise<void> {
    const wanted = this.#wanted;
    this.#wanted = [];
    this.bytes = 0;
    const fetched = await source.readExtents(
      wanted.map(({ run, parent, child }) => [run.id, parent.extent(child)]),
      isScan,
    );
    wanted.forEach((place, index) => this.set(place.parent, place.child, take(place, fetched[index])));
  }
}

/** A root is held under its run's id. */
export function holdIndex<Child>(
  cache: Cache,
  index: Index<Child>,
  run: string,
  chunk: number,
  isRoot: boolean,
): Slot<Index<Child>> {
  return cache.hold(index, index.memoryBytes, isRoot ? run : undefined, { run, chunk, bytes: index.bytes });
}

/** What to read for a run's root. A small run has one page, just before its root, and that comes along. */
function rootExtents({ id, root, chunks }: RunRef): [blob: string, extent: Extent][] {
  const extents: [string, Extent][] = [[id, { first: root, count: chunks - root }]];
  return chunks === root + 1 && root <= PAGE_BLOCKS_MAX + 1
    ? [...extents, [id, { first: root - 1, count: 1 }]]
    : extents;
}

export class RunPieces {
  constructor(private readonly source: RunSource, readonly cache: Cache) {}

  /** Unless it is only in KV. */
  root(run: RunRef): Root | undefined {
    const { cache } = this;
    const held = cache.use(cache.named<Root>(run.id));
    if (held) return held;
    const bytes = cache.disk.get(run.id, run.root);
    return bytes && this.#keepRoot(run, bytes);
  }

  /** Unless it is only in KV. */
  page(run: RunRef, root: Root, child: number): IndexPage | undefined {
    const held = this.cache.use(root.children[child]);
    if (held) return held;
    const bytes = this.cache.disk.get(run.id, root.first(child));
    return bytes && this.#keepPage({ run, parent: root, child }, bytes);
  }

  /** Unless it is only in KV. The result is good until the next piece is asked for. */
  block(run: RunRef, page: IndexPage, child: number): Block | undefined {
    return this.cache.use(page.children[child]) ?? this.cache.disk.get(run.id, page.first(child));
  }

  hasBlock(run: RunRef, page: IndexPage, child: number): boolean {
    return page.children[child]?.value !== undefined || this.cache.disk.has(run.id, page.first(child));
  }

  /** Those that are not cached come in one wave. */
  async roots(runs: readonly RunRef[]): Promise<Root[]> {
    const cached = runs.map((run) => this.root(run));
    const wanted = runs.map((run, index) => cached[index] ? [] : rootExtents(run));
    const fetched = (await this.source.readExtents(wanted.flat())).values();
    return runs.map((run, index) => {
      const [rootBytes, pageBytes] = wanted[index].map(() => fetched.next().value!);
      // Another read may have loaded it meanwhile.
      const root = cached[index] ?? this.cache.named<Root>(run.id)?.value ?? this.#keepRoot(run, rootBytes);
      const last = root.length - 1;
      if (pageBytes && root.first(last) === run.root - 1) this.#keepPage({ run, parent: root, child: last }, pageBytes);
      return root;
    });
  }

  loadPages(wave: Wave<IndexPage>): Promise<void> {
    return wave.load(this.source, (place, bytes) => this.#keepPage(place, bytes));
  }

  /** Unless they are to be kept, the cache does not hear of them. */
  loadBlocks(wave: Wave<Block>, keep: boolean, isScan = false): Promise<void> {
    return wave.load(this.source, (place, bytes) => {
      if (keep) this.#keepBlock(place, bytes);
      return asBlock(bytes);
    }, isScan);
  }

  /** Frees what the cache holds of a run that was replaced. */
  forget(run: RunRef): void {
    const { cache } = this;
    const root = cache.named<Root>(run.id);
    for (const page of root?.value?.children ?? []) {
      for (const block of page?.value?.children ?? []) cache.release(block);
      cache.release(page);
    }
    cache.release(root);
    cache.disk.forget(run.id);
  }

  #keepRoot(run: RunRef, bytes: Uint8Array): Root {
    return holdIndex<IndexPage>(this.cache, new Index(bytes), run.id, run.root, true).value!;
  }

  #keepPage({ run, parent, child }: ChildOf<IndexPage>, bytes: Uint8Array): IndexPage {
    if (parent.children[child]?.value === undefined) {
      parent.children[child] = holdIndex<Block>(this.cache, new Index(bytes), run.id, parent.first(child), false);
    }
    return parent.children[child].value!;
  }

  #keepBlock({ run, parent, child }: ChildOf<Block>, bytes: Uint8Array): void {
    const { cache } = this;
    const chunk = parent.first(child);
    if (parent.children[child]?.value !== undefined) return;
    if (!cache.hasRoomForBlock(bytes.length) && cache.disk.put(run.id, chunk, bytes)) return;
    parent.children[child] = cache.holdBlock(bytes, run.id, chunk);
  }
}
