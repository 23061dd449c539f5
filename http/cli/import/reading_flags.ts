// The flags that say how a file is read.
import type { SourceOptions } from "../../../storage/formats/source_types.ts";
import { type Flags, UsageError } from "../../flags.ts";
import type { Arguments } from "../command.ts";

export const READING_FLAGS: Flags = {
  "format": { value: "FORMAT", help: "csv, json, ndjson, arrow, parquet or xlsx (default detected)" },
  "rename": { value: "OLD=NEW", help: "read the file's column OLD, or a nested a.b, as NEW; repeatable" },
  "ignore-unknown": { help: "leave out columns that the table lacks" },
  "null": { value: "TEXT", help: "an unquoted cell that is null, such as NA; repeatable" },
  "header": { value: "A,B", help: "the file has no header, and these are its columns" },
  "no-header": { help: "the file has no header, and has the table's columns in their order" },
  "skip-lines": { value: "N", help: "the header is the line after these" },
  "separator": { value: "CHAR", help: "what stands between CSV cells (default detected)" },
  "no-quote": { help: "quotes are text" },
  "escape": { value: "'\\'", help: "a backslash escapes, as in Postgres's text format" },
  "encoding": { value: "LABEL", help: "the text's encoding, such as shift_jis (default detected)" },
  "decimal": { value: "MARK", help: "comma or point, for numbers such as 1,234" },
  "date-order": { value: "ORDER", help: "dmy or mdy, for dates such as 03/04/2024" },
  "epoch": { value: "UNIT", help: "seconds, ms, us or ns, for numbers in timestamp columns" },
  "rows-at": { value: "PATH", help: "the member of a JSON object that holds the rows, such as data.items" },
  "sheet": { value: "NAME", help: "a workbook's sheet (default the first)" },
};

export function readingOptions(args: Arguments): SourceOptions {
  if (args.has("header") && args.has("no-header")) throw new UsageError("Give --header or --no-header, not both.");
  return {
    format: args.choice("format", ["csv", "json", "ndjson", "arrow", "parquet", "xlsx"]),
    rename: args.pairs("rename"),
    ignoreUnknown: args.has("ignore-unknown"),
    nulls: args.has("null") ? args.all("null") : undefined,
    header: args.has("no-header") ? false : args.list("header"),
    skipLines: args.text("skip-lines") === "0" ? 0 : args.count("skip-lines"),
    separator: args.text("separator")?.replace(/^(\\t|tab)$/, "\t"),
    quote: args.has("no-quote") ? false : undefined,
    escape: args.choice("escape", ["\\"]),
    encoding: args.text("encoding"),
    decimal: args.choice("decimal", ["comma", "point"]),
    dateOrder: args.choice("date-order", ["dmy", "mdy"]),
    epoch: args.choice("epoch", ["seconds", "ms", "us", "ns"]),
    rowsAt: args.text("rows-at"),
    sheet: args.text("sheet"),
  };
}
