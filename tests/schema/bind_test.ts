import { MIB } from "../../storage/limits.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import { checkPartitionSize } from "../../storage/schema/row_size.ts";
import { valueWriter } from "../../storage/schema/values.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { cell, CELLS, holds, JUNK, refused, table, typeOf, unlessRefused } from "./support.ts";

const keyed = table({ columns: { k: "string", n: "int32", note: "string?" }, primaryKey: ["k"] });

function bound(metadata, op, rows) {
  const { length, columns } = bindRows(metadata, op, rows);
  return Array.from({ length }, (_, row) => columns.map((cells) => cells[row]));
}

function fault(metadata, op, rows, code?) {
  const { details } = refused(() => bindRows(metadata, op, rows), code);
  return [details.row, details.column];
}

/** Each vector is `[name, type, ...values]`. */
function batch(...vectors) {
  return new Batch(
    vectors[0].length - 2,
    vectors.map(([name, type, ...values]) => ({
      name,
      type: typeOf(type),
      nullable: true,
      cells: values.map((v) => cell(type, v)),
    })),
  );
}

Deno.test("an omitted column is null, but in a patch it stays omitted", () => {
  assert.deepEqual(bound(keyed, "upsert", [{ n: 1, k: "a" }, { k: "b", n: 2, note: undefined }]), [["a", 1, null], [
    "b",
    2,
    null,
  ]]);
  assert.deepEqual(bound(keyed, "patch", [{ k: "a", note: null }]), [["a", undefined, null]]);
  assert.deepEqual(bound(keyed, "patch", batch(["note", "string", null], ["k", "string", "a"])), [[
    "a",
    undefined,
    null,
  ]]);
});

Deno.test("a bad row is named by its index and column", () => {
  const good = { k: "a", n: 1 };
  assert.deepEqual(fault(keyed, "upsert", [good, { k: "b" }]), [1, "n"]);
  assert.deepEqual(fault(keyed, "upsert", [good, good, { k: "b", n: null }]), [2, "n"]);
  assert.deepEqual(fault(keyed, "upsert", [{ ...good, ntoe: null }]), [0, "ntoe"]);
  assert.deepEqual(fault(keyed, "upsert", [JSON.parse('{"k":"a","n":1,"__proto__":{}}')]), [0, "__proto__"]);
  assert.deepEqual(fault(keyed, "upsert", [{ k: "\ud800", n: 1 }]), [0, "k"]);
  assert.deepEqual(fault(keyed, "patch", [good, { k: "a", n: null }]), [1, "n"]);
  assert.deepEqual(fault(keyed, "patch", [{ n: 1 }]), [0, "k"]);
  assert.match(
    refused(() => bindRows(keyed, "upsert", [{ k: "a", n: 1.5 }])).message,
    /upsert.*"n".*1\.5.*whole number/,
  );
});

Deno.test("what is not a row does not pass for a row of nulls", () => {
  const optional = table({ columns: { constructor: "string?", toString: "int32?" } });
  assert.deepEqual(bound(optional, "append", [{}, Object.create(null)]), [[null, null], [null, null]]);
  for (const value of [null, 1, "a", [], new Map(), new Date(), Promise.resolve({})]) {
    assert.deepEqual(fault(optional, "append", [{}, value]), [1, undefined]);
  }
});

Deno.test("a delete reads only the key and the version, and a lookup only the key", () => {
  const versioned = table({
    columns: { k: "int32", v: "int32", x: "int32" },
    primaryKey: ["k"],
    merge: { engine: "versioned", column: "v" },
  });
  assert.deepEqual(bound(versioned, "delete", [{ k: 1, v: 5, x: "junk" }, { k: 2 }]), [[1, 5, null], [2, null, null]]);
  assert.deepEqual(bound(versioned, "key", [{ k: 1, v: "junk" }]), [[1, null, null]]);
  assert.deepEqual(fault(versioned, "delete", [{ k: 1, v: "junk" }]), [0, "v"]);
  assert.deepEqual(fault(versioned, "key", [{ k: 1, y: 1 }]), [0, "y"]);
});

Deno.test("only a delete may name the auto-increment column", () => {
  const counted = table({ columns: { k: "int32", id: "int64" }, primaryKey: ["k"], autoIncrement: "id" });
  for (const op of ["upsert", "insert", "patch"]) {
    assert.deepEqual(fault(counted, op, [{ k: 1, id: null }]), [0, "id"]);
    assert.deepEqual(fault(counted, op, batch(["k", "int32", 1], ["id", "int64", 1])), [0, "id"]);
  }
  assert.deepEqual(bound(counted, "upsert", batch(["k", "int32", 1])), [[1, null]]);
  assert.deepEqual(bound(counted, "delete", [{ k: 1, id: 7 }]), [[1, null]]);
});

