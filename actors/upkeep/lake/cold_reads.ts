// Reads the rows that retention has trimmed from a log bucket back out of the lake.
import { hasCode } from "../../../storage/errors.ts";
import { shardName } from "../../../storage/kv/keys.ts";
import { type Contents, endOffset } from "../../../storage/lake/contents.ts";
import { mayMatch, type Metrics } from "../../../storage/lake/metrics.ts";
import type { TableFolder } from "../../../storage/lake/object_store.ts";
import { readRowGroups } from "../../../storage/lake/parquet_file.ts";
import { Batch } from "../../../storage/schema/batch.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { ColdRequest } from "../../read/scan.ts";
import { readRecord } from "./record.ts";
import type { Site } from "./site.ts";

const BATCH_ROWS_MAX = 8192;

export interface ColdRows {
  readonly batch: Batch;
  readonly offsets: ArrayLike<number>;
}

async function* rowsIn(
  site: Site,
  { folder, contents }: { folder: TableFolder; contents: Contents },
  { shard, fromOffset, toOffset, columns, filter }: ColdRequest,
): AsyncGenerator<ColdRows> {
  const wanted = (start: number, end: number, metrics: Metrics): boolean =>
    start < toOffset && end > fromOffset && mayMatch(metrics, filter, columns);
  for (const file of contents.byShard.get(shardName(shard)) ?? []) {
    const { firstOffset } = file.origin;
    if (!wanted(firstOffset, endOffset(file), file.metrics)) continue;
    const wantedGroup = (first: number, length: number, metrics: Metrics): boolean =>
      wanted(firstOffset + first, firstOffset + first + length, metrics);
    for await (const { first, length, cells } of readRowGroups(folder, file, columns, site.pause, wantedGroup)) {
      const base = firstOffset + first;
      const last = Math.min(base + length, toOffset);
      for (let start = Math.max(base, fromOffset); start < last; start += BATCH_ROWS_MAX) {
        const offsets = new Float64Array(Math.min(BATCH_ROWS_MAX, last - start)).map((_, row) => start + row);
        const vectors = columns.map(({ name, type, nullable }, index) => {
          return { name, type, nullable, cells: cells[index].slice(start - base, start - base + offsets.length) };
        });
        yield { batch: new Batch(offsets.length, vectors), offsets };
      }
    }
  }
}

/**
 * Yields rows in offset order. Those that were trimmed while the table had no lake are not among them. Returns whether
 * the lake has the bucket up to `toOffset`, which it may also lack because the partition has been dropped.
 */
export async function* readCold(
  site: Site,
  state: TableState,
  request: ColdRequest,
): AsyncGenerator<ColdRows, boolean> {
  let { fromOffset } = request;
  let { record, check } = await readRecord(state);
  for (let searched = false; record;) {
    try {
      const folder = site.folder(record.folder);
      const contents = searched ? await site.findContents(record) : await site.contents(folder, record.list);
      for await (const rows of rowsIn(site, { folder, contents }, { ...request, fromOffset })) {
        fromOffset = rows.offsets[rows.offsets.length - 1] + 1;
        yield rows;
      }
      const last = contents.byShard.get(shardName(request.shard))?.at(-1);
      return last !== undefined && endOffset(last) >= request.toOffset;
    } catch (error) {
      // A slow scan outlives files that were compacted. The same rows are at the same offsets in their successors.
      if (!hasCode(error, "corrupt")) throw error;
      const { versionstamp } = check;
      ({ record, check } = await readRecord(state));
      if (searched && check.versionstamp === versionstamp) throw error;
      searched = check.versionstamp === versionstamp;
    }
  }
  return false;
}
