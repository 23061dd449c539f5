// Stores a collection's mutations. Requests that are under way at once have no order, so a transaction waits for the
// earlier ones that have a row in common with it.
import type { Database, Table } from "../../../actors/api/types.ts";
import { FreshetError } from "../../../storage/errors.ts";
import { sleep } from "../../../storage/host.ts";
import type { RemoteRow } from "../rows.ts";
import { clientHost } from "../transport.ts";
import { isTransient } from "./follower.ts";
import type { RowFormat } from "./row_format.ts";
import type { CollectionKey, CollectionMutation } from "./types.ts";

/** A transaction's mutations of one type. */
interface MutationBatch {
  readonly type: CollectionMutation["type"];
  readonly keys: CollectionKey[];
  readonly rows: RemoteRow[];
}

/** The condition that any stored row meets. With it, a patch cannot bring a deleted row back. */
const IF_EXISTS = { if: {} };

function batchesOf(format: RowFormat, mutations: readonly CollectionMutation[]): MutationBatch[] {
  return (["insert", "update", "delete"] as const).flatMap((type) => {
    const ofType = mutations.filter((mutation) => mutation.type === type);
    if (ofType.length === 0) return [];
    return { type, keys: ofType.map(({ key }) => key), rows: ofType.map((mutation) => format.rowToSend(mutation)) };
  });
}

export class CollectionWriter {
  readonly #table: Table;
  readonly #db: Database | undefined;
  readonly #synced: () => Promise<unknown>;
  /** For each row with a write under way: the end of its latest request. It rejects if the row failed to be inserted. */
  readonly #latest = new Map<CollectionKey, Promise<void>>();

  /** `synced` waits until the collection has all that was acknowledged before it is called. */
  constructor(table: Table, db: Database | undefined, synced: () => Promise<unknown>) {
    this.#table = table;
    this.#db = db;
    this.#synced = synced;
  }

  /** Settles when TanStack DB can drop the optimistic rows, since the synced ones have the outcome. */
  async store(format: RowFormat, mutations: readonly CollectionMutation[]): Promise<void> {
    const batches = batchesOf(format, mutations);
    const earlier = mutations.map(({ type, key }) => {
      const latest = this.#latest.get(key);
      return type === "insert" ? latest?.catch(() => {}) : latest;
    });
    const sent = this.#sendAfter(earlier, format, batches);
    const writes = mutations.map(({ type, key }, index) => {
      // Changes to a row whose insert failed would reach somebody else's row. No other failure is passed on.
      const write = type === "insert" ? sent : sent.catch(() => earlier[index]);
      write.catch(() => {});
      this.#latest.set(key, write);
      return write;
    });
    try {
      await sent;
      await this.#synced();
      // TanStack DB takes longer to roll back than to confirm. An earlier write that failed must go first, or its
      // optimistic row would show again when this one's is dropped.
      if (earlier.some((write) => write !== undefined)) await sleep(clientHost, 0);
    } catch (error) {
      // Some rows may have been stored, and a refusal may be over a change that is still on its way here.
      if (!isTransient(error)) await this.#synced();
      throw error;
    } finally {
      for (const [index, { key }] of mutations.entries()) {
        if (this.#latest.get(key) === writes[index]) this.#latest.delete(key);
      }
    }
  }

  async #sendAfter(earlier: (Promise<void> | undefined)[], format: RowFormat, batches: MutationBatch[]): Promise<void> {
    // Not `Promise.all`, which would let later writes pass those that are still under way.
    for (const outcome of await Promise.allSettled(earlier)) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
    if (this.#db !== undefined && earlier.length > 1) return await this.#commit(this.#db, batches);
    for (const batch of batches) await this.#write(format, batch);
  }

  async #commit(db: Database, batches: MutationBatch[]): Promise<void> {
    const atomic = db.atomic();
    for (const { type, rows } of batches) {
      if (type === "insert") atomic.insert(this.#table, rows);
      else if (type === "update") atomic.patch(this.#table, rows, IF_EXISTS);
      else atomic.delete(this.#table, rows);
    }
    const result = await atomic.commit();
    if (result.ok) return;
    const { type, keys } = batches[result.step];
    throw type === "insert" ? this.#keyTaken([keys[result.row]]) : this.#rowGone(keys[result.row]);
  }

  async #write(format: RowFormat, { type, keys, rows }: MutationBatch): Promise<void> {
    if (type === "delete") {
      await this.#table.delete(rows);
    } else if (type === "insert") {
      const { changed } = await this.#table.insert(rows);
      if (changed < rows.length) throw this.#keyTaken(keys);
    } else {
      // Under versions, a patch also changes nothing when it loses. Only the stored row tells the two apart.
      const returning = format.definition.merge?.engine === "versioned";
      const { unchanged, returned } = await this.#table.patch(rows, { ...IF_EXISTS, returning });
      const gone = unchanged.find((index) => !returned?.[index]);
      if (gone !== undefined) throw this.#rowGone(keys[gone]);
    }
  }

  #keyTaken(candidates: CollectionKey[]): FreshetError {
    const which = candidates.length === 1 ? `the key ${candidates[0]}` : `one of the ${candidates.length} keys`;
    const message = `Cannot insert into ${this.#table.name}: ${which} is taken. Update that row, or use another key.`;
    return new FreshetError("conflict", message, { reason: "key_exists" });
  }

  #rowGone(key: CollectionKey): FreshetError {
    const message = `Cannot update the row ${key} of ${this.#table.name}: it was deleted. Insert it again.`;
    return new FreshetError("conflict", message, { reason: "row_deleted" });
  }
}
