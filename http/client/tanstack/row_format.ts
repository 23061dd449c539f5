// What a table's definition means for a collection: the key of a row, and what to send for an insert or an update.
import { invalid } from "../../../storage/errors.ts";
import type { ResolvedDefinition, TableDefinition } from "../../../storage/schema/definition_types.ts";
import { formatDecimal, scaleNumeral } from "../../../storage/schema/numbers.ts";
import { formatDate, formatTimestamp, parseDate, parseTimestamp } from "../../../storage/schema/time.ts";
import type { RemoteRow } from "../rows.ts";
import type { CollectionKey, CollectionMutation } from "./types.ts";

/** The digits after the point of a decimal type, and undefined for any other. */
function scaleOf(type: string): number | undefined {
  const match = /^decimal\(.*,\s*(\d+)\s*\)/.exec(type);
  return match === null ? undefined : Number(match[1]);
}

/** `value` times 10^`scale`, or undefined unless that is a whole number. */
function unscaled(value: unknown, scale: number): bigint | undefined {
  const scaled = scaleNumeral(String(value), scale);
  if (!scaled?.exact || scaled.value === Infinity || scaled.value === -Infinity) return undefined;
  return BigInt(scaled.value);
}

/**
 * One spelling for each value of a key column, so that an optimistic row and its stored form have the same key. What
 * cannot be read is left for the write to refuse.
 */
function keyPart(type: string, value: unknown): CollectionKey | null {
  if (value === null || value === undefined) return null;
  if (type.startsWith("int32")) return Number(value);
  if (value instanceof Uint8Array) return btoa(Array.from(value, (byte) => String.fromCharCode(byte)).join(""));
  const text = value instanceof Date ? value.toISOString() : String(value);
  if (type.startsWith("timestamp")) {
    const micros = parseTimestamp(typeof value === "number" ? new Date(value).toISOString() : text);
    return micros === undefined ? text : formatTimestamp(micros);
  }
  if (type.startsWith("date")) {
    const days = parseDate(text.slice(0, "2024-02-29".length));
    return days === undefined ? text : formatDate(days);
  }
  const scale = scaleOf(type);
  if (scale === undefined) return text;
  const digits = unscaled(text, scale);
  return digits === undefined ? text : formatDecimal(digits, scale);
}

/** What a `sum` column must be sent to go from one value to another. */
function difference(column: string, type: string, from: unknown, to: unknown): number | string {
  const scale = scaleOf(type) ?? 0;
  if (type.startsWith("float")) {
    if (typeof to === "number") return to - Number(from ?? 0);
  } else {
    const start = unscaled(from ?? 0, scale);
    const end = unscaled(to, scale);
    if (start !== undefined && end !== undefined) {
      return type.startsWith("int32") ? Number(end - start) : formatDecimal(end - start, scale);
    }
  }
  throw invalid(`Cannot set the sum ${column} to ${String(to)}. Give a number that fits ${type}.`, { column });
}

export class RowFormat {
  readonly #primaryKey: readonly string[];

  constructor(readonly definition: TableDefinition & Pick<ResolvedDefinition, "view">) {
    const { name, primaryKey = [], view } = definition;
    if (primaryKey.length === 0 && view === undefined) {
      throw invalid(`Cannot make a collection of ${name}: a log has no key. Use a primary-key table, or a view of it.`);
    }
    this.#primaryKey = primaryKey;
  }

  /** The value of a single key column that cannot be null. Any other key is a JSON array. */
  collectionKey(row: object): CollectionKey {
    const types = this.#primaryKey.map((column) => this.definition.columns[column]);
    const parts = this.#primaryKey.map((column, index) => keyPart(types[index], (row as RemoteRow)[column]));
    const isSingle = parts.length === 1 && !types[0].endsWith("?");
    return isSingle && parts[0] !== null ? parts[0] : JSON.stringify(parts);
  }

  /** Whether a stored row has just these columns. After an `alter` it may not. */
  fits(row: RemoteRow): boolean {
    const columns = Object.keys(this.definition.columns);
    return Object.keys(row).length === columns.length && columns.every((column) => Object.hasOwn(row, column));
  }

  /** The row, the patch or the key that stores a mutation. */
  rowToSend({ type, original, modified, changes }: CollectionMutation): RemoteRow {
    if (type === "insert") {
      // The row's type asks for an auto-increment value, but only the table may choose it.
      return Object.fromEntries(this.#cells(modified).filter(([column]) => column !== this.definition.autoIncrement));
    }
    const before = original as RemoteRow;
    const key = this.#primaryKey.map((column) => [column, before[column]]);
    if (type === "delete") return Object.fromEntries(key);
    const patch = this.#cells(changes).map(([column, value]) => [
      column,
      this.#patchValue(column, before[column], value ?? null),
    ]);
    return Object.fromEntries([...patch, ...key]);
  }

  /** Leaves out `$key` and the like. TanStack DB adds them to the rows that it hands out, so a copy of one has them. */
  #cells(row: object): [string, unknown][] {
    const { columns } = this.definition;
    return Object.entries(row).filter(([name]) => Object.hasOwn(columns, name) || !name.startsWith("$"));
  }

  /** An update gives the value that the user wants to see, and the table combines a patch with what it has. */
  #patchValue(column: string, from: unknown, to: unknown): unknown {
    const { merge, columns } = this.definition;
    const aggregate = merge?.engine === "aggregate" ? merge.functions?.[column] : undefined;
    const name = typeof aggregate === "object" ? aggregate.function : aggregate;
    if (name === "sum") return difference(column, columns[column], from, to);
    if (name !== "product" && name !== "listagg") return to;
    throw invalid(`Cannot set ${column}: its values are combined by ${name}. Patch the table itself.`, { column });
  }
}
