import { Buffer } from "node:buffer";
import { fieldRange, parsePartitionWhere, parseWhere } from "../../storage/schema/filter.ts";
import { transformer } from "../../storage/schema/transforms.ts";
import { compareCells, valueWriter } from "../../storage/schema/values.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { alter, cell, CELLS, damaged, holds, refused, table, typeOf, unlessRefused } from "./support.ts";

const events = table({
  columns: { a: "int32?", at: "timestamp", k: "string", doc: "json?" },
  partitionBy: ["day(at)", "bucket(16, a)"],
});
const where = (conditions) => parseWhere(conditions, events.columns);

function naiveOrder(type, a, b) {
  if (type === "string") return Buffer.compare(Buffer.from(a), Buffer.from(b));
  if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
  return a < b ? -1 : a > b ? 1 : 0;
}

function naiveTest(type, operands, value) {
  return Object.entries(operands).every(([operator, operand]) => {
    if (operator === "isNull") return operand === (value === null);
    if (value === null) return false;
    if (operator === "in") return operand.some((member) => naiveOrder(type, value, member) === 0);
    const order = naiveOrder(type, value, operand);
    return {
      eq: order === 0,
      ne: order !== 0,
      lt: order < 0,
      lte: order <= 0,
      gt: order > 0,
      gte: order >= 0,
    }[operator];
  });
}

/** A few cells, and a condition whose operands are among them, so that bounds are often met exactly. */
function cases(type) {
  const write = valueWriter(typeOf(type));
  const operator = fc.constantFrom("eq", "ne", "lt", "lte", "gt", "gte", "lt", "gt", "in", "isNull");
  const picks = fc.array(fc.tuple(operator, fc.nat(5)), { minLength: 1, maxLength: 3 });
  return fc.tuple(fc.array(CELLS[type], { minLength: 6, maxLength: 6 }), picks).map(([cells, picked]) => {
    const condition = (form) =>
      Object.fromEntries(picked.map(([name, at]) => [
        name,
        name === "isNull" ? at % 2 === 0 : name === "in" ? cells.slice(0, at).map(form) : form(cells[at]),
      ]));
    return { cells: [...cells, null], operands: condition((same) => same), sent: condition(write) };
  });
}

function inRange(range, value, type) {
  if (range === undefined) return true;
  const compare = compareCells(type);
  if (range.values !== undefined && !range.values.includes(value)) return false;
  if (range.min !== undefined && (value === null || compare(value, range.min) < 0)) return false;
  return range.max === undefined || (value !== null && compare(value, range.max) <= 0);
}

Deno.test("a filter is exact, and neither a transform nor a block's bounds loses a row of it", async () => {
  const transforms = [
    "c",
    "year(c)",
    "month(c)",
    "day(c)",
    "hour(c)",
    "bucket(3, c)",
    "truncate(2, c)",
    "truncate(10, c)",
  ];
  for (const type of Object.keys(CELLS)) {
    const define = (partitionBy) => table({ columns: { c: `${type}?` }, partitionBy });
    const { columns, defaultSpec } = define(transforms.filter((text) => unlessRefused(() => define([text]))));
    await holds(
      fc.property(cases(type), ({ cells, operands, sent }) => {
        const filter = parseWhere({ c: sent }, columns);
        const sorted = cells.slice(0, -1).sort(compareCells(typeOf(type)));
        for (const value of cells) {
          const matches = naiveTest(type, operands, value);
          assert.equal(filter.test(1)(value), matches);
          if (!matches) continue;
          if (value === null) assert(filter.mayOverlap(1, null, null, true));
          else {assert(
              filter.mayOverlap(1, sorted[0], value, false) && filter.mayOverlap(1, value, sorted.at(-1), false),
            );}
          for (const field of defaultSpec.fields) {
            const projected = transformer(field.transform, field.sourceType)(value);
            assert(inRange(fieldRange(filter, field), projected, field.type), `${field.name} loses ${value}`);
          }
        }
      }),
      400,
    );
  }
});

