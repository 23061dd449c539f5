// The TableActor owns what an instance knows of one table: its `current` record, and the metadata that that names.
//
// What it knows is only a cache, and it does not poll. Callers prove a state fresh by checking or reading the record in
// a round trip that they make anyway, and hand what they read to `observe`. A state is immutable, and is replaced only by
// one with a later versionstamp, so readings may arrive in any order. A layout change that has been decided is finished
// here before anyone is given its state.
import { FreshetError, hasCode } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import { Blobs, Missing } from "../../storage/kv/blobs.ts";
import { decodeCommit, together } from "../../storage/kv/commit.ts";
import { type Key, keys, TableKeys } from "../../storage/kv/keys.ts";
import { parseJsonBytes } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { discard } from "../../storage/kv/trash.ts";
import { WriteNotes } from "../../storage/kv/write_notes.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import { type Current, currentOf, TableCodecs, TableState } from "./table_state.ts";

/** Each fails with `not_found` if there is no such table. */
export interface TableMessages {
  /** The cached state, or a fresh one if there is none. Callers that share a load go on in the order they came. */
  state(): TableState | Promise<TableState>;
  /** Reads the record. */
  refresh(): Promise<TableState>;
  /** A state at least as new as `entry`, a reading of the record. */
  observe(entry: KvEntry): TableState | Promise<TableState>;
  /** A state with no layout change under way. It may be stale, which a commit that checks it finds out. */
  unsealed(): Promise<TableState>;
  /** Like `unsealed`, after a `refresh`. */
  latestUnsealed(): Promise<TableState>;
}

export function noSuchTable(name: string): FreshetError {
  return new FreshetError("not_found", `There is no table ${JSON.stringify(name)}. Create it first.`, { table: name });
}

/** The answer to a message, or undefined if there is no such table. */
export function ifTableExists(answer: TableState | Promise<TableState>): Promise<TableState | undefined> {
  return Promise.resolve(answer).catch((error) => hasCode(error, "not_found") ? undefined : Promise.reject(error));
}

const SEAL_POLL_MS_MAX = 50;

export class TableActor implements TableMessages {
  readonly key: Key;
  readonly #mailbox = new Mailbox();
  #state: TableState | undefined;
  /** Reads that callers share. Their results reach `#state` through the mailbox, like any other. */
  #loading: Promise<TableState> | undefined;
  #unsealing: Promise<TableState> | undefined;

  /** `onMissing` is told whenever the table turns out not to exist. */
  constructor(readonly context: Context, readonly name: string, private readonly onMissing: () => void) {
    this.key = keys.table(name);
  }

  get cached(): TableState | undefined {
    return this.#state;
  }

  state(): TableState | Promise<TableState> {
    if (this.#state) return this.#state;
    // The shared read may have begun before the table was created, so only a read of the caller's own may refuse it.
    if (this.#loading) return this.#loading.catch(() => this.refresh());
    this.#loading = this.refresh().finally(() => {
      this.#loading = undefined;
    });
    // One step, as the `catch` of those who join is, so that the first caller stays first.
    return this.#loading.then();
  }

  async refresh(): Promise<TableState> {
    return this.observe(await this.context.store.get(this.key));
  }

  observe(entry: KvEntry): TableState | Promise<TableState> {
    if (entry.versionstamp === this.#state?.check.versionstamp) return this.#state;
    return this.#mailbox.run(() => this.#adopt(entry));
  }

  async unsealed(): Promise<TableState> {
    const state = await this.state();
    if (!state.current.intent) return state;
    this.#unsealing ??= this.#waitForSeal(state).finally(() => {
      this.#unsealing = undefined;
    });
    return this.#unsealing;
  }

  async latestUnsealed(): Promise<TableState> {
    await this.refresh();
    return this.unsealed();
  }

  async #adopt(first: KvEntry): Promise<TableState> {
    const { store } = this.context;
    for (let entry = first;;) {
      if (entry.value === null) {
        this.#state = undefined;
        this.onMissing();
        throw noSuchTable(this.name);
      }
      if (this.#state && this.#state.check.versionstamp! >= entry.versionstamp!) return this.#state;
      let missing: Missing | undefined;
      try {
        const state = await this.#build(entry);
        if (!state.current.intent?.steps) {
          this.#wipeCacheIfDue(state);
          this.#state = state;
          return state;
        }
        await this.#applyStep(state);
      } catch (error) {
        // With nothing cached, later calls meet the feature gate before they stage anything.
        if (hasCode(error, "unsupported_format")) this.#state = undefined;
        if (!(error instanceof Missing)) throw error;
        missing = error;
      }
      const newer = await store.get(this.key);
      if (missing && newer.versionstamp === entry.versionstamp) throw missing;
      entry = newer;
    }
  }

  /** The cache does not know which table its pieces are of, so after an erasure they all go. */
  #wipeCacheIfDue(next: TableState): void {
    const wipesOf = ({ metadata }: TableState): number => metadata.data.erasures?.wipes ?? 0;
    if (this.#state && wipesOf(next) > wipesOf(this.#state)) this.context.cache.wipe();
  }

  async #build(entry: KvEntry): Promise<TableState> {
    const { key, versionstamp } = entry;
    const current = currentOf(entry)!;
    const known = this.#state?.current.space === current.space ? this.#state : undefined;
    const { store, host } = this.context;
    const blobs = known?.blobs ?? new Blobs(store, new TableKeys(current.space), new WriteNotes(host, this.name));
    let codecs = known?.current.metadata.id === current.metadata.id ? known.codecs : undefined;
    if (!codecs) {
      this.context.counters.metadataLoads++;
      codecs = new TableCodecs(TableMetadata.fromJSON(parseJsonBytes(await blobs.read(current.metadata))));
    }
    return new TableState({ key, versionstamp }, current, codecs, blobs);
  }

  /** The record counts the steps, and each step's commit checks it, so each is applied once. */
  async #applyStep(state: TableState): Promise<void> {
    const { id, steps, done } = state.current.intent as Required<Extract<Current["intent"], { done: number }>>;
    const step = decodeCommit(await state.blobs.read(steps[done]));
    const sets = done + 1 < steps.length
      ? [state.with({ intent: { id, steps, done: done + 1 } })]
      : [state.with({ intent: undefined }), discard(state.blobs, { blobs: steps })];
    await this.context.store.tryCommit("finish a layout change", together(step, { checks: [state.check], sets }));
  }

  async #waitForSeal(sealed: TableState): Promise<TableState> {
    const { host, store, tuning } = this.context;
    let state = sealed;
    let since = host.now();
    for (let attempt = 0; state.current.intent; attempt++) {
      if (Math.abs(host.now() - since) > tuning.sealMs) {
        const abort = { checks: [state.check], sets: [state.with({ intent: undefined })] };
        await store.tryCommit("abort a stalled layout change", abort);
      } else if (attempt > 0) await backOff(host, attempt, SEAL_POLL_MS_MAX);
      const next = await this.refresh();
      if (next !== state) since = host.now();
      state = next;
    }
    return state;
  }
}
