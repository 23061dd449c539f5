// What a command declares, and how a command line is checked against that.
import { type Flags, needsValue, readFlags, UsageError } from "../flags.ts";

export interface Command {
  readonly name: string;
  /** `<required>`, `[optional]`, and last `[any...]`. */
  readonly operands: readonly string[];
  readonly summary: string;
  readonly about?: string;
  readonly flags: Flags;
  readonly examples: readonly string[];
  /** Its failures quote the user's text in ways that `withFlags` cannot see, and are printed as they are. */
  readonly hasVerbatimErrors?: boolean;
  /** `signal` aborts on SIGINT, SIGTERM or SIGHUP. */
  run(args: Arguments, signal: AbortSignal): Promise<void>;
}

export const COMMON_FLAGS: Flags = {
  kv: { value: "PLACE", help: "a database file or KV Connect URL (FRESHET_KV, default data/freshet.db)" },
  lake: {
    value: "PLACE",
    help: "its lake: a folder or s3://bucket/prefix (FRESHET_LAKE, default lake beside the file)",
  },
  url: { value: "URL", help: "a Freshet server, in place of those (FRESHET_URL; its token in FRESHET_TOKEN)" },
  json: { help: "print JSON, one value a line" },
};

export const quoted = (text: string): string => JSON.stringify(text);

/** The library's names for options, where a message gives them as the mend, and the flags that set them. */
const FLAG_NAMES: readonly [RegExp, string][] = [
  [/\bdateOrder=/g, "--date-order="],
  [/\bdecimal=/g, "--decimal="],
  [/\bignoreUnknown\b/g, "--ignore-unknown"],
  [/\bepoch=/g, "--epoch="],
  [/\b(?:the quote option to false|quote=false)\b/g, "--no-quote"],
  [/\b(?:the header option to false|header=false)\b/g, "--no-header"],
  [/\bthe (rename|separator|encoding|format|decimal|header|escape|epoch|sheet|type) option\b/g, "--$1"],
  [/\bthe nulls option\b/g, "--null"],
  [/\bthe quote option\b/g, "--no-quote"],
  [/\bthe dateOrder option\b/g, "--date-order"],
  [/\b(?:the skipLines option|skipLines)\b/g, "--skip-lines"],
  [/\b(?:the rowsAt option|rowsAt)\b/g, "--rows-at"],
  [/\bby that orderBy\b/g, "in that order"],
  [/\ba limit of at most ([\d,]+) and page with after\b/g, "a --limit of at most $1, or sort with freshet sql"],
  [/\b(add|drop)Columns names\b/g, "--$1-column names"],
  [/\brenameColumns names\b/g, "--rename-column names"],
  [/\bwith evolve\b/g, "with --evolve"],
  [/\bwidenColumns names\b/g, "--widen names"],
  [/\bttl\.column names\b/g, "--ttl names"],
  [/\baddIndexes names\b/g, "--add-index names"],
  [/\baddIndexes\.(\S+) names\b/g, "--add-index $1 names"],
  [/\bdropIndexes (names|too)\b/g, "--drop-index $1"],
];

const QUOTED_TEXT = /("[^"\\]*(?:\\.[^"\\]*)*")/;

/** What stands in double quotes is the user's own, and is left as it is. */
export function withFlags(message: string): string {
  const reworded = (part: string): string => FLAG_NAMES.reduce((text, [name, flag]) => text.replace(name, flag), part);
  return message.split(QUOTED_TEXT).map((part, index) => index % 2 === 0 ? reworded(part) : part).join("");
}

/** A checked command line. Of a flag that is given twice, `text` takes the last and `all` takes both. */
export class Arguments {
  readonly operands: string[];
  readonly #values: ReadonlyMap<string, string[]>;

  constructor(command: Command, words: readonly string[]) {
    const flags = { ...COMMON_FLAGS, ...command.flags };
    const { operands, values } = readFlags(command.name, flags, words);
    this.operands = operands;
    this.#values = values;
    for (const [name, texts] of values) if (texts.includes("")) throw needsValue(name, flags[name]);
    const missing = command.operands[operands.length];
    if (missing?.startsWith("<")) throw new UsageError(`${command.name} needs ${missing}.`);
    if (operands.length > command.operands.length && !command.operands.at(-1)?.endsWith("...]")) {
      throw new UsageError(`${command.name} does not expect ${quoted(operands[command.operands.length])}.`);
    }
  }

  has(name: string): boolean {
    return this.#values.has(name);
  }

  all(name: string): string[] {
    return this.#values.get(name) ?? [];
  }

  text(name: string): string | undefined {
    return this.all(name).at(-1);
  }

  /** The items of every value, as `listOf` reads them. */
  list(name: string): string[] | undefined {
    if (!this.has(name)) return undefined;
    return this.all(name).flatMap((text) => listOf(text, `--${name}`));
  }

  /** Each value is `left=right`, split at its last `=`. */
  pairs(name: string): Record<string, string> | undefined {
    if (!this.has(name)) return undefined;
    const pairs = new Map<string, string>();
    for (const text of this.all(name)) {
      const [left, right] = splitAt(text, text.lastIndexOf("="));
      if (!right) throw new UsageError(`--${name} needs two names with = between them, not ${quoted(text)}.`);
      if (pairs.has(left)) throw new UsageError(`--${name} names ${quoted(left)} twice. Name it once.`);
      pairs.set(left, right);
    }
    return Object.fromEntries(pairs);
  }

  count(name: string): number | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : countOf(text, `--${name}`);
  }

  choice<const T extends string>(name: string, choices: readonly T[]): T | undefined {
    const text = this.text(name);
    if (text === undefined || choices.includes(text as T)) return text as T | undefined;
    throw new UsageError(`--${name} cannot be ${quoted(text)}. Give one of ${choices.join(", ")}.`);
  }
}

/** What is before and after the character at `index`; with -1, all of it and nothing. */
export function splitAt(text: string, index: number): [string, string | undefined] {
  return index < 0 ? [text, undefined] : [text.slice(0, index), text.slice(index + 1)];
}

/** Takes `a,b`, where a comma in brackets does not split, or a JSON array. */
export function listOf(text: string, what: string): string[] {
  if (text.startsWith("[")) return jsonOf(text, what) as string[];
  return text.split(/,(?![^(]*\))/).map((item) => item.trim());
}

export function countOf(text: string, what: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new UsageError(`${what} must be a whole number above 0, not ${quoted(text)}.`);
}

export function jsonOf(text: string, what: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new UsageError(`${what} is not JSON: ${(error as Error).message}.`);
  }
}
