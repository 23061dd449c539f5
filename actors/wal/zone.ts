// A zone is a stretch of a log table's entries, with the bounds of their rows. A filtered scan reads the zones, and
// passes over the entries of those that cannot match.
//
// The last zone is open: it rides in the head, which every append writes anyway. The append that fills it stores it
// under a key of its own, in the same commit. A zone speaks of positions, so it stays true when entries are repacked.
// Zones need not cover the log. Release 0.1 writes none, and drops the open one; entries in no zone are always read.
import { type ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import {
  type ColumnBounds,
  joinBounds,
  readColumnBounds,
  writeColumnBounds,
} from "../../storage/codec/column_bounds.ts";
import { frame, frameReader } from "../../storage/codec/frame.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { Shard, Span, TableKeys } from "../../storage/kv/keys.ts";
import { KIB } from "../../storage/limits.ts";

export interface Zone {
  readonly firstPosition: number;
  /** The position after its last. */
  readonly endPosition: number;
  readonly rows: number;
  /** Of its entries, as first written. */
  readonly bytes: number;
  readonly bounds: readonly ColumnBounds[];
}

/** A zone is full at this fraction of its log, so a narrow range reads a small part of a log of any size. */
const ZONE_SHARE_OF_LOG = 1 / 128;
/** A smaller zone would save little more than it costs to store and read. */
const ZONE_BYTES_MIN = 3 * KIB;
const ZONE_ROWS_MIN = 512;
/** With these, the zones of a large append add at most 16 keys and 24 KiB to its commit. */
export const ZONES_A_COMMIT_MAX = 128;
const ZONES_A_KEY_MAX = 8;

/** `zone`, if there is one, and then `next`. */
export function extendZone(zone: Zone | undefined, next: Zone): Zone {
  if (zone?.endPosition !== next.firstPosition) return next;
  // An entry with only idempotency marks has no columns.
  const hasRowsInBoth = zone.rows > 0 && next.rows > 0;
  return {
    firstPosition: zone.firstPosition,
    endPosition: next.endPosition,
    rows: zone.rows + next.rows,
    bytes: zone.bytes + next.bytes,
    bounds: hasRowsInBoth ? joinBounds(zone.bounds, next.bounds) : (zone.rows > 0 ? zone : next).bounds,
  };
}

/** `logBytes` is the size of the log up to the zone's end. */
export function isFull({ rows, bytes }: Zone, logBytes: number, zoneBytesMax: number): boolean {
  if (bytes >= zoneBytesMax) return true;
  return rows >= ZONE_ROWS_MIN && bytes >= Math.max(ZONE_BYTES_MIN, logBytes * ZONE_SHARE_OF_LOG);
}

export function writeZone(out: ByteWriter, { firstPosition, endPosition, rows, bytes, bounds }: Zone): void {
  writeColumnBounds(out.count(firstPosition).count(endPosition - firstPosition).count(rows).count(bytes), bounds);
}

export function readZone(reader: ByteReader): Zone {
  const firstPosition = reader.count();
  const endPosition = firstPosition + reader.count();
  return { firstPosition, endPosition, rows: reader.count(), bytes: reader.count(), bounds: readColumnBounds(reader) };
}

/** Stores full zones, a few to a key. */
export function zonePuts(keys: TableKeys, shard: Shard, zones: readonly Zone[]): Put[] {
  const puts: Put[] = [];
  for (let start = 0; start < zones.length; start += ZONES_A_KEY_MAX) {
    const group = zones.slice(start, start + ZONES_A_KEY_MAX);
    puts.push([keys.zones(shard, group.at(-1)!.endPosition - 1), encodeZones(group)]);
  }
  return puts;
}

export function encodeZones(zones: readonly Zone[]): Uint8Array {
  const out = new ByteWriter().count(zones.length);
  for (const zone of zones) writeZone(out, zone);
  return frame(out.view());
}

export function decodeZones(value: Uint8Array): Zone[] {
  const reader = frameReader(value);
  return reader.list(() => readZone(reader));
}

/** The keys of the zones whose last position is from `from` up to, but not including, `to`. */
export function zonesBetween(keys: TableKeys, shard: Shard, from: number, to: number): Span {
  return { start: keys.zones(shard, from), end: keys.zones(shard, to) };
}
