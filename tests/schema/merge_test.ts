import { MIB } from "../../storage/limits.ts";
import { checkOperation, checkRowKinds, merger } from "../../storage/merge/merge.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import { rowMaker } from "../../storage/schema/rows.ts";
import { assert } from "../support/assert.ts";
import { refused, table } from "./support.ts";

const wide = { k: "int32", a: "int32?", b: "int32?" };

/** One key of a table. Each write gives the row without its key, "keep" or "remove". */
function oneKey(columns, more = {}, firstId = 1) {
  const metadata = table({ columns, primaryKey: ["k"], ...more });
  let stored = null, tombstone, id = firstId;
  return (op, row, clearing?) => {
    const clear = checkOperation(metadata, op, clearing);
    const bound = bindRows(metadata, op, [{ k: 1, ...row }]);
    checkRowKinds(metadata, op, bound);
    const outcome = merger(metadata, op, clear)(
      Object.freeze(bound.columns.map((cells) => cells[0])),
      stored,
      tombstone,
      () => id++,
    );
    if (outcome.kind === "keep") return "keep";
    [stored, tombstone] = [Object.freeze(outcome.row ?? null), outcome.version];
    return stored === null ? "remove" : Object.values(rowMaker(metadata.columns)(stored)).slice(1);
  };
}

Deno.test("last_row replaces, inserts once, and patches what is present", () => {
  const write = oneKey(wide);
  assert.equal(write("delete", {}), "keep");
  assert.deepEqual(write("insert", { a: 1 }), [1, null]);
  assert.equal(write("insert", { a: 2 }), "keep");
  assert.deepEqual(write("upsert", { a: 1 }), [1, null]);
  assert.deepEqual(write("patch", { b: 2 }), [1, 2]);
  assert.equal(write("patch", {}), "keep");
  assert.deepEqual(write("patch", { a: null }), [null, 2]);
  assert.deepEqual(write("upsert", { a: 3 }), [3, null]);
  assert.equal(write("delete", {}), "remove");
  assert.deepEqual(write("patch", {}), [null, null]);
});

Deno.test("a patch cannot create a row without its required columns", () => {
  const write = oneKey({ ...wide, a: "int32" });
  assert.equal(refused(() => write("patch", { b: 1 })).details.column, "a");
  write("patch", { a: 1 });
  assert.deepEqual(write("patch", { b: 2 }), [1, 2]);
});

Deno.test("an id stays with its key, and does not keep a cleared row alive", () => {
  const write = oneKey({ ...wide, id: "int32" }, { autoIncrement: "id" }, 2 ** 31 - 2);
  assert.deepEqual(write("patch", { a: 1 }), [1, null, 2 ** 31 - 2]);
  assert.deepEqual(write("upsert", { a: 5, b: 8 }), [5, 8, 2 ** 31 - 2]);
  assert.deepEqual(write("delete", {}, ["b"]), [5, null, 2 ** 31 - 2]);
  assert.equal(write("delete", {}, ["a"]), "remove");
  assert.deepEqual(write("insert", {}), [null, null, 2 ** 31 - 1]);
  write("delete", {});
  assert.equal(refused(() => write("insert", {})).details.column, "id");
});

Deno.test("first_row keeps the first row until it is deleted", () => {
  const write = oneKey(wide, { merge: { engine: "first_row" } });
  assert.deepEqual([write("upsert", { a: 1 }), write("upsert", { a: 2 })], [[1, null], "keep"]);
  assert.deepEqual([write("delete", {}), write("upsert", { a: 3 })], ["remove", [3, null]]);
});

Deno.test("versioned rows and deletes compete, and the newcomer wins a tie", () => {
  const write = oneKey(wide, { merge: { engine: "versioned", column: "a" } });
  assert.deepEqual([write("upsert", { b: 1 }), write("upsert", { b: 2 })], [[null, 1], [null, 2]]);
  assert.deepEqual(write("upsert", { a: -5, b: 3 }), [-5, 3]);
  assert.deepEqual([write("upsert", { a: -6 }), write("upsert", {}), write("delete", { a: -6 })], [
    "keep",
    "keep",
    "keep",
  ]);
  assert.deepEqual(write("upsert", { a: -5, b: 4 }), [-5, 4]);
  assert.deepEqual([write("delete", { a: 0 }), write("delete", { a: 7 }), write("delete", { a: 6 })], [
    "remove",
    "remove",
    "keep",
  ]);
  assert.deepEqual([write("upsert", { a: 6 }), write("insert", { a: 6 }), write("upsert", {})], [
    "keep",
    "keep",
    "keep",
  ]);
  assert.deepEqual(write("insert", { a: 7, b: 1 }), [7, 1]);
  assert.deepEqual([write("delete", { a: 6 }, ["b"]), write("delete", { a: 9 }, ["b"])], ["keep", [9, null]]);
  assert.deepEqual([write("delete", {}), write("upsert", { a: 1 })], ["remove", [1, null]]);
});

Deno.test("each group goes by its own version, and other columns by the last row", () => {
  const columns = { k: "int32", plan: "string?", billed: "int32?", page: "string?", seen: "int32?" };
  const merge = { engine: "versioned", groups: { billed: ["plan"], seen: ["page"] } };
  const write = oneKey({ ...columns, note: "string?" }, { merge });
  write("patch", { page: "/b", seen: 9, note: "x" });
  assert.deepEqual(write("patch", { plan: "pro", billed: 2, page: "/a", seen: 8 }), ["pro", 2, "/b", 9, "x"]);
  for (const row of [{ page: "/a", seen: 8 }, { page: "/a" }, { page: "/a", seen: null }]) {
    assert.equal(write("patch", row), "keep");
  }
  assert.deepEqual(write("patch", { seen: 9 }), ["pro", 2, "/b", 9, "x"]);
  assert.deepEqual(write("upsert", { seen: 10 }), ["pro", 2, null, 10, null]);
  const onlyGroups = oneKey(columns, { merge });
  onlyGroups("upsert", { seen: 9 });
  assert.equal(onlyGroups("upsert", { seen: 8, plan: "free" }), "keep");
});

