// Counts what KV is asked, in the units that Deno Deploy bills: 1 KiB written, and 4 KiB read. Deno's manual does not
// say how a call of several keys is rounded, so each key is rounded up alone, which is the dearer way. A list is rounded
// by the batch.

const READ_UNIT_BYTES = 4096;
const WRITE_UNIT_BYTES = 1024;
/** A versionstamp in a key is 20 hex digits. */
const VERSIONSTAMP_PART_BYTES = 22;

/** The size of an entry as it is billed. KV's tuple encoding puts a tag and a terminator around text and bytes. */
export function entryBytes(key: Deno.KvKey, valueBytes: number): number {
  let bytes = valueBytes;
  for (const part of key) {
    if (typeof part === "string" || part instanceof Uint8Array) bytes += part.length + 2;
    else bytes += typeof part === "symbol" ? VERSIONSTAMP_PART_BYTES : 9;
  }
  return bytes;
}

export class Usage {
  /** Calls of `getMany`, and batches of `list`. */
  reads = 0;
  readUnits = 0;
  commits = 0;
  writeUnits = 0;
  writtenBytes = 0;

  /** Counts one key that was asked for, whether or not it is there, or one batch of a list. */
  addRead(bytes: number): void {
    this.readUnits += Math.max(1, Math.ceil(bytes / READ_UNIT_BYTES));
  }

  /** Counts one key that is set or deleted. */
  addWrite(bytes: number): void {
    this.writtenBytes += bytes;
    this.writeUnits += Math.ceil(bytes / WRITE_UNIT_BYTES);
  }
}
