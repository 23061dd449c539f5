// Scans. `scan_plan.ts` decides how to read one, which is in one of three ways:
//
//   part by part   partition by partition, in key order or bucket by bucket (`waves.ts`)
//   by a tree      an index, or the primary key, merged across all partitions (`tree_scan.ts`)
//   sorted         by either of those, keeping the first rows in memory (`sorted.ts`)
//
// This takes the rows up to the limit, and says where the next page starts.
import { expired } from "../../storage/errors.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import { Pacer } from "../../storage/pacer.ts";
import { checkLimit } from "../../storage/query/projection.ts";
import { Batch } from "../../storage/schema/batch.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { STALE_STATE, throwUnlessStale } from "../metadata/staleness.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import type { ColdReader } from "./log_parts.ts";
import { matchingRows } from "./matching.ts";
import { type OrderToken, orderToken } from "./order_token.ts";
import { encodePageToken, type PageToken, parsePageToken } from "./page_token.ts";
import { checkReverse, checkSortable, type PlannedScan, planScan, type ScanRequest } from "./scan_plan.ts";
import { inRounds, type OrderedRows, RowKeys } from "./sorted.ts";
import { TreeScan } from "./tree_scan.ts";
import { readWaves } from "./waves.ts";

export type { ColdReader, ColdRequest, ColdRows } from "./log_parts.ts";
export type { ScanRequest };

const SHORT_SCAN_BATCHES = 8;
/** Looking rows up by an index takes longer than reading them all, once they are more than this share of them. */
const LOOKED_UP_SHARE_MAX = 1 / 20;

export interface Scan {
  readonly columns: readonly Column[];
  readonly batches: AsyncIterable<Batch>;
  /** The token of the next page, once `batches` has ended. */
  next(): string | null;
}

/** One call's scan, from its options to its last row. */
class ScanCall {
  readonly #limit: number;
  readonly #token: PageToken | OrderToken | undefined;
  #next: PageToken | OrderToken | undefined;
  #steps = 0;

  constructor(private readonly table: OpenTable, private readonly request: ScanRequest) {
    checkLimit(request.limit);
    checkReverse(request.reverse);
    request.signal?.throwIfAborted();
    this.#limit = request.limit ?? Infinity;
    this.#token = request.after === undefined || request.after === null ? undefined : parsePageToken(request.after);
  }

