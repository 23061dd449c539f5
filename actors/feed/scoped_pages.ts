// Makes a page of matching changes fit for a row token, by taking out what would tell of other rows.
//
// A reset names a partition, whose values may be those of other rows alone. So the token gets it only if the partition
// had a row in its scope. That is read from the buckets that the reset retired, once for all tokens, for as long as they
// are kept.
import { isRow } from "../../storage/codec/rows.ts";
import { EVERY_KEY } from "../../storage/codec/sort_keys.ts";
import { expired, hasCode } from "../../storage/errors.ts";
import { filterPairs } from "../../storage/runs/merge.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Filter } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { readLog, readPairs } from "../bucket/swept.ts";
import { readBounds } from "../metadata/bounds.ts";
import { retiredGenerations, shardsOf } from "../metadata/generation.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import type { TableState } from "../metadata/table_state.ts";
import { decodeRows, entryRows, pickedRows } from "../read/columns.ts";
import { endOfLog, headsAt, recheck } from "../read/long_read.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { keptRows } from "../wal/gaps.ts";
import type { FeedPage, ResetSegment, Segment } from "./page.ts";

const CHUNKS_AHEAD = 16;
/** Past this many different values of the scope's columns, they are not kept, and each scope looks for its own. */
const SHARED_VALUES_MAX = 50_000;
const VALUES_BYTES = 200;

/** The different cells that a partition's rows had in some columns. */
type PartitionValues = readonly (readonly Cell[])[] | "too many" | "swept";

/** The rows that a reset took away, in `columns`. It is `cursor_expired` once they have been swept. */
async function* rowsTakenBy(
  table: OpenTable,
  state: TableState,
  { partition, time }: ResetSegment,
  columns: readonly Column[],
): AsyncGenerator<Batch> {
  const retired = (await retiredGenerations(state.blobs, partition.key)).filter((one) => one.time === time);
  if (retired.length === 0) throw expired("the partition's rows have been swept");
  for (const generation of retired) {
    const layout = generation.until - 1;
    for (const shard of shardsOf(generation)) {
      yield* rowsOf(table, state, table.bucket(state, partition, shard), layout, columns);
    }
    await headsAt(table, state, layout, []);
  }
}

async function* rowsOf(
  table: OpenTable,
  state: TableState,
  bucket: BucketRef,
  layout: number,
  columns: readonly Column[],
): AsyncGenerator<Batch> {
  const [head] = await headsAt(table, state, layout, [bucket]);
  if (state.keyed) {
    const { rows } = await bucket.actor.view(head, [EVERY_KEY]);
    const decoder = (await recheck(table, state)).state.codecs.decoderOf(columns);
    const pairs = filterPairs(readPairs(bucket, rows, CHUNKS_AHEAD), isRow);
    for await (const { values } of pairs) yield decodeRows(decoder, values);
    return;
  }
  const { position } = await endOfLog(bucket, head);
  const { logStart } = await bucket.actor.manifest();
  for await (const [entry] of readLog(bucket, logStart.position, position)) {
    const { length } = entry.columns;
    const kept = keptRows(entry, 0, length);
    yield kept ? pickedRows(entry, columns, kept) : entryRows(entry, columns, 0, length);
  }
}

async function* cellsOf(batches: AsyncIterable<Batch>): AsyncGenerator<Cell[][]> {
  for await (const { length, vectors } of batches) {
    yield Array.from({ length }, (_, row) => vectors.map(({ cells }) => cells[row]));
  }
}

async function distinctValues(rows: AsyncIterable<Cell[][]>): Promise<PartitionValues> {
  const distinct = new Map<unknown, readonly Cell[]>();
  for await (const some of rows) {
    for (const cells of some) {
      const name = cells.length === 1 ? cells[0] : JSON.stringify(cells.map((cell) => cell === null ? 0 : `${cell}`));
      distinct.set(name, cells);
    }
    if (distinct.size > SHARED_VALUES_MAX) return "too many";
  }
  return [...distinct.values()];
}

function unlessSwept<T>(reading: Promise<T>): Promise<T | "swept"> {
  return reading.catch((error) => hasCode(error, "cursor_expired") ? "swept" : Promise.reject(error));
}

/** Whether the partition had a row that matches, if that can still be told. */
async function hadMatch(
  table: OpenTable,
  state: TableState,
  reset: ResetSegment,
  filter: Filter,
): Promise<boolean | "swept"> {
  const { cache } = table.context;
  const { metadata, keys } = state;
  const columns = filter.columnIds.map((id) => metadata.columns[metadata.indexOfId(id)]);
  const tests = filter.columnIds.map((id) => filter.test(id));
  const matches = (cells: readonly Cell[]): boolean => tests.every((test, nth) => test(cells[nth]));
  const rows = (): AsyncGenerator<Cell[][]> => cellsOf(rowsTakenBy(table, state, reset, columns));

  const name = `${keys.space} reset ${reset.id} ${filter.columnIds}`;
  let reading = cache.use(cache.named<Promise<PartitionValues>>(name));
  if (!reading) {
    const started = reading = unlessSwept(distinctValues(rows()));
    cache.hold(started, VALUES_BYTES, name);
    started.then((values) => cache.hold(started, VALUES_BYTES * values.length, name))
      .catch(() => cache.release(cache.named(name)));
  }
  const values = await reading;
  if (values !== "too many") return values === "swept" ? values : values.some(matches);
  const search = async (): Promise<boolean> => {
    for await (const some of rows()) if (some.some(matches)) return true;
    return false;
  };
  return await unlessSwept(search());
}

async function isShown(table: OpenTable, state: TableState, reset: ResetSegment, scope: RowScope): Promise<boolean> {
  const filter = scope.filterUnder(state);
  const { fields } = state.metadata.specEverById(reset.partition.specId)!;
  // The partition may match, so if the scope allows one value for each field, it names nothing that the token lacks.
  const open = fields.filter(({ sourceId }) => filter.range(sourceId)?.values?.length !== 1);
  if (open.length === 0) return true;
  // Where it cannot be told, a day or a bucket's number gives away less than a reset that is missed would cost.
  const namesNoValue = open.every(({ transform }) => transform.kind !== "identity" && transform.kind !== "truncate");
  if (namesNoValue && !state.keyed && (await readBounds(state)).lost !== "") return true;
  const had = await hadMatch(table, state, reset, filter);
  if (had !== "swept") return had;
  if (namesNoValue) return true;
  // A log has no snapshot to start again from, and its feed no longer has that partition's rows.
  if (!state.keyed) return false;
  throw expired("a partition was dropped or overwritten too long ago to tell whether it had rows of this token's");
}

/** `page` has only changes that match the scope. Its cursor is left as it is. */
export async function withinScope(table: OpenTable, page: FeedPage, scope: RowScope): Promise<FeedPage> {
  const segments: Segment[] = [];
  for (const segment of page.segments) {
    if (segment.kind === "rows" || await isShown(table, page.state, segment, scope)) segments.push(segment);
  }
  return { ...page, segments, sealer: scope.sealer };
}
