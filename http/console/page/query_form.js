// The form that builds a query. It changes the query that it is given, and says when it has.
import { conditionsEditor } from "./conditions.js";
import { h } from "./dom.js";
import {
  COUNT_OF_ROWS,
  functionsFor,
  GROUP_FUNCTIONS,
  namedTerms,
  SELECT_FUNCTIONS,
  typeOf,
  usesZone,
} from "./query_model.js";

/** @import { Columns } from "./conditions.js" */
/** @import { Child } from "./dom.js" */
/** @import { Query, Signature, Term } from "./query_model.js" */

/**
 * The groups, or the measures.
 * @typedef {object} TermKind
 * @property {string} noun
 * @property {Map<string, Signature>} functions
 * @property {Map<string, string>} choices Each column that may be chosen, and its title.
 * @property {(column: string) => string[]} functionsOf
 */

/**
 * Options go by their place, since a name may have spaces that an option's value would lose.
 * @param {HTMLSelectElement} select
 * @param {Map<string, string>} titles
 * @param {string} chosen It is offered even if `titles` lacks it, as when the address names a column that has gone.
 * @param {(value: string) => void} onChoice
 */
function offer(select, titles, chosen, onChoice) {
  const options = [...titles.has(chosen) ? titles : new Map([[chosen, `${chosen} (not available)`], ...titles])];
  select.replaceChildren(...options.map(([value, title]) => h("option", { selected: value === chosen }, title)));
  select.onchange = () => onChoice(options[select.selectedIndex][0]);
}

/**
 * @param {Term} term
 * @param {TermKind} kind
 * @param {() => void} onChange
 * @param {() => void} onRemove
 */
function termEditor(term, { noun, functions, choices, functionsOf }, onChange, onRemove) {
  const column = h("select", { "aria-label": `Column of the ${noun}` });
  const fn = h("select", { "aria-label": `Function of the ${noun}` });
  const argument = h("input", { class: "short", inputmode: "decimal", value: term.argument });

  function offerFunctions() {
    const titles = new Map(functionsOf(term.column).map((name) => [name, name === "value" ? "each value" : name]));
    offer(fn, titles, term.fn, (name) => {
      term.fn = name;
      argument.value = term.argument = functions.get(name)?.argument?.first ?? "";
      offerArgument();
      onChange();
    });
    offerArgument();
  }

  function offerArgument() {
    const title = functions.get(term.fn)?.argument?.title;
    argument.hidden = title === undefined;
    argument.ariaLabel = argument.title = title ?? "";
  }

  offer(column, choices, term.column, (name) => {
    const fitting = functionsOf(name);
    if (term.column === "" || !fitting.includes(term.fn)) term.fn = fitting[0] ?? term.fn;
    term.column = name;
    offerFunctions();
    onChange();
  });
  argument.addEventListener("change", () => {
    term.argument = argument.value.trim();
    onChange();
  });
  offerFunctions();
  const remove = h("button", { type: "button", "aria-label": `Remove the ${noun}`, click: onRemove }, "×");
  return h("span", { class: "term" }, column, fn, argument, remove);
}

/**
 * @param {Term[]} terms
 * @param {TermKind} kind
 * @param {() => void} onChange
 */
function termList(terms, kind, onChange) {
  const add = h("button", { type: "button", class: "link", click: addTerm }, `Add a ${kind.noun}`);
  add.disabled = kind.choices.size === 0;

  /** @param {Term} term */
  function editorOf(term) {
    const editor = termEditor(term, kind, onChange, () => {
      terms.splice(terms.indexOf(term), 1);
      editor.remove();
      add.focus();
      onChange();
    });
    return editor;
  }

  function addTerm() {
    const columns = [...kind.choices.keys()];
    const column = columns.find((name) => !terms.some((term) => term.column === name)) ?? columns[0];
    const term = { fn: kind.functionsOf(column)[0], column, argument: "" };
    terms.push(term);
    const editor = editorOf(term);
    add.before(editor);
    editor.querySelector("select")?.focus();
    onChange();
  }

  return [...terms.map(editorOf), add];
}