  plan(state: TableState): PlannedScan {
    if (this.#token && this.#token.table !== state.current.id) {
      throw expired(`that page is not of the present table ${this.table.name}`, "Start the scan again.");
    }
    return planScan(this.table, state, this.request, this.#token);
  }

  /** A read by a tree proves its state as it opens. Any other needs one that `isFresh`. */
  async open(
    state: TableState,
    isFresh: boolean,
    cold: ColdReader,
    anyOrder: boolean,
  ): Promise<Scan | typeof STALE_STATE> {
    const plan = this.plan(state);
    checkSortable(plan, this.#limit);
    const { order, access: { index, sorts } } = plan;
    const pacer = new Pacer(this.table.context.host);
    const onStep = (): Promise<void> | undefined => this.#step(pacer);
    const tree = order && (index || !sorts) ? await TreeScan.open(plan, onStep) : undefined;
    if (tree === STALE_STATE) return tree;
    if (!tree && !isFresh && !state.hasSameLayoutAs(await this.table.actor.refresh())) return STALE_STATE;

    let batches: AsyncIterable<Batch>;
    if (!order || (anyOrder && await tree!.share() > LOOKED_UP_SHARE_MAX)) {
      batches = this.#byParts({ ...plan, anyOrder }, cold);
    } else if (anyOrder) batches = this.#upToLimit(plan, tree!.unordered());
    else if (!sorts) batches = this.#upToLimit(plan, tree!.ordered(this.#limit + 1));
    else {
      const keys = new RowKeys(order, plan.columns);
      const sorted = inRounds(keys, this.#limit + 1, plan.after, async (round) => {
        for await (const some of tree?.unordered() ?? this.#unsorted(plan, keys, cold, onStep)) round.add(some);
      });
      batches = this.#upToLimit(plan, sorted);
    }
    return { columns: plan.shown, batches, next: () => this.#next ? encodePageToken(this.#next) : null };
  }

  /** For work that may go through many cached rows before it gives one. */
  #step(pacer: Pacer): Promise<void> | undefined {
    this.request.signal?.throwIfAborted();
    return ++this.#steps > SHORT_SCAN_BATCHES ? pacer.pause() : undefined;
  }

  /** Those rows, or the first `count`, with the columns that were asked for. */
  #shown({ shown }: PlannedScan, batch: Batch, rows: readonly number[] | undefined, count: number): Batch {
    const { length, vectors } = batch;
    const narrowed = vectors.length === shown.length ? batch : new Batch(length, vectors.slice(0, shown.length));
    this.table.context.counters.rowsRead += count;
    return rows && count < length ? narrowed.pick(rows.slice(0, count)) : narrowed.slice(0, count);
  }

  async *#byParts(plan: PlannedScan, cold: ColdReader): AsyncGenerator<Batch> {
    const progress = { matched: 0, left: this.#limit };
    for await (const scanned of readWaves(plan, this.#token as PageToken | undefined, cold, progress)) {
      this.request.signal?.throwIfAborted();
      if (++this.#steps > SHORT_SCAN_BATCHES) collectIfWorthwhile();
      const batch = scanned.decode();
      const rows = plan.filter.columnIds.length > 0 ? matchingRows(plan, batch) : undefined;
      const count = rows?.length ?? batch.length;
      const taken = Math.min(count, progress.left);
      if (taken > 0) yield this.#shown(plan, batch, rows, taken);
      progress.matched += taken;
      progress.left -= taken;
      if (taken === count) continue;
      this.#next = { table: plan.state.current.id, reverse: plan.reverse, ...scanned.tokenAt(rows?.[taken] ?? taken) };
      return;
    }
  }

  async *#unsorted(
    plan: PlannedScan,
    keys: RowKeys,
    cold: ColdReader,
    onStep: () => Promise<void> | undefined,
  ): AsyncGenerator<OrderedRows> {
    for await (
      const scanned of readWaves({ ...plan, anyOrder: true }, undefined, cold, { matched: 0, left: Infinity })
    ) {
      await onStep();
      const batch = scanned.decode();
      yield keys.of(batch, matchingRows(plan, batch), plan.state.keyed ? undefined : (row) => scanned.tokenAt(row));
    }
  }

  /** There is a next page only if a row comes after the limit. */
  async *#upToLimit(plan: PlannedScan, source: AsyncIterable<OrderedRows>): AsyncGenerator<Batch> {
    let left = this.#limit;
    let last: readonly Cell[] = [];
    for await (const { batch, rows, keyAt } of source) {
      this.request.signal?.throwIfAborted();
      const taken = Math.min(rows.length, left);
      left -= taken;
      if (taken > 0) {
        last = keyAt(rows[taken - 1]);
        yield this.#shown(plan, batch, rows, taken);
      }
      if (taken === rows.length) continue;
      const of = { table: plan.state.current.id, reverse: this.request.reverse ?? false, isImplied: plan.isImplied };
      this.#next = orderToken(of, plan.order!, last);
      return;
    }
  }
}

/** With `anyOrder`, the request has no order, limit or token, and its rows come in whatever order is quickest. */
export async function openScan(
  table: OpenTable,
  request: ScanRequest,
  cold: ColdReader,
  anyOrder = false,
): Promise<Scan> {
  const call = new ScanCall(table, request);
  for (;;) {
    const { cached } = table.actor;
    const state = cached ?? await table.actor.refresh();
    try {
      const scan = await call.open(state, !cached, cold, anyOrder);
      if (scan !== STALE_STATE) return scan;
    } catch (error) {
      await throwUnlessStale(table.actor, state, error);
    }
  }
}

/** It does not refuse an order for its limit, since it is how a caller finds out that one is needed. */
export async function explainScan(
  table: OpenTable,
  request: ScanRequest,
): Promise<{ index: string | null; sorts: boolean }> {
  const call = new ScanCall(table, request);
  const { index, sorts } = call.plan(await table.actor.refresh()).access;
  return { index: index?.name ?? null, sorts };
}
