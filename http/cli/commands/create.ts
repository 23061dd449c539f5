// `create`, and the options that shape a new table, which `import` shares.
import type { Table } from "../../../actors/api/types.ts";
import type { TableDefinition, ViewDefinition } from "../../../storage/schema/definition_types.ts";
import { type Flags, UsageError } from "../../flags.ts";
import { type Arguments, type Command, countOf } from "../command.ts";
import { columnsOf, indexesOf, readObject, withFlagged } from "../definitions.ts";
import { openTarget } from "../target.ts";
import { remark, report } from "../terminal.ts";
import { VIEW_FLAGS, viewQueryOf } from "../views.ts";

/** What `--definition` holds. Nothing has checked it. */
type WrittenDefinition = { lake?: unknown; view?: Partial<ViewDefinition> | null };

export const SHAPE_FLAGS: Flags = {
  "key": { value: "A,B", help: "a new table's primary key; without one it is a log" },
  "partition-by": { value: "A,B", help: "its partitions: columns, or transforms such as 'day(at)'" },
  "buckets": { value: "N", help: "its buckets in each partition, or postpone (default 1)" },
  "index": { value: "NAME=A,B", help: "an index of it, over those columns; repeatable" },
  "retention": { value: "TIME", help: "how long its log is kept, such as 12h, 7d or forever" },
  "iceberg": { help: "keep an Iceberg copy of it in the lake" },
};

/** The fields of a definition that the command line sets. */
export function shapeOf(args: Arguments): Partial<TableDefinition> {
  const buckets = args.text("buckets");
  const shape: Partial<TableDefinition> = {
    primaryKey: args.list("key"),
    partitionBy: args.list("partition-by"),
    buckets: buckets === undefined || buckets === "postpone" ? buckets : countOf(buckets, "--buckets"),
    indexes: indexesOf(args, "index"),
    retention: args.text("retention"),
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
    definition: {
      value: "FILE",
      help: "a definition as JSON: a file, - or the text; the rest of the line wins over it",
    },
  },
  examples: [
    "freshet create users id:int64 name:string 'email:string?' --key id",
    "freshet create orders id:int64 customer:string at:timestamp --key id --index byCustomer=customer,at",
    "freshet create events at:timestamp what:json --partition-by 'day(at)' --retention 30d",
    "freshet create usage --definition usage.json",
    "freshet create revenue --view-of orders --group-by region --select 'orders=count(),total=sum(amount)'",
  ],
  async run(args, signal) {
    const place = args.text("definition");
    const written: WrittenDefinition = place
      ? await readObject(place, "--definition", `{"columns": {"id": "int64"}}`)
      : {};
    if (args.has("view-of") || written.view !== undefined) await createView(args, written, signal);
    else await createTable(args, written);
  },
};

async function createTable(args: Arguments, written: WrittenDefinition): Promise<void> {
  const [name, ...columns] = args.operands;
  const stray = Object.keys(VIEW_FLAGS).find((flag) => args.has(flag));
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
  (await import("../dry_run.ts")).checkedMetadata(definition);
  await using db = await openTarget(args, { fills: true });
  const created = !(await db.listTables()).includes(name);
  await reportOn(args, await db.createTable(definition), created);
}

async function createView(args: Arguments, written: WrittenDefinition, signal: AbortSignal): Promise<void> {
  const [name, ...columns] = args.operands;
  if (columns.length > 0 || args.has("key") || args.has("partition-by")) {
    throw new UsageError("A view takes no columns, --key or --partition-by. Give it --group-by and --select.");
  }
  const source = args.text("view-of") ?? written.view?.from;
  if (source === undefined) throw new UsageError('A view needs a source. Give --view-of, or "from" in its "view".');
  await using db = await openTarget(args);
  const query = { ...written.view, ...await viewQueryOf(args, db, source) };
  const definition: object = { ...withFlagged(written, shapeOf(args)), name, view: query };
  const created = !(await db.listTables()).includes(name);
  const view = await db.createTable(definition as TableDefinition);
  if (!args.has("no-wait")) {
    if (Deno.stderr.isTerminal()) remark(`Building ${name}. Ctrl-C leaves the rest to a server or freshet maintain.`);
    // The fresh read that costs least: it reads no rows.
    await view.explain({ fresh: true, signal });
  }
  await reportOn(args, view, created);
}

async function reportOn(args: Arguments, table: Pick<Table, "name" | "describe">, created: boolean): Promise<void> {
  const text = created ? `Created ${table.name}.` : `${table.name} is there already.`;
  await report(args, { created, ...await table.describe() }, text);
}
