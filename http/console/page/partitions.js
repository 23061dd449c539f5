// A table's partitions, a page at a time, found by name and sorted by any column. The choices are in the address.
import { setViewState, viewState } from "./address.js";
import { grid, h, svg } from "./dom.js";
import { count, counted, partitionName, size } from "./format.js";
import { patch } from "./patch.js";

/** @import { Stats } from "./overview.js" */
/** @typedef {ReturnType<typeof partitionsIn>[number]} Partition */
/** @typedef {(a: Partition, b: Partition) => number} Order */

const PAGE_PARTITIONS = 100;
const COLLATOR = new Intl.Collator("en-US", { numeric: true });

/** @type {Map<string, { title: string, order: Order }>} */
const SORTS = new Map([
  ["name", { title: "Partition", order: byName }],
  ["rows", { title: "Rows", order: (a, b) => a.rows - b.rows }],
  ["size", { title: "Size", order: (a, b) => a.bytes - b.bytes }],
  ["buckets", { title: "Buckets", order: (a, b) => a.buckets.length - b.buckets.length }],
]);

/** @param {Stats} stats */
export function partitionsIn(stats) {
  return [...Map.groupBy(stats.buckets, (bucket) => JSON.stringify(bucket.partition))].map(([key, buckets]) => {
    const sum = (/** @type {"rows" | "coldRows" | "bytes" | "changes"} */ field) =>
      buckets.reduce((all, bucket) => all + (bucket[field] ?? 0), 0);
    const { values } = buckets[0].partition;
    const coldRows = sum("coldRows");
    return {
      key,
      values,
      buckets,
      rows: sum("rows") + coldRows,
      coldRows,
      bytes: sum("bytes"),
      changes: sum("changes"),
    };
  });
}

/**
 * Null is lowest. Decimals and large integers come as text, and go by their value all the same.
 * @param {unknown} a
 * @param {unknown} b
 */
function compareValues(a, b) {
  if (a === null || b === null) return Number(b === null) - Number(a === null);
  const isNumber = (/** @type {unknown} */ value) => typeof value === "number" || /^-?\d+(\.\d+)?$/.test(String(value));
  if (isNumber(a) !== isNumber(b)) return isNumber(a) ? -1 : 1;
  return (isNumber(a) && Number(a) - Number(b)) || COLLATOR.compare(String(a), String(b));
}

/** @type {Order} */
function byName(a, b) {
  const others = Object.values(b.values);
  for (const [index, value] of Object.values(a.values).entries()) {
    const order = compareValues(value, others[index] ?? null);
    if (order !== 0) return order;
  }
  return 0;
}

/**
 * @param {Partition} partition
 * @param {string} wanted In lower case.
 */
function matches({ values }, wanted) {
  return Object.entries(values).map(([name, value]) => `${name} ${value}`).join(" ").toLowerCase().includes(wanted);
}

export function partitionList() {
  const [, named, direction] = viewState().get("sort")?.match(/^(\w+):(asc|desc)$/) ?? [];
  let sort = SORTS.has(named) ? { by: named, falls: direction === "desc" } : { by: "name", falls: false };
  let page = 0;
  /** @type {Partition[]} */
  let all = [];
  const search = h("input", {
    type: "search",
    "aria-label": "Find a partition",
    placeholder: "Find a partition",
    hidden: true,
    input: () => turnTo(0),
  });
  const body = h("div", {}, h("p", { class: "faint" }, "Reading…"));

  /** @param {number} next */
  function turnTo(next) {
    page = Math.max(0, next);
    draw();
    body.querySelector(".grid")?.scrollTo(0, 0);
  }

  /** @param {string} by */
  function sortBy(by) {
    sort = { by, falls: by === sort.by ? !sort.falls : by !== "name" };
    setViewState(new URLSearchParams({ sort: `${by}:${sort.falls ? "desc" : "asc"}` }));
    turnTo(0);
  }

  function headings() {
    return [...SORTS].map(([by, { title }]) =>
      h(
        "th",
        { class: by !== "name" && "number", "aria-sort": by === sort.by && (sort.falls ? "descending" : "ascending") },
        h("button", { class: "order", click: () => sortBy(by) }, title),
      )
    );
  }

  /** @param {number} found */
  function pager(found) {
    const first = page * PAGE_PARTITIONS;
    const end = Math.min(found, first + PAGE_PARTITIONS);
    // A disabled button would lose the focus.
    return h(
      "div",
      { class: "pager" },
      h("span", { class: "faint" }, `${count(first + 1)} to ${count(end)} of ${count(found)}`),
      h("button", { "aria-disabled": first === 0 && "true", click: () => turnTo(page - 1) }, "Previous"),
      h("button", { "aria-disabled": end === found && "true", click: () => turnTo(page + 1) }, "Next"),
    );
  }

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    search.hidden = all.length < 10 && search.value === "";
    const found = all.filter((partition) => wanted === "" || matches(partition, wanted));
    if (found.length === 0) {
      const why = all.length === 0
        ? "Partitions appear when they are first written to."
        : "No partition has that name.";
      return patch(body, h("p", { class: "faint" }, why));
    }
    const { order } = /** @type {{ order: Order }} */ (SORTS.get(sort.by));
    found.sort((a, b) => (sort.falls ? order(b, a) : order(a, b)) || byName(a, b));
    page = Math.min(page, Math.ceil(found.length / PAGE_PARTITIONS) - 1);
    const largest = all.flatMap(({ buckets }) => buckets).reduce((most, { bytes }) => Math.max(most, bytes), 1);
    const shown = found.slice(page * PAGE_PARTITIONS, (page + 1) * PAGE_PARTITIONS);
    patch(
      body,
      grid([...headings(), "Bucket sizes"], h("tbody", {}, shown.map((partition) => lineOf(partition, largest)))),
      found.length > PAGE_PARTITIONS && pager(found.length),
    );
  }

  return {
    element: h("div", { class: "partitions" }, search, body),
    /** @param {Partition[]} partitions */
    update(partitions) {
      all = partitions;
      draw();
    },
  };
}

/**
 * @param {Partition} partition
 * @param {number} largest
 */
function lineOf({ key, values, rows, coldRows, bytes, buckets }, largest) {
  return h(
    "tr",
    { "data-key": key },
    h("td", {}, partitionName(values)),
    h("td", { class: "number", title: coldRows > 0 && `${count(coldRows)} only in the lake` }, count(rows)),
    h("td", { class: "number" }, size(bytes)),
    h("td", { class: "number" }, buckets[0].bucket < 0 ? "postponed" : count(buckets.length)),
    h("td", {}, bars(buckets, largest)),
  );
}

/**
 * One bar a bucket, all of a table's on one scale, so that skew shows.
 * @param {Stats["buckets"]} buckets
 * @param {number} largest
 */
function bars(buckets, largest) {
  const rectangles = buckets.map(({ bucket, rows, bytes }, index) => {
    const height = Math.max(0.05, bytes / largest);
    const title = svg("title", {}, `Bucket ${bucket}: ${counted(rows, "row")}, ${size(bytes)} in KV`);
    return svg("rect", { x: index, y: 1 - height, width: 0.8, height }, title);
  });
  const viewBox = `0 0 ${Math.max(buckets.length, 8)} 1`;
  return svg("svg", { class: "bars", viewBox, preserveAspectRatio: "none" }, rectangles);
}
