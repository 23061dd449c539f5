// From a request's body to the rows of one call: at once if it is small, and otherwise when there is room for it.
import { ChunkedRows } from "../../actors/write/large_call.ts";
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import type { Chunk } from "../../storage/formats/chunks.ts";
import { gunzipLargeBody, isGzip } from "../../storage/formats/gzip.ts";
import { InputReader } from "../../storage/formats/input.ts";
import { splitObjects } from "../../storage/formats/json/reader.ts";
import {
  BodyLines,
  formatOfContentType,
  joinChunks,
  QUICK_BYTES_MAX,
  readBody,
  readBodyChunks,
  withLine,
} from "../../storage/formats/read.ts";
import { BODY_BYTES_MAX, COLUMNS_MAX, MIB } from "../../storage/limits.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { z } from "../../storage/schema/zod.ts";
import type { Decode } from "../admission.ts";
import type { RouteCall } from "../api.ts";
import { bodyTooLarge, SMALL_BYTES_MAX } from "../bodies.ts";
import { decodeUtf8 } from "../wire/lines.ts";
import { sourceOptions, type sourceQuery } from "./params.ts";

type RowsCall = RouteCall<z.output<z.ZodObject<typeof sourceQuery>>>;
type Action<T> = (rows: Rows | ChunkedRows) => Promise<T>;
type Decoder = (columns: readonly Column[]) => Decode;

const OPEN_ARRAY = 0x5b;

/** Whether they need no admission. A short body can still name many rows of a wide table. */
function isFew(rows: Rows, columnCount: number): boolean {
  return slotBytes(rows.length, columnCount) <= MIB;
}

function typedRows(call: RouteCall, text: string): unknown[] {
  const rows = call.parse(text);
  return Array.isArray(rows) ? rows : [rows];
}

/** The client's JSON, whose long arrays are parsed a block at a time. */
async function* typedChunks(call: RouteCall, bytes: Uint8Array): AsyncGenerator<Chunk> {
  if (bytes.length <= QUICK_BYTES_MAX || bytes[0] !== OPEN_ARRAY) {
    return yield { rows: typedRows(call, decodeUtf8(bytes)), firstRow: 0, rejected: 0, bytes: bytes.length };
  }
  let firstRow = 0;
  for await (const objects of splitObjects(new InputReader(bytes))) {
    const text = `[${objects.join()}]`;
    yield { rows: typedRows(call, text), firstRow, rejected: 0, bytes: text.length };
    firstRow += objects.length;
  }
}

async function actOnRows<T>(rows: Rows, action: Action<T>): Promise<T> {
  try {
    return await action(rows);
  } catch (error) {
    throw withLine(error, rows);
  }
}

/** The body's memory is given back as soon as it has been read, since writing its rows takes longer. */
async function actOnLargeBody<T>(bytes: Uint8Array, decoder: Decoder, action: Action<T>): Promise<T> {
  const lines = new BodyLines();
  async function* read(columns: readonly Column[]): AsyncGenerator<Rows> {
    for await (const chunk of decoder(columns)(bytes)) {
      lines.add(chunk);
      yield chunk.rows;
    }
    (bytes.buffer as ArrayBuffer).transfer(0);
  }
  try {
    return await action(new ChunkedRows(read));
  } catch (error) {
    throw lines.locate(error);
  }
}

/** Reads the body as rows of the table in the path, and hands them to `action`. */
export async function withRows<T>(call: RowsCall, action: Action<T>): Promise<T> {
  const { table, services: { bodies } } = call;
  const format = formatOfContentType(call.request.headers.get("content-type"));
  const sent = await bodies.readAsSent(call.request, call.context.env);
  const isTyped = format === "json" && call.query.typed;
  const isSmallText = sent.length <= SMALL_BYTES_MAX && format !== "arrow" && format !== "parquet" && !isGzip(sent);
  const typed = isSmallText && isTyped ? typedRows(call, decodeUtf8(sent)) : undefined;
  if (typed && isFew(typed, COLUMNS_MAX)) return await action(typed);
  const options = sourceOptions(call);
  const decoder: Decoder = (columns) => (bytes, limits) =>
    isTyped ? typedChunks(call, bytes) : readBodyChunks(bytes, format, columns, options, limits);
  const done = await table.withColumns(async (columns) => {
    const rows = isSmallText ? typed ?? await readBody(sent, format, columns, options) : undefined;
    if (rows && isFew(rows, columns.length)) return { result: await actOnRows(rows, action) };
    using body = await bodies.admission.decodeUnlessLarge(sent, columns.length, decoder(columns));
    return body && { result: await actOnRows(joinChunks(body.chunks), action) };
  });
  if (done) return done.result;
  using _turn = await bodies.admission.largeTurn();
  const bytes = await gunzipLargeBody(sent, BODY_BYTES_MAX);
  if (bytes === undefined) throw bodyTooLarge();
  return await actOnLargeBody(bytes, decoder, action);
}