/** @param {Columns} columns */
function termKinds(columns) {
  /** @type {(functions: Map<string, Signature>, column: string) => string[]} */
  const fitting = (functions, column) => {
    const type = typeOf(columns, column);
    return type === undefined ? [] : functionsFor(functions, type);
  };
  const choicesFor = (/** @type {Map<string, Signature>} */ functions) =>
    new Map(Object.keys(columns).filter((name) => fitting(functions, name).length > 0).map((name) => [name, name]));
  /** @type {TermKind} */
  const group = {
    noun: "group",
    functions: GROUP_FUNCTIONS,
    choices: choicesFor(GROUP_FUNCTIONS),
    functionsOf: (column) => fitting(GROUP_FUNCTIONS, column),
  };
  /** @type {TermKind} */
  const measure = {
    noun: "measure",
    functions: SELECT_FUNCTIONS,
    choices: new Map([[COUNT_OF_ROWS.column, "all rows"], ...choicesFor(SELECT_FUNCTIONS)]),
    functionsOf: (column) => column === COUNT_OF_ROWS.column ? [COUNT_OF_ROWS.fn] : fitting(SELECT_FUNCTIONS, column),
  };
  return { group, measure };
}

/**
 * @param {string} title
 * @param {...(Child | Child[])} children
 */
function clause(title, ...children) {
  const controls = h("div", { class: "clause-body" }, ...children);
  return h("div", { class: "clause", role: "group", "aria-label": title }, h("h2", {}, title), controls);
}

/**
 * @param {Query} query
 * @param {Columns} columns
 * @param {() => void} onChange
 * @param {() => void} onRun
 */
export function queryForm(query, columns, onChange, onRun) {
  const kinds = termKinds(columns);
  const conditions = conditionsEditor(columns, query.conditions, (next) => {
    query.conditions = next;
    changed();
  });
  const zone = h("input", { list: "zones", placeholder: "UTC", value: query.zone });
  const zones = h(
    "datalist",
    { id: "zones" },
    Intl.supportedValuesOf("timeZone").map((value) => h("option", { value })),
  );
  const zoneLabel = h("label", { class: "zone" }, "Time zone", zone);
  const order = h("select", { "aria-label": "Order by" });
  const direction = h("select", { "aria-label": "Direction" });
  const limit = h("input", { class: "short", inputmode: "numeric", placeholder: "none", value: query.limit });

  function offerRest() {
    const { groups, measures } = namedTerms(query);
    const titles = new Map([["", "the groups"]]);
    for (const { name } of [...measures, ...groups]) titles.set(name, name);
    if (!titles.has(query.order)) query.order = "";
    offer(order, titles, query.order, (name) => {
      query.order = name;
      changed();
    });
    direction.hidden = query.order === "";
    zoneLabel.hidden = !usesZone(query, columns);
  }

  function changed() {
    offerRest();
    onChange();
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    // A condition that is typed and not yet added would be left out without a word.
    const typed = conditions.querySelector("input");
    if (typed?.value && !typed.disabled) conditions.requestSubmit();
    onRun();
  }

  const directions = new Map([["desc", "highest first"], ["asc", "lowest first"]]);
  offer(direction, directions, query.falls ? "desc" : "asc", (value) => {
    query.falls = value === "desc";
    changed();
  });
  for (const [input, field] of /** @type {const} */ ([[zone, "zone"], [limit, "limit"]])) {
    input.addEventListener("change", () => {
      query[field] = input.value.trim();
      changed();
    });
  }
  offerRest();
  return h(
    "section",
    { class: "card query-form", "aria-label": "Query" },
    clause("Where", conditions),
    h(
      "form",
      { submit },
      clause("Group by", termList(query.groups, kinds.group, changed), zoneLabel, zones),
      clause("Select", termList(query.measures, kinds.measure, changed)),
      clause("Order", order, direction, h("label", {}, "Limit", limit), h("button", { class: "primary run" }, "Run")),
    ),
  );
}
