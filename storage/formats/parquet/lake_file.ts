// Reads a Parquet file that the lake wrote, fetching only the column chunks that are asked for.
import { crc32 } from "node:zlib";
import { concat } from "../../codec/concat.ts";
import type { LakeFile } from "../../lake/manifest.ts";
import type { Metrics } from "../../lake/metrics.ts";
import { type ByteRange, inParallel, type TableFolder } from "../../lake/object_store.ts";
import { POSITION } from "../../lake/position_deletes.ts";
import { type ColumnChunk, decodeRowGroups, type Pause, ROW_GROUPS_KEY, type RowGroup } from "../../lake/row_groups.ts";
import { isTag } from "../../lake/row_tags.ts";
import { KIB, MIB } from "../../limits.ts";
import type { Cell, Column } from "../../schema/types.ts";
import { MemoryBudget } from "../columnar.ts";
import { memoryAccess, viewOf } from "../input.ts";
import { type FileMetaData, parquetMetadata } from "./lib.ts";
import { LeafReader } from "./pages.ts";
import { type ParquetField, readFieldTree } from "./schema.ts";

/** The first read takes this much from the end: most footers, and the whole of a small file. */
const TAIL_BYTES = 64 * KIB;

/** A row group is decoded about this many cells at a time. */
const SLICE_CELLS = 1 << 20;
/** Chunks are fetched by one request if they are most of a stretch of the file that is no longer than this. */
const SPAN_BYTES_MAX = 32 * MIB;

/** The writer has bounded every row group. */
const UNBOUNDED = { heldBytes: Infinity, totalBytes: Infinity };

/** Rows that lie together in a file. */
export interface RowSlice {
  /** The position of the first. */
  readonly first: number;
  readonly length: number;
  /** One for each column asked for. */
  readonly cells: readonly Cell[][];
}

/** Says whether to read a row group. */
export type GroupTest = (first: number, length: number, metrics: Metrics) => boolean;

type StoredFile = { readonly name: string; readonly bytes: number; readonly rows?: number };

type FooterColumn = FileMetaData["schema"][number];

/** By column id. */
type LeafReaders = Map<number, LeafReader>;

interface Footer {
  readonly metadata: FileMetaData;
  readonly fields: readonly ParquetField[];
  readonly groups: readonly RowGroup[];
}

class StoredParquet {
  #tail: Uint8Array = new Uint8Array();

  constructor(readonly folder: TableFolder, readonly name: string, readonly size: number) {}

