// Reads request bodies within a limit for each and a budget for all, so that no crowd of callers can fill memory.
import { gunzipSync } from "node:zlib";
import { concat } from "../storage/codec/concat.ts";
import { FreshetError, invalid, tooLarge } from "../storage/errors.ts";
import { isGzip } from "../storage/formats/input.ts";
import { BODY_BYTES_MAX, KIB, MIB } from "../storage/limits.ts";

/** A body this small costs no more than its connection's buffers, so it is read in one call and not counted. */
const SMALL_BYTES_MAX = 64 * KIB;
/** A sender that is silent for this long loses its share of the budget. */
export const SILENCE_MS_MAX = 30_000;

/** The share of the budget that one request holds. */
export interface Holder {
  heldBytes: number;
}

function bodyTooLarge(): FreshetError {
  return tooLarge(
    `Cannot take a body of more than ${BODY_BYTES_MAX / MIB} MiB. Split it, or send it to /import or /load.`,
  );
}

export function cutShort(): FreshetError {
  return invalid("Cannot read the body: it was cut short. Send it again.");
}

export function checkEncoding({ headers }: Request): void {
  const encoding = headers.get("content-encoding");
  if (encoding === null || /^(gzip|x-gzip|identity)$/i.test(encoding)) return;
  throw new FreshetError("unsupported_format", `Cannot read the Content-Encoding ${encoding}. Use gzip, or none.`);
}

function gunzip(bytes: Uint8Array): Uint8Array {
  try {
    return gunzipSync(bytes, { maxOutputLength: BODY_BYTES_MAX });
  } catch (error) {
    if (error instanceof RangeError) throw bodyTooLarge();
    throw invalid("Cannot read the body: its gzip data is damaged or cut short. Send it again.");
  }
}

export class Bodies {
  readonly #budgetBytes: number;
  #heldBytes = 0;

  constructor(budgetBytes: number) {
    this.#budgetBytes = budgetBytes;
  }

  get heldBytes(): number {
    return this.#heldBytes;
  }

  /** The whole body, gunzipped. It counts against the budget until `release`. */
  async read(request: Request, holder: Holder): Promise<Uint8Array> {
    checkEncoding(request);
    const declared = Number(request.headers.get("content-length") ?? NaN);
    if (declared > BODY_BYTES_MAX) throw bodyTooLarge();
    let bytes: Uint8Array;
    try {
      bytes = declared <= SMALL_BYTES_MAX ? await request.bytes() : await this.#gather(request, holder);
    } catch (error) {
      throw error instanceof FreshetError ? error : cutShort();
    }
    if (!isGzip(bytes)) return bytes;
    bytes = gunzip(bytes);
    if (bytes.length > SMALL_BYTES_MAX) this.#hold(holder, bytes.length);
    return bytes;
  }

  release(holder: Holder): void {
    this.#heldBytes -= holder.heldBytes;
    holder.heldBytes = 0;
  }

  /** Raises a share to `bytes`. A request that is alone may pass the budget. */
  #hold(holder: Holder, bytes: number): void {
    const others = this.#heldBytes - holder.heldBytes;
    if (others > 0 && others + bytes > this.#budgetBytes) {
      throw new FreshetError(
        "overloaded",
        "Cannot take this body now: others fill the server's memory. Try again soon.",
      );
    }
    holder.heldBytes = bytes;
    this.#heldBytes = others + bytes;
  }

  async #gather(request: Request, holder: Holder): Promise<Uint8Array> {
    const reader = request.body?.getReader();
    if (reader === undefined) return new Uint8Array();
    const parts: Uint8Array[] = [];
    let length = 0;
    let lengthAtCheck = 0;
    let silent = false;
    const watch = setInterval(() => {
      silent = length === lengthAtCheck;
      lengthAtCheck = length;
      if (silent) reader.cancel().catch(() => {});
    }, SILENCE_MS_MAX);
    try {
      for (let read = await reader.read(); !read.done; read = await reader.read()) {
        length += read.value.length;
        if (length > BODY_BYTES_MAX) throw bodyTooLarge();
        if (length > SMALL_BYTES_MAX) this.#hold(holder, length);
        parts.push(read.value);
      }
    } finally {
      clearInterval(watch);
      reader.cancel().catch(() => {});
    }
    if (silent) throw cutShort();
    return concat(parts);
  }
}
