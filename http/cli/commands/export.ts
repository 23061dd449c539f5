// `export`: a table's rows, to a file, a pipe or the screen.
import type { EmbeddedDatabase } from "../../../actors/api/database.ts";
import type { Database, ScanOptions, Table } from "../../../actors/api/types.ts";
import { UsageError } from "../../flags.ts";
import { MEDIA_TYPES } from "../../wire/media_types.ts";
import { type Arguments, type Command, quoted } from "../command.ts";
import { whereOf } from "../conditions.ts";
import { checkDistinct, writeStream } from "../files.ts";
import { aligned, counted, shortText, size } from "../layout.ts";
import { openTarget, targetOf } from "../target.ts";
import { defused, oneLine, print, remark, report } from "../terminal.ts";

const FORMATS = ["csv", "ndjson", "json", "arrow", "table"] as const;
type OutputFormat = typeof FORMATS[number];
type Output = AsyncIterable<Uint8Array>;

const FORMAT_OF_EXTENSION = new Map<string, OutputFormat>([
  ["csv", "csv"],
  ["ndjson", "ndjson"],
  ["jsonl", "ndjson"],
  ["json", "json"],
  ["arrow", "arrow"],
  ["arrows", "arrow"],
]);
const SCREEN_ROWS = 100;

export const exportRows: Command = {
  name: "export",
  operands: ["<table>", "[file]"],
  summary: "Write a table's rows as CSV, NDJSON, JSON or Arrow",
  about: "The file's extension picks the format. With no file, a terminal gets a table of the first rows and a pipe\n" +
    "gets CSV, or NDJSON with --json.",
  flags: {
    "format": { value: "FORMAT", help: "csv, ndjson, json, arrow (an IPC stream) or table" },
    "columns": { value: "A,B", help: "only these columns" },
    "where": { value: "TEST", help: "only rows that pass, such as origin=SFO, 'delay>=60' or JSON; repeatable" },
    "limit": { value: "N", help: `at most this many rows (default all, or ${SCREEN_ROWS} for a table)` },
    "keep-formulas": { help: "CSV: do not put ' before text that a spreadsheet would run, for an exact round trip" },
  },
  examples: [
    "freshet export flights late.csv --where origin=SFO --where 'delay>=60'",
    "freshet export users --json | jq .name",
  ],
  async run(args, signal) {
    const [name, file = "-"] = args.operands;
    const format = formatOf(args, file);
    const target = targetOf(args);
    if ("kv" in target) await checkDistinct(file, target.kv);
    await using db = await openTarget(args);
    const types = new Map(Object.entries((await db.table(name).describe()).definition.columns));
    const where = whereOf(args, (column) => types.get(column) ?? "");
    const scan = { columns: args.list("columns"), where, limit: args.count("limit"), signal };
    if (format === "table") return await printTable(db.table(name), scan, types);

    let chunks = await encoded(args, db, format === "json" ? "ndjson" : format, scan);
    if (format === "json") chunks = asArray(chunks);
    if (file === "-" && Deno.stdout.isTerminal()) {
      chunks = mapText(chunks, (text) => defused(text.replaceAll("\r\n", "\n")));
    }
    const bytes = await writeStream(file, chunks);
    if (file !== "-") await report(args, { file, format, bytes }, `Wrote ${size(bytes)} to ${file}.`);
  },
};

function formatOf(args: Arguments, file: string): OutputFormat {
  const asked = args.choice("format", FORMATS);
  if (file === "-") {
    if (asked === "arrow" && Deno.stdout.isTerminal()) {
      throw new UsageError("Arrow is binary. Name a file, or pipe it.");
    }
    return asked ?? (args.has("json") ? "ndjson" : Deno.stdout.isTerminal() ? "table" : "csv");
  }
  const format = asked ?? FORMAT_OF_EXTENSION.get(file.split(".").at(-1)!.toLowerCase());
  if (format !== undefined && format !== "table") return format;
  throw new UsageError(`Cannot tell what to write to ${quoted(file)}. Add --format with csv, ndjson, json or arrow.`);
}

async function printTable(table: Table, scan: ScanOptions, types: ReadonlyMap<string, string>): Promise<void> {
  const names = scan.columns ?? [...types.keys()];
  const shown = scan.limit ?? SCREEN_ROWS;
  const rows = await Array.fromAsync(table.scan({ ...scan, limit: scan.limit ?? shown + 1 }));
  const lines = rows.slice(0, shown).map((row) => names.map((name) => shortText(row[name])));
  const numeric = names.map((name) => /^(int|float|decimal)/.test(types.get(name) ?? ""));
  await print(aligned([names.map(oneLine), ...lines], numeric));
  if (rows.length > shown) {
    remark(`These are the first ${counted(shown, "row")}. For more, add --limit or name a file.`);
  }
}

/** Bytes go straight from the engine's encoders, here or on the server, so no value passes through another form. */
async function encoded(
  args: Arguments,
  db: Database,
  format: "csv" | "ndjson" | "arrow",
  scan: ScanOptions,
): Promise<Output> {
  const [name] = args.operands;
  const target = targetOf(args);
  const escapeFormulas = !args.has("keep-formulas");
  if ("url" in target) {
    const { Transport } = await import("../../client/transport.ts");
    const { signal, ...request } = scan;
    return new Transport(target.url, { token: target.token }).stream({
      method: "POST",
      path: `/v1/tables/${encodeURIComponent(name)}/scan`,
      query: { escapeFormulas },
      headers: { accept: MEDIA_TYPES[format] },
      body: JSON.stringify(request),
      repeat: "always",
      extraMs: Infinity,
      signal,
    });
  }
  const { encodeBatches } = await import("../../../storage/formats/write.ts");
  const { columns, batches } = await (db as EmbeddedDatabase).table(name).openScan(scan);
  return encodeBatches(format, columns, batches, { escapeFormulas });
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
