// A place among a table's rows, and the token that names one: a few fields in a checksummed frame, as URL-safe text.
// The feed's cursors have the same form.
import { Buffer } from "node:buffer";
import type { ByteString } from "../../storage/byte_string.ts";
import { type ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { frame, frameReader } from "../../storage/codec/frame.ts";
import { invalid } from "../../storage/errors.ts";
import { PARTITION_BUCKETS_MAX, ROW_BYTES_MAX } from "../../storage/limits.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { type OrderToken, readOrderToken, writeOrderToken } from "./order_token.ts";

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
const REVERSE_PAGE = 4;
const ORDERED_PAGE = 5;
const TOKEN_LENGTH_MAX = 16_384;
/** An ordered page's holds cells of a row, in which a byte may take two, as base64. */
const PAGE_TOKEN_LENGTH_MAX = 3 * ROW_BYTES_MAX;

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

export function parseToken<T>(
  text: unknown,
  read: (reader: ByteReader) => T | undefined,
  lengthMax = TOKEN_LENGTH_MAX,
): T | undefined {
  if (typeof text !== "string" || text.length > lengthMax || !/^[\w-]+$/.test(text)) return undefined;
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
  readonly reverse?: boolean;
  readonly generation: string;
  readonly place: Place;
}

export function encodePageToken(token: PageToken | OrderToken): string {
  const out = new ByteWriter();
  if ("cells" in token) return encodeToken(writeOrderToken(out.byte(ORDERED_PAGE), token));
  const { table, reverse, generation, place } = token;
  return encodeToken(writePlace(out.byte(reverse ? REVERSE_PAGE : PAGE).sized(table).sized(generation), place));
}

function readPageToken(reader: ByteReader): PageToken | OrderToken | undefined {
  const kind = reader.byte();
  if (kind === ORDERED_PAGE) return readOrderToken(reader);
  if (kind !== PAGE && kind !== REVERSE_PAGE) return undefined;
  const [table, generation, place] = [reader.sized(), reader.sized(), readPlace(reader)];
  const isSound = place.partition.length < 1100 && place.bucket < PARTITION_BUCKETS_MAX;
  return isSound ? { table, reverse: kind === REVERSE_PAGE, generation, place } : undefined;
}

export function parsePageToken(text: unknown): PageToken | OrderToken {
  const token = parseToken(text, readPageToken, PAGE_TOKEN_LENGTH_MAX);
  if (token) return token;
  throw invalid(`Cannot scan after ${show(text)}: pass the \`next\` of an earlier page, unchanged.`);
}
