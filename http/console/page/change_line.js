// Draws one change: as a line of the tail, and in full.
import { openableLine, openDialog } from "./dialog.js";
import { badge, h } from "./dom.js";
import { isNumeric, partitionName, partOf, textOf, valueOf } from "./format.js";

/** @import { Change, Row } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {[name: string, type: string]} Column */

const TONES = new Map([["insert", "good"], ["update", "accent"], ["upsert", "accent"], ["delete", "bad"]]);

/** A line gives both values of this many columns, and names the others that changed. */
const DIFFERENCES_MAX = 3;
/** A longer value is cut to this much, from a little before the place where it differs. */
const EXCERPT_CHARACTERS_MAX = 48;
const EXCERPT_LEAD_CHARACTERS = 16;

/**
 * @param {Change} change
 * @param {Column[]} columns
 * @param {boolean} hasUpdates Whether the tail has a column for what an update changed.
 * @param {AbortSignal} signal
 */
export function changeLine(change, columns, hasUpdates, signal) {
  const { before, after, time } = change;
  const changed = before && after ? columns.filter(([name]) => differ(before[name], after[name])) : [];
  const row = after ?? before;
  const cellOf = (/** @type {Column} */ column) => {
    const [name, type] = column;
    const value = valueOf(row?.[name], type);
    const shown = !after ? h("del", {}, value) : changed.includes(column) ? h("mark", {}, value) : value;
    return h("td", { class: isNumeric(type) && "number" }, shown);
  };
  return openableLine(
    () => openDialog("Change", fieldsOf(change, columns, changed), signal),
    h("td", { class: "faint time", title: time }, time.slice(11, 19), h("span", {}, time.slice(19, 23))),
    h("td", {}, badgesOf(change)),
    hasUpdates && h("td", { class: "differences" }, before && after && differencesOf(changed, before, after)),
    row ? columns.map(cellOf) : h("td", { colspan: columns.length }, partitionName(change.partition.values)),
  );
}

/**
 * @param {unknown} value
 * @param {unknown} other
 */
function differ(value, other) {
  return !Object.is(value, other) && (typeof value !== "object" || JSON.stringify(value) !== JSON.stringify(other));
}

/** @param {Change} change */
function badgesOf({ op, expired }) {
  return [badge(op, TONES.get(op) ?? "warn"), expired && badge("expired")];
}

/**
 * @param {Column[]} changed
 * @param {Row} before
 * @param {Row} after
 */
function differencesOf(changed, before, after) {
  const pairs = changed.slice(0, DIFFERENCES_MAX).map(([name, type]) => {
    const [old, now] = excerpts(before[name], after[name], type);
    return h(
      "p",
      {},
      h("bdi", { class: "name" }, name),
      " ",
      h("del", {}, old),
      " ",
      h("span", {}, "→ ", h("ins", {}, now)),
    );
  });
  const others = changed.slice(DIFFERENCES_MAX).flatMap(([name], index) => [index > 0 && ", ", h("bdi", {}, name)]);
  const more = others.length > 0 &&
    h("p", { class: "faint others" }, `${changed.length - pairs.length} more: `, others);
  return h("div", {}, pairs, more);
}

/**
 * Two values, cut so that the first place where they differ is in both.
 * @param {unknown} before
 * @param {unknown} after
 * @param {string} type
 */
function excerpts(before, after, type) {
  const [old, now] = [textOf(before, type), textOf(after, type)];
  let shared = 0;
  while (shared < old.length && old[shared] === now[shared]) shared++;
  const excess = Math.max(old.length, now.length) - EXCERPT_CHARACTERS_MAX;
  const start = Math.max(0, Math.min(excess, shared - EXCERPT_LEAD_CHARACTERS));
  const end = start + EXCERPT_CHARACTERS_MAX;
  const excerptOf = (/** @type {unknown} */ value, /** @type {string} */ text) =>
    value === null || text === "" ? valueOf(value, type) : partOf(text, start, end);
  return [excerptOf(before, old), excerptOf(after, now)];
}

/**
 * The columns that changed come first.
 * @param {Change} change
 * @param {Column[]} columns
 * @param {Column[]} changed
 */
function fieldsOf(change, columns, changed) {
  const { before, after, time, partition } = change;
  /** @type {[Child | Child[], Child | Child[]][]} */
  const fields = [[badgesOf(change), time]];
  if (Object.keys(partition.values).length > 0) fields.push([badge("partition"), partitionName(partition.values)]);
  for (const [name, type] of changed) {
    const values = [
      h("del", {}, valueOf(before?.[name], type, true)),
      h("ins", {}, valueOf(after?.[name], type, true)),
    ];
    fields.push([[h("bdi", {}, name), " ", badge("changed", "accent")], values]);
  }
  const row = after ?? before;
  const unchanged = row ? columns.filter((column) => !changed.includes(column)) : [];
  for (const [name, type] of unchanged) fields.push([name, valueOf(row?.[name], type, true)]);
  return fields;
}
