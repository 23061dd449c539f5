// Reads a log table's bucket in offset order: first the rows that only the lake has, then the log.
import { readLog } from "../bucket/swept.ts";
import { keptRows } from "../wal/gaps.ts";
import { readEntries, readEntriesSparingly } from "../wal/log_reader.ts";
import { entryRows, pickedRows } from "./columns.ts";
import { batchRowsOf, type LogReading, logToken, readColdRows, sizeOfLog } from "./log_reading.ts";
import { type LogPlan, planLog } from "./pruning.ts";
import type { ReadAhead } from "./read_ahead.ts";
import type { OpenPart, ScannedRows } from "./scan_parts.ts";

export async function openForward(log: LogReading): Promise<OpenPart> {
  const { part: { buckets: [bucket], from }, head, logStart, filter } = log;
  const first = await planLog(bucket, head, Math.max(from.position, logStart.position), filter);
  return { ...sizeOfLog(log, first, hasColdRows(log)), read: (readAhead) => risingRows(log, first, readAhead) };
}

function hasColdRows({ plan, part, logStart }: LogReading): boolean {
  return Boolean(plan.state.metadata.lake) && part.from.row < logStart.offset;
}

async function* risingRows(log: LogReading, firstPlan: LogPlan, readAhead: ReadAhead): AsyncGenerator<ScannedRows> {
  const { plan: { columns }, part: { from }, head, logStart } = log;
  if (hasColdRows(log)) yield* readColdRows(log, from.row, logStart.offset, 0);
  const offset = Math.max(from.row, logStart.offset);
  for await (const [entry, at] of risingEntries(log, firstPlan)) {
    // A repacking since the last entry was read may have joined it to this one.
    const start = Math.max(entry.rowAt(at), offset - entry.firstOffset);
    const end = Math.min(entry.columns.length, head.offset - entry.firstOffset);
    const step = batchRowsOf(entry, columns, readAhead);
    for (let first = start; first < end; first += step) {
      const last = Math.min(end, first + step);
      const kept = keptRows(entry, first, last);
      yield {
        decode: () => kept ? pickedRows(entry, columns, kept) : entryRows(entry, columns, first, last),
        tokenAt: (row) => logToken(log, at, entry.firstOffset + (kept?.[row] ?? first + row)),
      };
    }
  }
}

/** The entries that may have matching rows, each with the position at which to take it up. */
async function* risingEntries(log: LogReading, firstPlan: LogPlan): ReturnType<typeof readEntries> {
  const { part: { buckets: [bucket] }, head, filter } = log;
  // A repacked entry may reach across a gap, into positions that are wanted later.
  let position = 0;
  for (let plan = firstPlan;; plan = await planLog(bucket, head, plan.end, filter)) {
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
