// A Table whose every call is a request.
import { checkOptionNames, checkRemovalOptions, evolveIn, staleMsIn } from "../../actors/api/options.ts";
import type * as api from "../../actors/api/types.ts";
import type { BulkMessage, BulkPlan, BulkRequest, PartitionStatistics } from "../../actors/bulk/plan.ts";
import type { ChangeHandler } from "../../actors/feed/groups/worker.ts";
import type { RecordBatch } from "../../storage/formats/arrow/lib.ts";
import type { Source, SourceOptions } from "../../storage/formats/source_types.ts";
import { randomId } from "../../storage/host.ts";
import type { WriteOp } from "../../storage/schema/batch.ts";
import { declaredAfter } from "../../storage/schema/declared_columns.ts";
import type { Alteration } from "../../storage/schema/definition_types.ts";
import { viewTableDefinition } from "../../storage/schema/view_definition.ts";
import { deepFreeze } from "../../storage/table/metadata_data.ts";
import { fromWireError, type WireError } from "../wire/errors.ts";
import { linesOf } from "../wire/lines.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { fromTypedJson, toTypedJson } from "../wire/typed_json.ts";
import { remoteAggregate } from "./aggregate.ts";
import { idempotent, maintainAsk, tablePath, typedAsk } from "./asks.ts";
import { RemoteBulkWriter } from "./bulk_writer.ts";
import { askingForOutcome, carryingWhere, declaredQuery, type OutcomeOptions } from "./conditions.ts";
import { askingFresh } from "./fresh.ts";
import { consumerPath, groupPath, remoteChanges, remoteConsume, remoteWatch } from "./live.ts";
import { readingQuery } from "./reading.ts";
import { carryingRows, plainRows, type RemoteRow, rowReader, withReturnedRead } from "./rows.ts";
import { type Ask, clientHost, type Transport } from "./transport.ts";
import { uploadOf } from "./uploads.ts";

type Typed<T> = T & { columns: Record<string, string> };

interface ImportLine {
  progress?: api.ImportProgress;
  reject?: { row: number; line?: number; data: unknown; error: WireError };
  result?: api.ImportResult;
  error?: WireError;
}

const PAGE_ROWS = 1000;

