// The backslash escapes of Postgres's text format, which MySQL's dumps and R's write.table share in part.

const CONTROLS: Readonly<Record<string, string>> = { b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };
const ESCAPE = /\\(?:([0-7]{1,3})|x([\da-fA-F]{1,2})|([^]))/g;
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Undefined if its octal and hexadecimal escapes, which stand for bytes, are not UTF-8. */
export function unescaped(cell: string): string | undefined {
  if (!cell.includes("\\")) return cell;
  let text = "", at = 0;
  const bytes: number[] = [];
  const takeBytes = (): string => bytes.length === 0 ? "" : utf8.decode(Uint8Array.from(bytes.splice(0)));
  try {
    for (const { 0: escape, 1: octal, 2: hex, 3: character, index } of cell.matchAll(ESCAPE)) {
      if (index > at) text += takeBytes() + cell.slice(at, index);
      if (character !== undefined) text += takeBytes() + (CONTROLS[character] ?? character);
      else bytes.push(octal === undefined ? parseInt(hex, 16) : parseInt(octal, 8));
      at = index + escape.length;
    }
    return text + takeBytes() + cell.slice(at);
  } catch {
    return undefined;
  }
}
