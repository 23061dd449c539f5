// The only code that calls Deno.Kv. It batches reads, bounds the calls in flight, waits out locks and counts what KV
// bills. Reads and commits go by separate channels, so that a KV which takes no commits still serves reads.
import { concat } from "../codec/concat.ts";
import { assert } from "../errors.ts";
import { backOff, type Host } from "../host.ts";
import { Breaker, type CallLimits } from "./breaker.ts";
import {
  type Check,
  type Commit,
  type CommitOutcome,
  inCommits,
  LOCAL_CHECKS_MAX,
  REMOTE_CHECKS_MAX,
} from "./commit.ts";
import { isLocked, unavailable } from "./failures.ts";
import { CommitFolder } from "./folder.ts";
import { type Channel, Gate } from "./gate.ts";
import { type Key, type Span, under } from "./keys.ts";
import { entryBytes, Usage } from "./usage.ts";

export interface KvEntry extends Check {
  readonly value: Uint8Array | null;
}

export interface Found extends KvEntry {
  readonly value: Uint8Array;
  readonly versionstamp: string;
}

export interface StoreOptions {
  /** A file or memory: commits are folded, and calls need no deadline. */
  readonly local: boolean;
  readonly timeoutMs: number;
}

/** The most keys that are one snapshot. */
export const GET_MANY_KEYS_MAX = 10;
/** A list asks for more entries each time while a batch stays under this. */
const LIST_BYTES_TARGET = 1 << 20;
const LIST_ENTRIES_MAX = 512;
export const LIST_ENTRIES_FIRST = 32;
const LOCK_WAIT_MS_MAX = 16;
/** The reads for 1,000 cold keys are still one round trip. */
const READ_LIMITS: CallLimits = { inFlight: 128, inFlightUnheard: 16 };
/** A write to 32 buckets is one round trip even after a pause. */
const COMMIT_LIMITS: CallLimits = { inFlight: 64, inFlightUnheard: 32 };
/** Enough to fill the next folded commit while one is being written. */
const FOLDING_MAX = 128;
const UNGATED: Channel = { call: (_key, send) => send() };

function anyKeyOf({ sets, deletes, checks }: Commit): Key | undefined {
  return sets?.[0]?.[0] ?? deletes?.[0] ?? checks?.[0]?.key;
}

/** The remote limit is held to on a local KV too, so that no test passes there that would fail on a server. */
function checkCount(commits: readonly Commit[], checksMax = REMOTE_CHECKS_MAX): void {
  const checks = commits.length === 1
    ? commits[0].checks?.length
    : new Set(commits.flatMap(({ checks = [] }) => checks)).size;
  assert((checks ?? 0) <= checksMax, "a commit has more checks than a remote KV takes");
}

function bytesOf({ key, value }: KvEntry): number {
  return entryBytes(key, value?.length ?? 0);
}

export class Store {
  readonly usage = new Usage();
  readonly local: boolean;
  readonly #timeoutMs: number;
  readonly #reads: Channel;
  readonly #commits: Channel;
  readonly #folder = new CommitFolder((commits) => this.#send(commits, UNGATED));
  /** The folder sends one commit at a time, first come, first served. This keeps its queue short. */
  readonly #folding = new Gate(() => FOLDING_MAX);

  constructor(private readonly kv: Deno.Kv, readonly host: Host, { local, timeoutMs }: StoreOptions) {
    this.local = local;
    this.#timeoutMs = timeoutMs;
    const channel = (limits: CallLimits): Channel =>
      local ? new Gate(() => limits.inFlight) : new Breaker(host, timeoutMs, limits);
    this.#reads = channel(READ_LIMITS);
    this.#commits = channel(COMMIT_LIMITS);
  }

  async get(key: Key): Promise<KvEntry> {
    return (await this.getMany([key]))[0];
  }

  /** One wave of parallel calls. Only up to ten keys are one snapshot. */
  getMany(keys: readonly Key[]): Promise<KvEntry[]> {
    if (keys.length === 0) return Promise.resolve([]);
    if (keys.length <= GET_MANY_KEYS_MAX) {
      return this.#read("keys", keys[0], () => this.kv.getMany(keys as Deno.KvKey[]));
    }
    const calls: Promise<KvEntry[]>[] = [];
    for (let at = 0; at < keys.length; at += GET_MANY_KEYS_MAX) {
      calls.push(this.getMany(keys.slice(at, at + GET_MANY_KEYS_MAX)));
    }
    return Promise.all(calls).then((parts) => parts.flat());
  }

