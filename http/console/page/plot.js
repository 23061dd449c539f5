// Draws a line or bar chart. Its legend gives the exact values at the place that the pointer or the arrow keys pick.
import { h, svg } from "./dom.js";
import { labelOf, numberOf } from "./plot_data.js";
import { numberTicks, timeTicks } from "./scales.js";

/** @import { Axis, Chart, Series } from "./plot_data.js" */
/** @typedef {ReturnType<typeof frameOf>} Frame */

// In pixels.
const PLOT_HEIGHT = 200;
const MARGIN = 10;
const CHARACTER_WIDTH = 6.8;
const TICK_SPACING = 95;
const BAR_SLOT_MAX = 90;
const DOT_SPACING_MIN = 14;

/** Such a group may have rows all the same, which a limit has left out. */
const ABSENT = "not in the result";
/** Room for a date and a time, before the mark of a cut. */
const SLANTED_CHARACTERS_MAX = 17;
/** Months and days vary in length, so neighbours may be this many steps apart. */
const GAP_STEPS = 1.6;

/**
 * Maps `low` to `from` and `high` to `to`. Halves are taken since the difference of two doubles may overflow.
 * @param {number} low
 * @param {number} high
 * @param {number} from
 * @param {number} to
 */
function linear(low, high, from, to) {
  return (/** @type {number} */ value) => {
    const share = high === low ? 0.5 : (value / 2 - low / 2) / (high / 2 - low / 2);
    return Math.round((from + share * (to - from)) * 10) / 10;
  };
}

/**
 * The scales. That of the values always has zero on it.
 * @param {Chart} chart
 * @param {number} width
 */
function frameOf({ kind, axis, series }, width) {
  const numbers = series.flatMap(({ values }) => values.map(numberOf)).filter((value) => !Number.isNaN(value));
  const low = numbers.reduce((least, value) => Math.min(least, value), 0);
  const high = numbers.reduce((most, value) => Math.max(most, value), 0) || (low === 0 ? 1 : 0);
  const stepMin = numbers.every(Number.isInteger) ? 1 : undefined;
  const yTicks = numberTicks(low, high, 6, { covers: true, stepMin });
  const left = MARGIN + CHARACTER_WIDTH * Math.max(...yTicks.map(({ label }) => label.length));
  const right = width - MARGIN;
  const bottom = MARGIN + PLOT_HEIGHT;
  const y = linear(Math.min(low, yTicks[0].at), Math.max(high, yTicks[yTicks.length - 1].at), bottom, MARGIN);
  const padding = kind === "bar" || axis.scale === "category" ? (axis.step ?? 0) / 2 : 0;
  const [first, last] = [axis.places[0].at, axis.places[axis.places.length - 1].at];
  const x = linear(first - padding, last + padding, left + 4, right - 4);
  const slot = (right - left - 8) / ((last - first) / (axis.step ?? Infinity) + 1);
  return { left, right, bottom, x, y, yTicks, slot, first, last };
}

/**
 * @param {Axis} axis
 * @param {Frame} frame
 */
function scaledLabels({ scale, zone, step, places }, { left, right, bottom, x, first, last }) {
  const wanted = Math.max(2, (right - left) / TICK_SPACING);
  const stepMin = places.every(({ at }) => Number.isInteger(at)) ? 1 : undefined;
  const round = () =>
    scale === "time" ? timeTicks(first, last, wanted, zone, step ?? 0) : numberTicks(first, last, wanted, { stepMin });
  const found = places.length > 1 ? round() : [];
  const ticks = found.length > 0 ? found : places.slice(0, 1);
  const labels = ticks.flatMap(({ at, label }) => {
    const half = label.length * CHARACTER_WIDTH / 2;
    const centre = Math.max(half, Math.min(x(at), right + MARGIN - half));
    return [
      svg("path", { class: "tick", d: `M${x(at)},${bottom}v4` }),
      svg("text", { class: "x", x: centre, y: bottom + 17, "text-anchor": "middle" }, label),
    ];
  });
  return { labels, height: 22 };
}

/**
 * Labels that do not fit side by side are slanted, and if need be only some are shown.
 * @param {Axis} axis
 * @param {Frame} frame
 */
function categoryLabels({ places }, { bottom, x, slot }) {
  const longest = Math.max(...places.map(({ label }) => label.length));
  if (longest * CHARACTER_WIDTH + 6 <= slot) {
    const labels = places.map(({ at, label }) =>
      svg("text", { class: "x", x: x(at), y: bottom + 17, "text-anchor": "middle" }, label)
    );
    return { labels, height: 22 };
  }
  const every = Math.ceil(15 / slot);
  const labels = places.filter((_, index) => index % every === 0).map(({ at, label }) => {
    const room = Math.min(SLANTED_CHARACTERS_MAX, Math.floor(x(at) / Math.SQRT1_2 / CHARACTER_WIDTH));
    const text = label.length > room ? `${label.slice(0, room - 1)}…` : label;
    const transform = `translate(${x(at) + 3},${bottom + 12}) rotate(-45)`;
    return svg("text", { class: "x", transform, "text-anchor": "end" }, text);
  });
  return { labels, height: 18 + Math.min(longest, SLANTED_CHARACTERS_MAX) * CHARACTER_WIDTH * Math.SQRT1_2 };
}

/**
 * The line breaks at a null, and where groups are missing from a regular axis. A point with no neighbour is a dot.
 * @param {Series} series
 * @param {Axis} axis
 * @param {Frame} frame
 */
