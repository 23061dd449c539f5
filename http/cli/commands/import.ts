// `import`: a file into a table, which is made from the file if it is new.
import type { Database, ImportOptions, ImportProgress, ImportResult } from "../../../actors/api/types.ts";
import { conflict, FreshetError, hasCode, invalid } from "../../../storage/errors.ts";
import type { Rejection } from "../../../storage/formats/source_types.ts";
import type { ResolvedDefinition, TableDefinition } from "../../../storage/schema/definition_types.ts";
import { UsageError } from "../../flags.ts";
import { type Arguments, type Command, quoted, withFlags } from "../command.ts";
import { openImportFile, RejectsFile } from "../import_file.ts";
import { count, counted, duration } from "../layout.ts";
import { Progress } from "../progress.ts";
import { READING_FLAGS, readingOptions } from "../reading_flags.ts";
import { isAbsent, openTarget, targetOf } from "../target.ts";
import { jsonText, oneLine, redraw, remark, report } from "../terminal.ts";
import { SHAPE_FLAGS, shapeOf } from "./create.ts";
import { columnLines } from "./describe.ts";

const REJECTS_SHOWN_MAX = 5;

export const importRows: Command = {
  name: "import",
  operands: ["<table>", "<file>"],
  summary: "Feed a CSV, JSON, NDJSON, Arrow or Parquet file into a table",
  about: "The file may be gzipped, or - for standard input. A new table takes its columns from the file.\n" +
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
    "freshet import flights flights.parquet --partition-by 'month(date)' --iceberg",
  ],
  async run(args, signal) {
    const [name, fileName] = args.operands;
    const options = {
      ...readingOptions(args),
      op: args.choice("op", ["append", "upsert", "insert", "patch", "delete"]),
      signal,
    };
    const dry = args.has("dry-run");
    if (args.has("again") && args.has("idempotency-key")) {
      throw new UsageError("Give --again or --idempotency-key, not both.");
    }
    const file = await openImportFile(fileName, signal);
    const key = args.text("idempotency-key") ??
      (args.has("again") ? `again-${crypto.randomUUID()}` : `${options.op ?? "file"}-${file.hash}`);

    // A database that is not there yet is made only once there is a sound table to put in it.
    await using found = await isAbsent(targetOf(args)) ? null : await openTarget(args, { fills: !dry });
    const existing = found && await definitionIn(found, name);
    if (existing?.view) {
      throw invalid(`Cannot import into ${name}: it is a view. Import into its source, ${existing.view.from}.`);
    }
    if (existing) checkUnchanged(args, existing);
    const definition = existing ?? await inferDefinition(args, file.path, options);
    using rejects = args.has("rejects") ? await RejectsFile.open(args.text("rejects")!, file.path, key) : null;
    if (dry) return await rehearse(args, definition, !existing, file.path, { ...options, onReject: rejects?.add });

    await using made = found ? null : await openTarget(args, { fills: true });
    const db = (found ?? made)!;
    if (!existing) {
      await db.createTable(definition);
      if (!args.has("json")) {
        remark([`Created ${name}:`, ...columnLines(definition).map((line) => `  ${line}`)].join("\n"));
      }
    }
    const start = performance.now();
    const result = await store(args, db, file.path, { ...options, idempotencyKey: key, onReject: rejects?.add });
    const text = summary(args, result, performance.now() - start);
    await report(args, { ...result, created: !existing, idempotencyKey: key }, text);
    if (definition.lake && "kv" in targetOf(args) && !args.has("json")) {
      remark("Its Iceberg copy catches up at freshet maintain, or while a server runs.");
    }
  },
};

async function definitionIn(db: Database, name: string): Promise<ResolvedDefinition | null> {
  try {
    return (await db.table(name).describe()).definition;
  } catch (error) {
    if (hasCode(error, "not_found")) return null;
    throw error;
  }
}

/** The same command line must work again, to resume, but a key or a type that would have no effect is refused. */
function checkUnchanged(args: Arguments, { name, columns, primaryKey = [] }: TableDefinition): void {
  const key = args.list("key");
  const mend = "Leave the option out, or name a new table.";
  if (key && jsonText(key) !== jsonText(primaryKey)) {
    const has = primaryKey.length ? `the key (${primaryKey.join(", ")})` : "none";
    throw invalid(`Cannot set --key: ${name} exists, with ${has}. ${mend}`);
  }
  const bare = (type: unknown): string => String(type).replace(/[\s?]/g, "");
  for (const [column, type] of Object.entries(args.pairs("type") ?? {})) {
    if (bare(columns[column]) !== bare(type)) {
      throw invalid(`Cannot make ${quoted(column)} ${type}: ${name} exists. ${mend}`);
    }
  }
}

