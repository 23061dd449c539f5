// Decides when upkeep runs: when a bucket asks, when `maintain` is called, and on a slow tick. Nothing depends on any
// of these happening on time.
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { hasCode } from "../../storage/errors.ts";
import { unlessSwept } from "../bucket/swept.ts";
import { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { feedSlices, firstUnread } from "../feed/commits.ts";
import { parseCursor } from "../feed/cursor.ts";
import { measureTimes } from "../feed/times.ts";
import type { Lake } from "../lake/port.ts";
import { lakeProgress } from "../lake/progress.ts";
import { grow } from "../layout/growth.ts";
import { raiseBounds, readBounds } from "../metadata/bounds.ts";
import { listTables } from "../metadata/catalog.ts";
import type { BucketRef } from "../router/residents.ts";
import { type OpenTable, Router } from "../router/router.ts";
import { lastStamp } from "../router/wakeups.ts";
import { Rollup } from "../views/rollup.ts";
import { commitTime } from "../wal/feed_item.ts";
import { Background } from "./background.ts";
import { trim } from "./retention.ts";
import { survey } from "./survey.ts";
import { sweepOrphans, sweepTable } from "./sweeper.ts";

const TICK_MS = 60_000;
const TICK_BUDGET_MS = 10_000;
const ROLLUP_DELAY_MS = 50;
/** A pass starts again when the table changes under it, but not for ever. */
const PASSES_MAX = 16;

export interface UpkeepOptions {
  /** Whether anything runs that no caller is waiting for. */
  readonly background: boolean;
  readonly lake: () => Promise<Lake>;
  readonly onError?: (error: unknown) => void;
}

export class Upkeep {
  readonly router: Router;
  readonly #background: Background;

  constructor(private readonly context: Context, private readonly options: UpkeepOptions) {
    this.router = new Router(context, (bucket, crowded) => this.#committed(bucket, crowded));
    this.#background = new Background(context, options.background, (error) => this.#report(error));
    this.#tickLater();
  }

  /** Waits for background work to reach the end of its step. */
  close(): Promise<void> {
    return this.#background.close();
  }

  #committed(bucket: BucketRef, crowded: boolean): void {
    const table = this.router.table(bucket.tableName);
    this.changed(table);
    const isDue = (): boolean => crowded || bucket.actor.fullness >= 1;
    if (!isDue()) return;
    this.#background.start(`flush ${bucket.name}`, 0, async () => {
      if (!isDue()) return;
      await unlessSwept(bucket.actor.flush(false), true);
      const compact = (): Promise<boolean> => this.#compact(table, bucket, this.#budget(), false);
      this.#background.start(`compact ${bucket.name}`, 0, () => unlessSwept(compact(), true));
    });
  }

  /** Tells a table's followers, rollups and lake that it has new changes. */
  changed(table: OpenTable): void {
    table.wakeups.wake();
    const metadata = table.actor.cached?.metadata;
    if (metadata?.lake) {
      this.#background.start(table.tasks.tiering, metadata.lake.freshnessMs, () => this.#tier(table, this.#budget()));
    }
    for (const { name } of metadata?.data.dependents ?? []) this.rollUpSoon(this.router.table(name));
  }

  rollUpSoon(target: OpenTable): void {
    this.#background.start(target.tasks.rollup, ROLLUP_DELAY_MS, () => this.#rollUp(target, this.#budget()));
  }

  /** Maintains every table, starting at a random one so that a short budget starves none. */
  async maintainAll(budget: Budget, force: boolean): Promise<boolean> {
    const names = await listTables(this.context);
    const first = Math.floor(this.context.host.random() * names.length);
    const failures: unknown[] = [];
    let done = true;
    for (const [index, name] of [...names.slice(first), ...names.slice(0, first)].entries()) {
      if (index > 0 && budget.spent) {
        done = false;
        break;
      }
      try {
        done = await this.#maintain(this.router.table(name), budget, force, (error) => this.#report(error)) && done;
      } catch (error) {
        if (!hasCode(error, "not_found")) failures.push(error);
      }
    }
    done = await sweepOrphans(this.context, budget) && done;
    if (failures.length > 0) throw failures[0];
    return done;
  }

  /** Returns whether everything is up to date. If the table is a rollup that cannot go on, it throws why. */
  async maintain(table: OpenTable, budget: Budget, force: boolean): Promise<boolean> {
    const failures: unknown[] = [];
    const done = await this.#maintain(table, budget, force, (error) => failures.push(error));
    if (failures.length > 0) throw failures[0];
    return done;
  }

  /**
   * A rollup that fails stops nothing else: `onStuck` is told if it is this table. Without `force`, work that another
   * instance has in hand is left to it.
   */
  async #maintain(
    table: OpenTable,
    budget: Budget,
    force: boolean,
    onStuck: (error: unknown) => void,
  ): Promise<boolean> {
    const { metadata } = await table.actor.refresh();
    let fed = await this.#rollUp(table, budget).catch((error) => {
      onStuck(error);
      return false;
    });
    for (const { name } of metadata.data.dependents) {
      const isCaughtUp = await this.#rollUp(this.router.table(name), budget).catch((error) => {
        this.#report(error);
        return hasCode(error, "not_found");
      });
      fed &&= isCaughtUp;
    }
    if (force || await this.#isStale(table)) fed = await this.#tier(table, budget) && fed;
    for (let pass = 0; pass < PASSES_MAX; pass++) {
      const tended = await this.#tendBuckets(table, budget, force);
      const state = await table.actor.latestUnsealed();
      const trimmed = await trim(table, state, budget);
      if (await sweepTable(table, state, budget) && trimmed && tended) return fed;
      if (budget.spent || !force) break;
    }
    return false;
  }

  /** Visits every bucket that has been written to since the last pass. */
  async #tendBuckets(table: OpenTable, budget: Budget, force: boolean): Promise<boolean> {
    const state = await table.actor.refresh();
    const [{ maintained, trimmed, surveyed }, last] = await Promise.all([readBounds(state), lastStamp(state)]);
    // A table with no commits has nothing to note.
    const isUnsurveyed = surveyed <= state.current.era && last !== "";
    if (isUnsurveyed || maintained < last) await measureTimes(state, trimmed, () => budget.spent);
    if (isUnsurveyed && !await survey(this.context, state)) return false;
    const { counters } = this.context;
    const workBefore = counters.flushes + counters.compactions;
    for await (const { through, items } of feedSlices(state, maintained, ({ stamp }) => stamp <= last)) {
      const tended = await mapConcurrently([...items.values()], async ({ partition, generation, bucket: number }) => {
        // A pass that stops within a slice meets its buckets again, so it must have done something that lasts.
        if (budget.spent && counters.flushes + counters.compactions > workBefore) return false;
        const bucket = table.bucket(state, partition, { generation, bucket: number });
        const head = await bucket.readHead();
        if (head.value === null) return true;
        const tend = async (): Promise<boolean> =>
          await bucket.actor.flush(force, head) && this.#compact(table, bucket, budget, force);
        return unlessSwept(tend(), true);
      }, 4);
      const fresh = await table.actor.refresh();
      if (tended.includes(false) || fresh.keys !== state.keys) return false;
      if (!await raiseBounds(fresh, { maintained: through })) return false;
      if (budget.spent) return through === last;
    }
    return true;
  }

  /** Has a bucket compacted, and its partition given more buckets if it has outgrown them. */
  async #compact(table: OpenTable, bucket: BucketRef, budget: Budget, thorough: boolean): Promise<boolean> {
    const state = await table.actor.state();
    if (state.keys.space !== bucket.blobs.keys.space) return true;
    const done = await bucket.actor.compact(table.actor, state, thorough, budget);
    if (state.metadata.data.buckets === "postpone") await table.tasks.growth.run(() => grow(table, state, bucket));
    return done;
  }

  #rollUp(target: OpenTable, budget: Budget): Promise<boolean> {
    return target.tasks.rollup.run(async () => {
      const state = await target.actor.state();
      return !state.metadata.rollup || await new Rollup(target, state, this.options.lake).run(budget);
    });
  }

  /** Whether the lake is further behind than the table's `freshness` allows. */
  async #isStale(table: OpenTable): Promise<boolean> {
    const state = await table.actor.state();
    if (!state.metadata.lake) return false;
    const cursor = parseCursor((await lakeProgress(state))?.cursor);
    const oldest = cursor && !cursor.snapshot && await firstUnread(state, cursor);
    // A lake that has caught up is visited too, for its own upkeep. A change from the future has a wrong time.
    return !oldest || Math.abs(this.context.host.now() - commitTime(oldest)) >= state.metadata.lake.freshnessMs;
  }

  /** A store that is down stops nothing else: the failure is reported, and shows in `describe`. */
  #tier(table: OpenTable, budget: Budget): Promise<boolean> {
    return table.tasks.tiering.run(async () => {
      const { metadata, current: { space } } = await table.actor.state();
      if (!metadata.lake) return true;
      try {
        const isCaughtUp = await (await this.options.lake()).tier(table, budget);
        table.lakeError = undefined;
        return isCaughtUp;
      } catch (error) {
        if (hasCode(error, "not_found")) throw error;
        table.lakeError = { space, message: error instanceof Error ? error.message : String(error) };
        this.#report(error);
        return false;
      }
    });
  }

  #budget(ms?: number): Budget {
    return new Budget(this.context.host, ms, this.#background.closing);
  }

  #tickLater(): void {
    const tick = (): Promise<boolean> =>
      this.maintainAll(this.#budget(TICK_BUDGET_MS), false).finally(() => this.#tickLater());
    this.#background.start(this, TICK_MS, tick);
  }

  #report(error: unknown): void {
    if (hasCode(error, "not_found")) return;
    this.context.counters.upkeepFailures++;
    this.options.onError?.(error);
  }
}
