// The columns that a program's definition names. Its upserts keep the stored values of all others. It uses nothing of Deno.
import type { Alteration } from "./definition_types.ts";
import { murmur3 } from "./murmur3.ts";

export type DeclaredColumns = Pick<ReadonlySet<string>, "has">;

/** What a handle declares once it has made that change itself. Columns are renamed before any is added. */
export function declaredAfter(declared: ReadonlySet<string>, change: Alteration): Set<string> {
  const newNames = new Map(Object.entries(change.renameColumns ?? {}));
  const taken = new Set(newNames.values());
  const renamed = [...declared].flatMap((name) => newNames.get(name) ?? (taken.has(name) ? [] : name));
  return new Set([...renamed, ...Object.keys(change.addColumns ?? {})]);
}

const HASH_CHARS = 6;
export const NAME_HASHES = /^(?:[\w-]{6})+$/;

/** The Murmur3 of the name's UTF-8, as four big-endian bytes in unpadded base64url. */
function nameHash(name: string): string {
  const hash = murmur3(Array.from(new TextEncoder().encode(name), (byte) => String.fromCharCode(byte)).join(""));
  const bytes = String.fromCharCode(hash >>> 24, hash >>> 16 & 255, hash >>> 8 & 255, hash & 255);
  return btoa(bytes).slice(0, HASH_CHARS).replaceAll("+", "-").replaceAll("/", "_");
}

/** A short form, for names that a URL could not hold. */
export function toNameHashes(names: Iterable<string>): string {
  return Array.from(names, nameHash).join("");
}

export function fromNameHashes(text: string): DeclaredColumns {
  const hashes = new Set<string>();
  for (let at = 0; at < text.length; at += HASH_CHARS) hashes.add(text.slice(at, at + HASH_CHARS));
  return { has: (name) => hashes.has(nameHash(name)) };
}
