// A table's rows, a page at a time, under a filter that the server applies.
import { get } from "./api.js";
import { grid, h, problem, show } from "./dom.js";
import { count, headings, isNumeric, valueOf } from "./format.js";

/** @import { Description, Row } from "./api.js" */
/** @typedef {{ column: string, sign: string, text: string }} Condition */

const PAGE_ROWS = 50;
const OPERATORS = new Map([["=", "eq"], ["≠", "ne"], ["<", "lt"], ["≤", "lte"], [">", "gt"], ["≥", "gte"]]);
const NULL_TESTS = ["is null", "is not null"];

/**
 * @param {string} name
 * @param {Description} description
 * @param {AbortSignal} signal
 */
export function rows(name, { definition }, signal) {
  const columns = Object.entries(definition.columns);
  const [chips, result] = [h("div", { class: "chips" }), h("div")];
  /** @type {Condition[]} */
  let conditions = [];
  let latest = 0;

  /** @param {Condition[]} next */
  function filter(next) {
    conditions = next;
    chips.replaceChildren(...conditions.map((condition) => {
      const click = () => filter(conditions.filter((other) => other !== condition));
      const words = [h("bdi", {}, condition.column), ` ${condition.sign} `, h("bdi", {}, condition.text), " ×"];
      return h("button", { class: "badge accent", title: "Remove this condition", click }, words);
    }));
    load([]);
  }

  /** @param {string[]} trail The `next` of each page before the one to show. */
  async function load(trail) {
    latest++;
    const request = latest;
    const where = JSON.stringify(whereOf(conditions, new Map(columns)));
    let content;
    try {
      /** @type {{ rows: Row[], next: string | null }} */
      const page = await get([name, "rows"], { where, limit: String(PAGE_ROWS), after: trail.at(-1) }, signal);
      content = pageOf(columns, page, trail, load);
    } catch (error) {
      content = problem(error);
    }
    if (request === latest) result.replaceChildren(content);
  }

  const form = conditionForm(columns, (added) => {
    const replaced = (/** @type {Condition} */ { column, sign }) => column === added.column && sign === added.sign;
    filter([...conditions.filter((condition) => !replaced(condition)), added]);
  });
  form.append(chips);
  show(result, h("p", { class: "faint" }, "Reading…"));
  load([]);
  return h("div", {}, form, result);
}

/**
 * @param {[string, string][]} columns
 * @param {(condition: Condition) => void} onAdd
 */
function conditionForm(columns, onAdd) {
  const input = h("input", { "aria-label": "Value", placeholder: "value" });
  const column = h("select", { "aria-label": "Column" }, columns.map(([name]) => h("option", {}, name)));
  const sign = h(
    "select",
    { "aria-label": "Test" },
    [...OPERATORS.keys(), ...NULL_TESTS].map((text) => h("option", {}, text)),
  );
  sign.addEventListener("change", () => input.toggleAttribute("disabled", NULL_TESTS.includes(sign.value)));
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    onAdd({ column: columns[column.selectedIndex][0], sign: sign.value, text: input.disabled ? "" : input.value });
    input.value = "";
  };
  return h("form", { class: "toolbar", submit }, column, sign, input, h("button", { class: "primary" }, "Filter"));
}

/**
 * @param {Condition[]} conditions
 * @param {Map<string, string>} types
 */
function whereOf(conditions, types) {
  const tests = (/** @type {Condition} */ { column, sign, text }) => {
    const operator = OPERATORS.get(sign);
    return operator ? [operator, typed(text, types.get(column) ?? "")] : ["isNull", sign === NULL_TESTS[0]];
  };
  const byColumn = [...Map.groupBy(conditions, (condition) => condition.column)];
  return Object.fromEntries(byColumn.map(([column, its]) => [column, Object.fromEntries(its.map(tests))]));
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
 * @param {[string, string][]} columns
 * @param {{ rows: Row[], next: string | null }} page
 * @param {string[]} trail
 * @param {(trail: string[]) => void} load
 */
function pageOf(columns, { rows, next }, trail, load) {
  const lines = rows.map((row) => {
    const click = () => getSelection()?.toString() || openRow(columns, row);
    const keyup = (/** @type {Event} */ event) => event instanceof KeyboardEvent && event.key === " " && click();
    const cells = columns.map(([name, type]) =>
      h("td", { class: isNumeric(type) && "number" }, valueOf(row[name], type))
    );
    return h("tr", { tabindex: 0, click, keyup }, cells);
  });
  const before = trail.length * PAGE_ROWS;
  return h(
    "div",
    { class: "card sheet" },
    grid(headings(columns), h("tbody", {}, lines)),
    h(
      "footer",
      {},
      h(
        "span",
        { class: "faint" },
        rows.length ? `Rows ${count(before + 1)} to ${count(before + rows.length)}` : "No rows",
      ),
      h("button", { click: () => load(trail) }, "Refresh"),
      h("button", { disabled: trail.length === 0, click: () => load(trail.slice(0, -1)) }, "Previous"),
      h("button", { disabled: !next, click: () => next && load([...trail, next]) }, "Next"),
    ),
  );
}

/**
 * @param {[string, string][]} columns
 * @param {Row} row
 */
function openRow(columns, row) {
  const fields = columns.flatMap(([name, type]) => [h("dt", {}, name), h("dd", {}, valueOf(row[name], type, true))]);
  const dialog = h("dialog", { class: "card", "aria-label": "Row", close: () => dialog.remove() }, h("dl", {}, fields));
  dialog.append(h("button", { click: () => dialog.close() }, "Close"));
  document.body.append(dialog);
  dialog.showModal();
}
