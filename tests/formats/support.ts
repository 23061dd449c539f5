// What the format tests share: tables as plain objects, and rows as a write would store them.
import { gunzipBody } from "../../storage/formats/gzip.ts";
import { joinChunks, readBodyChunks, readSource } from "../../storage/formats/read.ts";
import type { Format, Source, SourceOptions } from "../../storage/formats/source_types.ts";
import { encodeBatches, type EncodeOptions, type Encoding, jsonRows } from "../../storage/formats/write.ts";
import { BODY_BYTES_MAX } from "../../storage/limits.ts";
import { Batch, type Rows } from "../../storage/schema/batch.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { parseType } from "../../storage/schema/values.ts";

export function columnsOf(types: Record<string, string>): Column[] {
  return Object.entries(types).map(([name, type], index) => ({ id: index + 1, name, ...parseType(type) }));
}

export function bind(columns: Column[], rows: Rows): Batch {
  const rules = { columns, primaryKey: [], autoIncrement: -1, rowKind: -1, version: -1 };
  const bound = bindRows(rules, "append", rows);
  return new Batch(bound.length, columns.map((column, at) => ({ ...column, cells: bound.columns[at] as Cell[] })));
}

/** The rows in their JSON form, after every check of a write. */
export function stored(columns: Column[], rows: Rows): Record<string, unknown>[] {
  return jsonRows(bind(columns, rows)).map((text) => JSON.parse(text));
}

export function bytesOf(content: string | Uint8Array): Uint8Array {
  return typeof content === "string" ? new TextEncoder().encode(content) : content;
}

export async function readBody(sent: Uint8Array, format: Format, columns: Column[], options: SourceOptions = {}) {
  return joinChunks(await Array.fromAsync(readBodyChunks(gunzipBody(sent, BODY_BYTES_MAX)!, format, columns, options)));
}

export async function body(content: string | Uint8Array, format: Format, columns: Column[], options?: SourceOptions) {
  return stored(columns, await readBody(bytesOf(content), format, columns, options));
}

export async function sourceRows(source: Source, columns: Column[], options?: SourceOptions) {
  return (await Array.fromAsync(readSource(source, columns, options))).flatMap(({ rows }) => stored(columns, rows));
}

export function streamOf(content: string | Uint8Array, pieceBytes: number): ReadableStream<Uint8Array> {
  const bytes = bytesOf(content);
  let at = 0;
  return new ReadableStream({
    pull(controller) {
      if (at >= bytes.length) controller.close();
      else controller.enqueue(bytes.slice(at, at += pieceBytes));
    },
  });
}

export async function encoded(
  format: Encoding,
  columns: Column[],
  batches: Batch[],
  options?: EncodeOptions,
): Promise<Uint8Array> {
  const pieces = await Array.fromAsync(encodeBatches(format, columns, batches, options));
  return await new Blob(pieces as BlobPart[]).bytes();
}

export const EVERY_TYPE = columnsOf({
  flag: "boolean?",
  small: "int32?",
  big: "int64?",
  single: "float32?",
  double: "float64?",
  price: "decimal(9,2)?",
  wide: "decimal(38,10)?",
  text: "string?",
  blob: "bytes?",
  day: "date?",
  at: "timestamp?",
  doc: "json?",
});

/** The edges of every type, in the JSON form. */
export const EDGE_ROWS: Record<string, unknown>[] = [
  {
    flag: true,
    small: -2147483648,
    big: "-9223372036854775808",
    single: 0.5,
    double: "-Infinity",
    price: "-0.01",
    wide: "-9999999999999999999999999999.9999999999",
    text: 'Zürich, "Nord"\r\n😀 and more than twelve bytes',
    blob: "AP+A",
    day: "0001-01-01",
    at: "1969-12-31T23:59:59.999999Z",
    doc: { a: [1, "two", null] },
  },
  Object.fromEntries(EVERY_TYPE.map(({ name }) => [name, null])),
  {
    flag: false,
    small: 2147483647,
    big: "9007199254740993",
    single: "NaN",
    double: 0.1,
    price: "9999999.99",
    wide: "0.0000000001",
    text: "",
    blob: "",
    day: "9999-12-31",
    at: "9999-12-31T23:59:59.999999Z",
    doc: "text",
  },
];
