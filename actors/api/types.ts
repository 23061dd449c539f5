// The Database and Table interfaces, which the embedded engine and the HTTP client both implement.
import type { RecordBatch } from "../../storage/formats/arrow/lib.ts";
import type { Remark, Source, SourceOptions } from "../../storage/formats/source_types.ts";
import type { Alteration, ResolvedDefinition, TableDefinition } from "../../storage/schema/definition_types.ts";
import type { BulkMessage, BulkPlan, BulkRequest, PartitionStatistics } from "../bulk/plan.ts";
import type {
  Change,
  ChangePage,
  ChangesOptions,
  ConsumeOptions,
  NarrowedChange,
  NarrowedPage,
  PartitionName,
} from "../feed/types.ts";
import type { TokenRequest } from "../metadata/tokens.ts";
import type { AggregateOptions, AggregateRow, AsGiven, GroupBy, Select } from "./aggregate_types.ts";
import type { Atomic, StepOptions } from "./atomic_types.ts";
import type { Checked } from "./definition_check_types.ts";
import type { OutcomeOf } from "./outcome_types.ts";
import type { Captured, Choose, IfKeyed, IfLog } from "./refusal_types.ts";
import type { ColumnOf, KeyOf, OrderBy, PatchOf, RowOf, RowsIn, WhereOf, WriteOf } from "./row_types.ts";
import type { View, ViewArgument, ViewOptions, ViewTableOf } from "./view_types.ts";

export type { AggregateOptions, AggregateRow, GroupBy, Select, View, ViewOptions };
export type * from "./atomic_types.ts";
export type { Change, ChangePage, ChangesOptions, ConsumeOptions, NarrowedChange, PartitionName, TokenRequest };

