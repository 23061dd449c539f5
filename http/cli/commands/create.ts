// `create`, and the options that shape a new table, which `import` shares.
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { type Flags, UsageError } from "../../flags.ts";
import { type Arguments, type Command, countOf } from "../command.ts";
import { columnsOf, indexesOf, readObject, withFlagged } from "../definitions.ts";
import { openTarget } from "../target.ts";
import { report } from "../terminal.ts";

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
  summary: "Create a table",
  about: "Types are boolean, int32, int64, float32, float64, decimal(p,s), string, bytes, date, timestamp and json.\n" +
    "A ? after one allows nulls. Creating the same table again succeeds.",
  flags: {
    ...SHAPE_FLAGS,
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
  ],
  async run(args) {
    const [name, ...columns] = args.operands;
    const place = args.text("definition");
    if (!place && columns.length === 0) throw new UsageError("create needs columns, as in id:int64, or --definition.");
    const { parseDefinition } = await import("../../../storage/schema/definition.ts");
    const written = place ? await readObject(place, "--definition", `{"columns": {"id": "int64"}}`) : {};
    const definition = parseDefinition({
      ...withFlagged(written, shapeOf(args)),
      ...columns.length > 0 ? { columns: columnsOf(columns) } : {},
      name,
    });
    // Before a missing database file is made.
    (await import("../dry_run.ts")).checkedMetadata(definition);
    await using db = await openTarget(args, { fills: true });
    const created = !(await db.listTables()).includes(name);
    const description = await (await db.createTable(definition)).describe();
    await report(args, { created, ...description }, created ? `Created ${name}.` : `${name} is there already.`);
  },
};
