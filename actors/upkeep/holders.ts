// A table's own readers: its rollups and its lake. Retention and the sweeper keep what they have yet to read.
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { lakeProgress, safeCursor } from "../lake/port.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { rollupsOf } from "../views/progress.ts";

/** Each holder's cursor, or undefined for one that has not started. */
export async function holders(table: OpenTable, state: TableState): Promise<(Cursor | undefined)[]> {
  const cursors = (await rollupsOf(table, state)).map((record) => record?.from);
  if (state.metadata.lake) cursors.push(safeCursor(state, await lakeProgress(state)));
  return cursors.map(parseCursor);
}
