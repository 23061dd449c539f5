// Reads request bodies within a limit for each and a budget for all, so that no crowd of callers can fill memory.
import { concat } from "../storage/codec/concat.ts";
import { FreshetError, invalid, tooLarge } from "../storage/errors.ts";
import { gunzipBody } from "../storage/formats/gzip.ts";
import { BODY_BYTES_MAX, KIB, MIB } from "../storage/limits.ts";
import { BodyAdmission } from "./admission.ts";
import { countJson } from "./json_counts.ts";

/** A body this small costs no more than its connection's buffers, so it is read in one call and not counted. */
export const SMALL_BYTES_MAX: number = 64 * KIB;
/** A sender that is silent for this long loses its share of the budget. */
export const SILENCE_MS_MAX = 30_000;
/** A body that is not rows is parsed whole, and two bytes of JSON can make an object of sixty. */
export const CONTAINERS_MAX = 2_000_000;

/** The share of the budget that one request holds. */
export interface Holder {
  heldBytes: number;
}

export function bodyTooLarge(): FreshetError {
  const mend = "Split it, or send it to /import or /load.";
  return tooLarge(`Cannot take a body of more than ${BODY_BYTES_MAX / MIB} MiB. ${mend}`);
}

/** The most that a body may be, as sent and gunzipped, and the error for one that is more. */
export interface BodyLimit {
  readonly bytesMax: number;
  refusal(): FreshetError;
}

const ANY_BODY: BodyLimit = { bytesMax: BODY_BYTES_MAX, refusal: bodyTooLarge };

export function cutShort(): FreshetError {
  return invalid("Cannot read the body: it was cut short. Send it again.");
}

export function checkEncoding({ headers }: Request): void {
  const encoding = headers.get("content-encoding");
  if (encoding === null || /^(gzip|x-gzip|identity)$/i.test(encoding)) return;
  throw new FreshetError("unsupported_format", `Cannot read the Content-Encoding ${encoding}. Use gzip, or none.`);
}

/** Refuses JSON with more objects and arrays than any request needs, before they are made. */
export function checkJsonExpansion(bytes: Uint8Array): void {
  if (bytes.length <= CONTAINERS_MAX) return;
  if (countJson(bytes, CONTAINERS_MAX).containers <= CONTAINERS_MAX) return;
  throw tooLarge(`Cannot use the body: it has more than ${CONTAINERS_MAX} objects and arrays. Send fewer at a time.`);
}

export class Bodies {
  readonly admission: BodyAdmission = new BodyAdmission();
  #heldBytes = 0;

  constructor(private readonly budgetBytes: number) {}

  get heldBytes(): number {
    return this.#heldBytes;
  }

  /** The whole body, gunzipped. It counts against the budget until `release`. */
  async read(request: Request, holder: Holder, limit = ANY_BODY): Promise<Uint8Array> {
    const sent = await this.readAsSent(request, holder, limit);
    const bytes = gunzipBody(sent, limit.bytesMax);
    if (bytes === undefined) throw limit.refusal();
    if (bytes.length > SMALL_BYTES_MAX) this.#hold(holder, bytes.length);
    return bytes;
  }

  /** The whole body, gzipped or not, in a buffer of its own. It counts against the budget until `release`. */
  async readAsSent(request: Request, holder: Holder, limit = ANY_BODY): Promise<Uint8Array> {
    checkEncoding(request);
    const declared = Number(request.headers.get("content-length") ?? NaN);
    if (declared > limit.bytesMax) throw limit.refusal();
    try {
      return await (declared <= SMALL_BYTES_MAX ? request.bytes() : this.#gather(request, holder, declared, limit));
    } catch (error) {
      throw error instanceof FreshetError ? error : cutShort();
    }
  }

  release(holder: Holder): void {
    this.#heldBytes -= holder.heldBytes;
    holder.heldBytes = 0;
  }

  /** Raises a share to `bytes`. A request that is alone may pass the budget. */
  #hold(holder: Holder, bytes: number): void {
    const others = this.#heldBytes - holder.heldBytes;
    if (others > 0 && others + bytes > this.budgetBytes) {
      const message = "Cannot take this body now: others fill the server's memory. Try again soon.";
      throw new FreshetError("overloaded", message);
    }
    holder.heldBytes = bytes;
    this.#heldBytes = others + bytes;
  }

  async #gather(request: Request, holder: Holder, declared: number, limit: BodyLimit): Promise<Uint8Array> {
    const reader = request.body?.getReader();
    if (reader === undefined) return new Uint8Array();
    // With one buffer of the declared length, the body is never held twice. Its pages are given as they are filled.
    const buffer = new Uint8Array(declared || 0);
    const parts: Uint8Array[] = [];
    let filled = 0;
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
        if (length > limit.bytesMax) throw limit.refusal();
        if (length > SMALL_BYTES_MAX) this.#hold(holder, length);
        if (length > buffer.length) parts.push(read.value);
        else {
          buffer.set(read.value, filled);
          filled = length;
        }
      }
    } finally {
      clearInterval(watch);
      reader.cancel().catch(() => {});
    }
    if (silent) throw cutShort();
    return parts.length === 0 ? buffer.subarray(0, filled) : concat([buffer.subarray(0, filled), ...parts]);
  }
}
