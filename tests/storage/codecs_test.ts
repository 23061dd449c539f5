// What is encoded decodes to itself, and keys sort as their values do.
import { toBytes, toByteString } from "../../storage/byte_string.ts";
import { ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { ColumnReader, encodeColumns, layoutOf } from "../../storage/codec/columns.ts";
import { isRow, RowDecoder, RowEncoder, tombstoneVersion, versionedTombstone } from "../../storage/codec/rows.ts";
import { KeyCodec } from "../../storage/codec/sort_keys.ts";
import type { Range } from "../../storage/schema/condition.ts";
import { decodeCommit, encodeCommit } from "../../storage/kv/commit.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { compareCells } from "../../storage/schema/values.ts";
import { assert, failure } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { byteString, check, tables } from "./arbitraries.ts";

function compare({ type }: Column, a: Cell, b: Cell): number {
  return a === null || b === null ? Number(b === null) - Number(a === null) : Math.sign(compareCells(type)(a, b));
}

Deno.test("counts and byte strings round-trip", () =>
  check(fc.tuple(fc.maxSafeNat(), fc.uint8Array({ maxLength: 300, size: "max" })), ([count, bytes]) => {
    const reader = new ByteReader(new ByteWriter(1).count(count).sized(toByteString(bytes)).toByteString());
    assert.deepEqual([reader.count(), toBytes(reader.sized()), reader.done], [count, bytes, true]);
  }));

Deno.test("rows round-trip, and are read by column id in any later schema", () =>
  check(fc.tuple(tables(12, 4), fc.nat(200)), ([{ columns, rows }, id]) => {
    const schema = { id, columns };
    const encoder = new RowEncoder(schema);
    const values = rows.map((row) => encoder.encode(row));
    assert(values.every(isRow));
    const byColumn = columns.map((_, at) => rows.map((row) => row[at]));
    assert.deepEqual(encoder.encodeMany(byColumn, rows.map((_, at) => at)), values);
    assert.deepEqual(new RowDecoder(columns, () => schema).decodeColumns(values), byColumn);
    const later = [...columns.filter((_, at) => at % 2 === 1).reverse(), { ...columns[0], id: 99 }];
    const decoder = new RowDecoder(later, () => schema);
    assert.deepEqual(
      values.map((value) => decoder.decode(value)),
      rows.map((row) => later.map(({ id }) => row[id - 1] ?? null)),
    );
  }));

Deno.test("a versioned tombstone is no row, and holds its version until the horizon", () => {
  for (const version of [0, -1, 2 ** 40, 2n ** 62n]) {
    const value = versionedTombstone(1000, version);
    assert.deepEqual([isRow(value), tombstoneVersion(value, 1000), tombstoneVersion(value, 1001)], [
      false,
      version,
      undefined,
    ]);
  }
});

Deno.test("column batches round-trip, compressed or not", () =>
  check(fc.tuple(tables(5, 20), fc.constantFrom(1, 2, 150)), ([{ columns, rows }, repeats]) => {
    const all = new Array(repeats).fill(rows).flat();
    const stored = columns.map(({ id, type }, at) => ({
      id,
      layout: layoutOf(type),
      cells: all.map((row) => row[at]),
    }));
    const reader = new ColumnReader(encodeColumns(all.length, stored, new Map()).bytes.slice());
    for (const { id, cells } of stored) assert.deepEqual(Array.from(reader.cells(id)), cells);
    assert.deepEqual(reader.cells(99), all.map(() => null));
  }, 120));

Deno.test("close numbers and repeated words take less room, and come back exactly", async () => {
  const encoded = (kind, cells) =>
    encodeColumns(cells.length, [{ id: 1, layout: layoutOf({ kind }), cells }], new Map());
  const sizeOf = (kind, cells) => {
    const { bytes } = encoded(kind, cells);
    assert.deepEqual(Array.from(new ColumnReader(bytes.slice()).cells(1)), cells);
    return Math.floor(bytes.length / cells.length);
  };
  const hundred = (cell) => Array.from({ length: 100 }, (_, row) => cell(row));
  assert.equal(sizeOf("timestamp", hundred((row) => 1.7e15 + row * 1000)), 3);
  assert.equal(sizeOf("float64", hundred((row) => (row * 37 - 500) / 100)), 2);
  assert.equal(sizeOf("string", hundred((row) => ["view", "clické", ""][row % 3])), 1);
  for (const [kind, cell, fullBytes] of [["float64", 1, 800], ["string", "日本", 700]]) {
    const { bytes, plainBytes } = encoded(kind, hundred(() => cell));
    assert.deepEqual(
      [plainBytes, new ColumnReader(bytes).plainBytes],
      [fullBytes, fullBytes],
      "what memory is sized by",
    );
  }
  for (const odd of [-0, NaN, Infinity, 0.001, 2 ** 32, 2 ** 53]) {
    assert.equal(sizeOf("float64", hundred((row) => row === 50 ? odd : row)), 8, String(odd));
  }
  const low = fc.oneof(fc.maxSafeInteger(), fc.integer(), fc.constantFrom(2 ** 52 - 9, 2 ** 53 - 9));
  const steps = fc.array(fc.option(fc.nat(2 ** 32)), { minLength: 40, maxLength: 60 });
  await check(fc.tuple(low, steps, fc.nat(32), fc.constantFrom(1, 10, 100, 3)), ([low, steps, bits, scale]) => {
    sizeOf("float64", steps.map((step) => step === null ? null : (low + Math.floor(step / 2 ** bits)) / scale));
  }, 500);
});

Deno.test("reading one column of a batch does not decode the others", async () => {
  const layout = layoutOf({ kind: "string" });
  const stored = [1, 2].map((id) => ({ id, layout, cells: new Array(1000).fill(`the text of column ${id}`) }));
  const { bytes, plainBytes } = encodeColumns(1000, stored, new Map());
  assert(bytes.length < plainBytes / 10);
  const reader = new ColumnReader(bytes.slice().fill(255, 0, 8));
  assert.deepEqual(reader.cells(2), stored[1].cells);
  await failure("corrupt", () => reader.cells(1));
});

Deno.test("keys round-trip, and sort as their values do", () =>
  check(tables(3, 8), ({ columns, rows }) => {
    const codec = new KeyCodec(columns);
    const keys = rows.map((row) => codec.encode(row));
    assert.deepEqual(codec.encodeColumns(columns.map((_, at) => rows.map((row) => row[at])), rows.length), keys);
    rows.forEach((row, index) => {
      assert.deepEqual(codec.decode(keys[index]), row.map((cell) => cell === 0 ? 0 : cell));
      rows.forEach((other, at) => {
        const order = columns.map((column, part) => compare(column, row[part], other[part])).find(Boolean) ?? 0;
        assert.equal(Number(keys[index] > keys[at]) - Number(keys[index] < keys[at]), order);
      });
    });
  }, 500));

Deno.test("a condition's key ranges are sorted and disjoint, and lose no key", () =>
  check(fc.tuple(tables(3, 12), fc.array(fc.nat(4), { minLength: 3 })), ([{ columns, rows }, shapes]) => {
    const conditions = columns.map((_, part): Range | undefined => {
      const cells = rows.map((row) => row[part]);
      const [min, max] = [cells[0] ?? undefined, cells.at(-1) ?? undefined];
      return [undefined, { values: cells.slice(0, 9) }, { min }, { max }, { min, max }][shapes[part]];
    });
    const passes = (cell: Cell, part: number): boolean => {
      const { values, min, max } = conditions[part] ?? {};
      const order = (other: Cell): number => compare(columns[part], cell, other);
      if (values) return values.some((value) => order(value) === 0);
      return (min === undefined || order(min) >= 0) && (max === undefined || order(max) <= 0);
    };
    const codec = new KeyCodec(columns);
    const ranges = codec.ranges(conditions);
    ranges.slice(1).forEach(({ start }, before) => assert(ranges[before].end! <= start));
    for (const row of rows) {
      const key = codec.encode(row);
      const held = ranges.some(({ start, end }) => start <= key && (end === undefined || key < end));
      if (row.every(passes)) assert(held);
      if (!passes(row[0], 0) && row[0] !== null) assert(!held, "the first part is sought exactly");
    }
  }, 500));

Deno.test("a stored commit round-trips", () => {
  const key = fc.array(fc.oneof(fc.string({ unit: "grapheme" }), fc.integer(), byteString.map(toBytes)));
  const puts = fc.array(fc.tuple(key, fc.uint8Array()));
  return check(fc.tuple(puts, fc.array(key), puts), ([sets, deletes, [first]]) => {
    const commit = { sets, deletes, stamped: first && { prefix: first[0], value: first[1] } };
    assert.deepEqual(decodeCommit(encodeCommit(commit)), commit);
  }, 40);
});
