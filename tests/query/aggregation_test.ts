// The aggregate functions, against a naive reference.
import { binOf } from "../../storage/query/aggregate/quantiles.ts";
import { check } from "../storage/arbitraries.ts";
import { assert, bug } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { naiveCompare, naiveGroups, naiveSelect, Near } from "./naive_aggregate.ts";
import { OVERFLOW, run, scenarios } from "./scenarios.ts";

const column = (id, name, kind) => ({ id, name, type: { kind }, nullable: true });

function expected({ columns, rows, grouped, selected, names, percent }) {
  try {
    return naiveGroups(rows, grouped).map(({ key, rows }) => {
      const cells = rows.map((row) => row[selected]);
      return [...key, rows.length, ...names.map((name) => naiveSelect(name, cells, columns[selected].type, percent))];
    });
  } catch (error) {
    if (error.message === "overflow") return OVERFLOW;
    throw error;
  }
}

Deno.test("every function of every type gives what the naive reference does", () =>
  check(scenarios, (scenario) => {
    const actual = run(scenario.options, scenario.columns, [1, scenario.rows]);
    const right = expected(scenario);
    if (right === OVERFLOW || actual === OVERFLOW) return assert.equal(actual, right);
    const settled = right.map((cells, row) =>
      cells.map((cell, index) => cell instanceof Near && cell.matches(actual[row]?.[index]) ? actual[row][index] : cell)
    );
    assert.deepEqual(actual, settled);
  }, 400));

Deno.test("a float sum is the exact sum rounded once, in any order", async () => {
  const sum = (...changes) => {
    const asRows = changes.map(([weight, values]) => [weight, values.map((value) => [value])]);
    return run({ select: { sum: "sum(x)" } }, [column(1, "x", "float64")], ...asRows)[0][0];
  };
  assert.equal(sum([1, [0.1, 1e20, 0.2, 1e-30]], [-1, [1e20, 0.1, 0.2]]), 1e-30);
  assert.equal(sum([1, [NaN, 2, Infinity]], [-1, [NaN, Infinity]]), 2);
  assert.equal(sum([1, [1.7e308, 1.7e308, 5e-324, -1.7e308, -1.7e308]]), 5e-324);
  // Halfway between two doubles, which the smallest value tips.
  assert.equal(sum([1, [2 ** 53, 1, 2 ** -900]]), 2 ** 53 + 2);
  const spread = fc.tuple(fc.integer(), fc.integer({ min: -120, max: 120 })).map(([n, power]) => n * 2 ** power / 10);
  await check(fc.array(spread, { minLength: 1, size: "+1" }), (values) => {
    const right = naiveSelect("sum", values, { kind: "float64" });
    assert.deepEqual([sum([1, values]), sum([1, values.toSorted((a, b) => a - b)])], [right, right]);
  });
});

Deno.test("a bin is within 1/128 of its value, and bins keep the order of values", () => {
  const edges = fc.constantFrom(Number.MAX_VALUE, -Number.MAX_VALUE, 2 ** 900, 5e-324, 129 * 5e-324, 2 ** -1022);
  const doubles = fc.oneof(edges, fc.double({ noNaN: true, noDefaultInfinity: true }), fc.integer());
  return check(fc.tuple(doubles, fc.double({ min: 0.98, max: 1, noNaN: true })), ([value, share]) => {
    assert(Math.abs(binOf(value) - value) * 128 <= Math.abs(value));
    assert(Math.abs(binOf(value * share)) <= Math.abs(binOf(value)));
  }, 2000);
});

Deno.test("a quantile's rank is ceil(p·n) exactly", () => {
  const rows = Array.from({ length: 100 }, (_, index) => [index + 1]);
  const select = Object.fromEntries(rows.map(([percent]) => [`p${percent}`, `quantile(${percent / 100}, x)`]));
  assert.deepEqual(run({ select }, [column(1, "x", "int32")], [1, rows]), [rows.flat()]);
});

Deno.test("many groups are numbered, sorted and cut off as a few are", () => {
  const columns = [column(1, "a", "string"), column(2, "b", "int32"), column(3, "x", "int32")];
  const rows = Array.from({ length: 20_000 }, (_, n) => [`k${n * 7919 % 6007}`, n % 2 || null, n % 11 || null]);
  const options = { groupBy: ["a", "b"], select: { top: "max(x)" } };
  const right = naiveGroups(rows, [0, 1]).map(({ key, rows }) => [
    ...key,
    naiveSelect("max", rows.map((row) => row[2])),
  ]);
  assert.deepEqual(run(options, columns, [1, rows]), right);
  right.sort((left, other) => naiveCompare(other[2], left[2]));
  for (const limit of [3, 5000, 2 ** 40]) {
    const ordered = { ...options, orderBy: [["top", "desc"]], limit };
    assert.deepEqual(run(ordered, columns, [1, rows]), right.slice(0, limit));
  }
});

Deno.test("an aggregate refuses to take a maximum out", () =>
  bug(/taken out/, () => run({ select: { top: "max(x)" } }, [column(1, "x", "int32")], [-1, [[1]]])));

Deno.test("cells that V8 hashes alike are told apart, and never key a map", () => {
  const kinds = [
    [{ kind: "string" }, (n) => n === 0 ? "0" : String(n).padStart(16_384, "x")],
    [{ kind: "decimal", precision: 38, scale: 0 }, (n) => n === 0 ? 0 : BigInt(n) << 64n],
    [{ kind: "decimal", precision: 38, scale: 0 }, (n) => n === 3 ? 0 : BigInt(n - 3) << 64n],
  ];
  const keys = [];
  const { set } = Map.prototype;
  Map.prototype.set = function (key, value) {
    keys.push(key);
    return set.call(this, key, value);
  };
  try {
    for (const [type, cellOf] of kinds) {
      const columns = [{ id: 1, name: "c", type, nullable: true }];
      const rowsOf = (...numbers) => numbers.map((n) => [cellOf(n)]);
      const changes = [[1, rowsOf(0, 1, 2, 2)]];
      const groups = run({ groupBy: ["c"], select: { n: "count()" } }, columns, ...changes);
      assert.deepEqual(groups, [[cellOf(0), 1], [cellOf(1), 1], [cellOf(2), 2]]);
      const select = { kinds: "countDistinct(c)", top: "max(c)" };
      assert.deepEqual(run({ select }, columns, ...changes), [[3, cellOf(2)]]);
    }
  } finally {
    Map.prototype.set = set;
  }
  assert.equal(keys.filter((key) => typeof key === "bigint" || key?.length > 16_383).length, 0);
});
