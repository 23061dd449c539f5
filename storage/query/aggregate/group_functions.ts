// The functions of `groupBy`: from a row's cell to the cell that names its group.
import { floorDivide, floorModulo, multiplyIntegers } from "../../schema/numbers.ts";
import { civilOf, DAYS_MAX, DAYS_MIN, formatDate } from "../../schema/time.ts";
import { transformer } from "../../schema/transforms.ts";
import type { Cell, ColumnType, Integer } from "../../schema/types.ts";
import type { GroupExpression } from "./expressions.ts";
import { DAY_SECONDS, type OffsetAt } from "./time_zone.ts";

type CellFunction = (cell: Cell) => Cell;

const SECOND_MICROS = 1_000_000;
const SECONDS_MIN = DAYS_MIN * DAY_SECONDS;
/** 1970 began on a Thursday. */
const DAYS_FROM_MONDAY_TO_1970 = 3;
const CACHED_LABELS_MAX = 256;

/** When a clock with the row's own offset began the minute or hour. So a repeated hour is two groups. */
function clockStart(unitSeconds: number, offsetAt: OffsetAt): CellFunction {
  return (cell) => {
    const seconds = floorDivide(cell as Integer, SECOND_MICROS);
    const localSeconds = seconds + offsetAt(seconds);
    const intoUnit = localSeconds - Math.floor(localSeconds / unitSeconds) * unitSeconds;
    return multiplyIntegers(Math.max(SECONDS_MIN, seconds - intoUnit), SECOND_MICROS);
  };
}

/** A date is in no zone. A local day before the year 0001 or after 9999 counts as the nearest that a date can hold. */
function localDay(type: ColumnType, offsetAt: OffsetAt): (cell: Cell) => number {
  if (type.kind === "date") return (cell) => cell as number;
  return (cell) => {
    const seconds = floorDivide(cell as Integer, SECOND_MICROS);
    const day = Math.floor((seconds + offsetAt(seconds)) / DAY_SECONDS);
    return Math.min(DAYS_MAX, Math.max(DAYS_MIN, day));
  };
}

function mondayOf(day: number): number {
  return day - floorModulo(day + DAYS_FROM_MONDAY_TO_1970, 7);
}

/** The first `length` characters of the date. A string that was given before is quicker to look up than a new one. */
function dateLabel(length: number, dayOf: (cell: Cell) => number): CellFunction {
  const labels = new Map<number, string>();
  return (cell) => {
    const day = dayOf(cell);
    const month = Math.floor(civilOf(day) / 100);
    let label = labels.get(month);
    if (label === undefined) {
      if (labels.size === CACHED_LABELS_MAX) labels.clear();
      label = formatDate(day).slice(0, length);
      labels.set(month, label);
    }
    return label;
  };
}

/** For cells that are not null. Undefined if the cell names its own group. */
export function groupFunction(expression: GroupExpression, offsetAt: OffsetAt): CellFunction | undefined {
  const { type } = expression.source;
  const dayOf = localDay(type, offsetAt);
  switch (expression.function) {
    case "identity":
      return undefined;
    case "minute":
      return clockStart(60, offsetAt);
    case "hour":
      return clockStart(3600, offsetAt);
    case "day":
      return dayOf;
    case "week":
      return (cell) => mondayOf(dayOf(cell));
    case "month":
      return dateLabel("2024-02".length, dayOf);
    case "year":
      return dateLabel("2024".length, dayOf);
    case "truncate":
      return transformer({ kind: "truncate", width: expression.width }, type);
  }
}
