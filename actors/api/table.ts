// The embedded Table. It converts between users' values and the engine's, and leaves the work to the layers below.
import { invalid } from "../../storage/errors.ts";
import type { RecordBatch } from "../../storage/formats/arrow/lib.ts";
import { fromArrow } from "../../storage/formats/read.ts";
import { isArrow } from "../../storage/formats/source.ts";
import type { Source } from "../../storage/formats/source_types.ts";
import { Batch, type Rows, type WriteOp } from "../../storage/schema/batch.ts";
import { copyOf } from "../../storage/schema/copy.ts";
import { declaredAfter, type DeclaredColumns } from "../../storage/schema/declared_columns.ts";
import { checkTableName, parseAlteration } from "../../storage/schema/definition.ts";
import type { Alteration } from "../../storage/schema/definition_types.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { viewTableDefinition } from "../../storage/schema/view_definition.ts";
import { commitBulk } from "../bulk/committer.ts";
import { load } from "../bulk/load.ts";
import type { BulkMessage, BulkPlan, BulkRequest, PartitionStatistics } from "../bulk/plan.ts";
import { planBulk } from "../bulk/planner.ts";
import { checkMessages, checkPlan } from "../bulk/shapes.ts";
import { statisticsOf } from "../bulk/statistics.ts";
import { PlanWriter } from "../bulk/writer.ts";
import { Consumers } from "../feed/consumers.ts";
import { ConsumerGroups } from "../feed/groups/groups.ts";
import type { DeadLetter, SlotsRequest, SyncReply, SyncRequest } from "../feed/groups/protocol.ts";
import type { StoredSlotsPage } from "../feed/groups/slots_page.ts";
import type { ChangeHandler } from "../feed/groups/worker.ts";
import type { FeedPage } from "../feed/page.ts";
import { type ChangesRequest, readChanges } from "../feed/reading.ts";
import { importRows } from "../jobs/import.ts";
import { dropPartitions, livePartitions, rescale } from "../layout/rescale.ts";
import { alterTable } from "../metadata/catalog.ts";
import { widenDependents } from "../metadata/dependents_widening.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import { onOneLayout, withTableState } from "../metadata/staleness.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { aggregate, type AggregateRequest, type AggregateResult, resultRows } from "../read/aggregate.ts";
import { type FoundRows, lookup } from "../read/lookup.ts";
import { untilOutgrown } from "../read/outgrown.ts";
import { type ColdRequest, explainScan, openScan, type Scan, type ScanRequest } from "../read/scan.ts";
import { lookupOrInsert, lookupWithin } from "../read/scoped_lookup.ts";
import { foundRows, getRow } from "../read/single_gets.ts";
import type { OpenTable } from "../router/router.ts";
import { deleteWhere } from "../upkeep/erasure/delete_where.ts";
import { expireRows } from "../upkeep/expiry.ts";
import { catchUp } from "../views/fresh.ts";
import type { StepWritten } from "../write/atomic/commit.ts";
import { markKey } from "../write/check.ts";
import { ChunkedRows } from "../write/large_call.ts";
import { write, writeChunks } from "../write/write.ts";
import { keepDeadLetter } from "./dead_letters.ts";
import { define } from "./define.ts";
import { describe, describeShape, stats, type StatsWithCold, toPartitions } from "./describe.ts";
import type { Engine } from "./engine.ts";
import { embeddedChanges, embeddedConsume, embeddedWatch } from "./live.ts";
import { checkOptionNames, checkRemovalOptions, evolveIn, freshIn, staleMsIn } from "./options.ts";
import { withRowsDecoded } from "./results.ts";
import type * as api from "./types.ts";

type Row = Record<string, unknown>;

/** Nothing has checked them. */
export interface AnyWriteOptions extends api.WriteOptions {
  columns?: readonly string[];
  if?: unknown;
  returning?: boolean;
}

export interface StoredWriteResult extends StepWritten {
  readonly duplicate: boolean;
}

type Freshly<Request> = Request & { readonly fresh?: boolean; readonly signal?: AbortSignal };

export type LookupRequest = Freshly<api.LookupOptions & { insert?: boolean }>;

const PAGE_ROWS_DEFAULT = 1000;

