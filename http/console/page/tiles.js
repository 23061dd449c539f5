// A table's totals.
import { card, h } from "./dom.js";
import { count, counted, size } from "./format.js";
import { rateText } from "./rate.js";

/** @import { Facts } from "./overview.js" */
/** @import { RateMeter } from "./rate.js" */

/**
 * @param {string} title
 * @param {string | undefined} figure
 * @param {string | false | undefined} note
 */
function tile(title, figure, note) {
  return card(title, h("p", {}, h("strong", {}, figure ?? "…")), h("small", { class: "faint" }, note));
}

/**
 * @param {Facts} facts
 * @param {RateMeter} meter
 */
export function tilesOf(facts, { average, spans }) {
  const { stats } = facts;
  const peak = Math.max(...spans.map(({ rate }) => rate));
  const partitions = new Set(stats?.buckets.map(({ partition }) => JSON.stringify(partition)));
  return [
    tile("Rows", stats && count(stats.rows + (stats.coldRows ?? 0)), rowsNote(facts)),
    tile(
      "Changes a second",
      average && rateText(average.rate),
      average && `average of ${Math.round(average.ms / 1000)} s · peak ${rateText(peak)}`,
    ),
    tile("Stored", stats && size(stats.bytes), stats && "in KV"),
    tile("Buckets", stats && count(stats.buckets.length), stats && `in ${counted(partitions.size, "partition")}`),
  ];
}

/** @param {Facts} facts */
function rowsNote({ stats, lacksCold, description: { definition: { ttl, primaryKey } } }) {
  if (lacksCold) return "in KV; the lake may have more";
  if (stats?.coldRows) return `${count(stats.rows)} in KV · ${count(stats.coldRows)} only in the lake`;
  return ttl && primaryKey && "some may have expired";
}
