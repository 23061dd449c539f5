// Decides what to draw of an aggregate's result: which group is the axis, which are series, and what is left out.
import { count, counted, isNumeric, needsQuotes } from "./format.js";
import { expressionOf, isZoned } from "./query_model.js";
import { clockText, DAY_MS } from "./scales.js";

/** @import { Row } from "./api.js" */
/** @import { NamedTerm } from "./query_model.js" */
/** @import { Answer } from "./query_result.js" */

/**
 * @typedef {object} Axis
 * @property {"time" | "number" | "category"} scale
 * @property {string} title
 * @property {{ at: number, label: string, rows: Row[] }[]} places In rising order of `at`.
 * @property {number} [step] How far apart neighbouring groups are, if they are regular. More than that is a gap.
 * @property {string} zone In which times are labelled.
 */

/**
 * Each series has a value for each place of the axis: as the server wrote it, or undefined if there is no such group.
 * @typedef {{ label: string, values: unknown[] }} Series
 * @typedef {{ kind: "line" | "bar", title: string, axis: Axis, series: Series[] }} Chart
 */

/** There are as many colours. */
const SERIES_MAX = 8;
const CATEGORIES_MAX = 50;
const CHARTS_MAX = 6;
const LABEL_CHARACTERS_MAX = 80;
const STEPS_MS = new Map([
  ["minute", 60_000],
  ["hour", 3_600_000],
  ["day", DAY_MS],
  ["week", 7 * DAY_MS],
  ["month", 30 * DAY_MS],
  ["year", 365 * DAY_MS],
]);
/** Their results are in the unit of their column, and so can share a scale. */
const SAME_UNIT = ["avg", "min", "max", "quantile"];

/** @param {unknown} value */
export function labelOf(value) {
  const isQuoted = typeof value === "string" && (value === "" || needsQuotes(value));
  const text = isQuoted ? `"${value}"` : String(value);
  return text.length > LABEL_CHARACTERS_MAX ? `${text.slice(0, LABEL_CHARACTERS_MAX)}…` : text;
}

/**
 * NaN for what has no place on a scale.
 * @param {unknown} value
 */
export function numberOf(value) {
  const number = value === null ? NaN : Number(value);
  return Number.isFinite(number) ? number : NaN;
}

/**
 * @param {NamedTerm} group
 * @param {Answer} answer
 */
function isTime({ fn, name }, { types }) {
  return STEPS_MS.has(fn) || /^(date|timestamp)/.test(types.get(name) ?? "");
}

/** @param {Answer} answer */
export function usualKind(answer) {
  return answer.groups.some((group) => isTime(group, answer)) ? "line" : "bar";
}

/**
 * @param {NamedTerm} group
 * @param {string} type
 */
function stepOf({ fn, argument }, type) {
  if (fn !== "truncate") return STEPS_MS.get(fn);
  return Number(argument) / 10 ** Number(type.match(/,\s*(\d+)\)/)?.[1] ?? 0);
}

/** @param {NamedTerm} group */
function isClock({ fn }) {
  return fn === "minute" || fn === "hour";
}

/**
 * @param {NamedTerm} group
 * @param {Answer} answer
 */
function titleOf(group, { columns, zone }) {
  const namesZone = isClock(group) || (zone !== "UTC" && isZoned(group, columns));
  return namesZone ? `${expressionOf(group)}, ${zone}` : expressionOf(group);
}

/**
 * The server writes a minute or an hour in UTC. A label has it on the clock by which it was grouped.
 * @param {NamedTerm} group
 * @param {unknown} value
 * @param {Answer} answer
 */
function groupLabel(group, value, { zone }) {
  return isClock(group) && value !== null ? clockText(Date.parse(String(value)), zone) : labelOf(value);
}

/**
 * An axis that is to scale, if the group's values and the kind of chart allow one.
 * @param {NamedTerm} group
 * @param {Answer} answer
 * @param {Chart["kind"]} kind
 * @param {string[]} notes
 * @returns {Axis | undefined}
 */
function scaledAxis(group, answer, kind, notes) {
  const type = answer.types.get(group.name) ?? "";
  const scale = isTime(group, answer) ? "time" : isNumeric(type) ? "number" : undefined;
  const step = stepOf(group, type);
  // A bar needs a width, and bars in an order of the query's own are a ranking.
  if (!scale || (kind === "bar" && (step === undefined || answer.isOrdered))) return undefined;
  const all = [...Map.groupBy(answer.rows, (row) => row[group.name])].map(([value, rows]) => {
    const at = scale === "time" ? Date.parse(String(value)) : numberOf(value);
    return { at, rows, label: groupLabel(group, value, answer) };
  });
  const places = all.filter(({ at }) => !Number.isNaN(at)).sort((a, b) => a.at - b.at);
  // Large integers and close instants may be the same double.
  if (places.length === 0 || new Set(places.map(({ at }) => at)).size < places.length) return undefined;
  const lost = all.filter(({ at }) => Number.isNaN(at)).map(({ label }) => label);
  if (lost.length > 0) notes.push(`Where ${labelOf(group.name)} is ${lost.join(" or ")}, it has no place on the axis.`);
  return { scale, title: titleOf(group, answer), places, step, zone: isClock(group) ? answer.zone : "UTC" };
}

