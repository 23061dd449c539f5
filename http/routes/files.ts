// The routes that stream in a file of any size: import and load.
import type { ImportOptions, ImportProgress } from "../../actors/api/types.ts";
import type { RecordBatch } from "../../storage/formats/arrow/lib.ts";
import { BODY_LIMITS } from "../../storage/formats/chunks.ts";
import { Input } from "../../storage/formats/input.ts";
import { formatOfContentType } from "../../storage/formats/read.ts";
import { openColumnar } from "../../storage/formats/source.ts";
import type { Source, SourceOptions } from "../../storage/formats/source_types.ts";
import { MIB } from "../../storage/limits.ts";
import { type Batch, ExactNumber } from "../../storage/schema/batch.ts";
import { z } from "../../storage/schema/zod.ts";
import { may } from "../access.ts";
import { type Api, type CallWith, json, type RouteCall } from "../api.ts";
import { toWireError } from "../wire/errors.ts";
import { linesOf } from "../wire/lines.ts";
import { BUNDLE_TYPE, BYTES_TYPE, MEDIA_TYPES } from "../wire/media_types.ts";
import { streamOf } from "../wire/streams.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { declaredQuery, TABLE_PATH, wholeNumber } from "./params.ts";
import { sourceOptions, sourceQuery } from "./reading.ts";
import { bulkResultShape, importResultShape } from "./shapes.ts";
import { idempotencyKeyOf, insertingOp, KEY_HEADER, keyQuery, ROWS_BODY, writeOp } from "./writes.ts";

/** Past this much that the caller has not read, an import waits for it. */
const UNREAD_BYTES_MAX = MIB;

/** Media types that leave the format to the first bytes. */
const UNNAMED_FORMAT = /^application\/(octet-stream|gzip|x-gzip)\s*(;|$)/i;

const fileQuery = { ...declaredQuery, ...keyQuery, ...sourceQuery };
type FileCall = CallWith<typeof fileQuery>;

/** Disposing of it gives its place among the uploads back. */
interface SentFile extends Disposable {
  source: Source;
  options: SourceOptions & { idempotencyKey?: string };
  /** How much of the body has been read, if its length is known. */
  fraction(): number | undefined;
}

/** The record batches of an Arrow stream that travelled as one line of typed JSON. */
export async function* arrowBatches(bytes: Uint8Array): AsyncGenerator<RecordBatch> {
  const { readFields } = await import("../../storage/formats/columnar.ts");
  const { toRecordBatch } = await import("../../storage/formats/arrow/writer.ts");
  await using input = await Input.open(bytes);
  const columnar = await openColumnar(input, "arrow", BODY_LIMITS);
  for await (const { rows } of readFields(columnar)) yield toRecordBatch(rows as Batch);
}

async function* typedRows(call: RouteCall, chunks: AsyncIterable<Uint8Array>): AsyncGenerator<object> {
  for await (const lines of linesOf(chunks)) {
    let rows: unknown[] = [];
    for (const line of lines) {
      const value = call.parse(line);
      if (!(value instanceof Uint8Array)) rows.push(value);
      else {
        yield rows;
        rows = [];
        yield* arrowBatches(value);
      }
    }
    yield rows;
  }
}

/** Of a bundle, that of its files. */
function sentType(call: RouteCall): string {
  const type = call.header("content-type") ?? BYTES_TYPE;
  return type.startsWith(BUNDLE_TYPE) ? /; *of="([^"]*)"/.exec(type)?.[1] ?? BYTES_TYPE : type;
}

function fileOf(call: FileCall): SentFile {
  const type = sentType(call);
  const format = UNNAMED_FORMAT.test(type) ? undefined : formatOfContentType(type);
  const options = { ...sourceOptions(call), idempotencyKey: idempotencyKeyOf(call) };
  const length = Number(call.header("content-length") ?? call.header("x-upload-length"));
  const { chunks, bytesRead, [Symbol.dispose]: leave } = call.services.uploads.enter(call.request);
  const fraction = (): number | undefined => length > 0 ? Math.min(1, bytesRead() / length) : undefined;
  const file = { options, fraction, [Symbol.dispose]: leave };
  if (call.query.typed && format === "ndjson") return { ...file, source: typedRows(call, chunks) };
  return { ...file, source: streamOf(chunks), options: { ...options, format } };
}

