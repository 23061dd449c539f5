// Applies a source table's changes to a view or a rollup, exactly once. Each batch is recorded before it is applied, by
// its number and its stretch of the source's feed, so whoever finds it open makes the same rows, and writes them under the
// same mark. Every write checks the record, so an instance that is slow to hear of the next batch applies nothing.
//
// What a stretch of changes comes to is for `rollup.ts` and `view.ts` to say.
import { assert, FreshetError } from "../../storage/errors.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { Budget } from "../budget.ts";
import { type Cursor, encodeCursor, parseCursor } from "../feed/cursor.ts";
import { readFeed } from "../feed/feed.ts";
import { changesIn, type FeedPage, pageLimit } from "../feed/page.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { Tail } from "../feed/tail.ts";
import { applyTrimming } from "../feed/trimming.ts";
import { inPieces, isOversizeSomewhere, type PieceWriter, stepBatch, writeSome } from "../jobs/pieces.ts";
import type { Lake } from "../lake/port.ts";
import { readBounds } from "../metadata/bounds.ts";
import { FEEDER_JOB } from "../metadata/job_records.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { ColdReader, ColdRequest, ColdRows } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import type { WriteRequest } from "../write/check.ts";
import { type FeederRecord, hasPassed, owesRows } from "./progress.ts";

export const PAGE_CHANGES_MAX = 10_000;
const ERROR_LENGTH_MAX = 2000;

/** The record, and the check that holds for as long as it is the record. */
export interface FeederJob {
  readonly record: FeederRecord;
  readonly guard: Check;
}

/** Takes in the pages of one batch. It may hold memory until it is disposed of. */
export interface BatchDraft extends Disposable {
  add(page: FeedPage): void | Promise<void>;
  /** The same changes and the same open `record` must give the same rows, however they were paged. */
  finish(record: FeederRecord): ReadyBatch | Promise<ReadyBatch>;
}

export interface ReadyBatch {
  readonly rows: Rows;
  /** For writing those of the rows. */
  request(piece: readonly number[]): WriteRequest;
  /** How many rows to write at a time, if not all. */
  readonly pieceRows?: number;
  /** What the record keeps once the batch is done. `skipped` counts the rows that the buckets passed over. */
  closing(skipped: number): Omit<FeederRecord, "batch" | "from">;
}

/** The changes from the record's cursor up to `to`. */
export interface FeedStretch {
  readonly count: number;
  readonly to: string;
  readonly caughtUp: boolean;
  /** What the record must have while their batch is open. */
  readonly opening?: Partial<FeederRecord>;
}

export type FirstRecord = Omit<FeederRecord, "batch" | "from">;

/** Ends a step that has stored nothing of its batch, so that the next begins with what is known now. */
export class StartsAgain extends Error {}

/** The record that each key space was last seen to have. */
const lastSeen = new WeakMap<Blobs, FeederRecord>();

/** Whether the rows had all of that commit when this was the record. */
function shows(record: FeederRecord | undefined, commit: Stamp | undefined): boolean {
  // An error may be left from a failure that has passed, and only a step takes it away.
  if (!record || commit === undefined || record.error !== undefined) return false;
  return !owesRows(record) && hasPassed(record.from, commit);
}

export abstract class Feeder<Draft extends BatchDraft = BatchDraft> {
  protected readonly source: OpenTable;
  /** The record as this feeder last saw it. */
  record: FeederRecord | undefined;
  /** How many changes it has read. */
  changesRead = 0;
  /** Whether it has applied all that its source had at some moment since it was made. */
  #hasCaughtUp = false;

  constructor(
    protected readonly target: OpenTable,
    protected state: TableState,
    private readonly lake: () => Promise<Lake>,
  ) {
    this.source = target.router.table(state.metadata.source!.sourceName);
  }

  /** What the first record has besides its cursor. */
  protected abstract firstRecord(snapshot: Cursor, source: TableState): FirstRecord | Promise<FirstRecord>;

  protected abstract newDraft(record: FeederRecord): Draft | Promise<Draft>;

  /** Whether what this instance knows of the source leaves it work that the feed does not show. */
  protected hasOtherWork(_record: FeederRecord): boolean {
    return false;
  }

