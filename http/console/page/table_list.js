// The list of tables, with its search. On a phone it folds away behind a button.
import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { rove } from "./roving.js";

/** A shorter list is read at a glance. */
const SEARCH_TABLES_MIN = 8;

export class TableList {
  /** @type {string[] | undefined} Undefined until the server has answered. */
  #names;
  #current = "";
  #search = h("input", { type: "search", "aria-label": "Find a table", placeholder: "Find a table", hidden: true });
  #tally = h("span", { role: "status" });
  #links = h("nav", { "aria-label": "Tables" });
  #placeStop = rove(this.#links, "a");
  #toggle = h("button", { class: "unfold", "aria-expanded": "false", click: () => this.#unfold(!this.#isUnfolded) });
  #panel = h("div", { class: "panel" }, h("h2", {}, "Tables", this.#tally), this.#search, this.#links);
  element = h("div", { class: "tables", hidden: true }, this.#toggle, this.#panel);

  constructor() {
    this.#search.addEventListener("input", () => this.#draw());
    this.#search.addEventListener("keydown", (event) => {
      const first = this.#links.querySelector("a");
      if (!first || (event.key !== "Enter" && event.key !== "ArrowDown")) return;
      event.preventDefault();
      first.focus();
      if (event.key === "Enter") first.click();
    });
    this.#links.addEventListener("click", () => {
      if (!this.#isUnfolded) return;
      this.#unfold(false);
      this.#toggle.focus();
    });
  }

  /** @param {string[] | undefined} names Undefined hides the list. */
  setNames(names) {
    if (JSON.stringify(names) === JSON.stringify(this.#names)) return;
    this.#names = names;
    this.element.hidden = !names;
    this.#search.hidden = (names?.length ?? 0) < SEARCH_TABLES_MIN;
    if (this.#search.hidden) this.#search.value = "";
    this.#draw();
  }

  /** @param {string} name */
  setCurrent(name) {
    if (name === this.#current) return;
    this.#current = name;
    this.#markCurrent();
    this.#revealCurrent();
  }

  get #isUnfolded() {
    return this.#toggle.ariaExpanded === "true";
  }

  /** @param {boolean} isUnfolded */
  #unfold(isUnfolded) {
    this.#toggle.ariaExpanded = String(isUnfolded);
    this.#revealCurrent();
  }

  #draw() {
    const names = this.#names ?? [];
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const found = names.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
    const wasEmpty = !this.#links.querySelector("a");
    const focused = this.#links.querySelector("a:focus")?.textContent;
    const links = found.map(linkOf);
    this.#links.replaceChildren(...links);
    if (found.length === 0) this.#links.append(h("p", { class: "faint" }, names.length ? "None matches" : "None"));
    this.#tally.textContent = (found.length < names.length ? `${count(found.length)} of ` : "") + count(names.length);
    this.#toggle.textContent = counted(names.length, "table");
    this.#markCurrent();
    links.find((link) => link.textContent === focused)?.focus({ preventScroll: true });
    if (wasEmpty) this.#revealCurrent();
  }

  #markCurrent() {
    for (const link of this.#links.querySelectorAll("a")) {
      link.ariaCurrent = link.textContent === this.#current ? "page" : null;
    }
    this.#placeStop();
  }

  /** `scrollIntoView` would also move the place that the first Tab starts from, past the skip link. */
  #revealCurrent() {
    const link = this.#links.querySelector("[aria-current]")?.getBoundingClientRect();
    const list = this.#links.getBoundingClientRect();
    if (!link || (link.top >= list.top && link.bottom <= list.bottom)) return;
    this.#links.scrollTop += link.top - list.top - list.height / 2;
  }
}

/**
 * Names often differ only at their ends, so a long one is wrapped, at a separator if it has one, and never cut.
 * @param {string} name
 */
function linkOf(name) {
  const parts = name.split(/(?<=[_.])/).flatMap((part, index) => [index > 0 && h("wbr"), part]);
  return h("a", { href: linkTo(name), "aria-label": name }, parts);
}
