// What one written row does to one key, as the manual says it. It shares no code with the engine.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";

export type Row = Record<string, unknown>;
export type Op = "append" | "upsert" | "insert" | "patch" | "delete";

/** A key's row, or the version of the delete that removed it. */
export interface Slot {
  readonly row: Row | null;
  readonly deletedAt?: number;
}

export interface ModelChange {
  readonly op: string;
  readonly before: Row | null;
  readonly after: Row | null;
}

export interface Write {
  readonly op: Op;
  readonly row: Row;
  /** Of a partial delete. */
  readonly columns?: readonly string[];
  /** Of an upsert by an older definition: the columns that it does not name. */
  readonly kept?: readonly string[];
}

export const EMPTY: Slot = { row: null };

/** The manual calls the write `invalid`. */
export class Refusal extends Error {}

const KINDS_THAT_DELETE = ["-U", "-D"];

function isIgnored({ rowKind, updateBefore }: TableDefinition, { op, row }: Write): boolean {
  return updateBefore === "ignore" && op === "upsert" && String(row[rowKind!]).toUpperCase() === "-U";
}

export function isDelete(definition: TableDefinition, { op, row }: Write): boolean {
  if (op !== "upsert" || !definition.rowKind) return op === "delete";
  return KINDS_THAT_DELETE.includes(String(row[definition.rowKind]).toUpperCase());
}

function versionColumn({ merge }: TableDefinition): string | undefined {
  return merge && "column" in merge ? merge.column : undefined;
}

/** Throws for what is refused whatever is stored. */
export function checkWrite(definition: TableDefinition, write: Write): void {
  if (write.op === "patch" && (definition.merge?.engine === "first_row" || versionColumn(definition))) {
    throw new Refusal("this engine takes no patch");
  }
  if (isIgnored(definition, write)) return;
  if (definition.deletes === "reject" && isDelete(definition, write)) throw new Refusal("deletes are rejected");
}

export function applyWrite(
  definition: TableDefinition,
  slot: Slot,
  write: Write,
  nextId: () => unknown = () => null,
): { slot: Slot; change?: ModelChange } {
  if (isIgnored(definition, write)) return { slot };
  const next = isDelete(definition, write) ? remove(definition, slot, write) : put(definition, slot, write, nextId);
  if (next.row === slot.row) return { slot: next };
  const [before, after] = [slot.row, next.row];
  if (!after) return { slot: next, change: { op: "delete", before, after } };
  if (definition.changelog === "wal") return { slot: next, change: { op: "upsert", before: null, after } };
  return { slot: next, change: { op: before ? "update" : "insert", before, after } };
}

/** Null is lowest. */
function atLeast(sent: unknown, stored: unknown): boolean {
  return ((sent ?? -Infinity) as number) >= ((stored ?? -Infinity) as number);
}

function valueColumns({ columns, primaryKey, autoIncrement }: TableDefinition): string[] {
  return Object.keys(columns).filter((name) => !primaryKey!.includes(name) && name !== autoIncrement);
}

function remove(definition: TableDefinition, slot: Slot, { row, columns }: Write): Slot {
  if (definition.deletes === "ignore") return slot;
  const version = versionColumn(definition);
  const sent = version === undefined ? undefined : (row[version] ?? undefined) as number | undefined;
  if (sent !== undefined && !atLeast(sent, slot.row ? slot.row[version!] : slot.deletedAt)) return slot;
  const stored = slot.row;
  if (!stored && (sent === undefined || columns)) return slot;
  if (stored && columns && valueColumns(definition).some((name) => !columns.includes(name) && stored[name] !== null)) {
    const cleared = Object.fromEntries(columns.map((name) => [name, null]));
    return { row: { ...stored, ...cleared, ...sent !== undefined && { [version!]: sent } } };
  }
  return { row: null, deletedAt: sent };
}

function put(definition: TableDefinition, slot: Slot, { op, row, kept = [] }: Write, nextId: () => unknown): Slot {
  const { merge = { engine: "last_row" }, autoIncrement } = definition;
  const version = versionColumn(definition);
  const stored = slot.row;
  if (!stored) {
    if (version && !atLeast(row[version], slot.deletedAt)) return slot;
    const fresh = wholeRow(definition, row);
    if (autoIncrement) fresh[autoIncrement] = nextId();
    return { row: fresh };
  }
  if (op === "insert" || merge.engine === "first_row") return slot;
  if (version && !atLeast(row[version], stored[version])) return slot;
  let taken = valueColumns(definition).filter((name) => op !== "patch" || row[name] !== undefined);
  if ("groups" in merge) {
    for (const [column, members] of Object.entries(merge.groups)) {
      if ((row[column] ?? null) !== null && atLeast(row[column], stored[column])) continue;
      taken = taken.filter((name) => name !== column && !members.includes(name));
    }
  }
  taken = taken.filter((name) => !kept.includes(name));
  if (taken.length === 0 && (op === "patch" || "groups" in merge)) return slot;
  const merged = { ...stored };
  for (const name of taken) {
    const sent = row[name] ?? null;
    merged[name] = merge.engine === "aggregate"
      ? combine(merge.functions?.[name] ?? "last_value_ignore_nulls", definition.columns[name], stored[name], sent)
      : sent;
  }
  return { row: merged };
}

export function wholeRow({ columns, autoIncrement }: TableDefinition, row: Row): Row {
  const whole: Row = {};
  for (const [name, type] of Object.entries(columns)) {
    whole[name] = row[name] ?? null;
    if (whole[name] === null && !type.endsWith("?") && name !== autoIncrement) throw new Refusal(`${name} is missing`);
  }
  return whole;
}

function combine(how: string | { delimiter?: string }, type: string, stored: unknown, sent: unknown): unknown {
  if (how === "first_value") return stored;
  if (how === "last_value") return sent;
  if (stored === null || sent === null) return stored ?? sent;
  if (typeof how !== "string" || how === "listagg") {
    return `${stored}${typeof how === "string" ? "," : how.delimiter}${sent}`;
  }
  switch (how) {
    case "first_value_ignore_nulls":
      return stored;
    case "last_value_ignore_nulls":
      return sent;
    case "bool_and":
      return stored && sent;
    case "bool_or":
      return stored || sent;
    case "min":
      return Number(sent) < Number(stored) ? sent : stored;
    case "max":
      return Number(sent) > Number(stored) ? sent : stored;
    default:
      return arithmetic(how, type, stored, sent);
  }
}

/** The sum or product of two int32, int64 or decimal(p,2) values. */
function arithmetic(how: string, type: string, stored: unknown, sent: unknown): unknown {
  const [a, b] = [stored, sent].map((value) => BigInt(String(value).replace(".", "")));
  let result = how === "sum" ? a + b : a * b;
  if (type.startsWith("decimal")) {
    if (how === "product") result = (result + (result < 0n ? -50n : 50n)) / 100n;
    const limit = 10n ** BigInt(type.match(/\d+/)![0]);
    if (result <= -limit || result >= limit) throw new Refusal("overflow");
    return (Number(result) / 100).toFixed(2);
  }
  const narrow = type.startsWith("int32");
  if (BigInt.asIntN(narrow ? 32 : 64, result) !== result) throw new Refusal("overflow");
  return narrow ? Number(result) : result;
}
