// Times by minute, hour, day, week, month and year in any zone, against Temporal.
import { groupFunction } from "../../storage/query/aggregate/group_functions.ts";
import { offsetsOf } from "../../storage/query/aggregate/time_zone.ts";
import { toInteger } from "../../storage/schema/types.ts";
import { check } from "../storage/arbitraries.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { naiveCalendar } from "./naive_aggregate.ts";

const UNITS = ["minute", "hour", "day", "week", "month", "year"];
const source = { id: 1, name: "at", type: { kind: "timestamp" }, nullable: false };

function microsOf(text) {
  return Temporal.Instant.from(text).epochNanoseconds / 1000n;
}

function groupsOf(micros, zone) {
  return UNITS.map((unit) => groupFunction({ function: unit, source }, offsetsOf(zone))(toInteger(micros)));
}

function checkInstant(micros, zone) {
  const right = UNITS.map((unit) => naiveCalendar(unit, micros, zone));
  assert.deepEqual([zone, micros, groupsOf(micros, zone)], [zone, micros, right]);
}

Deno.test("any time from the year 0001 to 9999 falls in the right groups, in any zone", () => {
  const ever = fc.bigInt(microsOf("0001-01-03T00:00Z"), microsOf("9999-12-30T00:00Z"));
  const lately = fc.bigInt(microsOf("1850-01-01T00:00Z"), microsOf("2040-01-01T00:00Z"));
  const zones = fc.constantFrom("UTC", ...Intl.supportedValuesOf("timeZone"));
  return check(fc.tuple(fc.oneof(ever, lately), zones), ([micros, zone]) => checkInstant(micros, zone), 300);
});

Deno.test("so do the times around each change of a zone's offset", () => {
  // Shifts of half an hour, offsets of 45 minutes and of seconds, changes at midnight, and a day that was left out.
  const zones = ["Australia/Lord_Howe", "Pacific/Chatham", "Africa/Monrovia", "America/Sao_Paulo", "Pacific/Apia"];
  let changes = 0;
  for (const zone of zones) {
    const next = (time) => time.getTimeZoneTransition("next");
    for (let at = next(Temporal.ZonedDateTime.from(`1800-01-01[${zone}]`)); at?.year < 2013; at = next(at)) {
      for (const step of [-1n, 0n, 1_000_000_000n]) checkInstant(at.epochNanoseconds / 1000n + step, zone);
      changes++;
    }
  }
  assert(changes > 200);
});

Deno.test("days that share a place in the cache do not share an offset", () => {
  const summer = microsOf("2024-07-01T22:30Z");
  for (const days of [0n, -16_384n, 0n]) checkInstant(summer + days * 86_400_000_000n, "Europe/Zurich");
});

Deno.test("a group that would begin outside the years 0001 to 9999 is the nearest within them", () => {
  const first = microsOf("0001-01-01T00:00Z");
  assert.deepEqual(groupsOf(first, "America/New_York"), [first, first, -719_162, -719_162, "0001-01", "0001"]);
  assert.deepEqual(groupsOf(microsOf("9999-12-31T23:59Z"), "Asia/Tokyo").slice(2), [
    2_932_896,
    2_932_892,
    "9999-12",
    "9999",
  ]);
});
