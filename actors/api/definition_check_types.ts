// Checks a definition's literal types as `parseDefinition` and `fromDefinition` check its values: the spelling of its
// fields and types, and that the columns it names exist. Whatever is not a literal passes, and is checked at run time.
//
// Each type here gives back what it was given if that may be right, and otherwise what should stand in its place. The
// argument is checked against the result, so the compiler's error points at the mistake and suggests a spelling.
import type {
  AggregateFunction,
  MergeDefinition,
  PostponeDefinition,
  RollupDefinition,
  TableDefinition,
  TtlDefinition,
} from "../../storage/schema/definition_types.ts";
import type { TypeKind } from "../../storage/schema/types.ts";
import type { Choose } from "./refusal_types.ts";

/**
 * The constraint of a definition's type `D`. `Refused` says which unknown top-level fields are errors: only
 * `createTable` fails on all of them, and elsewhere a program may keep fields of its own in a definition.
 *
 * @internal
 */
export type Checked<D, Refused extends "unknown" | "misspelt"> = Choose<
  [D] extends [Corrected<D, Refused>] ? false : true,
  Corrected<D, Refused>,
  TableDefinition
>;

type Corrected<D, Refused> = D extends TableDefinition ? {
    [F in keyof D]: F extends keyof TableDefinition ? F extends "ttl" ? CorrectedTtl<D[F], TimeNamesIn<D["columns"]>>
      : CorrectedField<F, D[F], NamesIn<D["columns"]>>
      : Refused extends "unknown" ? UnknownField<D, F>
      : IsMisspelt<F> extends true ? UnknownField<D, F>
      : D[F];
  }
  : D;

type NamesIn<Columns> = Columns extends unknown ? `${keyof Columns & (string | number)}` : never;

type CorrectedField<F, Value, Names extends string> = F extends "columns"
  ? { [C in keyof Value]: CorrectedType<Value[C]> }
  : F extends "primaryKey" | "bucketKey" ? ColumnNames<Value, Names>
  : F extends "autoIncrement" | "rowKind" ? ColumnName<Value, Names>
  : F extends "partitionBy" ? PartitionFields<Value, Names>
  : F extends "indexes" ? { [I in keyof Value]: ColumnNames<Value[I], Names> }
  : F extends "merge" ? CorrectedMerge<Value, Names>
  : F extends "rollup" ? CorrectedRollup<Value, Names>
  : F extends "postpone" ? OnlyFields<Value, keyof PostponeDefinition>
  : F extends "lake" ? OnlyFields<Value, FieldsOf<Extract<TableDefinition["lake"], object>>>
  : Value;

// Fields

type FieldsOf<T> = T extends unknown ? keyof T : never;

/** An optional field may be absent, and a method is on the prototype, where it is not seen. */
type Refusing<T, F extends keyof T, Message> = Record<never, never> extends Pick<T, F> ? T[F]
  : T[F] extends CallableFunction ? T[F]
  : Message;

type UnknownField<T, F extends keyof T> = F extends string ? Refusing<T, F, `${F} is not a known field`> : T[F];

type OnlyFields<T, Known> = { [F in keyof T]: F extends Known ? T[F] : UnknownField<T, F> };

/** A program may already keep a field of its own, such as `indexed`, whose name is close to that of a later one. */
type ReleasedField = Exclude<keyof TableDefinition, "indexes" | "ttl">;

/** Whether it is a definition's field but for its case and one letter that is added, dropped, changed or moved. */
type IsMisspelt<F> = [Shortened<Lowercase<F & string>> & Shortened<Lowercase<ReleasedField>>] extends [never] ? false
  : true;

/** The text itself, and every text that lacks one of its letters. */
type Shortened<Text, Head extends string = "", Found = never> = Text extends `${infer Letter}${infer Tail}`
  ? Shortened<Tail, `${Head}${Letter}`, Found | `${Head}${Tail}`>
  : Found | Head;

// Names of columns

/** True for `string`, a pattern, a branded string and `undefined`, about which nothing can be said. */
type IsOpen<Text> = Text extends string ? (Record<never, never> extends Record<Text, true> ? true : false) : true;

/** A union passes if any of its members does, since the program may never pick the others. */
type ColumnName<Text, Names> = true extends IsOpen<Text> | (Text extends Names ? true : false) ? Text : Names;

/** Only a tuple is checked. An array of any length may be empty. */
type ColumnNames<List, Names> = { [I in keyof List]: I extends `${number}` ? ColumnName<List[I], Names> : List[I] };

type KeyedByColumn<T, Names> = {
  [C in keyof T]: `${C & (string | number)}` extends Names ? T[C]
    : Refusing<T, C, `${C & (string | number)} is not a column`>;
};

