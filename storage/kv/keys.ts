// Where everything lives in KV. All keys share one prefix, so an application can keep its own data beside them.
import { type ByteString, toBytes } from "../byte_string.ts";

export type Key = readonly (string | number | Uint8Array)[];

/** Keys from `start` up to, but not including, `end`. */
export interface Span {
  readonly start: Key;
  readonly end: Key;
}

/** One bucket of one generation of a partition. */
export interface Shard {
  readonly generation: string;
  readonly bucket: number;
}

export function shardName({ generation, bucket }: Shard): string {
  return `${generation}.${bucket}`;
}

/** Every key that extends `prefix`. KV sorts bytes first, then strings, then numbers. */
export function under(prefix: Key): Span {
  return { start: [...prefix, new Uint8Array()], end: [...prefix, Infinity] };
}

const ROOT = "freshet";

export const keys = {
  /** Rewritten by every creation of a table and every end of a restore, so that one check covers them all. */
  catalog: (): Key => [ROOT, "catalog"],
  tables: (): Key => [ROOT, "table"],
  /** A table's `current` record. */
  table: (name: string): Key => [ROOT, "table", name],
  /** Key spaces that no table owns: those of dropped tables, and of restores under way. */
  orphans: (): Key => [ROOT, "orphan"],
  orphan: (space: string): Key => [ROOT, "orphan", space],
  /** Which tables have work for upkeep. The roll call and the write notes sort before every alarm. */
  schedule: (): Key => [ROOT, "due"],
  rollCall: (): Key => [ROOT, "due", "called"],
  writeNote: (table: string): Key => [ROOT, "due", "written", table],
  alarm: (time: number, table: string): Key => [ROOT, "due", time, table],
  /** The records of atomic commits that hold buckets. */
  holds: (): Key => [ROOT, "hold"],
  hold: (id: string): Key => [ROOT, "hold", id],
  /** What the keys that seal row tokens' cursors are derived from. */
  secret: (): Key => [ROOT, "secret"],
  tokens: (): Key => [ROOT, "token"],
  token: (id: string): Key => [ROOT, "token", id],
};

/** A place in a table's feed: four hex digits of era, then a versionstamp. The empty string is before them all. */
export type Stamp = string;

export function stampOf(feedKey: Key): Stamp {
  return (feedKey[3] as number).toString(16).padStart(4, "0") + feedKey[4];
}

/** The keys of one table. `space` is never reused. */
export class TableKeys {
  readonly root: Key;

  constructor(readonly space: string) {
    this.root = [ROOT, space];
  }

  /** The prefix of one kind of key. */
  all(kind: keyof typeof KINDS): Key {
    return [ROOT, this.space, KINDS[kind]];
  }

  /** The prefix of one kind of key within a shard. */
  inShard(kind: "entry" | "manifest" | "ticket", { generation, bucket }: Shard): Key {
    return [ROOT, this.space, KINDS[kind], generation, bucket];
  }

  head({ generation, bucket }: Shard): Key {
    return [ROOT, this.space, KINDS.head, generation, bucket];
  }

  /** An entry is keyed by the last position that it covers. */
  entry({ generation, bucket }: Shard, position: number): Key {
    return [ROOT, this.space, KINDS.entry, generation, bucket, position];
  }

  /** One or more of a log's zones, keyed by the last position that they cover. */
  zones({ generation, bucket }: Shard, position: number): Key {
    return [ROOT, this.space, KINDS.zone, generation, bucket, position];
  }

  manifest({ generation, bucket }: Shard, version: number): Key {
    return [ROOT, this.space, KINDS.manifest, generation, bucket, version];
  }

  hint({ generation, bucket }: Shard): Key {
    return [ROOT, this.space, KINDS.hint, generation, bucket];
  }

  /** Rewritten whenever a writer takes a ticket. It sorts before the shard's tickets. */
  queueVersion(shard: Shard): Key {
    return [...this.inShard("ticket", shard), ""];
  }

  chunk(blob: string, index: number): Key {
    return [ROOT, this.space, KINDS.chunk, blob, index];
  }

  /** The chunks of every blob of a stage. */
  staged(stage: string): Span {
    return { start: [...this.all("chunk"), stage], end: [...this.all("chunk"), stage + "~"] };
  }

  feed(stamp: Stamp): Key {
    return [...this.all("feed"), parseInt(stamp.slice(0, 4) || "0", 16), stamp.slice(4)];
  }

  /** The feed keys after `stamp`. */
  feedAfter(stamp: Stamp): Span {
    return { start: this.feed(stamp && stamp + "0"), end: under(this.all("feed")).end };
  }

  partition(key: ByteString): Key {
    return [...this.all("partition"), toBytes(key)];
  }

  /** The prefix of a partition's former generations. */
  retired(key: ByteString): Key {
    return [...this.all("retired"), toBytes(key)];
  }

  trash(time: number, id: string): Key {
    return [...this.all("trash"), time, id];
  }

  /** A record that is found by a name. */
  named(kind: "receipt" | "job" | "finishedJob" | "consumer" | "group" | "pin" | "stage" | "gone", name: string): Key {
    return [...this.all(kind), name];
  }

  erasure(id: number): Key {
    return [...this.all("erasure"), id];
  }

  /** A record that a table has one of. */
  single(name: "bounds" | "buckets" | "sequence" | "lake" | "times"): Key {
    return [...this.all("single"), name];
  }
}

const KINDS = {
  chunk: "b",
  consumer: "c",
  finishedJob: "d",
  entry: "e",
  feed: "f",
  /** Marks a dropped log generation whose entries are deleted. */
  gone: "g",
  head: "h",
  hint: "i",
  job: "j",
  receipt: "k",
  manifest: "m",
  pin: "n",
  single: "o",
  partition: "p",
  ticket: "q",
  retired: "r",
  stage: "s",
  group: "u",
  erasure: "v",
  /** When buckets' rows, or a log's partitions, expire: see actors/upkeep/expiry_queue.ts. */
  expiry: "w",
  trash: "x",
  zone: "z",
} as const;
