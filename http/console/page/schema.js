// What a table's definition says: its columns, indexes and expiry, and a view's query.
import { linkTo } from "./address.js";
import { badge, card, grid, h } from "./dom.js";

/** @import { Description } from "./api.js" */

/** @param {Description} description */
export function schemaOf({ definition }) {
  const { columns, partitionBy, primaryKey, retention, changelog, lake } = definition;
  const lines = Object.entries(columns).map(([name, type]) =>
    h(
      "tr",
      {},
      h("td", { title: name }, h("bdi", {}, name)),
      h("td", {}, h("code", {}, type)),
      h("td", {}, rolesOf(definition, name).map((role) => badge(role, role === "key" ? "accent" : ""))),
    )
  );
  const kept = retention === "forever" ? "forever" : `for ${retention}`;
  const settings = [
    partitionBy.length > 0 && `Partitioned by ${partitionBy.join(", ")}.`,
    primaryKey ? `Changes are kept ${kept}.` : `Rows are kept ${lake ? "in KV " : ""}${kept}.`,
    changelog === "wal" && "An update does not say what it replaces.",
  ];
  return card(
    "Schema",
    grid(["Column", "Type", "Role"], h("tbody", {}, lines)),
    h("p", { class: "faint note" }, settings.filter(Boolean).join(" ")),
  );
}

/**
 * @param {Description["definition"]} definition
 * @param {string} name
 */
function rolesOf({ primaryKey, autoIncrement, rowKind, updateBefore, merge }, name) {
  const roles = [];
  if (primaryKey?.includes(name)) roles.push("key");
  if (autoIncrement === name) roles.push("auto-increment");
  if (rowKind === name) roles.push(updateBefore === "ignore" ? "row kind, -U ignored" : "row kind");
  if (merge && "column" in merge && merge.column === name) roles.push("version");
  if (merge && "groups" in merge) {
    for (const [version, members] of Object.entries(merge.groups ?? {})) {
      if (version === name) roles.push("version");
      else if (members.includes(name)) roles.push(`by ${version}`);
    }
  }
  if (merge && "functions" in merge) {
    const aggregate = new Map(Object.entries(merge.functions ?? {})).get(name);
    if (aggregate) roles.push(typeof aggregate === "string" ? aggregate : aggregate.function);
  }
  return roles;
}

/** @param {Description} description */
export function indexesOf({ definition: { indexes = {} }, building = [] }) {
  const lines = Object.entries(indexes).map(([name, columns]) =>
    h(
      "div",
      { class: "reader", "data-key": name },
      h("bdi", { title: name }, name),
      building.includes(name) ? badge("building", "warn") : badge("in use", "good"),
      h("small", { class: "faint" }, `on ${columns.join(", ")}`),
    )
  );
  return lines.length > 0 && card("Indexes", h("div", { class: "readers" }, lines));
}

/** @param {Description} description */
export function expiryOf({ definition: { ttl, primaryKey } }) {
  if (!ttl) return null;
  const when = /^0+\D/.test(ttl.after) ? "at its " : `${ttl.after} after its `;
  return card(
    "Expiry",
    h("p", {}, `A row expires ${when}`, h("bdi", {}, h("code", {}, ttl.column)), "."),
    h(
      "p",
      { class: "faint" },
      primaryKey ? "Reads lose it at once, and upkeep deletes it." : "A partition goes once all its rows have expired.",
      ttl.archive && " It stays in the lake and in views.",
    ),
  );
}

/** @param {readonly string[] | Readonly<Record<string, string | number>>} terms */
function listed(terms) {
  if (Array.isArray(terms)) return terms;
  return Object.entries(terms).map(([name, term]) => name === term ? name : `${name} = ${term}`);
}

/** @param {Description} description */
export function sourceOf({ definition: { view, rollup } }) {
  const source = view ?? rollup;
  if (!source) return null;
  /** @type {[string, string[]][]} */
  const parts = [
    ["Where", Object.entries(source.where ?? {}).map(([name, test]) => `${name}: ${JSON.stringify(test)}`)],
    ["Group by", listed(view?.groupBy ?? [])],
    ["Select", listed(source.select ?? {})],
    ["Time zone", view?.timeZone ? [view.timeZone] : []],
  ];
  const lines = parts.filter(([, terms]) => terms.length > 0).flatMap(([title, terms]) => [
    h("dt", {}, title),
    h("dd", {}, terms.map((term) => h("code", {}, term))),
  ]);
  const from = [h("dt", {}, "From"), h("dd", {}, h("a", { href: linkTo(source.from) }, source.from))];
  return card("Source", h("dl", { class: "source" }, from, lines));
}
