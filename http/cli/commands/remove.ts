// `delete` and `erase`: the rows of a table that match a condition.
import type { WhereOf } from "../../../actors/api/row_types.ts";
import type { Database, Table } from "../../../actors/api/types.ts";
import { FreshetError, hasCode, invalid } from "../../../storage/errors.ts";
import type { ResolvedDefinition, TableDefinition } from "../../../storage/schema/definition_types.ts";
import { type Flags, UsageError } from "../../flags.ts";
import { type Arguments, type Command, quoted } from "../command.ts";
import { lacksValue, whereOf } from "../conditions.ts";
import { count, counted, rowLines } from "../layout.ts";
import { openTarget, targetOf } from "../target.ts";
import { report } from "../terminal.ts";
import { liveTokens } from "./token.ts";

const ROWS_SHOWN_MAX = 5;

const REMOVAL_FLAGS: Flags = {
  "where": { value: "TEST", help: "the rows that match, such as status=void or 'at<2024-02-01'; repeatable" },
  "dry-run": { help: "say how many rows match and show a few, and change nothing" },
};

/** The rows that a command line means. */
interface Removal {
  readonly table: Table;
  readonly definition: ResolvedDefinition;
  readonly where: WhereOf<TableDefinition>;
}

export const deleteRows: Command = {
  name: "delete",
  operands: ["<table>"],
  summary: "Delete the rows of a primary-key table that match a condition",
  about: "Each row is tested as it is deleted. If the command is stopped, some are left: run it again.\n" +
    "The changelog keeps deleted rows for the table's retention. For personal data, use freshet erase.",
  flags: REMOVAL_FLAGS,
  examples: [
    "freshet delete orders --where status=void --dry-run",
    "freshet delete orders --where status=void --where 'placed<2024-01-01'",
  ],
  async run(args, signal) {
    checkCondition(args, "delete");
    await using db = await openTarget(args);
    const removal = await removalOf(args, db);
    const { table, definition, where } = removal;
    const isIgnored = definition.deletes === "ignore";
    const ignores = `${table.name} ignores deletes, so no row is deleted.`;
    if (args.has("dry-run")) {
      await checkDeletable(removal, signal);
      return await reportMatches(args, removal, isIgnored ? ignores : "Nothing was deleted.", signal);
    }
    const { changed } = await table.deleteWhere(where, { signal });
    await report(args, { changed }, isIgnored ? ignores : `Deleted ${counted(changed, "row")} of ${table.name}.`);
  },
};

export const erase: Command = {
  name: "erase",
  operands: ["<table>"],
  summary: "Remove the rows that match for good, with their history: for personal data",
  about:
    "It works on logs too, and cannot be undone, so it needs --yes. Reads lose the rows at once. Upkeep removes\n" +
    "every trace of them, and of deleted rows that matched, after the grace period (an hour by default).",
  flags: { ...REMOVAL_FLAGS, "yes": { help: "go ahead" } },
  examples: [
    "freshet erase users --where email=ada@example.com --dry-run",
    "freshet erase users --where email=ada@example.com --yes",
  ],
  async run(args, signal) {
    checkCondition(args, "erase");
    if (!args.has("yes") && !args.has("dry-run")) {
      throw new UsageError("An erasure cannot be undone. To see what it takes, add --dry-run. To go ahead, add --yes.");
    }
    await using db = await openTarget(args);
    const removal = await removalOf(args, db);
    const { table, where } = removal;
    if (args.has("dry-run")) {
      await checkErasable(args, removal);
      const ending =
        "Nothing was erased. An erasure also takes old versions and deleted or expired rows, not counted here.";
      return await reportMatches(args, removal, ending, signal);
    }
    const { rows } = await table.erase(where, { signal });
    const { name } = table;
    const who = "url" in targetOf(args) ? "the server's upkeep" : `a running server or freshet maintain ${name}`;
    await report(args, { rows }, [
      `Erased ${counted(rows, "row")} of ${name}.`,
      `After the grace period (an hour by default), ${who} removes`,
      `every trace from KV and the lake. Until then, freshet describe ${name} says that it is erasing.`,
      "It cannot reach older backups or tables restored from them, rollups, dead-letter tables, followers' own copies,",
      "partitions' values, or free pages of a KV file. Other instances empty their caches when they next use the table.",
    ]);
  },
};

/** It needs no table, so that a slip is refused before anything is opened. */
function checkCondition(args: Arguments, command: string): void {
  if (Object.keys(whereOf(args, () => "string") ?? {}).length === 0) {
    const mend = "To remove a whole table, use freshet drop.";
    throw new UsageError(`${command} needs a condition, as in --where status=void. ${mend}`);
  }
  // A shell variable that is not set leaves `name^=` or `name!=`, which match nearly every row.
  const unfinished = args.all("where").find(lacksValue);
  if (unfinished !== undefined) {
    throw new UsageError(`--where ${quoted(unfinished)} has no value. For empty text, use JSON, as in '{"note": ""}'.`);
  }
}

async function removalOf(args: Arguments, db: Database): Promise<Removal> {
  const table = db.table(args.operands[0]);
  const { definition } = await table.describe();
  const types = new Map(Object.entries(definition.columns));
  return { table, definition, where: whereOf(args, (column) => types.get(column) ?? "") as Removal["where"] };
}

/** A delete by a condition that no row can meet passes through every check of the table and of the token. */
async function checkDeletable({ table, definition }: Removal, signal: AbortSignal): Promise<void> {
  const column = definition.primaryKey?.[0] ?? Object.keys(definition.columns)[0];
  await table.deleteWhere({ [column]: { in: [] } }, { signal });
}

/** Refuses what `erase` would. That cannot be tried in the same way, since even an erasure of no rows is recorded. */
async function checkErasable(args: Arguments, { definition: { name, view } }: Removal): Promise<void> {
  // Only the admin may list tokens.
  await liveTokens(args).catch((error) => {
    if (!hasCode(error, "forbidden")) throw error;
    throw new FreshetError("forbidden", `Cannot erase rows of ${name}: that needs the admin's token.`);
  });
  if (view) throw invalid(`Cannot erase rows of ${name}: it is a view. Erase them from its source, ${view.from}.`);
}

async function reportMatches(args: Arguments, removal: Removal, ending: string, signal: AbortSignal): Promise<void> {
  const { table, definition, where } = removal;
  const sample = await Array.fromAsync(table.scan({ where, limit: ROWS_SHOWN_MAX, signal }));
  const [total] = await table.aggregate({ where, select: { rows: "count()" }, signal });
  const matches = Number(total.rows);
  const types = new Map(Object.entries(definition.columns));
  await report(args, { dryRun: true, matches, sample }, [
    `${counted(matches, "row")} of ${table.name} ${matches === 1 ? "matches" : "match"}.`,
    ...sample.length > 0 ? ["", ...rowLines(sample, [...types.keys()], types)] : [],
    ...matches > sample.length ? [`and ${count(matches - sample.length)} more`] : [],
    "",
    ending,
  ]);
}
