// JSON and NDJSON of any size, cut into the text of each row and parsed a row at a time.
import { type FreshetError, invalid, tooLarge } from "../../errors.ts";
import { JSON_DEPTH_MAX, ROW_BYTES_MAX } from "../../limits.ts";
import { type Chunk, Chunker, ROW_TEXT_MAX, shown } from "../chunks.ts";
import type { InputReader } from "../input.ts";
import type { SourceOptions } from "../source_types.ts";
import { decodeText } from "../text.ts";
import { hasLongNumber, parseJson } from "./parse.ts";

/** The rows that end in a block of text, and the line on which each starts. A null block is the end of the text. */
type RowTexts = { texts: string[]; lines: number[] };

function checkLength(text: string, line: number): void {
  if (text.length <= ROW_TEXT_MAX) return;
  throw tooLarge(`Line ${line}: Cannot read a row of over ${ROW_BYTES_MAX} bytes. Make it smaller.`, { line });
}

class LineSplitter {
  #partial = "";
  #line = 1;

  push(block: string | null): RowTexts {
    const pieces = (block ?? "\n").split("\n");
    pieces[0] = this.#partial + pieces[0];
    checkLength(pieces[0], this.#line);
    this.#partial = pieces.pop()!;
    const texts: string[] = [];
    const lines: number[] = [];
    for (const piece of pieces) {
      // Trimming also drops the byte order marks of files that were joined.
      const text = piece.trim();
      if (text !== "") {
        texts.push(text);
        lines.push(this.#line);
      }
      this.#line++;
    }
    return { texts, lines };
  }
}

const [SPACE, QUOTE, BACKSLASH, NEWLINE, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Array.from(
  ' "\\\n{}[]',
  (character) => character.charCodeAt(0),
);

/** What may come next between rows, and the state that each character leads to. */
const BETWEEN_ROWS = {
  start: { expected: "an array of row objects, or one object", "[": "opened", "{": "bare" },
  bare: { expected: "another object or the end", "{": "bare" },
  opened: { expected: "a row object", "{": "listed", "]": "closed" },
  listed: { expected: "a comma or ]", ",": "comma", "]": "closed" },
  comma: { expected: "a row object", "{": "listed" },
  closed: { expected: "the end" },
} as const;
type Between = keyof typeof BETWEEN_ROWS;

/** Finds the objects of one array, or objects that follow one another, by counting brackets. */
class ObjectSplitter {
  #state: Between = "start";
  #depth = 0;
  #inString = false;
  #escaped = false;
  #partial = "";
  #line = 1;
  #rowLine = 1;
  #rowCount = 0;

  constructor(private readonly depthMax: number) {}

  /** The index of the row that must come next in the array, if one must. */
  get rowDue(): number | undefined {
    return this.#state === "opened" || this.#state === "comma" ? this.#rowCount : undefined;
  }

  push(block: string | null): RowTexts {
    const texts: string[] = [];
    const lines: number[] = [];
    if (block === null) {
      if (this.#depth > 0 || this.#state !== "closed" && this.#state !== "bare") throw this.#unexpected("the end");
      return { texts, lines };
    }
    for (let at = 0; at < block.length;) {
      if (this.#depth === 0 && !this.#opensRow(block[at])) {
        at++;
        continue;
      }
      const end = this.#scanRow(block, at);
      this.#partial += block.slice(at, end);
      checkLength(this.#partial, this.#rowLine);
      at = end;
      if (this.#depth > 0) break;
      texts.push(this.#partial);
      lines.push(this.#rowLine);
      this.#rowCount++;
      this.#partial = "";
    }
    return { texts, lines };
  }

  #opensRow(character: string): boolean {
    if (character === "\n") this.#line++;
    if (character === " " || character === "\n" || character === "\r" || character === "\t") return false;
    const next = (BETWEEN_ROWS[this.#state] as Record<string, string>)[character];
    if (next === undefined) throw this.#unexpected(shown(character));
    this.#state = next as Between;
    this.#rowLine = this.#line;
    return character === "{";
  }

  /** Returns the index after the row's end, or the block's length. */
  #scanRow(block: string, at: number): number {
    let [depth, inString, escaped] = [this.#depth, this.#inString, this.#escaped];
    while (at < block.length) {
      const code = block.charCodeAt(at++);
      if (escaped) escaped = false;
      else if (code === QUOTE) inString = !inString;
      else if (inString) escaped = code === BACKSLASH;
      else if (code === NEWLINE) this.#line++;
      else if (code === OPEN_OBJECT || code === OPEN_ARRAY) depth++;
      else if ((code === CLOSE_OBJECT || code === CLOSE_ARRAY) && --depth === 0) break;
    }
    if (depth > this.depthMax) {
      const line = this.#rowLine;
      throw tooLarge(`Line ${line}: Cannot read JSON nested over ${JSON_DEPTH_MAX} deep. Flatten it.`, { line });
    }
    [this.#depth, this.#inString, this.#escaped] = [depth, inString, escaped];
    return at;
  }

  #unexpected(found: string): FreshetError {
    const line = this.#depth > 0 ? this.#rowLine : this.#line;
    const expected = this.#depth > 0 ? "the rest of this row" : BETWEEN_ROWS[this.#state].expected;
    return invalid(`Line ${line}: Cannot read the JSON: expected ${expected}, but found ${found}. Correct it.`, {
      line,
    });
  }
}

/** Parsed, brackets take twenty times the space of their text. So a long row may be long only in its strings. */
function checkStructure(text: string): void {
  let size = 0;
  for (let at = 0, inString = false; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === BACKSLASH) at++;
    else if (code === QUOTE) inString = !inString;
    else if (!inString && code > SPACE) size++;
  }
  if (size > ROW_BYTES_MAX) throw tooLarge(`Cannot read a row of over ${ROW_BYTES_MAX} bytes. Make it smaller.`);
}

/** The text of each object in a JSON array, a block at a time, for a caller that parses them in its own way. */
export async function* splitObjects(reader: InputReader): AsyncGenerator<string[]> {
  const splitter = new ObjectSplitter(Infinity);
  const objectsIn = (block: string): string[] => {
    try {
      return splitter.push(block).texts;
    } catch (error) {
      const row = splitter.rowDue;
      if (row === undefined) throw error;
      throw invalid("Cannot write a value that is not a row. Send an object with a value for each column.", { row });
    }
  };
  for await (const block of decodeText(reader, "utf-8")) yield objectsIn(block);
  splitter.push(null);
}

export async function* readJson(
  reader: InputReader,
  format: "json" | "ndjson",
  shape: (row: unknown) => unknown,
  options: SourceOptions,
): AsyncGenerator<Chunk> {
  const splitter = format === "json" ? new ObjectSplitter(JSON_DEPTH_MAX + 1) : new LineSplitter();
  const blocks = decodeText(reader, options.encoding);
  const chunker = new Chunker(options);
  const rows: unknown[] = [];
  for (let ended = false; !ended;) {
    const { done, value: block } = await blocks.next();
    ended = done === true;
    const { texts, lines } = splitter.push(ended ? null : block);
    const exact = ended || hasLongNumber(block);
    for (let index = 0; index < texts.length; index++) {
      const text = texts[index];
      try {
        if (text.charCodeAt(0) !== OPEN_OBJECT) {
          throw invalid(`Cannot read ${shown(text)} as a row: NDJSON has one object a line. Correct it, or use JSON.`);
        }
        if (text.length > ROW_BYTES_MAX) checkStructure(text);
        // The first row may have begun in an earlier block.
        rows.push(shape(parseJson(text, exact || index === 0)));
        chunker.accept(text.length, lines[index]);
      } catch (error) {
        chunker.reject(error, text, text.length, { line: lines[index] });
      }
      if (chunker.isFull) yield await chunker.take(rows.splice(0));
    }
  }
  if (!chunker.isEmpty) yield await chunker.take(rows);
}
