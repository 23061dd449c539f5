// Bytes to text. No byte is ever replaced: what the encoding cannot explain is refused by its line.
import { isAscii, isUtf8 } from "node:buffer";
import { toByteString } from "../byte_string.ts";
import { type FreshetError, invalid } from "../errors.ts";
import { KIB } from "../limits.ts";
import type { InputReader } from "./input.ts";
import type { Remark } from "./source_types.ts";

const BLOCK_BYTES = 256 * KIB;

const UTF8_LETTER = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}/;
// Western text has no unassigned bytes, long series of accents, or punctuation and capitals inside a word. Cyrillic,
// East Asian, Mac and DOS text, taken for it, does.
const NOT_WESTERN = new RegExp(
  [
    /[\x81\x8d\x8f\x90\x9d]/,
    /[\xa1-\xff]{4}/,
    /[A-Za-z][\x82-\x84\x86-\x89\x8b\x94\x98\x9b\x9f][a-z]/,
    /[a-z][\x8a\x8c\x8e\x9f]/,
    UTF8_LETTER,
  ].map((pattern) => pattern.source).join("|"),
);

function countLines(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

function undecodable(line: number, why: string): FreshetError {
  return invalid(
    `Line ${line}: Cannot read the text: ${why}. Save it as UTF-8, or name its encoding with the encoding option, ` +
      `such as encoding=windows-1252.`,
    { line },
  );
}

/** The encoding that a byte order mark or the zeros of UTF-16 give away. */
function evidentEncoding(head: Uint8Array): string | undefined {
  const [first, second, third, fourth] = head;
  if (first === 0xef && second === 0xbb && third === 0xbf) return "utf-8";
  if (first === 0 && second === 0 || third === 0 && fourth === 0) throw undecodable(1, "it is UTF-32 or binary");
  if (first === 0xff && second === 0xfe || second === 0) return "utf-16le";
  if (first === 0xfe && second === 0xff || first === 0) return "utf-16be";
  return undefined;
}

function strictDecoder(label: string, ignoreBOM = false): TextDecoder {
  try {
    return new TextDecoder(label, { fatal: true, ignoreBOM });
  } catch {
    throw invalid(`Cannot read text as ${JSON.stringify(label)}: no encoding has that name. Try "windows-1252".`);
  }
}

/** The next block, which ends between characters if the text is UTF-8. */
async function nextBlock(reader: InputReader): Promise<Uint8Array> {
  const ahead = await reader.peek(BLOCK_BYTES + 1);
  let length = Math.min(ahead.length, BLOCK_BYTES);
  while (length > BLOCK_BYTES - 4 && (ahead[length] & 0xc0) === 0x80) length -= 1;
  return await reader.read(length);
}

/** Shows the first word that depends on the code page, so that a reader can judge it. `text` starts on `line`. */
function westernRemark(text: string, line: number): Remark {
  const at = text.search(/[^\0-\x7f]/);
  const word = /\p{L}*$/u.exec(text.slice(Math.max(0, at - 20), at))![0] + /^.\p{L}{0,20}/su.exec(text.slice(at))![0];
  const message = `The text is not UTF-8, and was read as Windows-1252, which gives ${JSON.stringify(word)} on line ` +
    `${line + countLines(text.slice(0, at))}. If that is wrong, name its code page with the encoding option.`;
  return { option: "encoding", message };
}

/**
 * Yields text in blocks whose bounds depend only on the bytes. With no label and no mark it is UTF-8. `onWestern`
 * allows Windows-1252 instead, which the first block that is not ASCII decides, and is told if it was assumed.
 */
export async function* decodeText(
  reader: InputReader,
  label?: string,
  onWestern?: (remark: Remark) => void,
): AsyncGenerator<string> {
  const known = evidentEncoding(await reader.peek(4)) ?? label;
  let decoder = known === undefined && onWestern ? undefined : strictDecoder(known ?? "utf-8");
  let line = 1;
  while (true) {
    const block = await nextBlock(reader);
    if (decoder === undefined && !isAscii(block)) {
      decoder = strictDecoder(isUtf8(block) ? "utf-8" : "windows-1252", true);
    }
    let text: string;
    try {
      text = decoder?.decode(block, { stream: block.length > 0 }) ?? toByteString(block);
    } catch {
      const before = new TextDecoder(decoder!.encoding).decode(block).split("\ufffd", 1)[0];
      throw undecodable(line + countLines(before), `it is not valid ${decoder!.encoding.toUpperCase()}`);
    }
    if (known === undefined && decoder?.encoding === "windows-1252") {
      const bytes = toByteString(block);
      const odd = bytes.search(NOT_WESTERN);
      if (odd >= 0) throw undecodable(line + countLines(bytes.slice(0, odd)), "it is not all UTF-8 or Windows-1252");
      onWestern?.(westernRemark(text, line));
      onWestern = undefined;
    }
    if (text !== "") yield text;
    if (block.length === 0) return;
    line += countLines(text);
  }
}
