// Lengths of time as ISO 8601 text, such as `PT1H30M`, since no column type holds them and a bare count has no unit.
import type { Cell, ColumnType, Integer } from "../schema/types.ts";
import { jsonTextWriter } from "../schema/values.ts";
import { type Scalar, scalar, type TickUnit } from "./scalars.ts";

const SECOND_NANOS = 1_000_000_000n;
const MINUTE_NANOS = 60n * SECOND_NANOS;
const HOUR_NANOS = 60n * MINUTE_NANOS;
const TICK_NANOS = [SECOND_NANOS, 1_000_000n, 1000n, 1n];

export const UNIT_NAMES = ["seconds", "milliseconds", "microseconds", "nanoseconds"] as const;

function component(count: number | bigint, letter: string): string {
  return Number(count) === 0 ? "" : `${count}${letter}`;
}

function secondsComponent(nanos: bigint): string {
  if (nanos === 0n) return "";
  const digits = String(nanos < 0n ? -nanos : nanos).padStart(10, "0");
  const seconds = `${digits.slice(0, -9)}.${digits.slice(-9)}`.replace(/\.?0*$/, "");
  return `${nanos < 0n ? "-" : ""}${seconds}S`;
}

/** Hours are not carried into days, which differ in length. Components of unlike signs each keep their own. */
function isoText(months: number, days: number, nanos: bigint): string {
  if (months === 0 && days === 0 && nanos === 0n) return "PT0S";
  if (months <= 0 && days <= 0 && nanos <= 0n) return `-${isoText(-months, -days, -nanos)}`;
  const date = component(Math.trunc(months / 12), "Y") + component(months % 12, "M") + component(days, "D");
  const time = component(nanos / HOUR_NANOS, "H") + component(nanos % HOUR_NANOS / MINUTE_NANOS, "M") +
    secondsComponent(nanos % MINUTE_NANOS);
  return time === "" ? `P${date}` : `P${date}T${time}`;
}

export function durationText(count: Integer, unit: TickUnit): string {
  return isoText(0, 0, BigInt(count) * TICK_NANOS[unit]);
}

/** Writes a value that lies inside a list, a struct or a map. A duration has a `unit`. */
export function nestedTextWriter(type: ColumnType, unit: TickUnit | undefined): (cell: Cell) => string {
  if (unit === undefined) return jsonTextWriter(type);
  return (cell) => cell === null ? "null" : `"${durationText(cell as Integer, unit)}"`;
}

function interval(read: (view: DataView, at: number) => string): Scalar {
  return scalar({ kind: "string" }, (view) => (at) => read(view, at));
}

/** Months, days and milliseconds, with no signs. */
export const PARQUET_INTERVAL: Scalar = interval((view, at) => {
  const millis = view.getUint32(at + 8, true);
  return isoText(view.getUint32(at, true), view.getUint32(at + 4, true), BigInt(millis) * 1_000_000n);
});

/** By Arrow's unit: months; days and milliseconds; months, days and nanoseconds. They take 4, 8 and 16 bytes. */
export const ARROW_INTERVALS: readonly Scalar[] = [
  interval((view, at) => isoText(view.getInt32(at, true), 0, 0n)),
  interval((view, at) => isoText(0, view.getInt32(at, true), BigInt(view.getInt32(at + 4, true)) * 1_000_000n)),
  interval((view, at) => isoText(view.getInt32(at, true), view.getInt32(at + 4, true), view.getBigInt64(at + 8, true))),
];
