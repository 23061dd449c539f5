// More runs of the model with expiry, erasure and migration than `deno task test` has time for.
import { runModel } from "../model/model_run.ts";
import { KINDS } from "../model/scenarios.ts";
import { assert } from "../support/assert.ts";

const RUNS = 20;

/** Runs that never met one of these would prove nothing about it. */
const MUST_BE_MET = [
  "an expired row",
  "an expired partition",
  "a write to an expired row",
  "a view of archived rows",
  "rows deleted by a filter",
  "erased rows",
  "an archived row erased from a view",
  "a feed with gaps",
  "a widened value",
  "a widened column of a view",
  "an older upsert of a newer row",
];

Deno.test(`each kind of table agrees with the model through expiry, erasure and migration, in ${RUNS} runs`, async () => {
  const missing = new Set(MUST_BE_MET);
  for (const kind of KINDS) {
    for (const what of (await runModel(kind, { seed: 2, numRuns: RUNS, lifecycle: true })).met) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});
