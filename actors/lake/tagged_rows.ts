// Rows on their way from one file to another, or to a scan. A log's are tagged with their offsets, and archived ones
// with the stamp at which they were archived.
import type { RowSlice } from "../../storage/formats/parquet/lake_file.ts";
import type { Origin } from "../../storage/lake/names.ts";
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { LakeDraft } from "./draft.ts";
import { OpenFiles } from "./open_files.ts";

export interface TaggedRows<Tag extends Cell = Cell> {
  readonly cells: readonly Cell[][];
  /** One for each row. In a file of a primary-key table's live rows, its position. */
  readonly tags: Tag[];
}

export function countingFrom(first: number, length: number): number[] {
  const numbers = new Array<number>(length);
  for (let at = 0; at < length; at++) numbers[at] = first + at;
  return numbers;
}

/** `slice` must have been read with the columns that `withTag` gives. */
export function tagged(origin: Origin, { first, length, cells }: RowSlice): TaggedRows {
  if ("number" in origin) return { cells, tags: countingFrom(first, length) };
  if ("archive" in origin || origin.endOffset !== undefined) return { cells: cells.slice(0, -1), tags: cells.at(-1)! };
  return { cells, tags: countingFrom(origin.firstOffset + first, length) };
}

export function keepRows({ cells, tags }: TaggedRows, keeps: (row: number) => boolean): TaggedRows {
  const rows = countingFrom(0, tags.length).filter(keeps);
  if (rows.length === tags.length) return { cells, tags };
  const pick = (column: readonly Cell[]): Cell[] => rows.map((row) => column[row]);
  return { cells: cells.map(pick), tags: pick(tags) };
}

/** Adds one file to the draft, or none if there are no rows. Returns how many there were. */
export async function writeRows(
  draft: LakeDraft,
  partition: LakePartition,
  origin: Origin,
  source: AsyncIterable<TaggedRows>,
): Promise<number> {
  const open = new OpenFiles(draft);
  const file = open.open("", partition, origin);
  for await (const { cells, tags } of source) {
    if (tags.length > 0) await open.append(file, [...cells, tags].slice(0, file.builder.columns.length), tags.length);
  }
  if (file.builder.rows > 0) await open.closeAll();
  return file.builder.rows;
}
