// A remote KV takes ten checks a commit, so a commit over more buckets first _holds_ them. It writes a record, and marks
// each head as held by that record, a few heads a commit. No writer appends after a held head while the record is live.
// So the last commit need only check the record, which it deletes.
//
// Anyone may abort a hold, by changing the record under a check. The abort and the last commit race on that one key, so
// exactly one of them happens. Writers abort a hold that has stalled, and whoever changes a table's `current` record
// aborts all the holds on that table, since the last commit may have had no room to check it. Readers ignore holds: a
// held head says all that it said before.
import { backOff, type Host } from "../../storage/host.ts";
import { Blobs } from "../../storage/kv/blobs.ts";
import { type Put, REMOTE_CHECKS_MAX } from "../../storage/kv/commit.ts";
import { type Key, keys, type Shard, TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { KvEntry, Store } from "../../storage/kv/store.ts";
import { discard, type Trash } from "../../storage/kv/trash.ts";
import { writeNote } from "../../storage/kv/write_notes.ts";
import { FormatVersion } from "../metadata/features.ts";
import { decodeHead, encodeHead } from "./head.ts";

export interface HeldTable {
  readonly name: string;
  readonly space: string;
  /** Those whose heads it may have marked. */
  readonly shards: readonly Shard[];
  /** A stage that it may have taken from the sweeper, and that an abort must therefore discard. */
  readonly stage?: string;
}

export interface HoldRecord {
  readonly tables: readonly HeldTable[];
  /** The key of its `holdReminder`, which goes when this record does. */
  readonly reminder: Key;
  /** It stays until its heads have been released. */
  readonly aborted?: true;
}

/** A live hold lasts three round trips. */
const STALL_MS = 2000;
const POLL_MS_MAX = 100;
const ABORT = "abort an atomic commit";

/**
 * The trash record by which the sweeper aborts a hold whose instance has died. Release 0.1 would delete it and leave the
 * hold, so it has a format version that 0.1 refuses.
 */
export function holdReminder(blobs: Blobs, id: string, holdMs: number): Put {
  const [key, value] = discard(blobs, { hold: id }, holdMs);
  return [key, value.with(0, FormatVersion.gated)];
}

/** Reads any trash record, be it a reminder or not. */
export function decodeTrash(value: Uint8Array): Trash {
  return decodeRecord<Trash>(value[0] === FormatVersion.gated ? value.with(0, FormatVersion.plain) : value);
}

/** Once it returns, that hold's commit has landed or never will. */
export async function abortHold(store: Store, id: string): Promise<void> {
  for (;;) {
    const entry = await store.get(keys.hold(id));
    const record = recordOf<HoldRecord>(entry);
    if (!record) return;
    if (record.aborted || await markAborted(store, entry, record)) return await release(store, id, record);
  }
}

/** Aborts the holds on a table. Call it after a change of the table's `current` record, which new holds check. */
export async function abortHoldsOn({ store, keys: { space } }: Blobs): Promise<void> {
  const ids: string[] = [];
  for await (const { key, value } of store.list(keys.holds())) {
    if (decodeRecord<HoldRecord>(value).tables.some((table) => table.space === space)) ids.push(key.at(-1) as string);
  }
  await Promise.all(ids.map((id) => abortHold(store, id)));
}

function markAborted(store: Store, entry: KvEntry, record: HoldRecord): Promise<boolean> {
  const sets: Put[] = [[entry.key, encodeRecord({ ...record, aborted: true } satisfies HoldRecord)]];
  for (const { name, space, stage } of record.tables) {
    if (stage === undefined) continue;
    sets.push(discard(new Blobs(store, new TableKeys(space)), { stage }), writeNote(name, store.host.now()));
  }
  return store.tryCommit(ABORT, { checks: [entry], sets });
}

/** This release would pass over a dead hold anyway, but release 0.1 refuses a head that has one. */
async function release(store: Store, id: string, { tables, reminder }: HoldRecord): Promise<void> {
  const headKeys = tables.flatMap(({ space, shards }) => shards.map((shard) => new TableKeys(space).head(shard)));
  const parts: Key[][] = [];
  for (let at = 0; at < headKeys.length; at += REMOTE_CHECKS_MAX) {
    parts.push(headKeys.slice(at, at + REMOTE_CHECKS_MAX));
  }
  await Promise.all(parts.map((part) => releaseHeads(store, id, part)));
  await store.tryCommit(ABORT, { deletes: [keys.hold(id), reminder] });
}

async function releaseHeads(store: Store, id: string, headKeys: readonly Key[]): Promise<void> {
  for (;;) {
    const held = (await store.getMany(headKeys)).filter(({ value }) => decodeHead(value).heldBy === id);
    if (held.length === 0) return;
    const sets = held.map(({ key, value }): Put => [key, encodeHead(decodeHead(value))]);
    if (await store.tryCommit(ABORT, { checks: held, sets })) return;
  }
}

/** A hold that a writer has met on its bucket's head. */
export class MetHold {
  readonly #metAt: number;
  #polls = 0;
  #hasEnded = false;

  constructor(private readonly host: Host, readonly id: string) {
    this.#metAt = host.now();
  }

  /** Whether it is known to have been committed or aborted. */
  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** Whether nobody has waited for it yet. */
  get isNew(): boolean {
    return this.#polls === 0;
  }

  /** Finds that it has ended, aborts it if it has stalled, or sleeps a little. Read the head again afterwards. */
  async wait(store: Store): Promise<void> {
    const record = recordOf<HoldRecord>(await store.get(keys.hold(this.id)));
    const hasStalled = Math.abs(this.host.now() - this.#metAt) > STALL_MS;
    if (record && !record.aborted && !hasStalled) return backOff(this.host, this.#polls++, POLL_MS_MAX);
    if (record) await abortHold(store, this.id);
    this.#hasEnded = true;
  }
}
