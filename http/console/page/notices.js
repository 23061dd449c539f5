// What is wrong with a table, and what is under way in it. The overview starts with these.
import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { counted } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Facts } from "./overview.js" */

/**
 * @param {string} key
 * @param {...Child} words
 */
function fault(key, ...words) {
  return h("p", { class: "problem", role: "alert", "data-key": key }, words);
}

/**
 * @param {string} key
 * @param {string} words
 */
function caution(key, words) {
  return h("p", { class: "caution", role: "status", "data-key": key }, words);
}

/** @param {string} text */
function lead(text) {
  return h("strong", {}, `${text} `);
}

/** @param {Facts} facts */
function faultsOf({ description: { lake, view, rollup, consumers = [], groups = [] }, dependents, failures }) {
  const expired = [
    ...consumers.filter(({ expired }) => expired).map(({ name }) => `The consumer ${name}`),
    ...groups.filter(({ expired }) => expired).map(({ name }) => `The group ${name}`),
  ];
  return [
    view?.error && fault("view", lead("This view cannot catch up."), view.error),
    rollup?.error && fault("rollup", lead("This rollup cannot catch up."), rollup.error),
    lake?.error && fault("lake", lead("The lake cannot be updated."), lake.error),
    ...[...dependents].map(([name, { view, rollup }]) => {
      const error = (view ?? rollup)?.error;
      const link = h("a", { href: linkTo(name) }, name);
      const words = h("strong", {}, `The ${view ? "view" : "rollup"} `, link, " cannot catch up. ");
      return error && fault(`dependent ${name}`, words, error);
    }),
    ...expired.map((who) =>
      fault(
        who,
        lead(`${who} has expired.`),
        "The changes that it lacks are no longer kept. Drop it to start it again.",
      )
    ),
    ...[...failures].map(([what, why]) => fault(what, lead(`Cannot read ${what}.`), why)),
  ];
}

/** @param {Facts} facts */
function cautionsOf({ description: { erasing, building = [], lake, rollup, ignored } }) {
  return [
    erasing &&
    caution("erasing", "An erasure is under way. Earlier versions of its rows are stored until upkeep has ended it."),
    ...building.map((name) => caution(`index ${name}`, `The index ${name} is being built, and is not in use yet.`)),
    rollup && rollup.skipped > 0 &&
    caution("skipped", `This rollup has skipped ${counted(rollup.skipped, "row")} that could not merge.`),
    ignored && caution(
      "ignored",
      `This rollup cannot take rows out, so it has ignored ${counted(ignored.deletes, "delete")} and ` +
        `${counted(ignored.resets, "reset")} of its source.`,
    ),
    ...lake?.warnings?.map((warning) => caution(warning, warning)) ?? [],
  ];
}

/** @param {Facts} facts */
export function noticesOf(facts) {
  return [...faultsOf(facts), ...cautionsOf(facts)];
}
