// A cursor: a place in a table's feed, or in an opening snapshot.
import { type ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { encodeToken, parseToken, type Place, readPlace, writePlace } from "../read/page_token.ts";

export interface Cursor {
  readonly table: string;
  readonly stamp: Stamp;
  /** How many changes of that commit have been read. Absent once they all have. */
  readonly read?: number;
  /** An opening snapshot, as of `stamp`, that has been read up to a place. */
  readonly snapshot?: { readonly layout: number; readonly time: number; readonly place: Place };
  /** The checksum of the commit at `stamp`. Two copies of a table give the same stamps to different commits. */
  readonly checksum?: number;
  /** Of the partition that the snapshot is in. A rescale makes no commit, so the checksum says nothing of it. */
  readonly generation?: string;
  /** The reader asked for changes from a time that has yet to come. */
  readonly notBefore?: number;
  /** The snapshot takes in the rows that only the lake has. */
  readonly cold?: true;
  /** The last erasure that had gone through the changelog when the reader began. It has seen nothing that those took. */
  readonly erased?: number;
}

const [AFTER, INSIDE, SNAPSHOT] = [0, 1, 2];
// Flags in the byte that opens a cursor's optional fields. A cursor with none of them has no such byte.
const [HAS_CHECKSUM, HAS_NOT_BEFORE, IS_COLD, HAS_GENERATION, HAS_ERASED] = [1, 2, 4, 8, 16];

export function encodeCursor(cursor: Cursor): string {
  const { table, stamp, read, snapshot, checksum, notBefore, cold, generation, erased } = cursor;
  const kind = snapshot ? SNAPSHOT : read === undefined ? AFTER : INSIDE;
  const out = new ByteWriter().byte(kind).sized(table).sized(stamp);
  if (snapshot) writePlace(out.count(snapshot.layout).float64(snapshot.time), snapshot.place);
  else if (read !== undefined) out.count(read);
  const flags = (checksum === undefined ? 0 : HAS_CHECKSUM) | (notBefore === undefined ? 0 : HAS_NOT_BEFORE) |
    (cold ? IS_COLD : 0) | (generation === undefined ? 0 : HAS_GENERATION) | (erased ? HAS_ERASED : 0);
  if (flags !== 0) out.byte(flags);
  if (checksum !== undefined) out.count(checksum);
  if (notBefore !== undefined) out.float64(notBefore);
  if (generation !== undefined) out.sized(generation);
  if (erased) out.count(erased);
  return encodeToken(out);
}

function readPosition(reader: ByteReader): Cursor | undefined {
  const [kind, table, stamp] = [reader.byte(), reader.sized(), reader.sized()];
  if (!/^([0-9a-f]{24})?$/.test(stamp)) return undefined;
  if (kind === AFTER) return { table, stamp };
  if (kind === INSIDE) return { table, stamp, read: reader.count() };
  const snapshot = { layout: reader.count(), time: reader.float64(), place: readPlace(reader) };
  const sound = kind === SNAPSHOT && Math.abs(snapshot.time) < 1e14 && snapshot.place.partition.length < 1100;
  return sound ? { table, stamp, snapshot } : undefined;
}

/** Undefined if the text is not a cursor. */
export function parseCursor(text: unknown): Cursor | undefined {
  return parseToken<Cursor>(text, (reader) => {
    const position = readPosition(reader);
    if (!position || reader.done) return position;
    const flags = reader.byte();
    const checksum = flags & HAS_CHECKSUM ? reader.count() : undefined;
    const notBefore = flags & HAS_NOT_BEFORE ? reader.float64() : undefined;
    const generation = flags & HAS_GENERATION ? reader.sized() : undefined;
    const erased = flags & HAS_ERASED ? { erased: reader.count() } : undefined;
    if (flags > (HAS_CHECKSUM | HAS_NOT_BEFORE | IS_COLD | HAS_GENERATION | HAS_ERASED)) return undefined;
    if (!Number.isFinite(notBefore ?? 0)) return undefined;
    return { ...position, ...erased, checksum, notBefore, generation, cold: flags & IS_COLD ? true : undefined };
  });
}

/** Whether a reader at `cursor` has yet to read something that one at `other` has read. */
export function isBehind(cursor: Cursor, other: Cursor): boolean {
  if (cursor.stamp !== other.stamp) return cursor.stamp < other.stamp;
  if (!cursor.snapshot) return !other.snapshot && (cursor.read ?? Infinity) < (other.read ?? Infinity);
  if (!other.snapshot) return true;
  const [place, otherPlace] = [cursor.snapshot.place, other.snapshot.place];
  if (place.partition !== otherPlace.partition) return place.partition < otherPlace.partition;
  return place.bucket === otherPlace.bucket ? place.row < otherPlace.row : place.bucket < otherPlace.bucket;
}
