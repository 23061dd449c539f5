// Searches whatever Freshet stores for marker texts. It goes by the bytes, and by no record of what is in use: each value is
// searched as it is, and again as each thing that it can be decoded as. Markers are ASCII.
import { Buffer } from "node:buffer";
import { gunzipSync, inflateRawSync } from "node:zlib";
import { parquetReadObjects } from "npm:hyparquet@1.35.0";
import { BackupReader } from "../../actors/backup/format.ts";
import { decodeEntry, WalEntry } from "../../actors/wal/entry.ts";
import { toBytes, toByteString } from "../../storage/byte_string.ts";
import { COMPRESSED, decompress } from "../../storage/codec/compression.ts";
import { unframe } from "../../storage/codec/frame.ts";
import { AvroReader } from "../../storage/lake/avro.ts";
import { PrefixCursor } from "../../storage/runs/prefix_block.ts";

const CELL_BYTES = 4096;

/** From each marker that was found to where it first was. */
export type Sightings = Map<string, string>;

function attempt(decode: () => string[]): string[] {
  try {
    return decode();
  } catch {
    return [];
  }
}

function entryTexts(body: Uint8Array): string[] {
  return attempt(() => {
    const entry = new WalEntry({ firstPosition: 0, positions: 1, firstOffset: 0 }, body);
    const cells = entry.columns.layouts().map(([id]) => Array.from(entry.columns.cells(id)).join("\n"));
    const pairs = entry.notes.flatMap(({ marks, tombstones, state }) => [marks, tombstones, state ?? marks]);
    return [...cells, ...pairs.flatMap(({ keys, values }) => [...keys, ...values])];
  });
}

/** An index's keys share their starts, so a marker may lie in two pieces. */
function indexTexts(block: Uint8Array): string[] {
  return attempt(() => {
    // A cursor of its own: on what is no such block, one that has been used would give bytes of an earlier block.
    const cursor = new PrefixCursor();
    const keys: string[] = [];
    cursor.bytes.fill(0);
    cursor.start(Buffer.from(block));
    do keys.push(cursor.bytes.toString("latin1", 0, Math.min(cursor.end, CELL_BYTES))); while (
      cursor.next() && keys.length < block.length
    );
    return keys;
  });
}

function note(found: Sightings, markers: readonly string[], place: string, texts: readonly string[]): void {
  const text = texts.join("\n");
  for (const marker of markers) if (!found.has(marker) && text.includes(marker)) found.set(marker, place);
}

/** `entries` have a `key` and a `value`, as KV lists them. */
export function markersInKv(entries, markers: readonly string[]): Sightings {
  const found: Sightings = new Map();
  const blobs = new Map<string, Uint8Array[]>();
  for (const { key, value } of entries) {
    const place = key.map((part) => part instanceof Uint8Array ? toByteString(part) : part).join("/");
    const inline = attempt(() => {
      const { body } = decodeEntry(value);
      return body instanceof Uint8Array ? entryTexts(body) : [];
    });
    note(found, markers, place, [place, toByteString(value), ...inline]);
    if (key.at(-3) !== "b") continue;
    const blob = place.slice(0, place.lastIndexOf("/"));
    blobs.set(blob, [...blobs.get(blob) ?? [], unframe(value)]);
  }
  for (const [blob, chunks] of blobs) {
    const whole = Buffer.concat(chunks);
    note(found, markers, blob, [toByteString(whole), ...entryTexts(whole), ...chunks.flatMap(indexTexts)]);
  }
  return found;
}

export async function markersInBackup(backup: Uint8Array, markers: readonly string[]): Promise<Sightings> {
  const pieces = [backup];
  const reader = new BackupReader(() => Promise.resolve(pieces.shift()));
  const entries = [{ key: ["tables"], value: toBytes(JSON.stringify(await reader.start())) }];
  for await (const { table, sets } of reader.puts()) {
    for (const [key, value] of sets) entries.push({ key: [table, ...key], value });
  }
  return markersInKv(entries, markers);
}

export function markersInCacheFile(bytes: Uint8Array, markers: readonly string[]): Sightings {
  const found: Sightings = new Map();
  note(found, markers, "the cache's file", [toByteString(bytes)]);
  for (let at = 0; at < bytes.length; at += CELL_BYTES) {
    note(found, markers, "the cache's file", indexTexts(bytes.subarray(at, at + CELL_BYTES)));
  }
  return found;
}

function avroTexts(bytes: Uint8Array): string[] {
  const file = new AvroReader(toByteString(bytes), 4);
  file.array(() => [file.string(), file.string()]);
  file.skip(16);
  return file.done ? [] : (file.int(), [toByteString(inflateRawSync(toBytes(file.binary())))]);
}

async function parquetTexts(bytes: Uint8Array): Promise<string[]> {
  const unpack = (packed: Uint8Array, length: number) => decompress(COMPRESSED, packed, length);
  const compressors = { ZSTD: unpack, GZIP: (packed) => gunzipSync(packed) };
  const rows = await parquetReadObjects({ file: bytes.slice().buffer, compressors });
  return rows.flatMap(Object.values).map((cell) => cell instanceof Uint8Array ? toByteString(cell) : String(cell));
}

/** `files` go from a path to its bytes. */
export async function markersInLake(
  files: Iterable<[string, Uint8Array]>,
  markers: readonly string[],
): Promise<Sightings> {
  const found: Sightings = new Map();
  for (const [path, bytes] of files) {
    const decoded = path.endsWith(".parquet")
      ? await parquetTexts(bytes)
      : path.endsWith(".avro")
      ? avroTexts(bytes)
      : [];
    note(found, markers, path, [path, toByteString(bytes), ...decoded]);
  }
  return found;
}