/** Runs an import while its progress, its rejected rows and at last its outcome go out, one JSON object a line. */
function reportedImport(call: FileCall, op: ImportOptions["op"], skipRejected: boolean): Response {
  const table = call.wholeTable;
  using entered = new DisposableStack();
  const file = entered.use(fileOf(call));
  // When the server stops, the reply ends with no outcome, which tells the caller to resume.
  const left = entered.adopt(call.services.waits.enter(), (wait) => wait.abort());
  const places = entered.move();
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>(undefined, {
    highWaterMark: UNREAD_BYTES_MAX,
    size: (chunk) => chunk.length,
  });
  const writer = writable.getWriter();
  const encoder = new TextEncoder();
  const send = (line: string): void => void writer.write(encoder.encode(`${line}\n`)).catch(() => {});
  writer.closed.catch(() => left.abort());

  const onProgress = (progress: ImportProgress): void => {
    if ((writer.desiredSize ?? 0) <= 0) return;
    send(JSON.stringify({ progress: { ...progress, fraction: progress.fraction ?? file.fraction() } }));
  };
  const onReject: ImportOptions["onReject"] = async ({ data, error, ...place }) => {
    const head = JSON.stringify({ ...place, error: toWireError(error, call.context.env.id) });
    send(`{"reject":${head.slice(0, -1)},"data":${rejectedJson(call, data)}}}`);
    await writer.ready;
  };
  const options = { ...file.options, op, signal: left.signal, onProgress };
  table.import(file.source, skipRejected ? { ...options, onReject } : options)
    .then((result) => send(JSON.stringify({ result })))
    .catch((error) => left.signal.aborted || send(JSON.stringify({ error: call.failedLate(error) })))
    .finally(() => {
      places.dispose();
      writer.close().catch(() => {});
    });
  return new Response(readable, { headers: { "content-type": MEDIA_TYPES.ndjson, "x-accel-buffering": "no" } });
}

/** A row may have been rejected for being what JSON cannot hold, and is then reported as null. */
function rejectedJson(call: RouteCall, data: unknown): string {
  try {
    if (call.query.typed) return toTypedJson(data);
    return JSON.stringify(
      data,
      (_, value) => value instanceof ExactNumber ? value.text : typeof value === "bigint" ? String(value) : value,
    ) ?? "null";
  } catch {
    return "null";
  }
}

export function addFileRoutes(api: Api): void {
  const body = { ...ROWS_BODY, [BYTES_TYPE]: null };

  api.route("post", `${TABLE_PATH}/import`, {
    id: "importFile",
    summary: "Feed a file of any size through ordinary writes",
    need: ["insert"],
    needText: "Needs a token that can write, or for append and insert, insert.",
    query: {
      op: writeOp,
      skipRejected: z.stringbool().optional().describe("Goes on past rows that cannot be stored, and counts them."),
      ...fileQuery,
    },
    headers: { ...KEY_HEADER, "X-Upload-Length": "The length of a chunked body, for the progress's fraction." },
    body,
    reply: { [MEDIA_TYPES.json]: importResultShape, [MEDIA_TYPES.ndjson]: null },
  }, async (call) => {
    const table = call.wholeTable;
    const { skipRejected = false } = call.query;
    const op = may(call.grant, "write", table.name) ? call.query.op : await insertingOp(call);
    if (call.accepted([MEDIA_TYPES.json, MEDIA_TYPES.ndjson]) === MEDIA_TYPES.ndjson) {
      return reportedImport(call, op, skipRejected);
    }
    using file = fileOf(call);
    const onReject = skipRejected ? () => {} : undefined;
    return json(await table.import(file.source, { ...file.options, op, onReject }));
  });

  api.route("post", `${TABLE_PATH}/load`, {
    id: "loadFile",
    summary: "Write a file of any size, all or nothing",
    need: ["write"],
    query: {
      mode: z.enum(["append", "overwrite"]).optional().describe("overwrite needs the admin token. Default: append."),
      buckets: wholeNumber.optional().describe("The count for every partition in the input. Needs the admin token."),
      ...fileQuery,
    },
    headers: KEY_HEADER,
    body,
    reply: bulkResultShape,
  }, async (call) => {
    const { mode, buckets } = call.query;
    if (mode === "overwrite" || buckets !== undefined) call.demand("admin");
    const table = call.wholeTable;
    using file = fileOf(call);
    return json(await table.load(file.source, { ...file.options, mode, buckets }));
  });
}
