// Rows by key. A proof reads the table's `current` record and the heads of the keys' buckets. The record shows that the
// keys were routed rightly, and each bucket catches up to its head before it answers. So with a warm cache, that is all
// that a lookup costs, and lookups share it. One that may be stale makes do with an earlier proof.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { invalid, tooLarge } from "../../storage/errors.ts";
import { LOOKUP_KEYS_MAX } from "../../storage/limits.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import { bindRows, type BoundRows } from "../../storage/schema/bind.ts";
import type { Integer } from "../../storage/schema/types.ts";
import type { Bucket, FoundValues } from "../bucket/bucket.ts";
import { expiryOf } from "../metadata/expiry.ts";
import { STALE_STATE, throwUnlessStale, withTableState } from "../metadata/staleness.ts";
import type { TableState } from "../metadata/table_state.ts";
import { assignByHash, primaryKeys } from "../router/assigners.ts";
import { allRows } from "../router/paths.ts";
import type { Proof } from "../router/proofs.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import type { Route, Routes, Split } from "../router/routes.ts";
import type { CheckedHead } from "../wal/head.ts";
import { loadForLookups } from "./cold_table.ts";
import { LookupMeter, NoRoom } from "./lookup_meter.ts";

export interface FoundRows {
  /** What decodes the values. */
  readonly state: TableState;
  /** The stored row of each key, or undefined. */
  readonly values: (ByteString | undefined)[];
  /** Dispose of it when the values are no longer held. */
  readonly meter: LookupMeter;
}

/** What a lookup found in a table with a ttl. A reader that decodes the rows can test them itself, which costs less. */
export class ExpiringRows implements FoundRows {
  #values: FoundRows["values"] | undefined;

  /** `stored` has the expired rows too. */
  constructor(
    readonly state: TableState,
    readonly stored: FoundRows["values"],
    readonly meter: LookupMeter,
    readonly lastExpired: Integer,
  ) {}

  get values(): FoundRows["values"] {
    const expiry = expiryOf(this.state.metadata)!;
    return this.#values ??= this.stored.map((row) => row && expiry.hasExpired(row, this.lastExpired) ? undefined : row);
  }
}

/** An answer that was proved fresh less than `staleMs` ago will do. With `hadNoRoom`, it waits for room first. */
export async function lookup(table: OpenTable, input: Rows, staleMs = 0, hadNoRoom = false): Promise<FoundRows> {
  if (input.length > LOOKUP_KEYS_MAX) {
    throw tooLarge(`Cannot look up ${input.length} keys at once: the limit is ${LOOKUP_KEYS_MAX}. Split them.`);
  }
  if (!table.actor.cached) await loadForLookups(table);
  for (let reserves = hadNoRoom;; reserves = true) {
    const meter = new LookupMeter(table.context);
    try {
      if (reserves) await meter.reserve(input.length);
      return await withTableState(
        table.actor,
        (state) => new Lookup(table, bindKeys(state, input), staleMs, meter).run(),
      );
    } catch (error) {
      meter[Symbol.dispose]();
      if (!(error instanceof NoRoom)) throw error;
    }
  }
}

/** Keys that have been checked under one state of their table. */
export interface BoundKeys {
  readonly state: TableState;
  readonly rows: BoundRows;
  readonly keys: readonly ByteString[];
  /**
   * With a ttl, the highest cell that had expired before their rows were read. By a later time, a row might seem to have
   * expired that another instance had refreshed.
   */
  readonly lastExpired: Integer | undefined;
}

export function bindKeys(state: TableState, input: Rows): BoundKeys {
  const { keyed, metadata, codecs } = state;
  if (!keyed) throw invalid(`Cannot look up rows of ${metadata.name}: it is a log table. Scan it with a where.`);
  const rows = bindRows(metadata, "key", input);
  const lastExpired = expiryOf(metadata)?.lastExpiredAt(state.blobs.store.host.now());
  return { state, rows, keys: primaryKeys(codecs, rows), lastExpired };
}

/** Ends a lookup of one key, whose `proof` has come. If it must start again, it does so from `key`. */
export async function lookupUnder(
  table: OpenTable,
  key: unknown,
  bound: BoundKeys,
  bucket: BucketRef,
  proof: Proof,
  asker: Bucket,
): Promise<FoundRows> {
  const meter = new LookupMeter(table.context);
  try {
    const outcome = await new Lookup(table, bound, 0, meter).runUnder(bucket, proof, asker);
    if (outcome !== STALE_STATE) return outcome;
  } catch (error) {
    meter[Symbol.dispose]();
    if (error instanceof NoRoom) return lookup(table, [key], 0, true);
    await throwUnlessStale(table.actor, bound.state, error);
  }
  meter[Symbol.dispose]();
  return lookup(table, [key]);
}

/** The keys that go to one bucket, by their indexes. */
interface BucketKeys {
  readonly bucket: BucketRef;
  readonly rows: readonly number[];
  /** Undefined until there is a proof. */
  head: CheckedHead | undefined;
  /** Its actor when the proof was asked for. A later one may not know of a write that has overtaken the proof. */
  asker: Bucket | undefined;
}

