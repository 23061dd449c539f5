// Reads a log table's bucket with its offsets falling: first the log, then the rows that only the lake has.
//
// A token's `row` is the offset of the next row, as it is going forward, but its `position` is one after that row's.
// Neither changes its meaning when entries are repacked or trimmed, and rows that are appended later lie above both.
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { readLogBackward } from "../bucket/swept.ts";
import type { WalEntry } from "../wal/entry.ts";
import { keptRows } from "../wal/gaps.ts";
import { pickedRows, toBatch } from "./columns.ts";
import { batchRowsOf, type LogReading, logToken, readColdRows, sizeOfLog } from "./log_reading.ts";
import { type LogPlan, planLogBackward } from "./pruning.ts";
import type { ReadAhead } from "./read_ahead.ts";
import type { OpenPart, ScannedRows } from "./scan_parts.ts";

/** The scan will probably stop after `likelyRows`, so it reads no further back at first. */
export async function openBackward(log: LogReading, likelyRows: number): Promise<OpenPart> {
  const { part: { buckets: [bucket] }, head, logStart, filter } = log;
  const first = await planLogBackward(bucket, head, { from: logStart.position, to: endOf(log).position }, filter);
  const entriesPerRow = Math.max(1, head.position) / Math.max(1, head.offset);
  // A page may begin at the very start of its first entry.
  const likelyEntries = Math.ceil(likelyRows * entriesPerRow) + 1;
  return {
    ...sizeOfLog(log, first, hasColdRows(log)),
    read: (readAhead) => fallingRows(log, fallingEntries(log, first, likelyEntries), readAhead),
  };
}

/** The scan reads what lies below this position and this offset. */
function endOf({ part: { from, isResumed }, head }: LogReading): { position: number; offset: number } {
  if (!isResumed) return head;
  return { position: Math.min(head.position, from.position), offset: Math.min(head.offset, from.row + 1) };
}

function hasColdRows({ plan, logStart }: LogReading): boolean {
  return Boolean(plan.state.metadata.lake) && logStart.offset > 0;
}

/** Rows `start` up to, but not including, `end` of an entry, the last one first. */
function reversedRows(entry: WalEntry, columns: readonly Column[], start: number, end: number): Batch {
  const cells = columns.map(({ id }) => (entry.columns.cells(id) as Cell[]).slice(start, end).reverse());
  return toBatch(columns, end - start, cells);
}

async function* fallingRows(
  log: LogReading,
  entries: ReturnType<typeof readLogBackward>,
  readAhead: ReadAhead,
): AsyncGenerator<ScannedRows> {
  const { plan: { columns }, logStart } = log;
  const { offset } = endOf(log);
  for await (const [entry, below] of entries) {
    const { firstOffset, endPosition } = entry;
    // A repacked entry may also have rows that are trimmed, that were given out already, or that are past the head.
    const start = Math.max(0, logStart.offset - firstOffset);
    const step = batchRowsOf(entry, columns, readAhead);
    for (let end = Math.min(entry.rowAt(below), offset - firstOffset); end > start; end -= step) {
      const first = Math.max(start, end - step);
      const kept = keptRows(entry, first, end)?.reverse();
      yield {
        decode: () => kept ? pickedRows(entry, columns, kept) : reversedRows(entry, columns, first, end),
        tokenAt: (row) => logToken(log, endPosition, firstOffset + (kept?.[row] ?? end - 1 - row)),
      };
    }
  }
  if (hasColdRows(log)) yield* readColdRows(log, 0, Math.min(offset, logStart.offset), logStart.position);
}

/** The entries that may have matching rows, each with the position below which to take it up. */
async function* fallingEntries(
  { part: { buckets: [bucket] }, head, logStart, filter }: LogReading,
  firstPlan: LogPlan,
  likelyEntries: number,
): ReturnType<typeof readLogBackward> {
  // A repacked entry may reach across a gap, into positions that are wanted later.
  let position = Infinity;
  for (let plan = firstPlan;;) {
    for (const { from, to } of plan.wanted.toReversed()) {
      for await (const found of readLogBackward(bucket, from, Math.min(to, position), likelyEntries)) {
        yield found;
        position = found[0].firstPosition;
      }
    }
    if (plan.start <= logStart.position) return;
    plan = await planLogBackward(bucket, head, { from: logStart.position, to: plan.start }, filter);
  }
}
