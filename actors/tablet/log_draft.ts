// Gathers a batch's appended rows into the pieces of a log table's entries.
import { layoutOf } from "../../storage/codec/columns.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { Piece } from "../wal/entry.ts";
import { type Share, shareBytes } from "./share.ts";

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

function toPiece(shares: readonly Share[]): Piece {
  const length = shares.reduce((sum, { rows }) => sum + rows.length, 0);
  const columns = shares[0]?.call.state.metadata.columns ?? [];
  return {
    length,
    columns: columns.map(({ id, type }, index) => ({
      id,
      layout: layoutOf(type),
      cells: gather(shares, index, length),
    })),
  };
}

/** At least one piece, each of about `pieceBytes` at most. The shares must have one schema. */
export function logPieces(shares: readonly Share[], pieceBytes: number): Piece[] {
  const groups: Share[][] = [[]];
  let bytes = 0;
  for (const share of shares) {
    const size = shareBytes(share);
    const step = Math.ceil(share.rows.length / Math.ceil((size + 1) / pieceBytes));
    for (let start = 0; start < share.rows.length; start += step) {
      const part = step === share.rows.length ? share : { ...share, rows: share.rows.slice(start, start + step) };
      const partBytes = size * part.rows.length / share.rows.length;
      if (bytes > 0 && bytes + partBytes > pieceBytes) {
        groups.push([]);
        bytes = 0;
      }
      groups.at(-1)!.push(part);
      bytes += partBytes;
    }
  }
  return groups.map(toPiece);
}
