// Makes the rows and request bodies that scenarios share.
import { Buffer } from "node:buffer";
import type { Target } from "./target.ts";

export type Body = Uint8Array<ArrayBuffer>;

export const NDJSON = "application/x-ndjson";

export function times<T>(count: number, make: (n: number) => T): T[] {
  return Array.from({ length: count }, (_, n) => make(n));
}

/** As many rows as fit in `bytes`, each followed by `separator`. */
export function filled(bytes: number, row: (id: number) => string, separator = "\n"): Body {
  const body = Buffer.allocUnsafeSlow(bytes);
  let length = 0;
  for (let id = 0;; id++) {
    const text = row(id) + separator;
    if (length + text.length > bytes) return body.subarray(0, length);
    length += body.write(text, length);
  }
}

/** Keys come in no order, which is the harder case. */
export function scattered(id: number): number {
  return Math.imul(id, 0x9e3779b1) >>> 1;
}

export function largeRow(bytes: number, letter = "x"): (id: number) => string {
  const text = letter.repeat(bytes);
  return (id) => `{"id":${id},"text":"${text}"}`;
}

export function importing(bytes: number, row: (id: number) => string): (target: Target) => Promise<unknown> {
  return (target) => target.post("import", filled(bytes, row), NDJSON).then(() => target.post("maintain", ""));
}
