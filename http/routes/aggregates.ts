// Aggregates, as JSON. The engine checks the query, so that a caller is told the same here as when it is embedded.
import type { AggregateResult } from "../../actors/read/aggregate.ts";
import { jsonRows } from "../../storage/formats/write.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, JSON_HEADERS, type RouteCall } from "../api.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { catchUp, freshField, freshQuery, whileCallerWaits } from "./fresh.ts";
import { int64Form, OPEN_OBJECT, replyOpening, TABLE_PATH } from "./params.ts";
import { rowShape } from "./shapes.ts";
import { streamed } from "./stored_rows.ts";

/** A field that is passed on as it is, with its schema in the OpenAPI document. */
function described(description: string, schema: Record<string, unknown>): z.ZodType {
  return z.unknown().meta({ ...schema, description }).optional();
}

const TEXT = { type: "string" };
const TEXTS = { type: "array", items: TEXT };
const TEXTS_BY_NAME = { type: "object", additionalProperties: TEXT };

const body = z.strictObject({
  where: described("Conditions that a row must meet to be counted.", OPEN_OBJECT),
  groupBy: described('A list of columns, or names for columns and functions of them, such as {"day": "day(at)"}.', {
    anyOf: [TEXTS, TEXTS_BY_NAME],
  }),
  select: described('Names for aggregate functions, such as {"total": "sum(amount)"}.', TEXTS_BY_NAME),
  timeZone: described("The IANA name of the zone in which times are grouped. Default: UTC.", TEXT),
  orderBy: described('Names of the result, each alone or as [name, "asc" or "desc"].', {
    type: "array",
    items: { anyOf: [TEXT, { ...TEXTS, minItems: 2, maxItems: 2 }] },
  }),
  limit: described("The most rows to send.", { type: "integer", minimum: 1 }),
  fresh: freshField,
});

/** The reply's text. Each batch is let go as it is written. */
function* replyPieces(call: RouteCall, { columns, batches }: AggregateResult): Generator<string> {
  yield `${replyOpening(call, columns)}"rows":[`;
  let comma = "";
  for (let batch = batches.shift(); batch; batch = batches.shift()) {
    yield comma + jsonRows(batch, call.query.int64 === "string").join();
    comma = ",";
  }
  yield "]}";
}

function reply(call: RouteCall, result: AggregateResult): Response {
  const pieces = replyPieces(call, result);
  if (result.batches.length > 1) return new Response(streamed(call, pieces, result), { headers: JSON_HEADERS });
  using _result = result;
  return new Response([...pieces].join(""), { headers: JSON_HEADERS });
}

export function addAggregateRoute(api: Api): void {
  api.route("post", `${TABLE_PATH}/aggregate`, {
    id: "aggregate",
    summary: "Group rows, and give counts, sums and the like for each group",
    need: ["read"],
    query: { int64: int64Form, ...freshQuery },
    body,
    reply: { [MEDIA_TYPES.json]: z.object({ rows: z.array(rowShape) }) },
  }, async (call) => {
    const { fresh, ...query } = await call.json(body);
    if (fresh || call.query.fresh) await catchUp(call);
    return reply(call, await whileCallerWaits(call, (signal) => call.table.aggregateBatches({ ...query, signal })));
  });
}
