// A lake in a local folder.
import { dirname, join, resolve, sep } from "node:path";
import { type Host, randomId } from "../host.ts";
import { type ByteRange, type ObjectStore, storeUnavailable } from "./object_store.ts";

export class FolderStore implements ObjectStore {
  readonly url: string;
  readonly #root: string;

  constructor(folder: string, private readonly host: Host) {
    this.#root = resolve(folder);
    // Iceberg's readers take a path as it is written, so nothing is percent-encoded.
    this.url = `file:///${this.#root.split(sep).filter((part) => part !== "").join("/")}`;
  }

  async get(path: string, range?: ByteRange): Promise<Uint8Array | null> {
    try {
      if (!range) return await Deno.readFile(join(this.#root, path));
      using file = await Deno.open(join(this.#root, path));
      await file.seek(range.start, Deno.SeekMode.Start);
      const bytes = new Uint8Array(range.end - range.start);
      let filled = 0;
      while (filled < bytes.length) {
        const count = await file.read(bytes.subarray(filled));
        if (count === null) break;
        filled += count;
      }
      return bytes.subarray(0, filled);
    } catch (error) {
      if (error instanceof Deno.errors.NotFound) return null;
      throw storeUnavailable("read", `${this.url}/${path}`, error);
    }
  }

  async put(path: string, bytes: Uint8Array): Promise<void> {
    const target = join(this.#root, path);
    const temporary = `${target}.${randomId(this.host)}.tmp`;
    try {
      await makeFolder(dirname(target));
      {
        using file = await Deno.open(temporary, { write: true, createNew: true });
        for (let written = 0; written < bytes.length;) written += await file.write(bytes.subarray(written));
        await file.sync();
      }
      await Deno.rename(temporary, target);
      await syncFolder(dirname(target));
    } catch (error) {
      // Gives the space back on a full disk. If this fails too, the file is swept as an orphan.
      await Deno.remove(temporary).catch(() => {});
      throw storeUnavailable("write", `${this.url}/${path}`, error);
    }
  }

  async delete(path: string): Promise<void> {
    try {
      await Deno.remove(join(this.#root, path));
    } catch (error) {
      if (!(error instanceof Deno.errors.NotFound)) throw storeUnavailable("delete", `${this.url}/${path}`, error);
    }
  }

  async *list(folder: string): AsyncIterable<string> {
    try {
      for await (const entry of Deno.readDir(join(this.#root, folder))) {
        if (entry.isFile) yield `${folder}/${entry.name}`;
      }
    } catch (error) {
      if (!(error instanceof Deno.errors.NotFound)) throw storeUnavailable("list", `${this.url}/${folder}`, error);
    }
  }
}

async function makeFolder(folder: string): Promise<void> {
  try {
    await Deno.stat(folder);
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound) || dirname(folder) === folder) throw error;
    await makeFolder(dirname(folder));
    await Deno.mkdir(folder, { recursive: true });
    await syncFolder(dirname(folder));
  }
}

/** Retention trims KV once a commit names a file, so the file's name must outlive a power cut too. */
async function syncFolder(folder: string): Promise<void> {
  if (Deno.build.os === "windows") return; // It cannot open a folder.
  using handle = await Deno.open(folder);
  await handle.sync();
}
