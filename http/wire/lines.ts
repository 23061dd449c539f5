// Splits a stream of bytes into lines of text, holding no more than one line and one chunk.
import { concat } from "../../storage/codec/concat.ts";
import { invalid, tooLarge } from "../../storage/errors.ts";
import { BODY_BYTES_MAX, MIB } from "../../storage/limits.ts";

const NEWLINE = 10;
const decoder = new TextDecoder("utf-8", { fatal: true });

export function decodeUtf8(bytes: Uint8Array): string {
  try {
    return decoder.decode(bytes);
  } catch {
    throw invalid("Cannot read the body: it is not UTF-8. Send it as UTF-8.");
  }
}

/** Yields the lines that each chunk completes, without the empty ones. */
export async function* linesOf(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<string[]> {
  const split = (parts: Uint8Array[]): string[] => decodeUtf8(concat(parts)).split("\n").filter((line) => line.trim());
  let open: Uint8Array[] = [];
  let openBytes = 0;
  for await (const chunk of chunks) {
    const end = chunk.lastIndexOf(NEWLINE) + 1;
    if (end > 0) {
      yield split([...open, chunk.subarray(0, end)]);
      open = [];
      openBytes = 0;
    }
    open.push(chunk.subarray(end));
    openBytes += chunk.length - end;
    if (openBytes > BODY_BYTES_MAX) {
      throw tooLarge(`Cannot read a line of more than ${BODY_BYTES_MAX / MIB} MiB. Send fewer rows at a time.`);
    }
  }
  if (openBytes > 0) yield split(open);
}