type CorrectedMerge<M, Names> = M extends { readonly engine: infer Engine } ? {
    [F in keyof M]: F extends FieldsOf<Extract<MergeDefinition, { engine: Engine }>>
      ? F extends "column" ? ColumnName<M[F], Names>
      : F extends "groups" ? KeyedByColumn<CorrectedGroups<M[F], Names>, Names>
      : F extends "functions" ? KeyedByColumn<CorrectedFunctions<M[F]>, Names>
      : M[F]
      : UnknownField<M, F>;
  }
  : M;

type CorrectedGroups<G, Names> = { [C in keyof G]: ColumnNames<G[C], Names> };

type CorrectedFunctions<T> = { [C in keyof T]: OnlyFields<T[C], keyof Extract<AggregateFunction, object>> };

type CorrectedRollup<R, Names> = {
  [F in keyof R]: F extends "select" ? KeyedByColumn<R[F], Names>
    : F extends keyof RollupDefinition ? R[F]
    : UnknownField<R, F>;
};

/** The columns that are, or may be, dates or timestamps. */
type TimeNamesIn<Columns> = Columns extends unknown ? {
    [C in keyof Columns]-?: true extends MayBeTime<Columns[C]> ? `${C & (string | number)}` : never;
  }[keyof Columns]
  : never;

type MayBeTime<Text> = Text extends `${"date" | "timestamp"}${"" | "?"}` ? true : IsOpen<Text>;

type CorrectedTtl<T, Names> = {
  [F in keyof T]: F extends "column" ? ColumnName<T[F], [Names] extends [never] ? "a date or timestamp column" : Names>
    : F extends keyof TtlDefinition ? T[F]
    : UnknownField<T, F>;
};

// Column types, as `parseType` reads them

type PlainType = Exclude<TypeKind, "decimal">;

type CorrectedType<Text> = true extends IsColumnType<Text> ? Text
  : Text extends `decimal${string}` ? "decimal(p,s), with p from 1 to 38 and s from 0 to p"
  : PlainType | `${PlainType}?` | "decimal(p,s)";

type IsColumnType<Text> = Text extends PlainType | `${PlainType}?` ? true
  : IsOpen<Text> extends true ? true
  : `${Text & string}` extends `decimal(${infer Precision},${infer Scale})${"" | "?"}`
    ? IsDecimal<Digits<Precision>, Digits<Scale>>
  : false;

type IsDecimal<Precision, Scale> = Precision extends Exclude<UpTo<"38">, "0">
  ? (Scale extends UpTo<Precision> ? true : false)
  : false;

/** `"0"`, `"1"` and so on, to `Last`. */
type UpTo<Last, Counted extends string[] = []> = `${Counted["length"]}` extends Last ? Counted[number] | Last
  : UpTo<Last, [...Counted, `${Counted["length"]}`]>;

/** A number without the spaces around it and the zeros before it. */
type Digits<Text> = Unpadded<Trimmed<Text>>;

type Unpadded<Text> = Text extends "0" ? Text : Text extends `0${infer Rest}` ? Unpadded<Rest> : Text;

// Partition fields, as `parseExpression` reads them

type PartitionFields<List, Names> = {
  [I in keyof List]: I extends `${number}` ? true extends IsPartitionField<List[I], Names> ? List[I]
    : Names | "a transform of a column, such as day(column) or bucket(16, column)"
    : List[I];
};

type IsPartitionField<Text, Names> = Text extends Names ? true
  : IsOpen<Text> extends true ? true
  : Trimmed<SourceOf<`${Text & string}`>> extends infer Source
    ? [Source] extends [never] ? false : Source extends Trimmed<Names> ? true : false
  : never;

/** What a transform is applied to, or `never` if the text is no transform. */
type SourceOf<Text> = Trimmed<Text> extends `${infer Transform}(${infer Arguments})`
  ? Trimmed<Transform> extends "year" | "month" | "day" | "hour" ? Arguments
  : [Trimmed<Transform>, Arguments] extends ["bucket" | "truncate", `${infer Size},${infer Source}`]
    ? (IsPositive<Digits<Size>> extends true ? Source : never)
  : never
  : never;

type IsPositive<Text> = Text extends "0" | `-${string}` ? false : Text extends `${bigint}` ? true : false;

/** What `String.prototype.trim` removes. */
// deno-fmt-ignore
type WhiteSpace =
  | " " | "\t" | "\n" | "\v" | "\f" | "\r" | "\u00a0" | "\u1680" | "\u2000" | "\u2001" | "\u2002" | "\u2003" | "\u2004"
  | "\u2005" | "\u2006" | "\u2007" | "\u2008" | "\u2009" | "\u200a" | "\u2028" | "\u2029" | "\u202f" | "\u205f"
  | "\u3000" | "\ufeff";

type Trimmed<Text> = Text extends `${WhiteSpace}${infer Rest}` ? Trimmed<Rest>
  : Text extends `${infer Rest}${WhiteSpace}` ? Trimmed<Rest>
  : Text;
