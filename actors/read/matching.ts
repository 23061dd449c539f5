// Tests the rows of a batch against a scan's filter, a column at a time.
import type { Batch } from "../../storage/schema/batch.ts";
import { allRows } from "../router/paths.ts";
import type { ScanPlan } from "./scan_parts.ts";

/** The batch has the plan's columns. */
export function matchingRows({ columns, filter }: ScanPlan, batch: Batch): number[] {
  let rows = allRows(batch.length);
  for (const id of filter.columnIds) {
    const { cells } = batch.vectors[columns.findIndex((column) => column.id === id)];
    const test = filter.test(id);
    rows = rows.filter((row) => test(cells[row]));
  }
  return rows;
}
