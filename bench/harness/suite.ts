// What a suite of the benchmark is: trials that each measure one side, and the lines that it makes of their figures.
import type { Line } from "./report.ts";

export type Figures = Record<string, number>;

export interface TrialInput {
  /** An empty folder, removed afterwards. */
  folder: string;
  /** The share of the workload to run; 1 is all of it. */
  scale: number;
  /** Whether slow peers run the whole workload instead of a prefix. */
  full: boolean;
  /** The latest figures of this suite's other trials, by trial. */
  earlier: Record<string, Figures | undefined>;
}

/** Measures once, and throws if the results are wrong. `peakMb` is added unless the trial gives its own. */
export type Trial = (input: TrialInput) => Promise<Figures>;

/** The median of a trial's figure over the runs, or NaN if the trial did not run. */
export type Medians = (trial: string, figure?: string) => number;

export interface Suite {
  /** In the order they run. A name begins with its side: `freshet`, `kv`, `sqlite`, `redis` or `fluss`. */
  trials: Record<string, Trial>;
  /** Trials that count instead of timing, or that take their own median, and so run once. */
  once?: readonly string[];
  /** Trials that get no rehearsal: they report memory, or their work is done by another process. */
  unrehearsed?: readonly string[];
  /** `figure` defaults to `rate`. */
  lines(median: Medians): Line[];
}

/** `count` at the trial's scale, and at least 1. */
export function scaled(input: TrialInput, count: number): number {
  return Math.max(1, Math.round(count * input.scale));
}

export function check(condition: unknown, what: string): asserts condition {
  if (!condition) throw new Error(`Wrong result: ${what}.`);
}

export async function secondsOf(action: () => unknown): Promise<number> {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** The nearest-rank percentile, for a `share` above 0 and up to 1. NaN if there are no values. */
export function percentile(values: readonly number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1] ?? NaN;
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Has `callers` loops take the indexes below `count` in turn, each waiting for its call before it takes another. */
export async function inParallel(
  callers: number,
  count: number,
  call: (index: number, caller: number) => Promise<unknown>,
): Promise<void> {
  let next = 0;
  await Promise.all(Array.from({ length: callers }, async (_, caller) => {
    while (next < count) await call(next++, caller);
  }));
}
