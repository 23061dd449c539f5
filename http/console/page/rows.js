// A table's rows, a page at a time, filtered and sorted by the server. The filter and the order are in the address.
import { setViewState, viewState } from "./address.js";
import { post, SLOW_MS, untilAnswered } from "./api.js";
import { conditionsEditor, conditionsIn, putConditions, whereOf } from "./conditions.js";
import { h, problem, show } from "./dom.js";
import { count } from "./format.js";
import { RowSheet } from "./row_sheet.js";

/** @import { Description, Row } from "./api.js" */
/** @import { Columns } from "./conditions.js" */
/** @import { Order } from "./row_sheet.js" */
/** @typedef {{ columns: Columns, rows: Row[], next: string | null }} Page */

const PAGE_ROWS = 50;

/**
 * @param {string} name
 * @param {Description} description
 * @param {AbortSignal} signal
 */
export function rows(name, { definition }, signal) {
  const opening = viewState();
  let conditions = conditionsIn(opening);
  /** @type {Order} */
  let order = { column: opening.get("sort"), reverse: opening.get("reverse") === "true" };
  /** @type {string[]} The `next` of each page before the one on show. */
  let trail = [];
  /** @type {string | null} */
  let next = null;
  let reading = new AbortController();

  const sheet = new RowSheet(setOrder, signal);
  const [failure, hint] = [h("div"), h("small")];
  const [range, progress] = [h("span"), h("span")];
  const refresh = h("button", { click: () => read(trail) }, "Refresh");
  const back = h("button", { click: () => trail.length > 0 && read(trail.slice(0, -1)) }, "Previous");
  const on = h("button", { click: () => next && read([...trail, next]) }, "Next");
  const reverse = h("button", { click: () => setOrder({ ...order, reverse: !order.reverse }) }, "Reverse");
  const unsort = h("button", { class: "badge accent", title: "Remove this order", click: removeOrder });
  const editor = conditionsEditor(definition.columns, conditions, (changed) => {
    conditions = changed;
    remember();
    readFromStart();
  });

  /** @param {Order} changed */
  function setOrder(changed) {
    order = changed;
    remember();
    readFromStart();
  }

  function removeOrder() {
    reverse.focus();
    setOrder({ column: null, reverse: false });
  }

  function remember() {
    const state = new URLSearchParams();
    putConditions(state, conditions);
    if (order.column !== null) state.set("sort", order.column);
    if (order.reverse) state.set("reverse", "true");
    setViewState(state);
  }

  function readFromStart() {
    reverse.ariaPressed = String(order.reverse);
    unsort.hidden = order.column === null;
    show(unsort, "sorted by ", h("bdi", {}, order.column), " ×");
    setPlace([], null);
    read([]);
  }

  /**
   * The buttons stay in the page and are never `disabled`, either of which would take the focus from them.
   * @param {string[]} shownTrail
   * @param {string | null} shownNext
   */
  function setPlace(shownTrail, shownNext) {
    trail = shownTrail;
    next = shownNext;
    back.ariaDisabled = String(trail.length === 0);
    on.ariaDisabled = String(!next);
  }

  /** @param {string[]} wanted The trail of the page to show. */
  async function read(wanted) {
    reading.abort();
    reading = new AbortController();
    const ended = AbortSignal.any([signal, reading.signal]);
    const scan = {
      where: whereOf(conditions, definition.columns),
      orderBy: order.column === null ? undefined : [order.column],
      reverse: order.reverse,
      limit: PAGE_ROWS,
    };
    const onRetry = (/** @type {Error} */ error) => setProgress(`${error.message} Trying again…`);
    setProgress("Reading…");
    try {
      const { page, sorts } = await untilAnswered(ended, () => readPage(name, scan, wanted.at(-1), ended), onRetry);
      const before = wanted.length * PAGE_ROWS;
      const none = conditions.length > 0 ? "No rows match" : "No rows";
      sheet.show(page.columns, page.rows, order);
      setPlace(wanted, page.next);
      show(range, page.rows.length ? `Rows ${count(before + 1)} to ${count(before + page.rows.length)}` : none);
      show(hint, hintOf(definition, order, sorts));
      show(failure);
    } catch (error) {
      if (ended.aborted) return;
      sheet.show(definition.columns, [], order);
      setPlace(wanted, null);
      show(range);
      show(hint);
      show(failure, problem(error));
    }
    setProgress("");
  }

  /** @param {string} text Empty once the read has ended. */
  function setProgress(text) {
    show(progress, text);
    sheet.element.ariaBusy = String(text !== "");
  }

  readFromStart();
  const footer = h(
    "footer",
    {},
    h("p", { class: "faint", role: "status" }, range, " ", progress, hint),
    refresh,
    back,
    on,
  );
  return h(
    "div",
    {},
    h("div", { class: "controls" }, editor, h("div", { class: "toolbar" }, unsort, reverse)),
    failure,
    h("div", { class: "card sheet" }, sheet.element, footer),
  );
}

/**
 * The scan goes in a body, since the `next` of an ordered page is as long as its last row's values. The reply names its
 * own columns, which may be newer than the description's.
 * @param {string} name
 * @param {{ orderBy?: string[] }} scan
 * @param {string | undefined} after
 * @param {AbortSignal} signal
 */
async function readPage(name, scan, after, signal) {
  /** @type {Page} */
  const page = await post([name, "scan"], { ...scan, after }, signal, SLOW_MS, { typed: "true" });
  /** @type {{ sorts: boolean }} */
  const { sorts } = scan.orderBy ? await post([name, "explain"], scan, signal) : { sorts: false };
  return { page, sorts };
}

/**
 * @param {Description["definition"]} definition
 * @param {Order} order
 * @param {boolean} sorts
 */
function hintOf({ primaryKey }, order, sorts) {
  const cost = "so each page reads all the rows that match.";
  if (sorts) return primaryKey ? `No index gives this order, ${cost}` : `A log has no indexes, ${cost}`;
  if (primaryKey || !order.reverse) return "";
  return "Each bucket's newest rows come first. For the whole log's newest, sort by a time.";
}
