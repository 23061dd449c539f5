// Reads a table backward, whole or by pages, and compares that with its forward scan.
import type { ScanRequest } from "../../actors/read/scan.ts";
import { assert } from "../support/assert.ts";
import type { Instance } from "./world.ts";

type Table = Instance["table"];
type Row = Record<string, unknown>;

export function backward(table: Table, options: ScanRequest = {}): Promise<Row[]> {
  return Array.fromAsync(table.scan({ ...options, reverse: true }));
}

/** Every page's rows. `between` runs after each page but the last, with the number of pages so far. */
export async function pagedBackward(
  table: Table,
  options: ScanRequest,
  between?: (pages: number) => unknown,
): Promise<Row[]> {
  const rows: Row[] = [];
  let after: string | undefined;
  for (let pages = 1;; pages++) {
    assert(pages < 1000, "the pages do not end");
    const page = await table.page({ ...options, after, reverse: true });
    rows.push(...page.rows);
    if (page.next === null) return rows;
    assert.equal(page.rows.length, options.limit);
    after = page.next;
    await between?.(pages);
  }
}

/** Expects the forward scan's rows in the opposite order, whole and in about `pages` pages. Returns how many they are. */
export async function checkReversed(table: Table, options: ScanRequest = {}, pages = 3): Promise<number> {
  const expected = (await Array.fromAsync(table.scan(options))).reverse();
  assert.deepEqual(await backward(table, options), expected);
  const limit = Math.max(1, Math.floor(expected.length / pages));
  assert.deepEqual(await pagedBackward(table, { ...options, limit }), expected);
  return expected.length;
}
