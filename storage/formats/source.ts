// Tells the kinds of source apart and checks their options, for reading and for inference alike.
import { FreshetError, invalid } from "../errors.ts";
import type { RecordBatch, Table as ArrowTable } from "./arrow/lib.ts";
import type { UnpackLimits } from "./chunks.ts";
import type { Columnar } from "./columnar.ts";
import type { ByteSource, Input } from "./input.ts";
import type { SourceOptions } from "./source_types.ts";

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

const FORMATS: readonly unknown[] = ["json", "ndjson", "csv", "arrow", "parquet"];

function refuse(option: string, value: unknown, mend: string): never {
  const text = typeof value === "string" ? JSON.stringify(value) : `a value of type ${typeof value}`;
  throw invalid(`Cannot use ${text} as the ${option} option. ${mend}.`);
}

export function checkOptions({ format, decimal, dateOrder, separator, rename }: SourceOptions): void {
  if (format !== undefined && !FORMATS.includes(format)) {
    const mend = `Use one of ${FORMATS.join(", ")}.`;
    throw new FreshetError("unsupported_format", `Cannot read the format ${JSON.stringify(String(format))}. ${mend}`);
  }
  if (decimal !== undefined && decimal !== "comma" && decimal !== "point") {
    refuse("decimal", decimal, "Use comma or point");
  }
  if (dateOrder !== undefined && dateOrder !== "dmy" && dateOrder !== "mdy") {
    refuse("dateOrder", dateOrder, "Use dmy or mdy");
  }
  if (separator !== undefined && (typeof separator !== "string" || !/^[^"\r\n]$/.test(separator))) {
    refuse("separator", separator, "Use one character, other than a quote or a line break");
  }
  if (rename === undefined) return;
  const isMap = typeof rename === "object" && rename !== null && !Array.isArray(rename);
  if (!isMap || Object.values(rename).some((name) => typeof name !== "string")) {
    refuse("rename", rename, `Use an object of names, such as {"Zip Code": "zip"}`);
  }
}
