// A query as its form has it: which functions fit which columns, its place in the address, and the aggregate it makes.
import { conditionsIn, putConditions, whereOf } from "./conditions.js";

/** @import { Columns, Condition } from "./conditions.js" */

/**
 * A function of a column. A group by the column itself has the function `value`, and a count of rows has no column.
 * @typedef {{ fn: string, column: string, argument: string }} Term
 * @typedef {Term & { name: string }} NamedTerm
 * @typedef {{ fits: RegExp, argument?: { title: string, first: string } }} Signature
 */

/**
 * @typedef {object} Query
 * @property {Condition[]} conditions
 * @property {Term[]} groups
 * @property {Term[]} measures
 * @property {string} zone
 * @property {string} order A name in the result, or "" for the order of the groups.
 * @property {boolean} falls
 * @property {string} limit
 */

const ORDERED = /^(?!json)/;
const NUMBERS = /^(int|float|decimal)/;
const DAYS = /^(date|timestamp)/;
const INSTANTS = /^timestamp/;
/** The server takes names of up to 1,024 characters, and one may need a suffix. */
const NAME_CHARACTERS_MAX = 500;

/** @type {Map<string, Signature>} */
export const GROUP_FUNCTIONS = new Map([
  ["value", { fits: ORDERED }],
  ["minute", { fits: INSTANTS }],
  ["hour", { fits: INSTANTS }],
  ["day", { fits: DAYS }],
  ["week", { fits: DAYS }],
  ["month", { fits: DAYS }],
  ["year", { fits: DAYS }],
  ["truncate", { fits: /^(int|decimal|string|bytes)/, argument: { title: "Width", first: "10" } }],
]);

/** @type {Map<string, Signature>} */
export const SELECT_FUNCTIONS = new Map([
  ["sum", { fits: NUMBERS }],
  ["avg", { fits: NUMBERS }],
  ["quantile", { fits: NUMBERS, argument: { title: "Share, from 0 to 1", first: "0.95" } }],
  ["countDistinct", { fits: ORDERED }],
  ["count", { fits: /^/ }],
  ["min", { fits: ORDERED }],
  ["max", { fits: ORDERED }],
]);

/** @type {Term} */
export const COUNT_OF_ROWS = { fn: "count", column: "", argument: "" };

/**
 * @param {Columns} columns
 * @param {string} column
 */
export function typeOf(columns, column) {
  return Object.hasOwn(columns, column) ? columns[column] : undefined;
}

/**
 * @param {Map<string, Signature>} functions
 * @param {string} type
 */
export function functionsFor(functions, type) {
  return [...functions].filter(([, { fits }]) => fits.test(type)).map(([fn]) => fn);
}

/**
 * Whether a group goes by the time zone's clock. A date is in no zone.
 * @param {Term} group
 * @param {Columns} columns
 */
export function isZoned({ fn, column }, columns) {
  return fn !== "value" && INSTANTS.test(typeOf(columns, column) ?? "");
}

/**
 * Whether the time zone has a say in the result.
 * @param {Query} query
 * @param {Columns} columns
 */
export function usesZone({ groups }, columns) {
  return groups.some((group) => isZoned(group, columns));
}

/**
 * The address has `fn:column` or `fn:argument:column` for each term.
 * @param {string[]} entries
 * @param {Map<string, Signature>} functions
 * @returns {Term[]}
 */
function termsIn(entries, functions) {
  return entries.flatMap((entry) => {
    const [fn, ...rest] = entry.split(":");
    const signature = functions.get(fn);
    const argument = signature?.argument ? rest.shift() ?? "" : "";
    return signature ? [{ fn, argument, column: rest.join(":") }] : [];
  });
}

/**
 * With none in the address, it is a count of rows, by day if they have a time.
 * @param {URLSearchParams} state
 * @param {Columns} columns
 * @returns {Query}
 */
