// A manifest says which sorted runs hold a bucket's log so far, and where the kept part of that log starts.
import type { Put } from "../../storage/kv/commit.ts";
import type { Shard, TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { RunRef } from "../../storage/runs/run_index.ts";

export interface LogStart {
  readonly position: number;
  readonly offset: number;
  /** The head's `bytes` at that position. */
  readonly bytes: number;
}

/** The trees of a tablet. `tablet/trees.ts` says what each holds. */
export const TREE_NAMES = ["rows", "marks"] as const;
export type TreeName = typeof TREE_NAMES[number];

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
  logStart: { position: 0, offset: 0, bytes: 0 },
  packed: 0,
  repacks: 0,
};

/** A manifest that was stored before a kind of tree existed has no runs of it. */
export function decodeManifest(value: Uint8Array): Manifest {
  return { ...EMPTY_MANIFEST, ...decodeRecord<Partial<Manifest>>(value) };
}

export function manifestPuts(keys: TableKeys, shard: Shard, manifest: Manifest): Put[] {
  const { version } = manifest;
  return [[keys.manifest(shard, version), encodeRecord(manifest)], [keys.hint(shard), encodeRecord(version)]];
}

export function allRuns(manifest: Manifest): RunRef[] {
  return TREE_NAMES.flatMap((tree) => manifest[tree]);
}

export function namesRun(manifest: Manifest, id: string | undefined): boolean {
  return allRuns(manifest).some((run) => run.id === id);
}

/** Makes the next manifest from the newest, or declines with undefined. */
export type ManifestEdit = (newest: Manifest) => Partial<Manifest> | undefined;

/** Runs to put on top of each tree's, newest first. */
export type NewRuns = Partial<Pick<Manifest, TreeName>>;

/** The change that makes `runs` the flush of the log up to `position`. */
export function flushedTo(newest: Manifest, position: number, runs: NewRuns): Partial<Manifest> {
  const trees = TREE_NAMES.map((tree) => [tree, [...runs[tree] ?? [], ...newest[tree]]]);
  return { ...Object.fromEntries(trees), flushed: position };
}
