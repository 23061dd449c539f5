// `tables` and `describe`: what a database holds.
import type { Description, Lag, Stats } from "../../../actors/api/types.ts";
import type { ResolvedDefinition } from "../../../storage/schema/definition_types.ts";
import type { Command } from "../command.ts";
import { aligned, count, counted, fieldsText, isBehind, lagText, size } from "../layout.ts";
import { openTarget } from "../target.ts";
import { jsonText, oneLine, print, remark, report } from "../terminal.ts";
import { ttlText } from "../ttl.ts";

const PARTITIONS_SHOWN_MAX = 20;
const ERASING = "Erasing: traces of erased rows remain until upkeep has run after the grace period.";

function kindOf({ primaryKey, rollup, view }: ResolvedDefinition): string {
  if (view) return "view";
  if (rollup) return "rollup";
  return primaryKey ? "primary key" : "log";
}

/** `stats` counts what is in KV, which is not all that such a log has. */
function coldRowsRemark({ name, lake, primaryKey }: ResolvedDefinition, { rows, changes }: Stats): string[] {
  const isTrimmed = lake && !primaryKey && rows < changes;
  return isTrimmed ? [oneLine(`${name}: only its rows in KV are counted. Reads also find those in its lake.`)] : [];
}

/** A table in the list. A view or a rollup also has its source, its lag and any error. */
interface Listing {
  name: string;
  kind: string;
  rows: number;
  bytes: number;
  source?: string;
  lag?: Lag;
  error?: string;
}

function listingOf({ definition, view, rollup }: Description, { rows, bytes }: Stats): Listing {
  const listing = { name: definition.name, kind: kindOf(definition), rows, bytes };
  const progress = view ?? rollup;
  if (progress === undefined) return listing;
  return { ...listing, source: (definition.view ?? definition.rollup)?.from, lag: progress.lag, error: progress.error };
}

function listingLines(listings: readonly Listing[]): string[] {
  const hasSources = listings.some(({ source }) => source !== undefined);
  const headings = ["TABLE", "KIND", "ROWS", "SIZE", ...hasSources ? ["SOURCE", "LAG"] : ["", ""]];
  const lines = listings.map(({ name, kind, rows, bytes, source = "", lag }) => {
    return [oneLine(name), kind, count(rows), size(bytes), oneLine(source), lag ? lagText(lag) : ""];
  });
  const errors = listings.flatMap(({ name, error }) => error === undefined ? [] : [oneLine(`${name}: ${error}`)]);
  return [...aligned([headings, ...lines], [false, false, true, true]), ...errors.length > 0 ? ["", ...errors] : []];
}

export const tables: Command = {
  name: "tables",
  operands: [],
  summary: "List the tables and views, with their rows and sizes",
  flags: {},
  examples: ["freshet tables", "freshet tables --url https://tables.example.com --json | jq -r .name"],
  async run(args) {
    await using db = await openTarget(args);
    const found: Listing[] = [];
    const remarks: string[] = [];
    for (const name of await db.listTables()) {
      const [description, stats] = await Promise.all([db.table(name).describe(), db.table(name).stats()]);
      found.push(listingOf(description, stats));
      remarks.push(...coldRowsRemark(description.definition, stats));
    }
    if (args.has("json")) return await print(found.map(jsonText));
    if (found.length === 0) return remark("There are no tables yet. Make one with freshet create or freshet import.");
    await print(listingLines(found));
    remarks.forEach(remark);
  },
};

export const describe: Command = {
  name: "describe",
  operands: ["<table>"],
  summary: "Show a table's columns, indexes, settings, partitions and lag",
  flags: {},
  examples: ["freshet describe orders", "freshet describe orders --json | jq .definition"],
  async run(args) {
    await using db = await openTarget(args);
    const table = db.table(args.operands[0]);
    const description = await table.describe();
    const stats = await table.stats();
    const { definition } = description;
    const totals = `${counted(stats.rows, "row")}, ${size(stats.bytes)}`;
    const what = definition.view ? `view of ${definition.view.from}` : `${kindOf(definition)} table`;
    const sections = [
      [`${definition.name}: ${what}, ${totals}`],
      coldRowsRemark(definition, stats),
      description.erasing ? [ERASING] : [],
      columnLines(definition),
      indexLines(description),
      settingLines(definition),
      partitionLines(stats),
      lagLines(description),
      description.dependents ? [`Views and rollups: ${oneLine(description.dependents.join(", "))}`] : [],
      (description.lake?.warnings ?? []).map((warning) => `Warning: ${oneLine(warning)}`),
    ];
    const text = sections.filter((lines) => lines.length > 0).map((lines) => lines.join("\n")).join("\n\n");
    await report(args, { ...description, stats }, text);
  },
};

