// The order of cells. It uses nothing of Deno.
import type { Cell, ColumnType } from "./types.ts";

export function isFloat(type: ColumnType): boolean {
  return type.kind === "float32" || type.kind === "float64";
}

function compareNatively(a: Cell, b: Cell): number {
  return a! < b! ? -1 : a! > b! ? 1 : 0;
}

function compareFloats(a: Cell, b: Cell): number {
  return a! < b! ? -1 : a! > b! ? 1 : Number(Number.isNaN(a)) - Number(Number.isNaN(b));
}

/** UTF-16 order differs from UTF-8's only in that surrogates belong above every other code unit. */
function compareAsUtf8(a: string, b: string): number {
  if (a === b) return 0;
  const length = Math.min(a.length, b.length);
  for (let at = 0; at < length; at++) {
    const x = a.charCodeAt(at), y = b.charCodeAt(at);
    if (x === y) continue;
    const surrogate = (x & 0xf800) === 0xd800;
    if (surrogate !== ((y & 0xf800) === 0xd800)) return surrogate ? 1 : -1;
    return x < y ? -1 : 1;
  }
  return a.length < b.length ? -1 : 1;
}

/** Orders cells that are not null. Strings go by their UTF-8 bytes; NaN equals itself and is above every number. */
export function compareCells(type: ColumnType): (a: Cell, b: Cell) => number {
  if (type.kind === "string" || type.kind === "json") return compareAsUtf8 as (a: Cell, b: Cell) => number;
  return isFloat(type) ? compareFloats : compareNatively;
}
