// The public types of the change feed.
/** Names a partition. */
export interface PartitionName {
  /** The partition spec that it belongs to. */
  specId: number;
  /** Its values, as JSON, by field name. */
  values: Record<string, unknown>;
}

/** One change of a table. */
export interface Change<R = Record<string, unknown>> {
  /** Unique in the table, and the same on every reading. */
  id: string;
  /** What happened. Later releases may add ops. */
  op: "insert" | "update" | "upsert" | "delete" | "reset";
  /** The row before an update or a delete. */
  before: R | null;
  /** The row after an insert, an update or an upsert. */
  after: R | null;
  /** Where it happened. */
  partition: PartitionName;
  /** Null for a reset. */
  bucket: number | null;
  /** From 0 in its bucket. Null for a reset, for a snapshot row, and through a row token. */
  offset: number | null;
  /** The commit time, as a timestamp. */
  time: string;
  /** Set on rows of the opening snapshot. */
  snapshot?: true;
  /** Set on a `delete` or a `reset` that the table's `ttl` brought about. */
  expired?: true;
}

/**
 * A change as `changes` yields it: a test of `op` tells the compiler which rows it has. The row that an op lacks is
 * null, and keeps the type `R | null`, so that `change.before?.id` compiles for every op.
 */
export type NarrowedChange<R = Record<string, unknown>> =
  & Change<R>
  & (
    | { op: "insert"; after: R; bucket: number }
    | { op: "upsert"; after: R; bucket: number }
    | { op: "update"; before: R; after: R; bucket: number }
    | { op: "delete"; before: R; bucket: number }
    | { op: "reset" }
    // No single test rules this one out, so a change is not `never` in the `else` after a test of every op.
    | { op: Change["op"]; before: R; after: R; bucket: number }
  );

/**
 * A page whose changes narrow when they are read. Any `Change` may be added to them or looked for among them.
 *
 * @internal
 */
export interface NarrowedPage<R> extends ChangePage<R> {
  /** The changes. */
  get changes(): Pick<Change<R>[], "push" | "unshift" | "concat" | "includes" | "indexOf"> & NarrowedChange<R>[];
  set changes(changes: Change<R>[]);
}

/** Changes in commit order. */
export interface ChangePage<R = Record<string, unknown>> {
  /** The changes. */
  changes: Change<R>[];
  /** Pass it as `from` to go on after this page. */
  cursor: string;
  /** Whether nothing that was acknowledged before the request remains. */
  caughtUp: boolean;
  /** Stores `cursor` as the consumer's place. Without a `consumer` it is `invalid`. Not enumerable. */
  ack(): Promise<void>;
}

/** Options of a change feed. */
export interface ChangesOptions<C extends string = string, Where = Record<never, never>> {
  /** On a view or a rollup: first takes in all that its source had acknowledged before the call. */
  fresh?: boolean;
  /** Rejects the call with the signal's reason. */
  signal?: AbortSignal;
  /** `"snapshot"` (the default), `"earliest"`, `"latest"`, an ISO time or a cursor. A stored consumer ignores it. */
  from?: string;
  /** The columns to read. Default: all. */
  columns?: readonly C[];
  /**
   * Gives the feed of the rows that match. An update that brings a row in is an `insert`, and one that takes it out is a
   * `delete`. On a `wal` table it may name only key columns.
   */
  where?: Where;
  /** Waits for more instead of ending when caught up; ends quietly when `signal` aborts. Default: false. */
  follow?: boolean;
  /** The most changes in a page. Default: 1,000. */
  limit?: number;
  /** Resumes from this name's stored cursor, and holds its lease. */
  consumer?: string;
  /** How long the consumer's lease outlives a worker that died. Default: 30,000. */
  leaseMs?: number;
}

/** Options of `consume`. */
export interface ConsumeOptions<Where = Record<never, never>> {
  /** Workers that give the same name share the changes. */
  group: string;
  /** As for `changes`. All of a group's workers must give the same. */
  where?: Where;
  /** Where a new group starts, as for `changes`. Default: `"snapshot"`. */
  from?: string;
  /** How often a change is tried, with pauses that double from 100 ms. Default: 5. */
  attempts?: number;
  /** The log table that takes a change which has failed that often. It is made if need be. Without it, `consume` rejects. */
  deadLetter?: string;
  /** How many changes, all of different keys, this worker handles at once. Default: 1. */
  concurrency?: number;
  /** How long a dead worker keeps its share. Default: 10,000. */
  leaseMs?: number;
  /** Stops the worker, once the changes under way have been handled. */
  signal?: AbortSignal;
}
