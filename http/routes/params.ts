// Parameters that several routes share.
import type { PartitionName } from "../../actors/api/types.ts";
import { NAME_HASHES } from "../../storage/schema/declared_columns.ts";
import { type Column, typeName } from "../../storage/schema/types.ts";
import { z } from "../../storage/schema/zod.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { RouteCall } from "../api.ts";

export const TABLE_PATH = "/v1/tables/{table}";

export const wholeNumber = z.string().regex(/^\d{1,16}$/, "give a whole number").transform(Number);
export const int64Form = z.enum(["string", "number"]).optional().describe("string writes every int64 as a string.");

export function jsonParameter<T>(schema: z.ZodType<T>, text: string, issues: z.core.$RefinementCtx, mend: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    issues.addIssue(mend);
    return z.NEVER;
  }
}

export const nameList = z.string().transform((text, issues) =>
  text.startsWith("[")
    ? jsonParameter(z.array(z.string()), text, issues, "give a,b or a JSON array of names")
    : text.split(",")
).optional();

export const columnList = nameList.describe("Column names, as a,b or a JSON array.");

/** A name that the table lacks is passed over, so a stray space would discard a column's values without a word. */
const declaredList = z.string().refine(
  (text) => text.startsWith("[") || text.split(",").every((name) => name !== "" && name === name.trim()),
  "give a,b with no empty name and no space around one, or a JSON array of names",
).pipe(nameList.unwrap()).refine((names) => names.length > 0, "give at least the key's columns").optional();

/** For the routes that upsert. `RouteCall` hands them to its table. */
export const declaredQuery = {
  declared: declaredList
    .describe(
      "The columns of the caller's definition, as a,b or a JSON array. An upsert keeps the stored values of others.",
    ),
  declaredHashes: z.string().regex(NAME_HASHES, "give six characters of base64url for each name").optional()
    .describe("In place of a declared too long for a URL: the Murmur3 of each name, as six characters of base64url."),
};

export const whereParameter = z.string().optional().describe('Conditions as JSON, such as {"delay": {"gte": 60}}.');

/** Typed JSON can spell undefined, which must be refused and not taken for no condition. */
export function whereIn(call: RouteCall<{ where?: string }>): unknown {
  const { where } = call.query;
  return where === undefined ? undefined : call.parse(where) ?? null;
}

export const orderByShape = z.array(
  z.union([z.string(), z.tuple([z.string(), z.enum(["asc", "desc"])])], 'give a name, or [name, "asc" | "desc"]'),
  'give a list, such as [["total", "desc"], "id"]',
).optional().describe('Each a name, or [name, "asc" | "desc"].');

function orderEntry(text: string): string | [string, "asc" | "desc"] {
  const [, name, direction] = /^(.+):(asc|desc)$/s.exec(text) ?? [];
  return name === undefined ? text : [name, direction as "asc" | "desc"];
}

const orderByList = z.string().transform((text, issues) =>
  text.startsWith("[")
    ? jsonParameter(orderByShape, text, issues, 'give total:desc,id or JSON such as [["total", "desc"], "id"]')
    : text.split(",").map(orderEntry)
).optional().describe('The order, as total:desc,id or as JSON such as [["total", "desc"], "id"].');

/** Which rows a scan or a watch gives, and in what order. */
export const rowsQuery = {
  columns: columnList,
  where: whereParameter,
  orderBy: orderByList,
  reverse: z.stringbool().optional().describe("true gives the rows in the opposite order."),
};

/** In OpenAPI. Code generators take an object that does not say what else it may hold for an empty one. */
export const OPEN_OBJECT = { type: "object", additionalProperties: {} } as const;

/** An object that is passed on as it is. zod's own copy would drop a `__proto__` member without a word. */
export const untouchedObject = z.unknown()
  .refine((value) => typeof value === "object" && value !== null && !Array.isArray(value), "give an object")
  .meta(OPEN_OBJECT) as z.ZodType<Record<string, unknown>>;

const renames = untouchedObject.refine((names) => Object.values(names).every((name) => typeof name === "string"));

export const renameParameter = z.string().transform((text, issues) =>
  jsonParameter(renames, text, issues, 'give JSON such as {"old": "new"}') as Record<string, string>
).optional();

/** The types that the client needs to turn JSON values back into TypeScript's, as a JSON object. */
export function columnTypes(columns: readonly Pick<Column, "name" | "type">[]): string {
  return JSON.stringify(Object.fromEntries(columns.map(({ name, type }) => [name, typeName(type)])));
}

/** The opening of a JSON reply that holds rows. */
export function replyOpening(call: RouteCall, columns: readonly Pick<Column, "name" | "type">[]): string {
  return call.query.typed ? `{"columns":${columnTypes(columns)},` : "{";
}

/** Applies `?int64=string` to partitions' values. */
export function partitionWriter(
  call: RouteCall,
  metadata: TableMetadata,
): <P extends PartitionName>(partition: P) => P {
  if (call.query.int64 !== "string") return (partition) => partition;
  return (partition) => {
    const values = { ...partition.values };
    for (const { name, type } of metadata.specEverById(partition.specId)?.fields ?? []) {
      if (type.kind === "int64" && typeof values[name] === "number") values[name] = String(values[name]);
    }
    return { ...partition, values };
  };
}
