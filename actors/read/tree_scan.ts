// A scan by an index, or across partitions in the order of the primary key.
import type { SortedRow, TopRows } from "../../storage/query/top_rows.ts";
import { STALE_STATE } from "../metadata/staleness.ts";
import { matchingRows } from "./matching.ts";
import type { PlannedScan } from "./scan_plan.ts";
import { Seeker } from "./seeker.ts";
import { filledRound, inRounds, newRound, type OrderedRows, ROUND_ROWS_MAX, RowKeys } from "./sorted.ts";
import { readAllRows, readStretches, type RowStretch } from "./tree_rows.ts";
import { type BucketWave, TreeViews } from "./tree_views.ts";

/** Looking rows up by an index takes longer than reading them all, once they are more than this share of them. */
export const LOOKED_UP_SHARE_MAX = 1 / 20;
/** Fewer lookups than this are quick in any case. */
const WASTED_LOOKUPS_MIN = 1000;
/** Each row that matches makes up for this many that do not. With more matches, a sort would need too many rounds. */
const WASTED_LOOKUPS_A_MATCH = 10;

/** Why a pass over a wave's entries ended. */
type PassEnd =
  | { readonly kind: "done" }
  /** It has given the rows up to that key. If it was `wasteful`, the filter rejected too many of those it looked up. */
  | { readonly kind: "stopped" | "wasteful"; readonly last: SortedRow | undefined };

/** How many rows may be looked up in vain before it is quicker to read them all. */
function wastedLookupsMax({ views }: BucketWave): number {
  const pairs = views.reduce((sum, { rows }) => sum + rows.pairCount, 0);
  return Math.max(WASTED_LOOKUPS_MIN, pairs * LOOKED_UP_SHARE_MAX);
}

export class TreeScan {
  readonly #keys: RowKeys;

  private constructor(
    readonly plan: PlannedScan,
    private readonly seeker: Seeker,
    private readonly views: TreeViews,
    private readonly onStep: () => void | Promise<void>,
  ) {
    this.#keys = new RowKeys(plan.order!, plan.columns);
  }

  /**
   * `wanted` is how many rows it is likely to give in order, or 0 if they will be read `unordered`. `onStep` is called
   * before each stretch of rows, and may throw to stop the scan.
   */
  static async open(
    plan: PlannedScan,
    wanted: number,
    onStep: () => void | Promise<void>,
  ): Promise<TreeScan | typeof STALE_STATE> {
    const seeker = new Seeker(plan);
    const views = await TreeViews.open(plan, seeker.rangesAfter(undefined), wanted > ROUND_ROWS_MAX);
    return views === STALE_STATE ? views : new TreeScan(plan, seeker, views, onStep);
  }

  /** About what share of the rows it would read. */
  async share(): Promise<number> {
    const sampled = await this.views.sample();
    // A failure is left for the read to meet.
    const shares = await Promise.all(sampled.map(({ entries }) => entries.shareInRanges().catch(() => 0)));
    return shares.reduce((sum, share) => sum + share, 0) / Math.max(1, shares.length);
  }

  /** The matching rows, in no order. */
  async *unordered(): AsyncGenerator<OrderedRows> {
    const ranges = this.seeker.rangesAfter(undefined);
    for (let nth = 0; nth < this.views.waveCount; nth++) {
      for await (const stretch of this.views.read(nth, (wave) => readStretches(this.plan, wave, ranges, Infinity))) {
        await this.onStep();
        yield this.#matching(stretch);
      }
    }
  }

