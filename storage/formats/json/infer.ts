// A table's columns from row objects, as JSON or a program gives them.
import { isPlainObject } from "../../schema/untrusted.ts";
import { COLUMNS_MAX } from "../../limits.ts";
import { Evidence, type InferredColumns, tooManyColumns } from "../infer_types.ts";
import type { InputReader } from "../input.ts";
import { renamed } from "../names.ts";
import type { ReadOptions } from "../source_types.ts";
import { readJson } from "./reader.ts";

/** What the row objects of one source have held. */
export class RowEvidence {
  readonly #seen = new Map<string, Evidence>();

  constructor(private readonly options: ReadOptions) {}

  add(rows: readonly unknown[]): void {
    for (const row of rows.filter(isPlainObject)) {
      for (const key in row) {
        if (!this.#seen.has(key)) this.#seen.set(key, new Evidence());
        if (this.#seen.size > COLUMNS_MAX) throw tooManyColumns();
        this.#seen.get(key)!.addValue(row[key]);
      }
    }
  }

  columns(): InferredColumns {
    return Array.from(this.#seen, ([key, evidence]) => [renamed(key, this.options), `${evidence.type("json")}?`]);
  }
}

export async function inferJson(
  reader: InputReader,
  format: "json" | "ndjson",
  options: ReadOptions,
): Promise<InferredColumns> {
  // Bad rows are reported when they are read for good, and not here as well.
  const quiet = { ...options, onReject: options.onReject && ((): void => {}) };
  const evidence = new RowEvidence(options);
  for await (const { rows } of readJson(reader, format, (row) => row, quiet)) evidence.add(rows as unknown[]);
  return evidence.columns();
}
