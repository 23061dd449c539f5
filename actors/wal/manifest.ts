// A manifest says which sorted runs hold a bucket's log so far, and where the kept part of that log starts.
import type { Put } from "../../storage/kv/commit.ts";
import type { Shard, TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";
import { gated, ungated } from "../metadata/features.ts";
import { type BucketIndexes, type IndexRuns, indexTree, isBuilt, withRunsOnTop } from "./manifest_indexes.ts";

export interface LogStart {
  readonly position: number;
  readonly offset: number;
  /** The head's `bytes` at that position. */
  readonly bytes: number;
}

/** The trees that every tablet has. `tablet/trees.ts` says what each holds. */
export const TREE_NAMES = ["rows", "marks", "state"] as const;
export type TreeName = typeof TREE_NAMES[number];
/** One of those, or an index by its id. */
export type TreeId = TreeName | number;

/** It has each tree's runs, newest first, under the tree's name. */
export interface Manifest extends Readonly<Record<TreeName, readonly RunRef[]>> {
  /** From 1. Version 0 is the empty manifest, which is never stored. */
  readonly version: number;
  /** Raised by each claim. */
  readonly epoch: number;
  /** The instance that holds the epoch, and when it last published. */
  readonly holder: string;
  readonly time: number;
  readonly commit: string;
  /** The runs hold everything below this position. */
  readonly flushed: number;
  readonly logStart: LogStart;
  /** Entries below this position need no repacking. */
  readonly packed: number;
  /** How often entries have been repacked. */
  readonly repacks: number;
  /** Absent until the table has had an index. */
  readonly indexes?: BucketIndexes;
  /** How many of a log table's offsets from `logStart` on have been erased. */
  readonly gaps?: number;
}

export const EMPTY_MANIFEST: Manifest = {
  version: 0,
  epoch: 0,
  holder: "",
  time: 0,
  commit: "",
  flushed: 0,
  rows: [],
  marks: [],
  state: [],
  logStart: { position: 0, offset: 0, bytes: 0 },
  packed: 0,
  repacks: 0,
};

/** A manifest that was stored before a kind of tree existed has no runs of it. */
export function decodeManifest(value: Uint8Array): Manifest {
  return { ...EMPTY_MANIFEST, ...decodeRecord<Partial<Manifest>>(ungated(value)) };
}

export function manifestPuts(keys: TableKeys, shard: Shard, manifest: Manifest): Put[] {
  const { version } = manifest;
  const record = encodeRecord(manifest);
  // Release 0.1 does not check the table's record when it flushes, and would move `flushed` past the indexes.
  const stored = manifest.indexes ? gated(record) : record;
  return [[keys.manifest(shard, version), stored], [keys.hint(shard), encodeRecord(version)]];
}

export function indexVersionOf({ indexes }: Manifest): number {
  return indexes?.version ?? 0;
}

export function treesOf({ indexes }: Manifest): TreeId[] {
  return [...TREE_NAMES, ...indexes?.trees.map(({ id }) => id) ?? []];
}

export function runsOf(manifest: Manifest, tree: TreeId): readonly RunRef[] {
  return typeof tree === "string" ? manifest[tree] : indexTree(manifest, tree)?.runs ?? [];
}

/** Whether no older pairs are yet to be put under the tree's runs. */
export function isWhole(manifest: Manifest, tree: TreeId): boolean {
  return typeof tree === "string" || isBuilt(manifest, tree);
}

/** The change that gives one of the manifest's trees other runs. */
export function withRuns({ indexes }: Manifest, tree: TreeId, runs: readonly RunRef[]): Partial<Manifest> {
  if (typeof tree === "string") return { [tree]: runs };
  return { indexes: { ...indexes!, trees: indexes!.trees.map((each) => each.id === tree ? { ...each, runs } : each) } };
}

export function allRuns(manifest: Manifest): RunRef[] {
  return treesOf(manifest).flatMap((tree) => runsOf(manifest, tree));
}

export function namesRun(manifest: Manifest, id: string | undefined): boolean {
  return allRuns(manifest).some((run) => run.id === id);
}

/** Makes the next manifest from the newest, or declines with undefined. */
export type ManifestEdit = (newest: Manifest) => Partial<Manifest> | undefined;

/** Runs to put on top of each tree's, newest first. */
export type NewRuns = Partial<Pick<Manifest, TreeName>> & { readonly indexes?: IndexRuns };

/** The change that makes `runs` the flush of the log up to `position`, unless they lack an index that it has. */
export function flushedTo(newest: Manifest, position: number, runs: NewRuns): Partial<Manifest> | undefined {
  if (indexVersionOf(newest) > (runs.indexes?.version ?? 0)) return undefined;
  const trees = TREE_NAMES.map((tree) => [tree, [...runs[tree] ?? [], ...newest[tree]]]);
  const indexes = runs.indexes && { indexes: withRunsOnTop(newest, runs.indexes) };
  return { ...Object.fromEntries(trees), ...indexes, flushed: position };
}

/** The runs of `before` that `after` does not name. */
export function replacedRuns(before: Manifest, after: Manifest): RunRef[] {
  const kept = new Set(allRuns(after).map(({ id }) => id));
  return allRuns(before).filter(({ id }) => !kept.has(id));
}

/** The change that lets go of a former generation's rows. */
export const NO_ROWS: Partial<Manifest> = { rows: [], state: [], indexes: undefined };
