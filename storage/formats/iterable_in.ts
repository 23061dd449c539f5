// Sources that are objects already: an Arrow table, or an iterable of rows, arrays of rows and record batches.
import { invalid } from "../errors.ts";
import { JSON_DEPTH_MAX } from "../limits.ts";
import type { Column } from "../schema/types.ts";
import { isPlainObject, show } from "../schema/untrusted.ts";
import { arrowColumnar } from "./arrow/objects.ts";
import { CELL_BYTES, type Chunk, CHUNK_BYTES, Chunker } from "./chunks.ts";
import { readColumnar } from "./columnar.ts";
import { rowShaper } from "./names.ts";
import { isArrow } from "./source.ts";
import type { ReaderOptions } from "./source_types.ts";

/** A rough size. It gives up early on what is vast or holds itself, and the write then refuses that. */
function weigh(value: unknown, depth = 0): number {
  if (typeof value === "string" || value instanceof Uint8Array) return CELL_BYTES + value.length;
  if (typeof value !== "object" || value === null) return CELL_BYTES;
  if (depth > JSON_DEPTH_MAX + 1) return CHUNK_BYTES;
  let bytes = CELL_BYTES;
  for (const key in value) {
    bytes += weigh((value as Record<string, unknown>)[key], depth + 1);
    if (bytes >= CHUNK_BYTES) break;
  }
  return bytes;
}

const GROUP_ROWS_MAX = 1024;

/** The source in groups, each an array of rows or an Arrow object, so that a synchronous iterable costs no promise a row. */
export async function* groupsOf(source: object): AsyncGenerator<object> {
  if (isArrow(source)) return yield source;
  const items = source as Partial<Iterable<object> & AsyncIterable<object>> | null | undefined;
  if (typeof items?.[Symbol.asyncIterator] === "function") {
    for await (const item of source as AsyncIterable<object>) yield isGroup(item) ? copiedGroup(item) : [copied(item)];
  } else if (typeof items?.[Symbol.iterator] === "function") {
    // An array's items all exist already, so none is filled again.
    const reuses = !Array.isArray(source);
    let group: unknown[] = [];
    let bytes = 0;
    for (const item of source as Iterable<object>) {
      const isWhole = isGroup(item);
      if (!isWhole) {
        const row = reuses ? copied(item) : item;
        group.push(row);
        bytes += weigh(row);
      }
      if (isWhole || group.length >= GROUP_ROWS_MAX || bytes >= CHUNK_BYTES) {
        yield group;
        [group, bytes] = [[], 0];
      }
      if (isWhole) yield reuses ? copiedGroup(item) : item;
    }
    yield group;
  } else {
    throw invalid(`Cannot read ${show(source)} as a source. Pass a path, bytes, a stream or an iterable of rows.`);
  }
}

function isGroup(item: unknown): boolean {
  if (item instanceof Uint8Array) {
    throw invalid("Cannot read an iterable of bytes as rows. Wrap it with ReadableStream.from().");
  }
  return Array.isArray(item) || isArrow(item);
}

function copiedValue(value: unknown): unknown {
  if (value instanceof Date) return new Date(value.getTime());
  if (value instanceof Uint8Array) return new Uint8Array(value);
  if (Array.isArray(value)) return value.map(copiedValue);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, copiedValue(inner)]));
}

/** A generator may fill one object, date or buffer again and again, while its rows wait here for their chunk. */
function copied(row: unknown): unknown {
  if (!isPlainObject(row)) return row;
  const copy = { ...row };
  for (const key in copy) {
    const value = copy[key];
    // A value that fills a chunk by itself is written before the generator goes on.
    if (typeof value === "object" && value !== null && weigh(value, 1) < CHUNK_BYTES) copy[key] = copiedValue(value);
  }
  return copy;
}

function copiedGroup(group: object): object {
  return Array.isArray(group) ? group.map(copied) : group;
}

export async function* readIterable(
  source: object,
  columns: readonly Column[],
  options: ReaderOptions,
): AsyncGenerator<Chunk> {
  const shape = rowShaper(columns, options);
  const chunker = new Chunker(options);
  const total = Array.isArray(source) && !source.some(isGroup) ? source.length : undefined;
  const rows: unknown[] = [];
  const take = async (): Promise<Chunk> => {
    const chunk = await chunker.take(rows.splice(0));
    return { ...chunk, fraction: total && (chunk.firstRow + chunk.rows.length + chunk.rejected) / total };
  };
  for await (const group of groupsOf(source)) {
    if (isArrow(group)) {
      if (!chunker.isEmpty) yield await take();
      for await (const chunk of readColumnar(arrowColumnar(group), columns, options, chunker)) {
        yield group === source ? chunk : { ...chunk, fraction: undefined };
      }
      continue;
    }
    for (const row of group as unknown[]) {
      try {
        rows.push(shape(row));
        chunker.accept(weigh(row));
      } catch (error) {
        chunker.reject(error, row, weigh(row));
      }
      if (chunker.isFull) yield await take();
    }
  }
  if (!chunker.isEmpty) yield await take();
}
