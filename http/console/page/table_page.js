// One table's page: its heading, its tabs and the view on show. It watches the table, and starts the view again when
// the definition changes, so that no view draws one table's rows under another's columns.
import { linkTo } from "./address.js";
import { get, hasCode, isOutage, repeat, SLOW_MS } from "./api.js";
import { badge, h, problem, show } from "./dom.js";
import { clock } from "./format.js";
import { overview } from "./overview.js";
import { query } from "./query.js";
import { rows } from "./rows.js";
import { columnChanges, DROPPED, isSameTable, MADE_AGAIN } from "./table_news.js";
import { tail } from "./tail.js";

/** @import { Description } from "./api.js" */

const WATCH_MS = 2000;

/** A view that `keepsHistory` follows alterations and drops by itself, since starting again would lose what it shows. */
const TABS = [
  { id: "overview", title: "Overview", view: overview },
  { id: "rows", title: "Rows", view: rows },
  { id: "query", title: "Query", view: query },
  { id: "tail", title: "Live tail", view: tail, keepsHistory: true },
];

export class TablePage {
  #open = new AbortController();
  /** @type {AbortController | undefined} Ends the view's requests, loops and dialogs. Undefined while there is no view. */
  #viewing;
  #tab = TABS[0];
  /** @type {Description | undefined} Undefined while the table cannot be read. */
  #description;
  /** @type {string | undefined} */
  #schema;
  #wasSeen = false;
  #badges = h("span", { class: "chips" });
  #notice = h("div");
  #view = h("div", { class: "view" }, h("p", { class: "faint" }, "Reading…"));

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.tabs = TABS.map(({ id, title }) => h("a", { href: linkTo(name, id) }, title));
    const tabs = h("nav", { class: "tabs", "aria-label": "Views" }, this.tabs);
    this.element = h("div", {}, h("header", {}, h("h1", {}, name), this.#badges), tabs, this.#notice, this.#view);
    repeat(this.#open.signal, WATCH_MS, () => this.#check(), (error) => this.#fail(error));
  }

  /** @param {string} id */
  showTab(id) {
    this.#tab = TABS.find((tab) => tab.id === id) ?? TABS[0];
    for (const [index, link] of this.tabs.entries()) link.ariaCurrent = TABS[index] === this.#tab ? "page" : null;
    if (this.#description) {
      show(this.#notice);
      this.#startView(this.#description);
    } else if (this.#viewing) this.#endView();
  }

  close() {
    this.#open.abort();
    this.#viewing?.abort();
  }

  async #check() {
    const schema = await schemaNameOf(this.name, this.#open.signal);
    if (this.#description && schema !== undefined && schema === this.#schema) return;
    /** @type {Description} */
    const description = await get([this.name], {}, this.#open.signal, SLOW_MS);
    const news = this.#newsOf(description, schema);
    const wasUnread = !this.#description;
    this.#description = description;
    this.#schema = schema;
    this.#wasSeen = true;
    if (!news && !wasUnread) return;
    show(this.#badges, badgesOf(description));
    show(this.#notice, news && noticeOf(news));
    if (!this.#viewing || !this.#tab.keepsHistory) this.#startView(description);
  }

  /**
   * @param {Description} description
   * @param {string | undefined} schema
   */
  #newsOf({ definition }, schema) {
    if (schema && this.#schema && !isSameTable(schema, this.#schema)) return MADE_AGAIN;
    const before = this.#description?.definition;
    if (!before || JSON.stringify(before) === JSON.stringify(definition)) return "";
    return columnChanges(before.columns, definition.columns) || "The table's definition changed.";
  }

  /** @param {unknown} error */
  #fail(error) {
    if (isOutage(error) || hasCode(error, "unauthorized")) return;
    if (hasCode(error, "timeout", "unavailable", "overloaded")) {
      if (!this.#description) show(this.#notice, problem(error));
      return;
    }
    const isGone = hasCode(error, "not_found");
    this.#description = undefined;
    show(this.#badges);
    show(this.#notice, problem(isGone && this.#wasSeen ? DROPPED : explained(error)));
    if (!this.#viewing || !this.#tab.keepsHistory || hasCode(error, "forbidden")) this.#endView();
  }

  /** @param {Description} description */
  #startView(description) {
    this.#endView();
    this.#viewing = new AbortController();
    this.#view.append(this.#tab.view(this.name, description, this.#viewing.signal));
  }

  #endView() {
    this.#viewing?.abort();
    this.#viewing = undefined;
    if (this.#view.contains(document.activeElement)) this.tabs[TABS.indexOf(this.#tab)].focus();
    this.#view.replaceChildren();
  }
}

/**
 * The name of the table's present schema. It costs less than a description, and tells a table from its namesake.
 * A row token may be refused a table's changes and still read its rows.
 * @param {string} name
 * @param {AbortSignal} signal
 */
async function schemaNameOf(name, signal) {
  try {
    /** @type {{ schema: string }} */
    const page = await get([name, "changes"], { from: "latest", limit: "1", typed: "true" }, signal);
    return page.schema;
  } catch (error) {
    if (!hasCode(error, "forbidden", "cursor_expired")) throw error;
  }
}

/** @param {unknown} error */
function explained(error) {
  const isRefusal = error instanceof Error && hasCode(error, "forbidden");
  return isRefusal ? `This token may not read this table. ${error.message}` : error;
}

/** @param {string} news */
function noticeOf(news) {
  return h("p", { class: "notice", role: "status" }, news, " ", h("small", {}, `Noticed at ${clock(Date.now())}.`));
}

/** @param {Description} description */
function badgesOf({ definition: { primaryKey, merge, view, rollup, lake } }) {
  return [
    badge(view ? `view of ${view.from}` : primaryKey ? "primary key" : "log", "accent"),
    merge && !view && badge(merge.engine),
    rollup && badge(`rollup of ${rollup.from}`),
    lake && badge("Iceberg"),
  ];
}
