// Routes a call's rows, and hands each bucket its share: the rows that go to it. A bucket that is at work takes about
// 10 KB and cannot be evicted, so a call to very many goes in slices. The table's later writes wait until its last slice
// has gone, which keeps their order.
import { hasCode } from "../../storage/errors.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import { type Assignment, groupBy } from "../router/assigners.ts";
import type { OrderedCall } from "../router/call_order.ts";
import type { OpenTable } from "../router/router.ts";
import type { BucketSet, Split } from "../router/routes.ts";
import { type Call, newOutcomes, type ShareResult } from "../tablet/share.ts";
import { earlierShares, mayHaveEarlierMarks } from "./earlier_layouts.ts";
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
  return !state.keyed && state.metadata.bucketKey.length === 0 && mark === undefined;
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

/** Routes those rows of the call, and resolves when `tally` has the result of each. */
export function routeRows(
  table: OpenTable,
  call: Call,
  rows: readonly number[],
  tally: Tally,
  order: OrderedCall,
): Promise<void> {
  let split: Split;
  try {
    split = table.routes(call.state).split(call.rows, rows);
  } catch (error) {
    // Values that are too large for this spec may not be part of a newer one.
    return table.actor.refresh().then((state) =>
      state === call.state ? Promise.reject(error) : tally.add(rows, { kind: "stale" })
    );
  }
  if (split.some(([route]) => !route.live) || (call.mark && mayHaveEarlierMarks(call, split))) {
    return routeSlowly(table, call, rows, split, tally, order);
  }
  return dispatch(table.actor, call, split, tally, order);
}

/** A call that leaves no row, mark or tombstone where there was no row has no need of a partition that is not there. */
function storesInEmptyBucket({ op, condition, mark, state }: Call): boolean {
  if (mark) return true;
  if (condition) return op === "upsert";
  return op !== "delete" || state.metadata.version >= 0;
}

function nothingApplied(call: Call, rows: readonly number[]): ShareResult {
  const outcomes = newOutcomes(call);
  return { kind: "applied", changed: 0, skipped: [], outcomes: outcomes && { ...outcomes, unchanged: [...rows] } };
}

/** The branch for partitions that are new to this instance, and for idempotent writes after a layout change. */
async function routeSlowly(
  table: OpenTable,
  call: Call,
  rows: readonly number[],
  split: Split,
  tally: Tally,
  order: OrderedCall,
): Promise<void> {
  const { state } = call;
  const routes = table.routes(state);
  const wanted = split.map(([route]) => route);
  const creates = storesInEmptyBucket(call);
  try {
    if (!creates) {
      // An earlier call may be about to create it.
      for (let earlier = order.turnToDispatch(); earlier; earlier = order.turnToDispatch()) await earlier;
      await routes.find(wanted);
    }
    const absent = wanted.some((route) => !route.live);
    const current = !absent || (creates ? await routes.create(state, wanted) : await table.actor.refresh() === state);
    if (!current) {
      if (creates) await table.actor.refresh();
      return tally.add(rows, { kind: "stale" });
    }
    if (call.mark && mayHaveEarlierMarks(call, split)) {
      const done = new Set<number>();
      for (const share of await earlierShares(routes, call, rows, split)) {
        const fresh = share.rows.filter((row) => !done.has(row));
        for (const row of fresh) done.add(row);
        // A later mark may speak for all the rows of an earlier one, whose changes still count.
        if (fresh.length > 0 || share.result.kind === "duplicate") tally.add(fresh, share.result);
      }
      split = split.map(([route, rows]) => [route, rows.filter((row) => !done.has(row))] as const);
    }
  } catch (error) {
    if (!hasCode(error, "not_found")) throw error;
    return tally.add(rows, { kind: "stale" });
  }
  for (const [route, rows] of split) if (!route.live) tally.add(rows, nothingApplied(call, rows));
  await dispatch(table.actor, call, split.filter(([route, rows]) => route.live && rows.length > 0), tally, order);
}

/** Resolves when `tally` has the result of each row. Every route must be live. */
function dispatch(actor: TableActor, call: Call, split: Split, tally: Tally, order: OrderedCall): Promise<void> {
  const earlier = order.turnToDispatch();
  if (earlier) return earlier.then(() => dispatch(actor, call, split, tally, order));
  return new Promise((resolve) => {
    const held: HeldShare[] = [];
    let out = 0;

    function submit(buckets: BucketSet, index: number, rows: readonly number[]): void {
      out++;
      buckets.at(index).actor.write({ table: actor, call, rows, reply: (result) => onReply(index, rows, result) });
    }

    function record(index: number, rows: readonly number[], result: ShareResult): void {
      tally.add(rows, result);
      if (result.kind !== "stale" || !isSpread(call)) return;
      order.buckets ??= new Map();
      for (const row of rows) order.buckets.set(row, index);
    }

    function onReply(index: number, rows: readonly number[], result: ShareResult): void {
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
