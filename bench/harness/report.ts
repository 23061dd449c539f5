// Turns figures into Markdown tables, each line with its target and whether that was met.

export type Target = { atLeast: number } | { atMost: number };

export interface Line {
  what: string;
  value: number;
  unit: string;
  /** What the value is compared with, in the same unit. With a peer, the target is for the ratio. */
  peer?: { name: string; value: number };
  target?: Target;
}

export function figure(what: string, value: number, unit: string, target?: Target): Line {
  return { what, value, unit, target };
}

export function versus(ours: Line, name: string, value: number, target?: Target): Line {
  return { ...ours, peer: { name, value }, target };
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

function judged(line: Line): number {
  return line.peer ? line.value / line.peer.value : line.value;
}

function isMet(line: Line, target: Target): boolean {
  return "atLeast" in target ? judged(line) >= target.atLeast : judged(line) <= target.atMost;
}

function targetCells(line: Line): string[] {
  const { target } = line;
  if (!target) return ["", ""];
  const bound = "atLeast" in target ? `≥ ${formatNumber(target.atLeast)}` : `≤ ${formatNumber(target.atMost)}`;
  return [bound + (line.peer ? "x" : ` ${line.unit}`), isMet(line, target) ? "met" : "**missed**"];
}

function table(header: readonly string[], rows: readonly string[][]): string {
  if (rows.length === 0) return "";
  const widths = header.map((title, column) => Math.max(title.length, ...rows.map((row) => row[column].length)));
  const print = (cells: readonly string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |\n`;
  return [header, widths.map((width) => "-".repeat(width)), ...rows].map(print).join("") + "\n";
}

/** Comparisons, then lone figures, then a count of targets. A line is left out if a trial that it needs did not run. */
export function formatReport(lines: readonly Line[]): string {
  const measured = lines.filter((line) => !Number.isNaN(judged(line)));
  const comparisons: string[][] = [];
  const figures: string[][] = [];
  for (const line of measured) {
    const ours = [line.what, `${formatNumber(line.value)} ${line.unit}`];
    if (line.peer) {
      const theirs = [line.peer.name, formatNumber(line.peer.value), `${formatNumber(judged(line))}x`];
      comparisons.push([...ours, ...theirs, ...targetCells(line)]);
    } else figures.push([...ours, ...targetCells(line)]);
  }
  const verdicts = measured.flatMap((line) => line.target ? [isMet(line, line.target)] : []);
  const unmeasured = lines.filter((line) => line.target).length - verdicts.length;
  return table(["workload", "Freshet", "compared with", "its figure", "ratio", "target", "result"], comparisons) +
    table(["measurement", "figure", "target", "result"], figures) +
    `Targets: ${verdicts.filter((met) => met).length} met, ${verdicts.filter((met) => !met).length} missed` +
    (unmeasured > 0 ? `, ${unmeasured} not measured.` : ".");
}
