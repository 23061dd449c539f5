// More runs of the model than `deno task test` has time for, in which each kind of table must meet each kind of read.
import { runModel } from "../model/model_run.ts";
import { KINDS } from "../model/scenarios.ts";
import { assert } from "../support/assert.ts";

const RUNS = 12;

for (const kind of KINDS) {
  Deno.test(`${kind} tables agree with the model on rows, changes and views, in ${RUNS} runs`, async () => {
    const { fileHits, outcomes, met } = await runModel(kind, { seed: 1, numRuns: RUNS });
    assert(kind === "log" || fileHits > 0, "no run used the cache's file");
    assert(outcomes.has("made in two tables") && outcomes.has("unmet"), `commits were only ${[...outcomes]}`);
    assert(met.has("a sort") && (kind === "log" || met.has("an index")), `scans met only ${[...met]}`);
    assert(met.has("a filtered change") && met.has("a watch that changed"), `live reads met only ${[...met]}`);
    assert(met.has("a view"), "no view had rows to compare");
  });
}
