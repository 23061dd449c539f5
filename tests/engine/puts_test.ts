import { Puts } from "../../actors/tablet/puts.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";

Deno.test("a draft's puts give each key's latest value, however they have been added and taken back", () => {
  const step = fc.oneof({ arbitrary: fc.nat(20), weight: 5 }, {
    arbitrary: fc.integer({ min: -8, max: -1 }),
    weight: 1,
  });
  const property = fc.property(fc.array(step, { maxLength: 120, size: "max" }), (steps) => {
    const puts = new Puts();
    const model: [string, string][] = [];
    steps.forEach((step, nth) => {
      if (step < 0) puts.truncate(model.length = Math.max(0, model.length + step));
      else puts.add(...model[model.push([`key ${step}`, `value ${nth}`]) - 1]);
      const latest = new Map(model);
      for (let key = 0; key <= 20; key++) assert.equal(puts.latest(`key ${key}`), latest.get(`key ${key}`));
    });
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});
