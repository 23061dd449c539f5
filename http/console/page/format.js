// Numbers, ages and cells as people read them.
import { h } from "./dom.js";

/** A cell shows this much. The row's dialog shows it all. */
const CELL_CHARACTERS_MAX = 200;

/** @param {number} value */
export function count(value) {
  return Math.round(value).toLocaleString("en-US");
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export function age(ms) {
  if (ms < 10_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 120_000) return `${Math.round(ms / 1000)} s`;
  if (ms < 7_200_000) return `${Math.round(ms / 60_000)} min`;
  return ms < 172_800_000 ? `${Math.round(ms / 3_600_000)} h` : `${Math.round(ms / 86_400_000)} days`;
}

/** @param {number} time */
export function clock(time) {
  return `${new Date(time).toISOString().slice(11, 19)} UTC`;
}

/** @param {string} type */
export function isNumeric(type) {
  return /^(int|float|decimal)/.test(type);
}

/**
 * @param {unknown} value
 * @param {string} type
 * @param {boolean} whole
 */
export function valueOf(value, type, whole = false) {
  if (value === undefined) return h("span", { class: "faint", title: "The reply had no such column" }, "?");
  if (value === null) return h("span", { class: "faint" }, "null");
  const text = textOf(value, type, whole ? 2 : 0);
  if (text === "") return h("span", { class: "faint" }, "empty");
  return partOf(text, 0, whole ? text.length : CELL_CHARACTERS_MAX);
}

/**
 * Whether text would be taken for null, for empty text, or for the same text without its outer spaces.
 * @param {string} text
 */
export function needsQuotes(text) {
  return text === "null" || text === "empty" || text !== text.trim();
}

/**
 * Text from `start` to `end`. Its quotes and the marks of its line breaks come from the stylesheet, and are not copied.
 * @param {string} text
 * @param {number} start
 * @param {number} end
 */
export function partOf(text, start, end) {
  // A cut may fall inside a surrogate pair.
  const part = text.slice(start, end).replace(/\p{Surrogate}/gu, "");
  const pieces = part.split(/(\n)/).map((piece) => piece === "\n" ? h("span", { class: "break" }, piece) : piece);
  const shown = [start > 0 && "…", ...pieces, end < text.length && "…"];
  // `bdi` keeps a right-to-left override in one value from reordering its neighbours.
  return h("bdi", { class: "value" }, needsQuotes(text) ? h("q", {}, shown) : shown);
}

/**
 * @param {unknown} value
 * @param {string} type
 */
export function textOf(value, type, indent = 0) {
  if (Object.is(value, -0)) return "-0";
  return typeof value === "string" && !type.startsWith("json") ? value : JSON.stringify(value, null, indent);
}

/** @param {[string, string][]} columns */
export function headings(columns) {
  return columns.map(([name, type]) =>
    h("th", { class: isNumeric(type) && "number", title: type }, h("bdi", {}, name))
  );
}

/**
 * @param {[string, string][]} columns
 * @param {Record<string, unknown>} row
 */
export function cellsOf(columns, row) {
  return columns.map(([name, type]) => h("td", { class: isNumeric(type) && "number" }, valueOf(row[name], type)));
}

/** @param {Record<string, unknown>} values */
export function partitionName(values) {
  const fields = Object.entries(values);
  if (fields.length === 0) return h("span", { class: "faint" }, "whole table");
  return h(
    "span",
    {},
    fields.map(([name, value]) =>
      h("span", { class: "field" }, h("bdi", { class: "faint" }, name), " ", valueOf(value, ""))
    ),
  );
}
