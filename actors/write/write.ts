// A write call from start to end: check it whole, route its rows, hand each bucket its share, and put the answers
// together. Shares that meet a newer table state are routed again.
import { type ByteString, toUtf8 } from "../../storage/byte_string.ts";
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { FreshetError, hasCode, invalid, tooLarge } from "../../storage/errors.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { IDEMPOTENCY_KEY_BYTES_MAX } from "../../storage/limits.ts";
import { checkOperation } from "../../storage/merge/merge.ts";
import type { Rows, WriteOp } from "../../storage/schema/batch.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import { isPlainObject } from "../../storage/schema/untrusted.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { primaryKeys } from "../router/assigners.ts";
import { OrderedCall } from "../router/call_order.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import type { Split } from "../router/routes.ts";
import { type Call, workingBytes } from "../tablet/share.ts";
import { checkRows, defaultOp, startFingerprint } from "./call_checks.ts";
import { dispatch } from "./dispatch.ts";
import { earlierShares, mayHaveEarlierMarks } from "./earlier_layouts.ts";
import { type ChunkedRows, packAtOnce, packChunks } from "./large_call.ts";
import { Tally, type Written } from "./tally.ts";

/** What a call holds in memory besides its rows. */
const CALL_BYTES = 512;
/** A packed call takes no more of the write queue than this, so that small calls can pass it. */
const PACKED_QUEUE_SHARE = 2 / 3;

export interface WriteRequest {
  /** Default: `append` or `upsert`, whichever the table takes. */
  readonly op?: WriteOp;
  readonly columns?: readonly string[];
  /** An idempotency key as `markKey` or `jobMark` gives it. */
  readonly mark?: ByteString;
  /** Goes with `mark`: what a client's attempts of one call share. */
  readonly callId?: string;
  /** For a job's batch, the job's record. */
  readonly guard?: Check;
  /** A repeat of `mark` need not be compared, because something else fixes its rows. */
  readonly anyRows?: boolean;
  readonly lenient?: boolean;
  /** The state whose column names the rows have. Their values go to those columns, whatever they are called by now. */
  readonly namedBy?: TableState;
  /** The call, if it has been checked and packed already. */
  readonly packed?: Call;
  readonly signal?: AbortSignal;
}

export function markKey(idempotencyKey: unknown): ByteString | undefined {
  if (idempotencyKey === undefined) return undefined;
  if (typeof idempotencyKey !== "string" || idempotencyKey === "" || !idempotencyKey.isWellFormed()) {
    throw invalid("Cannot write: an idempotency key must be text that is not empty. Send one, or leave it out.");
  }
  const key = toUtf8(idempotencyKey);
  if (key.length <= IDEMPOTENCY_KEY_BYTES_MAX) return key;
  throw tooLarge(`Cannot write: the idempotency key passes ${IDEMPOTENCY_KEY_BYTES_MAX} bytes. Use a shorter one.`);
}

/** Checks a whole call against one state of its table. */
export function prepare(state: TableState, input: Rows, request: WriteRequest): Call {
  const { namedBy } = request;
  if (namedBy && namedBy.codecs !== state.codecs) {
    if (namedBy.keys.space !== state.keys.space) throw noSuchTable(state.metadata.name);
    return carriedOver(prepare(namedBy, input, request), state);
  }
  const { metadata } = state;
  const op = request.op ?? defaultOp(state);
  const clear = checkOperation(metadata, op, request.columns);
  const rows = checkRows(state, op, input);
  let mark: Call["mark"];
  if (request.mark !== undefined) {
    const print = startFingerprint(state, op, clear);
    if (!request.anyRows) print.rows(metadata.columns, rows, op === "patch");
    mark = { key: request.mark, fingerprint: print.toByteString(), callId: request.callId };
  }
  const { guard, lenient } = request;
  return { state, op, rows, keys: primaryKeys(state.codecs, rows), clear, mark, guard, lenient };
}