export function columnLines({ columns, primaryKey }: Pick<ResolvedDefinition, "columns" | "primaryKey">): string[] {
  const keyMark = (name: string): string => primaryKey?.includes(name) ? "key" : "";
  const lines = Object.entries(columns).map(([name, type]) => [oneLine(name), type, keyMark(name)]);
  return aligned([["COLUMN", "TYPE", ""], ...lines]);
}

function indexLines({ definition, building = [] }: Description): string[] {
  const lines = Object.entries(definition.indexes ?? {}).map(([name, columns]) => {
    return [oneLine(name), oneLine(columns.join(", ")), building.includes(name) ? "building" : "in use"];
  });
  return lines.length === 0 ? [] : aligned([["INDEX", "COLUMNS", "STATE"], ...lines]);
}

function settingLines(definition: ResolvedDefinition): string[] {
  const { name: _name, columns: _columns, indexes: _indexes, ttl, ...others } = definition;
  const settings = { ...others, ttl: ttl ? ttlText(ttl) : "" };
  const text = (value: unknown): string =>
    Array.isArray(value) ? value.join(", ") : typeof value === "object" ? jsonText(value) : String(value);
  const lines = Object.entries(settings).map(([name, value]) => [name, oneLine(text(value))]);
  return aligned(lines.filter(([, value]) => value !== ""));
}

function partitionLines({ buckets }: Stats): string[] {
  const partitions = [...Map.groupBy(buckets, (bucket) => jsonText(bucket.partition)).values()];
  if (partitions.length === 0) return [];
  const lines = partitions.slice(0, PARTITIONS_SHOWN_MAX).map((its) => [
    fieldsText(its[0].partition.values) || "(whole table)",
    its[0].bucket < 0 ? "postponed" : count(its.length),
    count(its.reduce((sum, { rows }) => sum + rows, 0)),
    size(its.reduce((sum, { bytes }) => sum + bytes, 0)),
    size(Math.max(...its.map(({ bytes }) => bytes))),
  ]);
  const more = partitions.length - lines.length;
  return [
    ...aligned([["PARTITION", "BUCKETS", "ROWS", "SIZE", "LARGEST BUCKET"], ...lines], [false, true, true, true, true]),
    ...more > 0 ? [`and ${count(more)} more, which --json lists`] : [],
  ];
}

function rollupState({ skipped, error }: NonNullable<Description["rollup"]>, ignored: Description["ignored"]): string {
  const state = error ?? `${counted(skipped, "row")} skipped`;
  if (ignored === undefined) return state;
  return `${state}; ${counted(ignored.deletes, "delete")} and ${counted(ignored.resets, "reset")} ignored`;
}

function lagLines({ lake, view, rollup, ignored, consumers = [], groups = [] }: Description): string[] {
  const lines = consumers.map(({ name, active, lag, expired }) => {
    return [`consumer ${name}`, lagText(lag), expired ? "expired" : active ? "running" : "stopped"];
  });
  for (const { name, workers, lag, expired } of groups) {
    lines.push([`group ${name}`, lagText(lag), expired ? "expired" : counted(workers, "worker")]);
  }
  if (rollup) lines.unshift(["rollup", lagText(rollup.lag), rollupState(rollup, ignored)]);
  if (view) lines.unshift(["view", lagText(view.lag), view.error ?? (isBehind(view.lag) ? "behind" : "level")]);
  if (lake) lines.unshift(["lake", lagText(lake.lag), lake.error ?? lake.metadataLocation ?? "not tiered yet"]);
  return lines.length === 0 ? [] : aligned([["READER", "LAG", "STATE"], ...lines.map((cells) => cells.map(oneLine))]);
}
