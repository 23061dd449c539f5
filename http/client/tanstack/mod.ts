/**
 * Makes a Freshet table or view a TanStack DB collection. It imports neither `@tanstack/db` nor the engine.
 *
 * @module
 */
import type { RowOf, WhereOf } from "../../../actors/api/row_types.ts";
import type { Database, Table, View } from "../../../actors/api/types.ts";
import { invalid } from "../../../storage/errors.ts";
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { checkOptions } from "../../wire/options.ts";
import type { RemoteRow } from "../rows.ts";
import { CollectionFollower, type FollowedTable } from "./follower.ts";
import { RowFormat } from "./row_format.ts";
import type { CollectionSink, CollectionTransaction, FreshetCollectionConfig } from "./types.ts";
import { CollectionWriter } from "./writer.ts";

export type * from "./types.ts";

/** Options of `freshetCollectionOptions`. */
export interface FreshetCollectionOptions<D extends TableDefinition = TableDefinition> {
  /** A primary-key table or a view, from `connect` or `open`. */
  table: Table<D> | View<D>;
  /** The collection holds the rows that match. Default: all. */
  where?: NoInfer<WhereOf<D>>;
  /** The table's database. With it, a transaction of several rows is one atomic commit. */
  db?: Database;
  /** The table's definition. With it, rows can be inserted before the server has first answered. */
  definition?: TableDefinition;
}

/** Gives the options for TanStack DB's `createCollection`. It does no I/O. */
export function freshetCollectionOptions<D extends TableDefinition>(
  options: FreshetCollectionOptions<D>,
): FreshetCollectionConfig<RowOf<D>> {
  checkOptions("make a collection", options, { table: null, where: null, db: null, definition: null });
  if (typeof options.table?.changes !== "function") {
    throw invalid('Cannot make a collection without a table. Give a handle, such as db.table("todos").');
  }
  // A view's handle has the methods that write too, and refuses them.
  const table = options.table as unknown as Table;
  const source: FollowedTable = {
    table,
    where: options.where,
    format: options.definition && new RowFormat(options.definition),
    lastError: undefined,
  };
  // The same options may make several collections.
  const followers = new Set<CollectionFollower>();
  const collections = new WeakSet<object>();
  const synced = (): Promise<unknown> => Promise.all([...followers].map((follower) => follower.caughtUp()));
  const writer = new CollectionWriter(table, options.db, synced);

  function format(): RowFormat {
    if (source.format !== undefined) return source.format;
    const mend = "Await the collection's preload() first, or give freshetCollectionOptions the table's definition.";
    throw invalid(`Cannot tell the key of a row of ${table.name} yet. ${mend}`);
  }

  function sync(sink: CollectionSink<RowOf<D>>): () => void {
    source.lastError = undefined;
    const follower = new CollectionFollower(source, sink as CollectionSink<RemoteRow>);
    followers.add(follower);
    collections.add(sink.collection);
    return () => {
      follower.stop();
      followers.delete(follower);
    };
  }

  async function acceptMutations({ mutations }: CollectionTransaction): Promise<void> {
    const own = mutations.filter(({ collection }) => collections.has(collection));
    if (own.length > 0) await writer.store(format(), own);
  }

  async function catchUp(): Promise<void> {
    const definition = source.format?.definition;
    if (definition === undefined || definition.view || definition.rollup) {
      // Only for its effect: it brings the table level with its source.
      await table.page({ fresh: true, limit: 1 });
    }
    await synced();
    if ([...followers].some(({ isStopped }) => isStopped)) throw source.lastError;
  }

  const onMutation = ({ transaction }: { transaction: CollectionTransaction }): Promise<void> =>
    writer.store(format(), transaction.mutations);
  return {
    getKey: (row) => format().collectionKey(row),
    sync: { sync, rowUpdateMode: "full" },
    onInsert: onMutation,
    onUpdate: onMutation,
    onDelete: onMutation,
    utils: {
      acceptMutations,
      catchUp,
      get lastError(): unknown {
        return source.lastError;
      },
    },
  };
}
