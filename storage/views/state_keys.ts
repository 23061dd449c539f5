// The keys of a view's `state` tree. Each names its group, so that it lies in the bucket of the group's row.
//
//   g group                the group's totals, and the roots of its value trees
//   p partition group      the same for the rows that one partition of the source gave it
//   n group id             a node of one of those trees
//   h group                says that the group's row is held back, and may not be what its totals give
import type { ByteString } from "../byte_string.ts";
import { type KeyRange, pastPrefix } from "../codec/sort_keys.ts";

export const HELD_PREFIX: ByteString = "h";
const GROUPS = "g";
const PARTS = "p";
const NODES = "n";
/** A key's kind, and the two bytes of a length. */
const HEADER_BYTES = 3;

function withLength(kind: string, text: ByteString): ByteString {
  return kind + String.fromCharCode(text.length >> 8, text.length & 255) + text;
}

/** What the keys of the totals from that partition start with. Those from one with no fields are the groups' own. */
export function totalsPrefix(partition: ByteString | undefined): ByteString {
  return partition === undefined ? GROUPS : withLength(PARTS, partition);
}

export function nodeKey(group: ByteString, id: number): ByteString {
  return withLength(NODES, group) + id.toString(36);
}

/** The keys with that prefix, from those of the group `from` on. */
export function keysUnder(prefix: ByteString, from: ByteString): KeyRange {
  return { start: prefix + from, end: pastPrefix(prefix) };
}

/** The primary key of the row that a key is about. */
export function groupOfStateKey(key: ByteString): ByteString {
  if (key[0] !== PARTS && key[0] !== NODES) return key.slice(1);
  const end = HEADER_BYTES + (key.charCodeAt(1) << 8 | key.charCodeAt(2));
  return key[0] === PARTS ? key.slice(end) : key.slice(HEADER_BYTES, end);
}
