// Turns what is typed at a shell into keys, filters and orders. What does not fit is left for the table to refuse.
import type { WhereOf } from "../../actors/api/row_types.ts";
import type { ScanOptions, Table } from "../../actors/api/types.ts";
import { parseJson } from "../../storage/formats/json/parse.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { UsageError } from "../flags.ts";
import { type Arguments, quoted } from "./command.ts";
import { jsonText } from "./terminal.ts";

const OPERATORS = new Map([
  ["=", "eq"],
  ["==", "eq"],
  ["!=", "ne"],
  ["<>", "ne"],
  ["<", "lt"],
  ["<=", "lte"],
  [">", "gt"],
  [">=", "gte"],
  ["^=", "prefix"],
]);

/** A name, an operator and a value. */
const SHORT_TEST = /^(.+?)\s*(\^=|==|!=|<>|<=|>=|=|<|>)\s*(.*)$/s;

function isJson(test: string): boolean {
  return test.trimStart().startsWith("{");
}

/** Whether a `--where` ends at its operator. */
export function lacksValue(test: string): boolean {
  return !isJson(test) && SHORT_TEST.exec(test)?.[3] === "";
}

/** `type` is as a definition spells it, or "number". Wide numbers stay text, which the table reads exactly. */
export function typedValue(text: string, type: string): unknown {
  if (type.startsWith("boolean") && /^(true|false)$/i.test(text)) return text.toLowerCase() === "true";
  // A "number" may be an int64, whose digits a double would round.
  if (type === "number" && /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text))) return text;
  const isNumber = /^(int32|float|number)/.test(type) && text.trim() !== "" && Number.isFinite(Number(text));
  return isNumber ? Number(text) : text;
}

/** ANDs every `--where`: each is JSON, or a name, an operator and a value, as in `delay>=60`. */
export function whereOf(args: Arguments, typeOf: (name: string) => string): Record<string, unknown> | undefined {
  if (!args.has("where")) return undefined;
  const where = new Map<string, object>();
  const add = (name: string, tests: object): void => {
    if (Object.keys(tests).some((operator) => Object.hasOwn(where.get(name) ?? {}, operator))) {
      throw new UsageError(
        `--where tests ${quoted(name)} twice in the same way. For a choice, use {"in": [...]} in JSON.`,
      );
    }
    where.set(name, { ...where.get(name), ...tests });
  };
  for (const text of args.all("where")) {
    if (isJson(text)) {
      // A number too long for a double goes on as its digits.
      for (const [name, test] of Object.entries<object | null>(JSON.parse(jsonText(parseJson(text))))) {
        add(name, test !== null && Object.getPrototypeOf(test) === Object.prototype ? test : { eq: test });
      }
      continue;
    }
    const [, name, sign, value] = SHORT_TEST.exec(text) ?? [];
    if (name === undefined) {
      throw new UsageError(`Cannot read --where ${quoted(text)}. Write it like origin=SFO or 'delay>=60', or as JSON.`);
    }
    add(name, { [OPERATORS.get(sign)!]: typedValue(value, typeOf(name)) });
  }
  return Object.fromEntries(where);
}

/** `--order-by a,b:desc`. A column whose own name ends in `:desc` is given as `name:desc:asc`. */
export function orderOf(args: Arguments): ScanOptions["orderBy"] {
  return args.list("order-by")?.map((item) => {
    // A JSON array may hold pairs already.
    const match = typeof item === "string" ? /^(.+)[: ](asc|desc)$/is.exec(item) : null;
    return match === null ? item : [match[1], match[2].toLowerCase() as "asc" | "desc"];
  });
}

/** As `whereOf`, over partition fields. One has no declared type, so its values show how to read the text. */
export async function partitionWhereOf(args: Arguments, table: Table): Promise<Record<string, unknown> | undefined> {
  const known = args.has("where") ? await table.partitions() : [];
  return whereOf(args, (field) => {
    const kinds = known.map(({ values }) => typeof values[field]);
    return kinds.includes("boolean") ? "boolean" : kinds.includes("number") ? "number" : "string";
  });
}

/** As `whereOf`, by the types of the table's columns. */
export async function rowWhereOf(args: Arguments, table: Table): Promise<WhereOf<TableDefinition> | undefined> {
  if (!args.has("where")) return undefined;
  const { columns } = (await table.describe()).definition;
  return whereOf(args, (name) => Object.hasOwn(columns, name) ? columns[name] : "string") as WhereOf<TableDefinition>;
}
