// Rows by key. One wave reads the table's `current` record and the buckets' heads, which proves the cache fresh.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { hasCode, invalid, tooLarge } from "../../storage/errors.ts";
import { LOOKUP_KEYS_MAX } from "../../storage/limits.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import type { Bucket } from "../bucket/bucket.ts";
import type { TableState } from "../metadata/table_state.ts";
import { assignByHash, primaryKeys } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import type { Split } from "../router/routes.ts";
import type { Call } from "../tablet/share.ts";
import { LookupMeter, NoRoom } from "./lookup_meter.ts";

export interface FoundRows {
  /** What decodes the values. */
  readonly state: TableState;
  /** The stored row of each key, or undefined. */
  readonly values: (ByteString | undefined)[];
  /** Dispose of it when the values are no longer held. */
  readonly meter: LookupMeter;
}

interface RoutedKeys extends Pick<Call, "rows" | "keys"> {
  readonly split: Split;
}

function plan(table: OpenTable, state: TableState, input: Rows): RoutedKeys {
  if (!state.keyed) throw invalid(`Cannot look up rows of ${table.name}: it is a log table. Scan it with a where.`);
  const rows = bindRows(state.metadata, "key", input);
  const split = table.routes(state).paths().split(rows, allRows(rows.length));
  return { rows, keys: primaryKeys(state.codecs, rows), split };
}

export async function lookup(table: OpenTable, input: Rows): Promise<FoundRows> {
  if (input.length > LOOKUP_KEYS_MAX) {
    throw tooLarge(`Cannot look up ${input.length} keys at once: the limit is ${LOOKUP_KEYS_MAX}. Split them.`);
  }
  for (let reserves = false;; reserves = true) {
    const meter = new LookupMeter(table.context);
    try {
      if (reserves) await meter.reserve(input.length);
      return await readRows(table, input, meter);
    } catch (error) {
      meter[Symbol.dispose]();
      if (!(error instanceof NoRoom)) throw error;
    }
  }
}

async function readRows(table: OpenTable, input: Rows, meter: LookupMeter): Promise<FoundRows> {
  const { actor, context } = table;
  for (let state = actor.cached ?? await actor.state();;) {
    let planned: RoutedKeys;
    try {
      planned = plan(table, state, input);
    } catch (error) {
      if (state.codecs === (state = await actor.refresh()).codecs) throw error;
      continue;
    }
    const { split, keys } = planned;
    if (split.some(([route]) => !route.live)) await table.routes(state).find(split.map(([route]) => route));
    const shares: { bucket: Bucket; rows: readonly number[] }[] = [];
    const wanted = [actor.key];
    for (const [{ live }, partitionRows] of split) {
      if (!live) continue;
      for (const [index, rows] of assignByHash(state.codecs, planned, partitionRows, live.total)) {
        const bucket = live.at(index);
        shares.push({ bucket, rows });
        wanted.push(bucket.wal.headKey);
      }
    }
    const entries = await context.store.getMany(wanted);
    if (entries[0].versionstamp !== state.check.versionstamp) {
      if (!state.hasSameLayoutAs(state = await actor.observe(entries[0]))) continue;
    }
    const values = new Array<ByteString | undefined>(keys.length).fill(undefined);
    const note = meter.startCount();
    const read = async ({ bucket, rows }: typeof shares[0], index: number): Promise<void> => {
      const behind = bucket.level(entries[index + 1]);
      if (behind) await behind;
      const bucketKeys = rows.length === keys.length ? keys : rows.map((row) => keys[row]);
      const found = await bucket.lookup("rows", bucketKeys, (bytes) => note(index, bytes));
      let bytes = 0;
      for (let nth = 0; nth < rows.length; nth++) {
        if (isRow(found[nth])) bytes += (values[rows[nth]] = found[nth])!.length;
      }
      note(index, bytes);
    };
    try {
      await (shares.length === 1 ? read(shares[0], 0) : Promise.all(shares.map(read)));
    } catch (error) {
      // A generation that has been replaced and swept looks damaged.
      if (!hasCode(error, "corrupt") || state.hasSameLayoutAs(state = await actor.refresh())) throw error;
      continue;
    }
    // A tablet may have run ahead of the head, onto rows of a schema that `state` does not have.
    const ahead = shares.some(({ bucket }, at) => bucket.tablet.position > bucket.wal.headIn(entries[at + 1]).position);
    if (ahead && !state.hasSameLayoutAs(state = await actor.refresh())) continue;
    context.counters.rowsRead += keys.length;
    meter.settle();
    return { state, values, meter };
  }
}
