// What reading a log table's bucket takes in either direction: its size, its batches, its tokens and its cold rows.
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Filter } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { WalEntry } from "../wal/entry.ts";
import type { Head } from "../wal/head.ts";
import type { LogStart } from "../wal/manifest.ts";
import type { LogPlan } from "./pruning.ts";
import type { ReadAhead } from "./read_ahead.ts";
import type { ScannedRows, ScanPart, ScanPlan } from "./scan_parts.ts";

/** What an entry takes in memory besides its bytes, and more for each of its columns. */
const ENTRY_MEMORY_BYTES = 600;
const COLUMN_MEMORY_BYTES = 150;

export interface ColdRequest {
  readonly partition: PartitionId;
  readonly shard: Shard;
  readonly fromOffset: number;
  readonly toOffset: number;
  readonly columns: readonly Column[];
  readonly filter: Filter;
  /** The offsets fall, within each batch too. */
  readonly reverse?: boolean;
  /** The lake keeps a dropped partition for this reader, so rows that it lacks were never there. */
  readonly heldFor?: "dependent";
}

export type ColdRows = { readonly batch: Batch; readonly offsets: ArrayLike<number> };

/** Gives a log bucket's trimmed rows, in offset order or its reverse. */
export type ColdReader = (request: ColdRequest) => AsyncIterable<ColdRows>;

/** One bucket of a scan, as of one head. */
export interface LogReading {
  readonly plan: ScanPlan;
  readonly part: ScanPart;
  readonly head: Head;
  readonly logStart: LogStart;
  /** The scan's filter, if zones can tell anything by it. */
  readonly filter: Filter | undefined;
  readonly cold: ColdReader;
}

/** The size of the kept log, less what its first plan passes over. */
export function sizeOfLog(
  { plan, head, logStart }: LogReading,
  { skipped }: LogPlan,
  hasColdRows: boolean,
): { bytes: number; rows: number } {
  const entryBytes = ENTRY_MEMORY_BYTES + COLUMN_MEMORY_BYTES * plan.state.metadata.columns.length;
  const entries = head.position - logStart.position - skipped.positions;
  const bytes = head.bytes - logStart.bytes - skipped.bytes + entries * entryBytes;
  const rows = head.offset - logStart.offset - skipped.rows;
  // Nothing here says how large the lake's rows are.
  return { bytes: hasColdRows ? Infinity : Math.max(0, bytes), rows: Math.max(0, rows) };
}

/** How many of an entry's rows make a batch. */
export function batchRowsOf(entry: WalEntry, columns: readonly Column[], readAhead: ReadAhead): number {
  const rowBytes = slotBytes(1, columns.length) + entry.columns.plainBytes / entry.columns.length;
  return Math.max(1, Math.floor(readAhead.batchBytes / rowBytes));
}

export function logToken({ part }: LogReading, position: number, row: number): ReturnType<ScannedRows["tokenAt"]> {
  const { buckets: [{ shard }], from } = part;
  return { generation: shard.generation, place: { ...from, position, row } };
}

/** The lake's rows from `fromOffset` up to, but not including, `toOffset`. Their tokens all have `position`. */
export async function* readColdRows(
  log: LogReading,
  fromOffset: number,
  toOffset: number,
  position: number,
): AsyncGenerator<ScannedRows> {
  const { plan: { columns, filter, reverse }, part: { buckets: [{ partition, shard }] }, cold } = log;
  for await (const { batch, offsets } of cold({ partition, shard, fromOffset, toOffset, columns, filter, reverse })) {
    yield { decode: () => batch, tokenAt: (row) => logToken(log, position, offsets[row]) };
  }
}
