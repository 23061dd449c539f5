// Numbers in timestamp columns: reading them in the unit of the `epoch` option, and noticing when it is missing.
import { invalid } from "../errors.ts";
import { ExactNumber } from "../schema/batch.ts";
import { addIntegers, scaleNumeral } from "../schema/numbers.ts";
import { DAY_MS, MICROS_MAX, MICROS_MIN } from "../schema/time.ts";
import type { Column, Integer } from "../schema/types.ts";
import { show } from "../schema/untrusted.ts";
import type { ReaderOptions, SourceOptions } from "./source_types.ts";

export type EpochUnit = NonNullable<SourceOptions["epoch"]>;

/** The power of ten that turns each unit into microseconds. */
const SCALES: Readonly<Record<EpochUnit, number>> = { seconds: 6, ms: 3, us: 0, ns: -3 };

export const EPOCH_MEND = "Set the epoch option to its unit: seconds, ms, us or ns";

/**
 * The timestamp cell of a numeral such as `1709546400.25`, or undefined if the text is none. It goes by the digits, so
 * nothing is rounded, and what is finer than a microsecond is floored.
 */
export function microsOfEpoch(numeral: string, unit: EpochUnit): Integer | undefined {
  const scaled = scaleNumeral(numeral, SCALES[unit]);
  if (scaled === undefined) return undefined;
  if (scaled.value >= MICROS_MIN && scaled.value <= MICROS_MAX) {
    const micros = scaled.negative && !scaled.exact ? addIntegers(scaled.value, -1) : scaled.value;
    if (micros >= MICROS_MIN) return micros;
  }
  throw invalid(
    `Cannot read ${show(new ExactNumber(numeral))} as ${unit} from 1970: it is outside the years 0001 to 9999. ` +
      `${EPOCH_MEND}.`,
  );
}

/** Numbers are never inferred to be times, so `epoch` alone does nothing for a new table. */
export function remarkOnUnusedEpoch(columns: readonly Column[], { epoch, onRemark }: ReaderOptions): void {
  if (epoch === undefined || columns.some(({ type }) => type.kind === "timestamp")) return;
  const message = "The table has no timestamp column, so the epoch option changed nothing. When a table is made from " +
    "a file, make a column of numbers a timestamp with the type option.";
  onRemark?.({ option: "type", message });
}

/** As seconds these are the years 1973 to 2286, and as milliseconds the first four months of 1970. */
const [SECONDS_MIN, SECONDS_MAX] = [1e8, 1e10];
/** The end of the year 9999. */
const MS_MAX = 253_402_300_800_000;

/**
 * Watches the numbers of one timestamp column that are about to be read as milliseconds, for lack of `epoch`. In a
 * file, one that looks like seconds is refused, unless the column has shown milliseconds. Other rows only get a remark.
 */
export class EpochWatch {
  #hasMilliseconds = false;
  #hasRemarked = false;

  constructor(private readonly column: string, private readonly options: ReaderOptions, private isFile: boolean) {}

  check(value: number | bigint | ExactNumber): void {
    const size = Math.abs(value instanceof ExactNumber ? Number(value.text) : Number(value));
    if (size >= MS_MAX) return this.#refuseInFile(value, "outside the years 0001 to 9999");
    if (size >= SECONDS_MAX) this.#hasMilliseconds = true;
    // A whole number of days is a date in milliseconds, as pandas writes them.
    if (size >= SECONDS_MAX || size % DAY_MS === 0) return;
    const looksLikeSeconds = size >= SECONDS_MIN;
    if (looksLikeSeconds && !this.#hasMilliseconds) this.#refuseInFile(value, "within four months of 1970-01-01");
    if (looksLikeSeconds || this.isFile) this.#remark(value);
  }

  #refuseInFile(value: unknown, when: string): void {
    if (!this.isFile) return;
    const why = `as milliseconds it is ${when}`;
    throw invalid(`Cannot read ${show(value)} as a timestamp: ${why}. ${EPOCH_MEND}.`, { column: this.column });
  }

  #remark(value: unknown): void {
    if (this.#hasRemarked) return;
    this.#hasRemarked = true;
    const message = `Column ${show(this.column)} has ${show(value)}, which was read as milliseconds, and so as a ` +
      `time close to 1970-01-01. ${EPOCH_MEND}.`;
    this.options.onRemark?.({ option: "epoch", column: this.column, message });
  }
}
