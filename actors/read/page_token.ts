// A place among a table's rows, and the token that names one: a few fields in a checksummed frame, as URL-safe text.
// The feed's cursors have the same form.
import { Buffer } from "node:buffer";
import type { ByteString } from "../../storage/byte_string.ts";
import { type ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { frame, frameReader } from "../../storage/codec/frame.ts";
import { invalid } from "../../storage/errors.ts";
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

/** A token's first byte. A cursor's is lower. */
const PAGE = 3;
const TOKEN_LENGTH_MAX = 16_384;

export function writePlace(out: ByteWriter, { partition, bucket, row, position, key, skip }: Place): ByteWriter {
  return out.sized(partition).count(bucket).count(row).count(position).sized(key).count(skip);
}

export function readPlace(reader: ByteReader): Place {
  return {
    partition: reader.sized(),
    bucket: reader.count(),
    row: reader.count(),
    position: reader.count(),
    key: reader.sized(),
    skip: reader.count(),
  };
}

export function encodeToken(out: ByteWriter): string {
  return Buffer.from(frame(out.view())).toString("base64url");
}

export function parseToken<T>(text: unknown, read: (reader: ByteReader) => T | undefined): T | undefined {
  if (typeof text !== "string" || text.length > TOKEN_LENGTH_MAX || !/^[\w-]+$/.test(text)) return undefined;
  try {
    const reader = frameReader(Buffer.from(text, "base64url"));
    const value = read(reader);
    return reader.done ? value : undefined;
  } catch {
    return undefined;
  }
}

/** `generation` tells a log partition from one that was dropped and made again. */
export interface PageToken {
  readonly table: string;
  readonly generation: string;
  readonly place: Place;
}

export function encodePageToken({ table, generation, place }: PageToken): string {
  return encodeToken(writePlace(new ByteWriter().byte(PAGE).sized(table).sized(generation), place));
}

export function parsePageToken(text: unknown): PageToken {
  const token = parseToken(
    text,
    (reader) =>
      reader.byte() === PAGE
        ? { table: reader.sized(), generation: reader.sized(), place: readPlace(reader) }
        : undefined,
  );
  if (token && token.place.partition.length < 1100) return token;
  throw invalid(`Cannot scan after ${show(text)}: pass the \`next\` of an earlier page, unchanged.`);
}
