// An object store in memory, which counts its traffic and lets a test step in before each call.
import type { ByteRange, ObjectStore } from "../../storage/lake/object_store.ts";

export type StoreCall = "get" | "put" | "delete" | "list";

export class MemoryStore implements ObjectStore {
  bytesRead = 0;
  bytesWritten = 0;
  /** May throw, or hold the call. */
  before: (call: StoreCall, path: string) => unknown = () => {};

  /** Stores that share `files` are several views of one lake. */
  constructor(readonly files = new Map<string, Uint8Array>(), readonly url = "memory://lake") {}

  async get(path: string, range?: ByteRange): Promise<Uint8Array | null> {
    await this.before("get", path);
    const bytes = this.files.get(path)?.slice(range?.start, range?.end) ?? null;
    this.bytesRead += bytes?.length ?? 0;
    return bytes;
  }

  async put(path: string, bytes: Uint8Array): Promise<void> {
    await this.before("put", path);
    this.files.set(path, new Uint8Array(bytes));
    this.bytesWritten += bytes.length;
  }

  async delete(path: string): Promise<void> {
    await this.before("delete", path);
    this.files.delete(path);
  }

  async *list(folder: string): AsyncIterable<string> {
    await this.before("list", folder);
    yield* [...this.files.keys()].filter((path) => path.slice(0, path.lastIndexOf("/")) === folder);
  }
}
