// The disk cache's file. It has no name from the moment it is open, so no other process can reach it, and the system
// takes its space back however this one ends.
import { closeSync, openSync, readSync, writeSync } from "node:fs";
import type { CacheFile } from "./disk_cache.ts";

/** A script may have only the rights that its KV needs, and must not be prompted for more. */
function mayUse(path: string | undefined): boolean {
  return (["read", "write"] as const).every((name) => Deno.permissions.querySync({ name, path }).state === "granted");
}

function openNameless(dir: string | undefined): number {
  if (!mayUse(dir)) throw new Deno.errors.NotCapable(`There is no right to read and write ${dir ?? "every folder"}.`);
  if (dir !== undefined) Deno.mkdirSync(dir, { recursive: true });
  const path = Deno.makeTempFileSync({ dir, prefix: "freshet-cache-" });
  try {
    return openSync(path, "r+");
  } finally {
    Deno.removeSync(path);
  }
}

/** With no `dir`, it is in the system's folder for temporary files. */
export function openCacheFile(dir: string | undefined): CacheFile {
  // Unlike Deno's own, these read and write at a position in one system call.
  const file = openNameless(dir);
  return {
    read(into: Uint8Array, at: number): void {
      if (readSync(file, into, 0, into.length, at) !== into.length) throw new Deno.errors.UnexpectedEof();
    },
    write(bytes: Uint8Array, at: number): void {
      if (writeSync(file, bytes, 0, bytes.length, at) !== bytes.length) throw new Deno.errors.WriteZero();
    },
    close: () => closeSync(file),
  };
}