const totals = (type, aggregate) =>
  oneKey({ k: "int32", v: `${type}?` }, { merge: { engine: "aggregate", functions: aggregate && { v: aggregate } } });

Deno.test("each aggregate function", () => {
  for (
    const [type, aggregate, inputs, expected] of [
      ["int64", "sum", [null, 2 ** 53 - 1, null, 2], 2n ** 53n + 1n],
      ["decimal(10,2)", "sum", ["0.10", "0.20"], "0.30"],
      ["float32", "sum", [2 ** 24, 1], 2 ** 24],
      ["float64", "product", [1e200, null, -1e200], -Infinity],
      ["int32", "product", [-3, 0], 0],
      ["int64", "product", [3037000499, 3037000499], 9223372030926249001n],
      ["decimal(10,2)", "product", ["-0.15", "0.10"], "-0.02"],
      ["decimal(10,2)", "product", ["0.15", "0.10"], "0.02"],
      ["decimal(10,2)", "product", ["-0.14", "0.10"], "-0.01"],
      ["date", "min", ["1970-01-01", null, "1969-01-01"], "1969-01-01"],
      ["string", "max", ["😀", "\uffff"], "😀"],
      ["float64", "max", [1, NaN, Infinity], NaN],
      ["float64", "min", [NaN, 1], 1],
      ["string", "first_value", [null, "x"], null],
      ["string", "first_value_ignore_nulls", [null, "x", "y"], "x"],
      ["string", "last_value", ["x", null], null],
      ["string", undefined, ["x", "y", null], "y"],
      ["string", "listagg", [null, "", "a"], ",a"],
      ["string", { function: "listagg", delimiter: "" }, ["a", null, "b"], "ab"],
      ["boolean", "bool_and", [true, null, false, true], false],
      ["boolean", "bool_or", [false, true, null, false], true],
    ]
  ) {
    const write = totals(type, aggregate);
    assert.deepEqual([aggregate, inputs.map((v) => write("upsert", { v })).at(-1)], [aggregate, [expected]]);
  }
});

Deno.test("an aggregate patch combines only what is present", () => {
  const write = oneKey(wide, { merge: { engine: "aggregate", functions: { a: "sum", b: "last_value" } } });
  write("upsert", { a: 1, b: 1 });
  assert.deepEqual([write("patch", { a: 2 }), write("patch", {}), write("upsert", { a: 2 })], [[3, 1], "keep", [
    5,
    null,
  ]]);
});

Deno.test("an overflow, or a merged row that is too large, is refused", () => {
  for (
    const [type, aggregate, first, second] of [
      ["int32", "sum", 2 ** 31 - 1, 1],
      ["int32", "product", -(2 ** 31), -1],
      ["int64", "sum", -(2n ** 63n), -1],
      ["decimal(3,1)", "sum", "99.9", "0.1"],
      ["decimal(16,0)", "sum", "9999999999999999", 1],
      ["decimal(3,1)", "product", "50.0", "2.0"],
    ]
  ) {
    const write = totals(type, aggregate);
    write("upsert", { v: first });
    assert.equal(refused(() => write("upsert", { v: second })).details.column, "v");
  }
  const write = totals("string", "listagg");
  write("upsert", { v: "x".repeat(3 * MIB) });
  refused(() => write("upsert", { v: "x".repeat(MIB) }), "too_large");
});

Deno.test("deletes governs every kind of delete", () => {
  const kinds = [["delete", {}], ["delete", {}, ["a"]], ["upsert", { op: "-u" }]];
  const filled = (deletes) => {
    const write = oneKey({ ...wide, op: "string" }, { rowKind: "op", deletes });
    write("upsert", { a: 1, op: "+I" });
    return write;
  };
  assert.deepEqual(kinds.map((kind) => filled("allow")(...kind)), ["remove", [null, null, "+I"], "remove"]);
  assert.deepEqual(kinds.map((kind) => filled("ignore")(...kind)), ["keep", "keep", "keep"]);
  assert.deepEqual(kinds.map((kind) => refused(() => filled("reject")(...kind)).details.row), [
    undefined,
    undefined,
    0,
  ]);
});

Deno.test("a table refuses the operations that it does not take", () => {
  const keyed = (more) =>
    table({ columns: { ...wide, r: "int32", id: "int64?" }, primaryKey: ["k"], autoIncrement: "id", ...more });
  for (const op of ["upsert", "insert", "patch", "delete"]) refused(() => checkOperation(table({ columns: wide }), op));
  refused(() => checkOperation(keyed(), "append"));
  for (const merge of [{ engine: "first_row" }, { engine: "versioned", column: "a" }]) {
    refused(() => checkOperation(keyed({ merge }), "patch"));
  }
  for (const columns of [[], ["k"], ["r"], ["id"], ["x"], "a"]) {
    refused(() => checkOperation(keyed(), "delete", columns));
  }
  refused(() => checkOperation(keyed(), "upsert", ["a"]));
  assert.deepEqual(checkOperation(keyed(), "delete", ["b", "a", "b"]), [2, 1]);
});
