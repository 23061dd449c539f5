// A table's changes a second over the last minute, from readings of its partitions' running totals.

export const WINDOW_MS = 60_000;

/** @typedef {{ from: number, to: number, rate: number }} Span */
/** @typedef {{ key: string, changes: number, buckets: unknown[] }} Total */

export class RateMeter {
  /** @type {Span[]} The rate between each reading and the next, oldest first. */
  spans = [];
  /** @type {{ at: number, totals: Map<string, Total> } | undefined} */
  #last;

  /**
   * @param {Total[]} totals
   * @param {number} at
   */
  add(totals, at) {
    const last = this.#last;
    if (last) {
      const changes = totals.reduce((sum, total) => sum + changesSince(last.totals.get(total.key), total), 0);
      this.spans.push({ from: last.at, to: at, rate: changes * 1000 / (at - last.at) });
    }
    this.#last = { at, totals: new Map(totals.map((total) => [total.key, total])) };
    this.spans = this.spans.filter((span) => span.to > at - WINDOW_MS);
  }

  /** Undefined until there are two readings. */
  get average() {
    if (this.spans.length === 0) return undefined;
    const ms = this.spans.reduce((sum, { from, to }) => sum + to - from, 0);
    return { ms, rate: this.spans.reduce((sum, { from, to, rate }) => sum + rate * (to - from), 0) / ms };
  }
}

/**
 * A partition's total starts again when its buckets are replaced, and what was written meanwhile is then unknown.
 * @param {Total | undefined} before
 * @param {Total} now
 */
function changesSince(before, now) {
  if (!before) return now.changes;
  return before.buckets.length === now.buckets.length ? Math.max(0, now.changes - before.changes) : 0;
}

/**
 * A slow rate keeps its fraction, so that it does not read as none.
 * @param {number} rate
 */
export function rateText(rate) {
  return rate.toLocaleString("en-US", rate < 10 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
}
