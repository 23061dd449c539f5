// The order of day and month in one column: a date that can be read only one way settles those that could be read two.
import type { SourceOptions } from "../source_types.ts";
import { isoTimeOf, orderShownBy, Unsettled } from "./spellings.ts";

type DayOrder = NonNullable<SourceOptions["dateOrder"]>;

export class DateOrder {
  readonly #shown = new Set<DayOrder>();
  /** The order in which a date that could be read two ways has been read. */
  #used: DayOrder | undefined;

  constructor(readonly given: DayOrder | undefined) {}

  /** Whether a date further on could still settle it. */
  get isOpen(): boolean {
    return this.given === undefined && this.#shown.size === 0;
  }

  /** Undefined if the dates so far show no order, or both. */
  get order(): DayOrder | undefined {
    return this.given ?? (this.#shown.size === 1 ? [...this.#shown][0] : undefined);
  }

  /** Takes note of a cell, and returns what it shows. */
  note(text: string): DayOrder | "either" | undefined {
    const shown = this.given === undefined ? orderShownBy(text) : undefined;
    if (shown !== undefined && shown !== "either") this.#shown.add(shown);
    return shown;
  }

  /** As `isoTimeOf`, in the column's order. */
  isoTimeOf(text: string): string | undefined {
    const shown = this.note(text);
    if (shown === "either") {
      this.#used ??= this.order;
      return isoTimeOf(text, this.order);
    }
    if (shown === undefined || shown === (this.#used ?? shown)) return isoTimeOf(text, this.given);
    const why = `dates above it were read as ${this.#used}, which it cannot be`;
    throw new Unsettled(text, `${why}. Write them all in one order, and set dateOrder=dmy or dateOrder=mdy`);
  }
}
