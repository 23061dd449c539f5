// Makes a list one stop for the Tab key, with the arrow keys moving inside it.

const DOWN = { back: "ArrowUp", on: "ArrowDown" };
export const ACROSS = { back: "ArrowLeft", on: "ArrowRight" };

/**
 * Returns a function to call when the items have changed. The stop is then the item that has the focus, or else the
 * current one, or else the first.
 * @param {HTMLElement} list
 * @param {string} selector Matches the items.
 */
export function rove(list, selector, keys = DOWN) {
  const items = () => /** @type {HTMLElement[]} */ ([...list.querySelectorAll(selector)]);

  function placeStop() {
    const all = items();
    const stop = all.find((item) => item === document.activeElement) ??
      all.find((item) => item.hasAttribute("aria-current")) ?? all[0];
    for (const item of all) item.tabIndex = item === stop ? 0 : -1;
  }

  list.addEventListener("focusin", placeStop);
  list.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const all = items();
    const at = all.findIndex((item) => item === event.target);
    const moves = new Map([[keys.back, at - 1], [keys.on, at + 1], ["Home", 0], ["End", all.length - 1]]);
    const to = moves.get(event.key);
    if (at < 0 || to === undefined) return;
    event.preventDefault();
    all[to]?.focus();
  });
  return placeStop;
}
