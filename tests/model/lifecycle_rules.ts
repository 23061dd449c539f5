// When rows and partitions expire, and which types widen, as the manual says it. It shares no code with the engine.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type { Row } from "./rules.ts";

export const HOUR_MS = 3_600_000;

const UNIT_MS = { s: 1000, m: 60_000, h: HOUR_MS, d: 24 * HOUR_MS };

function afterMs({ ttl }: TableDefinition): number {
  return parseInt(ttl!.after) * UNIT_MS[ttl!.after.at(-1)!];
}

/** Of a primary-key table's row. Infinity if it never expires. */
export function expiryOfRow(definition: TableDefinition, row: Row): number {
  const time = definition.ttl && definition.primaryKey ? row[definition.ttl.column] : null;
  return time === null ? Infinity : Date.parse(time as string) + afterMs(definition);
}

/** Of a log's partition with those values: when the last row that it could have has expired. */
export function expiryOfPartition(definition: TableDefinition, values: Row): number {
  if (!definition.ttl || definition.primaryKey) return Infinity;
  const [day, hour] = ["day", "hour"].map((unit) => values[`${definition.ttl!.column}_${unit}`] as string | undefined);
  if (hour) return Date.parse(`${hour.slice(0, 10)}T${hour.slice(11)}:00Z`) + HOUR_MS + afterMs(definition);
  return day ? Date.parse(day) + UNIT_MS.d + afterMs(definition) : Infinity;
}

const PROMOTIONS = { int32: "int64", float32: "float64", "decimal(6,2)": "decimal(9,2)" };

/** The types that a column may be widened to. */
export function widerTypes(type: string): string[] {
  const [kind, isNullable] = [type.replace("?", ""), type.endsWith("?")];
  const promoted = kind in PROMOTIONS ? [PROMOTIONS[kind]] : [];
  return isNullable ? promoted.map((wider) => `${wider}?`) : [...promoted, ...[kind, ...promoted].map((t) => `${t}?`)];
}

/** One that widens to `type`, or `type` itself. */
export function narrowerType(type: string): string {
  const narrower = Object.keys(PROMOTIONS).find((kind) => PROMOTIONS[kind] === type.replace("?", ""));
  return narrower ? type.replace(/[^?]+/, narrower) : type;
}

/** A value, or a test of a `where`, as it is spelt once its column has that type. */
export function widened(value: unknown, type: string): unknown {
  if (typeof value === "number") return type.startsWith("int64") ? BigInt(value) : value;
  if (Array.isArray(value)) return value.map((part) => widened(part, type));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([operator, operand]) => [operator, widened(operand, type)]));
}

/** A row or a `where`, once those columns have those types. */
export function withWidened(row: Row, types: Readonly<Record<string, string>>): Row {
  return Object.fromEntries(
    Object.entries(row).map(([name, value]) => [name, name in types ? widened(value, types[name]) : value]),
  );
}
