// What the tests of indexes and order share: a plain statement of the order, and reading by pages.
import { Buffer } from "node:buffer";
import { assert } from "../support/assert.ts";
import type { Instance } from "./world.ts";

export const ORDERS = {
  columns: { id: "int32", customer: "string?", total: "int32?" },
  primaryKey: ["id"],
};
export const BY_CUSTOMER = { byCustomer: ["customer", "total"] };
/** A few dozen rows then take several blocks, flushes and steps of a build. */
export const TINY = { blockBytes: 200, flushBytes: 2000 };

function compare(a, b): number {
  if (a === null || b === null) return Number(b === null) - Number(a === null);
  if (typeof a === "string") return Buffer.compare(Buffer.from(a), Buffer.from(b));
  return Number(a > b) - Number(a < b);
}

/** For rows whose key is `id`. */
export function sorted(rows, orderBy) {
  const entries = orderBy.map((entry) => typeof entry === "string" ? [entry, "asc"] : entry);
  entries.push(["id", entries.at(-1)[1]]);
  return rows.toSorted((a, b) =>
    entries.reduce((order, [name, way]) => order || compare(a[name], b[name]) * (way === "desc" ? -1 : 1), 0)
  );
}

export async function paged(table: Instance["table"], options, limit: number) {
  const rows = [];
  let after;
  while (after !== null) {
    const page = await table.page({ ...options, limit, after });
    assert(page.rows.length > 0 || after === undefined, "a next page was empty");
    rows.push(...page.rows);
    after = page.next;
  }
  return rows;
}

/** Reads every index whole, and compares it with a plain scan. Returns how many rows there are. */
export async function checkIndexes({ table }: Instance): Promise<number> {
  const { definition, building } = await table.describe();
  assert.deepEqual(building, []);
  const rows = await Array.fromAsync(table.scan());
  for (const [index, orderBy] of Object.entries(definition.indexes!)) {
    assert.deepEqual(await table.explain({ orderBy }), { index, sorts: false });
    assert.deepEqual(await Array.fromAsync(table.scan({ orderBy })), sorted(rows, orderBy));
  }
  return rows.length;
}

export function someOrders(count: number, first = 0, shift = 0) {
  return Array.from({ length: count }, (_, nth) => {
    const id = first + nth;
    return {
      id,
      customer: (id + shift) % 11 === 0 ? null : `c${(id * 7 + shift) % 13}`,
      total: (id * 31 + shift) % 17,
    };
  });
}