  /** Reads the next batch into `draft`. It may take a step of other work instead, which must come first. */
  protected abstract gather(job: FeederJob, draft: Draft, budget: Budget): Promise<FeedStretch | "other work">;

  /** Fixes the moment from which it counts, unless that has been done. */
  async start(): Promise<FeederJob> {
    const { store } = this.target.context;
    for (;;) {
      const [current, entry] = await store.getMany([this.state.check.key, this.state.keys.named("job", FEEDER_JOB)]);
      const state = await this.target.actor.observe(current);
      if (state.keys.space !== this.state.keys.space) throw noSuchTable(this.target.name);
      const record = this.observe(entry);
      if (record) return { record, guard: entry };
      // A log's snapshot starts at each bucket's log start, which must not move between two readings of one batch.
      const source = await this.source.actor.refresh();
      if (source.metadata.erasures.some(({ stage }) => stage === "blanking")) {
        const why = `rows of ${this.source.name} are being erased. It starts once upkeep has done that.`;
        throw new FreshetError("unavailable", `Cannot start ${this.target.name} yet: ${why}`);
      }
      if (!await applyTrimming(this.source, source)) continue;
      const cold = source.metadata.lake && !source.keyed && (await readBounds(source)).lost !== "" ? true : undefined;
      const snapshot: Cursor = { ...await snapshotCursor(this.source), cold };
      const first: FeederRecord = {
        batch: 0,
        from: encodeCursor(snapshot),
        ...await this.firstRecord(snapshot, source),
      };
      // With the source checked, a lake that has seen no record yet can drop no partition that the snapshot has.
      await store.tryCommit("start a view or a rollup", {
        checks: [entry, state.check, source.check],
        sets: [[entry.key, encodeRecord(first)]],
      });
    }
  }

  /** Takes in a reading of the record's key. */
  observe(entry: KvEntry): FeederRecord | undefined {
    const record = recordOf<FeederRecord>(entry);
    if (record) this.#saw(record);
    return record;
  }

  /** Whether its rows have all that its source had when it was made, or all up to a commit of that time. */
  isLevel(through?: Stamp): boolean {
    const { record } = this;
    const hasRead = shows(record, through) || (this.#hasCaughtUp && !owesRows(record!));
    return hasRead && !this.hasOtherWork(record!);
  }

  /**
   * Returns whether it `isLevel`. A failure is recorded, for `describe`. The feeders of one table take turns, a step at a
   * time, so that a fresh read does not wait for one that follows a busy source.
   */
  async run(budget: Budget, through?: Stamp): Promise<boolean> {
    do {
      await this.target.tasks.feeding.run(async () => {
        // The turns before this one may have done all that it wants.
        const seen = lastSeen.get(this.state.blobs);
        if (shows(seen, through)) this.record = seen;
        if (!this.isLevel(through)) await this.#stepOrRecordFailure(budget);
      });
    } while (!this.isLevel(through) && !budget.spent);
    return this.isLevel(through);
  }

  /** Returns the job with that record, unless its own has been replaced or one of the `checks` fails. */
  protected async store(
    { guard }: FeederJob,
    record: FeederRecord,
    checks: Check[] = [],
  ): Promise<FeederJob | undefined> {
    const { store } = this.target.context;
    const outcome = await store.commit({ checks: [guard, ...checks], sets: [[guard.key, encodeRecord(record)]] });
    if (outcome.kind === "unknown") throw unavailable(`record the progress of ${this.target.name}`, outcome.cause);
    if (outcome.kind !== "landed") return undefined;
    this.#saw(record);
    return { record, guard: { key: guard.key, versionstamp: outcome.versionstamp } };
  }

  protected get cold(): ColdReader {
    const { lake, source } = this;
    return async function* (request: ColdRequest): AsyncGenerator<ColdRows> {
      yield* (await lake()).coldRows(source, { ...request, heldFor: "dependent" });
    };
  }

  protected async read(cursor: string, changesMax: number): Promise<FeedPage> {
    const columnIds = this.state.metadata.source!.sourceColumnIds;
    const limit = pageLimit(Math.min(changesMax, PAGE_CHANGES_MAX), columnIds.length);
    const { cold, source } = this;
    using visit = Tail.open(source).visit();
    return await readFeed(source, parseCursor(cursor)!, { limit, columnIds, cold, visit });
  }

  /** Reads the open batch into `draft`. A page may have fewer changes than were asked for, or none. */
  protected async reread({ record: { from, count } }: FeederJob, draft: Draft): Promise<void> {
    for (let left = count!, cursor = from; left > 0;) {
      const page = await this.read(cursor, left);
      await draft.add(page);
      left -= changesIn(page);
      cursor = page.cursor;
      assert(left === 0 || !page.caughtUp, "an open batch is shorter than it was");
    }
  }

  #saw(record: FeederRecord): void {
    this.record = record;
    lastSeen.set(this.state.blobs, record);
  }

