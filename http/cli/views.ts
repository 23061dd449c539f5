// Views at a shell: the flags that make one, and `--fresh`.
import type { Database, Description } from "../../actors/api/types.ts";
import type { ViewDefinition } from "../../storage/schema/definition_types.ts";
import { type Flags, UsageError } from "../flags.ts";
import { type Arguments, quoted, splitAt } from "./command.ts";
import { whereOf } from "./conditions.ts";
import { isBehind } from "./layout.ts";
import { targetOf } from "./target.ts";
import { remark } from "./terminal.ts";

export const VIEW_FLAGS: Flags = {
  "view-of": { value: "TABLE", help: "make it a view: an aggregate of that table, kept up to date" },
  "group-by": { value: "A,B", help: "a view's groups: columns, or named functions such as 'day=day(at)'" },
  "select": { value: "NAME=F,...", help: "its other columns, such as 'n=count(),total=sum(amount)'; repeatable" },
  "where": { value: "TEST", help: "only source rows that pass, such as status!=refunded; repeatable" },
  "time-zone": { value: "ZONE", help: "where its days begin, such as Europe/Zurich (default UTC)" },
  "no-wait": { help: "leave a view, or the indexes of --evolve, for a server or freshet maintain to build" },
};

export const FRESH_FLAG: Flags[string] = { help: "first bring a view or a rollup level with its source" };

/** Each item of the flag is `name=expression`. In `--group-by`, a column alone keeps its name. */
function expressionsOf(args: Arguments, flag: "group-by" | "select"): Record<string, string> | undefined {
  const items = args.list(flag);
  if (items === undefined) return undefined;
  const expressions = new Map<string, string>();
  for (const item of items.map(String)) {
    const [name, expression = flag === "group-by" ? name : ""] = splitAt(item, item.indexOf("="));
    if (!name || !expression) {
      const example = flag === "group-by" ? "day=day(at)" : "total=sum(amount)";
      throw new UsageError(`--${flag} needs a name and a function, as in '${example}', not ${quoted(item)}.`);
    }
    if (expressions.has(name)) throw new UsageError(`--${flag} names ${quoted(name)} twice. Name it once.`);
    expressions.set(name, expression);
  }
  return Object.fromEntries(expressions);
}

/** The parts of a view's query that the command line sets. The types of the source's columns say how to read `--where`. */
export async function viewQueryOf(args: Arguments, db: Database, source: string): Promise<Partial<ViewDefinition>> {
  const groupBy = expressionsOf(args, "group-by");
  const select = expressionsOf(args, "select");
  const types = new Map(Object.entries((await db.table(source).describe()).definition.columns));
  const where = whereOf(args, (column) => types.get(column) ?? "");
  const query = { from: source, where, groupBy, select, timeZone: args.text("time-zone") };
  return Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined));
}

/** A server keeps its views level. On a file there may be nothing that does, so the rows could be any age. */
export function remarkIfBehind(args: Arguments, { definition, view }: Description): void {
  if (view === undefined || !isBehind(view.lag) || args.has("fresh") || "url" in targetOf(args)) return;
  remark(`${definition.name} is behind its source. Add --fresh to bring it level first.`);
}
