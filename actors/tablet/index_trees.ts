// The trees of a tablet's indexes. An instance keeps them only once it writes to the bucket or reads by an index, and they
// are then always at the tablet's position. If it cannot follow a change, it lets them all go, and the tablet fills new
// ones from the log when they are next wanted.
import type { Indexer, IndexPairs } from "../../storage/runs/index_keys.ts";
import type { RunReader } from "../../storage/runs/run_reader.ts";
import { type Manifest, runsOf } from "../wal/manifest.ts";
import { Tree } from "./tree.ts";

export class IndexTrees {
  readonly #trees: ReadonlyMap<number, Tree>;

  /** It takes over those of its trees that `earlier` has. The others are empty. */
  constructor(reader: RunReader, readonly indexer: Indexer, earlier?: IndexTrees) {
    this.#trees = new Map(indexer.ids.map((id) => [id, earlier?.tree(id) ?? new Tree(reader)]));
  }

  tree(id: number): Tree | undefined {
    return this.#trees.get(id);
  }

  get bytes(): number {
    return this.#trees.values().reduce((sum, { bytes }) => sum + bytes, 0);
  }

  get memoryBytes(): number {
    return this.#trees.values().reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
  }

  /** Whether `pairs` say what to put in every one of them. */
  areCoveredBy(pairs: IndexPairs | undefined): pairs is IndexPairs {
    return pairs !== undefined && this.indexer.ids.every((id) => pairs.has(id));
  }

  put(position: number, pairs: IndexPairs): void {
    for (const [id, some] of pairs) this.#trees.get(id)?.put(position, some);
  }

  setRuns(manifest: Manifest): void {
    for (const [id, tree] of this.#trees) tree.setRuns(runsOf(manifest, id), manifest.flushed);
  }
}
