// The keys of a view's `state` tree. Each names its group, so that it lies in the bucket of the group's row.
//
//   g group                the group's totals, and the roots of its value trees
//   p partition group      the same for the rows that one partition of the source gave it
//   n group id             a node of one of those trees
//   h group                says that the group's row is held back, and may not be what its totals give
//   e partition group      says that an erasure has taken an end of that partition's values, which is yet to be mended
import type { ByteString } from "../byte_string.ts";
import { type KeyRange, pastPrefix } from "../codec/sort_keys.ts";

export const HELD_PREFIX: ByteString = "h";
export const GROUPS_PREFIX: ByteString = "g";
export const PARTS_PREFIX: ByteString = "p";
export const LOST_ENDS_PREFIX: ByteString = "e";
const NODES = "n";
/** A key's kind, and the two bytes of a length. */
const HEADER_BYTES = 3;

function withLength(kind: string, text: ByteString): ByteString {
  return kind + String.fromCharCode(text.length >> 8, text.length & 255) + text;
}

/** What the keys of the totals from that partition start with. Those from one with no fields are the groups' own. */
export function totalsPrefix(partition: ByteString | undefined): ByteString {
  return partition === undefined ? GROUPS_PREFIX : withLength(PARTS_PREFIX, partition);
}

export function lostEndsPrefix(partition: ByteString | undefined): ByteString {
  return withLength(LOST_ENDS_PREFIX, partition ?? "");
}

export function nodeKey(group: ByteString, id: number): ByteString {
  return withLength(NODES, group) + id.toString(36);
}

/** The keys with that prefix, from those of the group `from` on. */
export function keysUnder(prefix: ByteString, from: ByteString): KeyRange {
  return { start: prefix + from, end: pastPrefix(prefix) };
}

/** Where the text ends that a key has before or as its group, if it has one. */
function endOfText(key: ByteString): number | undefined {
  const hasText = key[0] === PARTS_PREFIX || key[0] === LOST_ENDS_PREFIX || key[0] === NODES;
  return hasText ? HEADER_BYTES + (key.charCodeAt(1) << 8 | key.charCodeAt(2)) : undefined;
}

/** The partition that a key names, if it is one with fields. */
export function partitionOfStateKey(key: ByteString): ByteString | undefined {
  return key[0] === NODES ? undefined : key.slice(HEADER_BYTES, endOfText(key) ?? 0) || undefined;
}

/** The primary key of the row that a key is about. */
export function groupOfStateKey(key: ByteString): ByteString {
  const end = endOfText(key) ?? 1;
  return key[0] === NODES ? key.slice(HEADER_BYTES, end) : key.slice(end);
}
