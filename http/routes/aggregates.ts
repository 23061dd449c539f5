// Aggregates, as JSON.
import { jsonRows } from "../../storage/formats/write.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, JSON_HEADERS } from "../api.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { int64Form, replyOpening, TABLE_PATH, untouchedObject } from "./params.ts";
import { rowShape } from "./shapes.ts";

const body = z.strictObject({
  where: untouchedObject.optional(),
  groupBy: z.union([z.array(z.string()), untouchedObject]).optional(),
  select: untouchedObject.optional(),
});

export function addAggregateRoute(api: Api): void {
  api.route("post", `${TABLE_PATH}/aggregate`, {
    id: "aggregate",
    summary: "Group rows and aggregate them",
    need: ["read"],
    query: { int64: int64Form },
    body,
    reply: { [MEDIA_TYPES.json]: z.object({ rows: z.array(rowShape) }) },
  }, async (call) => {
    const { columns, batches } = await call.table.aggregateBatches(await call.json(body));
    const rows = batches.flatMap((batch) => jsonRows(batch, call.query.int64 === "string"));
    return new Response(`${replyOpening(call, columns)}"rows":[${rows.join()}]}`, { headers: JSON_HEADERS });
  });
}
