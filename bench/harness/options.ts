// The benchmark's command line.
import { parseArgs } from "node:util";

export interface Options {
  /** Empty for the default suites. */
  suites: string[];
  runs: number;
  scale: number;
  only?: string[];
  dir: string;
  all: boolean;
  full: boolean;
  redis: boolean;
  fluss: boolean;
  inline: boolean;
  help: boolean;
}

export const FLAGS_HELP = `  --all         the long suites too
  --redis       compare with Redis Streams too (needs redis-server)
  --fluss       compare with Apache Fluss too (needs Java 17 and Maven)
  --full        slow peers run the whole workload, not a prefix
  --runs N      report the median of N runs (3)
  --scale X     run X times the rows, such as 0.1 (1)
  --only A,B    only these sides, such as freshet; a whole trial's name with a final dot, such as freshet.
  --inline      run trials in this process, for a profiler; memory figures are then void
  --dir PATH    where the databases go; it should be on a real disk (data)`;

/** Throws an error that says what to type instead. */
export function parseOptions(args: string[]): Options {
  const flag = { type: "boolean", default: false } as const;
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      runs: { type: "string", default: "3" },
      scale: { type: "string", default: "1" },
      only: { type: "string" },
      dir: { type: "string", default: "data" },
      all: flag,
      full: flag,
      redis: flag,
      fluss: flag,
      inline: flag,
      help: flag,
    },
  });
  const [runs, scale] = [Number(values.runs), Number(values.scale)];
  if (!Number.isInteger(runs) || runs < 1) throw new Error(`--runs takes a whole number from 1, not "${values.runs}".`);
  if (!Number.isFinite(scale) || scale <= 0) throw new Error(`--scale takes a number above 0, not "${values.scale}".`);
  return { ...values, suites: positionals, runs, scale, only: values.only?.split(",") };
}

export function selectsTrial(options: Options, trial: string): boolean {
  if (options.only) return options.only.some((start) => `${trial}.`.startsWith(start));
  const side = trial.split("-")[0];
  return side === "redis" || side === "fluss" ? options[side] : true;
}
