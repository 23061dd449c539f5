// The kinds of tree that a tablet keeps: what the log puts in each, and what a merge of its runs keeps.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow, TOMBSTONE, tombstoneVersion } from "../../storage/codec/rows.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import { openMarks } from "../metadata/job_records.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import type { Head } from "../wal/head.ts";
import type { TreeId, TreeName } from "../wal/manifest.ts";
import type { Effect } from "./changelog.ts";
import { decodeMark } from "./marks.ts";
import type { Tree } from "./tree.ts";

/** Whether a merge of runs keeps a pair. */
export type Keep = (value: ByteString, key: ByteString) => boolean;

export interface MergeRules {
  /** How many of its pairs are live, if the head knows. */
  livePairs(state: TableState, head: Head): number | undefined;
  /** A thorough merge takes all its runs once they have this many pairs for each live one. Default: 2. */
  readonly growthMax?: number;
  /** Which pairs a merge keeps, if not all. It `reachesOldest` if no older run lies under its inputs. */
  survivors(table: TableActor, state: TableState, reachesOldest: boolean): Promise<Keep | undefined>;
}

export interface TreeKind extends MergeRules {
  /** What a committed position of the log puts in the tree. */
  pairsOf(effect: Effect): Pairs;
}

export type Trees = Readonly<Record<TreeName, Tree>>;

/** A tombstone hides its key in older runs, so only a merge that reaches the oldest may drop it. */
const dropsTombstones: MergeRules["survivors"] = (_table, _state, reachesOldest) =>
  Promise.resolve(reachesOldest ? (value) => value !== TOMBSTONE : undefined);

export const TREE_KINDS: Readonly<Record<TreeName, TreeKind>> = {
  /** From a primary key to its row, or to a tombstone. A log table's is empty. */
  rows: {
    pairsOf: (effect) => effect.rows,
    livePairs: ({ metadata }, head) => metadata.data.changelog === "full" ? head.rows : undefined,
    async survivors(table, _state, reachesOldest) {
      // A tombstone hides its key in older runs, and a versioned one lasts as long as the changelog.
      if (!reachesOldest) return undefined;
      const horizon = table.context.host.now() - (await table.refresh()).metadata.retentionMs;
      return (value) => isRow(value) || tombstoneVersion(value, horizon) !== undefined;
    },
  },
  /** From an idempotency key to the mark that its call left. */
  marks: {
    pairsOf: (effect) => effect.marks,
    livePairs: () => undefined,
    async survivors({ context: { host, tuning } }, state) {
      const open = new Set(await openMarks(state));
      const horizon = host.now() - tuning.markMs;
      return (value, key) => decodeMark(value).time >= horizon || open.has(key);
    },
  },
  /** What a view needs in order to take a row out again: see storage/views/state_keys.ts. Other tables' are empty. */
  state: {
    pairsOf: (effect) => effect.state ?? NO_PAIRS,
    livePairs: () => undefined,
    survivors: dropsTombstones,
  },
};

/** From a row's indexed cells and its primary key to a stub, or to a tombstone: see storage/runs/index_keys.ts. */
const INDEX_RULES: MergeRules = {
  livePairs: (_state, head) => head.rows,
  // Dead entries gather under one value, such as a status that rows have left, and each page there must pass them all.
  growthMax: 1.2,
  survivors: dropsTombstones,
};

/** Only upkeep reads it, and passes each dead entry once: see upkeep/expiry_rows.ts. So this bounds only its size. */
const TTL_INDEX_RULES: MergeRules = { ...INDEX_RULES, growthMax: 3 };

export function kindOf(tree: TreeId, { metadata }: TableState): MergeRules {
  if (typeof tree === "string") return TREE_KINDS[tree];
  return metadata.indexes.some(({ id, isForTtl }) => isForTtl && id === tree) ? TTL_INDEX_RULES : INDEX_RULES;
}
