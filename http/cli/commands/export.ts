// `export`: a table's rows, to a file, a pipe or the screen.
import type { EmbeddedDatabase } from "../../../actors/api/database.ts";
import type { Database, ScanOptions, Table } from "../../../actors/api/types.ts";
import type { Encoding } from "../../../storage/formats/write.ts";
import { ENCODING_TYPES } from "../../wire/media_types.ts";
import type { Arguments, Command } from "../command.ts";
import { orderOf, whereOf } from "../conditions.ts";
import { checkDistinct } from "../files.ts";
import { rowLines } from "../layout.ts";
import {
  FORMAT_FLAG,
  formatOf,
  KEEP_FORMULAS_FLAG,
  type Output,
  remarkOnMoreRows,
  SCREEN_ROWS,
  writeOutput,
} from "../output.ts";
import { openTarget, targetOf } from "../target.ts";
import { print } from "../terminal.ts";
import { FRESH_FLAG, remarkIfBehind } from "../views.ts";

export const exportRows: Command = {
  name: "export",
  operands: ["<table>", "[file]"],
  summary: "Write a table's rows as CSV, NDJSON, JSON, Parquet or Arrow",
  about: "The file's extension picks the format. With no file, a terminal gets a table of the first rows and a pipe\n" +
    "gets CSV, or NDJSON with --json.",
  flags: {
    "format": FORMAT_FLAG,
    "columns": { value: "A,B", help: "only these columns" },
    "where": {
      value: "TEST",
      help: "only rows that pass: origin=SFO, 'delay>=60', name^=Ad (a prefix) or JSON; repeatable",
    },
    "order-by": { value: "A,B:desc", help: "in this order; one that no key or index gives needs a --limit" },
    "reverse": { help: "in the opposite order" },
    "limit": { value: "N", help: `at most this many rows (default all, or ${SCREEN_ROWS} for a table)` },
    "fresh": FRESH_FLAG,
    "keep-formulas": KEEP_FORMULAS_FLAG,
  },
  examples: [
    "freshet export flights late.csv --where origin=SFO --where 'delay>=60'",
    "freshet export orders --where customer=ada --order-by at:desc --limit 20",
    "freshet export flights flights.parquet",
    "freshet export users --json | jq .name",
  ],
  async run(args, signal) {
    const [name, file = "-"] = args.operands;
    const format = formatOf(args, file);
    const target = targetOf(args);
    if ("kv" in target) await checkDistinct(file, target.kv);
    await using db = await openTarget(args);
    const description = await db.table(name).describe();
    remarkIfBehind(args, description);
    const types = new Map(Object.entries(description.definition.columns));
    const where = whereOf(args, (column) => types.get(column) ?? "");
    const scan = {
      columns: args.list("columns"),
      where,
      orderBy: orderOf(args),
      reverse: args.has("reverse") || undefined,
      limit: args.count("limit"),
      fresh: args.has("fresh") || undefined,
      signal,
    };
    if (format === "table") return await printTable(db.table(name), scan, types);

    const chunks = await encoded(args, db, format === "json" ? "ndjson" : format, scan);
    await writeOutput(args, file, format, chunks);
  },
};

async function printTable(table: Table, scan: ScanOptions, types: ReadonlyMap<string, string>): Promise<void> {
  const names = scan.columns ?? [...types.keys()];
  const shown = scan.limit ?? SCREEN_ROWS;
  const limited = { ...scan, limit: scan.limit ?? shown + 1 };
  const rows = await Array.fromAsync(table.scan(limited));
  await print(rowLines(rows.slice(0, shown), names, types));
  if (rows.length <= shown) return;
  // An order that no key or index gives needs a limit, in a file too.
  const needsLimit = scan.orderBy !== undefined && (await table.explain(limited)).sorts;
  remarkOnMoreRows(needsLimit ? "add --limit, or sort with freshet sql" : undefined);
}

/** Bytes go straight from the engine's encoders, here or on the server, so no value passes through another form. */
async function encoded(
  args: Arguments,
  db: Database,
  format: Encoding,
  scan: ScanOptions,
): Promise<Output> {
  const [name] = args.operands;
  const target = targetOf(args);
  const escapeFormulas = !args.has("keep-formulas");
  if ("url" in target) {
    const { Transport } = await import("../../client/transport.ts");
    const { signal, ...request } = scan;
    // A server that cannot send an Arrow file sends the stream, which has the same rows.
    const accept = format === "feather"
      ? `${ENCODING_TYPES.feather}, ${ENCODING_TYPES.arrow};q=0.5`
      : ENCODING_TYPES[format];
    return new Transport(target.url, { token: target.token }).stream({
      method: "POST",
      path: `/v1/tables/${encodeURIComponent(name)}/scan`,
      query: { escapeFormulas },
      headers: { accept },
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
