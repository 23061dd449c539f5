// Reads a shard's stored entries for an erasure, and puts them back in a new form. An entry keeps its key and its extent.
// Its blob is deleted in the commit that replaces it: a reader that misses the blob reads the entry again.
import type { StoredColumn } from "../../../storage/codec/columns.ts";
import { collectIfWorthwhile } from "../../../storage/garbage.ts";
import { backOff } from "../../../storage/host.ts";
import { Missing, Stage } from "../../../storage/kv/blobs.ts";
import { type Commit, type Put, together } from "../../../storage/kv/commit.ts";
import type { Key, Shard } from "../../../storage/kv/keys.ts";
import type { Found } from "../../../storage/kv/store.ts";
import { KIB } from "../../../storage/limits.ts";
import { StepClock } from "../../../storage/runs/paced.ts";
import { unlessStageSwept } from "../../bucket/publisher.ts";
import { Budget } from "../../budget.ts";
import type { Positions } from "../../read/pruning.ts";
import { encodeBody, encodeEntry, INLINE_BYTES_MAX, type Note, TINY_BYTES, type WalEntry } from "../../wal/entry.ts";
import { entriesFrom, withBodies } from "../../wal/log_reader.ts";
import { sweepTable } from "../sweeper.ts";
import type { ErasureJob } from "./job.ts";

/** Each is checked, and a remote commit has ten checks, of which a manifest and a stage take three. */
const ENTRIES_A_COMMIT = 6;
const COMMIT_BYTES = 256 * KIB;
/** What a stage leaves for that commit. */
const UNSPILLED_BYTES_MAX = 192 * KIB;
const ENTRIES_A_LIST = 64;

export interface FoundEntry {
  readonly entry: WalEntry;
  readonly found: Found;
}

export interface NewForm {
  readonly columns: readonly StoredColumn[];
  readonly notes: readonly Note[];
}

export type Replacement = FoundEntry & NewForm;

/** Upkeep is closing, and the step cannot be left halfway. It starts again later. */
export class Interrupted extends Error {}

/** The entries that reach into positions `from` up to, but not including, `to`, as far as they are still stored. */
export async function* storedEntries(
  { table, state }: ErasureJob,
  shard: Shard,
  { from, to }: Positions,
  budget: Budget,
): AsyncGenerator<FoundEntry> {
  const { blobs } = state;
  const clock = new StepClock(table.context.host);
  for (let position = from, lost: string | undefined; position < to;) {
    const listed = await blobs.store.range(
      entriesFrom(blobs, shard, position),
      Math.min(ENTRIES_A_LIST, to - position),
    );
    let at = 0;
    try {
      for await (const entries of withBodies(blobs, listed, to)) {
        for (let entry = entries.shift(); entry; entry = entries.shift()) {
          if (budget.isAborted) throw new Interrupted();
          await clock.pauseIfDue();
          collectIfWorthwhile();
          position = entry.endPosition;
          yield { entry, found: listed[at++] };
        }
      }
    } catch (error) {
      if (!(error instanceof Missing) || error.blob === lost) throw error;
      // A sweep of trimmed entries deletes each one's blob first, and may have been killed there.
      lost = error.blob;
      await sweepTable(table, await table.actor.latestUnsealed(), new Budget(table.context.host));
      continue;
    }
    if (at === 0) return;
  }
}

/** It holds only while each of the entries is as it was read. */
async function replacing(
  { state: { blobs, keyed } }: ErasureJob,
  replacements: readonly Replacement[],
): Promise<Commit> {
  const stage = new Stage(blobs, UNSPILLED_BYTES_MAX, true);
  const sets: Put[] = [];
  const deletes: Key[] = [];
  // See wal/large_body.ts.
  const inlineBytesMax = keyed && blobs.store.local ? TINY_BYTES : INLINE_BYTES_MAX;
  for (const { entry, found, columns, notes } of replacements) {
    const { body } = encodeBody(notes, { length: entry.columns.length, columns }, new Map());
    sets.push([found.key, encodeEntry(entry.extent, body.length <= inlineBytesMax ? body : stage.addBlob(body))]);
    if (entry.blob) deletes.push(...blobs.keysOf(entry.blob));
  }
  return together({ checks: replacements.map(({ found }) => found), sets, deletes }, await stage.publishing());
}

export interface Rewriting {
  /** Undefined for an entry that stays as it is. */
  newForm(entry: WalEntry): NewForm | undefined;
  /** Returns whether the commit landed. */
  commit(commit: Commit, replacements: readonly Replacement[]): Promise<boolean>;
}

/** Gives the entries in some positions their new forms, the earliest first. They must be frozen. */
export async function rewriteEntries(
  job: ErasureJob,
  shard: Shard,
  positions: Positions,
  budget: Budget,
  { newForm, commit }: Rewriting,
): Promise<void> {
  let waiting: Replacement[] = [];
  const send = async (): Promise<boolean> => {
    if (waiting.length === 0) return true;
    const landed = await unlessStageSwept(replacing(job, waiting).then((made) => commit(made, waiting)), false);
    if (landed) waiting = [];
    return landed;
  };
  const pass = async (from: number): Promise<boolean> => {
    for await (const stored of storedEntries(job, shard, { from, to: positions.to }, budget)) {
      const form = newForm(stored.entry);
      if (!form) continue;
      waiting.push({ ...stored, ...form });
      const bytes = waiting.reduce((sum, { entry }) => sum + entry.storedBytes, 0);
      if ((waiting.length === ENTRIES_A_COMMIT || bytes >= COMMIT_BYTES) && !await send()) return false;
    }
    return await send();
  };
  // A commit is refused if another instance has been there first, or the sweeper has.
  for (let { from } = positions, attempt = 0; !await pass(from); attempt++) {
    from = waiting[0].entry.firstPosition;
    waiting = [];
    await backOff(job.table.context.host, attempt);
  }
}
