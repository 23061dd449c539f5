// Rows by key. One wave reads the table's `current` record and the heads of the keys' buckets. The record proves that the
// keys were routed rightly, and each bucket catches up to its head before it answers. So with a warm cache, that wave is
// all that a lookup costs.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { invalid, tooLarge } from "../../storage/errors.ts";
import { LOOKUP_KEYS_MAX } from "../../storage/limits.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import { STALE_STATE, withTableState } from "../metadata/staleness.ts";
import type { TableState } from "../metadata/table_state.ts";
import { assignByHash, primaryKeys } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { LookupMeter, NoRoom } from "./lookup_meter.ts";

export interface FoundRows {
  /** What decodes the values. */
  readonly state: TableState;
  /** The stored row of each key, or undefined. */
  readonly values: (ByteString | undefined)[];
  /** Dispose of it when the values are no longer held. */
  readonly meter: LookupMeter;
}

export async function lookup(table: OpenTable, input: Rows): Promise<FoundRows> {
  if (input.length > LOOKUP_KEYS_MAX) {
    throw tooLarge(`Cannot look up ${input.length} keys at once: the limit is ${LOOKUP_KEYS_MAX}. Split them.`);
  }
  for (let reserves = false;; reserves = true) {
    const meter = new LookupMeter(table.context);
    try {
      if (reserves) await meter.reserve(input.length);
      return await withTableState(table.actor, (state) => readRows(table, state, input, meter));
    } catch (error) {
      meter[Symbol.dispose]();
      if (!(error instanceof NoRoom)) throw error;
    }
  }
}

/** The keys that go to one bucket, by their indexes. */
interface BucketKeys {
  readonly bucket: BucketRef;
  readonly rows: readonly number[];
}

async function readRows(
  table: OpenTable,
  state: TableState,
  input: Rows,
  meter: LookupMeter,
): Promise<FoundRows | typeof STALE_STATE> {
  const { actor, context } = table;
  if (!state.keyed) throw invalid(`Cannot look up rows of ${table.name}: it is a log table. Scan it with a where.`);
  const bound = bindRows(state.metadata, "key", input);
  const keys = primaryKeys(state.codecs, bound);

  const routes = table.routes(state);
  const split = routes.paths().split(bound, allRows(bound.length));
  if (split.some(([route]) => !route.live)) await routes.find(split.map(([route]) => route));
  const wanted: BucketKeys[] = [];
  for (const [{ live }, partitionRows] of split) {
    if (!live) continue;
    for (const [index, rows] of assignByHash(state.codecs, { rows: bound, keys }, partitionRows, live.total)) {
      wanted.push({ bucket: live.at(index), rows });
    }
  }

  const [current, ...heads] = await context.store.getMany([actor.key, ...wanted.map(({ bucket }) => bucket.headKey)]);
  if (current.versionstamp !== state.check.versionstamp && !state.hasSameLayoutAs(await actor.observe(current))) {
    return STALE_STATE;
  }

  const values = new Array<ByteString | undefined>(keys.length).fill(undefined);
  const noteBytes = meter.startCount();
  let isAhead = false;
  const read = async ({ bucket, rows }: BucketKeys, index: number): Promise<void> => {
    const bucketKeys = rows.length === keys.length ? keys : rows.map((row) => keys[row]);
    const found = await bucket.actor.lookup(heads[index], "rows", bucketKeys, (bytes) => noteBytes(index, bytes));
    let bytes = 0;
    for (let nth = 0; nth < rows.length; nth++) {
      const value = found.values[nth];
      if (!isRow(value)) continue;
      values[rows[nth]] = value;
      bytes += value.length;
    }
    noteBytes(index, bytes);
    isAhead ||= found.isAhead;
  };
  await (wanted.length === 1 ? read(wanted[0], 0) : Promise.all(wanted.map(read)));
  // Rows from past the head may be of a schema that `state` does not have.
  if (isAhead && !state.hasSameLayoutAs(await actor.refresh())) return STALE_STATE;
  context.counters.rowsRead += keys.length;
  meter.settle();
  return { state, values, meter };
}
