// The types of an aggregate's query and of its rows, inferred from the table's definition. The `@internal` ones read
// an expression as `storage/query/aggregate/expressions.ts` does.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Choose } from "./refusal_types.ts";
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
  groupBy?: G & NoInfer<UnlessBad<BadGroups<D["columns"], G>, "Cannot group by">>;
  /** `count`, `countDistinct`, `sum`, `avg`, `min`, `max` or `quantile`. */
  select?: S & NoInfer<UnlessBad<BadSelects<D["columns"], S>, "Cannot select">>;
  /** The IANA name of the zone in which times are grouped. Default: `"UTC"`. */
  timeZone?: string;
  /** Names of the result, each alone or with a direction. Default: the order of the groups. */
  orderBy?: NoInfer<readonly (ResultName<G, S> | readonly [name: ResultName<G, S>, direction: "asc" | "desc"])[]>;
  /** The most rows to return. Default: all. */
  limit?: number;
  /** Rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

/** One row of the result. A value is `unknown` unless its column's type and its expression are literals. */
export type AggregateRow<D extends TableDefinition, G extends GroupBy, S extends Select> = {
  [N in ResultName<G, S>]: string extends N ? unknown
    : N extends keyof S ? ReadValue<SelectType<D["columns"], S[N], NullIfUngrouped<G>>>
    : ReadValue<GroupType<D["columns"], N extends keyof G ? G extends readonly string[] ? N : G[N] : N>>;
};

/** @internal */
export type GroupName<G> = G extends readonly string[] ? G[number] : keyof G & string;

/** @internal */
export type ResultName<G, S> = GroupName<G> | (keyof S & string);

/**
 * With no `groupBy` there is a row even for no rows, and so any function but a count may give null.
 *
 * @internal
 */
export type NullIfUngrouped<G> = [GroupName<G>] extends [never] ? "?"
  : G extends readonly [string, ...string[]] ? ""
  : G extends readonly string[] ? "?"
  : string extends keyof G ? "?"
  : "";

/** @internal */
export type Unspaced<T> = T extends ` ${infer Rest}` ? Unspaced<Rest> : T extends `${infer Rest} ` ? Unspaced<Rest> : T;

/**
 * The type of the column that an argument names, as a definition spells it, or `never`.
 *
 * @internal
 */
export type ArgumentType<Columns, Argument> = Argument extends keyof Columns ? Columns[Argument]
  : Unspaced<Argument> extends keyof Columns ? Columns[Unspaced<Argument>]
  : never;

/**
 * The same for what follows a number and a comma.
 *
 * @internal
 */
export type SecondArgumentType<Columns, Arguments> = Arguments extends `${string}, ${infer Name}`
  ? [ArgumentType<Columns, Name>] extends [never] ? TypeAfterComma<Columns, Arguments>
  : ArgumentType<Columns, Name>
  : TypeAfterComma<Columns, Arguments>;

/** @internal */
export type TypeAfterComma<Columns, Arguments> = Arguments extends `${string},${infer Name}`
  ? ArgumentType<Columns, Name>
  : never;

/**
 * The type of a function's result, given that of its column. It is nullable if the column is or `Null` says so,
 * `string` if either is not known, and `never` if the function does not take such a column.
 *
 * @internal
 */
export type ResultType<Source, Name, Null extends string = ""> = string extends Source ? string
  : Source extends `${infer Base}?` ? ResultType<Base, Name, "?">
  : Name extends keyof ResultsOf<Source> ? `${ResultsOf<Source>[Name] & string}${Null}`
  : never;

/**
 * By function, the type of its result for a column of type `T`, or `never`.
 *
 * @internal
 */
export type ResultsOf<T> = {
  identity: Exclude<T, "json">;
  minute: T extends "timestamp" ? T : never;
  hour: T extends "timestamp" ? T : never;
  day: T extends "date" | "timestamp" ? "date" : never;
  week: T extends "date" | "timestamp" ? "date" : never;
  month: T extends "date" | "timestamp" ? "string" : never;
  year: T extends "date" | "timestamp" ? "string" : never;
  truncate: Extract<T, `int${string}` | `decimal${string}` | "string" | "bytes">;
  sum: T extends `int${string}` ? "int64" : T extends `float${string}` ? "float64" : Extract<T, `decimal${string}`>;
  avg: T extends `${"int" | "float" | "decimal"}${string}` ? "float64" : never;
  quantile: T extends `${"int" | "float" | "decimal"}${string}` ? "float64" : never;
  min: Exclude<T, "json">;
  max: Exclude<T, "json">;
};

/** @internal */
export type GroupType<Columns, Text> = IsLiteral<Text> extends false ? string
  : Text extends keyof Columns ? ResultType<Columns[Text], "identity">
  : Unspaced<Text> extends `${infer Name}(${infer Argument})`
    ? Unspaced<Name> extends "truncate" ? ResultType<SecondArgumentType<Columns, Argument>, "truncate">
    : Unspaced<Name> extends "minute" | "hour" | "day" | "week" | "month" | "year"
      ? ResultType<ArgumentType<Columns, Argument>, Unspaced<Name>>
    : never
  : never;

/** @internal */
export type SelectType<Columns, Text, Null extends string> = IsLiteral<Text> extends false ? string
  : Unspaced<Text> extends `${infer Name}(${infer Argument})` ? CallType<Columns, Unspaced<Name>, Argument, Null>
  : never;

/** @internal */
export type CallType<Columns, Name, Argument, Null extends string> = Name extends "count"
  ? Unspaced<Argument> extends "" ? "int64" : [ArgumentType<Columns, Argument>] extends [never] ? never : "int64"
  : Name extends "countDistinct"
    ? [ResultType<ArgumentType<Columns, Argument>, "identity">] extends [never] ? never : "int64"
  : Name extends "quantile" ? ResultType<SecondArgumentType<Columns, Argument>, Name, Null>
  : Name extends "sum" | "avg" | "min" | "max" ? ResultType<ArgumentType<Columns, Argument>, Name, Null>
  : never;

/**
 * Whether a text has no part such as `${string}`, so that it is known in full.
 *
 * @internal
 */
export type IsLiteral<Text> = Record<never, never> extends Record<Text & string, true> ? false : true;

/**
 * The expressions that are sure to be refused.
 *
 * @internal
 */
export type BadGroups<Columns, G, Text = G extends readonly string[] ? G[number] : G[keyof G]> = Text extends string
  ? [GroupType<Columns, Text>] extends [never] ? Text : never
  : never;

/** @internal */
export type BadSelects<Columns, S, Text = S[keyof S]> = Text extends string
  ? [SelectType<Columns, Text, "">] extends [never] ? Text : never
  : never;

/**
 * `unknown`, unless some expression is known to be bad. Then no query fits it, and the compiler's error shows which.
 *
 * @internal
 */
export type UnlessBad<Bad, Message extends string> = Choose<
  [Bad] extends [never] ? false : true,
  Record<Message, Bad>,
  unknown
>;
