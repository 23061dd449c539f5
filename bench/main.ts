// `deno task bench`: runs suites, and prints Markdown tables. Progress and each run's figures go to stderr.
import { cpus, totalmem } from "node:os";
import { resolve } from "node:path";
import { FLAGS_HELP, type Options, parseOptions, selectsTrial } from "./harness/options.ts";
import { denoArguments, lastJson, outputOf } from "./harness/processes.ts";
import { formatNumber, formatSection, type Line } from "./harness/report.ts";
import { type Figures, median } from "./harness/suite.ts";
import { SUITES } from "./suites/mod.ts";
import { runTrial, type TrialRequest } from "./trial.ts";

function usage(): string {
  const suites = [...SUITES].map(([name, { about, long }]) => `  ${name.padEnd(14)}${about}${long ? " (long)" : ""}`);
  return `Usage: deno task bench [suite...] [flags]\n\n${suites.join("\n")}\n\n${FLAGS_HELP}`;
}

function chooseSuites({ suites, all }: Options): string[] {
  const unknown = suites.find((name) => !SUITES.has(name));
  if (unknown !== undefined) throw new Error(`There is no suite "${unknown}".`);
  return suites.length > 0 ? suites : [...SUITES].filter(([, { long }]) => all || !long).map(([name]) => name);
}

function secondsSince(start: number): string {
  return `${formatNumber((performance.now() - start) / 1000)} s`;
}

async function measure(options: Options, suite: string, trial: string, earlier: Earlier): Promise<Figures> {
  const start = performance.now();
  const folder = resolve(await Deno.makeTempDir({ dir: options.dir, prefix: "bench-" }));
  const request: TrialRequest = { suite, trial, input: { folder, scale: options.scale, full: options.full, earlier } };
  try {
    const args = denoArguments(new URL("./trial.ts", import.meta.url), JSON.stringify(request));
    const figures = options.inline ? await runTrial(request) : lastJson<Figures>(await outputOf(Deno.execPath(), args));
    const shown = Object.entries(figures).map(([name, value]) => `${name} ${formatNumber(value ?? NaN)}`);
    console.error(`${suite} ${trial} (${secondsSince(start)}): ${shown.join(", ")}`);
    return figures;
  } finally {
    await Deno.remove(folder, { recursive: true });
  }
}

type Earlier = Record<string, Figures>;

/** Sides take turns within each run, so that a noisy minute falls on all of them. A trial that fails gives no line. */
async function runSuite(options: Options, name: string, failures: string[]): Promise<Line[]> {
  const start = performance.now();
  const { suite } = await SUITES.get(name)!.load();
  const trials = Object.keys(suite.trials).filter((trial) => selectsTrial(options, trial));
  const results = new Map<string, Figures[]>(trials.map((trial) => [trial, []]));
  const earlier: Earlier = {};
  for (let run = 0; run < options.runs; run++) {
    for (const [trial, runs] of results) {
      if (run > 0 && suite.once?.includes(trial)) continue;
      try {
        earlier[trial] = await measure(options, name, trial, earlier);
        runs.push(earlier[trial]);
      } catch (error) {
        console.error(`${name} ${trial} failed:`, options.inline ? error : String(error));
        failures.push(`${name} ${trial}`);
        results.delete(trial);
      }
    }
  }
  console.error(`${name} took ${secondsSince(start)}\n`);
  return suite.lines((trial, figure = "rate") => median(results.get(trial)?.map((run) => run[figure] ?? NaN) ?? []));
}

function describeRun(options: Options): string {
  const machine = `${navigator.hardwareConcurrency} cores (${cpus()[0]?.model}), ${
    Math.round(totalmem() / 2 ** 30)
  } GiB`;
  const runs = options.runs === 1 ? "One run" : `The median of ${options.runs} runs`;
  const scale = options.scale === 1 ? "" : ` at ${options.scale} times the size`;
  const command = ["deno task bench", ...Deno.args].join(" ");
  return `\`${command}\`: Deno ${Deno.version.deno} on ${Deno.build.target}, ${machine}. ${runs}${scale}.\n`;
}

/** The exit status is 1 if a trial failed or gave wrong results, and 2 for bad usage. */
async function main(): Promise<number> {
  let options: Options;
  let names: string[];
  try {
    options = parseOptions(Deno.args);
    names = chooseSuites(options);
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${usage()}`);
    return 2;
  }
  if (options.help) {
    console.log(usage());
    return 0;
  }
  await Deno.mkdir(options.dir, { recursive: true });
  const failures: string[] = [];
  let report = `${describeRun(options)}\n`;
  for (const [section, suites] of Map.groupBy(names, (name) => SUITES.get(name)!.section)) {
    const lines: Line[] = [];
    for (const name of suites) lines.push(...await runSuite(options, name, failures));
    report += formatSection(section, lines);
  }
  console.log(report.trimEnd());
  if (failures.length > 0) console.log(`Failed: ${failures.join(", ")}.`);
  return failures.length > 0 ? 1 : 0;
}

Deno.exitCode = await main();
