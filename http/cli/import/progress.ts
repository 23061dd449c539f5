// An import's progress on standard error: a bar on a terminal, or a line now and then for a log.
import type { ImportProgress } from "../../../actors/api/types.ts";
import { count, counted, duration } from "../layout.ts";
import { redraw, remark, terminalColumns } from "../terminal.ts";

const BAR_WIDTH = 24;
/** The rate is that of this much of the recent past, so rows that a resumed import skipped soon stop counting. */
const RATE_WINDOW_MS = 5000;

export interface Reading extends ImportProgress {
  at: number;
}

/** The line for `now`, with the rate since `before`, in at most `columns` characters. */
export function progressLine(before: Reading, now: Reading, columns: number): string {
  const ms = now.at - before.at;
  const { fraction } = now;
  const gained = (fraction ?? 0) - (before.fraction ?? 0);
  const text = [
    fraction !== undefined && `${String(Math.floor(fraction * 100)).padStart(3)}%`,
    counted(now.rows, "row"),
    now.rejected > 0 && `${count(now.rejected)} rejected`,
    ms > 0 && `${count((now.rows - before.rows) * 1000 / ms)} rows/s`,
    fraction !== undefined && gained > 0 && `${duration((1 - fraction) * ms / gained)} left`,
  ].filter(Boolean).join("  ");
  if (fraction === undefined || text.length + BAR_WIDTH + 1 > columns) return text.slice(0, columns);
  return `${"█".repeat(Math.floor(fraction * BAR_WIDTH)).padEnd(BAR_WIDTH, "░")} ${text}`;
}

export class Progress {
  readonly #onTerminal = Deno.stderr.isTerminal();
  readonly #readings: Reading[] = [];

  /** Off a terminal it is silent, unless `always`. */
  constructor(private readonly always: boolean) {}

  readonly update = (progress: ImportProgress): void => {
    const readings = this.#readings;
    const now = { ...progress, at: performance.now() };
    if (now.at - (readings.at(-1)?.at ?? -Infinity) < (this.#onTerminal ? 100 : 1000)) return;
    readings.push(now);
    while (readings.length > 2 && readings[0].at < now.at - RATE_WINDOW_MS) readings.shift();
    if (this.#onTerminal) redraw(progressLine(readings[0], now, terminalColumns() - 1));
    else if (this.always) remark(progressLine(readings[0], now, Infinity));
  };

  /** Erases the bar. */
  end(): void {
    if (this.#onTerminal && this.#readings.length > 0) redraw("");
  }
}
