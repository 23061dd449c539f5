// From the options of `createView` to a table's definition, for the engine and the HTTP client alike.
import { invalid } from "../errors.ts";
import { isPlainObject, show } from "./untrusted.ts";

const QUERY_OPTIONS = ["where", "groupBy", "select", "timeZone"];
const TABLE_OPTIONS = ["name", "indexes", "buckets", "retention", "lake"];
const OPTIONS = [...TABLE_OPTIONS, ...QUERY_OPTIONS, "evolve"];

/** Whether a definition that nothing has checked is a view's. */
export function isViewTable(definition: unknown): definition is Record<string, unknown> {
  return isPlainObject(definition) && definition.view !== undefined;
}

/** The options of `createView`, as a table's definition. `evolve` is no part of that. */
export function viewTableDefinition(from: string, options: unknown): Record<string, unknown> {
  if (!isPlainObject(options)) {
    throw invalid(`Cannot create a view from ${show(options)}. Give an object with name, groupBy and select.`);
  }
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  for (const [option] of given) {
    if (OPTIONS.includes(option)) continue;
    const mend = option === "orderBy" || option === "limit"
      ? "A view has every group: give it an index, and pass orderBy and limit when you read it."
      : `It takes ${OPTIONS.join(", ")}.`;
    throw invalid(`Cannot create a view with the option ${show(option)}. ${mend}`, { option: option.slice(0, 80) });
  }
  const pick = (names: readonly string[]): object => Object.fromEntries(given.filter(([name]) => names.includes(name)));
  return { ...pick(TABLE_OPTIONS), view: { from, ...pick(QUERY_OPTIONS) } };
}
