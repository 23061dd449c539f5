// The quick way to one row, for a warm bucket. The gets that wait for one proof of one bucket are read as a batch, while
// that proof is in flight. If it then shows the head that they were read at, they are answered at once. Any other get
// goes on as an ordinary lookup.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { MIB } from "../../storage/limits.ts";
import { isPlainObject } from "../../storage/schema/untrusted.ts";
import { isExpired } from "../metadata/expiry.ts";
import type { TableState } from "../metadata/table_state.ts";
import { bucketOfKey } from "../router/assigners.ts";
import type { Proof } from "../router/proofs.ts";
import type { BucketRef } from "../router/residents.ts";
import type { OpenTable } from "../router/router.ts";
import { type CheckedHead, exists } from "../wal/head.ts";
import { bindKeys, type BoundKeys, ExpiringRows, type FoundRows, lookup, lookupUnder } from "./lookup.ts";
import { NoRoom } from "./lookup_meter.ts";

type GotRow = Record<string, unknown> | null;

interface WaitingGet {
  readonly key: unknown;
  readonly bound: BoundKeys;
  readonly answer: (row: GotRow | Promise<GotRow>) => void;
}

interface RowsAtHand {
  readonly position: number;
  /** Undefined for a row that only KV has. */
  readonly rows: readonly (GotRow | undefined)[];
}

/** Rows that are read ahead take no room among the lookups, so there may be only so many. */
const READ_AHEAD_BYTES_MAX = MIB;
const FIRST_ROW = [0];

/** By bucket, the gets whose proof has not been sent. */
const gathering = new WeakMap<BucketRef, WaitingGet[]>();

export function toRow({ codecs }: TableState, value: ByteString | undefined): GotRow {
  return isRow(value) ? codecs.makeRow(codecs.decoder.decode(value)) : null;
}

export function foundRows(found: FoundRows): GotRow[] {
  const { state, meter } = found;
  meter[Symbol.dispose]();
  if (found instanceof ExpiringRows) return found.stored.map((value) => toUnexpiredRow(state, value, found));
  return found.values.map((value) => toRow(state, value));
}

/** The caller may reuse its key as soon as `get` has returned, and a lookup that starts again reads it after that. */
function copied(key: unknown): unknown {
  if (!isPlainObject(key)) return key;
  const copy = { ...key };
  for (const name in copy) {
    const value = copy[name];
    if (value instanceof Uint8Array) copy[name] = new Uint8Array(value);
    else if (value instanceof Date) copy[name] = new Date(value);
  }
  return copy;
}

async function getSlowly(table: OpenTable, key: unknown, staleMs: number): Promise<GotRow> {
  return foundRows(await lookup(table, [copied(key)], staleMs))[0];
}

function toUnexpiredRow(
  state: TableState,
  value: ByteString | undefined,
  { lastExpired }: Pick<BoundKeys, "lastExpired">,
): GotRow {
  if (lastExpired === undefined || !isRow(value)) return toRow(state, value);
  const cells = state.codecs.decoder.decode(value);
  return isExpired(cells[state.metadata.ttl!.column], lastExpired) ? null : state.codecs.makeRow(cells);
}

function checkReadAhead(bytes: number): void {
  if (bytes > READ_AHEAD_BYTES_MAX) throw new NoRoom();
}

/** If it fails it gives nothing, and the ordinary lookup meets the failure if it is real. */
function rowsAtHand(state: TableState, bucket: BucketRef, gets: readonly BoundKeys[]): RowsAtHand | undefined {
  try {
    const peeked = bucket.actor.peek(gets.map(({ keys }) => keys[0]), checkReadAhead);
    if (!peeked) return undefined;
    let bytes = 0;
    const rows = peeked.values.map((value, nth): GotRow | undefined => {
      bytes += value?.length ?? 0;
      return bytes > READ_AHEAD_BYTES_MAX ? undefined : toUnexpiredRow(state, value, gets[nth]);
    });
    for (const index of peeked.unknown) rows[index] = undefined;
    return { position: peeked.position, rows };
  } catch {
    return undefined;
  }
}

function isAt(atHand: RowsAtHand | undefined, head: CheckedHead): atHand is RowsAtHand {
  return atHand?.position === head.position && exists(head);
}

/** An answer that was proved fresh less than `staleMs` ago will do. */
export function getRow(table: OpenTable, key: unknown, staleMs: number): GotRow | Promise<GotRow> {
  const state = table.actor.cached;
  if (!state) return getSlowly(table, key, staleMs);
  let bound: BoundKeys;
  let bucket: BucketRef | undefined;
  try {
    bound = bindKeys(state, [key]);
    const { live } = table.routes(state).paths().split(bound.rows, FIRST_ROW)[0][0];
    bucket = live?.at(bucketOfKey(state.codecs, bound.keys[0], live.total));
  } catch {
    // The state may be stale.
    return getSlowly(table, key, staleMs);
  }
  if (!bucket) return getSlowly(table, key, staleMs);
  const head = staleMs > 0 && bucket.actor.provedHead(state, staleMs);
  if (!head) {
    const gets = gathering.get(bucket) ?? gather(table, state, bucket);
    return new Promise((answer) => gets.push({ key: copied(key), bound, answer }));
  }
  const atHand = rowsAtHand(state, bucket, [bound]);
  if (!isAt(atHand, head) || atHand.rows[0] === undefined) return getSlowly(table, key, staleMs);
  table.context.counters.rowsRead++;
  return atHand.rows[0];
}

/** Starts a batch of gets, which is open until its proof is sent. */
function gather(table: OpenTable, state: TableState, bucket: BucketRef): WaitingGet[] {
  const gets: WaitingGet[] = [];
  const asker = bucket.actor;
  let atHand: RowsAtHand | undefined;
  const read = (): void => {
    atHand = rowsAtHand(state, bucket, gets.map(({ bound }) => bound));
  };
  const provedRows = ({ current, heads, time }: Proof): RowsAtHand["rows"] => {
    if (current.versionstamp !== state.check.versionstamp || bucket.actor !== asker) return [];
    const head = asker.takeProof(heads.get(bucket.headKey)!, state, time);
    if (atHand && atHand.position < head.position) read();
    return isAt(atHand, head) ? atHand.rows : [];
  };
  const finish = async ({ key, bound }: WaitingGet, proof: Proof): Promise<GotRow> =>
    foundRows(await lookupUnder(table, key, bound, bucket, proof, asker))[0];
  asker.warmUp();
  gathering.set(bucket, gets);
  table.routes(state).proofs.proveOne(bucket.headKey, () => {
    gathering.delete(bucket);
    read();
  }).then((proof) => {
    const rows = provedRows(proof);
    gets.forEach((get, index) => {
      const row = rows[index];
      if (row === undefined) return get.answer(finish(get, proof));
      table.context.counters.rowsRead++;
      get.answer(row);
    });
  }).catch((error) => gets.forEach((get) => get.answer(Promise.reject(error))));
  return gets;
}
