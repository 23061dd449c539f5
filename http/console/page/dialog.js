// A row or a change in full, over the page.
import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * Opens a dialog that lists named values. It closes when `signal` aborts, so it never outlives its view.
 * @param {string} title
 * @param {[Child | Child[], Child | Child[]][]} fields
 * @param {AbortSignal} signal
 */
export function openDialog(title, fields, signal) {
  const close = () => dialog.close();
  const list = h("dl", {}, fields.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
  // The list takes the focus, so that the arrow keys scroll it.
  const scroller = h("div", { class: "fields", tabindex: 0, autofocus: true }, list);
  const heading = h("header", {}, h("h2", {}, title), h("button", { click: close }, "Close"));
  const dialog = h("dialog", { class: "card", "aria-label": title }, heading, scroller);
  signal.addEventListener("abort", close);
  dialog.addEventListener("close", () => {
    signal.removeEventListener("abort", close);
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * A table's line that opens on a click, Enter or Space. A drag that selects some of its text is not a click.
 * @param {() => void} open
 * @param {...(Child | Child[])} cells
 */
export function openableLine(open, ...cells) {
  const line = h("tr", { tabindex: -1 }, ...cells);
  line.addEventListener("click", () => {
    if (!getSelection()?.toString()) open();
  });
  line.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    open();
  });
  return line;
}
