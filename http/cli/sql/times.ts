// DuckDB's dates and timestamps as ISO text. Those outside the years 0001 to 9999 keep DuckDB's own spelling.
import {
  DAYS_MAX,
  DAYS_MIN,
  formatDate,
  formatTimestamp,
  MICROS_MAX,
  MICROS_MIN,
} from "../../../storage/schema/time.ts";
import { toInteger } from "../../../storage/schema/types.ts";

export interface DuckDate {
  readonly days: number;
  readonly isFinite: boolean;
}

/** It has one of the four counts, each from 1970. */
export interface DuckTimestamp {
  readonly seconds?: bigint;
  readonly millis?: bigint;
  readonly micros?: bigint;
  readonly nanos?: bigint;
  readonly isFinite: boolean;
}

export function dateText(date: DuckDate): string {
  if (date.days >= DAYS_MIN && date.days <= DAYS_MAX) return formatDate(date.days);
  if (date.isFinite) return String(date);
  return date.days > 0 ? "infinity" : "-infinity";
}

/** With six decimals, or nine for nanoseconds, and no zone. Undefined if it is out of range. */
function isoText(timestamp: DuckTimestamp): string | undefined {
  const { seconds = 0n, millis = 0n, micros = 0n, nanos } = timestamp;
  if (nanos !== undefined) {
    if (!timestamp.isFinite) return undefined;
    const extraNanos = (nanos % 1000n + 1000n) % 1000n;
    return microsText((nanos - extraNanos) / 1000n) + String(extraNanos).padStart(3, "0");
  }
  const total = seconds * 1_000_000n + millis * 1000n + micros;
  return total >= MICROS_MIN && total <= MICROS_MAX ? microsText(total) : undefined;
}

function microsText(micros: bigint): string {
  return formatTimestamp(toInteger(micros)).slice(0, -"Z".length);
}

/** `zone` is "Z" for an instant, and empty for a timestamp with no time zone. */
export function timestampText(timestamp: DuckTimestamp, zone: "Z" | ""): string {
  const iso = isoText(timestamp);
  if (iso !== undefined) return iso + zone;
  if (timestamp.isFinite) return String(timestamp);
  const count = timestamp.nanos ?? timestamp.micros ?? timestamp.millis ?? timestamp.seconds!;
  return count > 0n ? "infinity" : "-infinity";
}
