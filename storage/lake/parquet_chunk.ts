// Encodes one column of one row group. The library writes the pages, but the dictionary and the statistics are made
// here: it would make them from a bigint for every 64-bit value, which takes most of its time.
import { toBytes } from "../byte_string.ts";
import type { Cell, ColumnType, Integer } from "../schema/types.ts";
import { isFloat } from "../schema/values.ts";
import { BOUND_LENGTH_MAX, CellSummary } from "./metrics.ts";
import { type ParquetWriter, unconvert, writeDataPageV2, writeDictionaryPage } from "./parquet_writer_lib.ts";

/** A dictionary is given up once it has this many entries and nearly every cell so far has been a new one. */
const DICTIONARY_TRIAL = 4096;

type Value = Cell | Uint8Array;

const encoder = new TextEncoder();

/** Cells in the form that the library takes. */
export function parquetValues({ kind }: ColumnType, cells: Cell[]): Value[] {
  if (kind === "bytes") return cells.map((cell) => cell === null ? null : toBytes(cell as string));
  if (kind !== "int64" && kind !== "timestamp" && kind !== "decimal") return cells;
  return cells.map((cell) => cell === null ? null : BigInt(cell as Integer));
}

function statistics(summary: CellSummary): Record<string, unknown> {
  const null_count = BigInt(summary.nulls);
  const bounds = summary.bounds(BOUND_LENGTH_MAX);
  if (!bounds) return { null_count };
  // These are held until the file ends, and a string that is a slice of a longer one would hold all of that.
  const [min_value, max_value] = parquetValues(summary.type, [bounds.lower, bounds.upper])
    .map((value) => typeof value === "string" ? encoder.encode(value) : value);
  const exact = { is_min_value_exact: bounds.lower === summary.min, is_max_value_exact: bounds.upper === summary.max };
  return { null_count, min_value, max_value, ...exact };
}

interface ChunkDictionary {
  readonly entries: Cell[];
  /** One for each cell, and null for a null. */
  readonly indexes: (number | null)[];
}

/** By a cheap hash of a cell, the index that it last had. A right guess spares the Map, which hashes text slowly. */
const guesses = new Uint32Array(1 << 14);

function guessSlot(cell: Cell): number {
  let hash = 0;
  if (typeof cell === "number") hash = cell | 0;
  else if (typeof cell === "string") {
    for (let at = Math.max(0, cell.length - 4); at < cell.length; at++) hash = (hash << 8) ^ cell.charCodeAt(at);
  }
  return Math.imul(hash, 0x9e3779b1) >>> 18;
}

/** Undefined unless the cells have at most half as many values. */
function dictionaryOf(type: ColumnType, cells: readonly Cell[]): ChunkDictionary | undefined {
  // A Map takes -0 for 0.
  if (type.kind === "boolean" || (isFloat(type) && cells.some((cell) => Object.is(cell, -0)))) return undefined;
  const entries: Cell[] = [];
  const known = new Map<Cell, number>();
  const indexes = new Array<number | null>(cells.length);
  for (let row = 0; row < cells.length; row++) {
    const cell = cells[row];
    if (cell === null) {
      indexes[row] = null;
      continue;
    }
    const slot = guessSlot(cell);
    let index: number | undefined = guesses[slot];
    if (index >= entries.length || entries[index] !== cell) index = known.get(cell);
    if (index === undefined) {
      index = entries.push(cell) - 1;
      known.set(cell, index);
      if (index >= cells.length / 2 || (index === DICTIONARY_TRIAL && index > row * 0.95)) return undefined;
    }
    indexes[row] = index;
    guesses[slot] = index;
  }
  return entries.length > 0 ? { entries, indexes } : undefined;
}

function summarize(type: ColumnType, cells: readonly Cell[], dictionary: ChunkDictionary | undefined): CellSummary {
  if (!dictionary || isFloat(type)) return new CellSummary(type).add(cells);
  const summary = new CellSummary(type).add(dictionary.entries);
  summary.count = cells.length;
  for (let row = 0; row < cells.length; row++) if (cells[row] === null) summary.nulls++;
  return summary;
}

export interface WrittenChunk {
  readonly summary: CellSummary;
  readonly meta_data: NonNullable<ParquetWriter["row_groups"][number]["columns"][number]["meta_data"]>;
}

/** Appends the file's column number `index` as one data page, after a dictionary page if that pays. */
export function writeChunk(file: ParquetWriter, index: number, type: ColumnType, cells: Cell[]): WrittenChunk {
  const { writer, schema, codec, compressors } = file;
  const element = schema[index + 1];
  const column = {
    columnName: element.name,
    element,
    schemaPath: [schema[0], element],
    codec,
    compressors,
  } as Parameters<typeof writeDictionaryPage>[1];
  // A json cell is text already, which the library would turn into JSON once more.
  const given = element.converted_type === "JSON" ? { ...element, converted_type: "UTF8" as const } : element;
  const physical = (some: Cell[]): unknown[] => unconvert(given, parquetValues(type, some)) as unknown[];
  const dictionary = dictionaryOf(type, cells);
  const encoding = dictionary ? "RLE_DICTIONARY" : "PLAIN";
  const isOptional = element.repetition_type === "OPTIONAL";
  const pageData = {
    values: dictionary?.indexes ?? physical(cells),
    definitionLevels: isOptional ? cells.map((cell) => Number(cell !== null)) : [],
    repetitionLevels: [],
    maxDefinitionLevel: Number(isOptional),
  };
  const start = writer.offset;
  const dictionaryBytes = dictionary ? writeDictionaryPage(writer, column, physical(dictionary.entries)) : 0;
  const dataStart = writer.offset;
  const dataBytes = writeDataPageV2({ writer, column, encoding, pageData });
  const summary = summarize(type, cells, dictionary);
  return {
    summary,
    meta_data: {
      type: element.type!,
      encodings: dictionary ? ["PLAIN", "RLE", encoding] : ["RLE", encoding],
      path_in_schema: [element.name],
      codec,
      num_values: BigInt(cells.length),
      total_compressed_size: BigInt(writer.offset - start),
      total_uncompressed_size: BigInt(dictionaryBytes + dataBytes),
      data_page_offset: BigInt(dataStart),
      dictionary_page_offset: dictionary && BigInt(start),
      statistics: statistics(summary),
      encoding_stats: [
        ...dictionary ? [{ page_type: "DICTIONARY_PAGE", encoding: "PLAIN", count: 1 } as const] : [],
        { page_type: "DATA_PAGE_V2", encoding, count: 1 },
      ],
    },
  };
}
