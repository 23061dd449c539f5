// The parts of TanStack DB's interfaces that a collection needs. They are declared here, and matched by their shape, so
// that an application brings its own `@tanstack/db` and no other user of Freshet has to install it.

/** What TanStack DB knows a row by. */
export type CollectionKey = string | number;

/** One row's insert, update or delete in a TanStack transaction. */
export interface CollectionMutation {
  /** What was done. */
  type: "insert" | "update" | "delete";
  /** The row's key in its collection. */
  key: CollectionKey;
  /** The row before an update or a delete. */
  original: object;
  /** The row after an insert or an update. */
  modified: object;
  /** The columns that an update set. */
  changes: object;
  /** The collection that it was made on. */
  collection: object;
}

/** A TanStack transaction. */
export interface CollectionTransaction {
  /** At most one for each row. */
  mutations: readonly CollectionMutation[];
}

/** What TanStack DB gives a source to fill a collection with. */
export interface CollectionSink<R> {
  /** The collection. */
  collection: object;
  /** Starts a sync transaction. */
  begin(): void;
  /** Adds a row's change to it. */
  write(message: { type: "insert" | "update"; value: R } | { type: "delete"; key: CollectionKey }): void;
  /** Makes it replace all the rows. */
  truncate(): void;
  /** Ends it. */
  commit(): unknown;
  /** Says that the first load is done. */
  markReady(): void;
  /** Says that syncing has stopped. */
  markError(error: unknown): void;
}

/** A collection's `utils`. */
export interface FreshetCollectionUtils {
  /** Stores a transaction's mutations of this collection, and waits for them to sync. For a `mutationFn`. */
  acceptMutations(transaction: CollectionTransaction): Promise<void>;
  /** Waits until every write that was acknowledged before the call has synced: on a view, those to its source. */
  catchUp(): Promise<void>;
  /** Why syncing has stopped, or why it is being tried again. Otherwise undefined. */
  readonly lastError: unknown;
}

/** What `createCollection` takes, for rows of type `R`. */
export interface FreshetCollectionConfig<R> {
  /** A row's key. */
  getKey: (row: R) => CollectionKey;
  /** Follows the table's changes. */
  sync: { sync: (sink: CollectionSink<R>) => () => void; rowUpdateMode: "full" };
  /** Stores inserts. */
  onInsert: (call: { transaction: CollectionTransaction }) => Promise<void>;
  /** Stores updates. */
  onUpdate: (call: { transaction: CollectionTransaction }) => Promise<void>;
  /** Stores deletes. */
  onDelete: (call: { transaction: CollectionTransaction }) => Promise<void>;
  /** Becomes the collection's `utils`. */
  utils: FreshetCollectionUtils;
}
