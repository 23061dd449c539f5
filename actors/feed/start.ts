// Where a feed starts: from a user's `from` to a cursor.
import { expired, invalid } from "../../storage/errors.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { cellReader, formatTimestamp } from "../../storage/schema/values.ts";
import { readBounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { type Cursor, parseCursor } from "./cursor.ts";
import { verify } from "./cursor_checks.ts";
import { momentNow, snapshotCursor } from "./snapshot.ts";
import { findTime } from "./times.ts";

export async function resolveFrom(table: OpenTable, from: unknown = "snapshot"): Promise<Cursor> {
  const cursor = parseCursor(from);
  if (cursor) return cursor;
  if (from === "latest") {
    const { state, stamp } = await momentNow(table);
    return { table: state.current.id, stamp };
  }
  const time = from === "snapshot" || from === "earliest" ? undefined : parseTime(from);
  const state = await table.actor.refresh();
  if (from === "snapshot" && state.keyed) return snapshotCursor(table);
  const erased = state.metadata.data.erasures?.blanked;
  const start = { table: state.current.id, ...(erased ? { erased } : {}) };
  if (time !== undefined) return seekTime(table, state, { ...start, stamp: "" }, time);
  return { ...start, stamp: (await readBounds(state)).trimmed };
}

function parseTime(from: unknown): number {
  try {
    if (typeof from === "string") return Number(cellReader({ kind: "timestamp" })(from)) / 1000;
  } catch {
    // The message below names every form that `from` takes.
  }
  throw invalid(
    `Cannot read changes from ${show(from)}: use "snapshot", "earliest", "latest", an ISO time or a cursor.`,
  );
}

/**
 * The cursor before the first change after `from` that was made at `time` or later. While that time has yet to come,
 * the cursor keeps it. Once it has come, every new commit is later, whatever its writer's clock says.
 */
export async function seekTime(table: OpenTable, state: TableState, from: Cursor, time: number): Promise<Cursor> {
  const hasCome = table.context.host.now() >= time;
  const { bounds: { trimmed, lost, lostTime } } = await verify(table, state, from);
  if (lost > from.stamp && time <= lostTime) {
    const since = formatTimestamp(Math.floor(time) * 1000);
    throw expired(`retention has trimmed changes made since ${since}`, 'Start from "earliest" or "snapshot".');
  }
  const start = from.stamp > trimmed ? from.stamp : trimmed;
  const { found, ...place } = await findTime(state, start, time);
  const notBefore = found || hasCome ? undefined : time;
  const { cursor, bounds } = await verify(table, state, {
    table: from.table,
    erased: from.erased,
    ...place,
    notBefore,
  });
  // The search passes over what is trimmed and swept while it runs.
  return bounds.lost > start && time <= bounds.lostTime ? seekTime(table, state, from, time) : cursor;
}
