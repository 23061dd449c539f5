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

/** The bytes of each of its blobs, by id, whether or not anything still names them. Its current metadata is left out. */
export async function blobSizesOf(kv, name) {
  const sizes = new Map();
  for (const { key, value } of await storedOfKind(kv, name, "chunk")) {
    const id = key.at(-2);
    sizes.set(id, (sizes.get(id) ?? 0) + value.length);
  }
  sizes.delete((await storedRecord(kv, name)).record.metadata.id);
  return sizes;
}
