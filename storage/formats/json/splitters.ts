// Cuts JSON and NDJSON, which come in blocks that may end anywhere, into the text of each row.
import { type FreshetError, invalid, tooLarge } from "../../errors.ts";
import { JSON_DEPTH_MAX, ROW_BYTES_MAX } from "../../limits.ts";
import { ROW_TEXT_MAX, shown } from "../chunks.ts";

/** The rows that end in a block of text, and the line on which each starts. A null block is the end of the text. */
export type RowTexts = { texts: string[]; lines: number[] };

export const ROW_TOO_LARGE = `Cannot read a row of over ${ROW_BYTES_MAX} bytes. Make it smaller, or if the rows are ` +
  `inside it, name their member with the rowsAt option.`;

function checkLength(text: string, line: number): void {
  if (text.length <= ROW_TEXT_MAX) return;
  throw tooLarge(`Line ${line}: ${ROW_TOO_LARGE}`, { line });
}

export class LineSplitter {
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

const [QUOTE, BACKSLASH, NEWLINE, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Array.from(
  '"\\\n{}[]',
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
export class ObjectSplitter {
  #state: Between = "start";
  #depth = 0;
  #inString = false;
  #escaped = false;
  #partial = "";
  #line: number;
  #rowLine = 1;
  #rowCount = 0;

  constructor(private readonly depthMax: number, firstLine = 1) {
    this.#line = firstLine;
  }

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
