// Builds one Parquet file, for the lake or an export, a column chunk at a time, so that the event loop is never held
// for long.
import { crc32 } from "node:zlib";
import { compress, hasZstd } from "../codec/compression.ts";
import { concat } from "../codec/concat.ts";
import { MIB } from "../limits.ts";
import type { Cell, Column, ColumnType, TypeKind } from "../schema/types.ts";
import { fixedBytes } from "../schema/values.ts";
import { decimalBytes } from "./iceberg_types.ts";
import type { LakeFile } from "./manifest.ts";
import { CellSummary, encodeColumnSizes, encodeMetrics, MANIFEST_COLUMNS_MAX } from "./metrics.ts";
import { writeChunk, type WrittenChunk } from "./parquet_chunk.ts";
import { ParquetBuffer, ParquetWriter, type SchemaElement } from "./parquet_writer_lib.ts";
import { type ColumnChunk, encodeRowGroups, type Pause, ROW_GROUPS_KEY, type RowGroup } from "./row_groups.ts";
import { isTag } from "./row_tags.ts";

/** One column of this many rows is encoded without a pause, in a few milliseconds. */
export const GROUP_ROWS_MAX = 65_536;
const GROUP_BYTES_MAX = 16 * MIB;
const PIECE_ROWS_MIN = 64;
/** About what a cell takes in memory, besides its text. */
export const CELL_BYTES = 16;

/** Where the runtime lacks zstd, `compress` gives deflate, and the library's own Snappy stands in. */
export const COMPRESSION: Pick<ConstructorParameters<typeof ParquetWriter>[0], "codec" | "compressors"> = hasZstd
  ? { codec: "ZSTD", compressors: { ZSTD: compress } }
  : { codec: "SNAPPY" };

const TEXT: Partial<SchemaElement> = { type: "BYTE_ARRAY", converted_type: "UTF8", logical_type: { type: "STRING" } };
const PARQUET_TYPES: Record<Exclude<TypeKind, "decimal">, Partial<SchemaElement>> = {
  boolean: { type: "BOOLEAN" },
  int32: { type: "INT32" },
  int64: { type: "INT64" },
  float32: { type: "FLOAT" },
  float64: { type: "DOUBLE" },
  bytes: { type: "BYTE_ARRAY" },
  string: TEXT,
  json: TEXT,
  date: { type: "INT32", converted_type: "DATE", logical_type: { type: "DATE" } },
  timestamp: {
    type: "INT64",
    converted_type: "TIMESTAMP_MICROS",
    logical_type: { type: "TIMESTAMP", isAdjustedToUTC: true, unit: "MICROS" },
  },
};

function physical(type: ColumnType): Partial<SchemaElement> {
  if (type.kind !== "decimal") return PARQUET_TYPES[type.kind];
  const { precision, scale } = type;
  const storage: Partial<SchemaElement> = precision <= 18
    ? { type: precision <= 9 ? "INT32" : "INT64" }
    : { type: "FIXED_LEN_BYTE_ARRAY", type_length: decimalBytes(precision) };
  const logical_type = { type: "DECIMAL", precision, scale } as const;
  return { ...storage, converted_type: "DECIMAL", precision, scale, logical_type };
}

export function parquetSchema(columns: readonly Column[]): SchemaElement[] {
  return [
    { name: "table", num_children: columns.length },
    ...columns.map(({ id, name, type, nullable }): SchemaElement => ({
      ...physical(type),
      name,
      field_id: id,
      repetition_type: nullable ? "OPTIONAL" : "REQUIRED",
    })),
  ];
}

function copyOf(cells: ArrayLike<Cell>, start: number, end: number): Cell[] {
  if (Array.isArray(cells)) return cells.slice(start, end);
  const copy: Cell[] = [];
  for (let row = start; row < end; row++) copy.push(cells[row]);
  return copy;
}

function textLength(cells: ArrayLike<Cell>, rows: number): number {
  let length = 0;
  for (let row = 0; row < rows; row++) length += (cells[row] as string | null)?.length ?? 0;
  return length;
}

export interface ParquetFile extends Pick<LakeFile, "rows" | "metrics" | "columnSizes" | "groupOffsets"> {
  readonly bytes: Uint8Array;
}

/** Turns rows into the bytes of row groups, which may be taken as they come. */
export class ParquetEncoder {
  /** Rows added so far, which is the position of the next. */
  rows = 0;
  /** About what the rows that are not yet encoded take in memory. */
  pendingBytes = 0;
  readonly #buffer = new ParquetBuffer();
  readonly #writer: ParquetWriter;
  readonly #parts: Uint8Array[] = [];
  /** Each column's cells, in pieces: joining those natively is several times faster than pushing cell by cell. */
  #pending: Cell[][][];
  #pendingRows = 0;

