// Decides when upkeep runs: when a bucket asks, when `maintain` is called, and on a slow tick. Nothing depends on any
// of these happening on time.
import { hasCode } from "../../storage/errors.ts";
import { sleep } from "../../storage/host.ts";
import { Room } from "../../storage/room.ts";
import { unlessSwept } from "../bucket/swept.ts";
import { Budget } from "../budget.ts";
import type { Context } from "../context.ts";
import { firstUnread } from "../feed/commits.ts";
import { parseCursor } from "../feed/cursor.ts";
import type { Lake } from "../lake/port.ts";
import { lakeProgress } from "../lake/progress.ts";
import type { BucketRef } from "../router/residents.ts";
import { type OpenTable, Router } from "../router/router.ts";
import { feed } from "../views/feeders.ts";
import { errorForSource, throwIfFaulty } from "../views/fresh.ts";
import { commitTime } from "../wal/feed_item.ts";
import { Background } from "./background.ts";
import { erase, Eraser, finishRemovals } from "./erasure/eraser.ts";
import { expireRows } from "./expiry.ts";
import { settleIndexes } from "./indexing.ts";
import { Pass, type TableVisitor } from "./pass.ts";
import { trim } from "./retention.ts";
import type { Manner } from "./schedule.ts";
import { type KindOfWork, runInShares } from "./shares.ts";
import { sweepTable } from "./sweeper.ts";
import { compactBucket, tendBuckets } from "./tending.ts";

const TICK_MS = 60_000;
const TICK_BUDGET_MS = 10_000;
/** An alter builds its indexes for this long before it answers, so that those of a small table are in use by then. */
const INDEXING_SLICE_MS = 1000;
const ROLLUP_DELAY_MS = 50;
/**
 * A view follows a write at once. After a run of this many changes it rests for some times as long as that took, so that
 * under load its batches are large, and a group that many of the changes touch is written once for all of them.
 */
const BUSY_VIEW_CHANGES = 100;
const VIEW_REST_FACTOR = 2;
const VIEW_REST_MS_MAX = 500;
/** Of the tables that are visited side by side. A round of tiering may take a good part of the process's memory. */
const TIERINGS_AT_ONCE = 1;
const FEEDERS_AT_ONCE = 4;

export interface UpkeepOptions {
  /** Whether anything runs that no caller is waiting for. */
  readonly background: boolean;
  readonly lake: () => Promise<Lake>;
  readonly onError?: (error: unknown) => void;
}

/** Runs `work` once the room has a place. If the wait has used up the budget, it is left for later. */
async function inTurn(room: Room, budget: Budget, work: () => Promise<boolean>): Promise<boolean> {
  const atOnce = room.tryEnter(1);
  using _place = atOnce ?? await room.enter(1);
  return (atOnce !== undefined || !budget.spent) && await work();
}

export class Upkeep {
  readonly router: Router;
  readonly #background: Background;
  readonly #tierings = new Room(TIERINGS_AT_ONCE);
  readonly #feeders = new Room(FEEDERS_AT_ONCE);
  #ticks = true;

