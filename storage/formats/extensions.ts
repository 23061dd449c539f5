// The format that a file's name suggests.
import type { Format } from "./source_types.ts";

const FORMAT_OF_EXTENSION = new Map<string, Format>([
  ["json", "json"],
  ["ndjson", "ndjson"],
  ["jsonl", "ndjson"],
  ["csv", "csv"],
  ["tsv", "csv"],
  ["parquet", "parquet"],
  ["arrow", "arrow"],
  ["arrows", "arrow"],
  ["feather", "arrow"],
  ["xlsx", "xlsx"],
]);

export function formatOfName(name: string): Format | undefined {
  return FORMAT_OF_EXTENSION.get(/\.(\w+)(?:\.gz|\.zstd?)?$/.exec(name.toLowerCase())?.[1] ?? "");
}
