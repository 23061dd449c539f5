// `import`: files into a table, which is made from them if it is new.
import type { Database, ImportOptions } from "../../../actors/api/types.ts";
import { hasCode, invalid } from "../../../storage/errors.ts";
import { Remarks } from "../../../storage/formats/remarks.ts";
import type { ReaderOptions, Remark } from "../../../storage/formats/source_types.ts";
import type { ResolvedDefinition, TableDefinition } from "../../../storage/schema/definition_types.ts";
import { type Arguments, type Command, withFlags } from "../command.ts";
import { type Inputs, openInputs } from "../import/inputs.ts";
import { checkUnchanged, inferDefinition } from "../import/new_table.ts";
import { READING_FLAGS, readingOptions } from "../import/reading_flags.ts";
import { RejectsFile } from "../import/rejects.ts";
import { ImportRun, type Stored } from "../import/run.ts";
import { count, counted, duration } from "../layout.ts";
import { isAbsent, openTarget, targetOf } from "../target.ts";
import { oneLine, remark, report } from "../terminal.ts";
import { SHAPE_FLAGS } from "./create.ts";
import { columnLines } from "./describe.ts";

type Options = ImportOptions & ReaderOptions & { signal: AbortSignal };

const REJECTS_SHOWN_MAX = 5;

export const importRows: Command = {
  name: "import",
  operands: ["<table>", "<file>", "[more...]"],
  summary: "Feed CSV, JSON, NDJSON, Arrow, Parquet or xlsx files into a table",
  about: "A file may be packed with gzip, zstd or zip. It may also be a folder, or - for standard input.\n" +
    "A new table takes its columns from the files, and from folders such as region=eu.\n" +
    "An import that was stopped goes on when it is run again, and a file that is in the table is not stored twice.",
  flags: {
    "dry-run": { help: "read and check the whole file, show a new table's columns, and store nothing" },
    "rejects": { value: "FILE", help: "add rows that cannot be stored to this file, as JSON lines, and go on" },
    "op": { value: "OP", help: "append, upsert, insert, patch or delete (default append or upsert)" },
    "again": { help: "store the file even if it was imported before" },
    "idempotency-key": { value: "KEY", help: "what names this import when it resumes (default a hash of the file)" },
    "progress": { help: "print progress even when standard error is not a terminal" },
    ...READING_FLAGS,
    "type": { value: "COLUMN=TYPE", help: "a new table's column, in place of the type inferred; repeatable" },
    ...SHAPE_FLAGS,
  },
  examples: [
    "freshet import orders orders.csv --dry-run",
    "freshet import orders orders.csv --key id --type 'price=decimal(10,2)' --rejects bad.ndjson",
    "freshet import readings 2024/*.csv --null NA",
    "freshet import flights flights/ --partition-by 'month(date)' --iceberg",
  ],
  async run(args, signal) {
    const remarks = new Remarks();
    const op = args.choice("op", ["append", "upsert", "insert", "patch", "delete"]);
    const options = { ...readingOptions(args), op, signal, onRemark: remarks.add };
    // They are printed after a failure too, which one of them may explain.
    let isCreated = false;
    try {
      isCreated = await runImport(args, options, remarks);
    } finally {
      if (!args.has("json")) printRemarks(args, remarks.field.remarks ?? [], isCreated);
    }
  },
};

