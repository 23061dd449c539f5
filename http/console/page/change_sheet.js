// The tail's table of changes. Lines from before an alteration stay under the headings that they had.
import { changeLine } from "./change_line.js";
import { h, show } from "./dom.js";
import { LATEST_CHANGES } from "./feed.js";
import { count, counted, headings } from "./format.js";
import { rove } from "./roving.js";

/** @import { Columns } from "./conditions.js" */
/** @import { Step } from "./feed.js" */

const CHANGE_LINES = "tr[tabindex]";

export class ChangeSheet {
  #head = h("tr");
  #body = h("tbody");
  #foot = h("footer", { class: "faint", hidden: true });
  #placeStop = rove(this.#body, CHANGE_LINES);
  #grid = h("div", { class: "grid" }, h("table", {}, h("thead", {}, this.#head), this.#body));
  element = h("div", { class: "card sheet tail" }, this.#grid, this.#foot);
  /** @type {Columns} */
  #columns = {};
  #shown = 0;
  #unshown = 0;
  #isUnshownExact = true;
  #hasUpdates;
  #signal;

  /**
   * @param {boolean} hasUpdates
   * @param {AbortSignal} signal
   */
  constructor(hasUpdates, signal) {
    this.#hasUpdates = hasUpdates;
    this.#signal = signal;
  }

  /** @param {Step} step */
  add({ columns = this.#columns, news, skipped, changes }) {
    if (skipped.changes > 0) {
      this.#keepLatest(0);
      this.#unshown += skipped.changes;
    }
    this.#isUnshownExact &&= skipped.isExact;
    // A log may be made again as a table with a key.
    const hasUpdates = this.#hasUpdates || changes.some(({ before, after }) => before && after);
    if (hasUpdates !== this.#hasUpdates || JSON.stringify(columns) !== JSON.stringify(this.#columns)) {
      this.#setHeadings(columns, hasUpdates);
    }
    const width = this.#head.cells.length;
    for (const text of news) this.#body.prepend(h("tr", { class: "gap" }, h("td", { colspan: width }, text)));
    const entries = Object.entries(columns);
    this.#body.prepend(...changes.map((change) => changeLine(change, entries, hasUpdates, this.#signal)).reverse());
    this.#shown += changes.length;
    if (this.#shown > LATEST_CHANGES) this.#keepLatest(LATEST_CHANGES);
    this.#placeStop();
    this.#foot.hidden = this.#unshown === 0;
    show(this.#foot, `Skipped ${this.#atLeast()}${counted(this.#unshown, "earlier change")}.`);
  }

  summary() {
    if (this.#unshown === 0) return this.#shown === 0 ? "Changes show here as they are written." : "";
    return `These are the latest ${this.#shown} of ${this.#atLeast()}${count(this.#shown + this.#unshown)} changes.`;
  }

  #atLeast() {
    return this.#isUnshownExact ? "" : "at least ";
  }

  /**
   * @param {Columns} columns
   * @param {boolean} hasUpdates
   */
  #setHeadings(columns, hasUpdates) {
    if (this.#shown > 0) this.#body.prepend(h("tr", { class: "former" }, [...this.#head.cells]));
    this.#columns = columns;
    this.#hasUpdates = hasUpdates;
    const own = ["Time (UTC)", "Change", ...hasUpdates ? ["What changed"] : []].map((title) => h("th", {}, title));
    this.#head.replaceChildren(...own, ...headings(Object.entries(columns)));
  }

  /** @param {number} changes */
  #keepLatest(changes) {
    const hadFocus = this.#body.contains(document.activeElement);
    const firstToGo = this.#body.querySelectorAll(CHANGE_LINES)[changes];
    while (firstToGo?.parentNode) this.#body.deleteRow(-1);
    this.#unshown += this.#shown - changes;
    this.#shown = changes;
    if (!hadFocus || this.#body.contains(document.activeElement)) return;
    this.#grid.tabIndex = -1;
    this.#grid.focus({ preventScroll: true });
  }
}
