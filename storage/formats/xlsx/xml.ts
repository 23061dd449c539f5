// A workbook's XML parts, parsed a piece at a time.
import { setImmediate } from "node:timers/promises";
import { SaxesParser } from "npm:saxes@6.0.0";
import { FreshetError, invalid, tooLarge } from "../../errors.ts";
import { KIB, MIB, ROW_BYTES_MAX } from "../../limits.ts";
import type { ZipEntry } from "../files/zip.ts";
import { InputReader } from "../input.ts";

const PIECE_BYTES = 128 * KIB;
/** The parser holds every tag that is open, and all that it has read since the last. */
const [DEPTH_MAX, TAG_GAP_BYTES_MAX] = [32, MIB];

export type Attributes = Readonly<Record<string, string | undefined>>;

/** Names come without their prefixes. */
export interface XmlVisitor {
  open?(name: string, attributes: Attributes, parent: string | undefined): void;
  /** `text` is that of the values (`v`) and runs of text (`t`) since the last cell or string began. */
  close?(name: string, text: string): void;
}

export function damagedWorkbook(why: string): FreshetError {
  return invalid(`Cannot read the workbook: it is damaged (${why}). Save it again.`);
}

export function checkSize({ size }: ZipEntry, bytesMax: number, what: string): void {
  if (size <= bytesMax) return;
  throw tooLarge(`Cannot read a workbook with over ${bytesMax / MIB} MiB of XML in ${what}. Save it as CSV.`);
}

/** A workbook writes a character that XML cannot hold as `_x000D_`. */
export function unescaped(text: string): string {
  return text.replace(/_x([0-9A-Fa-f]{4})_/g, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
}

/** Gives the count of bytes read after each piece, and lets other work run between them. */
export async function* visitInPieces(part: ZipEntry, visitor: XmlVisitor): AsyncGenerator<number> {
  const reader = new InputReader(part.blocks());
  const decoder = new TextDecoder("utf-8", { fatal: true });
  const parser = new SaxesParser();
  const path: string[] = [];
  let text = "", lastTagAt = 0;
  const addText = (more: string): void => {
    // `rPh` holds a hint at how to pronounce the text.
    if (path.at(-1) === "v" || path.at(-1) === "t" && path.at(-2) !== "rPh") text += more;
  };
  parser.on("text", addText);
  parser.on("cdata", addText);
  parser.on("opentag", ({ name: prefixed, attributes }) => {
    const name = prefixed.slice(prefixed.indexOf(":") + 1);
    if (name === "c" || name === "is" || name === "si") text = "";
    visitor.open?.(name, attributes, path.at(-1));
    if (path.push(name) > DEPTH_MAX) throw damagedWorkbook("its tags lie too deep");
    lastTagAt = reader.position;
  });
  parser.on("closetag", () => {
    const name = path.pop()!;
    visitor.close?.(name, text);
  });
  try {
    for await (const piece of reader.blocks(PIECE_BYTES)) {
      parser.write(decoder.decode(piece, { stream: true }));
      if (reader.position - lastTagAt > TAG_GAP_BYTES_MAX || text.length > ROW_BYTES_MAX) {
        throw tooLarge(`Cannot read a workbook with a text of over ${TAG_GAP_BYTES_MAX / MIB} MiB. Save it as CSV.`);
      }
      yield reader.position;
      await setImmediate();
    }
    parser.close();
  } catch (error) {
    throw error instanceof FreshetError ? error : damagedWorkbook((error as Error).message.slice(0, 200));
  } finally {
    await reader.close();
  }
}

export async function visit(part: ZipEntry, visitor: XmlVisitor): Promise<void> {
  await Array.fromAsync(visitInPieces(part, visitor));
}