function lineOf({ values }, { places, step = Infinity }, { x, y, left, right }) {
  /** @type {string[][]} */
  const runs = [];
  /** @type {number | undefined} */
  let before;
  for (const [index, { at }] of places.entries()) {
    if (values[index] === undefined) continue;
    const value = numberOf(values[index]);
    if (!Number.isNaN(value)) {
      if (before === undefined || at - before > step * GAP_STEPS) runs.push([]);
      runs[runs.length - 1].push(`${x(at)},${y(value)}`);
    }
    before = Number.isNaN(value) ? undefined : at;
  }
  const isSparse = (right - left) / places.length >= DOT_SPACING_MIN;
  const dots = runs.filter((run) => isSparse || run.length === 1).flat();
  return [
    svg("path", { class: "line", d: runs.map((run) => `M${run.join("L")}`).join("") }),
    svg("path", { class: "dots", d: dots.map((point) => `M${point}h0`).join("") }),
  ];
}

/**
 * A value that is not zero has a bar, however small it is.
 * @param {Chart} chart
 * @param {number} index Of the series.
 * @param {Frame} frame
 */
function barsOf({ series, axis }, index, { x, y, slot }) {
  const width = Math.min(slot, BAR_SLOT_MAX * Math.sqrt(series.length)) * 0.8 / series.length;
  return axis.places.flatMap(({ at }, place) => {
    const value = numberOf(series[index].values[place]);
    if (Number.isNaN(value)) return [];
    const height = value === 0 ? 0 : Math.max(1, Math.abs(y(value) - y(0)));
    const left = x(at) + (index - series.length / 2) * width;
    return svg("rect", { x: left, y: value > 0 ? y(0) - height : y(0), width: Math.max(0.6, width), height });
  });
}

/**
 * @param {Chart} chart
 * @param {Frame} frame
 * @param {SVGElement} cursor
 */
function drawing(chart, frame, cursor) {
  const { kind, title, axis, series } = chart;
  const { left, right, bottom, y, yTicks } = frame;
  const { labels, height } = axis.scale === "category" ? categoryLabels(axis, frame) : scaledLabels(axis, frame);
  const label = `${kind === "line" ? "Line" : "Bar"} chart of ${title} by ${axis.title}. The result has its values.`;
  return svg(
    "svg",
    { width: right + MARGIN, height: bottom + height, role: "img", "aria-label": label },
    yTicks.flatMap(({ at, label }) => [
      svg("path", { class: at === 0 ? "tick" : "rule", d: `M${left},${y(at)}H${right}` }),
      svg("text", { class: "y", x: left - 6, y: y(at) + 4, "text-anchor": "end" }, label),
    ]),
    labels,
    cursor,
    series.map((one, index) =>
      svg("g", { class: `series s${index}` }, kind === "line" ? lineOf(one, axis, frame) : barsOf(chart, index, frame))
    ),
  );
}

/** @param {Chart} chart */
export function plot(chart) {
  const { places } = chart.axis;
  const cursor = svg("path", { class: "cursor" });
  const canvas = h("div", { class: "canvas", tabindex: 0, role: "group", "aria-label": "Arrow keys pick a place" });
  const legend = h("ul", { class: "legend", "aria-label": "Legend", "aria-live": "polite", "aria-atomic": "true" });
  /** @type {Frame | undefined} */
  let frame;
  /** @type {number | undefined} */
  let picked;

  /** @param {number | undefined} place */
  function pick(place) {
    picked = place;
    cursor.setAttribute(
      "d",
      frame && place !== undefined ? `M${frame.x(places[place].at)},${MARGIN}V${frame.bottom}` : "",
    );
    const entries = chart.series.map(({ label, values }, index) => {
      const value = place !== undefined && (values[place] === undefined ? ABSENT : labelOf(values[place]));
      return h("li", { class: `s${index}` }, h("bdi", {}, label), value && [" ", h("strong", {}, value)]);
    });
    if (place !== undefined) entries.unshift(h("li", { class: "place" }, h("bdi", {}, places[place].label)));
    legend.replaceChildren(...entries);
  }

  canvas.addEventListener("pointermove", ({ clientX }) => {
    const pointer = clientX - canvas.getBoundingClientRect().left;
    const distances = places.map(({ at }) => Math.abs((frame?.x(at) ?? 0) - pointer));
    const nearest = distances.indexOf(Math.min(...distances));
    if (nearest !== picked) pick(nearest);
  });
  canvas.addEventListener("keydown", (event) => {
    const last = places.length - 1;
    const moves = { ArrowLeft: (picked ?? last + 1) - 1, ArrowRight: (picked ?? -1) + 1, Home: 0, End: last };
    const next = new Map(Object.entries(moves)).get(event.key);
    if (next === undefined || event.altKey) return;
    event.preventDefault();
    pick(Math.max(0, Math.min(last, next)));
  });
  let width = 0;
  new ResizeObserver(() => {
    if (canvas.clientWidth === width || canvas.clientWidth === 0) return;
    width = canvas.clientWidth;
    // Drawing changes the height, and an observer must not resize what it observes.
    requestAnimationFrame(() => {
      frame = frameOf(chart, width);
      canvas.replaceChildren(drawing(chart, frame, cursor));
      pick(picked);
    });
  }).observe(canvas);
  pick(undefined);
  return h(
    "figure",
    { class: "plot" },
    h("figcaption", {}, h("bdi", {}, labelOf(chart.title))),
    canvas,
    h("p", { class: "axis-title" }, h("bdi", {}, labelOf(chart.axis.title))),
    legend,
  );
}
