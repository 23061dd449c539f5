// The columns that a table has in a run with views, so that every function has something to work on.
import type { Row } from "../../model/rules.ts";
import { VALUES } from "../../model/shapes.ts";
import type { Random } from "../random.ts";

export const VIEWED_COLUMNS = {
  f: "float64?",
  price: "decimal(6,2)?",
  at: "timestamp?",
  big: "int64?",
  label: "string?",
} as const;

/** A sum that is kept in a double loses the small ones beside 1e20, and never recovers from the last three. */
const FLOATS = [0.1, 0.5, -1.5, 0, 1e-9, 1e20, -1e20, 1e20, 7, 1000.25, NaN, Infinity, -Infinity];
/** Around the ends of a day, a month and a year, and an hour that Zurich has twice. */
const TIMES = [
  "1969-12-31T23:59:59.000000Z",
  "2023-12-31T23:30:00.000000Z",
  "2024-02-29T18:20:00.000000Z",
  "2024-03-31T22:00:00.000000Z",
  "2024-10-27T00:30:00.000000Z",
  "2024-10-27T01:30:00.000000Z",
];
/** The sum of two is past int64. */
const HUGE = 2n ** 62n;
/** Longer than a key may be. */
const LONG_LABEL = "label ".repeat(700);

/** With `hazards`, some make a group that cannot be stored. */
export function viewedValues(random: Random, hazards: boolean): Row {
  const { choose } = random;
  const values = {
    f: random.chance(0.4) ? random.int(-500, 500) / 7 : choose(FLOATS),
    price: choose(VALUES["decimal(6,2)"]),
    at: choose(TIMES),
    big: hazards && random.chance(0.15) ? HUGE : BigInt(random.int(-40, 40)),
    label: hazards && random.chance(0.04) ? LONG_LABEL : `label ${random.int(0, 30)}`,
  };
  return Object.fromEntries(Object.entries(values).filter(() => random.chance(0.8)));
}

export function isHazard({ big, label }: Row): boolean {
  return big === HUGE || label === LONG_LABEL;
}