/** Like `prepare`, but a call that would take too much memory as cells is packed. */
function prepareToSend(table: OpenTable, state: TableState, input: Rows, request: WriteRequest): Call {
  const { sliceBytes } = table.context.tuning;
  const cellBytes = workingBytes(state, input.length);
  if (!request.packed && cellBytes <= 2 * sliceBytes) {
    const call = prepare(state, input, request);
    if (cellBytes + call.rows.bytes <= 2 * sliceBytes || input.length === 0) return call;
  }
  const call = request.packed ?? packAtOnce(request.namedBy ?? state, input, request, sliceBytes);
  if (call.state.keys.space !== state.keys.space) throw noSuchTable(table.name);
  return carriedOver(call, state);
}

/** The call as it would have been had it all landed just before the table was altered. */
function carriedOver(call: Call, state: TableState): Call {
  const from = call.state.metadata;
  if (from.schema.id === state.metadata.schema.id) return { ...call, state };
  const clear = call.clear?.map((index) => state.metadata.indexOfId(from.columns[index].id)).filter((at) => at >= 0);
  // Packed rows are matched to columns by id whenever they are unpacked.
  if (call.rows instanceof PackedRows) return { ...call, state, clear };
  const absent = new Array(call.rows.length).fill(call.op === "patch" ? undefined : null);
  const columns = state.metadata.columns.map(({ id }) => call.rows.columns[from.indexOfId(id)] ?? absent);
  const rows: BoundRows = { ...call.rows, columns };
  return { ...call, state, rows, clear };
}

/** The caller may reuse its rows as soon as `write` has returned its promise, and they may be read after that. */
function copied(input: Rows): Rows {
  return Array.isArray(input) ? input.map((row) => isPlainObject(row) ? { ...row } : row) : input;
}

/** An instance refreshes before it refuses. */
async function prepareFresh(table: OpenTable, input: Rows, request: WriteRequest): Promise<Call> {
  const state = await table.actor.state();
  try {
    return prepareToSend(table, state, input, request);
  } catch (error) {
    const fresh = await table.actor.refresh();
    if (fresh.codecs === state.codecs) throw error;
    return prepareToSend(table, fresh, input, request);
  }
}

function prepareWarm(table: OpenTable, input: Rows, request: WriteRequest): Call | undefined {
  const state = table.actor.cached;
  try {
    return state && prepareToSend(table, state, input, request);
  } catch (error) {
    if (error instanceof FreshetError) return undefined;
    throw error;
  }
}

/** The call takes its place among the table's writes at once, even if its rows are yet to come. */
export async function write(table: OpenTable, rows: Rows | Promise<Rows>, request: WriteRequest): Promise<Written> {
  const order = new OrderedCall(table.callOrder);
  try {
    if (rows instanceof Promise) rows = await rows;
    request.signal?.throwIfAborted();
    const warm = prepareWarm(table, rows, request);
    const input = !warm ? copied(rows) : Array.isArray(rows) ? rows.slice() : rows;
    return await carryOut(table, warm ?? await prepareFresh(table, input, request), input, request, order);
  } finally {
    order.end();
  }
}

/** The call takes its place among the table's writes once all its rows have been read and checked. */
export async function writeChunks(table: OpenTable, rows: ChunkedRows, request: WriteRequest): Promise<Written> {
  // The rows cannot be checked again, so the state must not be one that was replaced before the call began.
  const state = await table.actor.refresh();
  const packed = await packChunks(state, rows, request, table.context);
  return await write(table, [], { ...request, packed });
}

