// Hands a call's shares to their buckets. A bucket that is at work takes about 10 KB and cannot be evicted, so a call
// to very many goes in slices. The table's later writes wait until its last slice has gone, which keeps their order.
import { hasCode } from "../../storage/errors.ts";
import { type Assignment, groupBy } from "../router/assigners.ts";
import type { OrderedCall } from "../router/call_order.ts";
import type { BucketSet, Split } from "../router/routes.ts";
import type { Call, ShareResult } from "../tablet/share.ts";
import type { Tally } from "./tally.ts";

/** The most shares of one call that buckets have at a time. */
const SHARES_OUT_MAX = 1024;
/** The KV calls of a slice are one burst, which a small read of the same table does not wait behind. */
const SLICE_SHARES = 512;

interface HeldShare {
  readonly buckets: BucketSet;
  readonly index: number;
  readonly rows: readonly number[];
}

/** Whether the call's rows may go to any bucket, so that a second routing could choose others than the first. */
function isSpread({ state, mark }: Call): boolean {
  return state.metadata.bucketKey.length === 0 && mark === undefined;
}

/** Rows that are routed again keep their buckets. In another, a later call's rows may have landed already. */
function assign(
  call: Call,
  { assigner, total }: BucketSet,
  rows: readonly number[],
  { buckets }: OrderedCall,
): Assignment {
  return buckets ? groupBy(rows, (row) => (buckets.get(row) ?? 0) % total) : assigner.assign(call, rows);
}

/** Resolves when `tally` has the result of each row. Every route must be live. */
export function dispatch(call: Call, split: Split, tally: Tally, order: OrderedCall): Promise<void> {
  const earlier = order.turnToDispatch();
  if (earlier) return earlier.then(() => dispatch(call, split, tally, order));
  return new Promise((resolve) => {
    const held: HeldShare[] = [];
    let out = 0;

    function submit(buckets: BucketSet, index: number, rows: readonly number[]): void {
      out++;
      buckets.at(index).submit({ call, rows, settle: (result) => settle(index, rows, result) });
    }

    function record(index: number, rows: readonly number[], result: ShareResult): void {
      tally.add(rows, result);
      if (result.kind !== "stale" || !isSpread(call)) return;
      order.buckets ??= new Map();
      for (const row of rows) order.buckets.set(row, index);
    }

    function settle(index: number, rows: readonly number[], result: ShareResult): void {
      record(index, rows, result);
      out--;
      if (held.length > 0) release(result);
      if (out === 0) resolve();
    }

    function release(last: ShareResult): void {
      // A table that has changed, or a KV that is down, would give the others the same answer.
      if (last.kind === "stale" || (last.kind === "failed" && hasCode(last.error, "unavailable"))) {
        for (const { index, rows } of held.splice(0)) record(index, rows, last);
      } else if (out + SLICE_SHARES <= SHARES_OUT_MAX) {
        for (const { buckets, index, rows } of held.splice(0, SLICE_SHARES)) submit(buckets, index, rows);
      }
      if (held.length === 0) order.dispatched(call.state);
    }

    for (const [{ live }, partitionRows] of split) {
      for (const [index, rows] of assign(call, live!, partitionRows, order)) {
        if (out < SHARES_OUT_MAX) submit(live!, index, rows);
        else held.push({ buckets: live!, index, rows });
      }
    }
    if (held.length === 0) order.dispatched(call.state);
    if (out === 0) resolve();
  });
}