  /** The matching rows in the plan's order, which its index or key must give. */
  ordered(wanted: number): AsyncGenerator<OrderedRows> {
    const { plan, views } = this;
    if (!views.takesRoom && views.waveCount === 1) return views.read(0, (wave) => this.#inOrder(wave, wanted));
    return inRounds(plan, this.#keys, wanted, async (round, after) => {
      for (let nth = 0; nth < views.waveCount; nth++) {
        for await (const some of views.read(nth, (wave) => this.#forRound(wave, round, after, wanted))) round.add(some);
      }
    });
  }

  #matching({ batch }: Pick<RowStretch, "batch">): OrderedRows {
    return this.#keys.of(batch, matchingRows(this.plan, batch));
  }

  /** All of a wave's rows in order. Whenever the index has been wasteful, the next round of them is found by a sort. */
  async *#inOrder(wave: BucketWave, wanted: number): AsyncGenerator<OrderedRows> {
    let { after } = this.plan;
    for (;;) {
      const end = yield* this.#pass(wave, after, wanted);
      if (end.kind === "done") return;
      after = end.last;
      if (end.kind === "stopped") continue;
      const round = await filledRound(this.plan, wanted, after, async (round) => {
        for await (const some of this.#allRows(wave)) round.add(some);
      });
      const sorted = round.take();
      yield* this.#keys.batches(sorted);
      if (!round.isCutShort) return;
      after = sorted.at(-1);
    }
  }

  /** Those of a wave's rows that a round may want, each once. */
  async *#forRound(
    wave: BucketWave,
    round: TopRows,
    start: SortedRow | undefined,
    wanted: number,
  ): AsyncGenerator<OrderedRows> {
    for (let after = start;;) {
      const end = yield* this.#pass(wave, after, wanted, round);
      if (end.kind === "done") return;
      after = end.last;
      if (end.kind === "stopped") continue;
      for await (const some of this.#allRows(wave)) yield this.#those(some, after);
      return;
    }
  }

  async *#allRows(wave: BucketWave): AsyncGenerator<OrderedRows> {
    for await (const batch of readAllRows(this.plan, wave)) {
      await this.onStep();
      yield this.#matching({ batch });
    }
  }

  /** Those of the rows that come after a key. */
  #those(some: OrderedRows, after: SortedRow | undefined): OrderedRows {
    const { order } = this.#keys;
    return after ? { ...some, rows: some.rows.filter((row) => order.compare(some.keyAt(row), after) > 0) } : some;
  }

  /**
   * Follows the entries from a key on, until `round` has no use for more. Rows whose entries were cut off alike are sorted
   * in memory, and if they do not all fit, it stops after those that did.
   */
  async *#pass(
    wave: BucketWave,
    after: SortedRow | undefined,
    wanted: number,
    round?: TopRows,
  ): AsyncGenerator<OrderedRows, PassEnd> {
    const { plan, plan: { order, access: { index } } } = this;
    const wastedMax = index ? wastedLookupsMax(wave) : Infinity;
    let wasted = 0;
    let last = after;
    let tied: { readonly cutCells: string; readonly rows: TopRows } | undefined;
    // The row that the last page ended with is most likely read again.
    for await (
      const stretch of readStretches(plan, wave, this.seeker.rangesAfter(after), after ? wanted + 1 : wanted)
    ) {
      await this.onStep();
      const { cutCells, batch } = stretch;
      if (tied && tied.cutCells !== cutCells) {
        const sorted = tied.rows.take();
        if (tied.rows.isCutShort) break;
        yield* this.#keys.batches(sorted);
        last = sorted.at(-1) ?? last;
        tied = undefined;
      }
      const matching = this.#matching(stretch);
      if (cutCells !== undefined) {
        tied ??= { cutCells, rows: newRound(order!, wanted, after) };
        tied.rows.add(matching);
      } else {
        const some = last === after ? this.#those(matching, after) : matching;
        if (some.rows.length > 0) {
          last = some.keyAt(some.rows.at(-1)!);
          yield some;
        }
      }
      if (last && round?.isPast(last)) return { kind: "done" };
      wasted = Math.max(0, wasted + batch.length - matching.rows.length * (1 + WASTED_LOOKUPS_A_MATCH));
      if (wasted > wastedMax) return { kind: "wasteful", last };
    }
    const sorted = tied?.rows.take() ?? [];
    yield* this.#keys.batches(sorted);
    return tied?.rows.isCutShort ? { kind: "stopped", last: sorted.at(-1) } : { kind: "done" };
  }
}
