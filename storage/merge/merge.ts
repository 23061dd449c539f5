// What one operation does to one key. It is pure: the tablet loads the stored row first, and stores the outcome after.
import { assert, invalid } from "../errors.ts";
import type { WriteOp } from "../schema/batch.ts";
import { type BoundRows, kindDeletes } from "../schema/bind.ts";
import type { DeclaredColumns } from "../schema/declared_columns.ts";
import { checkRowSize } from "../schema/row_size.ts";
import type { Cell } from "../schema/types.ts";
import { during, show } from "../schema/untrusted.ts";
import { columnNamed, misuse } from "../table/column_rules.ts";
import type { TableMetadata } from "../table/table_metadata.ts";
import { atLeast, engineOf, keeping, type SentRow, valueColumns } from "./engines.ts";

export type Outcome =
  | { readonly kind: "keep" }
  | { readonly kind: "put"; readonly row: Cell[] }
  /** With a version it leaves a versioned tombstone, also where there was no row. */
  | { readonly kind: "remove"; readonly version?: Cell };

/**
 * `sent` is a row of `bindRows`, and `stored` is in the same schema. Neither is changed, but the outcome's row may be
 * `sent` itself. `deletedVersion` is that of the key's versioned tombstone, if it has one. `nextId` is called once
 * for each row that needs an auto-increment value. Errors are `invalid` or `too_large`, with `details.column`.
 */
export type Merger = (
  sent: SentRow,
  stored: readonly Cell[] | null,
  deletedVersion: Cell | undefined,
  nextId: () => number,
) => Outcome;

const KEEP: Outcome = Object.freeze({ kind: "keep" });
const REMOVE: Outcome = Object.freeze({ kind: "remove" });
const KEYED_OPS: readonly WriteOp[] = ["upsert", "insert", "patch", "delete"];
const REJECTS_DELETES = 'the table has deletes: "reject"';
const INT32_MAX = 2 ** 31 - 1;

function columnsToClear(metadata: TableMetadata, names: readonly string[]): number[] {
  if (!Array.isArray(names) || names.length === 0) {
    throw invalid("columns names no column. List those to set to null, or leave it out to remove whole rows.");
  }
  return [...new Set(names)].map((name) => {
    const column = columnNamed(metadata.columns, name, "columns");
    const index = metadata.indexOfId(column.id);
    if (index === metadata.autoIncrement) throw misuse("columns", column, "stays with its key. Leave it out");
    if (!column.nullable) throw misuse("columns", column, "is not nullable. Leave it out");
    return index;
  });
}

/** Why a view takes no write. */
export function viewRefusal({ view }: TableMetadata): string | undefined {
  return view ? `it is a view, which follows ${show(view.sourceName)}. Write to that table` : undefined;
}

function refusal({ keyed, engine, data }: TableMetadata, op: WriteOp): string | undefined {
  if (!keyed) return op === "append" ? undefined : "it is a log table. Use append";
  if (!KEYED_OPS.includes(op)) return "it has a primary key. Use upsert, insert, patch or delete";
  if (op === "patch" && (engine === "first_row" || engine === "versioned")) {
    return `its ${engine} engine takes whole rows. Use upsert`;
  }
  if (op === "delete" && data.deletes === "reject") return `${REJECTS_DELETES}. Upsert a row that marks it instead`;
}

/** Refuses an operation that the table does not take. For a delete with `columns`, gives the indexes to clear. */
export function checkOperation(
  metadata: TableMetadata,
  op: WriteOp,
  columns?: readonly string[],
): readonly number[] | undefined {
  try {
    const reason = viewRefusal(metadata) ?? refusal(metadata, op);
    if (reason !== undefined) throw invalid(`${reason}.`);
    if (columns === undefined) return undefined;
    if (op !== "delete") throw invalid("only a delete takes columns. Leave it out.");
    return columnsToClear(metadata, columns);
  } catch (error) {
    throw during(`${op} rows of table ${show(metadata.name)}`, error);
  }
}

/** The columns whose stored values an upsert keeps because its definition does not name them. Undefined if none. */
export function keptColumns(metadata: TableMetadata, declared: DeclaredColumns): readonly number[] | undefined {
  const { columns, primaryKey, autoIncrement, rowKind, version } = metadata;
  let kept: number[] | undefined;
  for (let index = 0; index < columns.length; index++) {
    if (declared.has(columns[index].name) || primaryKey.includes(index)) continue;
    if (index !== autoIncrement && index !== rowKind && index !== version) (kept ??= []).push(index);
  }
  return kept;
}

/** A new key has no stored value to keep. */
function checkHasRequired({ columns }: TableMetadata, sent: SentRow, kept: readonly number[]): void {
  const missing = kept.find((index) => sent[index] === null && !columns[index].nullable);
  if (missing === undefined) return;
  const { name } = columns[missing];
  const mend = "Add it to the definition, or make it nullable with widenColumns.";
  throw invalid(`Cannot upsert a new key without column ${show(name)}, which is not nullable. ${mend}`, {
    column: name,
  });
}

function isUpdateBefore(kind: Cell | undefined): boolean {
  return kind === "-U" || kind === "-u";
}

