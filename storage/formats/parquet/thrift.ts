// A first pass over Parquet's Thrift metadata. hyparquet allocates by the counts that it reads, so this goes first.
import { PageCursor } from "./encodings.ts";

// Types of Thrift's compact protocol.
const [STOP, TRUE, FALSE, BYTE, I64, DOUBLE, BINARY, LIST, STRUCT] = [0, 1, 2, 3, 6, 7, 8, 9, 12];
const DEPTH_MAX = 16;
/** Each may take one byte in the file and a hundred once parsed. */
const OBJECTS_MAX = 2_000_000;

/** The length of the struct that `bytes` begin with. A RangeError means that they hold only part of it. */
export function thriftLength(bytes: Uint8Array): number {
  const cursor = new PageCursor(bytes);
  let objects = 0;

  function skip(type: number, depth: number): void {
    if (depth > DEPTH_MAX || type >= BINARY && ++objects > OBJECTS_MAX) throw new Error("its metadata is too large");
    if (type === STRUCT) {
      for (let field = cursor.byte(); (field & 15) !== STOP; field = cursor.byte()) {
        if (field >> 4 === 0) cursor.varint();
        if ((field & 15) > FALSE) skip(field & 15, depth + 1);
      }
    } else if (type === LIST) {
      const header = cursor.byte();
      const count = header >> 4 === 15 ? cursor.varint() : header >> 4;
      for (let index = 0; index < count; index++) skip(header & 15, depth + 1);
    } else if (type === BINARY) cursor.take(cursor.varint());
    else if (type === DOUBLE) cursor.take(8);
    else if (type >= TRUE && type <= BYTE) cursor.byte();
    else if (type > BYTE && type <= I64) cursor.varint();
    else throw new Error("its metadata has an unknown type");
  }

  skip(STRUCT, 0);
  return cursor.at;
}
