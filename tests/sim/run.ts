// Runs a range of seeds: deno run -A tests/sim/run.ts FIRST [LAST] [--atomic] [--indexed] [--views] [--live]
// [--lifecycle] [--trace]
import { simulate } from "./simulate.ts";

const FLAGS = ["--atomic", "--indexed", "--views", "--live", "--lifecycle", "--trace"];

const [first, last = first] = Deno.args.filter((arg) => !FLAGS.includes(arg)).map(Number);
if (!Number.isInteger(first) || !Number.isInteger(last)) {
  console.error(`Usage: deno run -A tests/sim/run.ts FIRST [LAST] [${FLAGS.join("] [")}]`);
  Deno.exit(2);
}

const print = Deno.args.includes("--trace") ? console.log : undefined;
const atomic = Deno.args.includes("--atomic");
const setup = {
  views: Deno.args.includes("--views"),
  live: Deno.args.includes("--live"),
  lifecycle: Deno.args.includes("--lifecycle"),
  ...Deno.args.includes("--indexed") && { indexed: true },
};
const totals: Record<string, number> = {};
const failed: number[] = [];
const started = performance.now();
for (let seed = first; seed <= last; seed++) {
  try {
    const { counts, events } = await simulate(seed, { atomic, print, setup });
    for (const [what, count] of Object.entries({ ...counts, events })) totals[what] = (totals[what] ?? 0) + count;
  } catch (error) {
    failed.push(seed);
    let reason = "";
    for (let { cause } = error as Error; cause instanceof Error; { cause } = cause) {
      reason += `: ${cause.message.split("\n")[0]}`;
    }
    console.log(first === last ? error : `seed ${seed}${reason}`);
  }
}

for (const what of Object.keys(totals).sort()) console.log(`${String(totals[what]).padStart(10)}  ${what}`);
const seconds = ((performance.now() - started) / 1000).toFixed(1);
console.log(`${last - first + 1} seeds in ${seconds} s, ${failed.length} failed`);
Deno.exit(failed.length > 0 ? 1 : 0);
