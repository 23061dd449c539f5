// What a view keeps besides its rows.
import type { EmbeddedDatabase } from "../../../actors/api/database.ts";
import { feederRecord } from "../../../actors/views/progress.ts";
import { walkState } from "../../../actors/views/state_walk.ts";
import { assert } from "../../support/assert.ts";

/** What each kind of key in a view's state starts with: a group's totals, a partition's, a node, a row held back. */
const STATE_PREFIXES = ["g", "p", "n", "h"];

/** For a level view with no groups. */
export async function checkNoState(db: EmbeddedDatabase, name: string): Promise<void> {
  for (const prefix of STATE_PREFIXES) {
    const { found } = await walkState(db.engine.router.table(name), { prefix, from: "" }, 1);
    assert.deepEqual(found, [], `the view ${name} has no groups, and keeps state under "${prefix}"`);
  }
}

export async function hasOpenBatch(db: EmbeddedDatabase, name: string): Promise<boolean> {
  const record = await feederRecord(await db.engine.router.table(name).actor.refresh());
  return record?.openedAt !== undefined;
}
