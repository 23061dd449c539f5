// Tells that a table is no longer what it was, and says how.

/** @import { Columns } from "./conditions.js" */

export const DROPPED = "The table was dropped.";
export const MADE_AGAIN = "The table was dropped and made again.";

/**
 * The `schema` of a typed page of changes opens with its table's id, which a table that is made again does not share.
 * @param {string} schema
 * @param {string} other
 */
export function isSameTable(schema, other) {
  return schema.split(".")[0] === other.split(".")[0];
}

/**
 * How the columns differ, or "" if they do not. Names alone cannot tell a rename from a drop and an addition.
 * @param {Columns} before
 * @param {Columns} after
 */
export function columnChanges(before, after) {
  const gone = Object.keys(before).filter((name) => !Object.hasOwn(after, name));
  const added = Object.keys(after).filter((name) => !Object.hasOwn(before, name));
  const retyped = Object.keys(after).filter((name) => Object.hasOwn(before, name) && before[name] !== after[name]);
  const phrases = [
    ...gone.map((name) => `“${name}” was ${added.length > 0 ? "renamed or dropped" : "dropped"}`),
    ...added.map((name) => `“${name}” is new`),
    ...retyped.map((name) => `“${name}” is now ${after[name]}`),
  ];
  return phrases.length > 0 ? `The columns changed: ${phrases.join("; ")}.` : "";
}
