// Gunzips a request's body, and stops as soon as it passes a limit.
import { gunzipSync } from "node:zlib";
import { type FreshetError, hasCode, invalid, tooLarge } from "../storage/errors.ts";
import { gunzip, InputReader } from "../storage/formats/input.ts";
import { BODY_BYTES_MAX, MIB } from "../storage/limits.ts";

export function bodyTooLarge(): FreshetError {
  return tooLarge(
    `Cannot take a body of more than ${BODY_BYTES_MAX / MIB} MiB. Split it, or send it to /import or /load.`,
  );
}

function damagedGzip(): FreshetError {
  return invalid("Cannot read the body: its gzip data is damaged or cut short. Send it again.");
}

/** In one step. Undefined if it unpacks to more than `bytesMax`. */
export function gunzipWithin(sent: Uint8Array, bytesMax: number): Uint8Array | undefined {
  try {
    return gunzipSync(sent, { maxOutputLength: bytesMax });
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw damagedGzip();
  }
}

/** Never holds the result twice. */
export async function gunzipLarge(sent: Uint8Array): Promise<Uint8Array> {
  // The system gives the pages only as they are filled.
  const bytes = new Uint8Array(BODY_BYTES_MAX);
  let length = 0;
  try {
    for await (const piece of gunzip(new InputReader(sent))) {
      if (length + piece.length > BODY_BYTES_MAX) throw bodyTooLarge();
      bytes.set(piece, length);
      length += piece.length;
    }
  } catch (error) {
    throw hasCode(error, "invalid") ? damagedGzip() : error;
  }
  return bytes.subarray(0, length);
}