/** One row, an array of rows, or Arrow data. */
export function toInput(rows: unknown): Rows | Promise<Rows> {
  if (Array.isArray(rows) || rows instanceof Batch) return rows;
  return isArrow(rows) ? fromArrow(rows) : [rows];
}

/**
 * Its rows are untyped. The types that users see come from `Table`, and are checked here as values. Only `ScopedTable`
 * passes a `scope`, and never to a method of `Table`, which a program may hand any further argument.
 */
export class EmbeddedTable
  implements Omit<api.Table, "scan" | "page" | "aggregate" | "changes" | "watch" | "consume" | "createView" | "view"> {
  /** Its upserts keep the stored values of the columns that are not `declared`. */
  constructor(
    private readonly engine: Engine,
    readonly name: string,
    private readonly callId?: string,
    public declared?: DeclaredColumns,
  ) {}

  get consumers(): Consumers {
    return this.consumersOf(undefined);
  }

  consumersOf(scope: RowScope | undefined): Consumers {
    return new Consumers(() => this.#open, scope);
  }

  static isOf(engine: Engine, table: unknown): boolean {
    return table instanceof EmbeddedTable && table.engine === engine;
  }

  /** A handle for one attempt of a client's call. Its results cover what the call's earlier attempts did too. */
  forCall(callId: string): EmbeddedTable {
    return new EmbeddedTable(this.engine, this.name, callId, this.declared);
  }

  /** A handle for a program whose definition has those columns. */
  declaring(declared: DeclaredColumns): EmbeddedTable {
    return new EmbeddedTable(this.engine, this.name, this.callId, declared);
  }

  /** Looked up each time, since the router forgets a table that is dropped. */
  get #open(): OpenTable {
    if (this.engine.closing.aborted) throw this.engine.closing.reason;
    return this.engine.router.table(this.name);
  }

  /** Runs a call that may change the layout or the metadata, then tells those who follow the table. */
  #changing<T>(action: (table: OpenTable) => Promise<T>): Promise<T> {
    return this.engine.call(async () => {
      const table = this.#open;
      const result = await action(table);
      this.engine.upkeep.changed(table);
      return result;
    });
  }

  /** Runs a read, once the table is level if `options` ask for that. */
  #reading<T>(options: Freshly<unknown> | undefined, read: () => T | Promise<T>): Promise<T> {
    return this.engine.call(() => freshIn(options) ? this.catchUp(options!.signal).then(read) : read());
  }

  /** Resolves once a view or a rollup has all that was acknowledged before the call. */
  catchUp(signal?: AbortSignal): Promise<void> {
    const { engine } = this;
    return engine.call(() => catchUp(this.#open, engine.lake, engine.orClosing(signal), expireRows), signal);
  }

  createView(options: { readonly name: string } & api.CreateOptions): Promise<EmbeddedTable> {
    return this.engine.call(async () => {
      const definition = viewTableDefinition(this.name, options);
      const view = this.view(options);
      await define(this.engine, definition, evolveIn({ evolve: options.evolve }));
      return view;
    });
  }

  view(options: { readonly name: string }): EmbeddedTable {
    checkTableName(options?.name);
    return new EmbeddedTable(this.engine, options.name);
  }

  /** Gives `action` the cached state. If it is refused and that was stale, it runs again with a fresh one. */
  withState<T>(action: (state: TableState) => T | Promise<T>): Promise<T> {
    return this.engine.call(() => withTableState(this.#open.actor, action));
  }

  /** Makes sure that no column of the cached state is a float32 that has been widened since. */
  refreshIfRounding(): Promise<void> {
    return this.engine.call(async () => {
      const { actor } = this.#open;
      if (actor.cached?.metadata.columns.some(({ type }) => type.kind === "float32")) await actor.refresh();
    });
  }

  write(op: WriteOp | undefined, rows: unknown, options?: AnyWriteOptions): Promise<api.WriteResult> {
    const written = this.writeStored(op, rows, options);
    return options?.returning ? written.then(withRowsDecoded) : written as Promise<api.WriteResult>;
  }

  /** Like `write`, but the rows that it returns are as they are stored. */
  writeStored(
    op: WriteOp | undefined,
    rows: unknown,
    options?: AnyWriteOptions,
    scope?: RowScope,
  ): Promise<StoredWriteResult> {
    const { idempotencyKey, signal, columns, returning } = options ?? {};
    const { callId, declared } = this;
    const condition = copyOf(options?.if);
    return this.engine.call(async () => {
      if (op) checkOptionNames(op, options);
      const mark = scope ? scope.ownMark(markKey(idempotencyKey)) : markKey(idempotencyKey);
      const request = { op, columns, condition, returning, signal, mark, callId, declared, scope };
      const { rows: sent, changed, duplicate, unchanged, returned } = await (rows instanceof ChunkedRows
        ? writeChunks(this.#open, rows, request)
        : write(this.#open, toInput(rows), request));
      if (!unchanged) {
        return { rows: sent, changed, duplicate };
      }
      const result = { rows: sent, changed, duplicate, unchanged };
      return returned ? { ...result, returned } : result;
    }, signal);
  }

  append(rows: unknown, options?: AnyWriteOptions): Promise<api.WriteResult> {
    return this.write("append", rows, options);
  }

  upsert(rows: unknown, options?: AnyWriteOptions): Promise<api.WriteResult> {
    return this.write("upsert", rows, options);
  }

  insert(rows: unknown, options?: AnyWriteOptions): Promise<api.WriteResult> {
    return this.write("insert", rows, options);
  }

  patch(rows: unknown, options?: AnyWriteOptions): Promise<api.WriteResult> {
    return this.write("patch", rows, options);
  }

  delete(keys: unknown, options?: AnyWriteOptions): Promise<api.WriteResult> {
    return this.write("delete", keys, options);
  }

  deleteWhere(where: unknown, options?: api.Abortable): Promise<{ changed: number }> {
    return this.deleteMatching(where, options, undefined);
  }

  deleteMatching(
    where: unknown,
    options: api.Abortable | undefined,
    scope: RowScope | undefined,
  ): Promise<{ changed: number }> {
    return this.engine.call(() => {
      checkRemovalOptions("deleteWhere", options);
      return deleteWhere(this.#open, copyOf(where), { signal: this.engine.orClosing(options?.signal), scope });
    }, options?.signal);
  }

  erase(where: unknown, options?: api.Abortable): Promise<{ rows: number }> {
    return this.#changing((table) => {
      checkRemovalOptions("erase", options);
      const signal = this.engine.orClosing(options?.signal);
      return this.engine.upkeep.erase(table, copyOf(where), { signal, callId: this.callId });
    });
  }

  /** The stored rows of `keys`. With `insert`, it first inserts those that are missing. */
  lookup(keys: Rows, options: LookupRequest = {}, scope?: RowScope): Promise<FoundRows> {
    const staleMs = options.fresh ? 0 : options.staleMs ?? 0;
    return this.#reading(options, () => {
      if (!Array.isArray(keys) && !(keys instanceof Batch)) {
        throw invalid("Cannot look up keys: pass an array of them.");
      }
      if (options.insert) return lookupOrInsert(this.#open, keys, staleMs, scope);
      return scope ? lookupWithin(this.#open, keys, staleMs, scope) : lookup(this.#open, keys, staleMs);
    });
  }

  get(key: unknown, options?: api.LookupOptions): Promise<Row | null> {
    if (options?.fresh !== undefined) return this.getMany([key], options).then(([row]) => row);
    return this.engine.call(() => getRow(this.#open, key, staleMsIn(options)));
  }

  async getMany(keys: readonly unknown[], options?: api.LookupOptions): Promise<(Row | null)[]> {
    return foundRows(await this.lookup(keys, { ...options, insert: false, staleMs: staleMsIn(options) }));
  }

  async getOrInsert(keys: readonly unknown[]): Promise<(Row | null)[]> {
    return foundRows(await this.lookup(keys, { insert: true }));
  }

  openScan(request: Freshly<ScanRequest> = {}, anyOrder = false): Promise<Scan> {
    return this.#reading(request, async () => {
      const [table, { engine }] = [this.#open, this];
      async function* cold(request: ColdRequest): ReturnType<Parameters<typeof openScan>[2]> {
        yield* (await engine.lake()).coldRows(table, request);
      }
      return untilOutgrown(table.actor, await openScan(table, request, cold, anyOrder));
    });
  }

  async *scan(options?: Freshly<ScanRequest>): AsyncGenerator<Row> {
    checkOptionNames("scan", options);
    for await (const batch of (await this.openScan(options)).batches) yield* toRows(batch);
  }

  async *scanArrow(options?: Freshly<ScanRequest>): AsyncGenerator<RecordBatch> {
    checkOptionNames("scanArrow", options);
    const { toRecordBatch } = await import("../../storage/formats/arrow/writer.ts");
    for await (const batch of (await this.openScan(options)).batches) yield toRecordBatch(batch);
  }

  async page(options: Freshly<ScanRequest> = {}): Promise<api.Page<Row>> {
    checkOptionNames("page", options);
    const scan = await this.openScan({ ...options, limit: options.limit ?? PAGE_ROWS_DEFAULT });
    return { rows: (await Array.fromAsync(scan.batches)).flatMap(toRows), next: scan.next() };
  }

  async explain(options: Freshly<ScanRequest> = {}): Promise<api.Explanation> {
    checkOptionNames("explain", options);
    return await this.explainScan(options);
  }

  explainScan(request: Freshly<ScanRequest>): Promise<api.Explanation> {
    return this.#reading(request, () => explainScan(this.#open, request));
  }

  /** Like `aggregate`, but by column. The result holds memory until it is disposed of. */
  aggregateBatches(options: Freshly<AggregateRequest>, scope?: RowScope): Promise<AggregateResult> {
    return this.#reading(options, () => {
      checkOptionNames("aggregate", options);
      return aggregate(this.#open, options, {
        openScan: (request) => this.openScan({ ...request, scope }, true),
        closing: this.engine.closing,
      });
    });
  }

  async aggregate(options: Freshly<AggregateRequest>): Promise<Row[]> {
    return await resultRows(await this.aggregateBatches(options));
  }

  readChanges(request: Freshly<ChangesRequest> = {}): Promise<FeedPage> {
    return this.#reading(request, () => {
      const signal = request.waitMs ? this.engine.orClosing(request.signal) : request.signal;
      return readChanges(this.#open, { ...request, signal });
    });
  }

  changes(options: api.ChangesOptions = {}): AsyncGenerator<api.ChangePage<Row>> {
    return embeddedChanges(this.engine, this, options);
  }

  watch(options: api.WatchOptions = {}): AsyncGenerator<Row[]> {
    return embeddedWatch(this.engine, this, options);
  }

  consume(options: api.ConsumeOptions, handler: ChangeHandler): Promise<void> {
    return embeddedConsume(this.engine, this, options, handler);
  }

  dropConsumer(name: string): Promise<void> {
    return this.forgetConsumer(name, undefined);
  }

  forgetConsumer(name: string, scope: RowScope | undefined): Promise<void> {
    return this.engine.call(() => this.consumersOf(scope).drop(name));
  }

  syncGroup(name: string, request: SyncRequest, scope?: RowScope): Promise<SyncReply> {
    return this.engine.call(() => new ConsumerGroups(() => this.#open, scope).sync(name, request));
  }

  readGroup(name: string, request: SlotsRequest, scope?: RowScope): Promise<StoredSlotsPage> {
    const signal = this.engine.orClosing(request.signal);
    return this.engine.call(() => new ConsumerGroups(() => this.#open, scope).read(name, { ...request, signal }));
  }

  keepDeadLetter(group: string, table: string, letter: DeadLetter | undefined): Promise<void> {
    return this.engine.call(() => keepDeadLetter(this.engine, { table: this.name, group }, table, letter));
  }

  dropGroup(name: string): Promise<void> {
    return this.forgetGroup(name, undefined);
  }

  forgetGroup(name: string, scope: RowScope | undefined): Promise<void> {
    return this.engine.call(() => new ConsumerGroups(() => this.#open, scope).drop(name));
  }

  /** The part of the description that tells of no rows. */
  describeShape(scope: RowScope): Promise<api.Description> {
    return this.engine.call(() => describeShape(this.#open, scope));
  }

  describe(): Promise<api.Description> {
    return this.engine.call(() => describe(this.#open));
  }

  stats(options?: Freshly<unknown>): Promise<api.Stats> {
    return this.#reading(options, () => stats(this.#open));
  }

  /** Like `stats`, but it also counts the rows that only the lake has, and so fails if that cannot be read. */
  statsWithCold(): Promise<StatsWithCold> {
    return this.engine.call(() => stats(this.#open, () => this.engine.lake()));
  }

  alter(change: Alteration): Promise<api.Description> {
    return this.#changing(async (table) => {
      const alteration = parseAlteration(change);
      if (alteration.lake) await this.engine.lake();
      const tables = (name: string): TableActor => this.engine.router.table(name).actor;
      await alterTable(tables, this.name, alteration);
      if (this.declared instanceof Set) this.declared = declaredAfter(this.declared, alteration);
      if (alteration.widenColumns) await widenDependents(tables, this.name);
      // A ttl has an index of its own.
      const changesIndexes = alteration.addIndexes || alteration.dropIndexes || alteration.ttl !== undefined;
      if (changesIndexes) await this.engine.upkeep.startIndexing(table);
      return describe(table);
    });
  }

  partitions(): Promise<api.Partition[]> {
    return this.engine.call(() =>
      onOneLayout(this.#open.actor, async (state) => toPartitions(state, await livePartitions(state)))
    );
  }

  dropPartitions(where: Row): Promise<api.Partition[]> {
    return this.#changing(async (table) => {
      const dropped = await dropPartitions(table, where);
      return toPartitions(await table.actor.state(), dropped);
    });
  }

  rescale(options: { buckets: number; where?: Row; signal?: AbortSignal }): Promise<api.Partition[]> {
    return this.#changing(async (table) => {
      checkOptionNames("rescale", options);
      const signal = this.engine.orClosing(options?.signal);
      const changed = await rescale(table, { ...options, signal, callId: this.callId });
      return toPartitions(await table.actor.state(), changed);
    });
  }

  import(source: Source, options: api.ImportOptions = {}): Promise<api.ImportResult> {
    const signal = this.engine.orClosing(options.signal);
    return this.engine.call(() => {
      checkOptionNames("import", options);
      const { callId, declared } = this;
      return importRows(this.#open, source, { ...options, signal, callId, declared });
    });
  }

  load(source: Source, options: api.LoadOptions = {}): Promise<api.BulkResult> {
    return this.#changing((table) => {
      checkOptionNames("load", options);
      const { callId, declared } = this;
      return load(table, source, { ...options, signal: this.engine.orClosing(options.signal), callId, declared });
    });
  }

  bulkStatistics(rows: unknown): Promise<PartitionStatistics[]> {
    return this.engine.call(async () => {
      if (rows instanceof ChunkedRows) {
        const state = await this.#open.actor.refresh();
        return statisticsOf(state, rows.read(state.metadata.columns));
      }
      const input = await toInput(rows);
      return withTableState(this.#open.actor, (state) => statisticsOf(state, [input]));
    });
  }

  planBulk(request: BulkRequest): Promise<BulkPlan> {
    return this.engine.call(() => {
      checkOptionNames("planBulk", request);
      return planBulk(this.#open, request);
    });
  }

  bulkWriter(plan: BulkPlan): { write(rows: unknown): Promise<void>; prepareCommit(): Promise<BulkMessage> } {
    const writer = new PlanWriter(this.#open, checkPlan(plan), { declared: this.declared });
    return {
      write: (rows) => this.engine.call(() => writer.write(toInput(rows))),
      prepareCommit: () => this.engine.call(() => writer.prepareCommit()),
    };
  }

  commitBulk(plan: BulkPlan, messages: readonly BulkMessage[]): Promise<api.BulkResult> {
    return this.#changing(async (table) => {
      const { callId } = this;
      const { rows, duplicate } = await commitBulk(table, checkPlan(plan), checkMessages(messages), { callId });
      return { rows, duplicate };
    });
  }

  maintain(options: api.MaintainOptions = {}): Promise<{ done: boolean }> {
    return this.engine.maintain(options, (budget) => this.engine.upkeep.maintain(this.#open, budget, true));
  }
}
