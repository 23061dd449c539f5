// Counts a bulk write's input by partition. Sizes are of the user's values alone.
import { inWholeCall } from "../../storage/errors.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import { fixedBytes } from "../../storage/schema/values.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { checkBulkWritable } from "../layout/checks.ts";
import { partitionName } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { allRows, Paths } from "../router/paths.ts";
import { checkRows } from "../write/check.ts";
import { rowSlices } from "../write/large_call.ts";
import type { PartitionStatistics } from "./plan.ts";

const SLICE_BYTES = 4 << 20;

export class Statistics {
  readonly partitions: PartitionStatistics[] = [];
  readonly #paths: Paths<PartitionStatistics>;

  constructor(private readonly metadata: TableMetadata) {
    this.#paths = new Paths(metadata, metadata.defaultSpec, (id) => {
      const counts = { partition: partitionName(metadata, id).values, rows: 0, bytes: 0 };
      this.partitions.push(counts);
      return counts;
    });
  }

  add(bound: BoundRows): void {
    if (bound.length === 0) return;
    for (const [counts, rows] of this.#paths.split(bound, allRows(bound.length))) {
      counts.rows += rows.length;
      this.metadata.columns.forEach(({ type }, index) => {
        const cells = bound.columns[index];
        const width = fixedBytes(type);
        let bytes = 0;
        for (const row of rows) if (cells[row] !== null) bytes += width || (cells[row] as string).length;
        counts.bytes += bytes;
      });
    }
  }
}

/** Checks the rows as upserts, and counts them. */
export async function statisticsOf(
  state: TableState,
  chunks: AsyncIterable<Rows> | Iterable<Rows>,
): Promise<PartitionStatistics[]> {
  checkBulkWritable(state, "bulk write to");
  const statistics = new Statistics(state.metadata);
  const pacer = new Pacer(state.blobs.store.host);
  let firstRow = 0;
  for await (const rows of chunks) {
    for (const slice of rowSlices(state, rows, SLICE_BYTES)) {
      try {
        statistics.add(checkRows(state, { op: "upsert" }, slice));
      } catch (error) {
        throw inWholeCall(error, (row) => firstRow + row);
      }
      firstRow += slice.length;
    }
    await pacer.pause();
  }
  return statistics.partitions;
}
