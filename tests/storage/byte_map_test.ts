import { ByteMap } from "../../storage/runs/byte_map.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";

Deno.test("a ByteMap agrees with a Map that is sorted", async () => {
  const key = fc.tuple(
    fc.constantFrom("", "user-0000", "p".repeat(70)),
    fc.array(fc.constantFrom("\0", "a", "b", "\xff")),
  )
    .map(([prefix, letters]) => prefix + letters.join(""));
  const round = fc.tuple(fc.array(key, { maxLength: 1500, size: "max" }), key, fc.option(key, { nil: undefined }));
  await fc.assert(
    fc.property(fc.array(round, { minLength: 1, maxLength: 4 }), (rounds) => {
      const [map, model] = [new ByteMap(), new Map()];
      for (const [keys, start, end] of rounds) {
        keys.forEach((key, index) => [map, model].forEach((each) => each.set(key, `${index}`)));
        const inRange = [...model.keys()].filter((key) => key >= start && (end === undefined || key < end)).sort();
        assert.deepEqual(map.pairs({ start, end }), { keys: inRange, values: inRange.map((key) => model.get(key)) });
        assert.equal(map.get(start), model.get(start));
      }
    }),
    { seed: 1, numRuns: 30 },
  );
});
