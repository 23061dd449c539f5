// The types of a view's options and of its handle. A view is typed as a table whose definition is inferred from its
// source's and from its query, so its rows, its keys, its filters and its own views need no types of their own.
import type { Alteration, TableDefinition } from "../../storage/schema/definition_types.ts";
import type {
  AggregateOptions,
  AsGiven,
  ByName,
  ExpressionsOf,
  GroupBy,
  GroupType,
  NullIfUngrouped,
  ResultName,
  Select,
  SelectType,
} from "./aggregate_types.ts";
import type { Choose } from "./refusal_types.ts";
import type { Description, Table } from "./types.ts";

/** What a view keeps. It needs `groupBy`, `select` or both. `Indexed` is the names that its indexes may use. */
export interface ViewOptions<
  D extends TableDefinition = TableDefinition,
  G extends GroupBy | undefined = GroupBy,
  S extends Select | undefined = Select,
  Indexed extends string = string,
> extends
  Pick<AggregateOptions<D, G, S>, "where" | "groupBy" | "select" | "timeZone">,
  Pick<TableDefinition, "name" | "retention" | "lake"> {
  /** Up to 16, each a name and its columns, which are names in `groupBy` or `select`. */
  indexes?: Readonly<Record<string, readonly Indexed[]>>;
  /** 1 to 4,096. Default: 1. */
  buckets?: number;
  /** A view that is there with the same query gains the indexes that it lacks, and loses none. Default: false. */
  evolve?: boolean;
}

/**
 * A view's options as `createView` takes them. `Named` is the names in `indexes`: literal ones must be the view's
 * columns, and a `string` is checked at run time.
 *
 * @internal
 */
export type ViewArgument<
  D extends TableDefinition,
  G extends GroupBy | undefined,
  S extends Select | undefined,
  Named extends string,
> =
  & ViewOptions<D, G, S, NoInfer<Choose<string extends Named ? true : false, string, ResultName<G, S>>>>
  & AsGiven<G, S>
  // The second branch is never taken. It is there to infer from.
  & ([Named] extends [unknown] ? unknown : { indexes?: Readonly<Record<string, readonly Named[]>> });

/** An aggregate that is stored and kept up to date. It is read as a primary-key table is, and cannot be written to. */
export interface View<D extends TableDefinition = TableDefinition> extends
  Pick<
    Table<D>,
    | "name"
    | "get"
    | "getMany"
    | "scan"
    | "scanArrow"
    | "page"
    | "explain"
    | "aggregate"
    | "createView"
    | "view"
    | "changes"
    | "watch"
    | "consume"
    | "dropConsumer"
    | "dropGroup"
    | "describe"
    | "stats"
    | "partitions"
    | "rescale"
    | "maintain"
  > {
  /** Changes what its query does not decide. */
  alter(
    change: Pick<Alteration, "addIndexes" | "dropIndexes" | "renameColumns" | "retention" | "lake">,
  ): Promise<Description>;
}

/**
 * The definition of the table that holds a view of `D`. It says nothing of the columns unless all their names are known.
 *
 * @internal
 */
export type ViewTableOf<D extends TableDefinition, G, S> = [HasKnownNames<G>, HasKnownNames<S>] extends [true, true] ? {
    readonly name: string;
    readonly columns: ViewColumns<ByName<D["columns"]>, ExpressionsOf<G>, ExpressionsOf<S>>;
    readonly primaryKey: readonly (keyof ExpressionsOf<G> & string)[];
  }
  : TableDefinition;

/**
 * Whether a `groupBy` or a `select` has the same names whatever its value.
 *
 * @internal
 */
export type HasKnownNames<T> = string extends ResultName<T, never> ? false
  : [ExpressionsOf<T>] extends [Record<ResultName<T, never>, unknown>] ? true
  : false;

/**
 * By name, the type of each column as a definition spells it.
 *
 * @internal
 */
export type ViewColumns<Columns, Groups, Selects> = {
  readonly [N in keyof Groups | keyof Selects]: Extract<
    N extends keyof Groups ? GroupType<Columns, Groups[N] & string>
      : SelectType<Columns, Selects[N & keyof Selects] & string, NullIfUngrouped<Groups>>,
    string
  >;
};
