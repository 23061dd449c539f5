// Data of any size, as chunks. Chunks that one commit cannot hold are written ahead under a staging record, which
// publishing checks and the sweeper removes first, so that a crash leaks nothing and a sweep breaks nothing.
import { concat } from "../codec/concat.ts";
import { frame, FRAME_HEADER_BYTES, unframe } from "../codec/frame.ts";
import { FreshetError } from "../errors.ts";
import { randomId } from "../host.ts";
import { type Check, type Commit, CommitSize, inCommits, type Put } from "./commit.ts";
import { describeFailure } from "./failures.ts";
import type { Key, TableKeys } from "./keys.ts";
import { encodeRecord, recordOf } from "./records.ts";
import { GET_MANY_KEYS_MAX, type KvEntry, type Store } from "./store.ts";
import type { WriteNotes } from "./write_notes.ts";

/** SQLite reads a whole value to compare its key, so values of KV's full 64 KiB would slow every seek past them. */
export const CHUNK_BYTES_MAX: number = 16_384 - FRAME_HEADER_BYTES;
/** What may be left for the publishing commit, which has its own keys to write. */
const UNSPILLED_BYTES_MAX = 600_000;
const UNSPILLED_CHUNKS_MAX = 500;
const TOUCH_EVERY_MS = 60_000;
/** The most that KV lists in one call. */
const LISTED_CHUNKS_MAX = 1000;

/** Chunks `first` up to, but not including, `first + count` of a blob. */
export interface Extent {
  readonly first: number;
  readonly count: number;
}

export interface BlobRef {
  readonly id: string;
  readonly chunks: number;
}

export interface StageRecord {
  readonly time: number;
  /** When its writer began. Release 0.1 leaves it out. */
  readonly since?: number;
  /** The record stays for a while after publishing, so that a first write that lands late cannot bring it back. */
  readonly published?: true;
  /** It is a copy of stored data, which an erasure need not wait for: its writer can start again. */
  readonly isCopy?: true;
}

/** The sweeper has taken a stage from under its writer. */
export class StageSwept extends FreshetError {
  constructor(message: string) {
    super("unavailable", message);
  }
}

/** Data that should be there is not. That is `corrupt`, unless newer metadata shows that it was swept. */
export class Missing extends FreshetError {
  constructor(what: string, readonly blob?: string) {
    super("corrupt", `Stored data is damaged: ${what} is missing. Restore it from a backup.`);
  }
}

type Wanted = readonly [blob: string, extent: Extent];

function areNeighbours(wanted: readonly Wanted[]): boolean {
  return wanted.slice(1).every(([blob, { first }], nth) => {
    const [blobBefore, before] = wanted[nth];
    return blob === blobBefore && first === before.first + before.count;
  });
}

/** The blobs of one table. */
export class Blobs {
  /** There are no `notes` while no table has the key space. */
  constructor(readonly store: Store, readonly keys: TableKeys, readonly notes?: WriteNotes) {}

  /** Reads all the extents in one wave. A scan's are likely to be neighbours. */
  async readExtents(wanted: readonly Wanted[], isScan = false): Promise<Uint8Array[]> {
    const entries = await this.#readChunks(wanted, isScan);
    let end = 0;
    return wanted.map(([blob, { count }]) => {
      end += count;
      const chunks = entries.slice(end - count, end);
      if (chunks.some(({ value }) => value === null)) throw new Missing(`a chunk of ${blob}`, blob);
      return concat(chunks.map(({ value }) => unframe(value!)));
    });
  }

  async read({ id, chunks }: BlobRef): Promise<Uint8Array> {
    return (await this.readExtents([[id, { first: 0, count: chunks }]]))[0];
  }

  keysOf({ id, chunks }: BlobRef): Key[] {
    return this.#chunkKeys(id, { first: 0, count: chunks });
  }

  /** A scan's chunks, if they are many and neighbours, are read as one range. That takes KV half the time. */
  async #readChunks(wanted: readonly Wanted[], isScan: boolean): Promise<KvEntry[]> {
    const keys = wanted.flatMap(([blob, extent]) => this.#chunkKeys(blob, extent));
    if (!isScan || keys.length <= GET_MANY_KEYS_MAX || keys.length > LISTED_CHUNKS_MAX || !areNeighbours(wanted)) {
      return await this.store.getMany(keys);
    }
    const [[blob, { first }]] = wanted;
    const found = await this.store.range(
      { start: keys[0], end: this.keys.chunk(blob, first + keys.length) },
      keys.length,
    );
    if (found.length < keys.length) throw new Missing(`a chunk of ${blob}`, blob);
    return found;
  }

  #chunkKeys(blob: string, { first, count }: Extent): Key[] {
    const keys: Key[] = [];
    for (let index = first; index < first + count; index++) keys.push(this.keys.chunk(blob, index));
    return keys;
  }
}

