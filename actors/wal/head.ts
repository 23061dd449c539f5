// A shard's head: where its log ends. Every append checks and rewrites it.
import { toBytes, toByteString } from "../../storage/byte_string.ts";
import { ByteWriter } from "../../storage/codec/bytes.ts";
import { concat } from "../../storage/codec/concat.ts";
import { frame, FRAME_HEADER_BYTES, frameReader, unframeAll } from "../../storage/codec/frame.ts";
import { corrupt } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { FormatVersion } from "../metadata/features.ts";
import { readZone, writeZone, type Zone } from "./zone.ts";

export interface Head {
  /** Entries so far. One with no changes takes a position but no offset. */
  readonly position: number;
  /** Changes so far. */
  readonly offset: number;
  /** Live rows of a primary-key table, unless its changelog is `wal`, which writes without looking. */
  readonly rows: number;
  /** Bytes of all entries so far, as first written. */
  readonly bytes: number;
  /** The last commit time. It falls only after a clock that was far ahead. */
  readonly time: number;
  /** The position after the last entry with idempotency marks, or 0. */
  readonly marked: number;
  /** The position after the last tiny entry, or 0. */
  readonly tiny: number;
  /** About what `bytes` were before compression. Release 0.1 stores neither this nor `zone`, and reads past them. */
  readonly plainBytes?: number;
  /** A log table's open zone, which ends at `position`. */
  readonly zone?: Zone;
  /** The id of an atomic commit's hold on it. `encodeHead` leaves that out. */
  readonly heldBy?: string;
}

export const EMPTY_HEAD: Head = { position: 0, offset: 0, rows: 0, bytes: 0, time: 0, marked: 0, tiny: 0 };

const USUAL_COMPRESSION = 4;

const scratch = new ByteWriter(64);

export function encodeHead(head: Head): Uint8Array {
  const { position, offset, rows, bytes, time, marked, tiny, zone } = head;
  scratch.length = 0;
  scratch.count(position).count(offset).integer(rows).count(bytes).float64(time).count(marked).count(tiny);
  scratch.count(plainBytesOf(head));
  if (zone?.endPosition === position) writeZone(scratch, zone);
  return frame(scratch.view());
}

/** A frame with the hold's id goes before the head's own. Release 0.1 would append past it, so it must refuse it. */
export function encodeHeldHead(head: Head, holdId: string): Uint8Array {
  const held = concat([frame(toBytes(holdId)), encodeHead(head)]);
  held[0] = FormatVersion.gated;
  return held;
}

function decodeHeldHead(value: Uint8Array): Head {
  const [id, head] = unframeAll(value.with(0, FormatVersion.plain));
  if (!head) throw corrupt("a bucket's head has the wrong format version");
  return { ...decodeHead(value.subarray(FRAME_HEADER_BYTES + id.length)), heldBy: toByteString(id) };
}

export function decodeHead(value: Uint8Array | null): Head {
  if (value === null) return EMPTY_HEAD;
  if (value[0] === FormatVersion.gated) return decodeHeldHead(value);
  const reader = frameReader(value);
  return {
    position: reader.count(),
    offset: reader.count(),
    rows: reader.integer() as number,
    bytes: reader.count(),
    time: reader.float64(),
    marked: reader.count(),
    tiny: reader.count(),
    plainBytes: reader.done ? undefined : reader.count(),
    zone: reader.done ? undefined : readZone(reader),
  };
}

/** The size of all entries so far before compression, or a guess at it. */
export function plainBytesOf({ bytes, plainBytes }: Head): number {
  return plainBytes ?? bytes * USUAL_COMPRESSION;
}

/** A head, and the check that holds while it is the head. */
export interface CheckedHead extends Head {
  readonly check: Check;
}

export function checkedHead({ key, versionstamp, value }: KvEntry): CheckedHead {
  return { ...decodeHead(value), check: { key, versionstamp } };
}

/** Whether the head is stored. A bucket has none until its first append, nor once it has been swept. */
export function exists(head: CheckedHead): boolean {
  return head.check.versionstamp !== null;
}
