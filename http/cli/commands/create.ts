// `create`, and the options that shape a new table, which `import` shares.
import type { Database, Table } from "../../../actors/api/types.ts";
import type { ResolvedDefinition, TableDefinition, ViewDefinition } from "../../../storage/schema/definition_types.ts";
import { type Flags, UsageError } from "../../flags.ts";
import { type Arguments, type Command, countOf } from "../command.ts";
import { columnsOf, indexesOf, readObject, withFlagged } from "../definitions.ts";
import { evolutionOf } from "../evolution.ts";
import { finishIndexes, unfinishedText } from "../index_build.ts";
import { openTarget } from "../target.ts";
import { remark, report } from "../terminal.ts";
import { flaggedTtl, needsTtl, TTL_FLAGS } from "../ttl.ts";
import { VIEW_FLAGS, viewQueryOf } from "../views.ts";

/** What `--definition` holds. Nothing has checked it. */
type WrittenDefinition = { lake?: unknown; view?: Partial<ViewDefinition> | null };

export const SHAPE_FLAGS: Flags = {
  "key": { value: "A,B", help: "a new table's primary key; without one it is a log" },
  "partition-by": { value: "A,B", help: "its partitions: columns, or transforms such as 'day(at)'" },
  "buckets": { value: "N", help: "its buckets in each partition, or postpone (default 1)" },
  "index": { value: "NAME=A,B", help: "an index of it, over those columns; repeatable" },
  "retention": { value: "TIME", help: "how long its log is kept, such as 12h, 7d or forever" },
  ...TTL_FLAGS,
  "iceberg": { help: "keep an Iceberg copy of it in the lake" },
};

/** The fields of a definition that the command line sets. */
export function shapeOf(args: Arguments): Partial<TableDefinition> {
  const buckets = args.text("buckets");
  const ttl = flaggedTtl(args);
  if (!ttl && args.has("archive")) throw needsTtl("archive");
  const shape: Partial<TableDefinition> = {
    primaryKey: args.list("key"),
    partitionBy: args.list("partition-by"),
    buckets: buckets === undefined || buckets === "postpone" ? buckets : countOf(buckets, "--buckets"),
    indexes: indexesOf(args, "index"),
    retention: args.text("retention"),
    ttl: ttl && args.has("archive") ? { ...ttl, archive: true } : ttl,
    lake: args.has("iceberg") || undefined,
  };
  return Object.fromEntries(Object.entries(shape).filter(([, value]) => value !== undefined));
}

export const create: Command = {
  name: "create",
  operands: ["<table>", "[column:type...]"],
  summary: "Create a table or a view",
  about: "Types are boolean, int32, int64, float32, float64, decimal(p,s), string, bytes, date, timestamp and json.\n" +
    "A ? after one allows nulls. Creating the same table again succeeds.\n" +
    "With --view-of, the command ends once the view has all that its source had.",
  flags: {
    ...SHAPE_FLAGS,
    ...VIEW_FLAGS,
    evolve: { help: "if it is there, add the nullable columns and indexes that it lacks, and widen its types" },
    definition: {
      value: "FILE",
      help: "a definition as JSON: a file, - or the text; the rest of the line wins over it",
    },
  },
  examples: [
    "freshet create users id:int64 name:string 'email:string?' --key id",
    "freshet create orders id:int64 customer:string at:timestamp --key id --index byCustomer=customer,at",
    "freshet create events at:timestamp what:json --partition-by 'day(at)' --retention 30d",
    "freshet create logins token:string seen:timestamp --key token --ttl seen=30m",
    "freshet create users id:int64 name:string 'email:string?' 'city:string?' --key id --evolve",
    "freshet create usage --definition usage.json",
    "freshet create revenue --view-of orders --group-by region --select 'orders=count(),total=sum(amount)'",
  ],
  async run(args, signal) {
    const place = args.text("definition");
    const written: WrittenDefinition = place
      ? await readObject(place, "--definition", `{"columns": {"id": "int64"}}`)
      : {};
    if (args.has("view-of") || written.view !== undefined) await createView(args, written, signal);
    else await createTable(args, written, signal);
  },
};

async function createTable(args: Arguments, written: WrittenDefinition, signal: AbortSignal): Promise<void> {
  const [name, ...columns] = args.operands;
  const stray = Object.keys(VIEW_FLAGS).find((flag) => args.has(flag) && !(flag === "no-wait" && args.has("evolve")));
  if (stray) throw new UsageError(`--${stray} is for a view. Name its source with --view-of.`);
  if (!args.has("definition") && columns.length === 0) {
    throw new UsageError("create needs columns, as in id:int64, or --definition, or --view-of.");
  }
  const { parseDefinition } = await import("../../../storage/schema/definition.ts");
  const definition = parseDefinition({
    ...withFlagged(written, shapeOf(args)),
    ...columns.length > 0 ? { columns: columnsOf(columns) } : {},
    name,
  });
  // Before a missing database file is made.
  (await import("../import/dry_run.ts")).checkedMetadata(definition);
  await using db = await openTarget(args, { fills: true });
  const before = await existingDefinition(db, name);
  await db.createTable(definition, { evolve: args.has("evolve") });
  await reportOn(args, db.table(name), before, signal);
}

async function createView(args: Arguments, written: WrittenDefinition, signal: AbortSignal): Promise<void> {
  const [name, ...columns] = args.operands;
  if (columns.length > 0 || args.has("key") || args.has("partition-by")) {
    throw new UsageError("A view takes no columns, --key or --partition-by. Give it --group-by and --select.");
  }
  if (args.has("ttl")) throw new UsageError("A view takes no --ttl. It follows that of its source.");
  const source = args.text("view-of") ?? written.view?.from;
  if (source === undefined) throw new UsageError('A view needs a source. Give --view-of, or "from" in its "view".');
  await using db = await openTarget(args);
  const query = { ...written.view, ...await viewQueryOf(args, db, source) };
  const definition: object = { ...withFlagged(written, shapeOf(args)), name, view: query };
  const before = await existingDefinition(db, name);
  const view = await db.createTable(definition as TableDefinition, { evolve: args.has("evolve") });
  if (!args.has("no-wait")) {
    if (Deno.stderr.isTerminal()) remark(`Building ${name}. Ctrl-C leaves the rest to a server or freshet maintain.`);
    // The fresh read that costs least: it reads no rows.
    await view.explain({ fresh: true, signal });
  }
  await reportOn(args, view, before, signal);
}

async function existingDefinition(db: Database, name: string): Promise<ResolvedDefinition | undefined> {
  return (await db.listTables()).includes(name) ? (await db.table(name).describe()).definition : undefined;
}

/** It first waits for any indexes that `--evolve` has added. */
async function reportOn(
  args: Arguments,
  table: Table,
  before: ResolvedDefinition | undefined,
  signal: AbortSignal,
): Promise<void> {
  const { name } = table;
  let description = await table.describe();
  const changes = before && args.has("evolve") ? evolutionOf(before, description.definition) : [];
  if (changes.length === 0) {
    return await report(
      args,
      { created: !before, ...description },
      before ? `${name} is there already.` : `Created ${name}.`,
    );
  }
  if (!args.has("no-wait")) description = await finishIndexes(table, description, signal);
  await report(args, { created: false, evolved: true, ...description }, `Evolved ${name}: ${changes.join(", ")}.`);
  if (description.building?.length) remark(unfinishedText(name, description.building));
}
