// JSON and NDJSON of any size, cut into the text of each row and parsed a row at a time.
import { FreshetError, invalid, tooLarge } from "../../errors.ts";
import { JSON_DEPTH_MAX, ROW_BYTES_MAX } from "../../limits.ts";
import { type Chunk, Chunker, shown } from "../chunks.ts";
import type { InputReader } from "../input.ts";
import type { SourceOptions } from "../source_types.ts";
import { decodeText } from "../text.ts";
import { hasLongNumber, parseJson } from "./parse.ts";
import { MemberSplitter } from "./rows_at.ts";
import { LineSplitter, ObjectSplitter, ROW_TOO_LARGE } from "./splitters.ts";

const [SPACE, QUOTE, BACKSLASH, OPEN_OBJECT] = Array.from(' "\\{', (character) => character.charCodeAt(0));

/** Parsed, brackets take twenty times the space of their text. So a long row may be long only in its strings. */
function checkStructure(text: string): void {
  let size = 0;
  for (let at = 0, inString = false; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === BACKSLASH) at++;
    else if (code === QUOTE) inString = !inString;
    else if (!inString && code > SPACE) size++;
  }
  if (size > ROW_BYTES_MAX) throw tooLarge(ROW_TOO_LARGE);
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

function splitterFor(format: "json" | "ndjson", { rowsAt }: SourceOptions): Pick<LineSplitter, "push"> {
  if (rowsAt !== undefined) return new MemberSplitter(rowsAt);
  return format === "json" ? new ObjectSplitter(JSON_DEPTH_MAX + 1) : new LineSplitter();
}

export async function* readJson(
  reader: InputReader,
  format: "json" | "ndjson",
  shape: (row: unknown) => unknown,
  options: SourceOptions,
): AsyncGenerator<Chunk> {
  const splitter = splitterFor(format, options);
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
        const column = error instanceof FreshetError ? error.details.column : undefined;
        chunker.reject(error, text, text.length, { line: lines[index], ...column !== undefined && { column } });
      }
      if (chunker.isFull) yield await chunker.take(rows.splice(0));
    }
  }
  if (!chunker.isEmpty) yield await chunker.take(rows);
}
