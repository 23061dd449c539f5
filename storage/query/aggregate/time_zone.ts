// A time zone's offset from UTC at any instant. Intl knows the rules but takes microseconds to answer, so it is asked
// once for each day that is met, and again to find the second at which the offset changes on a day that has a change.
import { assert, invalid } from "../../errors.ts";
import { show } from "../../schema/untrusted.ts";

/** From seconds since 1970 to the seconds by which local time is then ahead of UTC. */
export type OffsetAt = (seconds: number) => number;

export const DAY_SECONDS = 86_400;

/** 45 years of days, in 256 KiB. A day takes the place of the one that is a multiple of this away. */
const CACHED_DAYS = 16_384;
const CACHED_ZONES_MAX = 16;
/** Newer runtimes also take an offset such as "+01:00". It is refused, so that a query means the same on all. */
const IANA_NAME = /^[A-Za-z][\w+\-/]{0,63}$/;
const LONG_OFFSET = /GMT(?:([+-])(\d\d):(\d\d)(?::(\d\d))?)?$/;
const NO_DAY = -(2 ** 31);

function formatOf(name: unknown): Intl.DateTimeFormat {
  try {
    if (typeof name === "string" && IANA_NAME.test(name)) {
      return new Intl.DateTimeFormat("en-US", { timeZone: name, timeZoneName: "longOffset", second: "numeric" });
    }
  } catch {
    // Intl does not know the name.
  }
  throw invalid(`${show(name)} is not a time zone. Use an IANA name such as "Europe/Zurich".`, { option: "timeZone" });
}

function askIntl(format: Intl.DateTimeFormat, seconds: number): number {
  const match = LONG_OFFSET.exec(format.format(seconds * 1000));
  assert(match !== null, "Intl spells an offset in an unknown way");
  const [, sign, hour = 0, minute = 0, second = 0] = match;
  const offset = Number(hour) * 3600 + Number(minute) * 60 + Number(second);
  return sign === "-" ? -offset : offset;
}

/** The first second of the day that no longer has the offset `before`. The day must have one. */
function findChange(format: Intl.DateTimeFormat, dayStart: number, before: number): number {
  let low = 0;
  let high = DAY_SECONDS;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (askIntl(format, dayStart + middle) === before) low = middle;
    else high = middle;
  }
  return high;
}

/** It relies on no zone's changing its offset twice in one day. */
function cachedOffsets(format: Intl.DateTimeFormat): OffsetAt {
  const days = new Int32Array(CACHED_DAYS).fill(NO_DAY);
  const offsetsBefore = new Int32Array(CACHED_DAYS);
  const offsetsAfter = new Int32Array(CACHED_DAYS);
  const changes = new Int32Array(CACHED_DAYS);
  return (seconds) => {
    const day = Math.floor(seconds / DAY_SECONDS);
    const dayStart = day * DAY_SECONDS;
    const slot = day & (CACHED_DAYS - 1);
    if (days[slot] !== day) {
      const before = askIntl(format, dayStart);
      const after = askIntl(format, dayStart + DAY_SECONDS);
      days[slot] = day;
      offsetsBefore[slot] = before;
      offsetsAfter[slot] = after;
      changes[slot] = before === after ? DAY_SECONDS : findChange(format, dayStart, before);
    }
    return seconds - dayStart < changes[slot] ? offsetsBefore[slot] : offsetsAfter[slot];
  };
}

const zones = new Map<unknown, OffsetAt>();

/** Undefined means UTC. Throws `invalid` for a name that is no zone's. */
export function offsetsOf(name: unknown): OffsetAt {
  if (name === undefined || name === "UTC") return () => 0;
  const offsetAt = zones.get(name) ?? cachedOffsets(formatOf(name));
  // A map keeps its order of insertion, so the first zone is the one that was used longest ago.
  zones.delete(name);
  zones.set(name, offsetAt);
  if (zones.size > CACHED_ZONES_MAX) zones.delete(zones.keys().next().value);
  return offsetAt;
}
