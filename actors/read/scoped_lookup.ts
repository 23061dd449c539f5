// Lookups as users make them: within a row token's scope, if there is one, and perhaps inserting the missing keys.
import { inWholeCall, tooLarge } from "../../storage/errors.ts";
import { LOOKUP_KEYS_MAX } from "../../storage/limits.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import { STALE_STATE, withTableState } from "../metadata/staleness.ts";
import type { OpenTable } from "../router/router.ts";
import { pickRows } from "../write/sift.ts";
import { write } from "../write/write.ts";
import { bindKeys, type FoundRows, lookup } from "./lookup.ts";

/**
 * A row outside the scope is missing. A key outside it is not even looked up, since its row would count toward the
 * lookup's limit in bytes, and so show that it is there.
 */
export async function lookupWithin(table: OpenTable, keys: Rows, staleMs: number, scope: RowScope): Promise<FoundRows> {
  if (keys.length > LOOKUP_KEYS_MAX) {
    throw tooLarge(`Cannot look up ${keys.length} keys at once: the limit is ${LOOKUP_KEYS_MAX}. Split them.`);
  }
  return await withTableState(table.actor, async (state) => {
    const visible = scope.conditionUnder(state);
    const possible = scope.possibleKeys(state, bindKeys(state, keys).rows);
    const found = await lookup(table, pickRows(keys, possible), staleMs);
    using held = new DisposableStack();
    held.use(found.meter);
    if (found.state.codecs !== state.codecs || found.state.keys.space !== state.keys.space) return STALE_STATE;

    const values: FoundRows["values"] = new Array(keys.length).fill(undefined);
    found.values.forEach((value, nth) => {
      if (value !== undefined && visible.holdsFor(state.codecs.decoder.decode(value))) values[possible[nth]] = value;
    });
    held.move();
    return { state: found.state, meter: found.meter, values };
  });
}

export async function lookupOrInsert(
  table: OpenTable,
  keys: Rows,
  staleMs: number,
  scope: RowScope | undefined,
): Promise<FoundRows> {
  const look = (staleMs: number): Promise<FoundRows> =>
    scope ? lookupWithin(table, keys, staleMs, scope) : lookup(table, keys, staleMs);
  const found = await look(staleMs);
  const missing = found.values.flatMap((value, index) => value === undefined ? [index] : []);
  if (missing.length === 0) return found;
  found.meter[Symbol.dispose]();
  // A key that exists need not be a whole row, so only the missing ones are checked as rows.
  await write(table, pickRows(keys, missing), { op: "insert", scope }).catch((error) => {
    throw inWholeCall(error, (row) => missing[row]);
  });
  return look(0);
}
