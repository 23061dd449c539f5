// The frame: the list of tables, and which view the address names (`#/table/tab`).
import { ApiError, get, repeat, token } from "./api.js";
import { badge, h, problem, show } from "./dom.js";
import { overview } from "./overview.js";
import { query } from "./query.js";
import { rows } from "./rows.js";
import { tail } from "./tail.js";
import { firstTable, tokenForm } from "./welcome.js";

/** @import { Description } from "./api.js" */

const TABS = [
  { id: "overview", title: "Overview", view: overview },
  { id: "rows", title: "Rows", view: rows },
  { id: "query", title: "Query", view: query },
  { id: "tail", title: "Live tail", view: tail },
];

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const nav = /** @type {HTMLElement} */ (document.getElementById("tables"));
const signOut = /** @type {HTMLElement} */ (document.getElementById("sign-out"));

/** Ends every request and loop of the view on show. */
let visit = new AbortController();

function route() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [, wanted, tabId] = location.hash.split("?")[0].split("/");
  /** @type {string | undefined} The table on show; "" for the first-table page. */
  let shown;
  signOut.hidden = !token.get();

  repeat(signal, 2000, async () => {
    /** @type {{ tables: string[] }} */
    const { tables } = await get([], {}, signal);
    const name = wanted || shown || tables[0] || "";
    show(
      nav,
      h("h2", {}, "Tables"),
      tables.map((table) => h("a", { href: `#/${table}`, "aria-current": table === name && "page" }, table)),
      tables.length === 0 && h("p", { class: "faint" }, "None yet"),
    );
    if (name === shown) return;
    main.replaceChildren(name ? await tablePage(name, tabId, signal) : firstTable());
    document.title = name ? `${name} · Freshet` : "Freshet";
    shown = name;
  }, (error) => {
    if (error instanceof ApiError && error.code === "unauthorized") askForToken();
    else if (shown === undefined) show(main, problem(error));
  });
}

function askForToken() {
  visit.abort();
  const refused = token.get() !== null;
  token.forget();
  signOut.hidden = true;
  show(nav);
  main.replaceChildren(tokenForm(refused, (value) => {
    token.set(value);
    route();
  }));
  main.querySelector("input")?.focus();
}

/**
 * @param {string} name
 * @param {string | undefined} tabId
 * @param {AbortSignal} signal
 */
async function tablePage(name, tabId, signal) {
  /** @type {Description} */
  const description = await get([name], {}, signal);
  const { primaryKey, merge, view, rollup, lake } = description.definition;
  const current = TABS.find((tab) => tab.id === tabId) ?? TABS[0];
  const tabs = TABS.map((tab) =>
    h("a", { href: `#/${name}/${tab.id}`, "aria-current": tab === current && "page" }, tab.title)
  );
  return h(
    "div",
    {},
    h(
      "header",
      {},
      h("h1", {}, name),
      badge(view ? `view of ${view.from}` : primaryKey ? "primary key" : "log", "accent"),
      merge && !view && badge(merge.engine),
      rollup && badge(`rollup of ${rollup.from}`),
      lake && badge("Iceberg"),
    ),
    h("nav", { class: "tabs", "aria-label": "Views" }, tabs),
    current.view(name, description, signal),
  );
}

signOut.addEventListener("click", () => {
  token.forget();
  route();
});
addEventListener("hashchange", route);
route();
