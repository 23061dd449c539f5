// `get`: one row, by its key.
import { FreshetError, invalid } from "../../../storage/errors.ts";
import { UsageError } from "../../flags.ts";
import type { Command } from "../command.ts";
import { typedValue } from "../conditions.ts";
import { aligned, cellText, fieldsText } from "../layout.ts";
import { openTarget } from "../target.ts";
import { oneLine, report } from "../terminal.ts";
import { FRESH_FLAG, remarkIfBehind } from "../views.ts";

/** Only a view's key columns can be nullable. */
function keyValue(text: string, type: string): unknown {
  return text === "null" && type.endsWith("?") ? null : typedValue(text, type);
}

export const get: Command = {
  name: "get",
  operands: ["<table>", "[key...]"],
  summary: "Print the row that has a key",
  about: "Give a value for each key column, in order. If there is no such row it exits with 1.\n" +
    "Of a view, null names the group whose value is null, and one with no groups takes no key.",
  flags: { fresh: FRESH_FLAG },
  examples: ["freshet get users 42", "freshet get usage acme 2024-02-29 --json", "freshet get revenue eu --fresh"],
  async run(args) {
    const [name, ...values] = args.operands;
    await using db = await openTarget(args);
    const description = await db.table(name).describe();
    const { columns, primaryKey } = description.definition;
    if (primaryKey === undefined) {
      throw invalid(`Cannot get a row of ${name}: it is a log table, with no key. Use freshet export --where.`);
    }
    if (primaryKey.length === 0 && values.length > 0) {
      throw new UsageError(`${name} has one row, and no key. Give none.`);
    }
    if (values.length !== primaryKey.length) {
      throw new UsageError(`The key of ${name} is (${primaryKey.join(", ")}). Give one value for each.`);
    }
    const key = Object.fromEntries(primaryKey.map((column, at) => [column, keyValue(values[at], columns[column])]));
    remarkIfBehind(args, description);
    const row = await db.table(name).get(key, { fresh: args.has("fresh") });
    if (row === null) {
      throw new FreshetError(
        "not_found",
        `${name} has no row ${values.length > 0 ? `with ${fieldsText(key)}` : "yet"}.`,
      );
    }
    const lines = Object.entries(row).map(([column, value]) => [oneLine(column), cellText(value)]);
    await report(args, row, aligned(lines));
  },
};
