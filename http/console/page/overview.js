// A table at a glance. This file reads from the server and lays the cards out; their own files say what is in them.
import { get, hasCode, isOutage, repeat, SLOW_MS } from "./api.js";
import { card, h } from "./dom.js";
import { noticesOf } from "./notices.js";
import { ownRows } from "./own_rows.js";
import { partitionList, partitionsIn } from "./partitions.js";
import { patch } from "./patch.js";
import { RateMeter } from "./rate.js";
import { rateChart } from "./rate_chart.js";
import { dependentsOf, readersOf } from "./readers.js";
import { expiryOf, indexesOf, schemaOf, sourceOf } from "./schema.js";
import { tilesOf } from "./tiles.js";

/** @import { Description } from "./api.js" */
/** @typedef {import("../../../actors/api/describe.ts").StatsWithCold} Stats */

/**
 * What the overview has heard last.
 * @typedef {object} Facts
 * @property {Description} description
 * @property {Map<string, Description>} dependents Those of its views and rollups that have been described.
 * @property {Map<string, string>} failures What could not be read, and why.
 * @property {Stats} [stats]
 * @property {boolean} [isRowToken] The token sees only some rows, and so no totals, lags or errors.
 * @property {boolean} [lacksCold] The lake could not be read, so `stats` is of KV alone.
 */

const PAUSE_MS = 1000;
/** Each costs a request in each refresh. The rest are only linked to. */
const DEPENDENTS_DESCRIBED_MAX = 24;
const LAKE_RETRY_MS = 15_000;

/**
 * @param {string} name
 * @param {Description} first
 * @param {AbortSignal} signal
 */
export function overview(name, first, signal) {
  /** @type {Facts} */
  const facts = { description: first, dependents: new Map(), failures: new Map() };
  const meter = new RateMeter();
  const list = partitionList();
  const [notices, tiles] = ["notices", "tiles"].map((kind) => h("div", { class: kind }));
  const [writes, settings, lag, rest] = Array.from({ length: 4 }, () => h("div", { class: "contents" }));
  const partitions = card("Partitions", list.element);
  const cards = h("div", { class: "cards" }, h("div", {}, writes, settings, partitions), h("div", {}, lag, rest));
  let lakeRetryAt = 0;

  function draw() {
    const { description } = facts;
    patch(notices, noticesOf(facts));
    patch(settings, indexesOf(description), expiryOf(description));
    patch(rest, sourceOf(description), dependentsOf(facts), schemaOf(description));
    if (facts.isRowToken) return;
    patch(tiles, tilesOf(facts, meter));
    patch(writes, card("Writes", rateChart(meter)));
    patch(lag, readersOf(description));
  }

  /**
   * Reading a large table's figures is work for the server, so each loop asks for at most a fifth of its time.
   * @param {string} what
   * @param {() => Promise<void>} read
   */
  function poll(what, read) {
    repeat(signal, PAUSE_MS, async () => {
      const start = performance.now();
      await read();
      facts.failures.delete(what);
      draw();
      return Math.max(PAUSE_MS, 4 * (performance.now() - start));
    }, (error) => {
      if (isOutage(error) || hasCode(error, "not_found")) return;
      facts.failures.set(what, /** @type {Error} */ (error).message);
      draw();
    });
  }

  async function readDescriptions() {
    facts.description = await get([name], {}, signal);
    const dependents = new Map();
    for (const dependent of facts.description.dependents?.slice(0, DEPENDENTS_DESCRIBED_MAX) ?? []) {
      try {
        dependents.set(dependent, await get([dependent], {}, signal));
      } catch (error) {
        if (!hasCode(error, "not_found")) throw error;
      }
    }
    facts.dependents = dependents;
  }

  /** @returns {Promise<Stats>} */
  async function fetchStats() {
    const { lake, primaryKey } = first.definition;
    if (lake && !primaryKey && performance.now() >= lakeRetryAt) {
      try {
        const stats = await get([name, "stats"], { cold: "true" }, signal, SLOW_MS);
        facts.lacksCold = false;
        facts.failures.delete("the lake's rows");
        return stats;
      } catch (error) {
        if (signal.aborted || isOutage(error) || hasCode(error, "forbidden", "not_found", "unauthorized")) throw error;
        facts.lacksCold = true;
        facts.failures.set("the lake's rows", /** @type {Error} */ (error).message);
        lakeRetryAt = performance.now() + LAKE_RETRY_MS;
      }
    }
    return await get([name, "stats"], {}, signal, SLOW_MS);
  }

  async function readStats() {
    if (facts.isRowToken) return;
    try {
      facts.stats = await fetchStats();
    } catch (error) {
      if (!hasCode(error, "forbidden")) throw error;
      facts.isRowToken = true;
      for (const element of [tiles, writes, lag]) element.remove();
      partitions.replaceWith(ownRows(name, signal));
      return;
    }
    const totals = partitionsIn(facts.stats);
    meter.add(totals, performance.now());
    list.update(totals);
  }

  draw();
  poll("the description", readDescriptions);
  poll("the totals", readStats);
  return h("div", { class: "overview" }, notices, tiles, cards);
}
