// Each assertion in storage fires on the mistake that it guards against, and not on its sound neighbour.
import { encodeColumns, Layout } from "../../storage/codec/columns.ts";
import { RowEncoder } from "../../storage/codec/rows.ts";
import { encodeBlock } from "../../storage/runs/block.ts";
import { Cache } from "../../storage/runs/cache.ts";
import { mergeSorted } from "../../storage/runs/merge.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import { assert, bug } from "../support/assert.ts";

const pairs = (...keys) => ({ keys, values: keys.map(() => "v") });

Deno.test("a run takes only rising keys, within a block, across blocks and across index pages", async () => {
  const sink = { newBlobId: () => "run", add: (_, first) => ({ first, count: 1 }), full: false };
  const write = (blockBytes, ...slices) => writeRun(sink, slices, { blockBytes, cache: new Cache(0) });
  // With one pair a block, these fill an index page exactly.
  const page = pairs(...Array.from({ length: 128 }, (_, n) => `k${1000 + n}`));
  for (const blockBytes of [1, 4096]) {
    assert.equal((await write(blockBytes, page, pairs(), pairs("z"))).pairs, 129);
    await bug(/do not rise/, () => write(blockBytes, pairs("b", "a")));
    await bug(/do not rise/, () => write(blockBytes, pairs("a", "a")));
    await bug(/do not rise/, () => write(blockBytes, page, pairs(), pairs("k1127")));
  }
  await bug(/differ in number/, () => write(4096, { keys: ["a"], values: [] }));
});

Deno.test("a block's last value may be of any size, but must start within 16 bits", async () => {
  const encode = (size) => encodeBlock({ keys: ["a", "b"], values: ["v".repeat(size), "v".repeat(1e5)] }, 0, 2, []);
  encode(65_533);
  await bug(/16 bits/, () => encode(65_534));
});

Deno.test("a merge refuses a source that goes back", async () => {
  const merge = (key) => Array.fromAsync(mergeSorted([[pairs("b"), pairs(key)], [pairs("a", "z")]]));
  assert.deepEqual((await merge("c")).flatMap(({ keys }) => keys), ["a", "b", "c", "z"]);
  await bug(/do not rise/, () => merge("b"));
});

Deno.test("a stored row has no null in a required column", async () => {
  const encode = (nullable) =>
    new RowEncoder({ id: 0, columns: [{ id: 1, name: "n", type: { kind: "int32" }, nullable }] }).encode([null]);
  assert.equal(encode(true), "\x01\x01");
  await bug(/required column/, () => encode(false));
});

Deno.test("a batch's columns have its length, and its directory fits its length field", async () => {
  const columns = (count) => Array.from({ length: count }, (_, id) => ({ id, layout: Layout.int32, cells: [1] }));
  encodeColumns(1, columns(1000), new Map());
  await bug(/differ in length/, () => encodeColumns(2, columns(1), new Map()));
  await bug(/directory/, () => encodeColumns(1, columns(12_000), new Map()));
});
