// Checks a whole call against a table's columns and turns it into cells, column by column. Every write starts here.
import { atRow, type FreshetError, invalid } from "../errors.ts";
import { PRIMARY_KEY_BYTES_MAX, ROW_BYTES_MAX } from "../limits.ts";
import { Batch, ExactNumber, type Rows, type Vector, type WriteOp } from "./batch.ts";
import { type CellReader, SAFE_MS_MAX } from "./cell_readers.ts";
import { checkKeySize, checkRowSize, UNIT_BYTES_MAX } from "./row_size.ts";
import type { Cell, Column } from "./types.ts";
import { during, show, showAll } from "./untrusted.ts";
import { cellReader, fixedBytes } from "./values.ts";
import { cellConverter, sharesCells } from "./widen.ts";

/** What binding needs to know of a table. Numbers are indexes into `columns`, and -1 for none. It must not change. */
export interface RowRules {
  readonly columns: readonly Column[];
  readonly primaryKey: readonly number[];
  readonly autoIncrement: number;
  readonly rowKind: number;
  readonly version: number;
}

export interface BoundRows {
  readonly length: number;
  /** One for each column of the table. An omitted value is undefined in a patch, and otherwise null. */
  readonly columns: readonly ArrayLike<Cell | undefined>[];
  /** A cheap estimate of the encoded size. */
  readonly bytes: number;
}

type BindOp = WriteOp | "key";
type Cells = (Cell | undefined)[];

// What an operation does with a column.
const REQUIRED = 0;
const OPTIONAL = 1;
/** It may be left out, but may not be null. */
const NOT_NULL = 2;
const IGNORED = 3;
const FORBIDDEN = 4;
/** It must be given, and may be null. Only a view has such a key. */
const NULLABLE_KEY = 5;

// Types whose commonest form the loop takes without a call.
const OTHER = 0;
const STRING = 1;
const INT32 = 2;
const INT64 = 3;
const FLOAT64 = 4;
const TIMESTAMP = 5;
const SHORTCUTS: Readonly<Record<string, number>> = {
  string: STRING,
  int32: INT32,
  int64: INT64,
  float64: FLOAT64,
  timestamp: TIMESTAMP,
};

interface Uses {
  readonly byColumn: Uint8Array;
  readonly requiredCount: number;
  /** The columns whose use is `NULLABLE_KEY`. */
  readonly nullableKeys: readonly number[];
}

/** All that can be worked out once for a table and an operation. */
interface BindPlan {
  readonly rules: RowRules;
  readonly action: string;
  readonly names: readonly string[];
  readonly indexes: ReadonlyMap<string, number>;
  readonly shortcuts: Uint8Array;
  readonly readers: readonly CellReader[];
  readonly omitted: null | undefined;
  readonly uses: Uses;
  /** For the rows of an upsert whose kind says that they delete; null if rows have no kind. */
  readonly deleteUses: Uses | null;
  readonly fixedRowBytes: number;
  /** A row with no more characters of text than this is within every size limit. */
  readonly smallRowChars: number;
}

function usesOf(rules: RowRules, op: BindOp): Uses {
  const byColumn = Uint8Array.from(rules.columns, ({ nullable }, index) => {
    if (rules.primaryKey.includes(index)) return nullable ? NULLABLE_KEY : REQUIRED;
    if (op === "key" || op === "delete") return op === "delete" && index === rules.version ? OPTIONAL : IGNORED;
    if (index === rules.autoIncrement) return FORBIDDEN;
    return nullable ? OPTIONAL : op === "patch" ? NOT_NULL : REQUIRED;
  });
  const nullableKeys = rules.primaryKey.filter((index) => byColumn[index] === NULLABLE_KEY);
  return { byColumn, requiredCount: byColumn.filter((use) => use === REQUIRED).length, nullableKeys };
}

/** The very string that V8 holds as a property name, so that comparing the two compares pointers. */
function interned(name: string): string {
  return Object.keys({ [name]: 0 })[0];
}

function makePlan(rules: RowRules, op: BindOp): BindPlan {
  const { columns } = rules;
  const deleteUses = op === "upsert" && rules.rowKind >= 0 ? usesOf(rules, "delete") : null;
  if (deleteUses !== null) deleteUses.byColumn[rules.rowKind] = OPTIONAL;
  const fixedRowBytes = columns.reduce((sum, { type }) => sum + (fixedBytes(type) || 1), 0);
  const bytesMax = rules.primaryKey.length > 0 ? PRIMARY_KEY_BYTES_MAX : ROW_BYTES_MAX;
  return {
    rules,
    action: op === "key" ? "look up" : op,
    names: columns.map(({ name }) => interned(name)),
    indexes: new Map(columns.map(({ name }, index) => [name, index])),
    shortcuts: Uint8Array.from(columns, ({ type }) => SHORTCUTS[type.kind] ?? OTHER),
    readers: columns.map(({ type }) => cellReader(type)),
    omitted: op === "patch" ? undefined : null,
    uses: usesOf(rules, op),
    deleteUses,
    fixedRowBytes,
    smallRowChars: Math.floor((bytesMax - fixedRowBytes) / UNIT_BYTES_MAX),
  };
}