  async #stepOrRecordFailure(budget: Budget): Promise<void> {
    const job = await this.start();
    try {
      await this.#step(job, budget);
    } catch (error) {
      if (error instanceof StartsAgain) return;
      const reached = this.record!;
      const now = await this.start().catch(() => Promise.reject(error));
      // Once another instance has moved the record on, retention may pass its cursor, and the state is of a later batch.
      const { from, batch, takeOut } = now.record;
      const isSameTakeOut = takeOut?.id === reached.takeOut?.id &&
        takeOut?.stages.length === reached.takeOut?.stages.length;
      if (from !== reached.from || batch !== reached.batch || !isSameTakeOut) return;
      const message = (error instanceof Error ? error.message : String(error)).slice(0, ERROR_LENGTH_MAX);
      if (now.record.error !== message) await this.store(now, { ...now.record, error: message }).catch(() => {});
      throw error;
    }
  }

  async #step(job: FeederJob, budget: Budget): Promise<void> {
    const { record } = job;
    const began = this.target.context.host.now();
    using draft = await this.newDraft(record);
    if (record.openedAt !== undefined) {
      await this.reread(job, draft);
      await this.#apply(job, await draft.finish(record), began, budget);
      return;
    }
    const stretch = await this.gather(job, draft, budget);
    if (stretch === "other work") return;
    const { count, to, caughtUp, opening } = stretch;
    this.changesRead += count;
    if (to === record.from && record.error === undefined) {
      this.#hasCaughtUp ||= caughtUp;
      return;
    }
    const open = { ...record, ...opening, batch: record.batch + 1, openedAt: began, count, to };
    const batch = await draft.finish(open);
    const isDone = batch.rows.length === 0
      ? await this.store(job, { batch: record.batch, from: to, ...batch.closing(0) }) !== undefined
      : await this.#open(job, open, batch, began, budget);
    this.#hasCaughtUp ||= isDone && caughtUp;
  }

  async #open(job: FeederJob, open: FeederRecord, batch: ReadyBatch, began: number, budget: Budget): Promise<boolean> {
    const opened = await this.store(job, { ...open, pieces: inPieces(batch.rows.length, batch.pieceRows ?? Infinity) });
    return opened !== undefined && await this.#apply(opened, batch, began, budget);
  }

  /** Returns whether it was this call that closed the batch. `began` is when the reading of its changes did. */
  async #apply(first: FeederJob, batch: ReadyBatch, began: number, budget: Budget): Promise<boolean> {
    const { target, target: { context: { host } } } = this;
    const { rows } = batch;
    const writePiece: PieceWriter = (piece, { mark, guard }) =>
      writeSome(target, rows, piece, { ...batch.request(piece), mark, guard }).catch((error) => {
        if (piece.length > 1 && isOversizeSomewhere(error)) return undefined;
        throw error;
      });
    // Whoever goes on must read the changes again, so it writes for as long as it has read, whatever its budget.
    const worthUntil = host.now() + (host.now() - began);
    for (let job: FeederJob | undefined = first; job;) {
      const { record }: FeederJob = job;
      const step = await stepBatch(target, { name: FEEDER_JOB, ...job }, rows, batch.request([]), writePiece);
      if (!step.pieces) {
        return await this.store(job, { batch: record.batch, from: record.to!, ...batch.closing(step.skipped) }) !==
          undefined;
      }
      job = await this.store(job, { ...record, pieces: step.pieces });
      if (budget.spent && host.now() >= worthUntil) break;
    }
    return false;
  }
}
