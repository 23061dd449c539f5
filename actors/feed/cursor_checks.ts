// Whether a cursor can still be read from: retention must not have passed it, and it must be of this copy of the table.
//
// A restore, or a KV file that is put back, takes a table back to an earlier state, and from there it gives the stamps
// that it gave before to other commits. So a cursor is good only if the table has a commit at its stamp, with the
// checksum that the cursor saw.
import { crc32 } from "node:zlib";
import { expired } from "../../storage/errors.ts";
import type { Bounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import { recheck } from "../read/long_read.ts";
import type { OpenTable } from "../router/router.ts";
import type { Cursor } from "./cursor.ts";

/** Whether retention has trimmed a change that the cursor has yet to read. */
export function isOvertaken({ stamp, read, notBefore }: Cursor, { lost, lostTime }: Bounds): boolean {
  if (notBefore !== undefined && notBefore > lostTime) return false;
  return stamp < lost || (read !== undefined && stamp === lost);
}

export function checkKept(cursor: Cursor, bounds: Bounds): void {
  if (isOvertaken(cursor, bounds)) throw expired("retention has overtaken the cursor");
}

/**
 * For a reader that meets what an erasure has changed in a changelog. If it began before that, it may hold a row whose
 * delete is gone.
 */
export function checkUnerased({ erased = 0 }: Cursor, erasure: number): void {
  if (erasure > erased) throw expired("changes that the cursor had yet to read have been erased");
}

/** `commit` is the value at the cursor's stamp, read no later than `bounds`. One that was swept cannot be compared. */
export function checkHistory({ stamp, checksum }: Cursor, commit: Uint8Array | undefined, { swept }: Bounds): void {
  const matches = commit ? checksum === undefined || checksum === crc32(commit) : stamp === "" || stamp < swept;
  if (matches) return;
  throw expired("the cursor has seen changes that this table lacks, as after a restore from an earlier copy");
}

export function withChecksum(cursor: Cursor, commit: Uint8Array | undefined): Cursor {
  return commit ? { ...cursor, checksum: crc32(commit) } : cursor;
}

/** Checks that the cursor is of this copy of the table, and gives it its checksum. */
export async function verify(
  table: OpenTable,
  state: TableState,
  cursor: Cursor,
): Promise<{ cursor: Cursor; bounds: Bounds }> {
  const { bounds, entries: [entry] } = await recheck(table, state, [state.keys.feed(cursor.stamp)]);
  const commit = entry.value ?? undefined;
  checkHistory(cursor, commit, bounds);
  return { cursor: withChecksum(cursor, commit), bounds };
}
