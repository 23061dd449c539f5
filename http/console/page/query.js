// The Query tab. An aggregate may read the whole table, so it runs only when asked: by Run, or by an address that says so.
import { setViewState, viewState } from "./address.js";
import { post, untilAnswered } from "./api.js";
import { h, problem } from "./dom.js";
import { age } from "./format.js";
import { queryForm } from "./query_form.js";
import { aggregateOf, namedTerms, queryIn, stateOf } from "./query_model.js";
import { resultView } from "./query_result.js";
import { viewCode } from "./view_code.js";

/** @import { Description, Row } from "./api.js" */

/** More would be slow to send and to draw. */
const GROUPS_MAX = 5000;
/** It can be cancelled before then. */
const TIMEOUT_MS = 600_000;

/**
 * @param {string} name
 * @param {Description} description
 * @param {AbortSignal} signal
 */
export function query(name, { definition }, signal) {
  const { columns } = definition;
  const opening = viewState();
  const current = queryIn(opening, columns);
  const code = viewCode(definition);
  const status = h("div", { class: "query-status", role: "status" });
  const result = h("div", { class: "query-result" });
  let chart = opening.get("chart") ?? "";
  let running = new AbortController();
  /** The request that was last sent, unless it was cancelled, and the one whose result is on show. */
  let [asked, shown] = ["", ""];

  const request = () => JSON.stringify(aggregateOf(current, columns));

  function keepInAddress() {
    const state = stateOf(current);
    if (chart) state.set("chart", chart);
    if (asked === request()) state.set("run", "1");
    setViewState(state);
  }

  function markIfStale() {
    const isStale = shown !== "" && shown !== request();
    result.classList.toggle("outdated", isStale);
    stale.hidden = !isStale || asked === request();
  }

  function changed() {
    code.update(aggregateOf(current, columns));
    keepInAddress();
    markIfStale();
  }

  function cancel() {
    running.abort();
    asked = "";
    status.replaceChildren("Cancelled.");
    form.querySelector(/** @type {"button"} */ ("button.run"))?.focus();
    changed();
  }

  async function run() {
    running.abort();
    running = new AbortController();
    const ownSignal = AbortSignal.any([signal, running.signal]);
    const { stored, reading } = aggregateOf(current, columns);
    const terms = namedTerms(current);
    // One more than is shown tells whether there are more.
    const isBounded = typeof reading.limit === "string" || (reading.limit ?? Infinity) <= GROUPS_MAX;
    const body = { ...stored, ...reading, ...(!isBounded && { limit: GROUPS_MAX + 1 }) };
    asked = request();
    markIfStale();
    const progress = h("span", {}, "Running…");
    const onRetry = (/** @type {Error} */ error) => progress.replaceChildren(`${error.message} Trying again…`);
    status.replaceChildren(progress, " ", h("button", { class: "link", click: cancel }, "Cancel"));
    try {
      const reply = await untilAnswered(ownSignal, () => {
        progress.replaceChildren("Running…");
        return timedAggregate(name, body, ownSignal);
      }, onRetry);
      const answer = {
        ...terms,
        columns,
        types: new Map(Object.entries(reply.columns)),
        rows: reply.rows.slice(0, GROUPS_MAX),
        hasMore: reply.rows.length > GROUPS_MAX,
        isOrdered: reading.orderBy !== undefined,
        zone: stored.timeZone ?? "UTC",
        took: age(reply.ms),
      };
      result.replaceChildren(...resultView(answer, chart, (kind) => {
        chart = kind;
        keepInAddress();
      }));
      status.replaceChildren();
      shown = asked;
    } catch (error) {
      if (ownSignal.aborted) return;
      status.replaceChildren(problem(error));
      result.replaceChildren();
      shown = "";
    }
    markIfStale();
  }

  const stale = h(
    "p",
    { class: "faint query-status", hidden: true },
    "The query has changed. Run it to see its result.",
  );
  const form = queryForm(current, columns, changed, () => {
    run();
    keepInAddress();
  });
  code.update(aggregateOf(current, columns));
  if (opening.has("run")) run();
  else result.append(h("p", { class: "faint" }, "Run reads every row that matches, once."));
  return h("div", { class: "query" }, form, status, stale, result, code.element);
}

/**
 * @param {string} name
 * @param {object} body
 * @param {AbortSignal} signal
 */
async function timedAggregate(name, body, signal) {
  const start = performance.now();
  /** @type {{ columns: Record<string, string>, rows: Row[] }} */
  const reply = await post([name, "aggregate"], body, signal, TIMEOUT_MS, { typed: "true" });
  return { ...reply, ms: performance.now() - start };
}