export function queryIn(state, columns) {
  const groups = termsIn(state.getAll("group"), GROUP_FUNCTIONS);
  const measures = termsIn(state.getAll("select"), SELECT_FUNCTIONS);
  if (groups.length + measures.length === 0) {
    const column = Object.keys(columns).find((name) => DAYS.test(columns[name]));
    if (column !== undefined) groups.push({ fn: "day", column, argument: "" });
    measures.push({ ...COUNT_OF_ROWS });
  }
  const [, order = "", direction] = state.get("order")?.match(/^(.*):(asc|desc)$/s) ?? [];
  const [zone, limit] = [state.get("zone") ?? "", state.get("limit") ?? ""];
  return { conditions: conditionsIn(state), groups, measures, zone, order, falls: direction !== "asc", limit };
}

/** @param {Query} query */
export function stateOf({ conditions, groups, measures, zone, order, falls, limit }) {
  const state = new URLSearchParams();
  const entryOf = (/** @type {Term} */ { fn, argument, column }) =>
    (takesArgument(fn) ? [fn, argument, column] : [fn, column]).join(":");
  putConditions(state, conditions);
  for (const term of groups) state.append("group", entryOf(term));
  for (const term of measures) state.append("select", entryOf(term));
  if (zone) state.set("zone", zone);
  if (order) state.set("order", `${order}:${falls ? "desc" : "asc"}`);
  if (limit) state.set("limit", limit);
  return state;
}

/** @param {string} fn */
function takesArgument(fn) {
  return (GROUP_FUNCTIONS.get(fn) ?? SELECT_FUNCTIONS.get(fn))?.argument !== undefined;
}

/** @param {Term} term */
function plainName({ fn, column, argument }) {
  if (fn === "value" || fn === "truncate") return column;
  if (GROUP_FUNCTIONS.has(fn)) return fn;
  if (column === "") return fn;
  if (fn === "quantile") {
    return `p${String(Number((Number(argument) * 100).toPrecision(6))).replace(".", "_")}_${column}`;
  }
  return `${fn === "countDistinct" ? "distinct" : fn}_${column}`;
}

/**
 * The terms, each with a name of its own in the result.
 * @param {Query} query
 * @returns {{ groups: NamedTerm[], measures: NamedTerm[] }}
 */
export function namedTerms({ groups, measures }) {
  const taken = new Set();
  const named = (/** @type {Term} */ term) => {
    const plain = [...plainName(term)].slice(0, NAME_CHARACTERS_MAX).join("");
    let name = plain;
    for (let copy = 2; taken.has(name); copy++) name = `${plain.replace(/^_$/, "")}_${copy}`;
    taken.add(name);
    return { ...term, name };
  };
  return { groups: groups.map(named), measures: measures.map(named) };
}

/** @param {Term} term */
export function expressionOf({ fn, column, argument }) {
  if (fn === "value") return column;
  return takesArgument(fn) ? `${fn}(${argument}, ${column})` : `${fn}(${column})`;
}

/**
 * A column that is itself named `day(at)` would win over the function, which may have spaces after it.
 * @param {Term} term
 * @param {Columns} columns
 */
function groupExpression(term, columns) {
  let text = expressionOf(term);
  while (term.fn !== "value" && Object.hasOwn(columns, text)) text += " ";
  return text;
}

/**
 * `stored` is what a view can keep, and `reading` what applies to the result. A limit that is no number goes as it was
 * typed, for the server to explain.
 * @param {Query} query
 * @param {Columns} columns
 */
export function aggregateOf(query, columns) {
  const { groups, measures } = namedTerms(query);
  const groupBy = Object.fromEntries(groups.map((term) => [term.name, groupExpression(term, columns)]));
  const select = Object.fromEntries(measures.map((term) => [term.name, expressionOf(term)]));
  const isOrdered = [...groups, ...measures].some(({ name }) => name === query.order);
  return {
    stored: {
      ...(query.conditions.length > 0 && { where: whereOf(query.conditions, columns) }),
      ...(groups.length > 0 && { groupBy }),
      ...(measures.length > 0 && { select }),
      ...(query.zone !== "" && usesZone(query, columns) && { timeZone: query.zone }),
    },
    reading: {
      ...(isOrdered && { orderBy: [[query.order, query.falls ? "desc" : "asc"]] }),
      ...(query.limit !== "" && { limit: /^\d{1,15}$/.test(query.limit) ? Number(query.limit) : query.limit }),
    },
  };
}
