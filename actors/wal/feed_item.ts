// What a commit tells the table's feed. A feed key's value is one or more frames, each an item.
import { toByteString } from "../../storage/byte_string.ts";
import { ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { frame, unframeAll } from "../../storage/codec/frame.ts";
import { corrupt } from "../../storage/errors.ts";
import { type Shard, type Stamp, stampOf } from "../../storage/kv/keys.ts";
import type { Found } from "../../storage/kv/store.ts";
import type { PartitionId } from "../metadata/partitions.ts";

/** With this many letters of a random id, two commits differ. */
export const TAG_LENGTH = 6;

interface Item {
  readonly partition: PartitionId;
  readonly time: number;
  /**
   * Random, and part of its changes' ids. A table that is put back to an earlier state gives the same offsets and stamps
   * to other changes. It is empty in items that were written without one.
   */
  readonly tag: string;
}

/** One entry was added to a shard. */
export interface EntryItem extends Item, Shard {
  readonly kind: "entry";
  readonly position: number;
  /** The offset of its first change, and how many it has. */
  readonly offset: number;
  readonly count: number;
  /** Its size before compression. */
  readonly plainBytes: number;
  /** The head's `bytes` after it. */
  readonly bytes: number;
  /** Whether its commit wrote to other tables too, so that a backup must have it in all of them or in none. */
  readonly spansTables?: boolean;
}

/** A partition was overwritten or dropped. */
export interface ResetItem extends Item {
  readonly kind: "reset";
  /** Set if it had expired. */
  readonly expiry?: "expired" | "archived";
  /** The generation that ended. Only a log that has had a ttl names it, since its lake may keep earlier ones. */
  readonly generation?: string;
}

export type FeedItem = EntryItem | ResetItem;

export interface FeedCommit {
  readonly stamp: Stamp;
  readonly items: readonly FeedItem[];
}

export function changeCount(item: FeedItem): number {
  return item.kind === "reset" ? 1 : item.count;
}

/** Its items may come from several writers on one instance, and so differ a little in time. */
export function commitTime({ items }: FeedCommit): number {
  return items.reduce((latest, { time }) => Math.max(latest, time), -Infinity);
}

const scratch = new ByteWriter();

// Flags in an item's first byte.
const RESET = 1;
const SAME_PARTITION = 2;
/** Release 0.1 does not look at this one. */
const SPANS_TABLES = 4;
const EXPIRY_FLAGS = { expired: 8, archived: 16 } as const;
const NAMES_GENERATION = 32;

/** An item that `follows` one of its partition does not name it again, so that a large commit's items fit one value. */
export function encodeFeedItem(item: FeedItem, follows = false): Uint8Array {
  const out = scratch;
  out.length = 0;
  const flags = item.kind === "reset"
    ? RESET | (item.expiry ? EXPIRY_FLAGS[item.expiry] : 0) | (item.generation ? NAMES_GENERATION : 0)
    : item.spansTables
    ? SPANS_TABLES
    : 0;
  out.byte(flags | (follows ? SAME_PARTITION : 0));
  if (!follows) out.sized(item.partition.key).text(item.partition.label);
  out.float64(item.time);
  if (item.kind === "entry") {
    out.sized(item.generation).int32(item.bucket).count(item.position).count(item.offset).count(item.count);
    out.count(item.plainBytes).count(item.bytes);
  } else if (item.generation) out.sized(item.generation);
  return frame(out.chars(item.tag).view());
}

function decodeFeedItem(payload: Uint8Array, previous: FeedItem | undefined): FeedItem {
  const reader = new ByteReader(toByteString(payload));
  const flags = reader.byte();
  const partition = flags & SAME_PARTITION ? previous?.partition : { key: reader.sized(), label: reader.text() };
  if (!partition) throw corrupt("a feed item has no partition");
  const time = reader.float64();
  const readTag = (): string => reader.done ? "" : reader.chars(TAG_LENGTH);
  if (flags & RESET) {
    const expiry = flags & EXPIRY_FLAGS.archived ? "archived" : flags & EXPIRY_FLAGS.expired ? "expired" : undefined;
    const named = flags & NAMES_GENERATION ? { generation: reader.sized() } : undefined;
    return { kind: "reset", partition, time, tag: readTag(), ...(expiry && { expiry }), ...named };
  }
  return {
    kind: "entry",
    partition,
    time,
    generation: reader.sized(),
    bucket: reader.int32(),
    position: reader.count(),
    offset: reader.count(),
    count: reader.count(),
    plainBytes: reader.count(),
    bytes: reader.count(),
    tag: readTag(),
    spansTables: (flags & SPANS_TABLES) !== 0,
  };
}

export function decodeFeedCommit({ key, value }: Found): FeedCommit {
  const items: FeedItem[] = [];
  for (const payload of unframeAll(value)) items.push(decodeFeedItem(payload, items.at(-1)));
  return { stamp: stampOf(key), items };
}
