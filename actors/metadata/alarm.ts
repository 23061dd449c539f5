// An alarm puts a table on upkeep's schedule: see upkeep/schedule.ts.
import type { Put } from "../../storage/kv/commit.ts";
import { keys } from "../../storage/kv/keys.ts";
import { encodeRecord } from "../../storage/kv/records.ts";
import { NOTE_COVERS_MS } from "../../storage/kv/write_notes.ts";

/** How long a write note is kept. That is a minute more than it covers, for commits that are slow to land. */
export const NOTE_LASTS_MS: number = NOTE_COVERS_MS + 60_000;

/** The table has work from `time` on. Routine passes may leave it until `deadline`, and only then is it overdue. */
export function alarm(table: string, time: number, deadline: number = time): Put {
  return [keys.alarm(Math.max(0, Math.floor(time)), table), encodeRecord(Math.floor(deadline))];
}
