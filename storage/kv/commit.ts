// A commit as data, so that commits can be sized, folded together and stored for later.
import { toBytes, toByteString } from "../byte_string.ts";
import { ByteReader, ByteWriter } from "../codec/bytes.ts";
import type { Key } from "./keys.ts";

export interface Check {
  readonly key: Key;
  readonly versionstamp: string | null;
}

export type Put = readonly [key: Key, value: Uint8Array];

export interface Commit {
  /** At most 10, which is all that a remote KV takes, unless the commit is sent by `commitWide`. */
  readonly checks?: readonly Check[];
  readonly sets?: readonly Put[];
  readonly deletes?: readonly Key[];
  /** Sets the key that is `prefix` and then the commit's versionstamp. The value is one or more frames. */
  readonly stamped?: { readonly prefix: Key; readonly value: Uint8Array };
}

export type CommitOutcome =
  | { readonly kind: "landed"; readonly versionstamp: string }
  /** A check failed. On a remote KV that may be because this very commit landed and was resent. */
  | { readonly kind: "refused" }
  /** It may have landed, and may yet. */
  | { readonly kind: "unknown"; readonly cause: unknown };

export const REMOTE_CHECKS_MAX = 10;
export const LOCAL_CHECKS_MAX = 100;
/** Deno KV's largest value. */
export const VALUE_BYTES_MAX = 65_536;
/** Deno KV takes 819,200 bytes, 1,000 mutations and 81,920 bytes of keys. These leave room for a few small keys. */
export const COMMIT_BYTES_MAX = 690_000;
const COMMIT_MUTATIONS_MAX = 800;
const COMMIT_KEY_BYTES_MAX = 64_000;

/** At least what KV counts for a key of ASCII strings, numbers and bytes. */
export function keyBytes(key: Key): number {
  let bytes = 0;
  for (const part of key) {
    bytes += typeof part === "number" ? 9 : typeof part === "string" ? part.length + 2 : part.length * 2 + 2;
  }
  return bytes;
}

/** Adds up mutations, to say when a commit is full. */
export class CommitSize {
  bytes = 0;
  mutations = 0;
  keyBytes = 0;

  add(key: Key, valueBytes = 0): this {
    const size = keyBytes(key);
    this.bytes += 2 * size + valueBytes;
    this.keyBytes += size;
    this.mutations++;
    return this;
  }

  addCommit({ sets = [], deletes = [], stamped }: Commit): this {
    for (const [key, value] of sets) this.add(key, value.length);
    for (const key of deletes) this.add(key);
    return stamped ? this.add(stamped.prefix, stamped.value.length + 44) : this;
  }

  /** Whether to stop. The last mutation added may pass the bound: KV still takes the commit. */
  get full(): boolean {
    return this.bytes > COMMIT_BYTES_MAX || this.mutations > COMMIT_MUTATIONS_MAX ||
      this.keyBytes > COMMIT_KEY_BYTES_MAX;
  }
}

/** Splits `items` into the fewest lists, in order, that each fit one commit. */
export function inCommits<T>(items: readonly T[], measure: (size: CommitSize, item: T) => void): T[][] {
  const lists: T[][] = [];
  let size: CommitSize | undefined;
  for (const item of items) {
    if (!size || size.full) {
      size = new CommitSize();
      lists.push([]);
    }
    measure(size, item);
    lists.at(-1)!.push(item);
  }
  return lists;
}

/** One commit that does all of these. At most one may have `stamped`. */
export function together(...commits: readonly Commit[]): Commit {
  return {
    checks: commits.flatMap((commit) => commit.checks ?? []),
    sets: commits.flatMap((commit) => commit.sets ?? []),
    deletes: commits.flatMap((commit) => commit.deletes ?? []),
    stamped: commits.find((commit) => commit.stamped)?.stamped,
  };
}

function writeKey(out: ByteWriter, key: Key): void {
  out.count(key.length);
  for (const part of key) {
    if (typeof part === "string") out.byte(0).text(part);
    else if (typeof part === "number") out.byte(1).float64(part);
    else out.byte(2).count(part.length).raw(part);
  }
}

function readKey(reader: ByteReader): Key {
  return reader.list(() => {
    const kind = reader.byte();
    return kind === 0 ? reader.text() : kind === 1 ? reader.float64() : toBytes(reader.sized());
  });
}

/** A commit's mutations. Its checks are left out. */
export function encodeCommit({ sets = [], deletes = [], stamped }: Commit): Uint8Array {
  const out = new ByteWriter();
  for (const puts of [sets, stamped ? [[stamped.prefix, stamped.value] as const] : []]) {
    out.count(puts.length);
    for (const [key, value] of puts) {
      writeKey(out, key);
      out.count(value.length).raw(value);
    }
  }
  out.count(deletes.length);
  for (const key of deletes) writeKey(out, key);
  return out.view();
}

export function decodeCommit(bytes: Uint8Array): Commit {
  const reader = new ByteReader(toByteString(bytes));
  const readPut = (): Put => [readKey(reader), toBytes(reader.sized())];
  const sets = reader.list(readPut);
  const [stamped] = reader.list(readPut).map(([prefix, value]) => ({ prefix, value }));
  return { sets, stamped, deletes: reader.list(() => readKey(reader)) };
}
