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

/** What rows can be encoded as, besides JSON. */
export const ENCODING_TYPES = {
  ndjson: MEDIA_TYPES.ndjson,
  csv: MEDIA_TYPES.csv,
  arrow: MEDIA_TYPES.arrow,
  feather: "application/vnd.apache.arrow.file",
  parquet: MEDIA_TYPES.parquet,
} as const;

/** A backup, or a file whose format is left to its first bytes. */
export const BYTES_TYPE = "application/octet-stream";

/** The client's bundle of files. The type that they are to be read as follows it, as in `; of="text/csv"`. */
export const BUNDLE_TYPE = "application/vnd.freshet.files";
