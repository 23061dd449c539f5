// Turns the `lake` option into a store.
import { fileURLToPath } from "node:url";
import { invalid } from "../errors.ts";
import { environment, type Host } from "../host.ts";
import { FolderStore } from "./folder_store.ts";
import type { ObjectStore } from "./object_store.ts";
import { S3Store } from "./s3_store.ts";

/** `location` is a folder or `s3://bucket/prefix`. It does no I/O. */
export function openStore(location: string, host: Host, variable = environment): ObjectStore {
  if (location.startsWith("s3://")) return new S3Store(location, variable, host);
  const isFileUrl = location.startsWith("file://");
  if (location === "" || (!isFileUrl && /^[a-z][a-z\d+.-]+:\/\//i.test(location))) {
    throw invalid(`Cannot open the lake ${JSON.stringify(location)}: give a folder or s3://bucket/prefix.`);
  }
  if (variable("DENO_DEPLOY")) {
    throw invalid(
      `Cannot keep the lake in the folder ${location}: on Deno Deploy each instance has a disk of its own. ` +
        "Use s3://bucket/prefix.",
    );
  }
  return new FolderStore(isFileUrl ? fileURLToPath(location) : location, host);
}