/** Returns whether it made the table. */
async function runImport(args: Arguments, options: Options, remarks: Remarks): Promise<boolean> {
  const [name] = args.operands;
  const isDry = args.has("dry-run");
  const inputs = await openInputs(args, options, options.signal);

  // A database that is not there yet is made only once there is a sound table to put in it.
  await using found = await isAbsent(targetOf(args)) ? null : await openTarget(args, { fills: !isDry });
  const existing = found && await definitionIn(found, name);
  if (existing?.view) {
    throw invalid(`Cannot import into ${name}: it is a view. Import into its source, ${existing.view.from}.`);
  }
  if (existing) checkUnchanged(args, existing);
  const definition = existing ?? await inferDefinition(args, inputs.source, options);
  using rejects = args.has("rejects") ? await RejectsFile.open(args.text("rejects")!, inputs.files) : null;
  const run = new ImportRun(args, inputs, options, rejects);
  if (isDry) {
    await dryRun(args, run, definition, !existing, remarks);
    return false;
  }
  if (!existing || inputs.areSeveral || inputs.isArchive) await run.checkAhead(definition);

  await using made = found ? null : await openTarget(args, { fills: true });
  const db = (found ?? made)!;
  if (!existing) {
    await db.createTable(definition);
    if (!args.has("json")) remark([`Created ${name}:`, ...indentedColumns(definition)].join("\n"));
  }
  const start = performance.now();
  const stored = await run.store(db.table(name), !existing);
  const { skippedFiles, ...counts } = stored;
  const files = inputs.areSeveral ? { files: inputs.files.length, skippedFiles } : {};
  const result = { ...counts, ...files, created: !existing, idempotencyKey: inputs.runKey, ...remarks.field };
  await report(args, result, summary(args, inputs, stored, performance.now() - start));
  if (definition.lake && "kv" in targetOf(args) && !args.has("json")) {
    remark("Its Iceberg copy catches up at freshet maintain, or while a server runs.");
  }
  return !existing;
}

async function definitionIn(db: Database, name: string): Promise<ResolvedDefinition | null> {
  try {
    return (await db.table(name).describe()).definition;
  } catch (error) {
    if (hasCode(error, "not_found")) return null;
    throw error;
  }
}

function indentedColumns(definition: TableDefinition): string[] {
  return columnLines(definition).map((line) => `  ${line}`);
}

function printRemarks(args: Arguments, remarks: readonly Remark[], isCreated: boolean): void {
  for (const { file, message } of remarks) {
    remark(`Note${file === undefined ? "" : ` on ${oneLine(file)}`}: ${oneLine(withFlags(message))}`);
  }
  // The table keeps its types and its rows, so another import alone would not mend it.
  if (isCreated && remarks.length > 0) {
    remark(`To import it with other options, first run freshet drop ${args.operands[0]} --yes.`);
  }
}

async function dryRun(
  args: Arguments,
  run: ImportRun,
  definition: TableDefinition,
  isNew: boolean,
  remarks: Remarks,
): Promise<void> {
  const errors: string[] = [];
  const { rows, rejected } = await run.rehearse(definition, ({ error }) => {
    if (errors.length < REJECTS_SHOWN_MAX) errors.push(error.message);
  });
  const rejecting = rejected ? ` and reject ${count(rejected)}` : "";
  await report(args, { dryRun: true, created: isNew, definition, rows, rejected, errors, ...remarks.field }, [
    ...isNew ? [`Would create ${definition.name}:`, ...indentedColumns(definition)] : [],
    `Would import ${counted(rows - rejected, "row")}${rejecting}. Nothing was stored.`,
    ...errors.map((message) => `  ${oneLine(withFlags(message))}`),
  ]);
  if (rejected > 0 && !args.has("rejects")) {
    const them = rejected === 1 ? "it" : "them";
    throw invalid(`The import would stop at its first bad row. Mend ${them}, or add --rejects FILE.`);
  }
}

function summary(args: Arguments, { areSeveral, files }: Inputs, stored: Stored, ms: number): string {
  const [name, operand] = args.operands;
  const { rows, changed, rejected, duplicate, skippedFiles } = stored;
  if (duplicate) {
    const input = areSeveral ? "Each file" : operand === "-" ? "This input" : operand;
    return `${input} was imported into ${name} already. To apply it once more, add --again.`;
  }
  const ofFiles = areSeveral ? ` of ${counted(files.length - skippedFiles, "file")}` : "";
  const done = args.text("op") === "delete"
    ? `Deleted ${counted(changed, "row")}${ofFiles} from`
    : `Imported ${counted(rows - rejected, "row")}${ofFiles} into`;
  return [
    `${done} ${name} in ${duration(ms)}.`,
    skippedFiles > 0 && `Skipped ${counted(skippedFiles, "file")} that it had already.`,
    rejected > 0 && `Rejected ${count(rejected)}: see ${args.text("rejects")}.`,
  ].filter(Boolean).join(" ");
}
