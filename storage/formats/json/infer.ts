// A table's columns from row objects, as JSON or a program gives them.
import { COLUMNS_MAX } from "../../limits.ts";
import { isPlainObject } from "../../schema/untrusted.ts";
import { Evidence, type InferOptions, type InferredColumns, tooManyColumns } from "../infer_types.ts";
import type { InputReader } from "../input.ts";
import { renamed, rowRenamer } from "../names.ts";
import type { SourceOptions } from "../source_types.ts";
import { innerRows } from "./paths.ts";
import { readJson } from "./reader.ts";
import { isArrayOfRows, rowsAtMend } from "./rows.ts";

/** What the row objects of one source have held. */
export class RowEvidence {
  readonly #seen = new Map<string, Evidence>();
  readonly #rename: (row: unknown) => unknown;

  /** `earlier` has the evidence of earlier files by column, and is added to. */
  constructor(options: SourceOptions, private readonly earlier = new Map<string, Evidence>()) {
    this.#rename = rowRenamer(options);
  }

  add(rows: readonly unknown[]): void {
    for (const source of rows.filter(isPlainObject)) {
      const row = this.#rename(source) as Record<string, unknown>;
      for (const key in row) {
        (this.#seen.get(key) ?? this.#begin(key)).addValue(row[key]);
      }
    }
  }

  #begin(name: string): Evidence {
    if (this.#seen.size === COLUMNS_MAX) throw tooManyColumns();
    const evidence = this.earlier.get(name) ?? new Evidence();
    this.earlier.set(name, evidence);
    this.#seen.set(name, evidence);
    return evidence;
  }

  columns(): InferredColumns {
    return Array.from(this.#seen, ([name, evidence]) => [name, `${evidence.type("json")}?`]);
  }
}

/** Whether it has rows as arrays, or no plain value at all: columns, as pandas writes, or rows by key, or none. */
function mayBeTable(row: object): boolean {
  const members = Object.values(row);
  const isMatrix = (member: unknown): boolean =>
    Array.isArray(member) && member.length > 1 && member.every(Array.isArray);
  return members.some(isMatrix) || members.every((member) => isPlainObject(member) || Array.isArray(member));
}

/** Remarks on a row that seems to hold the rows: the only one of its file, or one with no other member. */
function remarkOnWrapper(first: object, rowCount: number, options: InferOptions): void {
  if (options.rowsAt !== undefined || rowCount > 1 && Object.keys(first).length > 1) return;
  const members = Object.entries(first).filter(([key]) => !options.declared?.includes(renamed(key, options)));
  const inner = innerRows(Object.fromEntries(members));
  const read = rowCount === 1 ? "The JSON was read as one row" : "Each JSON object was read as one row";
  if (inner !== undefined) {
    options.onRemark?.({ option: "rowsAt", message: `${read}. ${rowsAtMend(inner.path)}` });
  } else if (rowCount === 1 && members.length > 0 && options.rename === undefined && mayBeTable(first)) {
    const message = `${read}. If it is a table, write it as an array of row objects, as pandas does with ` +
      `orient="records", or name the member that holds one with the rowsAt option.`;
    options.onRemark?.({ option: "rowsAt", message });
  }
}

export async function inferJson(
  reader: InputReader,
  format: "json" | "ndjson",
  options: InferOptions,
  earlier?: Map<string, Evidence>,
): Promise<InferredColumns> {
  // Bad rows are reported when they are read for good, and not here as well.
  const quiet = { ...options, onReject: options.onReject && ((): void => {}) };
  // Rows are renamed as they are read, so that one with a name twice is a bad row like any other.
  const rename = rowRenamer(options);
  const evidence = new RowEvidence({}, earlier);
  const isListed = await isArrayOfRows(reader);
  let first: unknown, rowCount = 0;
  const shape = (row: unknown): unknown => {
    first ??= row;
    rowCount++;
    return rename(row);
  };
  for await (const { rows } of readJson(reader, format, shape, quiet)) evidence.add(rows as unknown[]);
  if (isPlainObject(first) && !isListed) remarkOnWrapper(first, rowCount, options);
  return evidence.columns();
}
