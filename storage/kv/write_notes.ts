// How upkeep learns that a table has been written to, without looking at every table.
//
// A commit that leaves work for upkeep carries the table's write note, unless one that this instance sent lately has
// landed. So the note lands with the first write that needs it, and a crash cannot part the two. The note says when it
// was written, and upkeep keeps coming back to the table until no write can still be relying on it.
import type { Host } from "../host.ts";
import type { Put } from "./commit.ts";
import { keys } from "./keys.ts";
import { encodeRecord } from "./records.ts";

/** For this long after an instance has written a note, its commits to that table carry none. */
export const NOTE_COVERS_MS = 120_000;

export interface WriteNote {
  readonly put: Put;
  readonly time: number;
}

export function writeNote(table: string, time: number): Put {
  return [keys.writeNote(table), encodeRecord(time)];
}

/** One instance's notes for one table. */
export class WriteNotes {
  #landedTime = -Infinity;

  constructor(private readonly host: Host, private readonly table: string) {}

  /** The note that a commit made now must carry, if any. */
  needed(): WriteNote | undefined {
    const time = this.host.now();
    const isCovered = time >= this.#landedTime && time < this.#landedTime + NOTE_COVERS_MS;
    return isCovered ? undefined : { put: writeNote(this.table, time), time };
  }

  /** Call it only for a commit that is known to have landed. */
  landed(note: WriteNote | undefined): void {
    if (note) this.#landedTime = note.time;
  }
}
