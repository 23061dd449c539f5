// Small, seldom written values are JSON in a frame.
import { frame, unframe } from "../codec/frame.ts";
import { corrupt } from "../errors.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export function jsonBytes(value: unknown): Uint8Array {
  return encoder.encode(JSON.stringify(value));
}

export function parseJsonBytes<T>(bytes: Uint8Array): T {
  try {
    return JSON.parse(decoder.decode(bytes));
  } catch {
    throw corrupt("a record is not JSON");
  }
}

export function encodeRecord(value: unknown): Uint8Array {
  return frame(jsonBytes(value));
}

export function decodeRecord<T>(bytes: Uint8Array): T {
  return parseJsonBytes(unframe(bytes));
}

/** The record under a key, or undefined if the key is absent. */
export function recordOf<T>(entry: { value: Uint8Array | null }): T | undefined {
  return entry.value === null ? undefined : decodeRecord<T>(entry.value);
}
