// When the rows of a `watch` expire, going by the values that callers see. It uses nothing of Deno.
import type { TtlDefinition } from "../../../storage/schema/definition_types.ts";
import { parseDuration } from "../../../storage/schema/time.ts";

export class WatchedTtl {
  readonly column: string;
  readonly #afterMs: number;

  constructor({ column, after }: TtlDefinition) {
    this.column = column;
    this.#afterMs = parseDuration(after);
  }

  /** The first millisecond at which the row has expired, or Infinity. */
  endOf(row: Readonly<Record<string, unknown>>): number {
    const value = row[this.column];
    if (typeof value !== "string") return Infinity;
    // `Date.parse` takes a date for its start in UTC, and drops a timestamp's microseconds.
    return Date.parse(value) + (/\.\d{3}0*[1-9]/.test(value) ? 1 : 0) + this.#afterMs;
  }
}
