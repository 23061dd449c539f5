// Takes an erasure's rows out of a log table's entries.
import type { KvEntry } from "../../../storage/kv/store.ts";
import type { Cell } from "../../../storage/schema/types.ts";
import type { Budget } from "../../budget.ts";
import { successor } from "../../feed/as_of.ts";
import { canPrune, planLog, type Positions } from "../../read/pruning.ts";
import { allRows } from "../../router/paths.ts";
import type { BucketRef } from "../../router/residents.ts";
import type { WalEntry } from "../../wal/entry.ts";
import { columnsMarked, erasedBy, isGap, keptRows } from "../../wal/gaps.ts";
import { decodeHead } from "../../wal/head.ts";
import { type NewForm, type Replacement, rewriteEntries, storedEntries } from "./entries.ts";
import type { ErasureJob } from "./job.ts";

/** Where the bucket's log ended at the cut. */
export async function positionAtCut(job: ErasureJob, bucket: BucketRef, head: KvEntry): Promise<number> {
  return Math.min(decodeHead(head.value).position, (await successor(job.cut, bucket.shard))?.position ?? Infinity);
}

function matchingRows({ filter }: ErasureJob, entry: WalEntry, end: number): number[] {
  let rows = keptRows(entry, 0, end) ?? allRows(end);
  for (const id of filter.columnIds) {
    const [cells, test] = [entry.columns.cells(id), filter.test(id)];
    rows = rows.filter((row) => test(cells[row]));
  }
  return rows;
}

function blanked(entry: WalEntry, rows: readonly number[], erasure: number): NewForm {
  const columns = columnsMarked(entry, erasedBy(entry).slice());
  const marks = columns.at(-1)!;
  for (const column of columns) {
    for (const row of rows) (column.cells as Cell[])[row] = column === marks ? erasure : null;
  }
  return { columns, notes: entry.notes };
}

/** How many gaps they make from an offset on. */
function newGaps(replacements: readonly Replacement[], from: number): number {
  let gaps = 0;
  for (const { entry, columns } of replacements) {
    const [before, after] = [erasedBy(entry), columns.at(-1)!.cells];
    for (let row = Math.max(0, from - entry.firstOffset); row < before.length; row++) {
      gaps += Number(!isGap(before[row]) && after[row] !== null);
    }
  }
  return gaps;
}

/** It reads only the zones that may have a match, and writes nothing unless it finds one. */
export async function blankLog(job: ErasureJob, bucket: BucketRef, head: KvEntry, budget: Budget): Promise<void> {
  const cut = await positionAtCut(job, bucket, head);
  const filter = canPrune(job.filter, job.state.metadata.columns) ? job.filter : undefined;
  const rowsOf = (entry: WalEntry): number[] => matchingRows(job, entry, entry.rowAt(cut));
  const firstMatch = async (positions: Positions): Promise<number | undefined> => {
    for await (const { entry } of storedEntries(job, bucket.shard, positions, budget)) {
      if (rowsOf(entry).length > 0) return entry.firstPosition;
    }
  };
  let isFrozen = false;
  const blank = async ({ from: start, to }: Positions): Promise<void> => {
    const from = isFrozen ? start : await firstMatch({ from: start, to });
    if (from === undefined) return;
    if (!isFrozen) await bucket.actor.freezeEntries(head);
    isFrozen = true;
    await rewriteEntries(job, bucket.shard, { from, to }, budget, {
      newForm(entry) {
        const rows = rowsOf(entry);
        return rows.length > 0 ? blanked(entry, rows, job.record.id) : undefined;
      },
      commit: (commit, replacements) =>
        bucket.actor.replaceEntries(head, commit, (from) => newGaps(replacements, from)),
    });
  };
  const { logStart } = await bucket.actor.manifest();
  // A repacked entry may also have trimmed rows, which no zone speaks for any more.
  if (logStart.position > 0) await blank({ from: logStart.position, to: logStart.position + 1 });
  for (let position = logStart.position; position < cut;) {
    const plan = await planLog(bucket, decodeHead(head.value), position, filter);
    for (const { from, to } of plan.wanted) await blank({ from, to: Math.min(cut, to) });
    position = plan.end;
  }
}