Deno.test("a row whose kind deletes needs only its key", () => {
  const kinds = table({ columns: { k: "int32", v: "int32", op: "string?" }, primaryKey: ["k"], rowKind: "op" });
  const expected = [[1, 1, "+i"], [2, null, "-D"]];
  assert.deepEqual(bound(kinds, "upsert", [{ k: 1, v: 1, op: "+i" }, { k: 2, op: "-D" }]), expected);
  assert.deepEqual(
    bound(kinds, "upsert", batch(["k", "int32", 1, 2], ["v", "int32", 1, null], ["op", "string", "+i", "-D"])),
    expected,
  );
  assert.deepEqual(fault(kinds, "upsert", [{ k: 2, op: "+U" }]), [0, "v"]);
  for (const op of ["insert", "+D", "+I\n", null, undefined]) {
    assert.deepEqual(fault(kinds, "upsert", [{ k: 1, v: 1, op }]), [0, "op"]);
  }
});

Deno.test("size limits count UTF-8 bytes", () => {
  bindRows(keyed, "upsert", [{ k: "é".repeat(2048), n: 1, note: "x".repeat(4 * MIB - 4100) }]);
  assert.deepEqual(fault(keyed, "key", [{ k: "a" }, { k: "é".repeat(2049) }], "too_large"), [1, "k"]);
  assert.deepEqual(fault(keyed, "upsert", [{ k: "a", n: 1, note: "€".repeat(1.5 * MIB) }], "too_large"), [0, "note"]);
  assert.deepEqual(fault(keyed, "patch", batch(["k", "string", "a", "x".repeat(4097)]), "too_large"), [1, "k"]);
  const { fields } = table({ columns: { p: "string" }, partitionBy: ["p"] }).defaultSpec;
  checkPartitionSize(fields, ["é".repeat(256)]);
  refused(() => checkPartitionSize(fields, ["é".repeat(257)]), "too_large");
});

Deno.test("objects are copied, and vectors of the right type are shared", () => {
  const row = { bytes: Uint8Array.of(1), json: { a: 1 } };
  const { columns } = bindRows(table({ columns: { bytes: "bytes", json: "json" } }), "append", [row]);
  row.bytes[0] = row.json.a = 2;
  assert.deepEqual(columns, [["\x01"], ['{"a":1}']]);
  const typed = batch(["n", "int32", 1], ["k", "string", "a"]);
  assert.equal(bindRows(keyed, "upsert", typed).columns[1], typed.vectors[0].cells);
});

Deno.test("vectors widen, and narrow only where nothing is lost", () => {
  const convert = (from, value, to) =>
    bound(table({ columns: { v: `${to}?` } }), "append", batch(["v", from, null, value]))[1][0];
  for (
    const [from, value, to, expected] of [
      ["int32", 7, "int64", 7],
      ["int64", 7, "int32", 7],
      ["int64", "9007199254740993", "decimal(20,1)", "9007199254740993.0"],
      ["decimal(4,1)", "-1.5", "decimal(9,3)", "-1.500"],
      ["float32", 1.5, "float64", 1.5],
      ["date", "9999-01-01", "timestamp", "9999-01-01"],
      ["timestamp", "1969-01-01", "date", "1969-01-01"],
      ["string", '{"a":\n[1]}', "json", { a: [1] }],
      ["bytes", "w6k=", "string", "é"],
    ]
  ) assert.equal(convert(from, value, to), cell(to, expected));
  for (
    const [from, value, to] of [
      ["int64", 2 ** 31, "int32"],
      ["float64", 1.5, "int64"],
      ["decimal(4,2)", "1.25", "decimal(4,1)"],
      ["timestamp", "2024-01-01T10:00", "date"],
      ["string", "{", "json"],
      ["bytes", "/w==", "string"],
      ["boolean", true, "int32"],
    ]
  ) assert.deepEqual(refused(() => convert(from, value, to)).details, { row: 1, column: "v" });
  assert.deepEqual(fault(keyed, "upsert", batch(["k", "string", "a", "b"], ["n", "int32", 1, null])), [1, "n"]);
  assert.deepEqual(fault(keyed, "upsert", batch(["k", "string", "a"])), [0, "n"]);
  assert.deepEqual(fault(keyed, "patch", batch(["k", "string", "a"], ["k", "string", "b"])), [0, "k"]);
});

Deno.test("the loop's shortcuts agree with the readers, on good values and on junk", async () => {
  for (const [type, cells] of Object.entries(CELLS)) {
    const metadata = table({ columns: { v: `${type}?` } });
    const values = fc.oneof(
      cells.map(valueWriter(typeOf(type))),
      fc.double(),
      fc.maxSafeInteger(),
      fc.constant(-0),
      JUNK,
    );
    await holds(
      fc.property(values, (v) => {
        assert.equal(
          unlessRefused(() => bound(metadata, "append", [{ v }])[0][0]),
          unlessRefused(() => cell(type, v ?? null)),
        );
      }),
      200,
    );
  }
});