const plans = new WeakMap<RowRules, Map<BindOp, BindPlan>>();

function planOf(rules: RowRules, op: BindOp): BindPlan {
  const known = plans.get(rules)?.get(op);
  if (known) return known;
  const plan = makePlan(rules, op);
  plans.set(rules, new Map(plans.get(rules)).set(op, plan));
  return plan;
}

function failure(plan: BindPlan, row: number, column: string, error: unknown): unknown {
  return during(`${plan.action} with column ${show(column)}`, error, { row, column });
}

function unknownColumn(plan: BindPlan): FreshetError {
  return invalid(`the table has no such column. Leave it out, or add it with alter(). It has ${showAll(plan.names)}.`);
}

function missingValue(): FreshetError {
  return invalid("it is missing or null, and is not nullable. Send a value.");
}

function missingKey(): FreshetError {
  return invalid("it is part of the key, and is missing. Send a value, or null for the group that has none.");
}

function namesAutoIncrement(): FreshetError {
  return invalid("it is the auto-increment column, which the table fills in. Leave it out.");
}

/** Whether a row of this kind deletes its key. The kind must have been checked by `bindRows`. */
export function kindDeletes(kind: Cell | undefined): boolean {
  return typeof kind === "string" && kind[0] === "-";
}

function usesOfKind(plan: BindPlan, kind: unknown): Uses {
  if (typeof kind === "string" && /^(\+[IU]|-[UD])$/i.test(kind)) {
    return kindDeletes(kind) ? plan.deleteUses! : plan.uses;
  }
  throw invalid(`${show(kind)} is not a row kind. Send "+I" or "+U" to merge the row, or "-U" or "-D" to delete it.`);
}

function checkSizes({ rules }: BindPlan, columns: BoundRows["columns"], row: number): void {
  try {
    checkKeySize(rules.primaryKey.map((index) => rules.columns[index]), rules.primaryKey.map((at) => columns[at][row]));
    checkRowSize(rules.columns, columns.map((cells) => cells[row]));
  } catch (error) {
    throw atRow(error, row);
  }
}

function notARow(plan: BindPlan, value: unknown, row: number): FreshetError {
  const mend = "Send an object with a value for each column.";
  return invalid(`Cannot ${plan.action} ${show(value)}: it is not a row. ${mend}`, { row });
}

function blankCells(length: number, omitted: null | undefined): Cells {
  return length === 1 ? [omitted] : new Array(length).fill(omitted);
}

/** Binds one object into `columns`, and returns how many characters of text it has. */
function bindObject(plan: BindPlan, object: Record<string, unknown>, columns: Cells[], row: number): number {
  const { names, shortcuts } = plan;
  let name = "", next = 0, required = 0, chars = 0;
  try {
    let uses = plan.uses;
    if (plan.deleteUses !== null) {
      name = names[plan.rules.rowKind];
      uses = usesOfKind(plan, object[name]);
    }
    const byColumn = uses.byColumn;
    // `for in` reads properties by position, and most rows list their columns in the table's order.
    for (name in object) {
      const value = object[name];
      if (value === undefined) continue;
      const index = next < names.length && names[next] === name ? next : plan.indexes.get(name);
      if (index === undefined) throw unknownColumn(plan);
      next = index + 1;
      const use = byColumn[index];
      if (use === REQUIRED) required++;
      else if (use === IGNORED) continue;
      else if (use === FORBIDDEN) throw namesAutoIncrement();

      const shortcut = shortcuts[index];
      let cell: Cell;
      if (typeof value === "string" && shortcut === STRING && value.isWellFormed()) {
        cell = value;
        chars += value.length;
      } else if (typeof value === "number" && shortcut > STRING) {
        if (shortcut === FLOAT64) cell = value;
        else if (shortcut !== TIMESTAMP) cell = (value | 0) === value ? value | 0 : plan.readers[index](value);
        else if (Number.isInteger(value) && Math.abs(value) <= SAFE_MS_MAX) cell = value * 1000 + 0;
        else cell = plan.readers[index](value);
      } else if (value !== null) {
        cell = plan.readers[index](value);
        if (typeof cell === "string") chars += cell.length;
      } else if (use === OPTIONAL || use === NULLABLE_KEY) cell = null;
      else throw missingValue();
      columns[index][row] = cell;
    }
    for (const index of uses.nullableKeys) {
      name = names[index];
      if (!Object.hasOwn(object, name) || object[name] === undefined) throw missingKey();
    }
    if (required === uses.requiredCount) return chars;
    name = names[byColumn.findIndex((use, index) => use === REQUIRED && columns[index][row] === plan.omitted)];
    throw missingValue();
  } catch (error) {
    throw isRow(object) ? failure(plan, row, name, error) : notARow(plan, object, row);
  }
}

/** Not an array, a Map, a Date, a promise or the like. */
function isRow(value: object): boolean {
  return Object.prototype.toString.call(value) === "[object Object]" && !(value instanceof ExactNumber);
}

