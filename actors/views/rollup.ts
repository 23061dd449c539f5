// Applies a source table's new rows to a rollup, exactly once. Each batch is recorded before it is applied, by its
// number and its stretch of the source's feed, so whoever finds it open applies the same rows under the same mark.
import { assert } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { rollupMapper } from "../../storage/query/rollup_mapping.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { Budget } from "../budget.ts";
import { encodeCursor, parseCursor } from "../feed/cursor.ts";
import { readFeed } from "../feed/feed.ts";
import { changesIn, type FeedPage } from "../feed/page.ts";
import { snapshotCursor } from "../feed/snapshot.ts";
import { Tail } from "../feed/tail.ts";
import { applyTrimming } from "../feed/trimming.ts";
import { isOversize, isPartlyOversize, type PieceWriter, stepBatch, writeSome } from "../jobs/pieces.ts";
import type { Lake } from "../lake/port.ts";
import { readBounds } from "../metadata/bounds.ts";
import { ROLLUP_JOB } from "../metadata/job_records.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { toBatch } from "../read/columns.ts";
import type { ColdRequest, ColdRows } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import { Op } from "../tablet/changelog.ts";
import { sift } from "../write/sift.ts";
import type { RollupRecord } from "./progress.ts";

const BATCH_CHANGES_MAX = 10_000;
const ERROR_LENGTH_MAX = 2000;

/** The rows that the pages add to their table, as the columns of `source`. Those that were not read are empty. */
function gainedRows(source: TableState, pages: readonly FeedPage[]): Batch {
  const { columns } = source.metadata;
  const cells = columns.map((): Cell[] => []);
  let length = 0;
  for (const page of pages) {
    const indexes = page.columns.map(({ id }) => source.metadata.indexOfId(id));
    for (const segment of page.segments) {
      for (let row = 0; segment.kind === "rows" && row < segment.length; row++) {
        if (segment.ops && segment.ops[row] !== Op.insert && segment.ops[row] !== Op.upsert) continue;
        indexes.forEach((index, place) => cells[index].push(segment.after.vectors[place].cells[row]));
        length++;
      }
    }
  }
  return toBatch(columns, length, cells);
}

export class Rollup {
  readonly #source: OpenTable;
  /** The cursor that the step under way started from. */
  #from: string | undefined;

  constructor(
    private readonly target: OpenTable,
    private readonly state: TableState,
    private readonly lake: () => Promise<Lake>,
  ) {
    this.#source = target.router.table(state.metadata.rollup!.sourceName);
  }

