// Reads the rows that retention has trimmed from a log bucket back out of the lake.
import { shardName } from "../../storage/kv/keys.ts";
import { endOffset } from "../../storage/lake/contents.ts";
import { boundsOf, mayMatch, type Metrics } from "../../storage/lake/metrics.ts";
import type { LogOrigin } from "../../storage/lake/names.ts";
import { MissingFromLake } from "../../storage/lake/object_store.ts";
import { OFFSET } from "../../storage/lake/row_tags.ts";
import type { TableState } from "../metadata/table_state.ts";
import { toBatch } from "../read/columns.ts";
import type { ColdRequest, ColdRows } from "../read/scan.ts";
import { Archive } from "./archive.ts";
import { readRecord } from "./record.ts";
import type { Site } from "./site.ts";
import type { TaggedRows } from "./tagged_rows.ts";

const BATCH_ROWS_MAX = 8192;
const BATCH_CELLS_MAX = 1 << 18;

/** How many of the rising `offsets` are below `offset`. */
function countBelow(offsets: readonly number[], offset: number): number {
  const index = offsets.findIndex((other) => other >= offset);
  return index < 0 ? offsets.length : index;
}

/** Those of the rows that the request asks for, in batches. */
function* batchesOf({ cells, tags }: TaggedRows<number>, request: ColdRequest): Generator<ColdRows> {
  const { fromOffset, toOffset, columns, reverse } = request;
  const batchRows = Math.min(BATCH_ROWS_MAX, Math.ceil(BATCH_CELLS_MAX / columns.length));
  const from = countBelow(tags, fromOffset);
  const to = countBelow(tags, toOffset);
  for (let left = to - from; left > 0; left -= batchRows) {
    const count = Math.min(batchRows, left);
    const start = reverse ? from + left - count : to - left;
    const offsets = tags.slice(start, start + count);
    const sliced = cells.map((column) => column.slice(start, start + count));
    if (reverse) {
      offsets.reverse();
      for (const column of sliced) column.reverse();
    }
    yield { batch: toBatch(columns, count, sliced), offsets };
  }
}

/** The lowest and the highest offset in a row group. */
function offsetsOfGroup(
  { firstOffset, endOffset }: LogOrigin,
  first: number,
  length: number,
  metrics: Metrics,
): number[] {
  if (endOffset !== undefined) return boundsOf(metrics, OFFSET) as number[];
  return [firstOffset + first, firstOffset + first + length - 1];
}

async function* rowsIn(archive: Archive, request: ColdRequest): AsyncGenerator<ColdRows> {
  const { shard, fromOffset, toOffset, columns, filter, reverse } = request;
  archive.checkHas(shardName(shard), fromOffset, toOffset);
  const files = archive.filesOf(shardName(shard), fromOffset, toOffset);
  for (const file of reverse ? files.toReversed() : files) {
    // The metrics of a later file may be of other columns under the same ids.
    const mayHold = (metrics: Metrics): boolean => archive.isLater(file) || mayMatch(metrics, filter, columns);
    if (!mayHold(file.metrics)) continue;
    const wanted = (first: number, length: number, metrics: Metrics): boolean => {
      const [lowest, highest] = offsetsOfGroup(file.origin, first, length, metrics);
      return lowest < toOffset && highest >= fromOffset && mayHold(metrics);
    };
    for await (const rows of archive.read(file, columns, wanted, reverse)) {
      yield* batchesOf(rows as TaggedRows<number>, request);
    }
  }
}

/**
 * Yields rows in offset order, or its reverse. It leaves out those erased, or trimmed while the table had no lake.
 * Returns whether the lake has the bucket up to `toOffset`, which it may also lack because the partition was dropped,
 * or its last rows erased.
 */
export async function* readCold(
  site: Site,
  state: TableState,
  request: ColdRequest,
): AsyncGenerator<ColdRows, boolean> {
  let { fromOffset, toOffset } = request;
  let { record, check } = await readRecord(state);
  /** Why the record's own snapshot could not be read. */
  let loss: unknown;
  while (record) {
    try {
      const archive = await (loss ? Archive.newest(site, state, record) : Archive.of(site, record, { cached: true }));
      if (!archive) throw loss;
      for await (const rows of rowsIn(archive, { ...request, fromOffset, toOffset })) {
        const reached = rows.offsets[rows.offsets.length - 1];
        if (request.reverse) toOffset = reached;
        else fromOffset = reached + 1;
        yield rows;
      }
      const last = archive.filesOf(shardName(request.shard), 0, request.toOffset).at(-1);
      return last !== undefined && endOffset(last) >= request.toOffset;
    } catch (error) {
      // A slow scan outlives files that were compacted. The same rows are at the same offsets in their successors.
      if (!(error instanceof MissingFromLake)) throw error;
      const { versionstamp } = check;
      ({ record, check } = await readRecord(state));
      const hasMoved = check.versionstamp !== versionstamp;
      if (loss && !hasMoved) throw error;
      loss = hasMoved ? undefined : error;
    }
  }
  return false;
}
