// Flags, for the server and for the command: how they are declared, read and explained.
import { parseArgs } from "node:util";
import { FreshetError } from "../storage/errors.ts";

interface Flag {
  /** The placeholder of its value. A switch has none. */
  readonly value?: string;
  readonly help: string;
}

export type Flags = Readonly<Record<string, Flag>>;

/** A mistake in the command line itself, for which the command exits with 2. */
export class UsageError extends FreshetError {
  constructor(message: string) {
    super("invalid", message);
  }
}

export function needsValue(name: string, { value }: Flag): UsageError {
  return new UsageError(`--${name} needs a value: --${name} ${value}.`);
}

/** " Did you mean X?", if a candidate is a slip or two away from `word`. */
export function suggestion(word: string, candidates: readonly string[]): string {
  const distance = (other: string): number => {
    let costs = Array.from({ length: other.length + 1 }, (_, index) => index);
    for (let at = 0; at < word.length; at++) {
      const next = [at + 1];
      for (let index = 0; index < other.length; index++) {
        next.push(Math.min(next[index] + 1, costs[index + 1] + 1, costs[index] + Number(word[at] !== other[index])));
      }
      costs = next;
    }
    return costs[other.length];
  };
  const [best] = candidates.filter((other) => distance(other) <= 2).sort((a, b) => distance(a) - distance(b));
  return best === undefined ? "" : ` Did you mean ${best}?`;
}

/** The operands, and each flag's values in order. A switch has the value "on". */
export function readFlags(
  command: string,
  flags: Flags,
  words: readonly string[],
): { operands: string[]; values: Map<string, string[]> } {
  const names = Object.keys(flags);
  const options = Object.fromEntries(
    names.filter((name) => flags[name].value).map((name) => [name, { type: "string" as const }]),
  );
  // parseArgs takes a negative number for short flags. It is shown a lone dash there, and words are read by index.
  const args = words.map((word) => /^-[^-a-z]/i.test(word) ? "-" : word);
  const operands: string[] = [];
  const values = new Map<string, string[]>();
  for (const token of parseArgs({ args, options, strict: false, tokens: true }).tokens) {
    if (token.kind === "positional") operands.push(words[token.index]);
    if (token.kind !== "option") continue;
    const { name, index, inlineValue } = token;
    if (!names.includes(name)) {
      const [typed] = words[index].split("=");
      throw new UsageError(`${command} has no option ${typed}.${suggestion(typed, names.map((name) => `--${name}`))}`);
    }
    const flag = flags[name];
    if (!flag.value && inlineValue) throw new UsageError(`--${name} takes no value.`);
    const value = !flag.value ? "on" : inlineValue ? token.value : words[index + 1];
    if (value === undefined || (!inlineValue && value.startsWith("--"))) throw needsValue(name, flag);
    values.set(name, [...values.get(name) ?? [], value]);
  }
  return { operands, values };
}

export function flagLines(flags: Flags): [string, string][] {
  return Object.entries(flags).map(([name, { value, help }]) => [`--${name}${value ? ` ${value}` : ""}`, help]);
}

/** A part of --help, in two columns. */
export function section(title: string, lines: readonly (readonly [string, string])[]): string {
  const width = Math.max(...lines.map(([left]) => left.length));
  return [`${title}:`, ...lines.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`)].join("\n");
}
