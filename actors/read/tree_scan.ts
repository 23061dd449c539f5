// A scan by an index, or across partitions in the order of the primary key.
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import type { SortedRow, TopRows } from "../../storage/query/top_rows.ts";
import { Swept } from "../bucket/swept.ts";
import { STALE_STATE } from "../metadata/staleness.ts";
import { matchingRows } from "./matching.ts";
import type { PlannedScan } from "./scan_plan.ts";
import { Seeker } from "./seeker.ts";
import { inRounds, newRound, type OrderedRows, ROUND_ROWS_MAX, RowKeys } from "./sorted.ts";
import { readStretches, type RowStretch } from "./tree_rows.ts";
import { type BucketWave, TreeViews } from "./tree_views.ts";

/** How many buckets tell what share of an index a scan reads. */
const SAMPLED_BUCKETS_MAX = 8;

export class TreeScan {
  readonly #keys: RowKeys;
  /** The waves that have given rows. */
  readonly #begun = new Set<number>();

  private constructor(
    private readonly plan: PlannedScan,
    private readonly seeker: Seeker,
    private readonly views: TreeViews,
    private readonly onStep: () => void | Promise<void>,
  ) {
    this.#keys = new RowKeys(plan.order!, plan.columns);
  }

  /** `onStep` is called before each stretch of rows, and may throw to stop the scan. */
  static async open(plan: PlannedScan, onStep: () => void | Promise<void>): Promise<TreeScan | typeof STALE_STATE> {
    const seeker = new Seeker(plan);
    const views = await TreeViews.open(plan, seeker.rangesAfter(undefined));
    return views === STALE_STATE ? views : new TreeScan(plan, seeker, views, onStep);
  }

  /** About what share of the rows it would read. Ask before reading. */
  async share(): Promise<number> {
    const sampled = this.views.first!.views.slice(0, SAMPLED_BUCKETS_MAX);
    // A failure is left for the read to meet.
    const shares = await Promise.all(sampled.map(({ entries }) => entries.shareInRanges().catch(() => 0)));
    return shares.reduce((sum, share) => sum + share, 0) / Math.max(1, shares.length);
  }

  /** The matching rows, in no order. */
  async *unordered(): AsyncGenerator<OrderedRows> {
    const ranges = this.seeker.rangesAfter(undefined);
    for (let nth = 0; nth < this.views.waveCount; nth++) {
      const stretches = this.#onLiveRuns(nth, (wave) => this.#stretches(wave, ranges, Infinity));
      for await (const stretch of stretches) yield this.#matching(stretch);
    }
  }

  /** The matching rows in the plan's order, which its index or key must give. The reader is likely to take `wanted`. */
  ordered(wanted: number): AsyncGenerator<OrderedRows> {
    const inOrder = (nth: number, after: SortedRow | undefined): AsyncGenerator<OrderedRows> =>
      this.#onLiveRuns(nth, (wave) => this.#inOrder(wave, after, wanted));
    if (this.views.waveCount === 1) return inOrder(0, this.plan.after);
    // Were a later round to open the buckets anew, a row that had moved meanwhile would come twice or not at all.
    if (wanted > ROUND_ROWS_MAX) this.views.keepWaves();
    return inRounds(this.plan, this.#keys, wanted, async (round, after) => {
      for (let nth = 0; nth < this.views.waveCount; nth++) {
        for await (const some of inOrder(nth, after)) {
          round.add(some);
          if (some.rows.length > 0 && round.isPast(some.keyAt(some.rows.at(-1)!))) break;
        }
      }
    });
  }

  /** A wave may be opened on runs that another instance has since replaced and swept. If none of its rows has been given, it is then opened once more. */
  async *#onLiveRuns<T>(nth: number, read: (wave: BucketWave) => AsyncIterable<T>): AsyncGenerator<T> {
    try {
      for await (const item of read(await this.views.take(nth))) {
        this.#begun.add(nth);
        yield item;
      }
    } catch (error) {
      if (this.#begun.has(nth) || !(error instanceof Swept)) throw error;
      this.views.forget(nth);
      yield* read(await this.views.take(nth));
    }
  }

  async *#stretches(wave: BucketWave, ranges: readonly KeyRange[], wanted: number): AsyncGenerator<RowStretch> {
    for await (const stretch of readStretches(this.plan, wave, ranges, wanted)) {
      await this.onStep();
      yield stretch;
    }
  }

  #matching({ batch }: RowStretch): OrderedRows {
    return this.#keys.of(batch, matchingRows(this.plan, batch));
  }

  /** Rows whose entries were cut off alike are sorted as a round. If they do not fit one, it reads them again. */
  async *#inOrder(wave: BucketWave, start: SortedRow | undefined, wanted: number): AsyncGenerator<OrderedRows> {
    const { order } = this.#keys;
    for (let after = start, isDone = false; !isDone;) {
      let tied: { readonly cutCells: string; readonly round: TopRows } | undefined;
      // The row that the last page ended with is most likely read again.
      for await (const stretch of this.#stretches(wave, this.seeker.rangesAfter(after), after ? wanted + 1 : wanted)) {
        const { cutCells } = stretch;
        if (tied && tied.cutCells !== cutCells) {
          const sorted = tied.round.take();
          if (tied.round.isCutShort) break;
          yield* this.#keys.batches(sorted);
          tied = undefined;
        }
        const some = this.#matching(stretch);
        if (cutCells !== undefined) {
          tied ??= { cutCells, round: newRound(order, wanted, after) };
          tied.round.add(some);
          continue;
        }
        const first = after ? some.rows.findIndex((row) => order.compare(some.keyAt(row), after!) > 0) : 0;
        if (first >= 0 && some.rows.length > 0) yield { ...some, rows: some.rows.slice(first) };
      }
      const sorted = tied?.round.take() ?? [];
      yield* this.#keys.batches(sorted);
      isDone = !tied?.round.isCutShort;
      after = sorted.at(-1);
    }
  }
}
