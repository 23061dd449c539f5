// What the tests of erasure and archiving share.
import { Buffer } from "node:buffer";
import { assert } from "../support/assert.ts";
import { markersInLake } from "../support/markers.ts";
import { HOUR, inOrder, lakeRows } from "./helpers.ts";

/** The markers that any file has, those in the cursors of a metadata file included. */
export async function markersIn({ files }, markers: string[]): Promise<string[]> {
  const cursors = [...files].filter(([path]) => path.endsWith(".json")).flatMap(([path, bytes]) =>
    JSON.parse(new TextDecoder().decode(bytes)).snapshots.map((
      { summary },
    ) => [path, Buffer.from(summary["freshet.cursor"], "base64url")])
  );
  const found = await markersInLake([...files, ...cursors], markers);
  return markers.filter((marker) => found.has(marker));
}

/** One grace period and one run of upkeep must leave none of the markers. */
export async function assertForgotten(w, table, markers: string[]): Promise<void> {
  w.clock.ahead += HOUR + 1000;
  assert.deepEqual([await w.db.maintain(), w.errors], [{ done: true }, []]);
  assert.equal((await table.describe()).erasing, undefined);
  assert.deepEqual(await markersIn(w.store, markers), []);
}

export async function assertLakeHas(w, table, rows): Promise<void> {
  assert.deepEqual([await table.maintain(), w.errors], [{ done: true }, []]);
  assert.deepEqual(inOrder(await lakeRows(w.store, table)), inOrder(rows));
}

/** The world's time, as a row has it. */
export function timeIn({ clock }, aheadMs = 0): string {
  return new Date(Date.now() + clock.ahead + aheadMs).toISOString().replace("Z", "000Z");
}
