// The media type of each format.
import type { Format } from "../../storage/formats/source_types.ts";

export const MEDIA_TYPES = {
  json: "application/json",
  ndjson: "application/x-ndjson",
  csv: "text/csv",
  arrow: "application/vnd.apache.arrow.stream",
  parquet: "application/vnd.apache.parquet",
  xlsx: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
} as const satisfies Record<Format, string>;

/** A backup, or a file whose format is left to its first bytes. */
export const BYTES_TYPE = "application/octet-stream";