/** The methods left out have generic row types, which `connect` lays over these. */
export class RemoteTable
  implements Omit<api.Table, "scan" | "page" | "aggregate" | "createView" | "view" | "changes" | "watch" | "consume"> {
  readonly #transport: Transport;
  #declaredQuery: Ask["query"];

  /** Its upserts keep the stored values of the columns that are not `declared`. */
  constructor(transport: Transport, readonly name: string, public declared?: ReadonlySet<string>) {
    this.#transport = transport;
    this.#declaredQuery = declaredQuery(declared);
  }

  static isOf(transport: Transport, table: unknown): boolean {
    return table instanceof RemoteTable && table.#transport === transport;
  }

  append(rows: unknown, options?: api.WriteOptions): Promise<api.WriteResult> {
    return this.#write("append", rows, options);
  }

  upsert(rows: unknown, options?: api.WriteOptions): Promise<api.WriteResult> {
    return this.#write("upsert", rows, options);
  }

  insert(rows: unknown, options?: api.WriteOptions): Promise<api.WriteResult> {
    return this.#write("insert", rows, options);
  }

  patch(rows: unknown, options?: api.WriteOptions): Promise<api.WriteResult> {
    return this.#write("patch", rows, options);
  }

  delete(keys: unknown, options?: api.WriteOptions & { columns?: readonly string[] }): Promise<api.WriteResult> {
    return this.#write("delete", keys, options, options?.columns);
  }

  /** It is not sent again after a doubt, since the second attempt could not count what the first had deleted. */
  async deleteWhere(where: unknown, options?: api.Abortable): Promise<{ changed: number }> {
    checkRemovalOptions("deleteWhere", options);
    const ask: Ask = { method: "DELETE", path: this.#path("/rows"), repeat: "if_refused", extraMs: Infinity };
    return await this.#transport.json({ ...carryingWhere(ask, where), signal: options?.signal });
  }

  async erase(where: unknown, options?: api.Abortable): Promise<{ rows: number }> {
    checkRemovalOptions("erase", options);
    const more = { extraMs: Infinity, callId: randomId(clientHost), signal: options?.signal };
    return await this.#post("/erase", { where }, more);
  }

  async get(key: unknown, options?: api.LookupOptions): Promise<RemoteRow | null> {
    return (await this.#lookup([key], false, options))[0];
  }

  getMany(keys: readonly unknown[], options?: api.LookupOptions): Promise<(RemoteRow | null)[]> {
    return this.#lookup(keys, false, options);
  }

  getOrInsert(keys: readonly unknown[]): Promise<(RemoteRow | null)[]> {
    return this.#lookup(keys, true);
  }

  async *scan(options: api.ScanOptions = {}): AsyncGenerator<RemoteRow> {
    checkOptionNames("scan", options);
    let read: ((row: RemoteRow) => RemoteRow) | undefined;
    for await (const lines of linesOf(this.#transport.stream(this.#scanAsk(options, MEDIA_TYPES.ndjson)))) {
      for (const line of lines) {
        options.signal?.throwIfAborted();
        const row = JSON.parse(line);
        if (row.__error !== undefined) throw fromWireError(row.__error);
        if (read === undefined) read = rowReader(row.__columns);
        else yield read(row);
      }
    }
  }

  async *scanArrow(options: api.ScanOptions = {}): AsyncGenerator<RecordBatch> {
    checkOptionNames("scanArrow", options);
    const { RecordBatchReader } = await import("../../storage/formats/arrow/lib.ts");
    const chunks = this.#transport.stream(this.#scanAsk(options, MEDIA_TYPES.arrow));
    // Arrow's reader takes a failure of its input for the end, so the failure is kept and thrown here.
    let failure: { error: unknown } | undefined;
    async function* watched(): AsyncGenerator<Uint8Array> {
      try {
        yield* chunks;
      } catch (error) {
        failure = { error };
      }
    }
    try {
      for await (const batch of await RecordBatchReader.from(watched())) {
        if (failure !== undefined) break;
        if (batch.numRows > 0) yield batch;
      }
    } catch (error) {
      failure ??= { error };
    } finally {
      await chunks.return(undefined);
    }
    if (failure !== undefined) throw failure.error;
  }

  async page(options: api.ScanOptions = {}): Promise<api.Page<RemoteRow>> {
    checkOptionNames("page", options);
    const ask = this.#scanAsk({ ...options, limit: options.limit ?? PAGE_ROWS }, MEDIA_TYPES.json);
    const { columns, rows, next } = await this.#transport.json<Typed<api.Page<RemoteRow>>>(ask);
    return { rows: rows.map(rowReader(columns)), next };
  }

  async explain(options: api.ScanOptions = {}): Promise<api.Explanation> {
    checkOptionNames("explain", options);
    const ask = { ...this.#scanAsk(options, MEDIA_TYPES.json, "/explain"), extraMs: 0 };
    return await this.#transport.json(askingFresh(ask, options));
  }

  async aggregate(options: api.AggregateOptions): Promise<RemoteRow[]> {
    return await remoteAggregate(this.#transport, this.#path("/aggregate"), options);
  }

  async createView(options: api.ViewOptions): Promise<RemoteTable> {
    const definition = viewTableDefinition(this.name, options);
    const view = this.view(options);
    const evolve = evolveIn({ evolve: options.evolve }) || undefined;
    const ask = typedAsk("PUT", view.#path(), definition, "always");
    await this.#transport.json({ ...ask, query: { ...ask.query, evolve } });
    return view;
  }

  view(options: api.ViewOptions): RemoteTable {
    return new RemoteTable(this.#transport, options?.name);
  }

  changes(options: api.ChangesOptions = {}): AsyncGenerator<api.ChangePage> {
    return remoteChanges(this.#transport, this.name, options);
  }

  watch(options: api.WatchOptions = {}): AsyncGenerator<RemoteRow[]> {
    // A watch compares scanned rows with those of the feed, so both must be as the server gives them.
    return remoteWatch(this.#transport, new RemoteTable(this.#transport, this.name), options);
  }

  consume(options: api.ConsumeOptions, handler: ChangeHandler): Promise<void> {
    return remoteConsume(this.#transport, this.name, options, handler);
  }

  async dropConsumer(name: string): Promise<void> {
    await this.#transport.json({ method: "DELETE", path: consumerPath(this.name, name), repeat: "if_refused" });
  }

  async dropGroup(name: string): Promise<void> {
    await this.#transport.json({ method: "DELETE", path: groupPath(this.name, name), repeat: "if_refused" });
  }

  describe(): Promise<api.Description> {
    return this.#get("");
  }

  async stats(options?: api.ReadOptions): Promise<api.Stats> {
    const ask: Ask = { method: "GET", path: this.#path("/stats"), repeat: "always" };
    return await this.#transport.json(askingFresh(ask, options));
  }

  async alter(change: Alteration): Promise<api.Description> {
    const description = await this.#transport.json<api.Description>(
      typedAsk("PATCH", this.#path(), change, "if_refused"),
    );
    this.declared &&= declaredAfter(this.declared, change);
    this.#declaredQuery = declaredQuery(this.declared);
    return description;
  }

  async partitions(): Promise<api.Partition[]> {
    return (await this.#get<{ partitions: api.Partition[] }>("/partitions")).partitions;
  }

  async dropPartitions(where: Record<string, unknown>): Promise<api.Partition[]> {
    const { partitions } = await this.#transport.json<{ partitions: api.Partition[] }>({
      method: "DELETE",
      path: this.#path("/partitions"),
      query: { where: toTypedJson(where), typed: true },
      repeat: "if_refused",
      extraMs: Infinity,
    });
    return partitions;
  }

  async import(source: Source, options: api.ImportOptions = {}): Promise<api.ImportResult> {
    checkOptionNames("import", options);
    const { op, onProgress, onReject } = options;
    const ask = await this.#fileAsk("/import", source, options, { op, skipRejected: onReject && true });
    const parse = ask.query!.typed ? fromTypedJson : JSON.parse;
    // An attempt that resumes may come upon a rejected row again.
    const reported = new Set<number>();
    let storedRows = 0;
    const headers = { ...ask.headers, accept: MEDIA_TYPES.ndjson };
    return await this.#transport.call({ ...ask, headers }, async (chunks) => {
      for await (const lines of linesOf(chunks)) {
        for (const line of lines) {
          const { progress, reject, result, error } = parse(line) as ImportLine;
          if (error !== undefined) throw fromWireError(error);
          if (result !== undefined) return result;
          if (progress !== undefined && progress.rows >= storedRows) {
            storedRows = progress.rows;
            for (const row of reported) if (row < storedRows) reported.delete(row);
            onProgress?.(progress);
          }
          if (reject !== undefined && reject.row >= storedRows && !reported.has(reject.row)) {
            reported.add(reject.row);
            await onReject?.({ ...reject, error: fromWireError(reject.error) });
          }
        }
      }
      throw this.#transport.lost(new Error("it ended before the import did"));
    });
  }

  async load(source: Source, options: api.LoadOptions = {}): Promise<api.BulkResult> {
    checkOptionNames("load", options);
    const { mode, buckets } = options;
    return await this.#transport.json(await this.#fileAsk("/load", source, options, { mode, buckets }));
  }

  async bulkStatistics(rows: unknown): Promise<PartitionStatistics[]> {
    const ask: Ask = { method: "POST", path: this.#path("/bulk/statistics"), query: { typed: true }, repeat: "always" };
    return (await this.#transport.json<{ statistics: PartitionStatistics[] }>(await carryingRows(ask, rows)))
      .statistics;
  }

  async planBulk(request: BulkRequest): Promise<BulkPlan> {
    checkOptionNames("planBulk", request);
    return deepFreeze(await this.#post<BulkPlan>("/bulk/plan", request));
  }

  bulkWriter(plan: BulkPlan): api.BulkWriter {
    return new RemoteBulkWriter(this.#transport, this.#path("/bulk/write"), plan, this.#declaredQuery);
  }

  commitBulk(plan: BulkPlan, messages: readonly BulkMessage[]): Promise<api.BulkResult> {
    return this.#post("/bulk/commit", { plan, messages }, { extraMs: Infinity, callId: randomId(clientHost) });
  }

  async rescale(options: { buckets: number; where?: RemoteRow } & api.Abortable): Promise<api.Partition[]> {
    checkOptionNames("rescale", options);
    const { buckets, where, signal } = options;
    const more = { extraMs: Infinity, callId: randomId(clientHost), signal };
    return (await this.#post<{ partitions: api.Partition[] }>("/rescale", { buckets, where }, more)).partitions;
  }

  async maintain(options: api.MaintainOptions = {}): Promise<{ done: boolean }> {
    return await this.#transport.json(maintainAsk(this.#path("/maintain"), options));
  }

  #path(suffix = ""): string {
    return tablePath(this.name) + suffix;
  }

  async #get<T>(suffix: string): Promise<T> {
    return await this.#transport.json({ method: "GET", path: this.#path(suffix), repeat: "always" });
  }

  /** For calls that do no more when they are repeated. */
  async #post<T>(suffix: string, body: unknown, more?: Partial<Ask>): Promise<T> {
    return await this.#transport.json({ ...typedAsk("POST", this.#path(suffix), body, "always"), ...more });
  }

  async #write(
    op: WriteOp,
    rows: unknown,
    options: api.WriteOptions & OutcomeOptions = {},
    columns?: readonly string[],
  ): Promise<api.WriteResult> {
    checkOptionNames(op, options);
    const { idempotencyKey, signal } = options;
    const query = {
      op,
      columns: columns && JSON.stringify(columns),
      typed: true,
      ...op === "upsert" && this.#declaredQuery,
    };
    const ask: Ask = { method: "POST", path: this.#path("/rows"), query, repeat: "always", signal };
    if (options.if === undefined && options.returning === undefined) {
      return await this.#transport.json(carryingRows(idempotent(ask, idempotencyKey), rows));
    }
    const addOptions = askingForOutcome(options);
    const asking = carryingRows(idempotent(ask, idempotencyKey), rows).then(addOptions);
    return withReturnedRead(await this.#transport.json<api.WriteResult>(asking));
  }

  async #lookup(keys: readonly unknown[], insert: boolean, options?: api.LookupOptions): Promise<(RemoteRow | null)[]> {
    // A server of release 0.1 refuses `staleMs`, so 0 is left out.
    const body = {
      keys: Array.isArray(keys) ? plainRows(keys) : keys,
      insert,
      staleMs: staleMsIn(options) || undefined,
    };
    const ask = askingFresh(typedAsk("POST", this.#path("/lookup"), body, "always"), options);
    const { columns, rows } = await this.#transport.json<Typed<{ rows: (RemoteRow | null)[] }>>(ask);
    return rows.map(rowReader(columns));
  }

  #scanAsk(options: api.ScanOptions, accept: string, suffix = "/scan"): Ask {
    const { columns, where, orderBy, reverse, limit, after, signal } = options;
    // Typed JSON keeps an undefined field, and a server of release 0.1 refuses these two by their names.
    const order = {
      ...(orderBy !== undefined && { orderBy }),
      ...(reverse !== undefined && reverse !== false && { reverse }),
    };
    const ask = typedAsk("POST", this.#path(suffix), { columns, where, limit, after, ...order }, "always");
    // A filter may pass over a whole table before it finds a row to send.
    return askingFresh({ ...ask, headers: { accept }, extraMs: Infinity, signal }, options);
  }

  async #fileAsk(
    suffix: string,
    source: Source,
    options: SourceOptions & api.WriteOptions,
    query: Ask["query"],
  ): Promise<Ask> {
    const { format, idempotencyKey, signal } = options;
    const reading = readingQuery(options);
    const { body, headers, typed, replayable } = await uploadOf(source, format);
    const ask: Ask = {
      method: "POST",
      path: this.#path(suffix),
      query: { ...query, ...this.#declaredQuery, ...reading, typed },
      headers,
      body,
      repeat: replayable ? "always" : "never",
      extraMs: Infinity,
      signal,
    };
    return replayable || idempotencyKey !== undefined ? idempotent(ask, idempotencyKey) : ask;
  }
}
