// Who follows a table's changes, and how far behind each is.
import { linkTo } from "./address.js";
import { badge, card, h } from "./dom.js";
import { age, counted } from "./format.js";

/** @import { Description, Lag } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Facts } from "./overview.js" */
/** @typedef {{ lag: Lag, error?: string, expired?: true }} Standing */

const LONG_LAG_MS = 120_000;

/** @param {Standing} standing */
function badgesOf({ lag, error, expired }) {
  if (expired) return [badge("expired", "bad")];
  const failing = error !== undefined && badge("failing", "bad");
  if (lag.changes === 0 && !lag.more) return [failing || badge("up to date", "good")];
  const behind = `${lag.more ? "at least " : ""}${counted(lag.changes, "change")} · ${age(lag.ms)}`;
  return [failing, badge(behind, lag.ms > LONG_LAG_MS ? "warn" : "accent")];
}

/**
 * @param {string} key
 * @param {Child} name
 * @param {Standing | undefined} standing
 * @param {...Child} note
 */
function reader(key, name, standing, ...note) {
  return h(
    "div",
    { class: "reader", "data-key": key },
    h("bdi", {}, name),
    h("span", {}, standing && badgesOf(standing)),
    h("small", { class: "faint" }, note),
  );
}

/** @param {string} table */
function link(table) {
  return h("a", { href: linkTo(table), title: table }, table);
}

/** @param {Description} description */
export function readersOf({ definition, lake, view, rollup, consumers = [], groups = [] }) {
  const through = lake?.completeThrough?.slice(0, 19).replace("T", " ");
  const lines = [
    view && definition.view && reader("view", "View", view, "of ", link(definition.view.from)),
    rollup && definition.rollup && reader("rollup", "Rollup", rollup, "of ", link(definition.rollup.from)),
    lake && reader("lake", "Lake", lake, through ? `complete through ${through} UTC` : "not tiered yet"),
    ...groups.map((group) => {
      const workers = group.workers === 0 ? "no workers" : counted(group.workers, "worker");
      return reader(`group ${group.name}`, group.name, group, `consumer group, ${workers}`);
    }),
    ...consumers.map((consumer) =>
      reader(
        `consumer ${consumer.name}`,
        consumer.name,
        consumer,
        `consumer, ${consumer.active ? "running" : "stopped"}`,
      )
    ),
  ];
  const none = h("p", { class: "faint" }, "This table has no lake, consumer group or named consumer.");
  return card("Lag", lines.some(Boolean) ? h("div", { class: "readers" }, lines) : none);
}

/** @param {Description["definition"]} definition */
function summaryOf({ view, primaryKey = [] }) {
  const by = primaryKey.length > 0 ? ` by ${primaryKey.join(", ")}` : "";
  return view ? `view${by}` : `rollup${by}`;
}

/** @param {Facts} facts */
export function dependentsOf({ description, dependents }) {
  const lines = description.dependents?.map((name) => {
    const known = dependents.get(name);
    return reader(
      name,
      link(name),
      known?.view ?? known?.rollup,
      known ? summaryOf(known.definition) : "open it for its lag",
    );
  });
  return lines?.length ? card("Views and rollups", h("div", { class: "readers" }, lines)) : null;
}
