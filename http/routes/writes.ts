// The route that writes rows, and how any route reads the rows in its body: at once if they are few, and otherwise when
// there is room for them.
import type { StepWritten } from "../../actors/write/atomic/commit.ts";
import { defaultOp } from "../../actors/write/check.ts";
import { ChunkedRows } from "../../actors/write/large_call.ts";
import { slotBytes } from "../../storage/codec/packed_rows.ts";
import { invalid, tooLarge } from "../../storage/errors.ts";
import type { Chunk } from "../../storage/formats/chunks.ts";
import { gunzipLargeBody } from "../../storage/formats/gzip.ts";
import { InputReader, isPacked } from "../../storage/formats/input.ts";
import { splitObjects } from "../../storage/formats/json/reader.ts";
import {
  BodyLines,
  formatOfContentType,
  joinChunks,
  QUICK_BYTES_MAX,
  readBodyChunks,
} from "../../storage/formats/read.ts";
import { Remarks } from "../../storage/formats/remarks.ts";
import type { Format, Remark, SourceOptions } from "../../storage/formats/source_types.ts";
import { BODY_BYTES_MAX, COLUMNS_MAX, MIB } from "../../storage/limits.ts";
import type { Rows, WriteOp } from "../../storage/schema/batch.ts";
import type { Column } from "../../storage/schema/types.ts";
import { during } from "../../storage/schema/untrusted.ts";
import { z } from "../../storage/schema/zod.ts";
import { may, rightFor } from "../access.ts";
import type { Decode } from "../admission.ts";
import { type Api, type CallWith, json, type RouteCall } from "../api.ts";
import { bodyTooLarge, checkJsonExpansion, SMALL_BYTES_MAX } from "../bodies.ts";
import { decodeUtf8 } from "../wire/lines.ts";
import { ENCODING_TYPES, MEDIA_TYPES } from "../wire/media_types.ts";
import { outcomeParts, outcomeReply } from "./outcomes.ts";
import { columnList, declaredQuery, int64Form, TABLE_PATH, wholeNumber } from "./params.ts";
import { type RowsCall, sourceOptions, sourceQuery } from "./reading.ts";
import { rowShape, writeResultShape } from "./shapes.ts";

type Action<T> = (rows: Rows | ChunkedRows) => Promise<T>;
type Decoder = (columns: readonly Column[]) => Decode;

const TEXT_FORMATS: ReadonlySet<Format | undefined> = new Set(["json", "ndjson", "csv"]);
const OPEN_ARRAY = 0x5b;
/** A condition is parsed whole, and waits for no room. */
const CONDITION_BYTES_MAX = 4 * MIB;

export const writeOp = z.enum(["append", "upsert", "insert", "patch", "delete"]).optional()
  .describe("Default: append on a log table, and upsert on a primary-key table.");

/** What makes a write tell of its rows. */
const outcomeQuery = {
  if: z.string().optional().describe('What each stored row must meet, as JSON, such as {"status": "paid"}.'),
  ifBytes: wholeNumber.optional()
    .describe("In place of an if too long for a URL: this many bytes at the start of the body are its JSON."),
  returning: z.stringbool().optional().describe("Adds returned to the reply. For up to 1,000 rows."),
  int64: int64Form,
};

export const ROWS_BODY = {
  [MEDIA_TYPES.json]: z.union([z.array(rowShape), rowShape]),
  [MEDIA_TYPES.ndjson]: null,
  [MEDIA_TYPES.csv]: null,
  [MEDIA_TYPES.arrow]: null,
  [ENCODING_TYPES.feather]: null,
  [MEDIA_TYPES.parquet]: null,
  [MEDIA_TYPES.xlsx]: null,
  "application/zip": null,
  "application/zstd": null,
};

export const KEY_HEADER = { "Idempotency-Key": "Applies the call once, however often it is sent." };
export const keyQuery = {
  idempotencyKey: z.string().optional().describe("In place of the header, for a key that is not ASCII."),
};

