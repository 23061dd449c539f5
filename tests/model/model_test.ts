import { assert } from "../support/assert.ts";
import { runModel } from "./model_run.ts";
import { KINDS } from "./scenarios.ts";

// tests/interop has more runs.
const seed = Number(Deno.env.get("FRESHET_MODEL_SEED") ?? 1);
const numRuns = Number(Deno.env.get("FRESHET_MODEL_RUNS") ?? 2);

Deno.test("each kind of table agrees with the model on rows, changes and views", async () => {
  const missing = new Set(["made in two tables", "a sort", "an index", "a filtered change", "a view"]);
  for (const kind of KINDS) {
    const { outcomes, met } = await runModel(kind, { seed, numRuns });
    for (const what of [...outcomes, ...met]) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});
