// The frame: it shows what the address names, asks for a token, and says when the server is away.
import { currentPlace, linkTo } from "./address.js";
import { hasCode, isAdmin, probe, repeat, token } from "./api.js";
import { h, problem, show } from "./dom.js";
import { clock } from "./format.js";
import { TableList } from "./table_list.js";
import { TablePage } from "./table_page.js";
import { firstTable, nothingToRead, tokenForm } from "./welcome.js";

const PROBE_MS = 2000;

const [main, outage, content, signOut, skip, tables] = ["main", "outage", "content", "sign-out", "skip", "tables"]
  .map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));
const list = new TableList();

/** Ends all that is done with the present token. It is aborted while the console asks for one. */
let session = new AbortController();
/** @type {string[] | undefined} Undefined until the server has answered. */
let names;
/** @type {TablePage | undefined} */
let page;
/** @type {HTMLElement | undefined} What stands in for a table when there is none. */
let welcome;

function startSession() {
  endSession();
  session = new AbortController();
  const { signal } = session;
  signOut.hidden = !token.get();
  setContent(h("p", { class: "faint" }, "Connecting…"));
  /** @type {number | undefined} */
  let answeredAt;

  repeat(signal, PROBE_MS, async () => {
    const listed = await probe(signal);
    if (listed.length === 0) welcome ??= await isAdmin(signal) ? firstTable() : nothingToRead();
    const isFirstAnswer = !names;
    names = listed;
    answeredAt = Date.now();
    list.setNames(names);
    setOutage("");
    if (isFirstAnswer || !page) route();
  }, (error) => {
    if (hasCode(error, "unauthorized")) return askForToken();
    const cause = error instanceof Error ? error.message : String(error);
    const age = answeredAt ? ` It last answered at ${clock(answeredAt)}, so what is shown may be out of date.` : "";
    setOutage(`${cause}${age} Trying again…`);
  });
}

function endSession() {
  session.abort();
  closePage();
  names = undefined;
  welcome = undefined;
  list.setNames(undefined);
  setOutage("");
}

function askForToken() {
  endSession();
  const refused = token.get() !== null;
  token.forget();
  signOut.hidden = true;
  setContent(tokenForm(refused, (value) => {
    token.set(value);
    startSession();
  }));
  content.querySelector("input")?.focus();
}

function route() {
  if (!names) return;
  if (!currentPlace().table && names.length > 0) history.replaceState(null, "", linkTo(names[0]));
  const { table, tab } = currentPlace();
  list.setCurrent(table);
  if (table !== page?.name) {
    closePage();
    if (table) page = new TablePage(table);
    setContent(page?.element ?? welcome);
  }
  page?.showTab(tab);
  if (table) document.title = `${table} · Freshet`;
}

function closePage() {
  page?.close();
  page = undefined;
  document.title = "Freshet";
}

/** @param {HTMLElement | undefined} element */
function setContent(element) {
  if (element?.isConnected) return;
  if (content.contains(document.activeElement)) main.focus({ preventScroll: true });
  content.replaceChildren(element ?? "");
}

/** @param {string} text Empty while the server answers. */
function setOutage(text) {
  show(outage, text && problem(text));
  content.classList.toggle("stale", text !== "");
}

tables.replaceWith(list.element);
skip.addEventListener("click", (event) => {
  // The address's fragment is the route, so the link must not change it.
  event.preventDefault();
  main.focus();
});
signOut.addEventListener("click", () => {
  token.forget();
  startSession();
});
addEventListener("hashchange", route);
startSession();
