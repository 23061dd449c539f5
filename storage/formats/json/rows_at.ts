// The rows at a path inside JSON of any size. Only the containers on the way to them are followed member by member.
// Every other value is passed over by counting its brackets, and none of it is held.
import { type FreshetError, invalid } from "../../errors.ts";
import { JSON_DEPTH_MAX, KIB } from "../../limits.ts";
import { showAll } from "../../schema/untrusted.ts";
import { shown } from "../chunks.ts";
import { ObjectSplitter, type RowTexts } from "./splitters.ts";

const [QUOTE, BACKSLASH, NEWLINE, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Array.from(
  '"\\\n{}[]',
  (character) => character.charCodeAt(0),
);
const SCALAR_START = /[-\dtfn]/;
const SCALAR_PART = /[\w.+-]/;
/** A longer key is on no path. */
const KEY_CHARS_MAX = 64 * KIB;
const KEYS_LISTED_MAX = 20;

/** Finds the end of one value. */
class ValueScanner {
  #depth = 0;
  #inString = false;
  #escaped = false;
  isDone = false;
  lineBreaks = 0;

  constructor(private readonly isScalar: boolean) {}

  /** Returns the index after the value's end, or the block's length. */
  scan(block: string, at: number): number {
    if (this.isScalar) {
      while (at < block.length && SCALAR_PART.test(block[at])) at++;
      this.isDone = at < block.length;
      return at;
    }
    while (at < block.length && !this.isDone) {
      const code = block.charCodeAt(at++);
      if (this.#escaped) this.#escaped = false;
      else if (code === QUOTE) this.#inString = !this.#inString;
      else if (this.#inString) this.#escaped = code === BACKSLASH;
      else if (code === NEWLINE) this.lineBreaks++;
      else if (code === OPEN_OBJECT || code === OPEN_ARRAY) this.#depth++;
      else if (code === CLOSE_OBJECT || code === CLOSE_ARRAY) this.#depth--;
      this.isDone = this.#depth === 0 && !this.#inString;
    }
    return at;
  }
}

/** An object or an array on the way to the rows. */
interface Container {
  readonly closer: "}" | "]";
  /** The path from here. */
  readonly path: string;
  /** Its own path from the top, with a dot after it. */
  readonly prefix: string;
  expects: "key" | "colon" | "value" | "comma";
  /** How many members it has begun. */
  count: number;
  key: string;
}

/** A key or a value whose end has not been reached. */
type Token =
  | { kind: "key"; scanner: ValueScanner; text: string }
  | { kind: "rows"; scanner: ValueScanner; splitter: ObjectSplitter }
  | { kind: "skipped"; scanner: ValueScanner };

/** Takes one JSON value, or several that follow one another as in NDJSON. Each must have the path. */
export class MemberSplitter {
  readonly #containers: Container[] = [];
  #token: Token | undefined;
  #line = 1;
  /** Of the present top value: where it starts, whether it had the path, and what it had instead. */
  #top: { line: number; isFound: boolean; paths: string[] } | undefined;

  constructor(private readonly path: string) {}

  push(block: string | null): RowTexts {
    const found: RowTexts = { texts: [], lines: [] };
    if (block === null) {
      if (this.#containers.length > 0 || this.#top === undefined) throw this.#unexpected("the end");
      return found;
    }
    for (let at = 0; at < block.length;) {
      if (this.#token !== undefined) at = this.#scanToken(this.#token, block, at, found);
      else {
        this.#step(block[at]);
        // A token is scanned from its first character.
        if (this.#token === undefined) at++;
      }
    }
    return found;
  }

  #scanToken(token: Token, block: string, at: number, found: RowTexts): number {
    const end = token.scanner.scan(block, at);
    if (token.kind === "key" && token.text.length <= KEY_CHARS_MAX) token.text += block.slice(at, end);
    if (token.kind === "rows") {
      const { texts, lines } = token.splitter.push(block.slice(at, end));
      for (const text of texts) found.texts.push(text);
      for (const line of lines) found.lines.push(line);
    }
    if (!token.scanner.isDone) return end;
    if (token.kind === "rows") token.splitter.push(null);
    if (token.kind === "key") this.#containers.at(-1)!.key = this.#keyOf(token.text);
    this.#line += token.scanner.lineBreaks;
    this.#token = undefined;
    return end;
  }

  #keyOf(text: string): string {
    if (text.length > KEY_CHARS_MAX) return text.slice(0, KEY_CHARS_MAX);
    try {
      return JSON.parse(text);
    } catch {
      throw this.#unexpected(shown(text));
    }
  }

  /** Takes a character between tokens. */
  #step(character: string): void {
    if (character === "\n") this.#line++;
    if (" \n\r\t\ufeff".includes(character)) return;
    const container = this.#containers.at(-1);
    if (container === undefined) {
      if (character !== "{" && character !== "[") throw this.#unexpected(shown(character));
      this.#top = { line: this.#line, isFound: false, paths: [] };
      return this.#open(character, this.path, "");
    }
    const { expects, closer, count } = container;
    if (character === closer && (expects === "comma" || count === 0)) this.#close();
    else if (expects === "comma" && character === ",") container.expects = closer === "}" ? "key" : "value";
    else if (expects === "colon" && character === ":") container.expects = "value";
    else if (expects === "value") this.#beginValue(container, character);
    else if (expects === "key" && character === '"') {
      container.count++;
      container.expects = "colon";
      this.#token = { kind: "key", scanner: new ValueScanner(false), text: "" };
    } else throw this.#unexpected(shown(character));
  }

  #open(bracket: "{" | "[", path: string, prefix: string): void {
    const [closer, expects] = bracket === "{" ? ["}", "key"] as const : ["]", "value"] as const;
    this.#containers.push({ closer, expects, path, prefix, count: 0, key: "" });
  }

  #close(): void {
    this.#containers.pop();
    const { line, isFound, paths } = this.#top!;
    if (this.#containers.length > 0 || isFound) return;
    throw this.#notRows(line, `there is no such member, but ${showAll(paths)}`);
  }

  #beginValue(container: Container, character: string): void {
    const isScalar = SCALAR_START.test(character);
    const isContainer = character === "{" || character === "[";
    if (!isScalar && !isContainer && character !== '"') throw this.#unexpected(shown(character));
    if (container.closer === "]") container.key = String(container.count++);
    container.expects = "comma";
    const { key, path, prefix } = container;
    const top = this.#top!;
    if (top.paths.length < KEYS_LISTED_MAX) top.paths.push(prefix + key);
    if (isContainer && path.startsWith(`${key}.`)) {
      return this.#open(character, path.slice(key.length + 1), `${prefix}${key}.`);
    }
    const scanner = new ValueScanner(isScalar);
    this.#token = { kind: "skipped", scanner };
    if (key !== path) return;
    if (top.isFound) throw this.#notRows(this.#line, "the JSON has that member twice");
    top.isFound = true;
    // Some programs write an empty list as null.
    if (character === "n") return;
    if (!isContainer) throw this.#notRows(this.#line, "it is not an array of objects, or one object");
    this.#token = { kind: "rows", scanner, splitter: new ObjectSplitter(JSON_DEPTH_MAX + 1, this.#line) };
  }

  #notRows(line: number, why: string): FreshetError {
    const message = `Line ${line}: Cannot read the rows at ${shown(this.path)}: ${why}. Check the rowsAt option.`;
    return invalid(message, { line });
  }

  #unexpected(found: string): FreshetError {
    const line = this.#line + (this.#token?.scanner.lineBreaks ?? 0);
    return invalid(`Line ${line}: Cannot read the JSON: ${found} was not expected here. Correct it.`, { line });
  }
}
