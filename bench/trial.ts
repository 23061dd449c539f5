// Runs one trial and prints its figures as JSON. main.ts starts a process of this for each, so none affects another.
import { peakMb } from "./harness/memory.ts";
import type { Figures, TrialInput } from "./harness/suite.ts";
import { SUITES } from "./suites/mod.ts";

const REHEARSAL_SHARE = 0.05;

export interface TrialRequest {
  suite: string;
  trial: string;
  input: TrialInput;
}

/** A short rehearsal in another folder comes first, so that what is timed is compiled code. */
export async function runTrial({ suite: name, trial, input }: TrialRequest): Promise<Figures> {
  const { suite } = await SUITES.get(name)!.load();
  const run = async (scale: number): Promise<Figures> =>
    suite.trials[trial]({ ...input, scale, folder: await Deno.makeTempDir({ dir: input.folder }) });
  if (!suite.once?.includes(trial) && !suite.unrehearsed?.includes(trial)) await run(input.scale * REHEARSAL_SHARE);
  const figures = await run(input.scale);
  return { ...figures, peakMb: figures.peakMb ?? peakMb() };
}

if (import.meta.main) console.log(JSON.stringify(await runTrial(JSON.parse(Deno.args[0]))));
