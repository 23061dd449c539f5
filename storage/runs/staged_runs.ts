// Runs that only their writer can see, until it publishes them.
import type { Stage } from "../kv/blobs.ts";
import { runsToMerge } from "./merge.ts";
import { RunCopier } from "./run_copier.ts";
import type { RunRef } from "./run_index.ts";
import { mergeRuns } from "./run_merge.ts";
import { RunReader } from "./run_reader.ts";
import type { RunOptions } from "./run_writer.ts";

/**
 * Adds a run of `stage`, if there is one, as the newest of `runs`, which it changes in place, and does the merges that are
 * then due. The new runs can be read once the stage has spilled.
 */
export async function addStagedRun(
  stage: Stage,
  runs: RunRef[],
  run: RunRef | undefined,
  options: RunOptions,
): Promise<void> {
  const { blobs, blobs: { store } } = stage;
  if (run) runs.unshift(run);
  const reader = new RunReader(blobs, options.cache);
  for (let inputs = runsToMerge(runs, false); inputs.length > 0; inputs = runsToMerge(runs, false)) {
    await stage.spill();
    const merged = await mergeRuns(reader, inputs, new RunCopier(stage, options, store.host));
    runs.splice(runs.indexOf(inputs[0]), inputs.length, merged!);
    for (const input of inputs) reader.forget(input);
    // Nobody else has ever been able to read these, so they need no grace period.
    await store.deleteKeys(inputs.flatMap((input) => blobs.keysOf(input)));
  }
}
