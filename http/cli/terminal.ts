// Standard output and error. Whatever is printed as text passes through here, so none of it can drive a terminal.
import { Buffer } from "node:buffer";
import { ExactNumber } from "../../storage/schema/batch.ts";
import type { Arguments } from "./command.ts";

/** The reader of standard output has gone, as `head` does. That is no failure. */
export class ClosedPipe extends Error {}

const encoder = new TextEncoder();

/** Control characters but the line feed, line separators, and the marks that reorder text. */
const UNSAFE = /[^\P{Cc}\n]|[\u2028\u2029\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;

/** Spells what a terminal would obey as `\u001b` and the like, which inside a JSON string also keeps its meaning. */
export function defused(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** The same, kept to one line. */
export function oneLine(text: string): string {
  return defused(text.replaceAll("\n", "\\n").replaceAll("\r", "\\r").replaceAll("\t", "\\t"));
}

/** JSON text, with values in the form that the HTTP API gives them. */
export function jsonText(value: unknown): string {
  return JSON.stringify(value, (_, item: unknown) => {
    if (typeof item === "bigint") return Number.isSafeInteger(Number(item)) ? Number(item) : String(item);
    if (typeof item === "number" && !Number.isFinite(item)) return String(item);
    if (item instanceof ExactNumber) return item.text;
    return item instanceof Uint8Array ? Buffer.from(item).toString("base64") : item;
  });
}

export async function writeAll(file: { write(bytes: Uint8Array): Promise<number> }, bytes: Uint8Array): Promise<void> {
  try {
    for (let written = 0; written < bytes.length;) written += await file.write(bytes.subarray(written));
  } catch (error) {
    throw error instanceof Deno.errors.BrokenPipe ? new ClosedPipe() : error;
  }
}

/** Prints lines on standard output, and waits while its reader is slow. */
export async function print(lines: string | readonly string[]): Promise<void> {
  const all = typeof lines === "string" ? [lines] : lines;
  if (all.length > 0) await writeAll(Deno.stdout, encoder.encode(`${defused(all.join("\n"))}\n`));
}

/** Prints `value` under --json, and otherwise the text for people. */
export function report(args: Arguments, value: unknown, forPeople: string | readonly string[]): Promise<void> {
  return print(args.has("json") ? jsonText(value) : forPeople);
}

/** Says something beside the output. Work goes on if nobody listens. */
export function remark(text: string): void {
  writeError(`${defused(text)}\n`);
}

/** Draws over the last line of a terminal. An empty text erases it. */
export function redraw(text: string): void {
  writeError(`\r${oneLine(text)}\x1b[K`);
}

/** Shows `text` on a terminal for as long as `work` takes. */
export async function whileSaying<T>(text: string, work: () => Promise<T>): Promise<T> {
  if (!Deno.stderr.isTerminal()) return await work();
  redraw(text);
  return await work().finally(() => redraw(""));
}

function writeError(text: string): void {
  const bytes = encoder.encode(text);
  try {
    for (let written = 0; written < bytes.length;) written += Deno.stderr.writeSync(bytes.subarray(written));
  } catch {
    // There is nowhere left to report it.
  }
}

export function terminalColumns(): number {
  try {
    return Deno.consoleSize().columns || 80;
  } catch {
    return 80;
  }
}