  constructor(readonly columns: readonly Column[], schema: SchemaElement[], private readonly pause: Pause) {
    this.#writer = new ParquetWriter({
      writer: this.#buffer,
      schema,
      statisticsTruncateLength: Infinity,
      ...COMPRESSION,
    });
    this.#take();
    this.#pending = columns.map(() => []);
  }

  get encodedBytes(): number {
    return this.#buffer.offset;
  }

  /** Adds `length` rows, given the cells of each column. */
  async add(cells: readonly ArrayLike<Cell>[], length: number): Promise<void> {
    const rowBytes = Math.ceil(this.#memoryBytes(cells, length) / length);
    for (let start = 0; start < length;) {
      const rowsThatFit = Math.ceil((GROUP_BYTES_MAX - this.pendingBytes) / rowBytes);
      const rows = Math.min(length - start, GROUP_ROWS_MAX - this.#pendingRows, rowsThatFit);
      this.#pending.forEach((pieces, column) => {
        const piece = copyOf(cells[column], start, start + rows);
        if (piece.length < PIECE_ROWS_MIN && pieces.length > 0) pieces.at(-1)!.push(...piece);
        else pieces.push(piece);
      });
      this.#pendingRows += rows;
      this.pendingBytes += rows * rowBytes;
      this.rows += rows;
      start += rows;
      if (this.#pendingRows === GROUP_ROWS_MAX || this.pendingBytes >= GROUP_BYTES_MAX) await this.endGroup();
    }
  }

  #memoryBytes(cells: readonly ArrayLike<Cell>[], length: number): number {
    let bytes = length * cells.length * CELL_BYTES;
    for (const [index, { type }] of this.columns.entries()) {
      if (fixedBytes(type) === 0) bytes += textLength(cells[index], length);
    }
    return bytes;
  }

  /** Encodes the pending rows as a row group. */
  async endGroup(): Promise<void> {
    const pending = this.#pending;
    const rows = this.#pendingRows;
    if (rows === 0) return;
    this.#pending = this.columns.map(() => []);
    this.#pendingRows = 0;
    this.pendingBytes = 0;
    const written: WrittenChunk[] = [];
    const chunks: ColumnChunk[] = [];
    for (const [index, column] of this.columns.entries()) {
      const start = this.#buffer.offset;
      written.push(writeChunk(this.#writer, index, column.type, ([] as Cell[]).concat(...pending[index])));
      chunks.push({ columnId: column.id, start, end: this.#buffer.offset, checksum: crc32(this.#take()) });
      await this.pause();
    }
    this.#writer.row_groups.push({
      columns: written.map(({ meta_data }, index) => ({ meta_data, file_offset: BigInt(chunks[index].start) })),
      num_rows: BigInt(rows),
      total_byte_size: written.reduce((sum, { meta_data }) => sum + meta_data.total_uncompressed_size, 0n),
      file_offset: BigInt(chunks[0].start),
      total_compressed_size: BigInt(chunks.at(-1)!.end - chunks[0].start),
    });
    this.noteGroup(rows, chunks, written.map(({ summary }) => summary));
  }

  /** Called after each row group. */
  protected noteGroup(_rows: number, _chunks: ColumnChunk[], _summaries: CellSummary[]): void {}

  /** Ends the file, whose last row group must have been ended. */
  async writeFooter(pairs?: { key: string; value: string }[]): Promise<void> {
    this.#writer.num_rows = BigInt(this.rows);
    this.#writer.kvMetadata = pairs;
    await this.#writer.finish();
    this.#take();
  }

  /** The bytes that were encoded since the last call. */
  takeParts(): Uint8Array[] {
    return this.#parts.splice(0);
  }

  /** Moves what was written out of the library's buffer, which would otherwise grow by doubling. */
  #take(): Uint8Array {
    const bytes = this.#buffer.getBytes().slice();
    this.#buffer.index = 0;
    this.#parts.push(bytes);
    return bytes;
  }
}

/** A whole file in memory, with the directory and the metrics that the lake reads it by. */
export class ParquetBuilder extends ParquetEncoder {
  readonly #summaries: CellSummary[];
  readonly #groups: RowGroup[] = [];

  constructor(columns: readonly Column[], pause: Pause) {
    super(columns, parquetSchema(columns), pause);
    this.#summaries = columns.map(({ type }) => new CellSummary(type));
  }

  /** Column chunks so far. The footer's entry for each is held until the file ends. */
  get chunks(): number {
    return this.#groups.length * this.columns.length;
  }

  protected override noteGroup(rows: number, chunks: ColumnChunk[], summaries: CellSummary[]): void {
    for (const [index, summary] of summaries.entries()) this.#summaries[index].merge(summary);
    this.#groups.push({ rows, chunks, metrics: encodeMetrics(this.columns, summaries) });
  }

  /** Ends the file. Longer texts than `boundLengthMax` get shortened bounds in its metrics. */
  async finish(boundLengthMax?: number): Promise<ParquetFile> {
    await this.endGroup();
    await this.writeFooter([{ key: ROW_GROUPS_KEY, value: encodeRowGroups(this.#groups) }]);
    const described = this.columns.filter(({ id }) => !isTag(id)).slice(0, MANIFEST_COLUMNS_MAX);
    const sizes = described.map((_, index) =>
      this.#groups.reduce((sum, { chunks }) => sum + chunks[index].end - chunks[index].start, 0)
    );
    return {
      bytes: concat(this.takeParts()),
      rows: this.rows,
      metrics: encodeMetrics(described, this.#summaries, boundLengthMax),
      columnSizes: encodeColumnSizes(described, sizes),
      groupOffsets: this.#groups.map(({ chunks }) => chunks[0].start),
    };
  }
}
