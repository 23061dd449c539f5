// Routes for tables as wholes: their definitions, partitions and upkeep.
import type { Partition } from "../../actors/api/types.ts";
import { invalid } from "../../storage/errors.ts";
import { alterationSchema, definitionSchema } from "../../storage/schema/definition.ts";
import type { Alteration } from "../../storage/schema/definition_types.ts";
import { z } from "../../storage/schema/zod.ts";
import { may } from "../access.ts";
import { type Api, json, noContent, type RouteCall } from "../api.ts";
import { partitionWriter, TABLE_PATH, untouchedObject, wholeNumber } from "./params.ts";
import { descriptionShape, doneShape, partitionsShape, statsShape, tableNamesShape } from "./shapes.ts";

async function partitionsReply(call: RouteCall, partitions: Partition[]): Promise<Response> {
  return json({ partitions: partitions.map(await partitionWriter(call)) });
}

export function addTableRoutes(api: Api): void {
  const { db } = api.services;

  api.route("get", "/v1/tables", {
    id: "listTables",
    summary: "List the tables that the token names",
    need: "token",
    reply: tableNamesShape,
  }, async ({ grant }) => {
    const names = await db.listTables();
    return json({ tables: names.filter((name) => may(grant, "read", name) || may(grant, "write", name)) });
  });

  api.route("put", TABLE_PATH, {
    id: "createTable",
    summary: "Create a table, or find it there with the same definition",
    need: "admin",
    body: z.object({ ...definitionSchema.shape, name: z.string().optional() }),
    reply: descriptionShape,
    statuses: [200, 201],
  }, async (call) => {
    const name = call.param("table");
    const definition = await call.json(untouchedObject);
    if (definition.name !== undefined && definition.name !== name) {
      throw invalid(`Cannot create table ${JSON.stringify(name)}: its definition has another name. Leave that out.`);
    }
    const { created } = await db.define({ ...definition, name });
    return json(await call.table.describe(), created ? 201 : 200);
  });

  api.route("get", TABLE_PATH, {
    id: "describeTable",
    summary: "Describe a table",
    need: ["read"],
    reply: descriptionShape,
  }, async ({ table }) => json(await table.describe()));

  api.route("patch", TABLE_PATH, {
    id: "alterTable",
    summary: "Change a table's definition",
    need: "admin",
    body: alterationSchema,
    reply: descriptionShape,
  }, async (call) => json(await call.table.alter(await call.json(untouchedObject) as Alteration)));

  api.route("delete", TABLE_PATH, { id: "dropTable", summary: "Drop a table", need: "admin" }, async (call) => {
    await db.dropTable(call.param("table"));
    return noContent();
  });

  api.route("get", `${TABLE_PATH}/stats`, {
    id: "tableStats",
    summary: "Count rows and bytes, in all and by bucket",
    need: ["read"],
    reply: statsShape,
  }, async (call) => {
    const stats = await call.table.stats();
    const write = await partitionWriter(call);
    const buckets = stats.buckets.map((bucket) => ({ ...bucket, partition: write(bucket.partition) }));
    return json({ ...stats, buckets });
  });

  api.route("get", `${TABLE_PATH}/partitions`, {
    id: "listPartitions",
    summary: "List the partitions",
    need: ["read"],
    reply: partitionsShape,
  }, async (call) => partitionsReply(call, await call.table.partitions()));

  api.route("delete", `${TABLE_PATH}/partitions`, {
    id: "dropPartitions",
    summary: "Drop the partitions whose values match",
    need: "admin",
    query: {
      where: z.string("give conditions on partition fields").describe("Conditions on partition fields, as JSON."),
    },
    reply: partitionsShape,
  }, async (call) => {
    const where = call.parse(call.query.where) as Record<string, unknown>;
    return partitionsReply(call, await call.table.dropPartitions(where));
  });

  const rescale = z.strictObject({ buckets: z.int(), where: untouchedObject.optional() });
  api.route("post", `${TABLE_PATH}/rescale`, {
    id: "rescale",
    summary: "Change the bucket count under live writes",
    need: "admin",
    body: rescale,
    reply: partitionsShape,
  }, async (call) => partitionsReply(call, await call.table.rescale(await call.json(rescale))));

  const budgetMs = wholeNumber.optional().describe("Starts no new work after this long. Default: runs until done.");
  const upkeep = { need: "admin", query: { budgetMs }, reply: doneShape } as const;
  api.route("post", `${TABLE_PATH}/maintain`, {
    id: "maintainTable",
    summary: "Bring a table's upkeep up to date",
    ...upkeep,
  }, async ({ table, query }) => json(await table.maintain({ budgetMs: query.budgetMs })));

  api.route("post", "/v1/maintain", {
    id: "maintain",
    summary: "Maintain every table, and sweep dropped ones",
    ...upkeep,
  }, async ({ query }) => json(await db.maintain({ budgetMs: query.budgetMs })));
}
