// The steps of a bulk write, for callers that spread one over workers. The engine checks plans and messages.
import type { BulkWriter } from "../../actors/api/types.ts";
import type { BulkMessage, BulkPlan, BulkRequest } from "../../actors/bulk/plan.ts";
import { invalid } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, json, type RouteCall } from "../api.ts";
import { linesOf } from "../wire/lines.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { arrowBatches } from "./files.ts";
import { declaredQuery, TABLE_PATH, untouchedObject } from "./params.ts";
import { sourceQuery } from "./reading.ts";
import { anyObject, bulkResultShape, remarksShape } from "./shapes.ts";
import { ROWS_BODY, withRows } from "./writes.ts";

/** A writer lives for one request, since the next might reach another instance. */
async function runWriter(call: RouteCall): Promise<BulkMessage> {
  const table = call.wholeTable;
  using upload = call.services.uploads.enter(call.request);
  let writer: BulkWriter | undefined;
  for await (const lines of linesOf(upload.chunks)) {
    for (const line of lines) {
      const value = call.parse(line);
      if (writer === undefined) writer = table.bulkWriter(value as BulkPlan);
      else if (!(value instanceof Uint8Array)) await writer.write(value as Record<string, unknown>[]);
      else for await (const batch of arrowBatches(value)) await writer.write(batch);
    }
  }
  if (writer === undefined) throw invalid("Cannot write in bulk: the body is empty. Send the plan as its first line.");
  return await writer.prepareCommit();
}

export function addBulkRoutes(api: Api): void {
  const path = `${TABLE_PATH}/bulk`;

  api.route("post", `${path}/statistics`, {
    id: "bulkStatistics",
    summary: "Count the rows and bytes of each partition, for a plan",
    need: ["write"],
    query: sourceQuery,
    body: ROWS_BODY,
    reply: z.object({ statistics: z.array(anyObject), remarks: remarksShape }),
  }, async (call) => {
    const table = call.wholeTable;
    return json(await withRows(call, async (rows) => ({ statistics: await table.bulkStatistics(rows) })));
  });

  api.route("post", `${path}/plan`, {
    id: "planBulk",
    summary: "Plan a bulk write",
    need: "admin",
    body: z.object({
      mode: z.enum(["append", "overwrite"]),
      statistics: z.array(anyObject),
      buckets: z.int().optional(),
    }),
    reply: anyObject,
  }, async (call) => json(await call.wholeTable.planBulk(await call.json(untouchedObject) as unknown as BulkRequest)));

  api.route("post", `${path}/write`, {
    id: "writeBulk",
    summary: "Stage one worker's share: the plan on the first line, then an array of rows on each",
    need: ["write"],
    query: declaredQuery,
    body: { [MEDIA_TYPES.ndjson]: null },
    reply: anyObject,
  }, async (call) => json(await runWriter(call)));

  const commit = z.strictObject({ plan: untouchedObject, messages: z.array(untouchedObject) });
  api.route("post", `${path}/commit`, {
    id: "commitBulk",
    summary: "Publish the writers' work, all or nothing",
    need: "admin",
    body: commit,
    reply: bulkResultShape,
  }, async (call) => {
    const { plan, messages } = await call.json(commit) as unknown as { plan: BulkPlan; messages: BulkMessage[] };
    return json(await call.wholeTable.commitBulk(plan, messages));
  });
}