  /** The first, or last, `limit` entries of a span, at most 1,000, as one snapshot. */
  range(span: Span, limit: number, reverse = false): Promise<Found[]> {
    return this.#read("list", span.start, async () => {
      const entries: Deno.KvEntry<unknown>[] = [];
      for await (const entry of this.kv.list(span, { limit, batchSize: limit, reverse })) {
        if (entries.push(entry) === limit) break;
      }
      return entries;
    }) as Promise<Found[]>;
  }

  /** All of a span, a batch at a time. Each batch is a snapshot. With `reverse`, the keys fall throughout. */
  async *batches(span: Span, limit = LIST_ENTRIES_FIRST, reverse = false): AsyncGenerator<Found[]> {
    for (let { start, end } = span;;) {
      const entries = await this.range({ start, end }, limit, reverse);
      if (entries.length > 0) yield entries;
      if (entries.length < limit) return;
      const { key } = entries[limit - 1];
      if (reverse) end = key;
      else start = under(key).start;
      const bytes = entries.reduce((sum, entry) => sum + entry.value.length, 1);
      limit = Math.max(16, Math.min(LIST_ENTRIES_MAX, limit * 4, Math.floor(limit * LIST_BYTES_TARGET / bytes)));
    }
  }

  async *list(prefix: Key): AsyncGenerator<Found> {
    for await (const entries of this.batches(under(prefix))) yield* entries;
  }

  /** Applies all of them or none. */
  commit(...commits: readonly Commit[]): Promise<CommitOutcome> {
    checkCount(commits);
    return this.#send(commits);
  }

  /** How many checks this KV takes in a commit. */
  get checksMax(): number {
    return this.local ? LOCAL_CHECKS_MAX : REMOTE_CHECKS_MAX;
  }

  /** Like `commit`, for a caller that goes by `checksMax`. */
  commitWide(commits: readonly Commit[]): Promise<CommitOutcome> {
    checkCount(commits, this.checksMax);
    return this.#send(commits);
  }

  /** Like `commit`, but on a local KV it may share one commit with others. See CommitFolder for the terms. */
  commitFolded(commit: Commit): Promise<CommitOutcome> {
    checkCount([commit]);
    if (!this.local) return this.#send([commit]);
    return this.#folding.call(anyKeyOf(commit), () => this.#folder.commit(commit));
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

  async #read(kind: "keys" | "list", key: Key, call: () => Promise<unknown>): Promise<KvEntry[]> {
    let entries: KvEntry[];
    try {
      entries = await this.#attempt(this.#reads, key, call) as KvEntry[];
    } catch (cause) {
      throw unavailable("read", cause);
    }
    this.usage.reads++;
    if (kind === "list") this.usage.addRead(entries.reduce((sum, entry) => sum + bytesOf(entry), 0));
    else for (const entry of entries) this.usage.addRead(bytesOf(entry));
    return entries;
  }

  async #send(commits: readonly Commit[], channel: Channel = this.#commits): Promise<CommitOutcome> {
    try {
      const result = await this.#attempt(channel, anyKeyOf(commits[0]), () => this.#build(commits).commit());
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
    for (const commit of commits) {
      for (const check of commit.checks ?? []) {
        if (!checked.has(check)) atomic.check({ key: check.key, versionstamp: check.versionstamp });
        checked.add(check);
      }
      for (const key of commit.deletes ?? []) {
        atomic.delete(key);
        this.usage.addWrite(entryBytes(key, 0));
      }
      for (const [key, value] of commit.sets ?? []) {
        atomic.set(key, value);
        this.usage.addWrite(entryBytes(key, value.length));
      }
      if (!commit.stamped) continue;
      const { prefix, value } = commit.stamped;
      const name = prefix.join();
      if (!stamped.has(name)) stamped.set(name, { prefix, frames: [] });
      stamped.get(name)!.frames.push(value);
    }
    for (const { prefix, frames } of stamped.values()) {
      const key = [...prefix, this.kv.commitVersionstamp()];
      const value = concat(frames);
      atomic.set(key, value);
      this.usage.addWrite(entryBytes(key, value.length));
    }
    this.usage.commits++;
    return atomic;
  }

  /** Only a call that met a locked file is tried again, because it did nothing. */
  async #attempt<T>(channel: Channel, key: Key | undefined, call: () => Promise<T>): Promise<T> {
    for (let attempt = 0;; attempt++) {
      try {
        return await channel.call(key, call);
      } catch (error) {
        if (!isLocked(error) || attempt * LOCK_WAIT_MS_MAX / 2 > this.#timeoutMs) throw error;
        await backOff(this.host, attempt, LOCK_WAIT_MS_MAX);
      }
    }
  }
}
