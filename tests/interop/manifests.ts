// What KV shows of one table's manifests and runs.
import { decodeManifest } from "../../actors/wal/manifest.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { storedRecord } from "../compat/gate.ts";
import { everything } from "./held.ts";

async function storedOfKind(kv, name, kind) {
  const { space } = (await storedRecord(kv, name)).record;
  return everything(kv, new TableKeys(space).all(kind));
}

/** For each bucket that has any, the manifests that have not been swept, oldest first. */
export async function manifestsOf(kv, name) {
  const byBucket = Map.groupBy(await storedOfKind(kv, name, "manifest"), ({ key }) => key.slice(0, -1).join());
  return [...byBucket.values()].map((entries) => entries.map(({ value }) => decodeManifest(value)));
}

/** The bytes of its runs and other blobs, whether or not anything still names them. */
export async function blobBytesOf(kv, name) {
  return (await storedOfKind(kv, name, "chunk")).reduce((sum, { value }) => sum + value.length, 0);
}
