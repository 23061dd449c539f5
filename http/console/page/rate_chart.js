// The overview's chart of changes a second.
import { h, svg } from "./dom.js";
import { WINDOW_MS } from "./rate.js";

/** @import { RateMeter } from "./rate.js" */

const HEIGHT = 100;
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

/**
 * Each reading's rate is level across the time since the one before, so a burst's area is its size.
 * @param {RateMeter} meter
 */
export function rateChart({ spans, average }) {
  const from = spans[0]?.from ?? 0;
  const now = spans.at(-1)?.to ?? 0;
  // The window opens ten seconds at a time, so that a new chart is not mostly empty.
  const width = Math.min(WINDOW_MS, 10_000 * Math.ceil((now - from + 1) / 10_000));
  const top = roundUp(Math.max(...spans.map((span) => span.rate), 10));
  const x = (/** @type {number} */ at) => Math.max(0, Math.round(at - now + width));
  const y = (/** @type {number} */ rate) => (HEIGHT - rate / top * HEIGHT).toFixed(1);
  const line = `M${spans.map((span) => `${x(span.from)},${y(span.rate)}H${x(span.to)}`).join("L")}`;
  const viewBox = `0 0 ${width} ${HEIGHT}`;
  return h(
    "div",
    { class: "chart" },
    h("div", { class: "y" }, [top, top / 2, 0].map((rate) => h("span", {}, COMPACT.format(rate)))),
    svg(
      "svg",
      { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": "Changes a second, and their average" },
      svg("path", { class: "rule", d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0,${at}H${width}`).join("") }),
      average && [
        svg("path", { class: "area", d: `${line}V${HEIGHT}H${x(from)}Z` }),
        svg("path", { class: "line", d: line }),
        svg("path", { class: "average", d: `M${x(from)},${y(average.rate)}H${width}` }),
      ],
    ),
    h("div", { class: "x" }, [`${width / 1000} s ago`, `${width / 2000} s`, "now"].map((text) => h("span", {}, text))),
  );
}

/** @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
