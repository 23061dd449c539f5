// `alter`: a change to a table's columns, indexes or settings.
import type { Table } from "../../../actors/api/types.ts";
import type { Alteration } from "../../../storage/schema/definition_types.ts";
import { UsageError } from "../../flags.ts";
import type { Arguments, Command } from "../command.ts";
import { columnsOf, indexesOf, readObject, withFlagged } from "../definitions.ts";
import { finishIndexes, unfinishedText } from "../index_build.ts";
import { openTarget } from "../target.ts";
import { remark, report } from "../terminal.ts";
import { flaggedTtl, needsTtl, TTL_FLAGS } from "../ttl.ts";

export const alter: Command = {
  name: "alter",
  operands: ["<table>"],
  summary: "Change a table's columns, indexes or settings, under live writes",
  about: "All of the changes are made, or none: first drops, then renames, then additions, which use the new names.\n" +
    "It waits until new indexes are in use. Ctrl-C is safe, and freshet maintain goes on from there.",
  flags: {
    "add-column": { value: "NAME:TYPE?", help: "a new column, which must allow nulls; repeatable" },
    "function": { value: "COLUMN=NAME", help: "how an aggregate table combines a new column, such as sum; repeatable" },
    "rename-column": { value: "OLD=NEW", help: "a column's new name; repeatable" },
    "widen": {
      value: "NAME:TYPE",
      help: "a column's wider type, such as n:int64, or with ? to allow nulls; repeatable",
    },
    "drop-column": { value: "A,B", help: "columns to drop, with their values; it needs --yes" },
    "add-index": { value: "NAME=A,B", help: "a new index over those columns; repeatable" },
    "drop-index": { value: "A,B", help: "indexes to drop" },
    "partition-by": { value: "A,B", help: "a log's partitions for new rows, such as 'day(at)', or [] for none" },
    "update-before": { value: "ACTION", help: "with a row kind column, what a -U row does: delete or ignore" },
    "retention": { value: "TIME", help: "how long its log is kept, such as 12h, 7d or forever" },
    ...TTL_FLAGS,
    "no-archive": { help: "expired rows leave those too" },
    "no-ttl": { help: "rows no longer expire" },
    "iceberg": { help: "keep an Iceberg copy of it in the lake" },
    "freshness": { value: "TIME", help: "the same, at most this far behind (default 1m)" },
    "no-iceberg": { help: "stop keeping that copy" },
    "alteration": { value: "FILE", help: "the changes as JSON: a file, - or the text; flags win over its fields" },
    "no-wait": { help: "leave new indexes for a server or freshet maintain to finish" },
    "yes": { help: "go ahead with dropping columns" },
  },
  examples: [
    "freshet alter users --add-column 'email:string?' --rename-column name=full_name",
    "freshet alter orders --add-index byCustomer=customer,at",
    "freshet alter events --retention 30d --iceberg",
    "freshet alter logins --ttl seen=30m --widen count:int64",
  ],
  async run(args, signal) {
    const [name] = args.operands;
    const alteration = await alterationOf(args);
    if (alteration.dropColumns?.length && !args.has("yes")) {
      throw new UsageError("Dropping a column cannot be undone. To go ahead, add --yes.");
    }
    await using db = await openTarget(args);
    const table = db.table(name);
    // `lake: true` would put the freshness of an existing copy back to the default.
    const lake = (alteration.lake === true && (await table.describe()).definition.lake) || alteration.lake;
    let description = await table.alter({ ...alteration, lake, ttl: await withArchive(args, alteration, table) });
    const added = Object.keys(alteration.addIndexes ?? {});
    if (added.length > 0 && !args.has("no-wait")) description = await finishIndexes(table, description, signal);
    await report(args, description, `Altered ${name}.`);
    if (description.building?.length) remark(unfinishedText(name, description.building));
  },
};

function lakeOf(args: Arguments): Alteration["lake"] {
  const freshness = args.text("freshness");
  if (!args.has("no-iceberg")) return freshness === undefined ? args.has("iceberg") || undefined : { freshness };
  if (freshness === undefined && !args.has("iceberg")) return false;
  throw new UsageError("--no-iceberg cannot go with --iceberg or --freshness.");
}

function ttlOf(args: Arguments): Alteration["ttl"] {
  if (args.has("archive") && args.has("no-archive")) throw new UsageError("Give --archive or --no-archive, not both.");
  if (!args.has("no-ttl")) return flaggedTtl(args);
  if (!args.has("ttl") && archiveFlag(args) === undefined) return null;
  throw new UsageError("--no-ttl cannot go with --ttl, --archive or --no-archive.");
}

function archiveFlag(args: Arguments): string | undefined {
  return ["archive", "no-archive"].find((flag) => args.has(flag));
}

/** `--ttl` alone keeps the table's `archive`, since losing it would take rows out of the lake and the views. */
async function withArchive(args: Arguments, alteration: Alteration, table: Table): Promise<Alteration["ttl"]> {
  const { ttl, renameColumns = {} } = alteration;
  const flag = archiveFlag(args);
  if (flag === undefined && !args.has("ttl")) return ttl;
  const present = (await table.describe()).definition.ttl;
  const archive = flag === undefined ? present?.archive : flag === "archive";
  if (ttl) return { ...ttl, archive };
  if (ttl === null || !present) throw needsTtl(flag!);
  const { column, after } = present;
  return { column: Object.hasOwn(renameColumns, column) ? renameColumns[column] : column, after, archive };
}

export async function alterationOf(args: Arguments): Promise<Alteration> {
  const flagged: Record<keyof Alteration, unknown> = {
    addColumns: args.has("add-column") ? columnsOf(args.all("add-column")) : undefined,
    functions: args.pairs("function"),
    renameColumns: args.pairs("rename-column"),
    dropColumns: args.list("drop-column"),
    widenColumns: args.has("widen") ? columnsOf(args.all("widen")) : undefined,
    addIndexes: indexesOf(args, "add-index"),
    dropIndexes: args.list("drop-index"),
    partitionBy: args.list("partition-by"),
    updateBefore: args.choice("update-before", ["delete", "ignore"]),
    retention: args.text("retention"),
    ttl: ttlOf(args),
    lake: lakeOf(args),
  };
  const given = Object.entries(flagged).filter(([, value]) => value !== undefined);
  const place = args.text("alteration");
  if (place === undefined && given.length === 0 && archiveFlag(args) === undefined) {
    throw new UsageError("alter needs a change, such as --add-column.");
  }
  const written = place === undefined ? {} : await readObject(place, "--alteration", `{"retention": "7d"}`);
  const { parseAlteration } = await import("../../../storage/schema/definition.ts");
  return parseAlteration(withFlagged(written, Object.fromEntries(given)));
}
