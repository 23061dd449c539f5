// Tells a sealed cursor or page token from a plain one. It uses nothing of Deno.

/** No token that `encodeToken` makes starts with it, and neither does a time or a name for a place. */
export const SEALED = "R";

export function isSealed(text: unknown): text is string {
  return typeof text === "string" && text.startsWith(SEALED);
}
