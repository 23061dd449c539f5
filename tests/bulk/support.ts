import { range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";

/** It sums, so a row that is lost or applied twice shows. */
export const SALES = {
  name: "sales",
  columns: { shop: "int32", id: "int32", n: "int32" },
  primaryKey: ["shop", "id"],
  partitionBy: ["shop"],
  buckets: "postpone",
  merge: { engine: "aggregate", functions: { n: "sum" } },
};

export function sales(shop: number, count: number, n = 1) {
  return range(count).map((id) => ({ shop, id, n }));
}

export async function planFor(table, rows, request = {}) {
  return table.planBulk({ ...request, statistics: await table.bulkStatistics(rows) });
}

export async function staged(table, plan, rows) {
  const writer = table.bulkWriter(plan);
  await writer.write(rows);
  return writer.prepareCommit();
}

export async function counts(table) {
  return (await table.partitions()).map(({ buckets }) => buckets);
}

export async function conflicts(reason: string, action: () => unknown): Promise<void> {
  assert.equal((await failure("conflict", action)).details.reason, reason);
}
