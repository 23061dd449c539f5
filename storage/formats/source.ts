// Tells the kinds of source apart, for reading and for inference alike.
import type { RecordBatch, Table as ArrowTable } from "./arrow/lib.ts";
import type { UnpackLimits } from "./chunks.ts";
import type { Columnar } from "./columnar.ts";
import type { ByteSource, Input } from "./input.ts";

/** Remembers a dynamic import, which costs tens of microseconds even when its module is loaded. */
export function lazy<T>(load: () => Promise<T>): () => Promise<T> {
  let loaded: Promise<T> | undefined;
  return () => {
    loaded ??= load();
    return loaded;
  };
}

const loadArrow = lazy(() => import("./arrow/reader.ts"));
const loadParquet = lazy(() => import("./parquet/reader.ts"));

/** Goes by shape, so it loads nothing and knows a table made by any copy of apache-arrow. */
export function isArrow(value: unknown): value is ArrowTable | RecordBatch {
  const candidate = value as Partial<ArrowTable> | null | undefined;
  return typeof candidate?.getChildAt === "function" && Array.isArray(candidate.schema?.fields);
}

export function isByteSource(source: unknown): source is ByteSource {
  return typeof source === "string" || source instanceof URL || source instanceof Uint8Array ||
    source instanceof Blob || source instanceof ReadableStream;
}

export async function openColumnar(input: Input, format: "arrow" | "parquet", limits: UnpackLimits): Promise<Columnar> {
  if (format === "arrow") return await (await loadArrow()).openArrow(input, limits);
  return (await loadParquet()).openParquet(await input.randomAccess(), limits);
}
