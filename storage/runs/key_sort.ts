// Sorts numbered keys four bytes at a time. Comparing the keys themselves takes several times as long, in cache misses.

const RADIX_KEYS_MIN = 32;
const RADIX_DEPTH_MAX = 64;
const TIES_STEP_KEYS = 8192;
const PACED_STEP_KEYS = 100_000;
/** Comparing a key with its neighbours takes as long as several passes over it. */
const TIE_COST = 8;

/** Of two keys that are the same, `isBefore` must take the lower number for the earlier. */
export interface NumberedKeys {
  /** Four bytes from `depth` on, padded with zeros, as an unsigned number. */
  word(key: number, depth: number): number;
  isBefore(key: number, other: number): boolean;
}

function insertionSort(order: Int32Array, from: number, to: number, keys: NumberedKeys): void {
  for (let next = from + 1; next < to; next++) {
    const key = order[next];
    let at = next;
    for (; at > from && keys.isBefore(key, order[at - 1]); at--) order[at] = order[at - 1];
    order[at] = key;
  }
}

const starts = new Int32Array(256);

/** Copies couples of a word and a key in the order of one byte of the word, keeping that of equal ones. */
function spread(from: Int32Array, to: Int32Array, shift: number): void {
  starts.fill(0);
  for (let at = 0; at < from.length; at += 2) starts[from[at] >>> shift & 255] += 2;
  for (let byte = 0, start = 0; byte < 256; byte++) {
    const size = starts[byte];
    starts[byte] = start;
    start += size;
  }
  for (let at = 0; at < from.length; at += 2) {
    const byte = from[at] >>> shift & 255;
    const place = starts[byte];
    starts[byte] = place + 2;
    to[place] = from[at];
    to[place + 1] = from[at + 1];
  }
}

function couplesOf(order: Int32Array, keys: NumberedKeys, depth: number): Int32Array {
  const couples = new Int32Array(order.length * 2);
  for (let at = 0; at < order.length; at++) {
    couples[at * 2] = keys.word(order[at], depth);
    couples[at * 2 + 1] = order[at];
  }
  return couples;
}

function haveOneWord(couples: Int32Array): boolean {
  for (let at = 2; at < couples.length; at += 2) if (couples[at] !== couples[0]) return false;
  return true;
}

/**
 * Copies keys from `couples` to `order` for one step, from `start` on, and sorts each short stretch of equal words.
 * Returns the long stretch that it stopped at, or an empty one where the step ended.
 */
function sortShortTies(order: Int32Array, couples: Int32Array, start: number, keys: NumberedKeys): [number, number] {
  for (const limit = Math.min(order.length, start + TIES_STEP_KEYS); start < limit;) {
    let end = start;
    for (; end < order.length && couples[end * 2] === couples[start * 2]; end++) order[end] = couples[end * 2 + 1];
    if (end - start >= RADIX_KEYS_MIN) return [start, end];
    insertionSort(order, start, end, keys);
    start = end;
  }
  return [start, start];
}

/** Sorts `order`, whose keys agree on their first `depth` bytes, in place. Each step yields how many keys it went over. */
export function* sortInSteps(order: Int32Array, keys: NumberedKeys, depth = 0): Generator<number> {
  // Keys that share a prefix often come in order, as they do when a time follows it.
  if (order.every((key, at) => at === 0 || keys.isBefore(order[at - 1], key))) return yield order.length;
  if (depth === RADIX_DEPTH_MAX) return yield order.sort((a, b) => keys.isBefore(a, b) ? -1 : 1).length;
  const couples = couplesOf(order, keys, depth);
  // The high bytes of a time are the same in every key.
  if (haveOneWord(couples)) return yield* sortInSteps(order, keys, depth + 4);
  const spare = new Int32Array(couples.length);
  for (let shift = 0; shift < 32; shift += 16) {
    yield order.length;
    spread(couples, spare, shift);
    spread(spare, couples, shift + 8);
  }
  for (let done = 0; done < order.length;) {
    const [start, end] = sortShortTies(order, couples, done, keys);
    yield TIE_COST * (start - done);
    if (end > start) yield* sortInSteps(order.subarray(start, end), keys, depth + 4);
    done = end;
  }
}

/** Sorts `order` in place, and yields after each step of a millisecond or so. */
export function* sortInPacedSteps(order: Int32Array, keys: NumberedKeys): Generator<void> {
  let keysInStep = 0;
  for (const count of sortInSteps(order, keys)) {
    keysInStep += count;
    if (keysInStep < PACED_STEP_KEYS) continue;
    keysInStep = 0;
    yield;
  }
}

export function sortKeys(order: Int32Array, keys: NumberedKeys): Int32Array {
  for (const _step of sortInSteps(order, keys)) continue;
  return order;
}
