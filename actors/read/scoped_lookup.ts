// Lookups as users make them: within a row token's scope, if there is one, and perhaps inserting the missing keys.
import { inWholeCall } from "../../storage/errors.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import type { OpenTable } from "../router/router.ts";
import { pickRows } from "../write/sift.ts";
import { write } from "../write/write.ts";
import { type FoundRows, lookup } from "./lookup.ts";

/** A row outside the scope is missing. */
export async function lookupWithin(table: OpenTable, keys: Rows, staleMs: number, scope: RowScope): Promise<FoundRows> {
  const found = await lookup(table, keys, staleMs);
  try {
    const { state } = found;
    const visible = scope.conditionUnder(state);
    const values = found.values.map((value) =>
      value !== undefined && visible.holdsFor(state.codecs.decoder.decode(value)) ? value : undefined
    );
    return { ...found, values };
  } catch (error) {
    found.meter[Symbol.dispose]();
    throw error;
  }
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
