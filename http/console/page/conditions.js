// Conditions on a table's columns: their editor, their place in the address, and the `where` that they make.
import { h } from "./dom.js";
import { valueOf } from "./format.js";

/** @typedef {{ column: string, test: string, text: string }} Condition */
/** @typedef {Readonly<Record<string, string>>} Columns Name to type. */

/** Each test, as the address spells it, and its sign. */
const SIGNS = new Map([
  ["eq", "="],
  ["ne", "≠"],
  ["lt", "<"],
  ["lte", "≤"],
  ["gt", ">"],
  ["gte", "≥"],
  ["prefix", "starts with"],
  ["null", "is null"],
  ["notNull", "is not null"],
]);
const NULL_TESTS = ["null", "notNull"];

/**
 * The address has a `where=column:test:text` for each condition. In the column's name, `:` and `\` follow a `\`.
 * @param {URLSearchParams} state
 * @returns {Condition[]}
 */
export function conditionsIn(state) {
  /** @type {Condition[]} */
  let conditions = [];
  for (const entry of state.getAll("where")) {
    const [, column, test, text] = entry.match(/^((?:[^\\:]|\\.)*):(\w+):(.*)$/s) ?? [];
    if (SIGNS.has(test)) conditions = adding(conditions, { column: column.replace(/\\(.)/gs, "$1"), test, text });
  }
  return conditions;
}

/**
 * @param {URLSearchParams} state
 * @param {Condition[]} conditions
 */
export function putConditions(state, conditions) {
  state.delete("where");
  for (const { column, test, text } of conditions) {
    state.append("where", `${column.replace(/[\\:]/g, "\\$&")}:${test}:${text}`);
  }
}

/** @param {string} test */
function operatorOf(test) {
  return NULL_TESTS.includes(test) ? "isNull" : test;
}

/**
 * A `where` takes each operator once for a column, so a new condition replaces its like.
 * @param {Condition[]} conditions
 * @param {Condition} added
 */
function adding(conditions, added) {
  const kept = conditions.filter(({ column, test }) =>
    column !== added.column || operatorOf(test) !== operatorOf(added.test)
  );
  return [...kept, added];
}

/**
 * @param {Condition[]} conditions
 * @param {Columns} columns
 * @returns {Record<string, Record<string, unknown>>}
 */
export function whereOf(conditions, columns) {
  const types = new Map(Object.entries(columns));
  const entryOf = (/** @type {Condition} */ { column, test, text }) => [
    operatorOf(test),
    NULL_TESTS.includes(test) ? test === "null" : typed(text, types.get(column) ?? ""),
  ];
  const byColumn = [...Map.groupBy(conditions, (condition) => condition.column)];
  return Object.fromEntries(byColumn.map(([column, its]) => [column, Object.fromEntries(its.map(entryOf))]));
}

/**
 * What does not fit its type goes as it was typed, for the server to explain.
 * @param {string} text
 * @param {string} type
 */
function typed(text, type) {
  if (type.startsWith("string")) return text;
  const word = text.trim();
  if (type.startsWith("boolean") && /^(true|false)$/i.test(word)) return word.toLowerCase() === "true";
  return /^(int32|float)/.test(type) && word !== "" && Number.isFinite(Number(word)) ? Number(word) : word;
}

/**
 * A form that adds conditions, with a chip that removes each.
 * @param {Columns} columns
 * @param {Condition[]} conditions
 * @param {(conditions: Condition[]) => void} onChange
 */
export function conditionsEditor(columns, conditions, onChange) {
  const entries = Object.entries(columns);
  const column = h("select", { "aria-label": "Column", change: offerTests });
  column.append(...entries.map(([name]) => h("option", {}, name)));
  const test = h("select", { "aria-label": "Test", change: offerValue });
  const input = h("input", { "aria-label": "Value", placeholder: "value" });
  const button = h("button", { class: "primary" }, "Filter");
  const chips = h("div", { class: "chips" });

  function offerTests() {
    const chosen = test.value;
    const tests = testsFor(entries[column.selectedIndex][1]);
    test.replaceChildren(...tests.map((value) => h("option", { value, selected: value === chosen }, SIGNS.get(value))));
    offerValue();
  }

  function offerValue() {
    input.disabled = NULL_TESTS.includes(test.value);
  }

  /** @param {Condition[]} next */
  function change(next) {
    conditions = next;
    chips.replaceChildren(...conditions.map(chipOf));
    onChange(conditions);
  }

  /** @param {Condition} condition */
  function chipOf(condition) {
    const click = () => {
      change(conditions.filter((other) => other !== condition));
      button.focus();
    };
    const isKnown = Object.hasOwn(columns, condition.column);
    const title = isKnown ? "Remove this condition" : "The table has no such column. Remove this condition";
    const operand = !NULL_TESTS.includes(condition.test) && valueOf(condition.text, "string", true);
    const words = [h("bdi", {}, condition.column), ` ${SIGNS.get(condition.test)} `, operand];
    return h("button", { type: "button", class: `badge ${isKnown ? "accent" : "bad"}`, title, click }, words, " ×");
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    const text = input.disabled ? "" : input.value;
    input.value = "";
    change(adding(conditions, { column: entries[column.selectedIndex][0], test: test.value, text }));
  }

  offerTests();
  chips.append(...conditions.map(chipOf));
  return h("form", { class: "toolbar", submit }, column, test, input, button, chips);
}

/** @param {string} type */
function testsFor(type) {
  if (type.startsWith("json")) return NULL_TESTS;
  return [...SIGNS.keys()].filter((test) => test !== "prefix" || type.startsWith("string"));
}
