// Changes as the engine hands them around: by column, a stretch of one bucket at a time, in pages of a bounded size.
import type { Sealer } from "../../storage/codec/sealing.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import type { Shard, Stamp } from "../../storage/kv/keys.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { Context } from "../context.ts";
import { partitionCells, type PartitionId, partitionName } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { Op } from "../tablet/changelog.ts";
import type { FeedFilter } from "./filter.ts";

export const CHANGES_DEFAULT = 1000;
/** About how many bytes of rows a page holds at most. */
export const PAGE_BYTES = 4 << 20;
/** What a change takes in memory besides its rows. */
export const CHANGE_BYTES = 200;

/** A null is stored as a bit, and takes a slot as a cell and its column's name as JSON. */
const PAGE_CELLS_MAX = 500_000;
/** A smaller page takes no room, so that live followers do not wait behind readers that catch up. */
const FREE_BYTES = 128 << 10;

export interface PageOptions {
  readonly limit?: number;
  readonly columns?: readonly string[];
  /** In place of `columns`, for a reader that must follow renames. */
  readonly columnIds?: readonly number[];
  /**
   * A user's page waits for room, and its cursor gets a checksum. The table's own readers are few, and their cursors are
   * stored with it, so they cannot meet another copy of it.
   */
  readonly forUser?: boolean;
  /** In place of `columns`. The page has its columns, and still has changes that do not match: `matches.ts` drops those. */
  readonly filter?: FeedFilter;
}

/** The most changes in a page for a user, who asked for `limit`. A limit that is not valid is left to be refused. */
export function pageLimit(limit: number = CHANGES_DEFAULT, columnCount = 1): number {
  return Number.isSafeInteger(limit) ? Math.min(limit, Math.ceil(PAGE_CELLS_MAX / columnCount)) : limit;
}

/** Builds a page of about `bytes` once there is room. It holds that only while it reads KV, not while a user does. */
export async function inPageRoom<T>(context: Context, bytes: number, build: () => Promise<T>): Promise<T> {
  if (bytes <= FREE_BYTES) return build();
  using _reservation = await context.rooms.feedPages.enter(bytes);
  collectIfWorthwhile();
  return await build();
}

export interface FeedPartition extends PartitionId {
  readonly specId: number;
  readonly cells: readonly Cell[];
  readonly values: Record<string, unknown>;
}

/** Where a segment starts in the feed. */
interface SegmentStart {
  /** Of its commit, or of the opening snapshot. */
  readonly stamp: Stamp;
  /** How many of the commit's changes come before it. */
  readonly passed: number;
}

export interface ResetSegment extends SegmentStart {
  readonly kind: "reset";
  readonly partition: FeedPartition;
  readonly id: string;
  readonly time: number;
  /** Set if the partition had expired. Views and the lake keep the rows of one that is `archived`. */
  readonly expiry?: "expired" | "archived";
  /** The generation that ended, if it is of a log that has had a ttl. */
  readonly generation?: string;
}

export interface RowSegment extends Shard, SegmentStart {
  readonly kind: "rows";
  readonly partition: FeedPartition;
  readonly length: number;
  /**
   * Set if changes have been left out: the rows of `before` and `after` that remain. Those two are then still whole, with
   * any further columns that were read, so only `toChanges` may hand them on.
   */
  readonly picked?: readonly number[];
  /** Null in a primary-key table's opening snapshot. */
  readonly firstOffset: number | null;
  /** About what its changes take in the log. Absent in an opening snapshot. */
  readonly storedBytes?: number;
  /** The same, before compression. */
  readonly plainBytes?: number;
  /** Of its feed item. Empty in an opening snapshot. */
  readonly tag: string;
  /** In an opening snapshot: its name, and how many of the bucket's rows came before these. */
  readonly snapshot?: { readonly name: string; readonly row: number };
  /** Of their commit, or of the opening snapshot. */
  readonly time: number;
  /** Null if they are all inserts. An expiry is a `delete` here. */
  readonly ops: readonly number[] | null;
  /** Set if any is an expiry: the op that the log has for each row of `before`. */
  readonly storedOps?: readonly number[];
  /** Null if no change has a row before it. Otherwise, like `after`, it has nulls where a change has none. */
  readonly before: Batch | null;
  readonly after: Batch;
}

export type Segment = ResetSegment | RowSegment;

/** Several readers may be given the same page, so none may change any part of it. */
export interface FeedPage {
  /** What it was read under. */
  readonly state: TableState;
  readonly segments: readonly Segment[];
  readonly columns: readonly Column[];
  readonly cursor: string;
  readonly caughtUp: boolean;
  /** Set for a row token, to which ids and offsets would tell of other rows. */
  readonly sealer?: Sealer;
}

/** Where the segment's `nth` change lies in its batches, which is also its distance from the segment's start. */
export function batchRow({ picked }: RowSegment, nth: number): number {
  return picked ? picked[nth] : nth;
}

export function opAt({ ops }: RowSegment, nth: number): number {
  return ops?.[nth] ?? Op.insert;
}

export function hasBefore(op: number): boolean {
  return op === Op.update || op === Op.delete;
}

export function hasAfter(op: number): boolean {
  return op !== Op.delete;
}

/** About how many bytes a row takes. */
export function rowBytes({ vectors }: Batch, row: number): number {
  return vectors.reduce((sum, { cells }) => sum + (typeof cells[row] === "string" ? cells[row].length : 8), 0);
}

export function changesIn({ segments }: Pick<FeedPage, "segments">): number {
  return segments.reduce((sum, segment) => sum + (segment.kind === "reset" ? 1 : segment.length), 0);
}

export function feedPartition(metadata: TableMetadata, id: PartitionId): FeedPartition {
  const { specId, values } = partitionName(metadata, id);
  return {
    key: id.key,
    label: id.label,
    specId,
    values,
    cells: partitionCells(metadata.specEverById(specId)!, id.key),
  };
}

/** Differs between two pages if their table has been replaced, or its columns, its ttl or the indexes in use have changed. */
export function schemaNameOf({ state: { current, metadata } }: Pick<FeedPage, "state">): string {
  const inUse = metadata.indexes.filter(({ building }) => !building).length;
  const ttl = metadata.ttl ? `.${metadata.ttl.column}.${metadata.ttl.afterMs}` : "";
  // A log's feed does not tell of rows that are erased.
  const wipes = !metadata.keyed && metadata.data.erasures ? `-${metadata.data.erasures.wipes}` : "";
  return `${current.id}.${metadata.schema.id}.${metadata.indexVersion}.${inUse}${ttl}${wipes}`;
}
