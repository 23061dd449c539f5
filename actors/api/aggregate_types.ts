// The types of an aggregate's query and of its rows, inferred from the table's definition.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { ReadValue, WhereOf } from "./row_types.ts";

/** A list of columns, or by the name that it has in the result, a column or a function of one such as `"day(at)"`. */
export type GroupBy = readonly string[] | Readonly<Record<string, string>>;

/** By the name that it has in the result, an aggregate function such as `"sum(amount)"`. */
export type Select = Readonly<Record<string, string>>;

/** What an aggregate asks. It needs `groupBy`, `select` or both. */
export interface AggregateOptions<
  D extends TableDefinition = TableDefinition,
  G extends GroupBy = GroupBy,
  S extends Select = Select,
> {
  /** Conditions that a row must meet to be counted. */
  where?: WhereOf<D>;
  /** Columns, or `minute`, `hour`, `day`, `week`, `month`, `year` or `truncate` of one. Default: one group of all. */
  groupBy?: G;
  /** `count`, `countDistinct`, `sum`, `avg`, `min`, `max` or `quantile`. */
  select?: S;
  /** The IANA name of the zone in which times are grouped. Default: `"UTC"`. */
  timeZone?: string;
  /** Names of the result, each alone or with a direction. Default: the order of the groups. */
  orderBy?: readonly (string | readonly [name: string, direction: "asc" | "desc"])[];
  /** The most rows to return. Default: all. */
  limit?: number;
  /** Rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

/** One row of an aggregate's result. */
export type AggregateRow<D extends TableDefinition, G extends GroupBy, S extends Select> =
  & { [N in keyof S]: unknown }
  & (G extends readonly string[] ? { [N in G[number]]: ReadValue<D["columns"][N]> } : { [N in keyof G]: unknown });
