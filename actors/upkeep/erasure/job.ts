// One open erasure, as an instance works on it. Every step can be repeated, and is recorded under a check of the record, so
// any instance may go on from where another was killed.
import { Missing } from "../../../storage/kv/blobs.ts";
import type { Check, Commit, Put } from "../../../storage/kv/commit.ts";
import { unavailable } from "../../../storage/kv/failures.ts";
import { encodeRecord, recordOf } from "../../../storage/kv/records.ts";
import type { Filter } from "../../../storage/schema/filter.ts";
import { MetadataBuilder } from "../../../storage/table/builder.ts";
import type { Erasures, ErasureStage, OpenErasure } from "../../../storage/table/metadata_data.ts";
import { editTable } from "../../metadata/catalog.ts";
import { type Erasure, filterOf, readErasure } from "../../metadata/erasures.ts";
import { keyDigest } from "../../metadata/job_records.ts";
import { readReceipt, receipt } from "../../metadata/receipts.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { OpenTable } from "../../router/router.ts";

/** What upkeep does once the rows are removed: see `purge.ts`. */
export type PurgeStep = "runs" | "marks" | "readers" | "history" | "sweep";

/** Where a walk through the table has come to: a partition's key, and a name within it. */
export type WalkPlace = readonly [partition: string, name: string];

export interface ErasureRecord extends Erasure {
  readonly layout: number;
  /** Whether a primary-key table's rows have all been deleted. */
  readonly hasDeleted?: true;
  /** How many rows it took, once that is known. */
  readonly rows?: number;
  /** Default: the first. */
  readonly step?: PurgeStep;
  /** The step has done everything up to and including this. */
  readonly place?: WalkPlace;
  /** Whether some idempotency mark has returned rows. */
  readonly hasReturnedRows?: boolean;
  /** A versionstamp. Trash that was written later has nothing of the rows. */
  readonly trashThrough?: string;
  /** When that was, and the table's layout version then. */
  readonly cleanSince?: number;
  readonly cleanLayout?: number;
}

/** The record or the table has changed under a job, so it must be read again. */
export class Overtaken extends Error {}

const NO_ERASURES: Erasures = { count: 0, wipes: 0, open: [] };

function receiptName(id: number): string {
  return `erasure ${id}`;
}

/** How many rows an erasure took, once they are removed. */
export async function rowsTakenBy(state: TableState, id: number): Promise<number> {
  return (await readErasure<ErasureRecord>(state, id) ?? await readReceipt(state.blobs, receiptName(id)))?.rows ?? 0;
}

export class ErasureJob {
  readonly filter: Filter;

  /** `state` was read after `check`. */
  private constructor(
    readonly table: OpenTable,
    readonly state: TableState,
    public record: ErasureRecord,
    public check: Check,
  ) {
    this.filter = filterOf(record);
  }

  /** Undefined if the erasure is finished, or was of a table that has been replaced. */
  static async read(table: OpenTable, { keys }: TableState, id: number): Promise<ErasureJob | undefined> {
    const entry = await table.context.store.get(keys.erasure(id));
    const state = await table.actor.refresh();
    const isOpen = state.keys.space === keys.space && state.metadata.erasures.some((open) => open.id === id);
    if (!isOpen) return undefined;
    const record = recordOf<ErasureRecord>(entry);
    if (!record) throw new Missing(`the record of erasure ${id}`);
    return new ErasureJob(table, state, record, { key: entry.key, versionstamp: entry.versionstamp });
  }

  get stage(): ErasureStage {
    return this.state.metadata.erasures.find(({ id }) => id === this.record.id)!.stage;
  }

  /** Its cut, for finding where each bucket's log stood there. */
  get cut(): { table: OpenTable; state: TableState; stamp: string } {
    return { table: this.table, state: this.state, stamp: this.record.stamp };
  }

