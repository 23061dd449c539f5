// Turns figures into Markdown tables, in the form that docs/performance.md has them.

export interface Line {
  what: string;
  value: number;
  unit: string;
  /** What the value is compared with, in the same unit. */
  peer?: { name: string; value: number };
}

export function figure(what: string, value: number, unit: string): Line {
  return { what, value, unit };
}

export function versus(ours: Line, name: string, value: number): Line {
  return { ...ours, peer: { name, value } };
}

/** Three significant digits, but every digit of a whole number below 10,000, and of any `exact` one. */
export function formatNumber(value: number, exact = false): string {
  const whole = Number.isInteger(value) && (exact || value < 10_000);
  return value.toLocaleString("en-US", whole ? {} : { maximumSignificantDigits: 3 });
}

/** Names a side, and the prefix of the workload that it ran if that was not all of it. */
export function onPrefix(name: string, rows: number, wholeRows: number): string {
  return rows < wholeRows ? `${name}, first ${formatNumber(rows, true)} rows` : name;
}

function table(header: readonly string[], rows: readonly string[][]): string {
  if (rows.length === 0) return "";
  const widths = header.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column].length)));
  const print = (cells: readonly string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |\n`;
  return [header, widths.map((width) => "-".repeat(width)), ...rows].map(print).join("") + "\n";
}

/** Comparisons, then lone figures. A line is left out if a trial that it needs did not run. */
export function formatSection(title: string, lines: readonly Line[]): string {
  const comparisons: string[][] = [];
  const figures: string[][] = [];
  for (const { what, value, unit, peer } of lines) {
    if (Number.isNaN(value) || Number.isNaN(peer?.value)) continue;
    const ours = [what, `${formatNumber(value)} ${unit}`];
    if (peer) comparisons.push([...ours, peer.name, formatNumber(peer.value), `${formatNumber(value / peer.value)}x`]);
    else figures.push(ours);
  }
  const tables = table(["Workload", "Freshet", "Compared with", "Its figure", "Ratio"], comparisons) +
    table(["Measurement", "Figure"], figures);
  return tables === "" ? "" : `### ${title}\n\n${tables}`;
}
