// A primary-key table's log entries are its changelog: for each change an op, the key, and the rows before and after
// as they are stored. Writing and replaying them only copies bytes.
import type { ByteString } from "../../storage/byte_string.ts";
import { Layout, type StoredColumn } from "../../storage/codec/columns.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import type { RowChanges } from "../../storage/runs/index_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { Piece, WalEntry } from "../wal/entry.ts";
import { columnsMarked, type ErasedBy, isGap, isRewritten } from "../wal/gaps.ts";

/**
 * `replace` is an `upsert` that is known to have met a row. A rollup must not count it as a new one. `expire` and `archive`
 * delete a row that has expired, and views and the lake keep the row of the second.
 */
export const Op = { insert: 0, update: 1, upsert: 2, delete: 3, replace: 4, expire: 5, archive: 6 } as const;
export const OP_NAMES = ["insert", "update", "upsert", "delete", "upsert"] as const;

const Column = { ops: 1, keys: 2, befores: 3, afters: 4 } as const;

/** Changes in order. A missing row is the empty string, which is also a tombstone, so `afters` replays as it is. */
export class Changelog implements RowChanges {
  ops: number[] = [];
  keys: ByteString[] = [];
  befores: ByteString[] = [];
  afters: ByteString[] = [];
  bytes = 0;

  get length(): number {
    return this.ops.length;
  }

  add(op: number, key: ByteString, before: ByteString, after: ByteString): void {
    this.ops.push(op);
    this.keys.push(key);
    this.befores.push(before);
    this.afters.push(after);
    this.bytes += key.length + before.length + after.length;
  }

  truncate(length: number, bytes: number): void {
    for (const column of [this.ops, this.keys, this.befores, this.afters]) column.length = length;
    this.bytes = bytes;
  }

  /** At least one piece, each of about `pieceBytes` at most. */
  toPieces(pieceBytes: number): Piece[] {
    if (this.bytes <= pieceBytes) return [this.#piece(0, this.length)];
    const pieces: Piece[] = [];
    for (let start = 0, end = 0; start < this.length; start = end) {
      for (let bytes = 0; end < this.length && bytes < pieceBytes; end++) {
        bytes += this.keys[end].length + this.befores[end].length + this.afters[end].length;
      }
      pieces.push(this.#piece(start, end));
    }
    return pieces;
  }

  #piece(start: number, end: number): Piece {
    return {
      length: end - start,
      columns: [
        { id: Column.ops, layout: Layout.int32, cells: this.ops.slice(start, end) },
        { id: Column.keys, layout: Layout.bytes, cells: this.keys.slice(start, end) },
        { id: Column.befores, layout: Layout.bytes, cells: this.befores.slice(start, end) },
        { id: Column.afters, layout: Layout.bytes, cells: this.afters.slice(start, end) },
      ],
    };
  }
}

export class ErasedChanges extends Missing {
  constructor() {
    super("a change that was erased");
  }
}

export function deletesRow(op: number): boolean {
  return op === Op.delete || op === Op.expire || op === Op.archive;
}

/** How many live rows changes with these ops add. */
export function rowsAddedBy(ops: readonly number[]): number {
  return ops.reduce((sum, op) => sum + (op === Op.insert ? 1 : deletesRow(op) ? -1 : 0), 0);
}

export function opsIn(entry: WalEntry, start: number, end: number): number[] {
  return (entry.columns.cells(Column.ops) as number[]).slice(start, end);
}

export function valuesIn(entry: WalEntry, name: "keys" | "befores" | "afters", start: number, end: number): string[] {
  return (entry.columns.cells(Column[name]) as ByteString[]).slice(start, end);
}

export function changesIn(entry: WalEntry, start: number, end: number): Required<RowChanges> {
  const [keys, befores, afters] = (["keys", "befores", "afters"] as const).map((name) =>
    valuesIn(entry, name, start, end)
  );
  return { keys, befores, afters };
}

/** The entry's columns without what `marks` say is erased. A gap's op adds no row and takes none away. */
export function changelogBlanked(entry: WalEntry, marks: ErasedBy): StoredColumn[] {
  const columns = columnsMarked(entry, marks);
  const cellsOf = (wanted: number): Cell[] => columns.find(({ id }) => id === wanted)!.cells as Cell[];
  const [ops, keys, befores, afters] = [Column.ops, Column.keys, Column.befores, Column.afters].map(cellsOf);
  marks.forEach((mark, row) => {
    if (mark === null) return;
    befores[row] = "";
    ops[row] = isGap(mark) ? Op.upsert : Op.insert;
    if (isGap(mark)) keys[row] = afters[row] = "";
  });
  return columns;
}

/** What one position of the log did to its bucket. */
export interface Effect {
  /** The position after it. */
  readonly position: number;
  readonly rows: Pairs;
  readonly marks: Pairs;
  readonly state?: Pairs;
  /** What indexes go by. It may be left out if there are none. */
  readonly changes?: readonly RowChanges[];
}

/**
 * The effects of an entry's positions from `from` up to, but not including, `to`. A log table's have no rows. A changelog
 * that an erasure has been through cannot be replayed, so like one that is trimmed, it is `Missing`, and runs hold it.
 */
export function effectsOf(entry: WalEntry, from: number, to: number, keyed: boolean, withChanges = false): Effect[] {
  if (keyed && isRewritten(entry)) throw new ErasedChanges();
  let row = entry.rowAt(from);
  const notes = entry.notes.slice(from - entry.firstPosition, to - entry.firstPosition);
  return notes.map(({ count, marks, tombstones, state }, index) => {
    const start = row;
    const end = start + count;
    row = end;
    const rows = !keyed ? tombstones : {
      keys: valuesIn(entry, "keys", start, end).concat(tombstones.keys),
      values: valuesIn(entry, "afters", start, end).concat(tombstones.values),
    };
    return {
      position: from + index + 1,
      rows,
      marks,
      state,
      changes: withChanges ? [changesIn(entry, start, end)] : undefined,
    };
  });
}
