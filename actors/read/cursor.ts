// Cursors and page tokens: a few fields in a checksummed frame, as URL-safe text.
import { Buffer } from "node:buffer";
import type { ByteString } from "../../storage/byte_string.ts";
import { type ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { frame, frameReader } from "../../storage/codec/frame.ts";
import { FreshetError, invalid } from "../../storage/errors.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { show } from "../../storage/schema/untrusted.ts";

/** A place among a table's rows. */
export interface Place {
  readonly partition: ByteString;
  /** The index of the bucket. */
  readonly bucket: number;
  /** In a log bucket, the next row's offset. In a primary-key bucket, how many rows came before. */
  readonly row: number;
  /** In a log bucket, a position at or before the next row's. */
  readonly position: number;
  /** In a primary-key table, go on from this key, passing over `skip` rows. */
  readonly key: ByteString;
  readonly skip: number;
}

export const FIRST_PLACE: Place = { partition: "", bucket: 0, row: 0, position: 0, key: "", skip: 0 };

export interface Cursor {
  readonly table: string;
  readonly stamp: Stamp;
  /** How many changes of that commit have been read. Absent once they all have. */
  readonly read?: number;
  /** An opening snapshot, as of `stamp`, that has been read up to a place. */
  readonly snapshot?: { readonly layout: number; readonly time: number; readonly place: Place };
}

const [AFTER, INSIDE, SNAPSHOT, PAGE] = [0, 1, 2, 3];
const TOKEN_LENGTH_MAX = 16_384;

export function expired(why: string, mend = 'Start again from "snapshot".'): FreshetError {
  return new FreshetError("cursor_expired", `Cannot go on reading: ${why}. ${mend}`);
}

function writePlace(out: ByteWriter, { partition, bucket, row, position, key, skip }: Place): ByteWriter {
  return out.sized(partition).count(bucket).count(row).count(position).sized(key).count(skip);
}

function readPlace(reader: ByteReader): Place {
  return {
    partition: reader.sized(),
    bucket: reader.count(),
    row: reader.count(),
    position: reader.count(),
    key: reader.sized(),
    skip: reader.count(),
  };
}

function toText(out: ByteWriter): string {
  return Buffer.from(frame(out.view())).toString("base64url");
}

function parse<T>(text: unknown, read: (reader: ByteReader) => T | undefined): T | undefined {
  if (typeof text !== "string" || text.length > TOKEN_LENGTH_MAX || !/^[\w-]+$/.test(text)) return undefined;
  try {
    const reader = frameReader(Buffer.from(text, "base64url"));
    const value = read(reader);
    return reader.done ? value : undefined;
  } catch {
    return undefined;
  }
}

export function encodeCursor({ table, stamp, read, snapshot }: Cursor): string {
  const out = new ByteWriter().byte(snapshot ? SNAPSHOT : read === undefined ? AFTER : INSIDE).sized(table).sized(
    stamp,
  );
  if (snapshot) writePlace(out.count(snapshot.layout).float64(snapshot.time), snapshot.place);
  else if (read !== undefined) out.count(read);
  return toText(out);
}

/** Undefined if the text is not a cursor. */
export function parseCursor(text: unknown): Cursor | undefined {
  return parse<Cursor>(text, (reader) => {
    const [kind, table, stamp] = [reader.byte(), reader.sized(), reader.sized()];
    if (!/^([0-9a-f]{24})?$/.test(stamp)) return undefined;
    if (kind === AFTER) return { table, stamp };
    if (kind === INSIDE) return { table, stamp, read: reader.count() };
    const snapshot = { layout: reader.count(), time: reader.float64(), place: readPlace(reader) };
    const sound = kind === SNAPSHOT && Math.abs(snapshot.time) < 1e14 && snapshot.place.partition.length < 1100;
    return sound ? { table, stamp, snapshot } : undefined;
  });
}

/** `generation` tells a log partition from one that was dropped and made again. */
export interface PageToken {
  readonly table: string;
  readonly generation: string;
  readonly place: Place;
}

export function encodePageToken({ table, generation, place }: PageToken): string {
  return toText(writePlace(new ByteWriter().byte(PAGE).sized(table).sized(generation), place));
}

export function parsePageToken(text: unknown): PageToken {
  const token = parse(
    text,
    (reader) =>
      reader.byte() === PAGE
        ? { table: reader.sized(), generation: reader.sized(), place: readPlace(reader) }
        : undefined,
  );
  if (token && token.place.partition.length < 1100) return token;
  throw invalid(`Cannot scan after ${show(text)}: pass the \`next\` of an earlier page, unchanged.`);
}
