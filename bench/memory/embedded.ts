// Makes a scenario's calls in a process of its own, with Freshet embedded, and then does the upkeep that they leave.
import { open } from "../../mod.ts";
import { lastJson, outputOf } from "../harness/processes.ts";
import { CALL_SCENARIOS, makeCalls } from "./calls.ts";
import { argumentsWithoutGc, peakMbOf } from "./target.ts";

interface EmbeddedRun {
  outcomes: string[];
  peakMb: number;
}

export async function runEmbedded(scenarioName: string, kvPath: string): Promise<EmbeddedRun> {
  const args = argumentsWithoutGc(new URL(import.meta.url), scenarioName, kvPath);
  return lastJson(await outputOf(Deno.execPath(), args));
}

if (import.meta.main) {
  const [scenarioName, kv] = Deno.args;
  await using db = await open({ kv });
  const outcomes = await makeCalls(db, CALL_SCENARIOS.find(({ name }) => name === scenarioName)!);
  await db.maintain();
  console.log(JSON.stringify({ outcomes, peakMb: await peakMbOf(Deno.pid) } satisfies EmbeddedRun));
}
