// `get`: one row, by its key.
import { FreshetError, invalid } from "../../../storage/errors.ts";
import { UsageError } from "../../flags.ts";
import type { Command } from "../command.ts";
import { typedValue } from "../conditions.ts";
import { aligned, cellText, fieldsText } from "../layout.ts";
import { openTarget } from "../target.ts";
import { oneLine, report } from "../terminal.ts";

export const get: Command = {
  name: "get",
  operands: ["<table>", "<key>", "[key...]"],
  summary: "Print the row that has a key",
  about: "Give a value for each key column, in order. If there is no such row it exits with 1.",
  flags: {},
  examples: ["freshet get users 42", "freshet get usage acme 2024-02-29 --json"],
  async run(args) {
    const [name, ...values] = args.operands;
    await using db = await openTarget(args);
    const { columns, primaryKey = [] } = (await db.table(name).describe()).definition;
    if (primaryKey.length === 0) {
      throw invalid(`Cannot get a row of ${name}: it is a log table, with no key. Use freshet export --where.`);
    }
    if (values.length !== primaryKey.length) {
      throw new UsageError(`The key of ${name} is (${primaryKey.join(", ")}). Give one value for each.`);
    }
    const key = Object.fromEntries(primaryKey.map((column, at) => [column, typedValue(values[at], columns[column])]));
    const row = await db.table(name).get(key);
    if (row === null) throw new FreshetError("not_found", `${name} has no row with ${fieldsText(key)}.`);
    const lines = Object.entries(row).map(([column, value]) => [oneLine(column), cellText(value)]);
    await report(args, row, aligned(lines));
  },
};
