// The parts of a definition or an alteration, as they are typed at a shell.
import { UsageError } from "../flags.ts";
import { type Arguments, jsonOf, listOf, quoted, splitAt } from "./command.ts";
import { readStream } from "./files.ts";

/** A JSON object from `place`: a file, `-` or the text itself. */
export async function readObject(place: string, flag: string, example: string): Promise<object> {
  const text = place.trimStart().startsWith("{") ? place : await new Response(await readStream(place)).text();
  const value = jsonOf(text, flag);
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
  throw new UsageError(`${flag} must be an object, such as ${example}.`);
}

/** Each word is `name:type`. */
export function columnsOf(words: readonly string[]): Record<string, string> {
  const columns = new Map<string, string>();
  for (const word of words) {
    const [name, type] = splitAt(word, word.lastIndexOf(":"));
    if (!type) throw new UsageError(`The column ${quoted(name)} needs a type, as in id:int64.`);
    if (columns.has(name)) throw new UsageError(`The column ${quoted(name)} is named twice.`);
    columns.set(name, type);
  }
  return Object.fromEntries(columns);
}

/** Each value of the flag is `name=a,b`. */
export function indexesOf(args: Arguments, flag: string): Record<string, string[]> | undefined {
  if (!args.has(flag)) return undefined;
  const indexes = new Map<string, string[]>();
  for (const text of args.all(flag)) {
    const [name, columns] = splitAt(text, text.indexOf("="));
    if (!name || !columns) {
      throw new UsageError(`--${flag} needs a name and columns, as in byCustomer=customer,at, not ${quoted(text)}.`);
    }
    if (indexes.has(name)) throw new UsageError(`The index ${quoted(name)} is named twice.`);
    indexes.set(name, listOf(columns, `--${flag}`));
  }
  return Object.fromEntries(indexes);
}

/** `flagged` over `written`. `--iceberg` says only that there is a copy, so a freshness that is written stays. */
export function withFlagged(written: { lake?: unknown }, flagged: { lake?: unknown }): object {
  const keepsLake = flagged.lake === true && Boolean(written.lake);
  return { ...written, ...flagged, ...keepsLake ? { lake: written.lake } : {} };
}
