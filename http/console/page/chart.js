// The chart of changes a second, drawn from readings of a table's running total.
import { h, show, svg } from "./dom.js";

const WINDOW_MS = 60_000;
const HEIGHT = 100;

export class RateChart {
  element = h("div", { class: "chart" });
  /** @type {{ from: number, to: number, rate: number }[]} */
  #spans = [];
  /** @type {{ at: number, total: number } | undefined} */
  #last;

  /**
   * Takes a reading, and returns the rate since the one before.
   * @param {number} total
   */
  add(total) {
    const at = performance.now();
    // The total starts again when the buckets are replaced, which leaves that span unknown.
    if (this.#last && total >= this.#last.total) {
      this.#spans.push({ from: this.#last.at, to: at, rate: (total - this.#last.total) * 1000 / (at - this.#last.at) });
    }
    this.#last = { at, total };
    this.#spans = this.#spans.filter((span) => span.to > at - WINDOW_MS);
    this.#draw(at);
    return this.#spans.at(-1)?.rate;
  }

  /** @param {number} now */
  #draw(now) {
    // The window opens ten seconds at a time, so that a new chart is not mostly empty.
    const width = Math.min(WINDOW_MS, 10_000 * Math.ceil((now - (this.#spans[0]?.from ?? now) + 1) / 10_000));
    const top = roundUp(Math.max(...this.#spans.map((span) => span.rate), 10));
    const x = (/** @type {number} */ at) => Math.max(0, Math.round(at - now + width));
    const y = (/** @type {number} */ rate) => (HEIGHT - rate / top * HEIGHT).toFixed(1);
    const points = this.#spans.map((span) => `${x(span.to)},${y(span.rate)}`);
    const [first] = this.#spans;
    const line = first && `M${x(first.from)},${y(first.rate)}L${points.join("L")}`;
    const label = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });
    show(
      this.element,
      h("div", { class: "y" }, [top, top / 2, 0].map((rate) => h("span", {}, label.format(rate)))),
      svg(
        "svg",
        {
          viewBox: `0 0 ${width} ${HEIGHT}`,
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": "Changes a second",
        },
        svg("path", { class: "rule", d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0,${at}H${width}`).join("") }),
        line && svg("path", { class: "area", d: `${line}V${HEIGHT}H${x(first.from)}Z` }),
        line && svg("path", { class: "line", d: line }),
      ),
      h(
        "div",
        { class: "x" },
        [`${width / 1000} s ago`, `${width / 2000} s`, "now"].map((text) => h("span", {}, text)),
      ),
    );
  }
}

/** @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
