// A manifest's part for the bucket's indexes. Like the runs of rows, an index's runs are as of the flushed position.
//
// Once a manifest lists an index, every flush adds to it. So a build has only to go through the rows that were flushed
// before, and may read each stretch of them at any later time: what has changed since that reading lies above it.
import type { ByteString } from "../../storage/byte_string.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";

export interface IndexTree {
  readonly id: number;
  /** Newest first. */
  readonly runs: readonly RunRef[];
  /** It lacks older rows, from the bucket's `builtTo` on. Until it has them, merges keep its tombstones. */
  readonly partial?: true;
}

export interface BucketIndexes {
  /** The table's index version that these are of. Whoever knows only an earlier one cannot flush. */
  readonly version: number;
  readonly trees: readonly IndexTree[];
  /** While a tree is partial: the primary key at which its build goes on, in base64. */
  readonly builtTo?: string;
}

/** Runs for each of the indexes that a table has at one version, by their ids. */
export interface IndexRuns {
  readonly version: number;
  readonly byId: ReadonlyMap<number, readonly RunRef[]>;
}

interface Indexed {
  readonly rows: readonly RunRef[];
  readonly indexes?: BucketIndexes;
}

export function indexTree({ indexes }: Indexed, id: number): IndexTree | undefined {
  return indexes?.trees.find((tree) => tree.id === id);
}

/** Whether the index's runs have an entry for every row in the runs of rows. */
export function isBuilt(manifest: Indexed, id: number): boolean {
  const tree = indexTree(manifest, id);
  return tree ? !tree.partial : manifest.rows.length === 0;
}

/** The bucket's indexes, made those of `added`, with its runs on top. It must be of their version or a later one. */
export function withRunsOnTop(manifest: Indexed, added: IndexRuns): BucketIndexes {
  const trees = [...added.byId].map(([id, runs]): IndexTree => ({
    id,
    runs: [...runs, ...indexTree(manifest, id)?.runs ?? []],
    partial: isBuilt(manifest, id) ? undefined : true,
  }));
  const partial = trees.filter((tree) => tree.partial);
  // All partial trees are built together, so a new one sends the others back to the start. That repeats some entries.
  const goesOn = partial.length > 0 && partial.every(({ id }) => indexTree(manifest, id));
  return { version: added.version, trees, builtTo: goesOn ? manifest.indexes!.builtTo : undefined };
}

/** The primary key at which the build goes on. */
export function buildStart({ builtTo = "" }: BucketIndexes): ByteString {
  return atob(builtTo);
}

/**
 * Adds the entries of the rows that `base` had from its `buildStart` up to `end`, or to the last. It is undefined if the
 * build has gone on or started again since.
 */
export function withBuiltRuns(
  newest: BucketIndexes | undefined,
  base: BucketIndexes,
  built: IndexRuns,
  end: ByteString | undefined,
): BucketIndexes | undefined {
  const isSameBuild = newest?.version === base.version && newest.builtTo === base.builtTo;
  if (!isSameBuild || !newest.trees.some(({ partial }) => partial)) return undefined;
  const earlier = new Set(base.trees.flatMap(({ runs }) => runs.map(({ id }) => id)));
  const trees = newest.trees.map((tree): IndexTree => {
    if (!tree.partial) return tree;
    // Under all that may have been flushed since, and no lower: runs of one size should lie together.
    const at = tree.runs.findIndex(({ id }) => earlier.has(id));
    const runs = tree.runs.toSpliced(at < 0 ? tree.runs.length : at, 0, ...built.byId.get(tree.id)!);
    return { id: tree.id, runs, partial: end === undefined ? undefined : true };
  });
  return { version: newest.version, trees, builtTo: end && btoa(end) };
}
