// The only code that calls Deno.Kv. It batches reads, sets deadlines, waits out locks and counts what KV bills.
import { concat } from "../codec/concat.ts";
import { FreshetError } from "../errors.ts";
import { backOff, type Host } from "../host.ts";
import { type Check, type Commit, type CommitOutcome, inCommits, keyBytes } from "./commit.ts";
import { CommitFolder } from "./folder.ts";
import { type Key, type Span, under } from "./keys.ts";

export interface Entry extends Check {
  readonly value: Uint8Array | null;
}

export interface Found extends Entry {
  readonly value: Uint8Array;
  readonly versionstamp: string;
}

export interface StoreOptions {
  /** A file or memory: commits are folded, and calls need no deadline. */
  readonly local: boolean;
  readonly timeoutMs: number;
}

const GET_MANY_KEYS_MAX = 10;
const READ_UNIT_BYTES = 4096;
const WRITE_UNIT_BYTES = 1024;
/** A list asks for more entries each time while a batch stays under this. */
const LIST_BYTES_TARGET = 1 << 20;
const LIST_ENTRIES_MAX = 512;
const LOCK_WAIT_MS_MAX = 16;

export function unavailable(action: string, cause?: unknown): FreshetError {
  const why = cause instanceof Error ? ` (${cause.message})` : "";
  const mend = "The outcome is unknown: try again, with the same idempotency key if it was a write.";
  return new FreshetError("unavailable", `Cannot ${action}: KV did not answer${why}. ${mend}`, {}, { cause });
}

export class Store {
  readonly usage = { reads: 0, readUnits: 0, commits: 0, writeUnits: 0, bytesWritten: 0 };
  readonly local: boolean;
  readonly #timeoutMs: number;
  readonly #folder = new CommitFolder((commits) => this.#send(commits));

  constructor(private readonly kv: Deno.Kv, readonly host: Host, options: StoreOptions) {
    this.local = options.local;
    this.#timeoutMs = options.timeoutMs;
  }

  async get(key: Key): Promise<Entry> {
    return (await this.getMany([key]))[0];
  }

  /** One wave of parallel calls. Only up to ten keys are one snapshot. */
  getMany(keys: readonly Key[]): Promise<Entry[]> {
    if (keys.length === 0) return Promise.resolve([]);
    if (keys.length <= GET_MANY_KEYS_MAX) return this.#read(() => this.kv.getMany(keys as Deno.KvKey[]));
    const calls: Promise<Entry[]>[] = [];
    for (let at = 0; at < keys.length; at += GET_MANY_KEYS_MAX) {
      calls.push(this.getMany(keys.slice(at, at + GET_MANY_KEYS_MAX)));
    }
    return Promise.all(calls).then((parts) => parts.flat());
  }

