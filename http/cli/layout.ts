// Tables, numbers and durations as people read them.
import type { Lag } from "../../actors/api/types.ts";
import { jsonText, oneLine } from "./terminal.ts";

const CELL_WIDTH_MAX = 60;
const PLAIN = /^[ -~]*$/;
const WIDE =
  /^(?:[\p{Emoji_Presentation}\p{sc=Han}\u1100-\u115f\u3000-\u30ff\uac00-\ud7a3\uff01-\uff60\uffe0-\uffe6]|.\ufe0f)/u;

const graphemes = (text: string): string[] => Array.from(new Intl.Segmenter().segment(text), (part) => part.segment);

/** The terminal cells that `text` fills. */
function widthOf(text: string): number {
  return PLAIN.test(text) ? text.length : graphemes(text).reduce((sum, part) => sum + (WIDE.test(part) ? 2 : 1), 0);
}

/** A value on one line. */
export function cellText(value: unknown): string {
  if (typeof value === "string") return oneLine(value);
  if (typeof value !== "object") return String(value);
  return value instanceof Uint8Array ? jsonText(value).slice(1, -1) : oneLine(jsonText(value));
}

/** The same, cut short if it is long. */
export function shortText(value: unknown): string {
  const text = cellText(value);
  if (text.length <= CELL_WIDTH_MAX) return text;
  return `${text.slice(0, CELL_WIDTH_MAX - 1).replace(/[\ud800-\udbff]$/, "")}…`;
}

/** Aligns cells, which must be one line each. `right` says which columns hold numbers. */
export function aligned(rows: readonly (readonly string[])[], right: readonly boolean[] = []): string[] {
  const widths = rows.map((cells) => cells.map(widthOf));
  const widest = widths.reduce((most, row) => row.map((width, at) => Math.max(width, most[at] ?? 0)), []);
  return rows.map((cells, row) =>
    cells.map((cell, at) => {
      const gap = " ".repeat(widest[at] - widths[row][at]);
      return right[at] ? gap + cell : cell + gap;
    }).join("  ").trimEnd()
  );
}

/** Rows under their columns' names. `types` are as a definition spells them. */
export function rowLines(
  rows: readonly Readonly<Record<string, unknown>>[],
  names: readonly string[],
  types: ReadonlyMap<string, string>,
): string[] {
  const lines = rows.map((row) => names.map((name) => shortText(row[name])));
  const numeric = names.map((name) => /^(int|float|decimal)/.test(types.get(name) ?? ""));
  return aligned([names.map(oneLine), ...lines], numeric);
}

export function count(value: number): string {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",");
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms: number): string {
  const seconds = Math.round(ms / 1000);
  if (seconds < 10) return `${(ms / 1000).toFixed(1)}s`;
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes}m ${seconds % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function isBehind({ changes, more }: Lag): boolean {
  return changes > 0 || more === true;
}

export function lagText(lag: Lag): string {
  return isBehind(lag)
    ? `${lag.more ? "at least " : ""}${counted(lag.changes, "change")}, ${duration(lag.ms)}`
    : "none";
}

/** `name=value` for each entry. */
export function fieldsText(values: Record<string, unknown>): string {
  return Object.entries(values).map(([name, value]) => `${oneLine(name)}=${wordOf(value)}`).join(" ");
}

/** A value among others on a line: text is quoted where it could be misread. */
export function wordOf(value: unknown): string {
  const text = shortText(value);
  return typeof value === "string" && /^$|^null$|[\s="]/.test(text) ? `"${text.replaceAll('"', '\\"')}"` : text;
}
