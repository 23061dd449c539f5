// Scans: partition by partition, a primary-key table's in key order and a log table's bucket by bucket.
// `scan_parts.ts` lists what to read and `waves.ts` reads it. This filters the rows, and ends a page.
import { expired, invalid } from "../../storage/errors.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import { checkLimit, chooseColumns } from "../../storage/query/projection.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { parseWhere } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import type { ColdReader } from "./log_parts.ts";
import { encodePageToken, parsePageToken } from "./page_token.ts";
import type { ScanPlan } from "./scan_parts.ts";
import { readWaves } from "./waves.ts";

export type { ColdReader, ColdRequest, ColdRows } from "./log_parts.ts";

const SHORT_SCAN_BATCHES = 8;

export interface ScanRequest {
  readonly columns?: readonly string[];
  readonly where?: unknown;
  readonly limit?: number;
  readonly after?: string;
  readonly signal?: AbortSignal;
}

export interface Scan {
  readonly columns: readonly Column[];
  readonly batches: AsyncIterable<Batch>;
  /** The token of the next page, once `batches` has ended. */
  next(): string | null;
}

/** The rows of a batch that pass the filter, or undefined if there is none. */
function matching({ columns, filter }: ScanPlan, batch: Batch): number[] | undefined {
  let rows: number[] | undefined;
  for (const id of filter.columnIds) {
    const { cells } = batch.vectors[columns.findIndex((column) => column.id === id)];
    const test = filter.test(id);
    rows = (rows ?? allRows(batch.length)).filter((row) => test(cells[row]));
  }
  return rows;
}

export async function openScan(table: OpenTable, request: ScanRequest, cold: ColdReader): Promise<Scan> {
  const { limit = Infinity, signal } = request;
  checkLimit(request.limit);
  signal?.throwIfAborted();
  const after = request.after === undefined || request.after === null ? undefined : parsePageToken(request.after);
  const state = await table.actor.refresh();
  if (after && after.table !== state.current.id) {
    throw expired(`that page is not of the present table ${table.name}`, "Start the scan again.");
  }
  if (after && after.place.bucket >= 4096) throw invalid("Cannot scan: pass the `next` of an earlier page as after.");
  const { metadata } = state;
  const columns = chooseColumns(metadata, request.columns);
  const filter = parseWhere(request.where, metadata.columns);
  const filtered = filter.columnIds.map((id) => metadata.columns[metadata.indexOfId(id)]);
  const plan: ScanPlan = { table, state, columns: [...new Set([...columns, ...filtered])], filter };
  let next: string | null = null;
  async function* batches(): AsyncGenerator<Batch> {
    const progress = { matched: 0, left: limit };
    let decoded = 0;
    for await (const scanned of readWaves(plan, after, cold, progress)) {
      signal?.throwIfAborted();
      if (++decoded > SHORT_SCAN_BATCHES) collectIfWorthwhile();
      const batch = scanned.decode();
      const { length, vectors } = batch;
      const rows = matching(plan, batch);
      const count = rows?.length ?? length;
      const taken = Math.min(count, progress.left);
      const shown = vectors.length === columns.length ? batch : new Batch(length, vectors.slice(0, columns.length));
      table.context.counters.rowsRead += taken;
      if (taken > 0) yield rows && taken < length ? shown.pick(rows.slice(0, taken)) : shown.slice(0, taken);
      progress.matched += taken;
      progress.left -= taken;
      if (taken === count) continue;
      next = encodePageToken({ table: state.current.id, ...scanned.tokenAt(rows?.[taken] ?? taken) });
      return;
    }
  }
  return { columns, batches: batches(), next: () => next };
}
