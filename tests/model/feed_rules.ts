// What must hold of any table's changes, whatever was written.
import type { Change, ChangesOptions, Table } from "../../actors/api/types.ts";
import { assert } from "../support/assert.ts";
import type { Row } from "./rules.ts";
import { show } from "./shapes.ts";

export async function readFeed(table: Table, options: ChangesOptions): Promise<{ changes: Change[]; cursor: string }> {
  const pages = await Array.fromAsync(table.changes(options));
  assert.ok(pages.at(-1)!.caughtUp, "a feed ended before it had caught up");
  return { changes: pages.flatMap((page) => page.changes), cursor: pages.at(-1)!.cursor };
}

/** What a feed of the rows that match makes of a change, if anything. It may leave out a reset too. */
export function filtered(change: Change, matches: (row: Row) => boolean): Change | undefined {
  if (change.op === "reset") return change;
  const [before, after] = [change.before, change.after].map((row) => row && matches(row) ? row : null);
  if (!before && !after) return undefined;
  const op = change.op !== "update" || (before && after) ? change.op : after ? "insert" : "delete";
  return { ...change, op, before, after };
}

/** Ids are unique, and each bucket's offsets count from 0. With `restarts` they may go back to 0. */
export function checkDense(changes: readonly Change[], restarts: boolean): void {
  assert.equal(new Set(changes.map(({ id }) => id)).size, changes.length, "a change came twice");
  const next = new Map<string, number>();
  for (const change of changes) {
    if (change.op === "reset") continue;
    const bucket = JSON.stringify([change.partition, change.bucket]);
    const expected = next.get(bucket) ?? 0;
    if (change.offset !== expected && !(restarts && change.offset === 0)) {
      assert.fail(`offsets are not dense: expected ${expected}, got ${show(change)}`);
    }
    next.set(bucket, change.offset! + 1);
  }
}

/** The rows that a follower of the changes holds. */
export class Replica {
  readonly #rows = new Map<string, { row: Row; partition: string }>();

  constructor(
    private readonly keyOf: (row: Row) => string,
    private readonly same: (a: Row, b: Row) => boolean = (a, b) => show(a) === show(b),
  ) {}

  get rows(): Row[] {
    return [...this.#rows.values()].map(({ row }) => row);
  }

  /** Fails on a change that does not follow from the rows so far. */
  apply(changes: readonly Change[]): this {
    for (const change of changes) {
      const { op, before, after } = change;
      const partition = JSON.stringify(change.partition);
      if (op === "reset") {
        for (const [key, held] of this.#rows) if (held.partition === partition) this.#rows.delete(key);
        continue;
      }
      const key = this.keyOf((after ?? before)!);
      const held = this.#rows.get(key)?.row;
      if (op !== "upsert" && !(before && held ? this.same(before, held) : !before && !held)) {
        assert.fail(`a change does not follow from the one before: ${show(held)} then ${show(change)}`);
      }
      if (after) this.#rows.set(key, { row: after, partition });
      else this.#rows.delete(key);
    }
    return this;
  }
}
