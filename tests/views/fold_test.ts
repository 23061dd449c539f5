// A view's stored state gives what an aggregate does, whatever is added to it and taken out again.
import { OVERFLOW, run, scenarios } from "../query/scenarios.ts";
import { check } from "../storage/arbitraries.ts";
import { assert, failure } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { MemoryView } from "./memory_view.ts";

const TINY = { nodeValues: 4, deltaWeight: 3 };
const column = (id, name, kind) => ({ id, name, type: { kind }, nullable: true });
const range = (count) => Array.from({ length: count }, (_, index) => index);

Deno.test("every function of every type takes rows out exactly, and leaves no state behind", () =>
  check(fc.tuple(scenarios, fc.integer({ min: 1, max: 5 })), async ([{ columns, rows, options, cut }, pieceRows]) => {
    const [kept, gone] = [rows.slice(0, cut), rows.slice(cut)];
    const view = new MemoryView(columns, options, TINY);
    await view.apply([[1, rows.toReversed()]], pieceRows);
    assert.deepEqual(await view.rows(), run(options, columns, [1, rows]));
    await view.apply([[-1, gone], [1, kept], [-1, kept]], pieceRows);
    assert.deepEqual(await view.rows(), run(options, columns, [1, kept]));
    await view.apply([[-1, kept]], pieceRows);
    assert.deepEqual([await view.rows(), [...view.state]], [run(options, columns), []]);
  }, 300));

Deno.test("a partition is taken out whole, a few values at a time, of a log and of a keyed table", () =>
  check(fc.tuple(scenarios, fc.boolean(), fc.boolean()), async ([scenario, isOfLog, countsDistinct]) => {
    const { columns, rows, options: { groupBy, select: { countDistinct, ...select } } } = scenario;
    const options = { groupBy, select: countsDistinct ? { ...select, countDistinct } : select };
    // A log that was given a partitionBy later has rows in no partition too.
    const partitions = ["a", "b", isOfLog ? undefined : "c"];
    const rowsOf = (...some) => rows.filter((_, row) => some.includes(partitions[row % 3]));
    const view = new MemoryView(columns, options, { ...TINY, isOfLog });
    for (const half of [0, 1]) {
      await view.apply(partitions.map((one) => [1, rowsOf(one).filter((_, row) => row % 2 === half), one]), 2);
    }
    assert.deepEqual(await view.rows(), run(options, columns, [1, rows]));
    await view.drain("a", 3);
    assert.deepEqual(await view.rows(), run(options, columns, [1, rowsOf(...partitions.slice(1))]));
    await view.apply([[1, rowsOf("a"), "a"]]);
    await view.drain("b", 100);
    assert.deepEqual(await view.rows(), run(options, columns, [1, rowsOf("a", partitions[2])]));
  }, 300));

Deno.test("a deep value tree follows random changes, with long texts too", () => {
  const columns = [column(1, "n", "int32"), column(2, "text", "string")];
  const select = { least: "min(n)", most: "max(text)", kinds: "countDistinct(text)", median: "quantile(0.5, n)" };
  const step = fc.tuple(fc.array(fc.nat(300), { maxLength: 120 }), fc.nat(300), fc.nat(300), fc.constantFrom("a", "b"));
  return check(fc.array(step, { minLength: 4, maxLength: 10 }), async (steps) => {
    const view = new MemoryView(columns, { select }, { nodeValues: 4, deltaWeight: 16 });
    const held = { a: [], b: [] };
    for (const [numbers, low, high, partition] of steps) {
      const added = numbers.map((n) => [n, String(n).repeat(n % 50 === 0 ? 700 : 1)]);
      const removed = held[partition].filter(([n]) => n >= low && n <= high);
      held[partition] = [...held[partition].filter((row) => !removed.includes(row)), ...added];
      await view.apply([[-1, removed, partition], [1, added, partition]], 3);
      assert.deepEqual(await view.rows(), run({ select }, columns, [1, [...held.a, ...held.b]]));
    }
    for (const partition of ["a", "b"]) await view.drain(partition, 7);
    assert.deepEqual([await view.rows(), [...view.state]], [[[null, null, 0, null]], []]);
  }, 60);
});

Deno.test("taking the greatest value out of a large group reads and writes one node of each level", async () => {
  const columns = [column(1, "n", "int32")];
  const view = new MemoryView(columns, { select: { most: "max(n)" } }, { nodeValues: 128, deltaWeight: 128 });
  await view.apply([[1, range(100_000).map((n) => [n])]]);
  for (let most = 99_999; most > 99_700; most--) {
    view.cost = { read: 0, written: 0, waves: 0 };
    await view.apply([[-1, [[most]]]]);
    assert.deepEqual(view.cost, { read: 4, written: 3, waves: 3 });
    assert.deepEqual(await view.rows(), [[most - 1]]);
  }
});

Deno.test("min and max over a log keep two values for each partition", async () => {
  const select = { least: "min(n)", most: "max(n)" };
  const view = new MemoryView([column(1, "n", "int32")], { select }, { ...TINY, isOfLog: true });
  for (const n of range(200)) await view.apply([[1, [[n], [-n]], "a"], [1, [[2 * n]], "b"]]);
  assert.deepEqual([await view.rows(), view.state.size], [[[-199, 398]], 3]);
});

Deno.test("a sum that overflows holds its own group back, until it is in range again", async () => {
  const columns = [column(1, "g", "int32"), column(2, "n", "int64")];
  const view = new MemoryView(columns, { groupBy: ["g"], select: { total: "sum(n)" } }, TINY);
  await view.apply([[1, [[1, 2n ** 62n], [1, 2n ** 62n], [2, 5]]]]);
  assert.equal(await view.rows(), OVERFLOW);
  await view.apply([[1, [[1, -1]]]]);
  assert.deepEqual(await view.rows(), [[1, 2n ** 63n - 1n], [2, 5]]);
});

Deno.test("a value or a row that was never added cannot be taken out", async () => {
  for (const select of [{ most: "max(n)" }, { rows: "count()" }]) {
    const view = new MemoryView([column(1, "n", "int32")], { select }, TINY);
    await view.apply([[1, [[1]]]]);
    const changes = "most" in select ? [[-1, [[2]]]] : [[-1, [[1], [1]]]];
    assert.match((await failure("corrupt", () => view.apply(changes))).message, /take out a value/);
  }
});