/** Lets a caller give up. A write that was already sent may still be stored. */
export interface Abortable {
  /** Rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

/** Options of every write. */
export interface WriteOptions extends Abortable {
  /** Applies the call once for at least 24 hours, however often it is sent. */
  idempotencyKey?: string;
}

/** What a write did. */
export interface WriteResult {
  /** Rows sent. */
  rows: number;
  /** Changes that this call made. */
  changed: number;
  /** Whether an earlier call with the same idempotency key had done it all. */
  duplicate: boolean;
}

/** Options of every read. A lookup and `stats` heed `signal` only with `fresh`. */
export interface ReadOptions extends Abortable {
  /**
   * On a view or a rollup, first takes in all that was acknowledged before the call, which may take as long as building
   * it does. It overrides `staleMs`, and does nothing on other tables. Default: false.
   */
  fresh?: boolean;
}

/** Options of `get` and `getMany`. */
export interface LookupOptions extends ReadOptions {
  /**
   * An answer that was proved fresh less than this long ago will do, and then costs no call to KV. The instance's own
   * writes are always seen. Default: 0.
   */
  staleMs?: number;
}

/** Options of a scan. `C` is the columns that it reads, and `Ordered` those that it may be ordered by. */
export interface ScanOptions<
  D extends TableDefinition = TableDefinition,
  C extends string = ColumnOf<D>,
  Ordered extends string = ColumnOf<D>,
> extends ReadOptions {
  /** The columns to read. Default: all. */
  columns?: readonly C[];
  /** Conditions that must all hold. */
  where?: WhereOf<D>;
  /**
   * Orders the whole table. Null is lowest, and ties go by the primary key, in the direction of the last entry. An order
   * that no key or index gives needs a `limit` of at most 10,000.
   */
  orderBy?: OrderBy<Ordered>;
  /** Gives the rows in the opposite order. */
  reverse?: boolean;
  /** The most rows to return. Default: all, or 1,000 for a page. */
  limit?: number;
  /** The `next` of an earlier page. */
  after?: string;
}

/**
 * A scan's options as its methods take them. `Named` is the names in `orderBy`: literal ones must be columns, and a
 * `string` is checked at run time, so that options which were declared without the table's type still fit.
 *
 * @internal
 */
type ScanArgument<D extends TableDefinition, C extends string, Named extends string> =
  & ScanOptions<D, C, Choose<string extends Named ? true : false, string, ColumnOf<D>>>
  // The second branch is never taken. It is there to infer from.
  & ([Named] extends [unknown] ? unknown : { orderBy?: OrderBy<Named> });

/** Options of `watch`: a scan's, with a `limit` of at most 10,000. When `signal` aborts, it ends quietly. */
export type WatchOptions<
  D extends TableDefinition = TableDefinition,
  C extends string = ColumnOf<D>,
  Ordered extends string = ColumnOf<D>,
> = Omit<ScanOptions<D, C, Ordered>, "after">;

/** How a scan would be read. */
export interface Explanation {
  /** The index that it reads, or null for none. */
  index: string | null;
  /** Whether its rows must be sorted in memory. */
  sorts: boolean;
}

/** Some rows of a scan. */
export interface Page<R> {
  /** The rows. */
  rows: R[];
  /** Pass it as `after` for the next page. Null at the end. */
  next: string | null;
}

/** A partition and its bucket count. */
export interface Partition extends PartitionName {
  /** `"postpone"` while it is in its provisional bucket. */
  buckets: number | "postpone";
}

/** How far a reader of a table's changes is behind. */
export interface Lag {
  /** Changes that it has not had, the rest of an opening snapshot included. */
  changes: number;
  /** Set if it is too far behind to count them all, so that there may be more than `changes`. */
  more?: true;
  /** The age of the oldest of them, or 0. */
  ms: number;
}

/** A table's definition and state. Later releases may add fields. */
export interface Description {
  /** The definition, with defaults filled in. */
  definition: ResolvedDefinition;
  /** The spec that new rows are partitioned by. */
  defaultSpecId: number;
  /** Every partition spec. */
  partitionSpecs: { specId: number; fields: { fieldId: number; name: string }[] }[];
  /** On a table with indexes: those that are not in use yet. */
  building?: string[];
  /** Set from a call of `erase` until nothing is left of its rows. */
  erasing?: boolean;
  /** The Iceberg copy, on a lake table. Its location, cursor and time appear once it is tiered. */
  lake?: {
    metadataLocation?: string;
    cursor?: string;
    completeThrough?: string;
    lag: Lag;
    error?: string;
    /** What in the definition some Iceberg readers refuse, if anything. */
    warnings?: string[];
  };
  /** On a rollup: how far it is behind its source, the rows that could not merge, and why it cannot go on. */
  rollup?: { lag: Lag; skipped: number; error?: string };
  /** On a rollup: the source's changes that took rows away, which it cannot take out. Absent while there are none. */
  ignored?: { deletes: number; resets: number };
  /** On a view: how far it is behind its source, and why it cannot become level. */
  view?: { lag: Lag; error?: string };
  /** The names of the views and rollups that read this table, if there are any. */
  dependents?: string[];
  /** Named consumers, if there are any. `active`: a worker holds the lease. `expired`: its cursor is. */
  consumers?: { name: string; cursor: string; active: boolean; lag: Lag; expired?: true }[];
  /** Consumer groups, if there are any: how many workers are alive, and the lag of the share that is furthest behind. */
  groups?: { name: string; workers: number; lag: Lag; expired?: true }[];
}

/** What a table holds in KV. */
export interface Stats {
  /** Live rows. */
  rows: number;
  /** Stored bytes of rows and changes, without those that wait to be swept. */
  bytes: number;
  /** Changes ever made in the present buckets. */
  changes: number;
  /** The same for each bucket. */
  buckets: { partition: PartitionName; bucket: number; rows: number; bytes: number; changes: number }[];
}

/** Options of upkeep. */
export interface MaintainOptions extends Abortable {
  /** Stops starting new work after this long. Default: runs until done. */
  budgetMs?: number;
}

/** Options of `createTable`. */
export interface CreateOptions {
  /**
   * A table that is there gains the nullable columns, wider types and indexes that it lacks, and loses nothing. An
   * `upsert` through the handle keeps the columns that the definition does not name. Default: false.
   */
  evolve?: boolean;
}

/** Options of a restore. */
export interface RestoreOptions extends Abortable {
  /** The tables to bring back, by their names in the backup. Default: all. */
  tables?: readonly string[];
  /** A table's name in the backup, to the name that it gets here. */
  rename?: Readonly<Record<string, string>>;
}

/** How far an import has come. */
export interface ImportProgress {
  /** Rows read so far, those that an earlier attempt stored included. */
  rows: number;
  /** Rows among them that were handed to `onReject`. */
  rejected: number;
  /** How much of the source is read, from 0 to 1, if its size is known. */
  fraction?: number;
}

/** Options of an import. */
export interface ImportOptions extends WriteOptions, SourceOptions {
  /** Default: `append` or `upsert`. */
  op?: "append" | "upsert" | "insert" | "patch" | "delete";
  /** Called after each stored batch. */
  onProgress?: (progress: ImportProgress) => void;
}

/** What an import did. */
export interface ImportResult extends WriteResult {
  /** Rows that were handed to `onReject`. */
  rejected: number;
  /** What was assumed about the source, or looks wrong in it. Left out if there is nothing to say. */
  remarks?: Remark[];
}

/** Options of a load. */
export interface LoadOptions extends WriteOptions, Omit<SourceOptions, "onReject"> {
  /** `overwrite` replaces the partitions that the input touches. Default: `append`. */
  mode?: "append" | "overwrite";
  /** The bucket count of every partition in the input. Default: what the planner chooses. */
  buckets?: number;
}

/** What a bulk write did. */
export interface BulkResult {
  /** Rows sent. */
  rows: number;
  /** Whether it had been committed before. */
  duplicate: boolean;
  /** Of a load: what was assumed about the source, or looks wrong in it. Left out if there is none. */
  remarks?: Remark[];
}

/** Stages one worker's share of a bulk write. */
export interface BulkWriter<D extends TableDefinition = TableDefinition> {
  /** Merges rows like an upsert. Nothing is visible before `commitBulk`. */
  write(rows: RowsIn<WriteOf<D>>): Promise<void>;
  /** Ends the writer, even if it fails, and returns plain JSON for `commitBulk`. */
  prepareCommit(): Promise<BulkMessage>;
}

/** A table. Its row types are inferred from its definition. */
export interface Table<D extends TableDefinition = TableDefinition> {
  /** The table's name. */
  readonly name: string;
  // The five writes have the same type parameters, without which `table[op](rows)` would not compile.
  /** Adds rows to a log table. */
  append<Fits = never, _Options = undefined>(
    rows: IfLog<D, Fits, RowsIn<WriteOf<D>>>,
    options?: WriteOptions,
  ): Promise<WriteResult>;
  /** Merges whole rows. */
  upsert<Fits = never, Options = undefined>(
    rows: IfKeyed<D, Fits, RowsIn<WriteOf<D>>>,
    options?: Captured<Options, WriteOptions & StepOptions<D>>,
  ): Promise<WriteResult & OutcomeOf<Options, RowOf<D>>>;
  /** Stores the rows whose keys are absent. */
  insert<Fits = never, Options = undefined>(
    rows: IfKeyed<D, Fits, RowsIn<WriteOf<D>>>,
    options?: Captured<Options, WriteOptions & Pick<StepOptions, "returning">>,
  ): Promise<WriteResult & OutcomeOf<Options, RowOf<D>>>;
  /** Merges only the columns present in each row. */
  patch<Fits = never, Options = undefined>(
    rows: IfKeyed<D, Fits, RowsIn<PatchOf<D>>>,
    options?: Captured<Options, WriteOptions & StepOptions<D>>,
  ): Promise<WriteResult & OutcomeOf<Options, RowOf<D>>>;
  /** Removes rows, or with `columns` sets those to null. */
  delete<Fits = never, Options = undefined>(
    keys: IfKeyed<D, Fits, RowsIn<PatchOf<D>>>,
    options?: Captured<Options, WriteOptions & StepOptions<D> & { columns?: readonly ColumnOf<D>[] }>,
  ): Promise<WriteResult & OutcomeOf<Options, RowOf<D>>>;
  /** Deletes the rows that match, testing each as it deletes it. It is not atomic, and an empty `where` is refused. */
  deleteWhere<Fits = never>(where: IfKeyed<D, Fits, WhereOf<D>>, options?: Abortable): Promise<{ changed: number }>;
  /** Removes the rows that match, and after the grace period every trace of them. `describe().erasing` is set till then. */
  erase(where: WhereOf<D>, options?: Abortable): Promise<{ rows: number }>;
  /** The row with that key, or null. A number for `options` is passed over: it is the index that `keys.map` gives. */
  get<Fits = never>(key: IfKeyed<D, Fits, KeyOf<D>>, options?: LookupOptions | number): Promise<RowOf<D> | null>;
  /** The rows in the keys' order, null where missing. */
  getMany<Fits = never>(
    keys: IfKeyed<D, Fits, readonly KeyOf<D>[]>,
    options?: LookupOptions | number,
  ): Promise<(RowOf<D> | null)[]>;
  /** Inserts the missing keys, then reads them all. */
  getOrInsert<Fits = never>(keys: IfKeyed<D, Fits, readonly KeyOf<D>[]>): Promise<(RowOf<D> | null)[]>;
  /** Reads rows: in the order asked for, or else in that of the index that it picks, or partition by partition. */
  scan<C extends ColumnOf<D> = ColumnOf<D>, Named extends string = never>(
    options?: ScanArgument<D, C, Named>,
  ): AsyncIterable<Pick<RowOf<D>, C>>;
  /** The same, as Arrow record batches. */
  scanArrow<Named extends string = never>(options?: ScanArgument<D, ColumnOf<D>, Named>): AsyncIterable<RecordBatch>;
  /** One page of a scan. */
  page<C extends ColumnOf<D> = ColumnOf<D>, Named extends string = never>(
    options?: ScanArgument<D, C, Named>,
  ): Promise<Page<Pick<RowOf<D>, C>>>;
  /** Says how a scan with these options would be read. It reads no rows. */
  explain<Named extends string = never>(options?: ScanArgument<D, ColumnOf<D>, Named>): Promise<Explanation>;
  /** Groups rows, and gives counts, sums and the like for each group. */
  aggregate<
    const G extends GroupBy | undefined = readonly [],
    const S extends Select | undefined = Record<never, string>,
  >(
    options: AggregateOptions<D, G, S> & AsGiven<G, S>,
  ): Promise<AggregateRow<D, G, S>[]>;
  /** Stores an aggregate and keeps it up to date, or finds it there with the same definition. It is built afterwards. */
  createView<
    const G extends GroupBy | undefined = readonly [],
    const S extends Select | undefined = Record<never, string>,
    Named extends string = never,
  >(options: ViewArgument<D, G, S, Named>): Promise<View<ViewTableOf<D, G, S>>>;
  /** A handle on the view that `createView` makes of these options. It does no I/O, and uses only their `name`. */
  view<
    const G extends GroupBy | undefined = readonly [],
    const S extends Select | undefined = Record<never, string>,
    Named extends string = never,
  >(options: ViewArgument<D, G, S, Named>): View<ViewTableOf<D, G, S>>;
  // `Narrows` is true in every call. An implementation sees a type parameter, so it may yield any `ChangePage`.
  /** Reads pages of changes. The first page always comes, even if it is empty. */
  changes<C extends ColumnOf<D> = ColumnOf<D>, Narrows = true>(
    options?: ChangesOptions<C, WhereOf<D>>,
  ): AsyncIterable<Choose<Narrows, NarrowedPage<Pick<RowOf<D>, C>>, ChangePage<Pick<RowOf<D>, C>>>>;
  /** Yields the scan's whole result, at once and again whenever it differs. It may skip states in between. */
  watch<C extends ColumnOf<D> = ColumnOf<D>, Named extends string = never>(
    options?: ScanArgument<D, C, Named> & { after?: never },
  ): AsyncIterable<Pick<RowOf<D>, C>[]>;
  /** Works in a group that shares the changes: each at least once, and each key's in order. Runs until `signal` aborts. */
  consume(options: ConsumeOptions<WhereOf<D>>, handler: (change: NarrowedChange<RowOf<D>>) => unknown): Promise<void>;
  /** Forgets a group and its place. */
  dropGroup(name: string): Promise<void>;
  /** Forgets a named consumer and its place. */
  dropConsumer(name: string): Promise<void>;
  /** The definition, the partition specs, and how far the lake, a view, a rollup, consumers and groups are behind. */
  describe(): Promise<Description>;
  /** Rows and bytes, in all and by bucket. */
  stats(): Promise<Stats>;
  // A signature of its own, so that the first still serves as a callback that is passed anything.
  /** The same, with options. */
  stats(options?: ReadOptions): Promise<Stats>;
  /** Changes the definition, with no rewrite of rows. */
  alter(change: Alteration): Promise<Description>;
  /** Lists the partitions. */
  partitions(): Promise<Partition[]>;
  /** Drops the partitions whose values match, and returns them. */
  dropPartitions(where: Record<string, unknown>): Promise<Partition[]>;
  /** Feeds a file of any size through ordinary writes. Run again with its key, it resumes. */
  import(source: Source, options?: ImportOptions): Promise<ImportResult>;
  /** Writes a file of any size, all or nothing. */
  load<Fits = never>(source: IfKeyed<D, Fits, Source>, options?: LoadOptions): Promise<BulkResult>;
  /** Counts the rows and bytes of each partition, for `planBulk`. */
  bulkStatistics<Fits = never>(rows: IfKeyed<D, Fits, RowsIn<WriteOf<D>>>): Promise<PartitionStatistics[]>;
  /** Plans a bulk write. The plan is plain, frozen JSON. */
  planBulk<Fits = never>(request: IfKeyed<D, Fits, BulkRequest>): Promise<BulkPlan>;
  /** A writer for the buckets that this worker owns. */
  bulkWriter(plan: BulkPlan): BulkWriter<D>;
  /** Publishes the writers' work, all or nothing. Safe to repeat. */
  commitBulk<Fits = never>(plan: IfKeyed<D, Fits, BulkPlan>, messages: readonly BulkMessage[]): Promise<BulkResult>;
  /** Changes the bucket count under live writes, and returns the partitions that it affected. */
  rescale<Fits = never>(
    options: IfKeyed<D, Fits, { buckets: number; where?: Record<string, unknown> } & Abortable>,
  ): Promise<Partition[]>;
  /** Runs flush, compaction, index builds, retention, views, rollups and tiering. `done`: they are up to date. */
  maintain(options?: MaintainOptions): Promise<{ done: boolean }>;
}

/** Streaming tables in one Deno KV. */
export interface Database extends AsyncDisposable {
  /** Creates a table, or finds it there. With `evolve`, one that is there gains what the definition adds. */
  createTable<const D extends Checked<D, "unknown">>(
    definition: D,
    options: CreateOptions | undefined,
  ): Promise<Table<D>>;
  /** Creates a table, or finds it there with the same definition. It may be passed to `map` or `forEach`. */
  createTable<const D extends Checked<D, "unknown">>(definition: D): Promise<Table<D>>;
  /** A handle on a table. It does no I/O. */
  table<const D extends Checked<D, "misspelt"> = TableDefinition>(nameOrDefinition: string | D): Table<D>;
  /** Starts a commit whose steps, in any tables, take effect together or not at all. It does no I/O. */
  atomic(): Atomic;
  /** The tables' names, in order. */
  listTables(): Promise<string[]>;
  /** Drops a table. Its lake files stay. */
  dropTable(name: string): Promise<void>;
  /**
   * Maintains the tables that are due, and sweeps dropped ones. A table that only release 0.1.0 has written to may not
   * be due for a day: its own `maintain` does not wait for that.
   */
  maintain(options?: MaintainOptions): Promise<{ done: boolean }>;
  /** Makes a bearer token for the HTTP API. Only its hash is stored. */
  createToken(request: TokenRequest): Promise<{ id: string; token: string }>;
  /** Ends a token. */
  revokeToken(id: string): Promise<void>;
  /** Every table as one stream, consistent under live writes. */
  backup(options?: Abortable): ReadableStream<Uint8Array>;
  /** Brings back a backup's tables, all or none, and returns their names. No table here may have one of those. */
  restore(backup: ReadableStream<Uint8Array> | Uint8Array, options?: RestoreOptions): Promise<{ tables: string[] }>;
  /** Waits for writes under way, then lets go of KV. */
  close(): Promise<void>;
}