async function carryOut(
  table: OpenTable,
  call: Call,
  input: Rows,
  request: WriteRequest,
  order: OrderedCall,
): Promise<Written> {
  const tally = new Tally(call.rows.length);
  if (call.rows.length === 0) return table.actor.refresh().then(() => tally.result());
  const { queue } = table.router;
  const bytesMax = call.rows instanceof PackedRows ? table.context.tuning.queueBytes * PACKED_QUEUE_SHARE : Infinity;
  const bytes = Math.min(call.rows.bytes, bytesMax) + CALL_BYTES;
  const earlier = order.turnToQueue();
  if (earlier) await earlier;
  request.signal?.throwIfAborted();
  const room = queue.enter(bytes, request.signal);
  order.queued();
  if (room) await room;
  try {
    for (let left: readonly number[] = allRows(call.rows.length);;) {
      if (call.state === table.actor.cached && !call.state.current.intent) {
        await send(table, call, left, tally, order);
        if ((left = tally.takeStale(call.mark !== undefined)).length === 0) break;
      }
      const state = await table.actor.unsealed();
      const sameTable: boolean = state.keys.space === call.state.keys.space;
      if (!sameTable && tally.started) throw noSuchTable(table.name);
      const sameSchema: boolean = sameTable && state.metadata.schema.id === call.state.metadata.schema.id;
      // Its names may have been stale from the start, and a share in doubt may have landed under them all the same.
      if (!sameSchema && tally.onlyFailed) break;
      if (!sameTable) order.buckets = undefined;
      call = sameSchema || tally.started ? carriedOver(call, state) : prepareToSend(table, state, input, request);
    }
  } catch (error) {
    throw tally.interrupted(error);
  } finally {
    queue.leave(bytes);
  }
  const result = tally.result();
  table.context.counters.rowsWritten += result.rows;
  return result;
}

/** Routes those rows of the call, and resolves when `tally` has the result of each. */
function send(table: OpenTable, call: Call, rows: readonly number[], tally: Tally, order: OrderedCall): Promise<void> {
  let split: Split;
  try {
    split = table.routes(call.state).split(call.rows, rows);
  } catch (error) {
    // Values that are too large for this spec may not be part of a newer one.
    return table.actor.refresh().then((state) =>
      state === call.state ? Promise.reject(error) : tally.add(rows, { kind: "stale" })
    );
  }
  if (split.some(([route]) => !route.live) || (call.mark && mayHaveEarlierMarks(call, split))) {
    return sendSlowly(table, call, rows, split, tally, order);
  }
  return dispatch(call, split, tally, order);
}

/** The branch for partitions that are new to this instance, and for keyed writes after a layout change. */
async function sendSlowly(
  table: OpenTable,
  call: Call,
  rows: readonly number[],
  split: Split,
  tally: Tally,
  order: OrderedCall,
): Promise<void> {
  const { state } = call;
  const routes = table.routes(state);
  const wanted = split.map(([route]) => route);
  // A delete that leaves neither a mark nor a tombstone has no need of a partition that is not there.
  const creates = call.op !== "delete" || call.mark !== undefined || state.metadata.version >= 0;
  try {
    if (!creates) {
      // An earlier call may be about to create it.
      for (let earlier = order.turnToDispatch(); earlier; earlier = order.turnToDispatch()) await earlier;
      await routes.find(wanted);
    }
    const absent = wanted.some((route) => !route.live);
    const current = !absent || (creates ? await routes.create(state, wanted) : await table.actor.refresh() === state);
    if (!current) {
      if (creates) await table.actor.refresh();
      return tally.add(rows, { kind: "stale" });
    }
    if (call.mark && mayHaveEarlierMarks(call, split)) {
      const done = new Set<number>();
      for (const share of await earlierShares(routes, call, rows, split)) {
        const fresh = share.rows.filter((row) => !done.has(row));
        for (const row of fresh) done.add(row);
        // A later mark may speak for all the rows of an earlier one, whose changes still count.
        if (fresh.length > 0 || share.result.kind === "duplicate") tally.add(fresh, share.result);
      }
      split = split.map(([route, rows]) => [route, rows.filter((row) => !done.has(row))] as const);
    }
  } catch (error) {
    if (!hasCode(error, "not_found")) throw error;
    return tally.add(rows, { kind: "stale" });
  }
  for (const [route, rows] of split) if (!route.live) tally.add(rows, { kind: "applied", changed: 0, skipped: [] });
  await dispatch(call, split.filter(([route, rows]) => route.live && rows.length > 0), tally, order);
}
