// Reads a Parquet file that the lake wrote, fetching only the column chunks that are asked for.
import { crc32 } from "node:zlib";
import { concat } from "../codec/concat.ts";
import { MemoryBudget } from "../formats/columnar.ts";
import { memoryAccess, viewOf } from "../formats/input.ts";
import { type FileMetaData, parquetMetadata } from "../formats/parquet_lib.ts";
import { LeafReader } from "../formats/parquet_pages.ts";
import { type ParquetField, readFieldTree } from "../formats/parquet_schema.ts";
import { KIB } from "../limits.ts";
import type { Cell, Column } from "../schema/types.ts";
import type { Metrics } from "./metrics.ts";
import { type ByteRange, inParallel, type TableFolder } from "./object_store.ts";
import { decodeRowGroups, type Pause, ROW_GROUPS_KEY, type RowGroup } from "./row_groups.ts";

/** The first read takes this much from the end: most footers, and the whole of a small file. */
const TAIL_BYTES = 64 * KIB;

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

class StoredParquet {
  #tail: Uint8Array = new Uint8Array();

  constructor(readonly folder: TableFolder, readonly name: string, readonly size: number) {}

  async footer(): Promise<{ metadata: FileMetaData; fields: readonly ParquetField[]; groups: RowGroup[] }> {
    await this.#extendTail(TAIL_BYTES);
    await this.#extendTail(viewOf(this.#tail).getUint32(this.#tail.length - 8, true) + 8);
    return this.folder.decoding(this.name, () => {
      const metadata = parquetMetadata(new Uint8Array(this.#tail).buffer, { geoparquet: false });
      const directory = metadata.key_value_metadata?.find(({ key }) => key === ROW_GROUPS_KEY)?.value;
      return { metadata, fields: readFieldTree(metadata.schema).fields, groups: decodeRowGroups(directory ?? "") };
    });
  }

  async read({ start, end }: ByteRange): Promise<Uint8Array> {
    const tailStart = this.size - this.#tail.length;
    if (start >= tailStart) return this.#tail.subarray(start - tailStart, end - tailStart);
    return await this.folder.read(this.name, { start, end });
  }

  async #extendTail(bytes: number): Promise<void> {
    const range = { start: Math.max(0, this.size - bytes), end: this.size - this.#tail.length };
    if (range.start < range.end) this.#tail = concat([await this.folder.read(this.name, range), this.#tail]);
  }
}

/** Yields the row groups that pass `wanted`. Columns are matched by id, and one that the file lacks is all null. */
export async function* readRowGroups(
  folder: TableFolder,
  { name, bytes }: { name: string; bytes: number },
  columns: readonly Column[],
  pause: Pause,
  wanted: GroupTest = () => true,
): AsyncGenerator<RowSlice> {
  const file = new StoredParquet(folder, name, bytes);
  const { metadata, fields, groups } = await file.footer();
  let first = 0;
  for (const [groupIndex, { rows: length, metrics, chunks }] of groups.entries()) {
    if (wanted(first, length, metrics)) {
      const cells = await inParallel(columns, async ({ id }): Promise<Cell[]> => {
        const index = chunks.findIndex((chunk) => chunk.columnId === id);
        if (index < 0) return new Array(length).fill(null);
        const { start, checksum } = chunks[index];
        const stored = await file.read(chunks[index]);
        await pause();
        return folder.decoding(name, () => {
          if (crc32(stored) !== checksum) throw new Error("a column chunk fails its checksum");
          const chunk = memoryAccess(stored);
          const access = { size: bytes, read: (offset: number, count: number) => chunk.read(offset - start, count) };
          const { meta_data } = metadata.row_groups[groupIndex].columns[index];
          const reader = new LeafReader(
            access,
            fields[index].leaves![0],
            meta_data!,
            new MemoryBudget(UNBOUNDED, "pages"),
          );
          const cells = new Array<Cell>(length);
          for (let row = 0; row < length; row++) cells[row] = reader.take();
          return cells;
        });
      });
      yield { first, length, cells };
    }
    first += length;
  }
}
