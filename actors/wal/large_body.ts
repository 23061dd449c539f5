// SQLite reads the whole of each value that it passes on its way to a key. A keyed table's entries lie just before its
// heads, which every lookup reads, so on a local file a large body is set aside, in a blob of one chunk. The blob's id
// sorts before every run's, where few seeks go, and rises with time, so that writing it touches few pages.
import { frame } from "../../storage/codec/frame.ts";
import { randomId } from "../../storage/host.ts";
import type { BlobRef } from "../../storage/kv/blobs.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { BucketAddress } from "./address.ts";
import { TINY_BYTES } from "./entry.ts";

const ASIDE_PREFIX = "!";

export function isSetAside({ id }: BlobRef): boolean {
  return id.startsWith(ASIDE_PREFIX);
}

/** For a body that would fit in its entry: itself, or the blob that has been added to `sets` in its place. */
export function inlineOrAside({ keyed, blobs }: BucketAddress, body: Uint8Array, sets: Put[]): Uint8Array | BlobRef {
  const { local, host } = blobs.store;
  if (!keyed || !local || body.length < TINY_BYTES) return body;
  const id = ASIDE_PREFIX + Math.floor(host.now()).toString(36) + randomId(host);
  sets.push([blobs.keys.chunk(id, 0), frame(body)]);
  return { id, chunks: 1 };
}
