// An aggregate's result, as charts and as a table.
import { card, grid, h } from "./dom.js";
import { cellsOf, count, counted, headings } from "./format.js";
import { plot } from "./plot.js";
import { chartsOf, usualKind } from "./plot_data.js";

/** @import { Row } from "./api.js" */
/** @import { Columns } from "./conditions.js" */
/** @import { NamedTerm } from "./query_model.js" */

/**
 * @typedef {object} Answer
 * @property {NamedTerm[]} groups
 * @property {NamedTerm[]} measures
 * @property {Columns} columns The table's.
 * @property {Map<string, string>} types Of the result's columns.
 * @property {Row[]} rows
 * @property {boolean} hasMore There are groups beyond `rows`.
 * @property {boolean} isOrdered The query has an order of its own.
 * @property {string} zone
 * @property {string} took
 */

const ROWS_AT_A_TIME = 200;
const KINDS = /** @type {const} */ ([["line", "Line"], ["bar", "Bar"]]);

/**
 * @param {Answer} answer
 * @param {string} wanted A kind of chart, or anything else for the usual one.
 * @param {(kind: string) => void} onKind
 */
export function resultView(answer, wanted, onKind) {
  if (answer.rows.length === 0) return [card("Result", h("p", { class: "faint" }, "No rows match."))];
  const cut = `There are more than ${count(answer.rows.length)} groups, and only the first are shown and drawn. ` +
    "Add a condition, make the groups coarser, or choose an order and a limit.";
  const caution = answer.hasMore ? [h("p", { class: "caution", role: "status" }, cut)] : [];
  return [...caution, chartCard(answer, wanted, onKind), tableCard(answer)];
}

/**
 * @param {Answer} answer
 * @param {string} wanted
 * @param {(kind: string) => void} onKind
 */
function chartCard(answer, wanted, onKind) {
  const body = h("div", { class: "plots" });
  const buttons = KINDS.map(([kind, title]) =>
    h("button", {
      click: () => {
        draw(kind);
        onKind(kind);
      },
    }, title)
  );
  const switcher = h("div", { class: "kinds", role: "group", "aria-label": "Kind of chart" }, buttons);

  /** @param {"line" | "bar"} kind */
  function draw(kind) {
    const { charts, notes } = chartsOf(answer, kind);
    buttons.forEach((button, index) => button.ariaPressed = String(KINDS[index][0] === kind));
    body.replaceChildren(...charts.map(plot), ...notes.map((note) => h("p", { class: "faint" }, note)));
  }

  draw(KINDS.find(([kind]) => kind === wanted)?.[0] ?? usualKind(answer));
  return card("Chart", answer.groups.length > 0 && switcher, body);
}

/** @param {Answer} answer */
function tableCard({ groups, measures, types, rows, took }) {
  /** @type {[string, string][]} */
  const columns = [...groups, ...measures].map(({ name }) => [name, types.get(name) ?? ""]);
  const body = h("tbody");
  const summary = h("span", { class: "faint" });
  const more = h("button", { class: "link", click: showMore }, "Show more");
  const table = grid(headings(columns), body);
  table.tabIndex = 0;

  function showMore() {
    const shown = Math.min(rows.length, Math.max(ROWS_AT_A_TIME, body.rows.length * 5));
    body.append(...rows.slice(body.rows.length, shown).map((row) => h("tr", {}, cellsOf(columns, row))));
    summary.textContent = `${shown < rows.length ? `${count(shown)} of ` : ""}${
      counted(rows.length, "row")
    }, in ${took}`;
    if (shown === rows.length && document.activeElement === more) table.focus();
    more.hidden = shown === rows.length;
  }

  showMore();
  return card("Result", table, h("p", { class: "note" }, summary, " ", more));
}
