// A table's columns from the files of a source, and from the Hive partitions that they are in.
import { COLUMNS_MAX } from "../../limits.ts";
import type { Batch } from "../../schema/batch.ts";
import { parseType } from "../../schema/parse_type.ts";
import { inFile, SOURCE_LIMITS } from "../chunks.ts";
import { inferFields } from "../column_choice.ts";
import { type Columnar, readColumnar } from "../columnar.ts";
import { inferCsv } from "../csv/infer.ts";
import { Evidence, type InferOptions, type InferredColumns, tooManyColumns } from "../infer_types.ts";
import type { ByteSource } from "../input.ts";
import { inferJson } from "../json/infer.ts";
import { namedTwice, renamed } from "../names.ts";
import { openColumnar } from "../source.ts";
import type { ReaderOptions } from "../source_types.ts";
import type { FileList } from "./file_list.ts";
import { partitionTexts, PATH_MARKS } from "./partitions.ts";
import { UnitedColumns } from "./united_columns.ts";
import { filesOf, remarkingOn, remarkingOnce, type SourceFile } from "./walk.ts";

export function checkedNames(columns: InferredColumns): InferredColumns {
  if (columns.length > COLUMNS_MAX) throw tooManyColumns();
  const twice = columns.find(([name], index) => columns.findIndex(([other]) => other === name) < index);
  if (twice !== undefined) throw namedTwice(twice[0]);
  return columns;
}

/** Reads each nullable column as far as its first value. */
async function allNullColumns(source: Columnar, inferred: InferredColumns, given: ReaderOptions): Promise<Set<string>> {
  const columns = inferred.map(([name, type], index) => ({ id: index + 1, name, ...parseType(type) }));
  const nullable = columns.filter((column) => column.nullable);
  const names = new Set(nullable.map(({ name }) => name));
  if (names.size === 0) return names;
  const options = { ...given, ignoreUnknown: true, onRemark: undefined, onReject: (): void => {} };
  for await (const { rows } of readColumnar(source, nullable, options)) {
    for (const { name, cells } of (rows as Batch).vectors) {
      if (Array.from(cells).some((cell) => cell !== null)) names.delete(name);
    }
    if (names.size === 0) break;
  }
  return names;
}

class FileInference {
  readonly #united: UnitedColumns;
  /** Of all the files of text. */
  readonly #ofValues = new Map<string, Evidence>();
  readonly #ofPaths = new Map<string, Evidence>();

  constructor({ declared }: InferOptions) {
    this.#united = new UnitedColumns(declared);
  }

  async add(file: SourceFile, options: ReaderOptions): Promise<void> {
    for (const [key, text] of partitionTexts(file.partitions, options)) {
      const name = renamed(key, options);
      if (!this.#ofPaths.has(name)) this.#ofPaths.set(name, new Evidence());
      this.#ofPaths.get(name)!.addText(text ?? "", PATH_MARKS, options.dateOrder);
    }
    if (file.format !== "arrow" && file.format !== "parquet") {
      return this.#united.addInferred(file.name ?? "", checkedNames(await this.#ofText(file, options)));
    }
    const source = await openColumnar(file.input, file.format, SOURCE_LIMITS);
    const columns = checkedNames(inferFields(source, options));
    const allNull = file.name === undefined ? new Set<string>() : await allNullColumns(source, columns, options);
    this.#united.addDeclared(file.name ?? "", columns, allNull);
  }

  async #ofText(file: SourceFile, options: ReaderOptions): Promise<InferredColumns> {
    if (file.format === "xlsx") {
      const { inferXlsx } = await import("../xlsx/reader.ts");
      return await inferXlsx(file.parts, options, this.#ofValues);
    }
    if (file.format === "csv") return await inferCsv(file.input.reader, options, this.#ofValues);
    return await inferJson(file.input.reader, file.format === "json" ? "json" : "ndjson", options, this.#ofValues);
  }

  columns(): InferredColumns {
    const columns = this.#united.columns();
    if (columns.length === 0) return columns;
    for (const [name, evidence] of this.#ofPaths) {
      if (!columns.some(([other]) => other === name)) columns.push([name, `${evidence.type("string")}?`]);
    }
    return columns;
  }
}

export async function inferFiles(source: ByteSource | FileList, given: InferOptions): Promise<InferredColumns> {
  const options = remarkingOnce(given);
  const inference = new FileInference(given);
  for await (const file of filesOf(source, options, SOURCE_LIMITS)) {
    try {
      await inference.add(file, remarkingOn(file.name, options));
    } catch (error) {
      throw inFile(error, file.name);
    }
  }
  return inference.columns();
}