  /** The first, or last, `limit` entries of a span, at most 1,000, as one snapshot. */
  range(span: Span, limit: number, reverse = false): Promise<Found[]> {
    return this.#read(async () => {
      const entries: Deno.KvEntry<unknown>[] = [];
      for await (const entry of this.kv.list(span, { limit, batchSize: limit, reverse })) {
        if (entries.push(entry) === limit) break;
      }
      return entries;
    }) as Promise<Found[]>;
  }

  /** All of a span, a batch at a time. Each batch is a snapshot. */
  async *batches(span: Span, limit = 32): AsyncGenerator<Found[]> {
    for (let { start } = span;;) {
      const entries = await this.range({ start, end: span.end }, limit);
      if (entries.length > 0) yield entries;
      if (entries.length < limit) return;
      start = under(entries[limit - 1].key).start;
      const bytes = entries.reduce((sum, entry) => sum + entry.value.length, 1);
      limit = Math.max(16, Math.min(LIST_ENTRIES_MAX, limit * 4, Math.floor(limit * LIST_BYTES_TARGET / bytes)));
    }
  }

  async *list(prefix: Key): AsyncGenerator<Found> {
    for await (const entries of this.batches(under(prefix))) yield* entries;
  }

  commit(commit: Commit): Promise<CommitOutcome> {
    return this.#send([commit]);
  }

  /** Like `commit`, but on a local KV it may share one commit with others. See CommitFolder for the terms. */
  commitFolded(commit: Commit): Promise<CommitOutcome> {
    return this.local ? this.#folder.commit(commit) : this.#send([commit]);
  }

  /** Whether the commit was seen to land. False may still mean that it did; an unknown outcome is `unavailable`. */
  async tryCommit(action: string, commit: Commit): Promise<boolean> {
    const outcome = await this.commit(commit);
    if (outcome.kind === "unknown") throw unavailable(action, outcome.cause);
    return outcome.kind === "landed";
  }

  /** Deletes in key order, for as long as `checks` hold. Returns whether they did. */
  async deleteKeys(keys: readonly Key[], checks: readonly Check[] = []): Promise<boolean> {
    for (const deletes of inCommits(keys, (size, key) => size.add(key))) {
      if (!await this.tryCommit("delete unused data", { checks, deletes })) return false;
    }
    return true;
  }

  async #read(call: () => Promise<readonly Deno.KvEntryMaybe<unknown>[]>): Promise<Entry[]> {
    let entries: Entry[];
    try {
      entries = await this.#attempt(call) as unknown as Entry[];
    } catch (cause) {
      throw unavailable("read", cause);
    }
    let bytes = 1;
    for (const { value } of entries) bytes += value?.length ?? 0;
    this.usage.reads++;
    this.usage.readUnits += Math.ceil(bytes / READ_UNIT_BYTES);
    return entries;
  }

  async #send(commits: readonly Commit[]): Promise<CommitOutcome> {
    try {
      const result = await this.#attempt(() => this.#build(commits).commit());
      return result.ok ? { kind: "landed", versionstamp: result.versionstamp } : { kind: "refused" };
    } catch (cause) {
      return { kind: "unknown", cause };
    }
  }

  #build(commits: readonly Commit[]): Deno.AtomicOperation {
    const atomic = this.kv.atomic();
    const checked = new Set<Check>();
    // A second stamped set under one prefix would overwrite the first, so their frames are joined.
    const stamped = new Map<string, { prefix: Key; frames: Uint8Array[] }>();
    let bytes = 0;
    for (const commit of commits) {
      for (const check of commit.checks ?? []) {
        if (!checked.has(check)) atomic.check({ key: check.key, versionstamp: check.versionstamp });
        checked.add(check);
      }
      for (const key of commit.deletes ?? []) {
        atomic.delete(key);
        bytes += keyBytes(key);
      }
      for (const [key, value] of commit.sets ?? []) {
        atomic.set(key, value);
        bytes += keyBytes(key) + value.length;
      }
      if (!commit.stamped) continue;
      const { prefix, value } = commit.stamped;
      const name = prefix.join();
      if (!stamped.has(name)) stamped.set(name, { prefix, frames: [] });
      stamped.get(name)!.frames.push(value);
      bytes += keyBytes(prefix) + value.length;
    }
    for (const { prefix, frames } of stamped.values()) {
      atomic.set([...prefix, this.kv.commitVersionstamp()], concat(frames));
    }
    this.usage.commits++;
    this.usage.bytesWritten += bytes;
    this.usage.writeUnits += Math.ceil(bytes / WRITE_UNIT_BYTES);
    return atomic;
  }

  /** A file that another process has locked refuses at once, having done nothing, so that alone is tried again. */
  async #attempt<T>(call: () => Promise<T>): Promise<T> {
    for (let attempt = 0;; attempt++) {
      try {
        return await (this.local ? call() : this.#withDeadline(call()));
      } catch (error) {
        const locked = error instanceof Error && error.message.includes("database is locked");
        if (!locked || attempt * LOCK_WAIT_MS_MAX / 2 > this.#timeoutMs) throw error;
        await backOff(this.host, attempt, LOCK_WAIT_MS_MAX);
      }
    }
  }

  /** The remote client retries a dead server for ever. */
  #withDeadline<T>(call: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const cancel = this.host.timer(this.#timeoutMs, () => reject(new Error(`no reply in ${this.#timeoutMs} ms`)));
      call.then(resolve, reject).finally(cancel);
    });
  }
}
