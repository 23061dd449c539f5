// The types of a table's rows, inferred from its definition. They exist only for the compiler.
import type { RecordBatch, Table as ArrowTable } from "../../storage/formats/arrow/lib.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Checked } from "./definition_check_types.ts";

/** Gives back the definition with its literal types kept, so that `db.table(definition)` knows the rows. */
export function defineTable<const D extends Checked<D, "misspelt">>(definition: D): D {
  return definition;
}

/** What is read from a column of type `T`, such as `"int64?"`. */
export type ReadValue<T> = T extends `${infer Base}?` ? ReadValue<Base> | null
  : T extends "boolean" ? boolean
  : T extends "int32" | "float32" | "float64" ? number
  : T extends "int64" ? bigint
  : T extends "string" | "date" | "timestamp" | `decimal(${string})` ? string
  : T extends "bytes" ? Uint8Array
  : unknown;

/** What may be written to a column of type `T`. The object with `epochNanoseconds` is a `Temporal.Instant`. */
export type WriteValue<T> = T extends `${infer Base}?` ? WriteValue<Base> | null
  : T extends "boolean" ? boolean
  : T extends "int32" ? number
  : T extends "float32" | "float64" ? number | "NaN" | "Infinity" | "-Infinity"
  : T extends "int64" | `decimal(${string})` ? bigint | number | string
  : T extends "string" ? string
  : T extends "bytes" ? Uint8Array | string
  : T extends "date" ? string | Date
  : T extends "timestamp" ? string | number | Date | { readonly epochNanoseconds: bigint }
  : unknown;

/** A row as it is read: every column, and a null as `null`. */
export type RowOf<D extends TableDefinition> = { -readonly [C in keyof D["columns"]]: ReadValue<D["columns"][C]> };

/** The name of a column. */
export type ColumnOf<D extends TableDefinition> = keyof RowOf<D> & string;

/** The names of the primary key's columns, or `never` if the type of the definition does not tell them. */
export type KeyColumnOf<D extends TableDefinition> = D extends { readonly primaryKey: readonly (infer C)[] }
  ? string extends C ? never : C
  : never;

/** The column that a definition's `autoIncrement` or `rowKind` names, or `never`. */
export type NamedBy<D extends TableDefinition, Field extends string> = D extends { readonly [F in Field]: infer C }
  ? string extends C ? never : C
  : never;

/** The names of the columns that are known not to be nullable. */
export type RequiredColumnOf<D extends TableDefinition> = {
  [C in keyof D["columns"]]: string extends D["columns"][C] ? never : D["columns"][C] extends `${string}?` ? never : C;
}[keyof D["columns"]];

/**
 * A row to send, which must have the columns `Needed` and may have any other but those of `Barred`. Where the columns
 * are not known it is any object, since a value of an interface type is no `Record`.
 */
export type InputOf<D extends TableDefinition, Needed, Barred = never> = string extends keyof D["columns"] ? object
  :
    & { [C in Exclude<keyof D["columns"] & Needed, Barred>]: WriteValue<D["columns"][C]> }
    & { [C in Exclude<keyof D["columns"], Needed | Barred>]?: WriteValue<D["columns"][C]> }
    & { [C in keyof D["columns"] & Barred]?: undefined };

/** A whole row to write. Nullable columns may be left out, and so may all but the key where a row's kind deletes. */
export type WriteOf<D extends TableDefinition> =
  | InputOf<D, RequiredColumnOf<D>, NamedBy<D, "autoIncrement">>
  | ([NamedBy<D, "rowKind">] extends [never] ? never
    : InputOf<D, KeyColumnOf<D>> & { [C in NamedBy<D, "rowKind"> & string]: "-U" | "-D" | "-u" | "-d" });

/** A row to patch or delete: the key, and any other columns. */
export type PatchOf<D extends TableDefinition> = InputOf<D, KeyColumnOf<D>>;

/** A key to look up. Other columns are ignored, so a row serves as its own key. */
export type KeyOf<D extends TableDefinition> = InputOf<D, KeyColumnOf<D>>;

/** Conditions on one column, all of which must hold. A null meets only `isNull: true`. */
export interface Comparison<V> {
  /** Equal to. */
  eq?: V;
  /** Not equal to. */
  ne?: V;
  /** Below. */
  lt?: V;
  /** At most. */
  lte?: V;
  /** Above. */
  gt?: V;
  /** At least. */
  gte?: V;
  /** Equal to one of. */
  in?: readonly V[];
  /** Null, or not null. */
  isNull?: boolean;
}

/** Conditions on a string column. */
export interface TextComparison extends Comparison<string> {
  /** Starts with. */
  prefix?: string;
}

/** Conditions by column, all of which must hold. A bare value means `eq`. */
export type WhereOf<D extends TableDefinition> = {
  [C in keyof D["columns"]]?: string extends D["columns"][C] ? unknown
    : D["columns"][C] extends "json" | "json?" ? { isNull: boolean }
    : D["columns"][C] extends "string" | "string?" ? string | TextComparison
    : NonNullable<WriteValue<D["columns"][C]>> | Comparison<NonNullable<WriteValue<D["columns"][C]>>>;
};

/** An order: columns, each alone for ascending or with its direction. */
export type OrderBy<Name extends string = string> = readonly (Name | readonly [Name, "asc" | "desc"])[];

/** What a write takes: one row, an array of them, or an Arrow table or record batch. */
export type RowsIn<R> = R | readonly R[] | ArrowTable | RecordBatch;
