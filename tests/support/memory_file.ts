// A disk cache's file in memory, which a test can damage, cut short or fill.
import type { CacheFile } from "../../storage/runs/disk_cache.ts";

export class MemoryFile implements CacheFile {
  bytes = new Uint8Array();
  closed = false;

  constructor(public bytesMax = Infinity) {}

  read(into: Uint8Array, at: number): void {
    if (at + into.length > this.bytes.length) throw new Error("the file ends too soon");
    into.set(this.bytes.subarray(at, at + into.length));
  }

  write(bytes: Uint8Array, at: number): void {
    const end = at + bytes.length;
    if (end > this.bytesMax) throw new Error("no space left on device");
    if (end > this.bytes.length) {
      const grown = new Uint8Array(end);
      grown.set(this.bytes);
      this.bytes = grown;
    }
    this.bytes.set(bytes, at);
  }

  close(): void {
    this.closed = true;
  }
}
