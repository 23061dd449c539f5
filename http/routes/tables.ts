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

export function addTableRoutes(api: Api): void {
  const { db } = api.services;

  api.route({
    id: "listTables",
    method: "get",
    path: "/v1/tables",
    summary: "List the tables that the token names",
    need: "token",
    reply: tableNamesShape,
  }, async ({ grant }) => {
    const names = await db.listTables();
    return json({ tables: names.filter((name) => may(grant, "read", name) || may(grant, "write", name)) });
  });

  api.route({
    id: "createTable",
    method: "put",
    path: TABLE_PATH,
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

  api.route({
    id: "describeTable",
    method: "get",
    path: TABLE_PATH,
    summary: "Describe a table",
    need: ["read"],
    reply: descriptionShape,
  }, async ({ table }) => json(await table.describe()));

  api.route({
    id: "alterTable",
    method: "patch",
    path: TABLE_PATH,
    summary: "Change a table's definition",
    need: "admin",
    body: alterationSchema,
    reply: descriptionShape,
  }, async (call) => json(await call.table.alter(await call.json(untouchedObject) as Alteration)));

  api.route(
    { id: "dropTable", method: "delete", path: TABLE_PATH, summary: "Drop a table", need: "admin" },
    async (call) => {
      await db.dropTable(call.param("table"));
      return noContent();
    },
  );

  api.route({
    id: "tableStats",
    method: "get",
    path: `${TABLE_PATH}/stats`,
    summary: "Count rows and bytes, in all and by bucket",
    need: ["read"],
    reply: statsShape,
  }, async (call) => {
    const stats = await call.table.stats();
    const write = await partitionWriter(call);
    return json({
      ...stats,
      buckets: stats.buckets.map((bucket) => ({ ...bucket, partition: write(bucket.partition) })),
    });
  });
}

async function partitionsReply(call: RouteCall, partitions: Partition[]): Promise<Response> {
  return json({ partitions: partitions.map(await partitionWriter(call)) });
}

export function addPartitionRoutes(api: Api): void {
  api.route({
    id: "listPartitions",
    method: "get",
    path: `${TABLE_PATH}/partitions`,
    summary: "List the partitions",
    need: ["read"],
    reply: partitionsShape,
  }, async (call) => partitionsReply(call, await call.table.partitions()));

  api.route({
    id: "dropPartitions",
    method: "delete",
    path: `${TABLE_PATH}/partitions`,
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
  api.route({
    id: "rescale",
    method: "post",
    path: `${TABLE_PATH}/rescale`,
    summary: "Change the bucket count under live writes",
    need: "admin",
    body: rescale,
    reply: partitionsShape,
  }, async (call) => partitionsReply(call, await call.table.rescale(await call.json(rescale))));
}

export function addUpkeepRoutes(api: Api): void {
  const upkeep = {
    method: "post",
    need: "admin",
    query: {
      budgetMs: wholeNumber.optional().describe("Starts no new work after this long. Default: runs until done."),
    },
    reply: doneShape,
  } as const;

  api.route(
    { ...upkeep, id: "maintainTable", path: `${TABLE_PATH}/maintain`, summary: "Bring a table's upkeep up to date" },
    async ({ table, query }) => json(await table.maintain({ budgetMs: query.budgetMs })),
  );

  api.route(
    { ...upkeep, id: "maintain", path: "/v1/maintain", summary: "Maintain every table, and sweep dropped ones" },
    async ({ query }) => json(await api.services.db.maintain({ budgetMs: query.budgetMs })),
  );
}
