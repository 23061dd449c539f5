// Files of position deletes. Each belongs to one data file, and goes when that does.
import { assert } from "../errors.ts";
import type { Column } from "../schema/types.ts";
import { GROUP_ROWS_MAX, ParquetBuilder, type ParquetFile } from "./parquet_out.ts";
import type { Pause } from "./row_groups.ts";

const FILE_PATH: Column = { id: 2147483546, name: "file_path", type: { kind: "string" }, nullable: false };
export const POSITION: Column = { id: 2147483545, name: "pos", type: { kind: "int64" }, nullable: false };

export async function buildDeletes(
  targetUrl: string,
  positions: readonly number[],
  pause: Pause,
): Promise<ParquetFile> {
  const sorted = Uint32Array.from(positions).sort();
  assert(sorted.every((position, at) => position !== sorted[at - 1]), "the lake deletes a row twice");
  const builder = new ParquetBuilder([FILE_PATH, POSITION], pause);
  const urls = new Array<string>(Math.min(sorted.length, GROUP_ROWS_MAX)).fill(targetUrl);
  for (let start = 0; start < sorted.length; start += urls.length) {
    const some = sorted.subarray(start, start + urls.length);
    await builder.add([urls, some], some.length);
  }
  // Readers match a delete file to its data file by the whole path in its bounds.
  return await builder.finish(Infinity);
}
