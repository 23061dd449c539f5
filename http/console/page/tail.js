// A table's latest changes as they happen, newest first. Whatever breaks their sequence is marked where it happened.
import { hasCode, isOutage, repeat } from "./api.js";
import { ChangeSheet } from "./change_sheet.js";
import { h, problem, show } from "./dom.js";
import { Feed } from "./feed.js";

/** @import { Description } from "./api.js" */

const PAUSE_MS = 200;
const PAUSE_MS_MAX = 2000;

/**
 * @param {string} name
 * @param {Description} description
 * @param {AbortSignal} signal
 */
export function tail(name, { definition }, signal) {
  const feed = new Feed(name);
  const sheet = new ChangeSheet(definition.primaryKey !== undefined, signal);
  const failure = h("div");
  const [state, tally] = [h("span", { role: "status" }), h("span")];
  const button = h("button", { click: toggle }, "Pause");
  /** @type {AbortController | null} Null while paused. */
  let running = null;

  function toggle() {
    running?.abort();
    running = running ? null : new AbortController();
    button.textContent = running ? "Pause" : "Resume";
    show(state, running ? "Connecting…" : "Paused.");
    show(tally);
    if (running) follow(AbortSignal.any([signal, running.signal]));
  }

  /** @param {AbortSignal} signal */
  function follow(signal) {
    // After a pause or a failure the first read does not wait, so that the status is soon true.
    let mayWait = false;
    repeat(signal, PAUSE_MS, async () => {
      const step = await feed.step(mayWait, signal);
      mayWait = step.columns !== undefined;
      sheet.add(step);
      show(state, !step.columns ? "Waiting for the table." : step.isFarBehind ? "Catching up…" : "Following.");
      show(tally, !step.isFarBehind && sheet.summary());
      show(failure);
      if (!step.columns) return PAUSE_MS_MAX;
      if (step.isFarBehind) return PAUSE_MS;
      // Skimming is work for the server, so the tail of a busy table rests for longer.
      return Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS, 4 * (step.skimMs ?? 0)));
    }, (error) => {
      mayWait = false;
      show(state, hasCode(error, "forbidden") ? "Not following." : "Trying again…");
      show(failure, !isOutage(error) && problem(error));
    });
  }

  toggle();
  const status = h("p", { class: "faint unless-stale" }, state, " ", tally);
  return h("div", {}, failure, h("div", { class: "toolbar" }, button, status), sheet.element);
}
