// The types of an aggregate's query and of its rows, inferred from the table's definition. The `@internal` ones read
// an expression as `storage/query/aggregate/expressions.ts` does.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Choose } from "./refusal_types.ts";
import type { ReadValue, WhereOf } from "./row_types.ts";
import type { ReadOptions } from "./types.ts";

/** A list of columns, or by the name that it has in the result, a column or a function of one such as `"day(at)"`. */
export type GroupBy = readonly string[] | Readonly<Record<string, string>>;

/** By the name that it has in the result, an aggregate function such as `"sum(amount)"`. */
export type Select = Readonly<Record<string, string>>;

/** What an aggregate asks. It needs `groupBy`, `select` or both. */
export interface AggregateOptions<
  D extends TableDefinition = TableDefinition,
  G extends GroupBy | undefined = GroupBy,
  S extends Select | undefined = Select,
> extends ReadOptions {
  /** Conditions that a row must meet to be counted. */
  where?: WhereOf<D>;
  /** Columns, or `minute`, `hour`, `day`, `week`, `month`, `year` or `truncate` of one. Default: one group of all. */
  groupBy?: G & NoInfer<UnlessBad<BadGroups<ByName<D["columns"]>, G>, "Cannot group by">>;
  /** `count`, `countDistinct`, `sum`, `avg`, `min`, `max` or `quantile`. */
  select?: S & NoInfer<UnlessBad<BadSelects<ByName<D["columns"]>, S>, "Cannot select">>;
  /** The IANA name of the zone in which times are grouped. Default: `"UTC"`. */
  timeZone?: string;
  /** Names of the result, each alone or with a direction. Default: the order of the groups. */
  orderBy?: NoInfer<readonly (ResultName<G, S> | readonly [name: ResultName<G, S>, direction: "asc" | "desc"])[]>;
  /** The most rows to return. Default: all. */
  limit?: number;
}

/**
 * Every object fits it. It lets the compiler see that `groupBy` or `select` may be undefined, which it leaves out of
 * what it infers from an optional property.
 *
 * @internal
 */
export type AsGiven<G, S> = { groupBy: G } | { select: S } | object;

/**
 * One row of the result. A value is `unknown` unless its column's type and its expression are literals. A union of
 * queries gives a union of rows, and a name that the query may lack is optional.
 */
export type AggregateRow<D extends TableDefinition, G extends GroupBy | undefined, S extends Select | undefined> =
  ResultRows<ByName<D["columns"]>, ExpressionsOf<Alternatives<G>>, ExpressionsOf<Alternatives<S>>>;

/**
 * Where no name is known none is promised, so being undefined is no case of its own.
 *
 * @internal
 */
export type Alternatives<T> = string extends NamesOf<T> ? Exclude<T, undefined> : T;

/** @internal */
export type ResultRows<Columns, Groups, Selects> = Groups extends unknown
  ? Selects extends unknown ? ResultRow<Columns, Groups, Selects> : never
  : never;

/** @internal */
export type ResultRow<Columns, Groups, Selects> =
  & { -readonly [N in keyof Groups]: ReadValue<GroupType<Columns, Groups[N] & string>> }
  & { -readonly [N in keyof Selects]: ReadValue<SelectType<Columns, Selects[N] & string, NullIfUngrouped<Groups>>> };

/**
 * With every key as text, so that `2024` is found as `"2024"`. It drops the keys that the compiler adds, as undefined,
 * to the members of a union.
 *
 * @internal
 */
export type ByName<T> = { [K in keyof T as [T[K]] extends [undefined] ? never : `${K & (string | number)}`]: T[K] };

/**
 * A `groupBy` or a `select` as an object from each name in the result to its expression.
 *
 * @internal
 */
export type ExpressionsOf<T> = T extends undefined ? Record<never, string>
  : T extends readonly string[] ? { [N in SureNames<T>]: N } & { [N in Exclude<T[number], SureNames<T>>]?: N }
  : ByName<T>;

/**
 * The names that a list has whatever its value: not those of an item that is a union, or that may be missing.
 *
 * @internal
 */
export type SureNames<List> = List extends readonly [infer First extends string, ...infer Rest]
  ? IfSingle<First> | SureNames<Rest>
  : List extends readonly [...infer Rest, infer Last extends string] ? IfSingle<Last> | SureNames<Rest>
  : never;

/** @internal */
export type IfSingle<Name extends string, All = Name> = IsLiteral<Name> extends false ? never
  : Name extends unknown ? [All] extends [Name] ? Name : never
  : never;

/** @internal */
export type NamesOf<T> = T extends readonly string[] ? T[number] : `${keyof T & (string | number)}`;

/** @internal */
export type ResultName<G, S> = NamesOf<G> | NamesOf<S>;

/**
 * With no `groupBy` there is a row even for no rows, and so any function but a count may give null.
 *
 * @internal
 */
export type NullIfUngrouped<Groups> = Record<never, never> extends Groups ? "?" : "";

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

/** @internal */
export type TextsOf<T> = T extends readonly string[] ? T[number] : T[keyof T];

/**
 * The expressions that are sure to be refused.
 *
 * @internal
 */
export type BadGroups<Columns, G, Text = TextsOf<G>> = Text extends string
  ? [GroupType<Columns, Text>] extends [never] ? Text : never
  : never;

/** @internal */
export type BadSelects<Columns, S, Text = TextsOf<S>> = Text extends string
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