async function inferDefinition(args: Arguments, path: string, options: ImportOptions): Promise<TableDefinition> {
  const shape = shapeOf(args);
  const { inferColumns } = await import("../../../storage/formats/infer.ts");
  const { checkedMetadata, checkedOp } = await import("../dry_run.ts");
  const onReject = args.has("rejects") || args.has("dry-run") ? () => {} : undefined;
  const status = Deno.stderr.isTerminal() ? redraw : () => {};
  status("Reading the file for its columns…");
  const columns = new Map(Object.entries(await inferColumns(path, { ...options, onReject }).finally(() => status(""))));
  for (const [column, type] of Object.entries(args.pairs("type") ?? {})) {
    if (!columns.has(column)) {
      const names = [...columns.keys()].map(quoted).join(", ");
      throw invalid(`Cannot set the type of ${quoted(column)}: the file has ${names}.`);
    }
    columns.set(column, type);
  }
  for (const column of shape.primaryKey ?? []) {
    if (columns.has(column)) columns.set(column, columns.get(column)!.replace(/\?$/, ""));
  }
  const definition = { name: args.operands[0], columns: Object.fromEntries(columns), ...shape };
  checkedOp(checkedMetadata(definition), options.op);
  return definition;
}

async function rehearse(
  args: Arguments,
  definition: TableDefinition,
  isNew: boolean,
  path: string,
  options: ImportOptions,
): Promise<void> {
  const { dryRun } = await import("../dry_run.ts");
  const errors: string[] = [];
  const onReject = (rejection: Rejection): void | Promise<void> => {
    if (errors.length < REJECTS_SHOWN_MAX) errors.push(rejection.error.message);
    return options.onReject?.(rejection);
  };
  const progress = new Progress(args.has("progress"));
  const { rows, rejected } = await dryRun(definition, path, { ...options, onReject, onProgress: progress.update })
    .finally(() => progress.end());
  const rejecting = rejected ? ` and reject ${count(rejected)}` : "";
  await report(args, { dryRun: true, created: isNew, definition, rows, rejected, errors }, [
    ...isNew ? [`Would create ${definition.name}:`, ...columnLines(definition).map((line) => `  ${line}`)] : [],
    `Would import ${counted(rows - rejected, "row")}${rejecting}. Nothing was stored.`,
    ...errors.map((message) => `  ${oneLine(withFlags(message))}`),
  ]);
  if (rejected > 0 && !args.has("rejects")) {
    const them = rejected === 1 ? "it" : "them";
    throw invalid(`The import would stop at its first bad row. Mend ${them}, or add --rejects FILE.`);
  }
}

/** A failure says how to go on. */
async function store(args: Arguments, db: Database, path: string, options: ImportOptions): Promise<ImportResult> {
  const progress = new Progress(args.has("progress"));
  let stored = 0;
  const onProgress = (now: ImportProgress): void => {
    stored = now.rows - now.rejected;
    progress.update(now);
  };
  try {
    return await db.table(args.operands[0]).import(path, { ...options, onProgress }).finally(() => progress.end());
  } catch (error) {
    const keyFlag = `--idempotency-key ${options.idempotencyKey}`;
    const resume = `Run it again${args.has("again") ? `, with ${keyFlag} in place of --again,` : ""} to go on.`;
    if (options.signal?.aborted) remark(`Stopped after ${counted(stored, "row")}. ${resume}`);
    if (!(error instanceof FreshetError)) throw error;
    if (error.details.reason === "key_reused") {
      const mend = "Give the file and the options of that run to go on, or --again to store all of it afresh.";
      throw conflict("key_reused", `Cannot go on: an earlier run of this import read other rows. ${mend}`);
    }
    const inRow = error.details.row !== undefined && !args.has("rejects") && (stored > 0 || error.details.row > 0);
    const advice = [
      stored > 0 && `${counted(stored, "row")} are stored, and will not be stored twice.`,
      inRow && "To go on past bad rows, add --rejects FILE.",
      stored > 0 && inRow && `To go on with a mended file, add ${keyFlag}.`,
      stored > 0 && (!inRow || args.has("again")) && resume,
    ];
    const details = { ...error.details, stored, idempotencyKey: options.idempotencyKey };
    throw new FreshetError(error.code, [error.message, ...advice].filter(Boolean).join("\n"), details);
  }
}

function summary(args: Arguments, { rows, changed, rejected, duplicate }: ImportResult, ms: number): string {
  const [name, file] = args.operands;
  const input = file === "-" ? "This input" : file;
  if (duplicate) return `${input} was imported into ${name} already. To apply it once more, add --again.`;
  const left = rejected > 0 ? ` Rejected ${count(rejected)}: see ${args.text("rejects")}.` : "";
  const done = args.text("op") === "delete"
    ? `Deleted ${counted(changed, "row")} from`
    : `Imported ${counted(rows - rejected, "row")} into`;
  return `${done} ${name} in ${duration(ms)}.${left}`;
}
