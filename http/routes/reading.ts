// The query parameters that say how a body of rows is read.
import type { SourceOptions } from "../../storage/formats/source_types.ts";
import { z } from "../../storage/schema/zod.ts";
import type { CallWith } from "../api.ts";
import { nameList, renameParameter, wholeNumber } from "./params.ts";

const headerParameter = z.union([z.enum(["true", "false"]).transform((text) => text === "true"), nameList.unwrap()], {
  error: "give false, a,b or a JSON array of names",
});

export const sourceQuery = {
  rename: renameParameter.describe("A JSON object that maps the source's column names to the table's."),
  ignoreUnknown: z.stringbool().optional().describe("Leaves out columns that the table lacks."),
  decimal: z.enum(["comma", "point"]).optional().describe("CSV: the decimal mark."),
  dateOrder: z.enum(["dmy", "mdy"]).optional().describe("CSV: the order of dates such as 03/04/2024."),
  separator: z.string().optional().describe("CSV: the character between cells."),
  encoding: z.string().optional().describe("Text formats: an encoding label."),
  nulls: nameList.describe("CSV: unquoted cells that are null, as NA,NULL or a JSON array."),
  header: headerParameter.optional()
    .describe("CSV: the columns of a file that has no header, as a,b or a JSON array. false takes the table's."),
  skipLines: wholeNumber.optional().describe("CSV: the header is the line after this many."),
  quote: z.stringbool().optional().describe("CSV: false reads quotes as text."),
  escape: z.literal("\\").optional().describe("CSV: a backslash escapes, as in Postgres's text format."),
  rowsAt: z.string().optional().describe("JSON: the member that holds the rows, as a path with dots."),
  epoch: z.enum(["seconds", "ms", "us", "ns"]).optional().describe("The unit of numbers in timestamp columns."),
  sheet: z.string().optional().describe("xlsx: the name of the sheet to read. Default: the first."),
};

export type RowsCall = CallWith<typeof sourceQuery>;

const OPTION_NAMES = Object.keys(sourceQuery) as (keyof typeof sourceQuery)[];

/** UTF-8 is left to detection, since many senders claim it for whatever they send. */
const CSV_CHARSET = /^text\/.*;\s*charset="?(?!utf-?8)([\w-]+)/i;

/** Only the options that were given. */
export function sourceOptions({ query, request }: RowsCall): SourceOptions {
  const given = OPTION_NAMES.filter((name) => query[name] !== undefined);
  const options: SourceOptions = Object.fromEntries(given.map((name) => [name, query[name]]));
  const charset = CSV_CHARSET.exec(request.headers.get("content-type") ?? "")?.[1];
  return charset === undefined ? options : { encoding: charset, ...options };
}
