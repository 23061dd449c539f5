// `Filter.and` joins a row token's where to its user's, so it must match exactly what both do, and prune no match.
import { parseWhere } from "../../storage/schema/filter.ts";
import { cellReader, compareCells } from "../../storage/schema/values.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { table } from "./support.ts";

/** Few and close together, so that bounds often meet. */
const VALUES = {
  int32: [-(2 ** 31), -1, 0, 1, 2, 2 ** 31 - 1],
  int64: [-1, 0, 1, 2n ** 53n, 2n ** 53n + 1n],
  float64: [-Infinity, -1, 0, 0.5, Infinity, NaN],
  string: ["", "a", "a\0", "ab", "b", "\uffff", "\u{10ffff}"],
  boolean: [false, true],
};

function conditions(type) {
  const value = fc.constantFrom(...VALUES[type]);
  const operands = {
    ...Object.fromEntries(["eq", "ne", "lt", "lte", "gt", "gte"].map((operator) => [operator, value])),
    in: fc.array(value, { maxLength: 4 }),
    isNull: fc.boolean(),
    ...type === "string" && { prefix: value },
  };
  const entry = fc.oneof(...Object.entries(operands).map(([name, operand]) => fc.tuple(fc.constant(name), operand)));
  return fc.array(entry, { minLength: 1, maxLength: 2 }).map(Object.fromEntries);
}

function isInRange({ values, min, max }, cell, compare) {
  if (cell === null) return min === undefined && max === undefined && (values?.includes(null) ?? true);
  const isBetween = (min === undefined || compare(cell, min) >= 0) && (max === undefined || compare(cell, max) <= 0);
  return isBetween && (values?.some((value) => value !== null && compare(value, cell) === 0) ?? true);
}

for (const type of Object.keys(VALUES)) {
  Deno.test(`two conditions on one ${type} column match what both do, within their range`, async () => {
    const { columns } = table({ columns: { a: `${type}?` } });
    const [{ id, type: parsed }] = columns;
    const compare = compareCells(parsed);
    const cells = VALUES[type].map(cellReader(parsed));
    const property = fc.property(conditions(type), conditions(type), (one, another) => {
      const [first, second] = [one, another].map((a) => parseWhere({ a }, columns));
      const both = first.and(second);
      const range = both.range(id);
      for (const cell of [null, ...cells]) {
        const matches = first.test(id)(cell) && second.test(id)(cell);
        assert.equal(both.test(id)(cell), matches);
        if (matches && range) assert(isInRange(range, cell, compare));
        if (matches) assert(both.mayOverlap(id, cells[0], cells.at(-1), cell === null));
        if (!matches && range?.values) assert(!range.values.includes(cell));
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 400 });
  });
}

Deno.test("conditions on different columns are all kept", () => {
  const { columns } = table({ columns: { a: "int32", b: "int32" } });
  const both = parseWhere({ a: 1 }, columns).and(parseWhere({ b: 2 }, columns)).and(undefined);
  assert.deepEqual(columns.map(({ id }) => both.range(id).values), [[1], [2]]);
});
