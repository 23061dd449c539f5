// A table's changes as they happen, newest first, with each update's before and after.
import { ApiError, get, repeat } from "./api.js";
import { badge, grid, h, problem, show } from "./dom.js";
import { headings, isNumeric, partitionName, valueOf } from "./format.js";

/** @import { Change, Description } from "./api.js" */

const CHANGES_SHOWN_MAX = 200;
const TONES = new Map([["insert", "good"], ["update", "accent"], ["upsert", "accent"], ["delete", "bad"]]);

/**
 * @param {string} name
 * @param {Description} description
 * @param {AbortSignal} signal
 */
export function tail(name, { definition }, signal) {
  const columns = Object.entries(definition.columns);
  const [notice, body] = [h("div"), h("tbody")];
  const status = h("span", { class: "faint", role: "status" }, "Connecting…");
  const button = h("button", { click: toggle }, "Pause");
  let from = "latest";
  /** @type {AbortController | null} Null while paused. */
  let running = null;

  function toggle() {
    running?.abort();
    running = running ? null : new AbortController();
    button.textContent = running ? "Pause" : "Resume";
    if (running) follow(AbortSignal.any([signal, running.signal]));
    else status.textContent = "Paused";
  }

  /** @param {AbortSignal} signal */
  function follow(signal) {
    let wait = "0";
    repeat(signal, 200, async () => {
      /** @type {{ changes: Change[], cursor: string, caughtUp: boolean }} */
      const page = await get([name, "changes"], { from, wait, limit: String(CHANGES_SHOWN_MAX) }, signal);
      body.prepend(...page.changes.map((change) => lineOf(columns, change)).reverse());
      // Nobody can read a busy table's every change, so the tail stays at the present and marks the gap.
      const behind = !page.caughtUp && page.changes.length > 0;
      if (behind) body.prepend(h("tr", { class: "gap" }, h("td", { colspan: columns.length + 2 }, "Skipped ahead")));
      while (body.rows.length > CHANGES_SHOWN_MAX) body.deleteRow(-1);
      from = behind ? "latest" : page.cursor;
      wait = behind ? "0" : "20";
      status.textContent = body.rows.length ? "Following" : "Following. Changes show here as they are written.";
      show(notice);
    }, (error) => {
      if (error instanceof ApiError && error.code === "cursor_expired") from = "latest";
      wait = "0";
      status.textContent = "Trying again…";
      show(notice, problem(error));
    });
  }

  toggle();
  return h(
    "div",
    {},
    notice,
    h("div", { class: "toolbar" }, button, status),
    h("div", { class: "card sheet" }, grid(["Time (UTC)", "Change", ...headings(columns)], body)),
  );
}

/**
 * @param {[string, string][]} columns
 * @param {Change} change
 */
function lineOf(columns, { op, before, after, time, partition }) {
  const cells = !before && !after ? [h("td", { colspan: columns.length }, partitionName(partition.values))] : columns
    .map(([name, type]) => {
      const changed = before && (!after || JSON.stringify(before[name]) !== JSON.stringify(after[name]));
      const old = changed && h("del", {}, valueOf(before[name], type));
      const now = after && (changed ? h("ins", {}, valueOf(after[name], type)) : valueOf(after[name], type));
      return h("td", { class: isNumeric(type) && "number" }, old, old && now && " → ", now);
    });
  const when = h("td", { class: "faint", title: time }, time.slice(11, 23));
  return h("tr", {}, when, h("td", {}, badge(op, TONES.get(op) ?? "warn")), cells);
}