Deno.test("ranges are tight enough to prune", () => {
  const [day, bucket] = events.defaultSpec.fields;
  const leapDay = cell("date", "2024-02-29");
  assert.deepEqual(fieldRange(where({ at: { gte: "2024-02-29", lt: "2024-03-01" } }), day).values, [leapDay]);
  assert.deepEqual(fieldRange(where({ at: { gt: "2024-02-28T23:59:59.999999" } }), day), { min: leapDay });
  assert.deepEqual(fieldRange(where({ a: 34 }), bucket).values, [3]);
  assert.deepEqual(fieldRange(where({ a: { isNull: true } }), bucket), { values: [null] });
  assert.equal(fieldRange(where({ a: { gt: 1 } }), bucket), undefined);
  assert.deepEqual(where({ a: { in: [9, 1, 9, 5], ne: 5 } }).range(1).values, [1, 9]);
  for (const a of [{ in: [] }, { gt: 1, lt: 2 }, { isNull: true, eq: 1 }]) {
    assert.deepEqual(where({ a }).range(1), { values: [] });
  }
  assert.deepEqual(
    [[1, 4], [6, 8], [4, 5]].map(([min, max]) => where({ a: { in: [5, 9] } }).mayOverlap(1, min, max, true)),
    [false, false, true],
  );
  assert.deepEqual([where(undefined).columnIds, where({ doc: { isNull: false } }).columnIds], [[], [4]]);
});

Deno.test("a condition that could not mean what it says is refused", () => {
  for (
    const a of [
      null,
      undefined,
      {},
      [1],
      "1",
      { eq: null },
      { gte: undefined },
      { in: [null] },
      { in: 1 },
      { like: 1 },
      { isNull: 1 },
    ]
  ) {
    assert.equal(refused(() => where({ a })).details.column, "a");
  }
  for (const doc of [1, { eq: 1 }, { in: [] }, { a: 1 }]) refused(() => where({ doc }));
  for (const whole of [null, [], "a", new Map(), { constructor: 1 }]) refused(() => where(whole));
});

Deno.test("partitions are chosen by the values that they show, each by its own spec", () => {
  const { specs } = alter(events, { partitionBy: ["month(at)", "bucket(16, a)"] });
  const partitions = [[specs[0], [cell("date", "2024-02-29"), 3]], [specs[1], [649, 3]], [specs[1], [650, null]]];
  const chosen = (conditions) => partitions.map(([spec, cells]) => parsePartitionWhere(conditions, specs)(spec, cells));
  assert.deepEqual(chosen({ at_day: "2024-02-29" }), [true, false, false]);
  assert.deepEqual(chosen({ at_month: { lt: "2024-03" } }), [false, true, false]);
  assert.deepEqual(chosen({ a_bucket_16: 3 }), [true, true, false]);
  assert.deepEqual(chosen({ a_bucket_16: { isNull: true }, at_month: "2024-03" }), [false, false, true]);
  assert.deepEqual(chosen({ at_day: { isNull: true } }), [false, false, false]);
  for (const conditions of [{ at: "2024-02-29" }, { at_month: "2024-13" }, { at_month: null }]) {
    refused(() => chosen(conditions));
  }
});

Deno.test("a damaged filter gives only our own errors", async () => {
  const rows = [{ a: { gte: 1, in: [1, 2] }, at: { lt: "2024-01-01" }, k: "x", doc: { isNull: true } }];
  await holds(fc.property(damaged(rows), (conditions) => void unlessRefused(() => where(conditions))), 1000);
  const partitions = [{ at_day: { in: ["2024-01-01"] }, a_bucket_16: 1 }];
  await holds(
    fc.property(damaged(partitions), (sent) => void unlessRefused(() => parsePartitionWhere(sent, events.specs))),
  );
});