/** A header arrives as one character for each byte. Read as UTF-8, a key is the same here as in a URL or in code. */
function asUtf8(header: string): string {
  if (!/[^ -~]/.test(header)) return header;
  try {
    return decodeUtf8(Uint8Array.from(header, (character) => character.charCodeAt(0)));
  } catch {
    return header;
  }
}

export function idempotencyKeyOf(call: CallWith<typeof keyQuery>): string | undefined {
  const key = call.header("idempotency-key");
  if (key === undefined) return call.query.idempotencyKey;
  if (call.query.idempotencyKey === undefined) return asUtf8(key);
  throw invalid("Cannot use two idempotency keys. Send the header or the parameter, not both.");
}

/** Whether they need no admission. A short body can still name many rows of a wide table. */
function isFew(rowCount: number, columnCount: number): boolean {
  return slotBytes(rowCount, columnCount) <= MIB;
}

function parsedRows(call: RouteCall, text: string): unknown[] {
  const rows = call.parse(text);
  return Array.isArray(rows) ? rows : [rows];
}

/** A small JSON body that needs no columns to be read. Plain JSON that is faulty is left to a reader that says where. */
function quickRows(call: RouteCall, sent: Uint8Array, options: SourceOptions): unknown[] | undefined {
  if (call.query.typed) return parsedRows(call, decodeUtf8(sent));
  if (Object.keys(options).length > 0) return undefined;
  try {
    return parsedRows(call, decodeUtf8(sent));
  } catch {
    return undefined;
  }
}

