// A table at a glance: its totals, its write rate, who is behind it, its schema and its buckets.
import { get, repeat } from "./api.js";
import { RateChart } from "./chart.js";
import { badge, card, grid, h, problem, show, svg } from "./dom.js";
import { age, count, counted, partitionName, size } from "./format.js";

/** @import { Description, Lag, Stats } from "./api.js" */

const PARTITIONS_AT_A_TIME = 50;

/**
 * @param {string} name
 * @param {Description} first
 * @param {AbortSignal} signal
 */
export function overview(name, first, signal) {
  const [notice, tiles, readers, schema, layout] = ["", "tiles", "", "", ""].map((kind) => h("div", { class: kind }));
  const chart = new RateChart();
  let partitionsShown = PARTITIONS_AT_A_TIME;
  const showMore = () => {
    partitionsShown *= 4;
  };
  show(schema, schemaOf(first));
  show(readers, readersOf(first));

  repeat(signal, 1000, async () => {
    const start = performance.now();
    /** @type {[Description, Stats]} */
    const [description, stats] = await Promise.all([get([name], {}, signal), get([name, "stats"], {}, signal)]);
    const partitions = Map.groupBy(stats.buckets, (bucket) => JSON.stringify(bucket.partition));
    const rate = chart.add(stats.changes);
    show(notice);
    show(
      tiles,
      tile("Rows", count(stats.rows)),
      tile("Changes a second", rate === undefined ? "…" : count(rate)),
      tile("Stored", size(stats.bytes)),
      tile("Buckets", count(stats.buckets.length), `in ${counted(partitions.size, "partition")}`),
    );
    show(readers, readersOf(description));
    show(schema, schemaOf(description));
    show(layout, layoutOf([...partitions.values()], partitionsShown, showMore));
    // Counting a large table is work for the server, so the console asks for at most a fifth of its time.
    return Math.max(1000, 4 * (performance.now() - start));
  }, (error) => show(notice, problem(error)));

  return h(
    "div",
    {},
    notice,
    tiles,
    h(
      "div",
      { class: "cards" },
      card("Writes", chart.element),
      card("Lag", readers),
      card("Partitions", layout),
      card("Schema", schema),
    ),
  );
}

/**
 * @param {string} title
 * @param {string} figure
 * @param {string} [note]
 */
function tile(title, figure, note) {
  return card(title, h("p", {}, h("strong", {}, figure), note && h("span", { class: "faint" }, ` ${note}`)));
}

/** @param {Description} description */
function readersOf({ definition, lake, view, rollup, consumers = [], dependents = [] }) {
  const through = lake?.completeThrough?.slice(0, 19).replace("T", " ");
  const lines = [
    lake && reader("Lake", through ? `complete through ${through} UTC` : "not tiered yet", lake.lag),
    lake?.error && problem(lake.error),
    ...lake?.warnings?.map((warning) => h("p", { class: "faint" }, warning)) ?? [],
    view && reader("View", `of ${definition.view?.from}`, view.lag, view.error),
    view?.error && problem(view.error),
    rollup &&
    reader(
      "Rollup",
      `of ${definition.rollup?.from}, ${counted(rollup.skipped, "row")} skipped`,
      rollup.lag,
      rollup.error,
    ),
    rollup?.error && problem(rollup.error),
    ...consumers.flatMap(({ name, active, lag, expired }) => [
      reader(name, active ? "consumer, running" : "consumer, stopped", lag),
      expired && problem("Its cursor has expired. Drop the consumer to start it again."),
    ]),
    dependents.length > 0 && h("p", { class: "faint" }, `It is the source of ${dependents.join(", ")}.`),
  ];
  if (lines.some(Boolean)) return lines;
  return h("p", { class: "faint" }, "This table has no lake, view, rollup or named consumer.");
}

/**
 * @param {string} name
 * @param {string} note
 * @param {Lag} lag
 * @param {string} [error]
 */
function reader(name, note, lag, error) {
  const level = error === undefined ? badge("up to date", "good") : badge("failing", "warn");
  const state = lag.changes === 0 && !lag.more ? level : badge(
    `${lag.more ? "at least " : ""}${counted(lag.changes, "change")} · ${age(lag.ms)}`,
    lag.ms > 120_000 ? "warn" : "accent",
  );
  return h("div", { class: "reader" }, h("bdi", {}, name), state, h("small", { class: "faint" }, note));
}

/** @param {Description} description */
function schemaOf({ definition }) {
  const lines = Object.entries(definition.columns).map(([name, type]) =>
    h(
      "tr",
      {},
      h("td", {}, h("bdi", {}, name)),
      h("td", {}, h("code", {}, type)),
      h("td", {}, rolesOf(definition, name).map((role) => badge(role, role === "key" ? "accent" : ""))),
    )
  );
  const settings = [
    definition.partitionBy.length > 0 && `Partitioned by ${definition.partitionBy.join(", ")}.`,
    `${definition.primaryKey ? "Changes" : "Rows"} are kept ${
      definition.retention === "forever" ? "" : "for "
    }${definition.retention}.`,
  ];
  return [
    grid(["Column", "Type", "Role"], h("tbody", {}, lines)),
    h("p", { class: "faint note" }, settings.filter(Boolean).join(" ")),
  ];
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

/**
 * @param {Stats["buckets"][]} partitions
 * @param {number} shown
 * @param {() => void} showMore
 */
function layoutOf(partitions, shown, showMore) {
  if (partitions.length === 0) return h("p", { class: "faint" }, "Partitions appear when they are first written to.");
  const largest = partitions.flat().reduce((most, bucket) => Math.max(most, bucket.bytes), 1);
  const lines = partitions.slice(0, shown).map((buckets) =>
    h(
      "tr",
      {},
      h("td", {}, partitionName(buckets[0].partition.values)),
      h("td", { class: "number" }, count(buckets.reduce((sum, bucket) => sum + bucket.rows, 0))),
      h("td", { class: "number" }, size(buckets.reduce((sum, bucket) => sum + bucket.bytes, 0))),
      h("td", { class: "number" }, buckets[0].bucket < 0 ? "postponed" : count(buckets.length)),
      h("td", {}, bars(buckets, largest)),
    )
  );
  const figures = ["Rows", "Size", "Buckets"].map((title) => h("th", { class: "number" }, title));
  return [
    grid(["Partition", ...figures, "Bucket sizes"], h("tbody", {}, lines)),
    partitions.length > shown &&
    h("button", { class: "link note", click: showMore }, `Show more of the other ${count(partitions.length - shown)}`),
  ];
}

/**
 * One bar a bucket, all of a table's on one scale, so that skew shows.
 * @param {Stats["buckets"]} buckets
 * @param {number} largest
 */
function bars(buckets, largest) {
  const rectangles = buckets.map(({ bucket, rows, bytes }, index) => {
    const height = Math.max(0.05, bytes / largest);
    const title = svg("title", {}, `Bucket ${bucket}: ${counted(rows, "row")}, ${size(bytes)}`);
    return svg("rect", { x: index, y: 1 - height, width: 0.8, height }, title);
  });
  const viewBox = `0 0 ${Math.max(buckets.length, 8)} 1`;
  return svg("svg", { class: "bars", viewBox, preserveAspectRatio: "none" }, rectangles);
}
