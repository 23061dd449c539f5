// Draws a page of rows, under headings that sort it.
import { openableLine, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { cellsOf, isNumeric, valueOf } from "./format.js";
import { ACROSS, rove } from "./roving.js";

/** @import { Row } from "./api.js" */
/** @import { Columns } from "./conditions.js" */
/** @typedef {{ column: string | null, reverse: boolean }} Order With no column, it is the order of a plain scan. */

export class RowSheet {
  #head = h("tr");
  #body = h("tbody");
  #placeHeadStop = rove(this.#head, "button", ACROSS);
  #placeBodyStop = rove(this.#body, "tr");
  element = h("div", { class: "grid" }, h("table", {}, h("thead", {}, this.#head), this.#body));
  #onOrder;
  #signal;

  /**
   * @param {(order: Order) => void} onOrder
   * @param {AbortSignal} signal
   */
  constructor(onOrder, signal) {
    this.#onOrder = onOrder;
    this.#signal = signal;
  }

  /**
   * @param {Columns} columns
   * @param {Row[]} rows
   * @param {Order} order
   */
  show(columns, rows, order) {
    const entries = Object.entries(columns);
    const focused = this.#head.querySelector("button:focus")?.closest("th")?.cellIndex;
    this.#head.replaceChildren(...entries.map(([name, type]) => this.#headingOf(name, type, order)));
    this.#body.replaceChildren(...rows.map((row) => this.#lineOf(entries, row)));
    if (focused !== undefined) this.#head.cells[focused]?.querySelector("button")?.focus({ preventScroll: true });
    this.#placeHeadStop();
    this.#placeBodyStop();
    this.element.scrollTop = 0;
  }

  /**
   * @param {string} name
   * @param {string} type
   * @param {Order} order
   */
  #headingOf(name, type, order) {
    const label = h("bdi", {}, name);
    if (type.startsWith("json")) return h("th", { title: "json, which has no order" }, label);
    const direction = order.column === name && (order.reverse ? "descending" : "ascending");
    const click = () => this.#onOrder(orderAfterClick(order, name));
    const button = h("button", { class: "sort", title: `${type}. Sort by it`, click }, label);
    return h("th", { class: isNumeric(type) && "number", "aria-sort": direction }, button);
  }

  /**
   * @param {[string, string][]} columns
   * @param {Row} row
   */
  #lineOf(columns, row) {
    const open = () =>
      openDialog("Row", columns.map(([name, type]) => [name, valueOf(row[name], type, true)]), this.#signal);
    return openableLine(open, cellsOf(columns, row));
  }
}

/**
 * A heading sorts upward, then downward, and then not at all.
 * @param {Order} order
 * @param {string} column
 * @returns {Order}
 */
function orderAfterClick(order, column) {
  if (order.column !== column) return { column, reverse: false };
  return order.reverse ? { column: null, reverse: false } : { column, reverse: true };
}