/** `bytes` as a blob's chunks from `first` on: at least one. */
export function blobPuts(keys: TableKeys, blob: string, first: number, bytes: Uint8Array): Put[] {
  const puts: Put[] = [];
  for (let at = 0; at === 0 || at < bytes.length; at += CHUNK_BYTES_MAX) {
    puts.push([keys.chunk(blob, first + puts.length), frame(bytes.subarray(at, at + CHUNK_BYTES_MAX))]);
  }
  return puts;
}

/** Blobs on their way to being published by one commit. It serves one task at a time, and none after a failure. */
export class Stage {
  readonly id: string;
  readonly #since: number;
  #blobCount = 0;
  #pending: Put[] = [];
  #size = new CommitSize();
  #writing: Promise<void> | undefined;
  #record: (Check & { time: number }) | undefined;

  /** It is `full` once that much has been added since the last spill. */
  constructor(
    readonly blobs: Blobs,
    private readonly unspilledBytesMax = UNSPILLED_BYTES_MAX,
    private readonly isCopy?: true,
  ) {
    this.id = randomId(blobs.store.host);
    this.#since = blobs.store.host.now();
  }

  newBlobId(): string {
    return this.id + (this.#blobCount++).toString(36);
  }

  /** Adds `bytes` to a blob from chunk `first` on. */
  add(blob: string, first: number, bytes: Uint8Array): Extent {
    const puts = blobPuts(this.blobs.keys, blob, first, bytes);
    for (const put of puts) {
      this.#pending.push(put);
      this.#size.add(put[0], put[1].length);
    }
    return { first, count: puts.length };
  }

  addBlob(bytes: Uint8Array): BlobRef {
    const id = this.newBlobId();
    return { id, chunks: this.add(id, 0, bytes).count };
  }

  /** Whether to `spill` before adding more. */
  get full(): boolean {
    return this.#size.bytes > this.unspilledBytesMax || this.#size.mutations > UNSPILLED_CHUNKS_MAX;
  }

  /** Whether it has a staging record. */
  get spilled(): boolean {
    return this.#record !== undefined;
  }

  /** Writes what was added, so that it can be read. With `behind`, it waits only for the spill before this one. */
  async spill({ behind = false } = {}): Promise<void> {
    const pending = this.#pending;
    this.#pending = [];
    this.#size = new CommitSize();
    await this.#writing;
    this.#writing = this.#writeAll(pending);
    // A failure is met by the next spill, or by publishing.
    if (behind) this.#writing.catch(() => {});
    else await this.#writing;
  }

  async #writeAll(chunks: readonly Put[]): Promise<void> {
    for (const sets of inCommits(chunks, (size, [key, value]) => size.add(key, value.length))) await this.#write(sets);
  }

  async #write(chunks: readonly Put[]): Promise<void> {
    const { store, keys, notes } = this.blobs;
    const key = keys.named("stage", this.id);
    for (;;) {
      const time = store.host.now();
      const touch = !this.#record || time - this.#record.time > TOUCH_EVERY_MS;
      const sets = [...chunks];
      if (touch) {
        sets.push([key, encodeRecord({ time, since: this.#since, isCopy: this.isCopy } satisfies StageRecord)]);
      }
      // If the stage is abandoned, the sweeper has to come for it.
      const note = notes?.needed();
      if (note) sets.push(note.put);
      const outcome = await store.commit({ checks: [this.#record ?? { key, versionstamp: null }], sets });
      if (outcome.kind === "landed") {
        notes?.landed(note);
        if (touch) this.#record = { key, versionstamp: outcome.versionstamp, time };
        return;
      }
      const entry = outcome.kind === "refused" ? await store.get(key) : undefined;
      if (!entry) {
        const why = describeFailure(outcome.kind === "unknown" ? outcome.cause : undefined);
        throw new FreshetError("unavailable", `Cannot stage data: ${why} Nothing was published; try again.`);
      }
      if (!entry.value) {
        const why = "it sat unfinished for so long that it was swept.";
        throw new StageSwept(`Cannot stage data: ${why} Nothing was published; try again.`);
      }
      this.#record = { key, versionstamp: entry.versionstamp, time: recordOf<StageRecord>(entry)!.time };
    }
  }

  /** What the publishing commit must include. */
  async publishing(): Promise<Commit> {
    await (this.full ? this.spill() : this.#writing);
    if (!this.#record) return { sets: this.#pending };
    return { checks: [this.#record], sets: [...this.#pending, published(this.blobs, this.id)] };
  }
}

/** Tells the sweeper to leave a stage's blobs alone. */
export function published({ store, keys }: Blobs, stage: string): Put {
  return [keys.named("stage", stage), encodeRecord({ time: store.host.now(), published: true } satisfies StageRecord)];
}
