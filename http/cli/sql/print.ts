// Prints a query's result: as a table, or streamed in one of the formats of `export`.
import { encodeBatches } from "../../../storage/formats/write.ts";
import { Batch } from "../../../storage/schema/batch.ts";
import type { Cell, ColumnType } from "../../../storage/schema/types.ts";
import { jsonWriter } from "../../../storage/schema/values.ts";
import { started } from "../../wire/streams.ts";
import type { Arguments } from "../command.ts";
import { aligned } from "../layout.ts";
import { type OutputFormat, remarkOnMoreRows, SCREEN_ROWS, writeOutput } from "../output.ts";
import { oneLine, print } from "../terminal.ts";
import { distinctKeys } from "./names.ts";
import type { QueryResult } from "./result.ts";

interface PrintOptions {
  readonly file: string;
  readonly format: OutputFormat;
  readonly limit: number | undefined;
}

export async function printResult(args: Arguments, result: QueryResult, options: PrintOptions): Promise<void> {
  const { file, format, limit } = options;
  if (format === "table") return await printTable(result, limit);

  // The first rows are read before the header is written, so that a query that fails at once prints nothing.
  const batches = await started(firstRows(result.batches, limit ?? Infinity));
  try {
    const keys = distinctKeys(result.columns.map(({ name }) => name));
    const keyed = result.columns.map((column, index) => ({ ...column, name: keys[index] }));
    const chunks = format === "csv"
      ? encodeBatches("csv", result.columns, batches, { escapeFormulas: !args.has("keep-formulas") })
      : encodeBatches(format === "json" ? "ndjson" : format, keyed, renamed(batches, keys));
    await writeOutput(args, file, format, chunks);
  } finally {
    await batches.return!();
  }
}

async function* firstRows(batches: AsyncIterable<Batch>, limit: number): AsyncGenerator<Batch> {
  let left = limit;
  for await (const batch of batches) {
    yield batch.slice(0, left);
    left -= batch.length;
    if (left <= 0) return;
  }
}

async function* renamed(batches: AsyncIterable<Batch>, names: readonly string[]): AsyncGenerator<Batch> {
  for await (const { length, vectors } of batches) {
    yield new Batch(length, vectors.map((vector, index) => ({ ...vector, name: names[index] })));
  }
}

/** Unlike `export`, it cuts no value short: the query can do that. */
function cellWriter(type: ColumnType): (cell: Cell) => string {
  const write = type.kind === "json" ? String : jsonWriter(type);
  return (cell) => Object.is(cell, -0) ? "-0" : oneLine(String(write(cell)));
}

async function printTable({ columns, batches }: QueryResult, limit: number | undefined): Promise<void> {
  const writers = columns.map(({ type }) => cellWriter(type));
  const lines: string[][] = [];
  for await (const { length, vectors } of firstRows(batches, limit ?? SCREEN_ROWS + 1)) {
    for (let row = 0; row < length; row++) lines.push(vectors.map(({ cells }, index) => writers[index](cells[row])));
  }
  const shown = lines.slice(0, limit ?? SCREEN_ROWS);
  const numeric = columns.map(({ type }) => /^(int|float|decimal)/.test(type.kind));
  await print(aligned([columns.map(({ name }) => oneLine(name)), ...shown], numeric));
  if (lines.length > shown.length) remarkOnMoreRows();
}
