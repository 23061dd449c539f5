// Counts what JSON text would be parsed into, so that a body can be refused or made to wait before that is made.

/** Of the text outside strings. */
export interface JsonCounts {
  /** Objects and arrays. */
  readonly containers: number;
  readonly commas: number;
  /** The commas of the arrays that lie at the depth asked for. The outermost value has depth 1. */
  readonly commasAtDepth: number;
}

const [QUOTE, BACKSLASH, COMMA, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = new TextEncoder()
  .encode('"\\,[]{}');

/** It stops once there are more than `containersMax`. Text that is not JSON gives counts that mean nothing. */
export function countJson(bytes: Uint8Array, containersMax: number, arrayDepth = 0): JsonCounts {
  let [containers, commas, commasAtDepth, depth] = [0, 0, 0, 0];
  let inString = false;
  let isArrayAtDepth = false;
  for (let at = 0; at < bytes.length && containers <= containersMax; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) inString = !inString;
    else if (byte === BACKSLASH) at++;
    else if (inString) continue;
    else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) {
      containers++;
      depth++;
      if (depth === arrayDepth) isArrayAtDepth = byte === OPEN_ARRAY;
    } else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) depth--;
    else if (byte === COMMA) {
      commas++;
      if (depth === arrayDepth && isArrayAtDepth) commasAtDepth++;
    }
  }
  return { containers, commas, commasAtDepth };
}