  /** Fixes the moment from which the rollup counts, unless that has been done. */
  async start(): Promise<Check & { record: RollupRecord }> {
    const { store } = this.target.context;
    for (;;) {
      const [current, entry] = await store.getMany([this.state.check.key, this.state.keys.named("job", ROLLUP_JOB)]);
      const state = await this.target.actor.observe(current);
      if (state.keys.space !== this.state.keys.space) throw noSuchTable(this.target.name);
      const record = recordOf<RollupRecord>(entry);
      if (record) return { ...entry, record };
      // A log's snapshot starts at each bucket's log start, which must not move between two readings of one batch.
      const source = await this.#source.actor.refresh();
      if (!await applyTrimming(this.#source, source)) continue;
      const cold = source.metadata.lake && !source.keyed && (await readBounds(source)).lost !== "" ? true : undefined;
      const from = encodeCursor({ ...await snapshotCursor(this.#source), cold });
      const first: RollupRecord = { batch: 0, from, skipped: 0 };
      // With the source checked, a lake that has seen no record yet can drop no partition that the snapshot has.
      await store.tryCommit("start a rollup", {
        checks: [entry, state.check, source.check],
        sets: [[entry.key, encodeRecord(first)]],
      });
    }
  }

  /** Returns whether the target has every row that its source had at the call. A failure is recorded, for `describe`. */
  async run(budget: Budget): Promise<boolean> {
    try {
      return await this.#run(budget);
    } catch (error) {
      await this.#recordFailure(error).catch(() => {});
      throw error;
    }
  }

  /** Only a failure at the place where the rollup still stands is worth telling. */
  async #recordFailure(error: unknown): Promise<void> {
    const { record, ...entry } = await this.start();
    const message = (error instanceof Error ? error.message : String(error)).slice(0, ERROR_LENGTH_MAX);
    if (record.from === this.#from && record.error !== message) await this.#store(entry, { ...record, error: message });
  }

  async #run(budget: Budget): Promise<boolean> {
    for (let steps = 0; steps === 0 || !budget.spent; steps++) {
      const { record, ...entry } = await this.start();
      this.#from = record.from;
      // Retention may pass the record's cursor as soon as another instance has moved it on.
      const unlessMoved = async (error: unknown): Promise<undefined> => {
        if ((await this.start()).versionstamp === entry.versionstamp) throw error;
      };
      if (record.openedAt !== undefined) {
        const pages = await this.#reread(record).catch(unlessMoved);
        if (pages) await this.#apply(entry, record, pages);
        continue;
      }
      const page = await this.#read(record.from, BATCH_CHANGES_MAX).catch(unlessMoved);
      if (!page) continue;
      const count = changesIn(page);
      if (count === 0) {
        const isNews = page.cursor !== record.from || record.error !== undefined;
        if (isNews) await this.#store(entry, { ...record, from: page.cursor, error: undefined });
        if (page.caughtUp) return true;
        continue;
      }
      const openedAt = this.target.context.host.now();
      const open = { ...record, batch: record.batch + 1, openedAt, count, to: page.cursor };
      const opened = await this.#store(entry, open);
      if (opened && await this.#apply(opened, open, [page]) && page.caughtUp) return true;
    }
    return false;
  }

  /** Returns the record's new check, unless it has changed. */
  async #store(check: Check, record: RollupRecord): Promise<Check | undefined> {
    const { store } = this.target.context;
    const outcome = await store.commit({ checks: [check], sets: [[check.key, encodeRecord(record)]] });
    if (outcome.kind === "unknown") throw unavailable("record a rollup's progress", outcome.cause);
    return outcome.kind === "landed" ? { key: check.key, versionstamp: outcome.versionstamp } : undefined;
  }

  async #read(cursor: string, limit: number): Promise<FeedPage> {
    const columnIds = this.state.metadata.rollup!.sourceColumnIds;
    const { lake } = this;
    const source = this.#source;
    async function* cold(request: ColdRequest): AsyncGenerator<ColdRows> {
      yield* (await lake()).coldRows(source, { ...request, heldFor: "rollup" });
    }
    using visit = Tail.open(source).visit();
    return await readFeed(source, parseCursor(cursor)!, { limit, columnIds, cold, visit });
  }

  async #reread({ from, count }: RollupRecord): Promise<FeedPage[]> {
    const pages: FeedPage[] = [];
    for (let left = count!; left > 0; left -= changesIn(pages.at(-1)!)) {
      assert(!pages.at(-1)?.caughtUp, "a rollup's batch is shorter than it was");
      pages.push(await this.#read(pages.at(-1)?.cursor ?? from, left));
    }
    return pages;
  }

  /** Returns whether it was this call that closed the batch. */
  async #apply(guard: Check, record: RollupRecord, pages: readonly FeedPage[]): Promise<boolean> {
    const [source, state] = [await this.#source.actor.state(), await this.target.actor.state()];
    if (state.keys.space !== this.state.keys.space) throw noSuchTable(this.target.name);
    const mapped = rollupMapper(state.metadata, source.metadata)(gainedRows(source, pages));
    const { rows, refused } = sift(this.target, state, "upsert", mapped);
    const writePiece: PieceWriter = (piece, request) =>
      writeSome(this.target, rows, piece, request).catch((error) => {
        if (piece.length > 1 && (isOversize(error) || isPartlyOversize(error))) return undefined;
        throw error;
      });
    const request = { op: "upsert", anyRows: true, lenient: true, namedBy: state } as const;
    const step = await stepBatch(this.target, { name: ROLLUP_JOB, record, guard }, rows, request, writePiece);
    if (step.pieces) {
      await this.#store(guard, { ...record, pieces: step.pieces });
      return false;
    }
    const skipped = record.skipped + refused.length + step.skipped;
    return await this.#store(guard, { batch: record.batch, from: record.to!, skipped }) !== undefined;
  }
}
