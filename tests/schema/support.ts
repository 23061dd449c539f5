// Shorthands and generators that the schema tests share.
import { toByteString } from "../../storage/byte_string.ts";
import { FreshetError } from "../../storage/errors.ts";
import { parseAlteration, parseDefinition } from "../../storage/schema/definition.ts";
import { DAYS_MAX, DAYS_MIN, MICROS_MAX, MICROS_MIN } from "../../storage/schema/time.ts";
import { toInteger } from "../../storage/schema/types.ts";
import { cellReader, parseType } from "../../storage/schema/values.ts";
import { alterMetadata } from "../../storage/table/builder.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";

export const typeOf = (text) => parseType(text).type;
export const cell = (type, value) => value === null ? null : cellReader(typeOf(type))(value);

export function table(definition, source?) {
  return TableMetadata.create(parseDefinition({ name: "t", ...definition }), source && { id: "src", metadata: source });
}

export function alter(base, change, specsWithData = [], now = 0) {
  return alterMetadata(base, parseAlteration(change), { now, specsWithData: new Set(specsWithData) });
}

/** Expects `action` to throw that code, and returns the error. */
export function refused(action, code = "invalid") {
  try {
    action();
  } catch (error) {
    if (!(error instanceof FreshetError)) throw error;
    assert.equal(error.code, code, error.message);
    return error;
  }
  assert.fail(`expected ${code} from ${action}`);
}

/** The action's result, or undefined if it was refused. Any other error fails the test. */
export function unlessRefused(action) {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof FreshetError) || !["invalid", "too_large"].includes(error.code)) throw error;
  }
}

export const holds = (property, numRuns = 300) => fc.assert(property, { seed: 20_240_229, numRuns });

const between = (min, max) => fc.bigInt({ min: BigInt(min), max: BigInt(max) }).map(toInteger);
const near = (unit) =>
  fc.tuple(fc.integer({ min: -3, max: 3 }), fc.integer({ min: -1, max: 1 })).map(([n, d]) => n * unit + d);

/** Cells by type: the whole range, and a crowd around the places where transforms step. */
export const CELLS = {
  "boolean": fc.boolean(),
  "int32": fc.oneof(fc.integer(), near(10)),
  "int64": fc.oneof(between(-(2n ** 63n), 2n ** 63n - 1n), near(10), fc.maxSafeInteger()),
  "float32": fc.float(),
  "float64": fc.oneof(fc.double(), fc.constantFrom(0, -0, NaN, Infinity, 1)),
  "decimal(4,2)": fc.oneof(between(-9999, 9999), near(10)),
  "decimal(38,9)": between(1n - 10n ** 38n, 10n ** 38n - 1n),
  "string": fc.string({ unit: fc.constantFrom("a", "b", "\0", "é", "\uffff", "😀", '"'), maxLength: 4 }),
  "bytes": fc.uint8Array({ maxLength: 4 }).map(toByteString),
  "date": fc.oneof(between(DAYS_MIN, DAYS_MAX), near(365), near(31)),
  "timestamp": fc.oneof(between(MICROS_MIN, MICROS_MAX), near(3.6e9), near(8.64e10), fc.maxSafeInteger()),
};

export const JUNK = fc.oneof(
  fc.anything({
    withBigInt: true,
    withDate: true,
    withMap: true,
    withTypedArray: true,
    withNullPrototype: true,
    maxDepth: 2,
  }),
  fc.constantFrom(
    "k",
    "a",
    "at",
    "day(at)",
    "int32",
    "sum",
    "1s",
    "__proto__",
    "constructor",
    "\ud800",
    Symbol.iterator,
  ),
);

function paths(value, path = []) {
  if (typeof value !== "object" || value === null) return [path];
  return [path, ...Object.keys(value).flatMap((key) => paths(value[key], [...path, key]))];
}

/** One of `samples` with one part replaced, removed or renamed. */
export function damaged(samples) {
  const newKey = fc.constantFrom("k", "a", "at", "", "in", "groups", "constructor", "toString", "__proto__");
  return fc.tuple(fc.constantFrom(...samples), fc.nat(), fc.nat(2), JUNK, newKey).map(
    ([sample, pick, how, junk, key]) => {
      const root = { sample: structuredClone(sample) };
      const all = paths(root).slice(1);
      const path = all[pick % all.length];
      const parent = path.slice(0, -1).reduce((outer, step) => outer[step], root);
      const old = parent[path.at(-1)];
      if (how === 0) parent[path.at(-1)] = junk;
      else delete parent[path.at(-1)];
      if (how === 2) Object.defineProperty(parent, key, { value: old, enumerable: true });
      return root.sample;
    },
  );
}