/** The client's JSON, whose long arrays are parsed a block at a time. */
async function* typedChunks(call: RouteCall, bytes: Uint8Array): AsyncGenerator<Chunk> {
  if (bytes.length <= QUICK_BYTES_MAX || bytes[0] !== OPEN_ARRAY) {
    return yield { rows: parsedRows(call, decodeUtf8(bytes)), firstRow: 0, rejected: 0, bytes: bytes.length };
  }
  let firstRow = 0;
  for await (const objects of splitObjects(new InputReader(bytes))) {
    const text = `[${objects.join()}]`;
    yield { rows: parsedRows(call, text), firstRow, rejected: 0, bytes: text.length };
    firstRow += objects.length;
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

/** Reads the body as rows of the table in the path, and hands them to `action`. Give `rest` if it has been read. */
export async function withRows<T extends object>(
  call: RowsCall,
  action: Action<T>,
  rest?: Uint8Array,
): Promise<T & { remarks?: Remark[] }> {
  const remarks = new Remarks();
  return { ...await actOnBody(call, action, remarks, rest), ...remarks.field };
}

async function actOnBody<T>(call: RowsCall, action: Action<T>, remarks: Remarks, rest?: Uint8Array): Promise<T> {
  const { bodies } = call.services;
  const format = formatOfContentType(call.request.headers.get("content-type"));
  const sent = rest ?? await bodies.readAsSent(call.request, call.context.env);
  const isTyped = format === "json" && call.query.typed;
  const isSmallText = sent.length <= SMALL_BYTES_MAX && TEXT_FORMATS.has(format) && !isPacked(sent);
  const options = sourceOptions(call);
  const quick = isSmallText && format === "json" ? quickRows(call, sent, options) : undefined;
  if (quick && isFew(quick.length, COLUMNS_MAX)) return await action(quick);
  const decoder: Decoder = (columns) => (bytes, limits) =>
    isTyped
      ? typedChunks(call, bytes)
      : readBodyChunks(bytes, format, columns, { ...options, onRemark: remarks.add }, limits);
  const actOn = (chunks: readonly Chunk[]): Promise<T> =>
    action(joinChunks(chunks)).catch((error) => Promise.reject(new BodyLines(chunks).locate(error)));
  // A reader rounds a float32 column's values, which no later check could undo if the column has been widened.
  if (!quick && !isTyped) await call.table.refreshIfRounding();
  const done = await call.table.withState(async ({ metadata: { columns } }) => {
    if (quick && isFew(quick.length, columns.length)) return { result: await action(quick) };
    if (isSmallText && !quick) {
      const chunks = await Array.fromAsync(decoder(columns)(sent));
      const rowCount = chunks.reduce((sum, { rows }) => sum + rows.length, 0);
      if (isFew(rowCount, columns.length)) return { result: await actOn(chunks) };
    }
    using body = await bodies.admission.decodeUnlessLarge(sent, columns.length, decoder(columns));
    return body && { result: await actOn(body.chunks) };
  });
  if (done) return done.result;
  using _turn = await bodies.admission.largeTurn();
  const bytes = await gunzipLargeBody(sent, BODY_BYTES_MAX);
  if (bytes === undefined) throw bodyTooLarge();
  return await actOnLargeBody(bytes, decoder, action);
}

/** The condition of a write, and if that came first in the body, the rest of the body. */
async function readCondition(call: CallWith<typeof outcomeQuery>): Promise<{ condition?: unknown; rest?: Uint8Array }> {
  const { if: inUrl, ifBytes } = call.query;
  // Typed JSON can spell undefined, which must be refused and not taken for no condition.
  const parse = (text: string): unknown => {
    try {
      return call.parse(text) ?? null;
    } catch (error) {
      throw during("use the condition", error);
    }
  };
  if (ifBytes === undefined) return inUrl === undefined ? {} : { condition: parse(inUrl) };
  if (inUrl !== undefined) throw invalid("Cannot use two conditions. Send if or ifBytes, not both.");
  const sent = await call.services.bodies.readAsSent(call.request, call.context.env);
  if (ifBytes > CONDITION_BYTES_MAX) {
    throw tooLarge(`Cannot use a condition of more than ${CONDITION_BYTES_MAX / MIB} MiB of JSON. List fewer values.`);
  }
  if (ifBytes > sent.length) {
    throw invalid(`Cannot read a condition of ${ifBytes} bytes from a body of ${sent.length}. Correct ifBytes.`);
  }
  const head = sent.subarray(0, ifBytes);
  checkJsonExpansion(head);
  return { condition: parse(decodeUtf8(head)), rest: sent.subarray(ifBytes) };
}

/** For a token that may only insert. It names the op, so that a table which is replaced meanwhile cannot change that. */
export async function insertingOp(call: CallWith<{ op: typeof writeOp }>): Promise<WriteOp> {
  return await call.table.withState((state) => {
    const op = call.query.op ?? defaultOp(state);
    call.demand([rightFor(op)]);
    return op;
  });
}

export function addWriteRoute(api: Api): void {
  api.route("post", `${TABLE_PATH}/rows`, {
    id: "writeRows",
    summary: "Append, upsert, insert, patch or delete rows",
    need: ["insert"],
    needText: "Needs a token that can write, or for append and insert, insert. With if or returning it must read too.",
    query: { op: writeOp, columns: columnList, ...declaredQuery, ...outcomeQuery, ...keyQuery, ...sourceQuery },
    headers: KEY_HEADER,
    body: ROWS_BODY,
    reply: writeResultShape,
  }, async (call) => {
    const { table, query } = call;
    const options = { idempotencyKey: idempotencyKeyOf(call), columns: query.columns };
    const { returning } = query;
    const op = may(call.grant, "write", table.name) ? query.op : await insertingOp(call);
    const hasCondition = query.if !== undefined || query.ifBytes !== undefined;
    if (!hasCondition && !returning) return json(await withRows(call, (rows) => table.write(op, rows, options)));
    call.demand(["read"]);
    const { condition, rest } = await readCondition(call);
    const asked = { ...options, ...hasCondition && { if: condition }, ...returning && { returning } };
    const write: Action<StepWritten> = (rows) => table.writeStored(op, rows, asked);
    return outcomeReply(call, outcomeParts(call, await withRows(call, write, rest)));
  });
}
