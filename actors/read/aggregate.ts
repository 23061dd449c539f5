// Counts the rows of a scan by the values of some columns.
import { invalid } from "../../storage/errors.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { toRows } from "../../storage/schema/rows.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import type { OpenTable } from "../router/router.ts";
import type { Scan, ScanRequest } from "./scan.ts";

/** Nothing has checked it. */
export interface AggregateRequest {
  readonly where?: unknown;
  readonly groupBy?: unknown;
  readonly select?: unknown;
  readonly signal?: AbortSignal;
}

export interface AggregateResult {
  readonly columns: readonly Pick<Column, "name" | "type">[];
  readonly batches: Batch[];
}

export async function aggregate(
  _table: OpenTable,
  { where, groupBy, select, signal }: AggregateRequest,
  { openScan, closing }: { openScan(request: ScanRequest): Promise<Scan>; closing: AbortSignal },
): Promise<AggregateResult> {
  const counts = Object.entries(select ?? {});
  if (!Array.isArray(groupBy) || counts.some(([, text]) => text !== "count()")) {
    throw invalid("Cannot aggregate: list columns in groupBy, and select count().");
  }
  const scan = await openScan({ columns: groupBy, where, signal });
  const groups = new Map<string, { cells: Cell[]; count: number }>();
  for await (const batch of scan.batches) {
    closing.throwIfAborted();
    for (let row = 0; row < batch.length; row++) {
      const cells = batch.vectors.map((vector) => vector.cells[row]);
      const key = JSON.stringify(cells.map((cell) => cell === null ? null : String(cell)));
      groups.set(key, { cells, count: (groups.get(key)?.count ?? 0) + 1 });
    }
  }
  const found = [...groups.values()];
  const type = { kind: "int64" } as const;
  const columns = [
    ...scan.columns.map((column, index) => ({ ...column, cells: found.map(({ cells }) => cells[index]) })),
    ...counts.map(([name]) => ({ name, type, nullable: false, cells: found.map(({ count }) => count) })),
  ];
  return { columns, batches: [new Batch(found.length, columns)] };
}

export function resultRows(result: AggregateResult): Record<string, unknown>[] {
  return result.batches.flatMap(toRows);
}
