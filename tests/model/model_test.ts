import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { chooser, definitionOf, KINDS, scenario } from "./scenarios.ts";
import { CACHES, Twins } from "./twins.ts";

const seed = Number(Deno.env.get("FRESHET_MODEL_SEED") ?? 1);
const numRuns = Number(Deno.env.get("FRESHET_MODEL_RUNS") ?? 12);

for (const [index, kind] of KINDS.entries()) {
  Deno.test(`a ${kind} table agrees with the model on rows and changes`, async () => {
    let fileHits = 0;
    const property = fc.asyncProperty(scenario, async ({ table, steps }) => {
      using kv = await Deno.openKv(":memory:");
      const definition = definitionOf(kind, chooser(table));
      const twins = new Twins(kv, definition, chooser(table.toReversed())(CACHES));
      try {
        await twins.start();
        for (const { name, picks, rows } of steps) await twins[name](chooser(picks), rows.map(chooser));
        await twins.compare();
        await twins.reopen();
        await twins.compare();
      } catch (cause) {
        throw new Error(`${steps.map(({ name }) => name).join(", ")} on ${JSON.stringify(definition)}`, { cause });
      } finally {
        await twins.close();
        fileHits += twins.fileHits;
      }
    });
    await fc.assert(property, { seed: seed * KINDS.length + index, numRuns });
    assert(kind === "log" || fileHits > 0, "no run used the cache's file");
  });
}