  async save(change: Partial<ErasureRecord>): Promise<void> {
    const { key } = this.check;
    const record = { ...this.record, ...change };
    const outcome = await this.table.context.store.commit({
      checks: [this.check],
      sets: [[key, encodeRecord(record)]],
    });
    if (outcome.kind === "unknown") throw unavailable("record an erasure", outcome.cause);
    if (outcome.kind !== "landed") throw new Overtaken();
    this.record = record;
    this.check = { key, versionstamp: outcome.versionstamp };
  }

  /**
   * Moves it to a stage, in one commit with a change of its record, provided that the table's state `holds` then. With
   * `wipes`, every instance empties its cache. The job is of no more use afterwards.
   */
  moveTo(
    stage: ErasureStage,
    change: Partial<ErasureRecord>,
    { wipes = false, holds }: { wipes?: boolean; holds?: (state: TableState) => boolean } = {},
  ): Promise<void> {
    const { id } = this.record;
    return this.#edit(
      (now) => ({
        wipes: now.wipes + Number(wipes),
        open: now.open.map((one) => one.id === id ? { ...one, stage } : one),
      }),
      this.#saving(change),
      holds,
    );
  }

  /** From here on a new reader may pass its gaps, so no instance may still have the entries as they were. */
  noteBlanked(change: Partial<ErasureRecord>): Promise<void> {
    return this.#edit(({ wipes }) => ({ wipes: wipes + 1, blanked: this.record.id }), this.#saving(change));
  }

  /** Its condition goes with its record. Its count stays, since its caller may be slower than the grace period. */
  close(): Promise<void> {
    const { id, rows } = this.record;
    const also = { deletes: [this.check.key], sets: [receipt(this.state.blobs, receiptName(id), { rows })] };
    return this.#edit(({ wipes, open }) => ({ wipes: wipes + 1, open: open.filter((one) => one.id !== id) }), also);
  }

  #saving(change: Partial<ErasureRecord>): Commit {
    return { sets: [[this.check.key, encodeRecord({ ...this.record, ...change })]] };
  }

  #edit(
    change: (now: Erasures) => Partial<Erasures>,
    also: Commit,
    holds?: (state: TableState) => boolean,
  ): Promise<void> {
    const { table: { actor, context: { store } }, check } = this;
    return editTable(actor, async (state) => {
      const { versionstamp } = await store.get(check.key);
      const isSame = state.keys.space === this.state.keys.space && versionstamp === check.versionstamp;
      if (!isSame || holds?.(state) === false) throw new Overtaken();
      const now = state.metadata.data.erasures!;
      const erasures = { ...now, ...change(now) };
      const metadata = new MetadataBuilder(state.metadata).setErasures(erasures).build();
      return { metadata, also: { ...also, checks: [check] } };
    });
  }
}

function callReceiptName(callId: string): string {
  return `erase ${keyDigest(callId)}`;
}

/** The erasure that an earlier attempt of a client's call has opened. */
export async function erasureOfCall({ blobs }: TableState, callId: string): Promise<number | undefined> {
  return (await readReceipt(blobs, callReceiptName(callId)))?.erasure;
}

/** Opens an erasure with the record that `make` gives for the table's state, and returns its id and that state. */
export async function openErasure(
  table: OpenTable,
  { callId, ...listed }: Pick<OpenErasure, "stage" | "origin"> & { readonly callId?: string },
  make: (state: TableState) => Promise<Omit<ErasureRecord, "id">>,
): Promise<{ id: number; state: TableState }> {
  let opened: { id: number; state: TableState } | undefined;
  await editTable(table.actor, async (state) => {
    const earlier = state.metadata.data.erasures ?? NO_ERASURES;
    const id = earlier.count + 1;
    const record: ErasureRecord = { ...await make(state), id };
    const open = [...earlier.open, { ...listed, id, columnIds: record.columns.map((column) => column.id) }];
    const metadata = new MetadataBuilder(state.metadata).setErasures({ ...earlier, count: id, open }).build();
    const sets: Put[] = [[state.keys.erasure(id), encodeRecord(record)]];
    if (callId !== undefined) sets.push(receipt(state.blobs, callReceiptName(callId), { erasure: id }));
    opened = { id, state };
    return { metadata, also: { sets } };
  });
  return opened!;
}