type LookupOutcome = FoundRows | typeof STALE_STATE;

/** One try, under one state of the table. It awaits only what is not in memory. */
class Lookup {
  readonly #buckets: BucketKeys[] = [];

  constructor(
    private readonly table: OpenTable,
    private readonly bound: BoundKeys,
    private readonly staleMs: number,
    private readonly meter: LookupMeter,
  ) {}

  runUnder(bucket: BucketRef, proof: Proof, asker: Bucket): LookupOutcome | Promise<LookupOutcome> {
    this.#buckets.push({ bucket, rows: [0], head: undefined, asker });
    return this.#readUnder(proof);
  }

  run(): LookupOutcome | Promise<LookupOutcome> {
    const { state, rows } = this.bound;
    const routes = this.table.routes(state);
    const split = routes.paths().split(rows, allRows(rows.length));
    const unknown: Route[] = [];
    for (const [route] of split) if (!route.live && !routes.wasAbsent(route, this.staleMs)) unknown.push(route);
    if (unknown.length > 0) return this.#findPartitions(routes, split, unknown);
    this.#assign(split);
    const isProved = split.length > 0 && this.#buckets.every(({ head }) => head !== undefined);
    return isProved ? this.#read() : this.#prove(routes).then((proof) => this.#readUnder(proof));
  }

  async #findPartitions(routes: Routes, split: Split, unknown: readonly Route[]): Promise<LookupOutcome> {
    const noteAbsent = routes.watchAbsence(unknown);
    await routes.find(unknown);
    this.#assign(split);
    const outcome = await this.#readUnder(await this.#prove(routes));
    if (outcome !== STALE_STATE) noteAbsent();
    return outcome;
  }

  #assign(split: Split): void {
    const { bound, bound: { state }, staleMs } = this;
    for (const [{ live }, partitionRows] of split) {
      if (!live) continue;
      for (const [index, rows] of assignByHash(state.codecs, bound, partitionRows, live.total)) {
        const bucket = live.at(index);
        const head = staleMs > 0 ? bucket.actor.provedHead(state, staleMs) : undefined;
        this.#buckets.push({ bucket, rows, head, asker: undefined });
      }
    }
  }

  #prove({ proofs }: Routes): Promise<Proof> {
    const unproved = this.#buckets.filter(({ head }) => !head);
    for (const keys of unproved) {
      keys.asker = keys.bucket.actor;
      keys.asker.warmUp();
    }
    return proofs.prove(unproved.map(({ bucket }) => bucket.headKey));
  }

  #readUnder(proof: Proof): LookupOutcome | Promise<LookupOutcome> {
    const { state } = this.bound;
    if (proof.current.versionstamp === state.check.versionstamp) return this.#read(proof);
    return Promise.resolve(this.table.actor.observe(proof.current))
      .then((fresh) => state.hasSameLayoutAs(fresh) ? this.#read(proof) : STALE_STATE);
  }

  #read(proof?: Proof): LookupOutcome | Promise<LookupOutcome> {
    const { state, keys } = this.bound;
    const values = new Array<ByteString | undefined>(keys.length).fill(undefined);
    const noteBytes = this.meter.startCount();
    const waits: Promise<void>[] = [];
    let isAhead = false;
    this.#buckets.forEach(({ bucket, rows, head, asker }, index) => {
      const take = (found: FoundValues): void => {
        noteBytes(index, copyRows(found, rows, values));
        isAhead ||= found.isAhead;
      };
      try {
        const { actor } = bucket;
        const proved = head ??
          actor.takeProof(proof!.heads.get(bucket.headKey)!, state, actor === asker ? proof!.time : -Infinity);
        const bucketKeys = rows.length === keys.length ? keys : rows.map((row) => keys[row]);
        const found = actor.lookupRows(proved, bucketKeys, (bytes) => noteBytes(index, bytes));
        if (found instanceof Promise) waits.push(found.then(take));
        else take(found);
      } catch (error) {
        // Thrown here, it would leave the other buckets' failures with nobody to hear them.
        waits.push(Promise.reject(error));
      }
    });
    if (waits.length === 0 && !isAhead) return this.#found(values);
    return Promise.all(waits).then(async () => {
      // Rows from past the head may be of a schema that the state does not have.
      if (isAhead && !state.hasSameLayoutAs(await this.table.actor.refresh())) return STALE_STATE;
      return this.#found(values);
    });
  }

  #found(values: (ByteString | undefined)[]): FoundRows {
    const { bound: { state, lastExpired }, meter } = this;
    this.table.context.counters.rowsRead += values.length;
    meter.settle();
    return lastExpired === undefined ? { state, values, meter } : new ExpiringRows(state, values, meter, lastExpired);
  }
}

/** Puts a bucket's rows in their places among all the keys' values, and returns their bytes. */
function copyRows(found: FoundValues, places: readonly number[], values: (ByteString | undefined)[]): number {
  let bytes = 0;
  for (let nth = 0; nth < places.length; nth++) {
    const value = found.values[nth];
    if (!isRow(value)) continue;
    values[places[nth]] = value;
    bytes += value.length;
  }
  return bytes;
}
