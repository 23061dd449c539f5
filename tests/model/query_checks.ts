// Holds a table's ordered reads and its indexes to the rows that it should have.
import type { Table } from "../../actors/api/types.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { assert } from "../support/assert.ts";
import { type Query, rowOrder } from "./queries.ts";
import type { Row } from "./rules.ts";
import { partitionOf, show } from "./shapes.ts";

export function sorted(rows: readonly unknown[]): string[] {
  return rows.map(show).sort();
}

/** With no `orderBy`, a primary-key table's rows come in the order of `index`, or else by key within each partition. */
export function checkOrder(
  definition: TableDefinition,
  query: Query,
  index: string | null,
  rows: readonly Row[],
): void {
  const orderBy = query.orderBy ?? (index === null ? undefined : definition.indexes![index]);
  const order = rowOrder(definition, { ...query, orderBy });
  const stretches = Map.groupBy(rows, (row) => orderBy ? "" : show(partitionOf(definition, row)));
  for (const stretch of stretches.values()) {
    assert.deepEqual(stretch, stretch.toSorted(order), `${show(query)} is out of order`);
  }
}

/** Reads all of each index that is in use, both ways. Nothing may be writing. Returns how many it read. */
export async function checkIndexes(table: Table, rows: readonly Row[]): Promise<number> {
  const { definition, building } = await table.describe();
  const inUse = Object.entries(definition.indexes ?? {}).filter(([name]) => !building!.includes(name));
  for (const [name, orderBy] of inUse) {
    // With no limit, a scan that would have to sort is refused.
    for (const query of [{ orderBy }, { orderBy, reverse: true }]) {
      const found = (await Array.fromAsync(table.scan(query))).map(show);
      const expected = rows.toSorted(rowOrder(definition, query)).map(show);
      assert.deepEqual(found, expected, `the index ${name} of ${definition.name} is not its rows`);
    }
  }
  return inUse.length;
}
