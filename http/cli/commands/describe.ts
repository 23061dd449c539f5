// `tables` and `describe`: what a database holds.
import type { Description, Lag, Stats } from "../../../actors/api/types.ts";
import type { ResolvedDefinition } from "../../../storage/schema/definition_types.ts";
import type { Command } from "../command.ts";
import { aligned, count, counted, duration, fieldsText, size } from "../layout.ts";
import { openTarget } from "../target.ts";
import { jsonText, oneLine, print, remark, report } from "../terminal.ts";

const PARTITIONS_SHOWN_MAX = 20;

function kindOf({ primaryKey, rollup }: ResolvedDefinition): string {
  return rollup ? "rollup" : primaryKey?.length ? "primary key" : "log";
}

export const tables: Command = {
  name: "tables",
  operands: [],
  summary: "List the tables, with their rows and sizes",
  flags: {},
  examples: ["freshet tables", "freshet tables --url https://tables.example.com --json | jq -r .name"],
  async run(args) {
    await using db = await openTarget(args);
    const found = [];
    for (const name of await db.listTables()) {
      const [{ definition }, { rows, bytes }] = await Promise.all([db.table(name).describe(), db.table(name).stats()]);
      found.push({ name, kind: kindOf(definition), rows, bytes });
    }
    if (args.has("json")) return await print(found.map(jsonText));
    if (found.length === 0) return remark("There are no tables yet. Make one with freshet create or freshet import.");
    const lines = found.map(({ name, kind, rows, bytes }) => [oneLine(name), kind, count(rows), size(bytes)]);
    await print(aligned([["TABLE", "KIND", "ROWS", "SIZE"], ...lines], [false, false, true, true]));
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
    const sections = [
      [`${definition.name}: ${kindOf(definition)} table, ${totals}`],
      columnLines(definition),
      indexLines(description),
      settingLines(definition),
      partitionLines(stats),
      lagLines(description),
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
  const { name: _name, columns: _columns, indexes: _indexes, ...settings } = definition;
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

function lagLines({ lake, rollup, consumers = [] }: Description): string[] {
  const behind = ({ changes, ms, more }: Lag): string =>
    changes > 0 || more ? `${more ? "at least " : ""}${counted(changes, "change")}, ${duration(ms)}` : "none";
  const lines = consumers.map(({ name, active, lag, expired }) => {
    return [`consumer ${name}`, behind(lag), expired ? "expired" : active ? "running" : "stopped"];
  });
  if (rollup) {
    lines.unshift(["rollup", behind(rollup.lag), rollup.error ?? `${counted(rollup.skipped, "row")} skipped`]);
  }
  if (lake) lines.unshift(["lake", behind(lake.lag), lake.error ?? lake.metadataLocation ?? "not tiered yet"]);
  return lines.length === 0 ? [] : aligned([["READER", "LAG", "STATE"], ...lines.map((cells) => cells.map(oneLine))]);
}
