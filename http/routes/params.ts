// Parameters that several routes share.
import type { PartitionName } from "../../actors/api/types.ts";
import { invalid } from "../../storage/errors.ts";
import type { SourceOptions } from "../../storage/formats/source_types.ts";
import { type Column, typeName } from "../../storage/schema/types.ts";
import { z } from "../../storage/schema/zod.ts";
import type { RouteCall } from "../api.ts";
import { decodeUtf8 } from "../wire/lines.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { rowShape } from "./shapes.ts";

export const TABLE_PATH = "/v1/tables/{table}";

export const wholeNumber = z.string().regex(/^\d{1,16}$/, "give a whole number").transform(Number);
export const writeOp = z.enum(["append", "upsert", "insert", "patch", "delete"]).optional()
  .describe("Default: append on a log table, and upsert on a primary-key table.");
export const int64Form = z.enum(["string", "number"]).optional().describe("string writes every int64 as a string.");

function jsonText<T>(schema: z.ZodType<T>, text: string, issues: z.core.$RefinementCtx, mend: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    issues.addIssue(mend);
    return z.NEVER;
  }
}

export const columnList = z.string().transform((text, issues) =>
  text.startsWith("[")
    ? jsonText(z.array(z.string()), text, issues, "give a,b or a JSON array of names")
    : text.split(",")
).optional().describe("Column names, as a,b or a JSON array.");

/** In OpenAPI. Code generators take an object that does not say what else it may hold for an empty one. */
export const OPEN_OBJECT = { type: "object", additionalProperties: {} } as const;

/** An object that is passed on as it is. zod's own copy would drop a `__proto__` member without a word. */
export const untouchedObject = z.unknown()
  .refine((value) => typeof value === "object" && value !== null && !Array.isArray(value), "give an object")
  .meta(OPEN_OBJECT) as z.ZodType<Record<string, unknown>>;

const renames = untouchedObject.refine((names) => Object.values(names).every((name) => typeof name === "string"));

/** How to read a body of rows. */
export const sourceQuery = {
  rename: z.string().transform((text, issues) =>
    jsonText(renames, text, issues, 'give JSON such as {"old": "new"}') as Record<string, string>
  ).optional().describe("A JSON object that maps the source's column names to the table's."),
  ignoreUnknown: z.stringbool().optional().describe("Leaves out columns that the table lacks."),
  decimal: z.enum(["comma", "point"]).optional().describe("CSV: the decimal mark."),
  dateOrder: z.enum(["dmy", "mdy"]).optional().describe("CSV: the order of dates such as 03/04/2024."),
  separator: z.string().optional().describe("CSV: the character between cells."),
  encoding: z.string().optional().describe("Text formats: an encoding label."),
};

/** UTF-8 is left to detection, since many senders claim it for whatever they send. */
const CSV_CHARSET = /^text\/.*;\s*charset="?(?!utf-?8)([\w-]+)/i;

export function sourceOptions({ query, request }: RouteCall<z.output<z.ZodObject<typeof sourceQuery>>>): SourceOptions {
  const { rename, ignoreUnknown, decimal, dateOrder, separator } = query;
  const encoding = query.encoding ?? CSV_CHARSET.exec(request.headers.get("content-type") ?? "")?.[1];
  return { rename, ignoreUnknown, decimal, dateOrder, separator, encoding };
}

export const ROWS_BODY = {
  [MEDIA_TYPES.json]: z.union([z.array(rowShape), rowShape]),
  [MEDIA_TYPES.ndjson]: null,
  [MEDIA_TYPES.csv]: null,
  [MEDIA_TYPES.arrow]: null,
  "application/vnd.apache.arrow.file": null,
  [MEDIA_TYPES.parquet]: null,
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

export function idempotencyKeyOf(call: RouteCall<{ idempotencyKey?: string }>): string | undefined {
  const key = call.header("idempotency-key");
  if (key === undefined) return call.query.idempotencyKey;
  if (call.query.idempotencyKey === undefined) return asUtf8(key);
  throw invalid("Cannot use two idempotency keys. Send the header or the parameter, not both.");
}

/** Of `offers`, the first being the default, the media type that the Accept header likes best. */
export function accepted<T extends string>(call: RouteCall, offers: readonly T[]): T | undefined {
  const header = call.header("accept");
  if (!header) return offers[0];
  let best: T | undefined;
  let bestWeight = 0;
  for (const range of header.toLowerCase().split(",")) {
    const type = range.split(";")[0].trim();
    const family = type === "*/*" ? "" : type.endsWith("/*") ? type.slice(0, -1) : undefined;
    const offer = offers.find((offer) => family === undefined ? offer === type : offer.startsWith(family));
    // At the same quality, a type that is named beats a wildcard.
    const weight = Number(/;\s*q=([\d.]+)/.exec(range)?.[1] ?? 1) * (family === undefined ? 1 : 0.9999);
    if (offer !== undefined && weight > bestWeight) [best, bestWeight] = [offer, weight];
  }
  return best;
}

/** The types that the client needs to turn JSON values back into TypeScript's, as a JSON object. */
export function columnTypes(columns: readonly Pick<Column, "name" | "type">[]): string {
  return JSON.stringify(Object.fromEntries(columns.map(({ name, type }) => [name, typeName(type)])));
}

/** The opening of a JSON reply that holds rows. */
export function replyOpening(call: RouteCall, columns: readonly Pick<Column, "name" | "type">[]): string {
  return call.query.typed ? `{"columns":${columnTypes(columns)},` : "{";
}

/** Applies `?int64=string` to partitions' values. RouteCall it after they were read, so that their specs are known. */
export async function partitionWriter(call: RouteCall): Promise<<P extends PartitionName>(partition: P) => P> {
  if (call.query.int64 !== "string") return (partition) => partition;
  const { metadata } = await call.services.db.engine.router.table(call.table.name).actor.state();
  return (partition) => {
    const values = { ...partition.values };
    for (const { name, type } of metadata.specEverById(partition.specId)?.fields ?? []) {
      if (type.kind === "int64" && typeof values[name] === "number") values[name] = String(values[name]);
    }
    return { ...partition, values };
  };
}
