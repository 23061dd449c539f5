// Gathers a batch's appended rows into the pieces of a log table's entries.
import { boundedColumns, boundsOfCells } from "../../storage/codec/column_bounds.ts";
import { layoutOf } from "../../storage/codec/columns.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { Piece } from "../wal/entry.ts";
import { type Share, shareBytes } from "./share.ts";

/** A filtered scan reads an entry whole or not at all, so a piece comes from about this many rows of its call. */
const CALL_ROWS_A_PIECE = 8192;
/** Smaller pieces compress badly. */
const PIECE_ROWS_MIN = 1024;
/** Each piece takes one of its commit's 1,000 mutations, so a batch is cut by rows into about this many at most. */
const PIECES_MAX = 100;

function gather(shares: readonly Share[], column: number, length: number): ArrayLike<Cell> {
  const whole = shares[0].call.rows;
  if (shares.length === 1 && length === whole.length) return whole.columns[column] as ArrayLike<Cell>;
  const cells = new Array<Cell>(length);
  let at = 0;
  for (const { call, rows } of shares) {
    const source = call.rows.columns[column];
    for (let index = 0; index < rows.length; index++) cells[at++] = source[rows[index]] as Cell;
  }
  return cells;
}

function rowsIn(shares: readonly Share[]): number {
  return shares.reduce((sum, { rows }) => sum + rows.length, 0);
}

function toPiece(shares: readonly Share[]): Piece {
  const length = rowsIn(shares);
  if (shares.length === 0) return { length, columns: [], bounds: [] };
  const schema = shares[0].call.state.metadata.columns;
  const columns = schema.map(({ id, type }, index) => ({
    id,
    layout: layoutOf(type),
    cells: gather(shares, index, length),
  }));
  const bounds = boundedColumns(schema).map((index) => boundsOfCells(columns[index].id, columns[index].cells));
  return { length, columns, bounds };
}

/** The most rows for one piece of a batch. The more buckets its calls are spread over, the fewer. */
export function pieceRowsFor(shares: readonly Share[]): number {
  const rows = rowsIn(shares);
  if (rows <= PIECE_ROWS_MIN) return PIECE_ROWS_MIN;
  const callRows = shares.reduce((sum, { call }) => sum + call.rows.length, 0);
  return Math.ceil(Math.max(PIECE_ROWS_MIN, CALL_ROWS_A_PIECE * rows / callRows, rows / PIECES_MAX));
}

/** At least one piece, each of about `pieceBytes` and `pieceRows` at most. The shares must have one schema. */
export function logPieces(
  shares: readonly Share[],
  pieceBytes: number,
  pieceRows: number = pieceRowsFor(shares),
): Piece[] {
  const groups: Share[][] = [[]];
  let bytes = 0;
  let rows = 0;
  for (const share of shares) {
    const size = shareBytes(share);
    const parts = Math.ceil(Math.max((size + 1) / pieceBytes, share.rows.length / pieceRows));
    const step = Math.ceil(share.rows.length / parts);
    for (let start = 0; start < share.rows.length; start += step) {
      const part = step === share.rows.length ? share : { ...share, rows: share.rows.slice(start, start + step) };
      const partBytes = size * part.rows.length / share.rows.length;
      if ((bytes > 0 && bytes + partBytes > pieceBytes) || rows + part.rows.length > pieceRows) {
        groups.push([]);
        bytes = 0;
        rows = 0;
      }
      groups.at(-1)!.push(part);
      bytes += partBytes;
      rows += part.rows.length;
    }
  }
  return groups.map(toPiece);
}
