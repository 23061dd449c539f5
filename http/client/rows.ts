// Rows on their way out of the client, and on their way in.
import type { RecordBatch, Table as ArrowTable } from "../../storage/formats/arrow/lib.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { fromBase64, isRecord, toTypedJson } from "../wire/typed_json.ts";
import type { Ask } from "./transport.ts";

export type RemoteRow = Record<string, unknown>;

/** The engine has this test too, in a module that would bring its file readers into the client's bundle. */
export function isArrow(value: unknown): value is ArrowTable | RecordBatch {
  return typeof (value as Partial<ArrowTable> | null | undefined)?.getChildAt === "function";
}

export async function arrowBytes(value: ArrowTable | RecordBatch): Promise<Uint8Array> {
  const { RecordBatchStreamWriter } = await import("../../storage/formats/arrow/lib.ts");
  return RecordBatchStreamWriter.writeAll("batches" in value ? value : [value]).toUint8Array(true);
}

/** A row may be of any class, though a value in it may not. */
export function plainRow(row: unknown): unknown {
  const isInstance = Object.prototype.toString.call(row) === "[object Object]" && !isRecord(row as object);
  return isInstance ? { ...row as object } : row;
}

export function plainRows(rows: unknown): unknown[] {
  return Array.from(Array.isArray(rows) ? rows : [rows], plainRow);
}

/** `ask` with `rows` as its body. Objects are copied before this returns, so that changing them later has no effect. */
export async function carryingRows(ask: Ask, rows: unknown): Promise<Ask> {
  if (!isArrow(rows)) return { ...ask, body: toTypedJson(plainRows(rows)) };
  return { ...ask, body: await arrowBytes(rows), headers: { ...ask.headers, "content-type": MEDIA_TYPES.arrow } };
}

const FROM_JSON = new Map<string, (value: never) => unknown>([
  ["int64", BigInt],
  ["float32", Number],
  ["float64", Number],
  ["bytes", fromBase64],
]);

/** Turns a row's JSON values into TypeScript's, in place. `types` are those that a typed reply names. */
export function rowReader(types: Record<string, string>): <R extends RemoteRow | null>(row: R) => R {
  const readers = Object.entries(types).flatMap(([name, type]) => {
    const read = FROM_JSON.get(type);
    return read === undefined ? [] : [{ name, read }];
  });
  return (row) => {
    if (row === null) return row;
    for (const { name, read } of readers) if (row[name] !== null) row[name] = read(row[name] as never);
    return row;
  };
}

/** A write's result, with any rows that it returned as TypeScript's values. */
export function withReturnedRead<T extends object>(reply: T): T {
  const { columns, ...result } = reply as { columns?: Record<string, string>; returned?: (RemoteRow | null)[] };
  return columns === undefined ? reply : { ...result, returned: result.returned!.map(rowReader(columns)) } as T;
}