  constructor(private readonly context: Context, private readonly options: UpkeepOptions) {
    this.router = new Router(context, (bucket) => this.#committed(bucket));
    this.#background = new Background(context, options.background, (error) => this.#report(error));
    this.#tickLater();
  }

  /** For an instance whose passes a cron runs. What follows its own writes still runs in the background. */
  stopTicking(): void {
    this.#ticks = false;
  }

  /** Waits for background work to reach the end of its step. */
  close(): Promise<void> {
    return this.#background.close();
  }

  #committed(bucket: BucketRef): void {
    const table = this.router.table(bucket.tableName);
    this.changed(table);
    const isDue = (): boolean => bucket.actor.fullness >= 1 || this.router.residents.isCrowding(bucket.actor);
    if (!isDue()) return;
    const { flushed } = bucket.actor.knownManifest;
    this.#background.start(`flush ${bucket.name}`, 0, async () => {
      // Only a flush since then will do. A bucket that was evicted meanwhile is empty too, but has all that to replay.
      if (bucket.actor.knownManifest.flushed > flushed && !isDue()) return;
      await unlessSwept(bucket.actor.flush(false), true);
      const compact = (): Promise<boolean> => compactBucket(table, bucket, this.#budget(), false);
      this.#background.start(`compact ${bucket.name}`, 0, () => unlessSwept(compact(), true));
    });
  }

  /** Tells a table's followers, views, rollups and lake that it has new changes. */
  changed(table: OpenTable): void {
    table.wakeups.wake();
    const metadata = table.actor.cached?.metadata;
    if (metadata?.lake) {
      this.#background.start(table.tasks.tiering, metadata.lake.freshnessMs, () => this.#tier(table, this.#budget()));
    }
    for (const { name, isView } of metadata?.data.dependents ?? []) this.feedSoon(this.router.table(name), isView);
  }

  /** For a view or a rollup whose source may have changes that it lacks. */
  feedSoon(target: OpenTable, isView = false): void {
    const { feeding } = target.tasks;
    if (isView) this.#background.start(feeding, "none", () => this.#followAndRest(target));
    else this.#background.start(feeding, ROLLUP_DELAY_MS, () => this.#feed(target, this.#budget()));
  }

  /** For a table whose indexes have just been changed. What takes longer than a moment goes on in the background. */
  async startIndexing(table: OpenTable): Promise<void> {
    const { host, owed } = this.context;
    const work = this.#indexAWhile(table).catch((error) => this.#report(error)).finally(() => owed.delete(work));
    owed.add(work);
    // Its last step may have to wait for a long merge.
    const { promise: timedOut, resolve } = Promise.withResolvers<void>();
    const cancel = host.timer(2 * INDEXING_SLICE_MS, resolve);
    await Promise.race([work, timedOut]).finally(cancel);
  }

  async #indexAWhile(table: OpenTable): Promise<void> {
    if (await settleIndexes(table, this.#budget(INDEXING_SLICE_MS))) return;
    this.#background.start(`index ${table.name}`, 0, () => settleIndexes(table, this.#budget()));
  }

  /** Resolves once no read has the rows. Their history goes later, starting in the background. */
  async erase(
    table: OpenTable,
    where: unknown,
    { signal = this.#background.closing, callId }: { signal?: AbortSignal; callId?: string } = {},
  ): Promise<{ rows: number }> {
    const result = await erase(table, where, this.options.lake, { signal, callId });
    this.#background.start(table.tasks.erasing, 0, () => this.#advanceErasures(table, this.#budget()));
    return result;
  }

  /** For a table that is to get a view or a rollup, which cannot start while rows are being blanked. */
  finishRemovals(table: OpenTable): Promise<void> {
    return finishRemovals(table, this.options.lake, this.#background.closing);
  }

  /** An erasure that cannot go on stops nothing else. */
  #advanceErasures(table: OpenTable, budget: Budget): Promise<boolean> {
    return new Eraser(table, this.options.lake, budget, this.#background.closing).run().catch((error) => {
      if (hasCode(error, "not_found")) throw error;
      this.#report(error);
      return false;
    });
  }

  async #followAndRest(view: OpenTable): Promise<void> {
    const { host } = this.context;
    const began = host.now();
    const feeder = await feed(view, this.options.lake, this.#budget());
    if (!feeder || feeder.changesRead < BUSY_VIEW_CHANGES) return;
    await sleep(host, Math.min(VIEW_REST_MS_MAX, VIEW_REST_FACTOR * (host.now() - began)), this.#background.closing);
  }

  /** Maintains the tables that are due, and sweeps dropped ones. Returns whether everything is up to date. */
  maintainAll(budget: Budget, force: boolean): Promise<boolean> {
    return this.#pass(budget, { force, routine: false });
  }

  /**
   * One run of a cron. It leaves small chores for later, as a tick does, but tiers every lake, since the next run may be
   * far off. Returns whether nothing is overdue.
   */
  runCron(budget: Budget): Promise<boolean> {
    return this.#pass(budget, { force: true, routine: true });
  }

  #pass(budget: Budget, manner: Manner): Promise<boolean> {
    const report = (error: unknown): void => this.#report(error);
    const visit: TableVisitor = (table, share, chores) => this.#visit(table, share, manner.force, report, chores);
    return new Pass(this.router, budget, manner, visit).run();
  }

  /** Returns whether everything is up to date. If the table is a view or a rollup that cannot go on, it throws why. */
  async maintain(table: OpenTable, budget: Budget, force: boolean): Promise<boolean> {
    const failures: unknown[] = [];
    await this.#note(table);
    const onStuck = (error: unknown): void => void failures.push(error);
    const hasFedSources = await this.#feedSources(table, budget, onStuck);
    const done = await this.#visit(table, budget, force, onStuck) && hasFedSources;
    await this.#note(table);
    if (failures.length > 0) throw failures[0];
    return done;
  }

  /** Work outside a pass leaves trash too, so it puts its table on the schedule as a write would. */
  async #note(table: OpenTable): Promise<void> {
    const { check, blobs: { notes } } = await table.actor.state();
    const note = notes?.needed();
    if (!note) return;
    // The check keeps it from writing for a table that has been dropped or gated. Any other change has left a note.
    if (await this.context.store.tryCommit("schedule upkeep", { checks: [check], sets: [note.put] })) {
      notes!.landed(note);
    }
  }

  /**
   * A view or a rollup that fails stops nothing else: `onStuck` is told if it is this table. Without `force`, work that another
   * instance has in hand is left to it. Without `chores`, the table's state must just have been refreshed.
   */
  async #visit(
    table: OpenTable,
    budget: Budget,
    force: boolean,
    onStuck: (error: unknown) => void,
    chores = true,
  ): Promise<boolean> {
    const { metadata } = await (chores ? table.actor.refresh() : table.actor.state());
    const kinds: KindOfWork[] = [];
    if (metadata.source) {
      kinds.push(this.#feedingWork(table, (error) => {
        onStuck(error);
        return false;
      }));
    }
    // Before those that follow its deletes. A table that has lost its ttl may have a queue left to clear.
    if (metadata.data.ttl !== undefined) kinds.push({ run: (share) => expireRows(table, share), insists: force });
    for (const { name } of metadata.data.dependents) {
      kinds.push(this.#feedingWork(this.router.table(name), (error) => {
        this.#report(error);
        return hasCode(error, "not_found");
      }));
    }
    if (metadata.lake) {
      const tier = async (share: Budget): Promise<boolean> =>
        !(force || await this.#isStale(table)) || inTurn(this.#tierings, share, () => this.#tier(table, share));
      kinds.push({ run: tier, insists: false });
    }
    if (metadata.hasUnsettledIndexes) kinds.push({ run: (share) => settleIndexes(table, share), insists: force });
    if (metadata.erasures.length > 0) {
      kinds.push({ run: (share) => this.#advanceErasures(table, share), insists: force });
    }
    if (!chores) return runInShares(kinds, budget);
    kinds.push(
      { run: (share) => tendBuckets(table, share, force), insists: force },
      { run: async (share) => trim(table, await table.actor.latestUnsealed(), share), insists: force },
      // The sweeper has to keep up with the trash of both.
      { run: async (share) => sweepTable(table, await table.actor.latestUnsealed(), share), insists: force, weight: 2 },
    );
    return runInShares(kinds, budget);
  }

  /** `onFailure` says whether the view or rollup counts as up to date. */
  #feedingWork(target: OpenTable, onFailure: (error: unknown) => boolean): KindOfWork {
    const run = (share: Budget): Promise<boolean> =>
      inTurn(this.#feeders, share, () => this.#feed(target, share)).catch(onFailure);
    return { run, insists: false };
  }

  async #feed(target: OpenTable, budget: Budget): Promise<boolean> {
    const feeder = await feed(target, this.options.lake, budget);
    if (feeder && !feeder.isLevel()) return false;
    throwIfFaulty(feeder?.record);
    return true;
  }

  /** Feeds the views and rollups that a view reads, the furthest first. Returns whether all are level. */
  async #feedSources(table: OpenTable, budget: Budget, onStuck: (error: unknown) => void): Promise<boolean> {
    const { view } = (await table.actor.refresh()).metadata;
    if (!view) return true;
    const source = this.router.table(view.sourceName);
    const onSourceStuck = (error: unknown): false => {
      onStuck(errorForSource(table, source, error));
      return false;
    };
    const areFurtherLevel = await this.#feedSources(source, budget, onSourceStuck).catch(onSourceStuck);
    return await this.#feed(source, budget).catch(onSourceStuck) && areFurtherLevel;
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
    const tick = async (): Promise<void> => {
      if (!this.#ticks) return;
      await this.#pass(this.#budget(TICK_BUDGET_MS), { force: false, routine: true }).finally(() => this.#tickLater());
    };
    this.#background.start(this, TICK_MS, tick);
  }

  #report(error: unknown): void {
    if (hasCode(error, "not_found")) return;
    this.context.counters.upkeepFailures++;
    this.options.onError?.(error);
  }
}
