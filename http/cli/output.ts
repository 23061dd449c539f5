// Rows on their way out of a command: which format they take, and how they reach a file, a pipe or the screen.
import type { Encoding } from "../../storage/formats/write.ts";
import { UsageError } from "../flags.ts";
import { type Arguments, quoted } from "./command.ts";
import { writeStream } from "./files.ts";
import { counted, size } from "./layout.ts";
import { defused, remark, report } from "./terminal.ts";

export type OutputFormat = Encoding | "json" | "table";
export type Output = AsyncIterable<Uint8Array>;

const FORMAT_OF_EXTENSION = new Map<string, OutputFormat>([
  ["csv", "csv"],
  ["ndjson", "ndjson"],
  ["jsonl", "ndjson"],
  ["json", "json"],
  ["arrow", "feather"],
  ["feather", "feather"],
  ["arrows", "arrow"],
  ["parquet", "parquet"],
]);

const FILE_FORMATS = ["csv", "ndjson", "json", "parquet", "arrow", "feather"] as const;
const BINARY_NAMES: Partial<Record<OutputFormat, string>> = { arrow: "Arrow", feather: "Arrow", parquet: "Parquet" };

export const FORMAT_FLAG = {
  value: "FORMAT",
  help: "csv, ndjson, json, parquet, arrow (an IPC stream), feather (an IPC file, as .arrow is) or table",
};

/** Whether values keep their types in it, and are not printed. */
export function isBinary(format: OutputFormat): boolean {
  return BINARY_NAMES[format] !== undefined;
}

/** How many rows a table shows with no `--limit`. */
export const SCREEN_ROWS = 100;

export const KEEP_FORMULAS_FLAG = {
  help: "CSV: do not put ' before text that a spreadsheet would run, for an exact round trip",
};

/** Which format the command line means for `file`. */
export function formatOf(args: Arguments, file: string): OutputFormat {
  const asked = args.choice("format", [...FILE_FORMATS, "table"] as const);
  if (file === "-") {
    if (asked !== undefined && isBinary(asked) && Deno.stdout.isTerminal()) {
      throw new UsageError(`${BINARY_NAMES[asked]} is binary. Name a file, or pipe it.`);
    }
    return asked ?? (args.has("json") ? "ndjson" : Deno.stdout.isTerminal() ? "table" : "csv");
  }
  const named = FORMAT_OF_EXTENSION.get(file.split(".").at(-1)!.toLowerCase());
  // Programs open a file of such a name by its footer, which a stream lacks.
  if (asked === "arrow" && named === "feather") return named;
  const format = asked ?? named;
  if (format !== undefined && format !== "table") return format;
  const choices = `${FILE_FORMATS.slice(0, -1).join(", ")} or ${FILE_FORMATS.at(-1)}`;
  throw new UsageError(`Cannot tell what to write to ${quoted(file)}. Add --format with ${choices}.`);
}

/** Writes encoded rows. For the format `json`, `chunks` are NDJSON. */
export async function writeOutput(args: Arguments, file: string, format: OutputFormat, chunks: Output): Promise<void> {
  if (format === "json") chunks = asArray(chunks);
  if (file === "-" && Deno.stdout.isTerminal()) {
    chunks = mapText(chunks, (text) => defused(text.replaceAll("\r\n", "\n")));
  }
  const bytes = await writeStream(file, chunks);
  if (file === "-") return;
  const written = { file, format: format === "feather" ? "arrow" : format, bytes };
  await report(args, written, `Wrote ${size(bytes)} to ${file}.`);
}

export function remarkOnMoreRows(mend = "add --limit or name a file"): void {
  remark(`These are the first ${counted(SCREEN_ROWS, "row")}. For more, ${mend}.`);
}

async function* mapText(chunks: Output, change: (text: string) => string): Output {
  const [decoder, encoder] = [new TextDecoder(), new TextEncoder()];
  for await (const chunk of chunks) yield encoder.encode(change(decoder.decode(chunk, { stream: true })));
}

/** In NDJSON, a line feed only ever ends a row. */
async function* asArray(lines: Output): Output {
  let held = "[\n";
  yield* mapText(lines, (text) => {
    if (text === "") return "";
    const lead = held;
    held = text.endsWith("\n") ? ",\n" : "";
    return lead + (held ? text.slice(0, -1) : text).replaceAll("\n", ",\n");
  });
  yield new TextEncoder().encode(held === "[\n" ? "[]\n" : "\n]\n");
}
