// Routes for tables as wholes: their definitions, partitions and upkeep.
import type { Description, Partition } from "../../actors/api/types.ts";
import { invalid } from "../../storage/errors.ts";
import { alterationSchema, definitionSchema, viewTableSchema } from "../../storage/schema/definition.ts";
import type { Alteration } from "../../storage/schema/definition_types.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Grant, names } from "../access.ts";
import { type Api, json, noContent, type RouteCall } from "../api.ts";
import { catchUp, freshQuery } from "./fresh.ts";
import { partitionWriter, TABLE_PATH, untouchedObject, wholeNumber } from "./params.ts";
import { descriptionShape, doneShape, partitionsShape, statsShape, tableNamesShape } from "./shapes.ts";

/** For the OpenAPI document. It is one object and no union, so that a generated client keeps the type that it had. */
const tableOrView = z.object({
  ...definitionSchema.shape,
  name: z.string().optional(),
  columns: definitionSchema.shape.columns.optional().describe("Name to type. Needed unless there is a view."),
  view: viewTableSchema.shape.view.optional()
    .describe("Makes it a view. Beside it give only indexes, buckets, retention and lake."),
});

/** Call it after the partitions were read, so that their specs are known. */
function partitionWriterOf(call: RouteCall): Promise<ReturnType<typeof partitionWriter>> {
  return call.table.withState(({ metadata }) => partitionWriter(call, metadata));
}

async function partitionsReply(call: RouteCall, partitions: Partition[]): Promise<Response> {
  return json({ partitions: partitions.map(await partitionWriterOf(call)) });
}

/** A token learns of a table's views and rollups only if it could list them. */
function shownTo(grant: Grant, { dependents = [], ...description }: Description): Description {
  const known = dependents.filter((name) => names(grant, name));
  return known.length > 0 ? { ...description, dependents: known } : description;
}

export function addTableRoutes(api: Api): void {
  api.route("get", "/v1/tables", {
    id: "listTables",
    summary: "List the tables that the token names",
    need: "token",
    reply: tableNamesShape,
  }, async ({ reach }) => json({ tables: await reach.listTables() }));

  api.route("put", TABLE_PATH, {
    id: "createTable",
    summary: "Create a table or a view, or find it there with the same definition",
    // A view or a rollup shows its source to whoever may read it, so a scoped token must never make one.
    need: "admin",
    query: {
      evolve: z.stringbool().optional()
        .describe("A table that is there gains the nullable columns, wider types and indexes that it lacks."),
    },
    body: tableOrView,
    reply: descriptionShape,
    statuses: [200, 201],
  }, async (call) => {
    const name = call.param("table");
    const definition = await call.json(untouchedObject);
    if (definition.name !== undefined && definition.name !== name) {
      throw invalid(`Cannot create table ${JSON.stringify(name)}: its definition has another name. Leave that out.`);
    }
    const { created } = await call.reach.whole.define({ ...definition, name }, call.query.evolve);
    return json(await call.table.describe(), created ? 201 : 200);
  });

  api.route("get", TABLE_PATH, {
    id: "describeTable",
    summary: "Describe a table",
    need: ["read"],
    query: freshQuery,
    reply: descriptionShape,
  }, async (call) => {
    if (call.query.fresh) await catchUp(call);
    return json(shownTo(call.grant, await call.table.describe()));
  });

  api.route("patch", TABLE_PATH, {
    id: "alterTable",
    summary: "Change a table's definition",
    need: "admin",
    body: alterationSchema,
    reply: descriptionShape,
  }, async (call) => json(await call.wholeTable.alter(await call.json(untouchedObject) as Alteration)));

  api.route("delete", TABLE_PATH, { id: "dropTable", summary: "Drop a table", need: "admin" }, async (call) => {
    await call.reach.whole.dropTable(call.param("table"));
    return noContent();
  });

  api.route("get", `${TABLE_PATH}/stats`, {
    id: "tableStats",
    summary: "Count rows and bytes, in all and by bucket",
    need: ["read"],
    query: {
      cold: z.stringbool().optional().describe("True also counts the rows of a log that only its lake has."),
      ...freshQuery,
    },
    reply: statsShape,
  }, async (call) => {
    const table = call.wholeTable;
    if (call.query.fresh) await catchUp(call);
    const stats = await (call.query.cold ? table.statsWithCold() : table.stats());
    const write = await partitionWriterOf(call);
    const buckets = stats.buckets.map((bucket) => ({ ...bucket, partition: write(bucket.partition) }));
    return json({ ...stats, buckets });
  });

  api.route("get", `${TABLE_PATH}/partitions`, {
    id: "listPartitions",
    summary: "List the partitions",
    need: ["read"],
    query: freshQuery,
    reply: partitionsShape,
  }, async (call) => {
    const table = call.wholeTable;
    if (call.query.fresh) await catchUp(call);
    return partitionsReply(call, await table.partitions());
  });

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
    return partitionsReply(call, await call.wholeTable.dropPartitions(where));
  });

  const rescale = z.strictObject({ buckets: z.int(), where: untouchedObject.optional() });
  api.route("post", `${TABLE_PATH}/rescale`, {
    id: "rescale",
    summary: "Change the bucket count under live writes",
    need: "admin",
    body: rescale,
    reply: partitionsShape,
  }, async (call) => partitionsReply(call, await call.wholeTable.rescale(await call.json(rescale))));

  const budgetMs = wholeNumber.optional().describe("Starts no new work after this long. Default: runs until done.");
  const upkeep = { need: "admin", query: { budgetMs }, reply: doneShape } as const;
  api.route("post", `${TABLE_PATH}/maintain`, {
    id: "maintainTable",
    summary: "Bring a table's upkeep up to date",
    ...upkeep,
  }, async ({ wholeTable, query }) => json(await wholeTable.maintain({ budgetMs: query.budgetMs })));

  api.route("post", "/v1/maintain", {
    id: "maintain",
    summary: "Maintain every table, and sweep dropped ones",
    ...upkeep,
  }, async ({ reach, query }) => json(await reach.whole.maintain({ budgetMs: query.budgetMs })));
}