function bindObjects(plan: BindPlan, rows: readonly unknown[]): BoundRows {
  const length = rows.length;
  const blank = blankCells(length, plan.omitted);
  const columns = plan.names.map((_, index): Cells =>
    plan.uses.byColumn[index] === IGNORED ? blank : length === 1 ? [plan.omitted] : blank.slice()
  );
  // Where some column is required, a value that is no row fails by lacking it.
  const takesEmpty = plan.uses.requiredCount === 0;
  let chars = 0;
  for (let row = 0; row < length; row++) {
    const object = rows[row];
    if (typeof object !== "object" || object === null || Array.isArray(object) || (takesEmpty && !isRow(object))) {
      throw notARow(plan, object, row);
    }
    const rowChars = bindObject(plan, object as Record<string, unknown>, columns, row);
    if (rowChars > plan.smallRowChars) checkSizes(plan, columns, row);
    chars += rowChars;
  }
  return { length, columns, bytes: chars + length * plan.fixedRowBytes };
}

function vectorsByColumn(plan: BindPlan, batch: Batch): (Vector | undefined)[] {
  const vectors: (Vector | undefined)[] = plan.names.map(() => undefined);
  for (const vector of batch.vectors) {
    const index = plan.indexes.get(vector.name);
    if (index === undefined) throw failure(plan, 0, vector.name, unknownColumn(plan));
    if (vectors[index] !== undefined) throw failure(plan, 0, vector.name, invalid("it is there twice. Send it once."));
    vectors[index] = vector;
  }
  return vectors;
}

/** What each row of a batch does with its columns, or null if they all do the same. */
function usesByRow(plan: BindPlan, kinds: Vector | undefined, length: number): Uses[] | null {
  if (plan.deleteUses === null) return null;
  return Array.from({ length }, (_, row) => {
    try {
      return usesOfKind(plan, kinds?.cells[row]);
    } catch (error) {
      throw failure(plan, row, plan.names[plan.rules.rowKind], error);
    }
  });
}

/** Undefined for a column that every row omits. */
function bindVector(
  plan: BindPlan,
  index: number,
  vector: Vector | undefined,
  length: number,
  rowUses: readonly Uses[] | null,
): ArrayLike<Cell | undefined> | undefined {
  const { name, type } = plan.rules.columns[index];
  let use = plan.uses.byColumn[index];
  if (use === NULLABLE_KEY) {
    if (vector === undefined) throw failure(plan, 0, name, missingKey());
    use = OPTIONAL;
  }
  if (rowUses === null && use !== FORBIDDEN) {
    if (use === IGNORED || (vector === undefined && use !== REQUIRED)) return undefined;
    if (vector !== undefined && sharesCells(vector.type, type)) {
      const { cells } = vector;
      if (use === OPTIONAL || ArrayBuffer.isView(cells) || !Array.prototype.includes.call(cells, null)) return cells;
    }
  }
  const convert = cellConverter(vector?.type ?? type, type);
  const cells = blankCells(length, plan.omitted);
  let row = 0;
  try {
    for (; row < length; row++) {
      if (rowUses !== null) use = rowUses[row].byColumn[index];
      if (use === IGNORED || (vector === undefined && use !== REQUIRED)) continue;
      if (use === FORBIDDEN) throw namesAutoIncrement();
      const sent = vector === undefined ? null : vector.cells[row];
      cells[row] = sent === null ? null : convert(sent);
      if (cells[row] === null && use !== OPTIONAL) throw missingValue();
    }
  } catch (error) {
    throw failure(plan, row, name, error);
  }
  return cells;
}

function bindBatch(plan: BindPlan, batch: Batch): BoundRows {
  const { length } = batch;
  if (length === 0) return bindObjects(plan, []);
  const vectors = vectorsByColumn(plan, batch);
  const rowUses = usesByRow(plan, vectors[plan.rules.rowKind], length);
  const bound = vectors.map((vector, index) => bindVector(plan, index, vector, length, rowUses));
  const blank = bound.includes(undefined) ? blankCells(length, plan.omitted) : [];
  const columns = bound.map((cells) => cells ?? blank);
  const texts = columns.filter((_, index) => fixedBytes(plan.rules.columns[index].type) === 0);
  let chars = 0;
  for (let row = 0; row < length; row++) {
    let rowChars = 0;
    for (let index = 0; index < texts.length; index++) {
      const cell = texts[index][row];
      if (typeof cell === "string") rowChars += cell.length;
    }
    if (rowChars > plan.smallRowChars) checkSizes(plan, columns, row);
    chars += rowChars;
  }
  return { length, columns, bytes: chars + length * plan.fixedRowBytes };
}

/**
 * Makes every check that needs no stored row, the size of rows and keys included; errors carry `details.row` and
 * `details.column`. `"delete"` and `"key"` need only the key and ignore other known columns, but a delete keeps the
 * version. Objects are copied. A batch's vectors are matched by name, and shared if they need no conversion.
 */
export function bindRows(rules: RowRules, op: WriteOp | "key", rows: Rows): BoundRows {
  const plan = planOf(rules, op);
  return rows instanceof Batch ? bindBatch(plan, rows) : bindObjects(plan, rows);
}
