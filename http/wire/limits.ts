// Limits of the HTTP API that the client knows too, so that it can refuse a call before it sends it.
import { type FreshetError, tooLarge } from "../../storage/errors.ts";
import { ATOMIC_BYTES_MAX, MIB } from "../../storage/limits.ts";

/** JSON spends up to six characters on a byte, and repeats the columns' names in every row. */
export const ATOMIC_BODY_BYTES_MAX: number = 8 * ATOMIC_BYTES_MAX;

export function commitTooLarge(): FreshetError {
  const limits = `${ATOMIC_BYTES_MAX / MIB} MiB of rows, or ${ATOMIC_BODY_BYTES_MAX / MIB} MiB of JSON,`;
  return tooLarge(`Cannot commit more than ${limits} at once. Split the commit, or use plain writes.`);
}

/** In one shared poll. */
export const SHARED_FEEDS_MAX = 100;
