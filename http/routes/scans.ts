// Scans, streamed as JSON, NDJSON, CSV, Arrow or Parquet at the pace of the reader, and how one would be read.
import type { ScanOptions } from "../../actors/api/types.ts";
import type { Scan } from "../../actors/read/scan.ts";
import { FreshetError } from "../../storage/errors.ts";
import { encodeBatches, type Encoding, jsonRows, jsonSlices } from "../../storage/formats/write.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, type CallWith, json, type RouteCall } from "../api.ts";
import { ENCODING_TYPES, MEDIA_TYPES } from "../wire/media_types.ts";
import { started } from "../wire/streams.ts";
import { catchUp, freshField, freshQuery } from "./fresh.ts";
import {
  columnTypes,
  int64Form,
  orderByShape,
  replyOpening,
  rowsQuery,
  TABLE_PATH,
  untouchedObject,
  whereIn,
  wholeNumber,
} from "./params.ts";
import { rowShape } from "./shapes.ts";

type ReplyChunks = AsyncGenerator<Uint8Array | string>;

const scanQuery = {
  ...freshQuery,
  int64: int64Form,
  escapeFormulas: z.stringbool().optional().describe("CSV: false leaves text that looks like a formula as it is."),
};
const ENCODING_OF_TYPE = new Map<string, Encoding>(
  Object.entries(ENCODING_TYPES).map(([encoding, type]) => [type, encoding as Encoding]),
);
const OFFERS = [MEDIA_TYPES.json, ...ENCODING_OF_TYPE.keys()];

async function* jsonChunks(call: RouteCall, scan: Scan, batches: AsyncIterable<Batch>, paged: boolean): ReplyChunks {
  yield `${replyOpening(call, scan.columns)}"rows":[`;
  let comma = "";
  for await (const batch of batches) {
    for (const slice of jsonSlices(batch)) {
      yield comma + jsonRows(slice, call.query.int64 === "string").join();
      comma = ",";
    }
  }
  yield paged ? `],"next":${JSON.stringify(scan.next())}}` : "]}";
}

/** NDJSON for the client, which opens with the columns' types, and can end with an error that keeps its code. */
async function* typedLines(call: RouteCall, scan: Scan, lines: AsyncIterable<Uint8Array>): ReplyChunks {
  yield `{"__columns":${columnTypes(scan.columns)}}\n`;
  try {
    yield* lines;
  } catch (error) {
    yield `${JSON.stringify({ __error: call.failedLate(error) })}\n`;
  }
}

async function answerScan(call: CallWith<typeof scanQuery>, { fresh, ...options }: ScanOptions): Promise<Response> {
  const type = call.accepted(OFFERS);
  if (type === undefined) {
    const message = `Cannot send rows as ${call.header("accept")}. Accept one of ${OFFERS.join(", ")}.`;
    throw new FreshetError("unsupported_format", message);
  }
  if (fresh || call.query.fresh) await catchUp(call);
  const scan = await call.table.openScan(options);
  // The first batch is read before the status is sent, so that most failures still get their own.
  const batches = await started(scan.batches[Symbol.asyncIterator]());
  const { int64, escapeFormulas = true, typed } = call.query;
  let chunks: AsyncIterable<Uint8Array | string>;
  if (type === MEDIA_TYPES.json) chunks = jsonChunks(call, scan, batches, options.limit !== undefined);
  else {
    const format = ENCODING_OF_TYPE.get(type)!;
    const bytes = encodeBatches(format, scan.columns, batches, { int64AsString: int64 === "string", escapeFormulas });
    chunks = typed && format === "ndjson" ? typedLines(call, scan, bytes) : bytes;
  }
  const body = call.stream(chunks, () => void batches.return!().catch(() => {}));
  const contentType = type === MEDIA_TYPES.csv ? `${type}; charset=utf-8` : type;
  return new Response(body, { headers: { "content-type": contentType, vary: "Accept" } });
}

export function addScanRoutes(api: Api): void {
  const reply = {
    [MEDIA_TYPES.json]: z.object({ rows: z.array(rowShape), next: z.string().nullable().optional() }),
    ...Object.fromEntries(ENCODING_OF_TYPE.keys().map((type) => [type, null])),
  };
  const after = z.string().optional().describe("The next of an earlier reply.");

  api.route("get", `${TABLE_PATH}/rows`, {
    id: "scanRows",
    summary: "Scan rows",
    need: ["read"],
    query: {
      ...rowsQuery,
      limit: wholeNumber.optional().describe("The most rows to send. With it, a JSON reply has next."),
      after,
      ...scanQuery,
    },
    reply,
  }, (call) => {
    const { columns, orderBy, reverse, limit, after } = call.query;
    return answerScan(call, { columns, where: whereIn(call) as ScanOptions["where"], orderBy, reverse, limit, after });
  });

  const body = z.strictObject({
    columns: z.array(z.string()).optional(),
    where: untouchedObject.optional(),
    orderBy: orderByShape,
    reverse: z.boolean().optional(),
    limit: z.int().optional(),
    after: after.nullable(),
    fresh: freshField,
  });
  api.route("post", `${TABLE_PATH}/scan`, {
    id: "scan",
    summary: "Scan rows, with conditions too long for a URL",
    need: ["read"],
    query: scanQuery,
    body,
    reply,
  }, async (call) => answerScan(call, await call.json(body) as ScanOptions));

  api.route("post", `${TABLE_PATH}/explain`, {
    id: "explain",
    summary: "Say how a scan would be read",
    need: ["read"],
    query: freshQuery,
    body,
    reply: z.object({
      index: z.string().nullable().describe("The index that it reads, or null for none."),
      sorts: z.boolean().describe("Whether its rows must be sorted in memory."),
    }),
  }, async (call) => {
    const { fresh, ...options } = await call.json(body);
    if (fresh || call.query.fresh) await catchUp(call);
    return json(await call.table.explain(options as ScanOptions));
  });
}
