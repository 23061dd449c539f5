import { assert } from "../support/assert.ts";
import { runModel } from "./model_run.ts";
import { KINDS } from "./scenarios.ts";

const seed = Number(Deno.env.get("FRESHET_MODEL_SEED") ?? 1);
const numRuns = Number(Deno.env.get("FRESHET_MODEL_RUNS") ?? 12);

for (const kind of KINDS) {
  Deno.test(`a ${kind} table agrees with the model on rows, changes and views`, async () => {
    const { fileHits, outcomes, met } = await runModel(kind, { seed, numRuns });
    assert(kind === "log" || fileHits > 0, "no run used the cache's file");
    assert(outcomes.has("made in two tables") && outcomes.has("unmet"), `commits were only ${[...outcomes]}`);
    assert(met.has("a sort") && (kind === "log" || met.has("an index")), `scans met only ${[...met]}`);
    assert(met.has("a filtered change") && met.has("a watch that changed"), `live reads met only ${[...met]}`);
    assert(met.has("a view"), "no view had rows to compare");
  });
}
