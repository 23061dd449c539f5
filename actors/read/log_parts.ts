// Opens and reads the buckets of a log table, each in offset order: first the rows that only the lake has, then the log.
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import type { Shard } from "../../storage/kv/keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Filter } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import { readLog } from "../bucket/swept.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import type { Head } from "../wal/head.ts";
import { readEntries, readEntriesSparingly } from "../wal/log_reader.ts";
import { EMPTY_MANIFEST, type LogStart } from "../wal/manifest.ts";
import { entryRows } from "./columns.ts";
import { endOfLog, headsAndBoundsAt } from "./long_read.ts";
import { canPrune, type LogPlan, planLog } from "./pruning.ts";
import { type ReadAhead, untilFailure } from "./read_ahead.ts";
import type { OpenPart, ScannedRows, ScanPart, ScanPlan } from "./scan_parts.ts";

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
  /** The lake keeps a dropped partition for this reader, so rows that it lacks were never there. */
  readonly heldFor?: "rollup";
}

export type ColdRows = { readonly batch: Batch; readonly offsets: ArrayLike<number> };

/** Gives a log bucket's trimmed rows, in offset order. */
export type ColdReader = (request: ColdRequest) => AsyncIterable<ColdRows>;

/** Opens the first of `parts`, and the others up to one that fails. */
export async function openLogParts(plan: ScanPlan, parts: readonly ScanPart[], cold: ColdReader): Promise<OpenPart[]> {
  const { table, state } = plan;
  const buckets = parts.map((part) => part.buckets[0]);
  const { heads, bounds } = await headsAndBoundsAt(table, state, state.current.layout, buckets);
  // Retention moves the start of the feed before that of any log.
  const mayBeTrimmed = bounds.trimmed !== "";
  return await untilFailure(parts.map((part, index) => openLog(plan, part, heads[index], mayBeTrimmed, cold)));
}

async function openLog(
  plan: ScanPlan,
  part: ScanPart,
  headEntry: KvEntry,
  mayBeTrimmed: boolean,
  cold: ColdReader,
): Promise<OpenPart> {
  const { buckets: [bucket], from } = part;
  const { logStart } = mayBeTrimmed ? await bucket.actor.manifest() : EMPTY_MANIFEST;
  const head = await endOfLog(bucket, headEntry);
  const filter = canPrune(plan.filter, plan.state.metadata.columns) ? plan.filter : undefined;
  const first = await planLog(bucket, head, Math.max(from.position, logStart.position), filter);
  return new OpenLog(plan, part, { head, logStart, filter, first }, cold);
}

interface LogReading {
  readonly head: Head;
  readonly logStart: LogStart;
  /** The scan's filter, if zones can tell anything by it. */
  readonly filter: Filter | undefined;
  readonly first: LogPlan;
}

class OpenLog implements OpenPart {
  readonly bytes: number;
  readonly rows: number;
  readonly #hasColdRows: boolean;

  constructor(
    private readonly plan: ScanPlan,
    private readonly part: ScanPart,
    private readonly log: LogReading,
    private readonly cold: ColdReader,
  ) {
    const { metadata } = plan.state;
    const { head, logStart, first: { skipped } } = log;
    this.#hasColdRows = Boolean(metadata.lake) && part.from.row < logStart.offset;
    const entryBytes = ENTRY_MEMORY_BYTES + COLUMN_MEMORY_BYTES * metadata.columns.length;
    const entries = head.position - logStart.position - skipped.positions;
    const bytes = head.bytes - logStart.bytes - skipped.bytes + entries * entryBytes;
    // Nothing here says how large the lake's rows are.
    this.bytes = this.#hasColdRows ? Infinity : Math.max(0, bytes);
    this.rows = Math.max(0, head.offset - logStart.offset - skipped.rows);
  }

  async *read(readAhead: ReadAhead): AsyncGenerator<ScannedRows> {
    const { plan: { columns, filter }, part: { buckets: [{ partition, shard }], from }, log: { logStart } } = this;
    if (this.#hasColdRows) {
      const request = { partition, shard, fromOffset: from.row, toOffset: logStart.offset, columns, filter };
      for await (const { batch, offsets } of this.cold(request)) {
        yield { decode: () => batch, tokenAt: (row) => this.#token(0, offsets[row]) };
      }
    }
    const { head } = this.log;
    const offset = Math.max(from.row, logStart.offset);
    for await (const [entry, at] of this.#entries()) {
      // A repacking since the last entry was read may have joined it to this one.
      const start = Math.max(entry.rowAt(at), offset - entry.firstOffset);
      const end = Math.min(entry.columns.length, head.offset - entry.firstOffset);
      const rowBytes = slotBytes(1, columns.length) + entry.columns.plainBytes / entry.columns.length;
      const step = Math.max(1, Math.floor(readAhead.batchBytes / rowBytes));
      for (let first = start; first < end; first += step) {
        yield {
          decode: () => entryRows(entry, columns, first, Math.min(end, first + step)),
          tokenAt: (row) => this.#token(at, entry.firstOffset + first + row),
        };
      }
    }
  }

  /** The entries that may have matching rows, each with the position at which to take it up. */
  async *#entries(): ReturnType<typeof readEntries> {
    const { part: { buckets: [bucket] }, log: { head, filter, first } } = this;
    // A repacked entry may reach across a gap, into positions that are wanted later.
    let position = 0;
    for (let plan = first;; plan = await planLog(bucket, head, plan.end, filter)) {
      for (const { from, to } of plan.wanted) {
        const read = to < head.position ? readEntriesSparingly : readEntries;
        for await (const found of readLog(bucket, Math.max(from, position), to, read)) {
          yield found;
          position = found[0].endPosition;
        }
      }
      if (plan.end >= head.position) return;
    }
  }

  #token(position: number, row: number): ReturnType<ScannedRows["tokenAt"]> {
    const { buckets: [{ shard }], from } = this.part;
    return { generation: shard.generation, place: { ...from, position, row } };
  }
}
