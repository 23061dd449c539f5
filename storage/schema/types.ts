// Column types, and the one form that values take inside the engine.

// deno-fmt-ignore
export const TYPE_KINDS = [
  "boolean", "int32", "int64", "float32", "float64", "decimal", "string", "bytes", "date", "timestamp", "json",
] as const;

export type TypeKind = typeof TYPE_KINDS[number];

export type ColumnType =
  | { readonly kind: Exclude<TypeKind, "decimal"> }
  | { readonly kind: "decimal"; readonly precision: number; readonly scale: number };

/** The kinds that have an order and an equality. */
export const ORDERED_KINDS: readonly TypeKind[] = TYPE_KINDS.filter((kind) => kind !== "json");

export interface Column {
  /** From 1, and never reused in a table. */
  readonly id: number;
  readonly name: string;
  readonly type: ColumnType;
  readonly nullable: boolean;
  /** It was widened to float64. A call that is repeated across that change has other cells, and must still be known. */
  readonly wasFloat32?: true;
}

export interface Schema {
  /** From 0, and never reused in a table. */
  readonly id: number;
  readonly columns: readonly Column[];
}

/** A number whenever it is a safe integer and a bigint only beyond, so that `===` and `<` both work. */
export type Integer = number | bigint;

/**
 * A checked value.
 *
 * | type | cell |
 * |---|---|
 * | boolean, int32, float64, string | itself |
 * | float32 | a number that `Math.fround` leaves alone |
 * | int64 | an `Integer` |
 * | decimal | the unscaled `Integer` |
 * | date | days since 1970, in the years 0001 to 9999 |
 * | timestamp | microseconds since 1970 as an `Integer`, in the same years |
 * | bytes | a `ByteString` |
 * | json | its JSON text |
 */
export type Cell = null | boolean | number | bigint | string;

const SAFE_MAX = BigInt(Number.MAX_SAFE_INTEGER);

export function toInteger(value: bigint): Integer {
  return value <= SAFE_MAX && value >= -SAFE_MAX ? Number(value) : value;
}

/** As a definition spells it, without the `?`. */
export function typeName(type: ColumnType): string {
  return type.kind === "decimal" ? `decimal(${type.precision},${type.scale})` : type.kind;
}
