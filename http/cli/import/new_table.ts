// The table that an import makes from its files and flags.
import type { ImportOptions } from "../../../actors/api/types.ts";
import { invalid } from "../../../storage/errors.ts";
import type { ReaderOptions, Source } from "../../../storage/formats/source_types.ts";
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { type Arguments, quoted } from "../command.ts";
import { shapeOf } from "../commands/create.ts";
import { jsonText, whileSaying } from "../terminal.ts";

/** The same command line must work again, to resume, but a key or a type that would have no effect is refused. */
export function checkUnchanged(args: Arguments, { name, columns, primaryKey = [] }: TableDefinition): void {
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

export async function inferDefinition(
  args: Arguments,
  source: Source,
  options: ImportOptions & ReaderOptions,
): Promise<TableDefinition> {
  const shape = shapeOf(args);
  const types = new Map(Object.entries(args.pairs("type") ?? {}));
  const { inferColumns } = await import("../../../storage/formats/infer.ts");
  const { checkedMetadata, checkedOp } = await import("./dry_run.ts");
  const onReject = args.has("rejects") || args.has("dry-run") ? (): void => {} : undefined;
  const inferring = { ...options, onReject, declared: [...types.keys()] };
  const inferred = await whileSaying("Reading for the columns…", () => inferColumns(source, inferring));
  const columns = new Map(Object.entries(inferred));
  for (const [column, type] of types) {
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
