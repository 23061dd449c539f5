// Checks the options that say how a source is read. They may come from anywhere, so their types are not trusted.
import { FreshetError, invalid } from "../errors.ts";
import { show } from "../schema/untrusted.ts";
import type { SourceOptions } from "./source_types.ts";

const FORMATS: readonly unknown[] = ["json", "ndjson", "csv", "arrow", "parquet", "xlsx"];

function refuse(option: string, value: unknown, mend: string): never {
  const isShown = typeof value === "string" || typeof value === "number" || typeof value === "boolean";
  const text = isShown ? show(value) : `a value of type ${typeof value}`;
  throw invalid(`Cannot use ${text} as the ${option} option. ${mend}.`);
}

type OptionTest = (value: unknown) => boolean;

const isText = (value: unknown): value is string => typeof value === "string";
const isName: OptionTest = (value) => isText(value) && value !== "";
const isBoolean: OptionTest = (value) => typeof value === "boolean";
const isOneOf = (...choices: unknown[]): OptionTest => (value) => choices.includes(value);
const isTextList = (value: unknown): value is string[] => Array.isArray(value) && Array.from(value).every(isText);
const isTextMap: OptionTest = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && Object.values(value).every(isText);

const OPTION_RULES: readonly [option: keyof SourceOptions, isValid: OptionTest, mend: string][] = [
  ["decimal", isOneOf("comma", "point"), "Use comma or point"],
  ["dateOrder", isOneOf("dmy", "mdy"), "Use dmy or mdy"],
  [
    "separator",
    (value) => isText(value) && /^[^"\r\n]$/.test(value),
    "Use one character, other than a quote or a line break",
  ],
  ["rename", isTextMap, `Use an object of names, such as {"Zip Code": "zip"}`],
  ["nulls", isTextList, `Use a list of strings, such as ["NA"]`],
  [
    "header",
    (value) => isBoolean(value) || isTextList(value) && value.some((name) => name.trim() !== ""),
    `Use a list of names, such as ["id", "name"], or false for the table's columns`,
  ],
  ["skipLines", (value) => Number.isSafeInteger(value) && value as number >= 0, "Use a whole number, from 0"],
  ["quote", isBoolean, "Use true or false"],
  ["escape", isOneOf("\\"), "Use a backslash"],
  ["rowsAt", isName, `Use the name of a member, or a path with dots, such as "data.items"`],
  ["epoch", isOneOf("seconds", "ms", "us", "ns"), "Use seconds, ms, us or ns"],
  ["sheet", isName, "Use the name of a sheet"],
];

export function checkOptions(options: SourceOptions): void {
  const { format, separator, escape } = options;
  if (format !== undefined && !FORMATS.includes(format)) {
    const mend = `Use one of ${FORMATS.join(", ")}.`;
    throw new FreshetError("unsupported_format", `Cannot read the format ${JSON.stringify(String(format))}. ${mend}`);
  }
  for (const [option, isValid, mend] of OPTION_RULES) {
    const value = options[option];
    if (value !== undefined && !isValid(value)) refuse(option, value, mend);
  }
  if (escape !== undefined && separator === escape) refuse("separator", separator, "It is the escape character too");
}
