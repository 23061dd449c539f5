// Peak memory under the largest requests and calls that the limits allow. Linux only, since it reads /proc.
// Usage: deno run -A bench/memory.ts [a pattern of names] [the share of a view's source to fill, such as 0.1]
import { connect } from "../http/client/mod.ts";
import { formatNumber } from "./harness/report.ts";
import { CALL_SCENARIOS, type CallScenario, makeCalls } from "./memory/calls.ts";
import { runEmbedded } from "./memory/embedded.ts";
import { type Scenario, SCENARIOS } from "./memory/scenarios.ts";
import { type Outcome, Target } from "./memory/target.ts";
import {
  buildView,
  checkView,
  fillSource,
  SOURCE,
  SOURCE_ROWS,
  VIEW_SCENARIOS,
  type ViewScenario,
} from "./memory/views.ts";

/** What the smallest instance of Deno Deploy has. */
const MEMORY_MB_MAX = 512;

interface Measured {
  outcomes: Outcome[];
  peakMb: number;
  /** The slowest answer of `/healthz`, where there is a server. */
  stallMs?: number;
  /** Rows a second, where a scenario has a rate. */
  rate?: number;
}

interface Measurement extends Pick<Scenario, "name" | "table" | "fill"> {
  measure(target: Target): Promise<Measured>;
}

async function onServer(target: Target, requests: () => Promise<Outcome[]>): Promise<Measured> {
  return { ...await target.watching(requests), peakMb: await target.peakMb() };
}

function embedded(scenario: CallScenario): Measurement {
  const measure = async (target: Target): Promise<Measured> => {
    await target.stop();
    return await runEmbedded(scenario.name, target.kvPath);
  };
  return { ...scenario, name: `${scenario.name}, embedded`, measure };
}

function overHttp(scenario: CallScenario): Measurement {
  const measure = async (target: Target): Promise<Measured> => {
    await using db = connect(target.url, { fetch: target.fetch });
    return await onServer(target, () => makeCalls(db, scenario));
  };
  return { ...scenario, name: `${scenario.name}, over HTTP`, measure };
}

function viewBuild(scenario: ViewScenario): Measurement {
  const rows = Math.ceil(SOURCE_ROWS * Number(Deno.args[1] ?? 1));
  const measure = async (target: Target): Promise<Measured> => {
    await using db = connect(target.url, { fetch: target.fetch });
    let rate: number | undefined;
    const measured = await onServer(target, async () => {
      const { seconds, writes } = await buildView(db, scenario, rows);
      rate = rows / seconds;
      return Array(writes).fill("live write");
    });
    await checkView(db, scenario);
    return { ...measured, rate };
  };
  return { name: scenario.name, table: SOURCE, fill: (target) => fillSource(target, rows), measure };
}

const MEASUREMENTS: Measurement[] = [
  ...SCENARIOS.map((scenario) => ({
    ...scenario,
    measure: (target: Target) => onServer(target, () => scenario.run(target)),
  })),
  ...CALL_SCENARIOS.flatMap((scenario) => [embedded(scenario), overHttp(scenario)]),
  ...VIEW_SCENARIOS.map(viewBuild),
];

const pattern = new RegExp(Deno.args[0] ?? "");
let failures = 0;
for (const { name, table, fill, measure } of MEASUREMENTS.filter(({ name }) => pattern.test(name))) {
  await using target = await Target.start();
  await target.create(table);
  if (fill) {
    await fill(target);
    await target.restart();
  }
  const started = performance.now();
  const { outcomes, peakMb, stallMs, rate } = await measure(target);
  const seconds = (performance.now() - started) / 1000;
  if (peakMb > MEMORY_MB_MAX) failures++;
  const figures = [`${peakMb.toFixed(0)} MB`, `${seconds.toFixed(1)} s`];
  if (rate !== undefined) figures.push(`${formatNumber(rate)} rows/s`);
  if (stallMs !== undefined) figures.push(`/healthz within ${stallMs.toFixed(0)} ms`);
  for (const [outcome, all] of Map.groupBy(outcomes, (outcome) => outcome)) figures.push(`${all.length} x ${outcome}`);
  console.log(`${peakMb > MEMORY_MB_MAX ? "OVER" : "ok  "} ${name}: ${figures.join(", ")}`);
}
Deno.exit(failures > 0 ? 1 : 0);
