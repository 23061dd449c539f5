import { WriteBuffer } from "../../storage/runs/write_buffer.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";

const key = fc.tuple(
  fc.constantFrom("", "user-0000", "p".repeat(70)),
  fc.array(fc.constantFrom("\0", "a", "b", "\xff")),
).map(([prefix, letters]) => prefix + letters.join(""));

function listed(slices) {
  return [...slices].flatMap(({ keys, values }) => keys.map((key, index) => [key, values[index]]));
}

Deno.test("a write buffer agrees with a sorted Map, and a listing keeps its moment", async () => {
  const round = fc.record({
    keys: fc.array(key, { maxLength: 1500, size: "max" }),
    start: key,
    end: fc.option(key, { nil: undefined }),
    dropped: fc.nat(2),
  });
  await fc.assert(
    fc.property(fc.array(round, { minLength: 1, maxLength: 6 }), (rounds) => {
      const buffer = new WriteBuffer();
      const batches = [];
      const listings = [];
      for (const [nth, { keys, start, end, dropped }] of rounds.entries()) {
        const values = keys.map((_, index) => index % 7 === 0 ? "" : `${nth}.${index}`);
        assert.equal(buffer.put({ keys, values }), keys.join("").length + values.join("").length);
        batches.push({ keys, values });
        if (dropped < batches.length && dropped > 0) buffer.drop(batches.splice(0, dropped).length);
        const model = new Map(listed(batches));
        const inRange = [...model.keys()].filter((key) => key >= start && (end === undefined || key < end)).sort();
        listings.push([buffer.pairs({ start, end }), inRange.map((key) => [key, model.get(key)])]);
        listings.push([buffer.pairsInSteps(), [...model.keys()].sort().map((key) => [key, model.get(key)])]);
        for (const key of [start, ...rounds[0].keys]) assert.equal(buffer.getMany([key])[0], model.get(key));
      }
      for (const [listing, expected] of listings) assert.deepEqual(listed(listing), expected);
    }),
    { seed: 1, numRuns: 30 },
  );
});

Deno.test("a large buffer is sorted in steps, and is right after it has kept its tables across a drop", () => {
  const buffer = new WriteBuffer();
  const batch = (first, count, value) => {
    const keys = Array.from({ length: count }, (_, nth) => `tenant-${(first + nth) * 7919 % 50_021}`);
    return { keys, values: keys.map(() => value) };
  };
  const batches = [batch(0, 40_000, "old"), batch(39_000, 2000, "kept"), batch(40_500, 3000, "new")];
  const expected = (some) => [...new Map(listed(some))].sort(([a], [b]) => a < b ? -1 : 1);
  buffer.put(batches[0]);
  const flushing = buffer.pairsInSteps();
  buffer.put(batches[1]);
  const { tableBytes } = buffer;
  buffer.drop(1);
  assert.equal(buffer.tableBytes, tableBytes);
  buffer.put(batches[2]);
  const slices = [...flushing];
  assert(slices.filter(({ keys }) => keys.length === 0).length >= 2, "the sort took steps");
  assert.deepEqual(listed(slices), expected(batches.slice(0, 1)));
  assert.deepEqual(listed(buffer.pairs({ start: "" })), expected(batches.slice(1)));
  assert.equal(buffer.getMany(batches[0].keys)[0], undefined);
  buffer.drop(2);
  assert.equal(buffer.tableBytes, 0);
});
