import { assert } from "../support/assert.ts";
import { runModel } from "./model_run.ts";
import { KINDS } from "./scenarios.ts";

// tests/interop has more runs.
const seed = Number(Deno.env.get("FRESHET_MODEL_SEED") ?? 1);
const numRuns = Number(Deno.env.get("FRESHET_MODEL_RUNS") ?? 1);

Deno.test("tables agree with the model as their rows expire and are erased, and as they evolve", async () => {
  const missing = new Set(["an expired row", "erased rows", "a feed with gaps", "an older upsert of a newer row"]);
  for (const kind of KINDS) {
    for (const what of (await runModel(kind, { seed, numRuns, lifecycle: true })).met) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});
