// Keys and stored rows are held as strings of one character a byte. V8 hashes, compares, sorts and slices those
// natively, and a slice costs a fraction of a Uint8Array view.
import { Buffer } from "node:buffer";

/** A string whose every character is a byte, so that `<` compares bytes. */
export type ByteString = string;

export function toByteString(bytes: Uint8Array): ByteString {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("latin1");
}

/** The result owns its buffer. */
export function toBytes(text: ByteString): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(text.length);
  copyInto(Buffer.from(bytes.buffer), 0, text);
  return bytes;
}

export function copyInto(target: Buffer, at: number, text: ByteString): void {
  // Deno writes latin1 with a script loop. The detour through base64 is native, and ten times faster on long text.
  if (text.length > 96) target.write(btoa(text), at, "base64");
  else for (let index = 0; index < text.length; index++) target[at + index] = text.charCodeAt(index);
}

const NOT_ASCII = /[\u0080-\uffff]/;

export function isAscii(text: string): boolean {
  return text.length < 64 ? !NOT_ASCII.test(text) : Buffer.byteLength(text) === text.length;
}

export function toUtf8(text: string): ByteString {
  return isAscii(text) ? text : Buffer.from(text, "utf8").toString("latin1");
}

export function fromUtf8(bytes: ByteString): string {
  return isAscii(bytes) ? bytes : Buffer.from(bytes, "latin1").toString("utf8");
}

/** A copy of its own. A slice keeps its whole parent alive, and compares more slowly. */
export function detached(bytes: ByteString): ByteString {
  return bytes.length < 2 ? bytes : [bytes[0], bytes.slice(1)].join("");
}

/** Four bytes from `from` on as a number. Those from `end` on count as zeros. */
export function wordOf(text: ByteString, from: number, end: number): number {
  let word = 0;
  for (let at = from; at < from + 4; at++) word = word << 8 | (at < end ? text.charCodeAt(at) : 0);
  return word;
}

/** So that nobody can choose keys that collide. Nothing that can be observed depends on it. */
const SEED = Math.random() * 2 ** 32 | 0;

/** For tables in memory. It differs from one process to the next. */
export function seededHash(key: ByteString): number {
  let hash = SEED;
  for (let index = 0; index < key.length; index++) {
    hash = Math.imul(hash ^ key.charCodeAt(index), 0x5bd1e995);
    hash ^= hash >>> 15;
  }
  return hash;
}
