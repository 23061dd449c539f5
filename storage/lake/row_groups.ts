// A directory of row groups, kept among a Parquet footer's key-value pairs. It gives our own reads what the writer's
// footer lacks: a checksum for each column chunk, and bounds in the one form that manifests have too.
import { toBytes, toByteString } from "../byte_string.ts";
import { ByteWriter } from "../codec/bytes.ts";
import { frame, frameReader } from "../codec/frame.ts";
import type { Metrics } from "./metrics.ts";
import type { ByteRange } from "./object_store.ts";

export const ROW_GROUPS_KEY = "freshet.row-groups";

export interface ColumnChunk extends ByteRange {
  readonly columnId: number;
  readonly checksum: number;
}

export interface RowGroup {
  readonly rows: number;
  readonly metrics: Metrics;
  /** In the order of the file's schema. */
  readonly chunks: readonly ColumnChunk[];
}

/** Lets other work on the event loop have a turn, if one is due. */
export type Pause = () => Promise<void>;

export function encodeRowGroups(groups: readonly RowGroup[]): string {
  const out = new ByteWriter().count(groups.length);
  for (const { rows, metrics, chunks } of groups) {
    out.count(rows).sized(metrics).count(chunks.length);
    for (const { columnId, start, end, checksum } of chunks) {
      out.count(columnId).count(start).count(end).count(checksum);
    }
  }
  return btoa(toByteString(frame(out.view())));
}

export function decodeRowGroups(text: string): RowGroup[] {
  const reader = frameReader(toBytes(atob(text)));
  return reader.list(() => ({
    rows: reader.count(),
    metrics: reader.sized(),
    chunks: reader.list(() => ({
      columnId: reader.count(),
      start: reader.count(),
      end: reader.count(),
      checksum: reader.count(),
    })),
  }));
}