  async footer(): Promise<Footer> {
    await this.#extendTail(TAIL_BYTES);
    await this.#extendTail(viewOf(this.#tail).getUint32(this.#tail.length - 8, true) + 8);
    return this.folder.decoding(this.name, () => {
      const metadata = parquetMetadata(new Uint8Array(this.#tail).buffer, { geoparquet: false });
      const directory = metadata.key_value_metadata?.find(({ key }) => key === ROW_GROUPS_KEY)?.value;
      return { metadata, fields: readFieldTree(metadata.schema).fields, groups: decodeRowGroups(directory ?? "") };
    });
  }

  /** Fetches those of `columns` that one row group has. Each call of the result gives new readers, at its first row. */
  async fetchColumns(footer: Footer, group: number, columns: readonly Column[]): Promise<() => LeafReaders> {
    const { metadata, fields, groups } = footer;
    const ids = new Set(columns.map(({ id }) => id));
    const wanted = [...groups[group].chunks.entries()].filter(([, { columnId }]) => ids.has(columnId));
    const stored = await this.#readChunks(wanted.map(([, chunk]) => chunk));
    this.folder.decoding(this.name, () => {
      const isIntact = wanted.every(([, { checksum }], at) => crc32(stored[at]) === checksum);
      if (!isIntact) throw new Error("a column chunk fails its checksum");
    });
    const open = (): LeafReaders => {
      const readers: LeafReaders = new Map();
      for (const [at, [index, { columnId, start }]] of wanted.entries()) {
        const chunk = memoryAccess(stored[at]);
        const access = { size: this.size, read: (offset: number, count: number) => chunk.read(offset - start, count) };
        const { meta_data } = metadata.row_groups[group].columns[index];
        const budget = new MemoryBudget(UNBOUNDED, "pages");
        readers.set(columnId, new LeafReader(access, fields[index].leaves![0], meta_data!, budget));
      }
      return readers;
    };
    return () => this.folder.decoding(this.name, open);
  }

  async #read({ start, end }: ByteRange): Promise<Uint8Array> {
    const tailStart = this.size - this.#tail.length;
    if (start >= tailStart) return this.#tail.subarray(start - tailStart, end - tailStart);
    return await this.folder.read(this.name, { start, end });
  }

  async #readChunks(chunks: readonly ColumnChunk[]): Promise<Uint8Array[]> {
    const start = Math.min(...chunks.map((chunk) => chunk.start));
    const end = Math.max(...chunks.map((chunk) => chunk.end));
    const wanted = chunks.reduce((sum, chunk) => sum + chunk.end - chunk.start, 0);
    const areTogether = chunks.length > 1 && end - start <= Math.min(wanted * 1.25, SPAN_BYTES_MAX);
    if (!areTogether) return await inParallel(chunks, (chunk) => this.#read(chunk));
    const span = await this.#read({ start, end });
    return chunks.map((chunk) => span.subarray(chunk.start - start, chunk.end - start));
  }

  async #extendTail(bytes: number): Promise<void> {
    const range = { start: Math.max(0, this.size - bytes), end: this.size - this.#tail.length };
    if (range.start < range.end) this.#tail = concat([await this.folder.read(this.name, range), this.#tail]);
  }
}

/** The `length` cells that come after the next `skipped`. */
function takeCells(reader: LeafReader | undefined, skipped: number, length: number): Cell[] {
  const cells = new Array<Cell>(length);
  if (!reader) return cells.fill(null);
  for (let row = 0; row < skipped; row++) reader.take();
  for (let row = 0; row < length; row++) cells[row] = reader.take();
  return cells;
}

/** Each group's rows are the file's from `start` up to, but not including, `end`. */
function placeGroups(groups: readonly RowGroup[]): { index: number; start: number; end: number; metrics: Metrics }[] {
  let end = 0;
  return groups.map(({ rows, metrics }, index) => {
    const start = end;
    end += rows;
    return { index, start, end, metrics };
  });
}

/** The table's columns as a file has them. */
export async function readStoredColumns(folder: TableFolder, { name, bytes }: StoredFile): Promise<FooterColumn[]> {
  const { metadata } = await new StoredParquet(folder, name, bytes).footer();
  return metadata.schema.slice(1).filter(({ field_id }) => !isTag(field_id!));
}

/**
 * Yields the row groups that pass `wanted`. Columns are matched by id, and one that the file lacks is all null. With
 * `reverse`, the last slice comes first. The rows within a slice are always in the file's order.
 */
export async function* readRowGroups(
  folder: TableFolder,
  { name, bytes, rows }: StoredFile,
  columns: readonly Column[],
  pause: Pause,
  wanted: GroupTest = () => true,
  reverse = false,
): AsyncGenerator<RowSlice> {
  const file = new StoredParquet(folder, name, bytes);
  const footer = await file.footer();
  folder.decoding(name, () => {
    const stored = footer.groups.reduce((sum, group) => sum + group.rows, 0);
    if (rows !== undefined && stored !== rows) throw new Error(`it has ${stored} rows, and should have ${rows}`);
  });
  const sliceRows = Math.ceil(SLICE_CELLS / Math.max(1, columns.length));
  const groups = placeGroups(footer.groups);
  for (const { index, start, end, metrics } of reverse ? groups.toReversed() : groups) {
    if (!wanted(start, end - start, metrics)) continue;
    const openReaders = await file.fetchColumns(footer, index, columns);
    let readers: LeafReaders | undefined;
    for (let left = end - start; left > 0; left -= sliceRows) {
      const length = Math.min(sliceRows, left);
      // A column can only be decoded forward. Starting over for each slice holds no more than one slice in memory.
      if (reverse || !readers) readers = openReaders();
      const skipped = reverse ? left - length : 0;
      const first = reverse ? start + skipped : end - left;
      const cells: Cell[][] = [];
      for (const { id } of columns) {
        await pause();
        const reader = readers.get(id);
        cells.push(folder.decoding(name, () => takeCells(reader, skipped, length)));
      }
      yield { first, length, cells };
    }
  }
}

/** The positions in files of position deletes. */
export async function readDeletes(folder: TableFolder, files: readonly LakeFile[], pause: Pause): Promise<number[]> {
  const groups = await inParallel(files, (file) => Array.fromAsync(readRowGroups(folder, file, [POSITION], pause)));
  return groups.flat().flatMap(({ cells }) => cells[0] as number[]);
}
