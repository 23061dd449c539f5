// Partitions are records of their own, so that many of them do not grow the table's metadata.
import { type ByteString, toByteString } from "../../storage/byte_string.ts";
import { EVERY_KEY, KeyCodec, type KeyRange } from "../../storage/codec/sort_keys.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { inCommits, type Put } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { type TableKeys, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { LIST_ENTRIES_FIRST } from "../../storage/kv/store.ts";
import { fieldRange, type Filter } from "../../storage/schema/filter.ts";
import type { PartitionSpec } from "../../storage/schema/partition_spec.ts";
import { partitionValueWriter } from "../../storage/schema/transforms.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { bucketCount, bucketTotal, type Generation } from "./generation.ts";
import type { TableState } from "./table_state.ts";

export interface PartitionId {
  /** The spec id in four bytes, then the values as a sort key. */
  readonly key: ByteString;
  /** The values as a JSON array. Unlike the key, it can be read when the spec is gone. */
  readonly label: string;
}

export interface PartitionRecord {
  readonly label: string;
  /** Absent once the partition is dropped. */
  readonly live?: Generation;
  /** Whether it may have retired generations. */
  readonly retired?: true;
}

export interface StoredPartition extends PartitionId, PartitionRecord {}

const codecs = new WeakMap<PartitionSpec, KeyCodec>();

function codecOf(spec: PartitionSpec): KeyCodec {
  if (!codecs.has(spec)) codecs.set(spec, new KeyCodec(spec.fields.map(({ type }) => ({ type, nullable: true }))));
  return codecs.get(spec)!;
}

function specPrefix(specId: number): ByteString {
  return String.fromCharCode(specId >>> 24, (specId >>> 16) & 255, (specId >>> 8) & 255, specId & 255);
}

export function specIdOf(key: ByteString): number {
  return [0, 1, 2, 3].reduce((id, index) => id * 256 + key.charCodeAt(index), 0);
}

export function partitionCells(spec: PartitionSpec, key: ByteString): Cell[] {
  return codecOf(spec).decode(key.slice(4));
}

export function partitionId(spec: PartitionSpec, cells: readonly Cell[]): PartitionId {
  const key = specPrefix(spec.specId) + codecOf(spec).encode(cells);
  const values = spec.fields.map((field, at) => partitionValueWriter(field.transform, field.sourceType)(cells[at]));
  return { key, label: JSON.stringify(values) };
}

/** A partition as users see it. */
export function partitionName(
  metadata: TableMetadata,
  { key, label }: PartitionId,
): { specId: number; values: Record<string, unknown> } {
  const specId = specIdOf(key);
  const values: unknown[] = JSON.parse(label);
  return { specId, values: Object.fromEntries(metadata.fieldNames(specId).map((name, at) => [name, values[at]])) };
}

/** The ranges of partition keys that may hold rows passing `filter`, each spec by its own fields. */
export function partitionRanges(specs: readonly PartitionSpec[], filter?: Filter): KeyRange[] {
  return specs.toSorted((a, b) => a.specId - b.specId).flatMap((spec) => {
    const prefix = specPrefix(spec.specId);
    return codecOf(spec).ranges(spec.fields.map((field) => filter && fieldRange(filter, field))).map((range) => ({
      start: prefix + range.start,
      end: range.end === undefined ? specPrefix(spec.specId + 1) : prefix + range.end,
    }));
  });
}

/** KV refuses a key of over 2 KiB, in which a zero takes two bytes. No partition's key comes near this. */
const BOUND_BYTES_MAX = 1900;

/** A bound that KV takes, with the same partitions on each side of it. */
function shortened(bound: ByteString): ByteString {
  let end = 0;
  for (let bytes = 0; end < bound.length && bytes < BOUND_BYTES_MAX; end++) bytes += bound[end] === "\0" ? 2 : 1;
  return bound.slice(0, end);
}

/** The records within `ranges`, in key order or its reverse, those of dropped partitions included. */
export async function* listPartitions(
  { keys, blobs }: TableState,
  ranges: readonly KeyRange[] = [EVERY_KEY],
  reverse = false,
): AsyncGenerator<StoredPartition> {
  for (const { start, end } of reverse ? ranges.toReversed() : ranges) {
    const last = end === undefined ? under(keys.all("partition")).end : keys.partition(shortened(end));
    const span = { start: keys.partition(shortened(start)), end: last };
    for await (const entries of blobs.store.batches(span, LIST_ENTRIES_FIRST, reverse)) {
      for (const { key, value } of entries) {
        yield { ...decodeRecord<PartitionRecord>(value), key: toByteString(key.at(-1) as Uint8Array) };
      }
    }
  }
}

export async function readPartitions(
  { keys, blobs }: TableState,
  ids: readonly PartitionId[],
): Promise<(PartitionRecord | undefined)[]> {
  const entries = await blobs.store.getMany(ids.map(({ key }) => keys.partition(key)));
  return entries.map((entry) => recordOf<PartitionRecord>(entry));
}

export function partitionPut(keys: TableKeys, { key, label, live, retired }: StoredPartition): Put {
  return [keys.partition(key), encodeRecord({ label, live, retired } satisfies PartitionRecord)];
}

/**
 * Creates those of `ids` that do not exist, and returns all their records; or nothing, if `state` is stale.
 * Every creation checks and rewrites the table's bucket count, so one check covers any number of partitions.
 */
export async function createPartitions(
  state: TableState,
  ids: readonly PartitionId[],
): Promise<PartitionRecord[] | undefined> {
  const { keys, blobs: { store }, metadata: { data: { buckets } } } = state;
  for (let attempt = 0;;) {
    const [current, count] = await store.getMany([state.check.key, keys.single("buckets")]);
    if (current.versionstamp !== state.check.versionstamp) return undefined;
    const records = await readPartitions(state, ids);
    const missing = ids.flatMap((id, index) => records[index]?.live ? [] : [{ id, index }]);
    if (missing.length === 0) return records as PartitionRecord[];
    let total = recordOf<number>(count) ?? 0;
    bucketCount(keys, total + missing.length * bucketTotal(buckets));
    const puts = missing.map(({ id, index }): Put => {
      const live = { id: randomId(store.host), buckets, since: state.current.layout };
      records[index] = { ...records[index], label: id.label, live };
      return partitionPut(keys, { ...records[index], key: id.key });
    });
    let check = count;
    let landed = true;
    for (const sets of inCommits(puts, (size, [key, value]) => size.add(key, value.length))) {
      total += sets.length * bucketTotal(buckets);
      const outcome = await store.commit({ checks: [state.check, check], sets: [...sets, bucketCount(keys, total)] });
      if (outcome.kind !== "landed") {
        if (outcome.kind === "unknown") throw unavailable("create a partition", outcome.cause);
        landed = false;
        break;
      }
      check = { ...check, versionstamp: outcome.versionstamp };
    }
    if (landed) return records as PartitionRecord[];
    await backOff(store.host, attempt++);
  }
}