/**
 * @param {NamedTerm} group
 * @param {Answer} answer
 * @param {string[]} notes
 * @returns {Axis}
 */
function categoryAxis(group, answer, notes) {
  const all = [...Map.groupBy(answer.rows, (row) => row[group.name])];
  if (all.length > CATEGORIES_MAX) {
    notes.push(`The first ${CATEGORIES_MAX} of ${count(all.length)} values of ${labelOf(group.name)} are drawn.`);
  }
  const places = all.slice(0, CATEGORIES_MAX)
    .map(([value, rows], at) => ({ at, rows, label: groupLabel(group, value, answer) }));
  return { scale: "category", title: titleOf(group, answer), places, step: 1, zone: "UTC" };
}

/**
 * A series for each value of the groups that are not on the axis. If there are too many, the largest are kept.
 * @param {Axis} axis
 * @param {NamedTerm[]} others
 * @param {NamedTerm} measure
 * @param {Answer} answer
 * @param {string[]} notes
 * @returns {Series[]}
 */
function seriesByGroup({ places }, others, measure, answer, notes) {
  const cells = places.flatMap(({ rows }, place) => rows.map((row) => ({ place, row })));
  const all = [...Map.groupBy(cells, ({ row }) => JSON.stringify(others.map(({ name }) => row[name]))).values()];
  if (all.length > SERIES_MAX) {
    const sizeOf = (/** @type {typeof cells} */ its) =>
      its.reduce((sum, { row }) => sum + Math.abs(numberOf(row[measure.name]) || 0), 0);
    all.sort((a, b) => sizeOf(b) - sizeOf(a));
    notes.push(`The ${SERIES_MAX} largest of ${count(all.length)} series are drawn.`);
  }
  return all.slice(0, SERIES_MAX).map((its) => {
    const values = places.map(() => /** @type {unknown} */ (undefined));
    for (const { place, row } of its) values[place] = row[measure.name];
    const labels = others.map((group) => groupLabel(group, its[0].row[group.name], answer));
    return { label: labels.join(" · "), values };
  });
}

/**
 * Measures of one column and unit share a chart.
 * @param {NamedTerm[]} measures
 */
function sharingScales(measures) {
  const byUnit = Map.groupBy(measures, (measure) => SAME_UNIT.includes(measure.fn) ? measure.column : measure);
  return [...byUnit.values()].flatMap((same) =>
    Array.from(
      { length: Math.ceil(same.length / SERIES_MAX) },
      (_, n) => same.slice(n * SERIES_MAX, (n + 1) * SERIES_MAX),
    )
  );
}

/**
 * @param {Answer} answer
 * @param {Chart["kind"]} kind
 * @returns {{ charts: Chart[], notes: string[] }}
 */
export function chartsOf(answer, kind) {
  const measures = answer.measures.filter(({ name }) => isNumeric(answer.types.get(name) ?? ""));
  if (answer.groups.length === 0) return { charts: [], notes: ["Add a group to draw a chart."] };
  if (measures.length === 0) return { charts: [], notes: ["Add a measure that is a number to draw a chart."] };
  /** @type {string[]} */
  const notes = [];
  const along = answer.groups.find((group) => isTime(group, answer)) ?? answer.groups[0];
  const others = answer.groups.filter((group) => group !== along);
  const axis = scaledAxis(along, answer, kind, notes) ?? categoryAxis(along, answer, notes);
  const sets = others.length > 0 ? measures.map((measure) => [measure]) : sharingScales(measures);
  if (sets.length > CHARTS_MAX) notes.push(`The first ${CHARTS_MAX} of ${sets.length} charts are drawn.`);
  const charts = sets.slice(0, CHARTS_MAX).map((set) => ({
    kind,
    axis,
    title: set.length > 1 ? set[0].column : expressionOf(set[0]),
    series: others.length > 0
      ? seriesByGroup(axis, others, set[0], answer, notes)
      : set.map(({ name }) => ({ label: labelOf(name), values: axis.places.map(({ rows }) => rows[0][name]) })),
  }));
  const values = charts.flatMap(({ series }) => series.flatMap(({ values }) => values));
  const blanks = values.filter((value) => value !== undefined && Number.isNaN(numberOf(value))).length;
  if (blanks > 0) notes.push(`Not drawn: ${counted(blanks, "value")} of null, NaN or infinity.`);
  return { charts, notes: [...new Set(notes)] };
}