/** Refuses a call with a row whose kind deletes, if the table rejects deletes. */
export function checkRowKinds(metadata: TableMetadata, op: WriteOp, bound: BoundRows): void {
  if (op !== "upsert" || metadata.rowKind < 0 || metadata.data.deletes !== "reject") return;
  const kinds = bound.columns[metadata.rowKind];
  for (let row = 0; row < bound.length; row++) {
    if (!kindDeletes(kinds[row])) continue;
    if (metadata.data.updateBefore === "ignore" && isUpdateBefore(kinds[row])) continue;
    throw invalid(`Cannot upsert a row of kind ${show(kinds[row])}: ${REJECTS_DELETES}. Send only "+I" and "+U".`, {
      row,
      column: metadata.columns[metadata.rowKind].name,
    });
  }
}

/** A patch of a new key leaves the omitted columns null. */
function completed({ columns, autoIncrement }: TableMetadata, sent: SentRow): Cell[] {
  return sent.map((cell, index) => {
    const { name, nullable } = columns[index];
    if (cell !== undefined || nullable || index === autoIncrement) return cell ?? null;
    throw invalid(
      `Cannot patch a new key without column ${show(name)}, which is not nullable. Send it, or upsert the row first.`,
      { column: name },
    );
  });
}

function withId({ columns, autoIncrement }: TableMetadata, row: Cell[], id: number): Cell[] {
  const { name, type } = columns[autoIncrement];
  if (type.kind === "int64" || id <= INT32_MAX) return row.with(autoIncrement, id);
  const mend = "Make it int64 with widenColumns.";
  throw invalid(`Cannot insert a key: the int32 column ${show(name)} has run out of ids. ${mend}`, { column: name });
}

function writer(metadata: TableMetadata, op: "upsert" | "insert" | "patch", kept?: readonly number[]): Merger {
  const { columns, version, autoIncrement } = metadata;
  const engine = kept ? keeping(metadata, kept) : engineOf(metadata, op === "patch");
  // A row that is stored as it was sent has had its size checked.
  const mixes = kept || op === "patch" || metadata.engine === "groups" || metadata.engine === "aggregate";
  return (sent, stored, deletedVersion, nextId) => {
    if (stored === null) {
      if (deletedVersion !== undefined && !atLeast(sent[version] ?? null, deletedVersion)) return KEEP;
      if (kept) checkHasRequired(metadata, sent, kept);
      const row = op === "patch" ? completed(metadata, sent) : sent as Cell[];
      return { kind: "put", row: autoIncrement < 0 ? row : withId(metadata, row, nextId()) };
    }
    const row = op === "insert" ? null : engine(sent, stored);
    if (row === null) return KEEP;
    if (mixes) checkRowSize(columns, row);
    return { kind: "put", row };
  };
}

function deleter(metadata: TableMetadata, clear: readonly number[] | undefined): Merger {
  if (metadata.data.deletes === "ignore") return () => KEEP;
  const others = valueColumns(metadata).filter((index) => !clear?.includes(index));
  return (sent, stored, deletedVersion) => {
    const version = metadata.version < 0 ? null : sent[metadata.version] ?? null;
    if (stored === null && (version === null || clear !== undefined)) return KEEP;
    if (version !== null && !atLeast(version, stored === null ? deletedVersion ?? null : stored[metadata.version])) {
      return KEEP;
    }
    if (stored === null || clear === undefined || others.every((index) => stored[index] === null)) {
      return version === null ? REMOVE : { kind: "remove", version };
    }
    const row = stored.slice();
    // The row takes the delete's version, so that an older row cannot bring the cleared values back.
    if (version !== null) row[metadata.version] = version;
    for (const index of clear) row[index] = null;
    return { kind: "put", row };
  };
}

function makeMerger(metadata: TableMetadata, op: WriteOp, kept?: readonly number[]): Merger {
  assert(op !== "append", "appended rows are not merged");
  if (op === "delete") return deleter(metadata, undefined);
  const write = writer(metadata, op, kept);
  const { rowKind } = metadata;
  if (op !== "upsert" || rowKind < 0) return write;
  const remove = deleter(metadata, undefined);
  // Where deletes are rejected, a `-U` row gets here only if it was checked while the table still ignored them.
  const ignoresBefore = metadata.data.updateBefore === "ignore" || metadata.data.deletes === "reject";
  return (sent, stored, deletedVersion, nextId) => {
    const kind = sent[rowKind];
    if (!kindDeletes(kind)) return write(sent, stored, deletedVersion, nextId);
    return ignoresBefore && isUpdateBefore(kind) ? KEEP : remove(sent, stored, deletedVersion, nextId);
  };
}

const mergers = new WeakMap<TableMetadata, Partial<Record<WriteOp, Merger>>>();

/**
 * Cheap enough to ask for on every call. The operation must have passed `checkOperation`, which gives `clear`, and
 * its rows `checkRowKinds`. `kept` is for an upsert, and comes from `keptColumns`.
 */
export function merger(
  metadata: TableMetadata,
  op: WriteOp,
  clear?: readonly number[],
  kept?: readonly number[],
): Merger {
  if (clear !== undefined) return deleter(metadata, clear);
  if (kept !== undefined) return makeMerger(metadata, op, kept);
  const known = mergers.get(metadata)?.[op];
  if (known) return known;
  const made = makeMerger(metadata, op);
  mergers.set(metadata, { ...mergers.get(metadata), [op]: made });
  return made;
}
