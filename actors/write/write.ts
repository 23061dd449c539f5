// A write call from start to end: check it whole, wait for room, route its rows, hand each bucket its share, and put
// the answers together. A share commits only under the table state that it was routed by. If that has changed it comes
// back unapplied, and only its rows are routed again, so no row is applied twice.
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { FreshetError } from "../../storage/errors.ts";
import type { Reservation } from "../../storage/room.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import { isPlainObject } from "../../storage/schema/untrusted.ts";
import { type Context, patience } from "../context.ts";
import { withTableState } from "../metadata/staleness.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { OrderedCall } from "../router/call_order.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import { type Call, workingBytes } from "../tablet/share.ts";
import { carriedOver, checkCall, type WriteRequest } from "./check.ts";
import { routeRows } from "./dispatch.ts";
import { type ChunkedRows, packAtOnce, packChunks } from "./large_call.ts";
import { Tally, type Written } from "./tally.ts";

/** What a call holds in memory besides its rows. */
export const CALL_BYTES = 512;

/** A large call takes no more of the write queue than this, so that small calls can pass it. */
export function largeCallBytes({ tuning }: Context): number {
  return tuning.queueBytes * 2 / 3;
}

/** Like `checkCall`, but a call that would take too much memory as cells is packed. */
function checkOrPack(table: OpenTable, state: TableState, input: Rows, request: WriteRequest): Call {
  if (request.fold) return checkCall(state, input, request);
  const { sliceBytes } = table.context.tuning;
  const cellBytes = workingBytes(state, input.length);
  if (!request.packed && cellBytes <= 2 * sliceBytes) {
    const call = checkCall(state, input, request);
    if (cellBytes + call.rows.bytes <= 2 * sliceBytes || input.length === 0) return call;
  }
  const call = request.packed ?? packAtOnce(request.namedBy ?? state, input, request, sliceBytes);
  if (call.state.keys.space !== state.keys.space) throw noSuchTable(table.name);
  return carriedOver(call, state);
}

/** The caller may reuse its rows as soon as `write` has returned its promise, and they may be read after that. */
function copied(input: Rows): Rows {
  return Array.isArray(input) ? input.map((row) => isPlainObject(row) ? { ...row } : row) : input;
}

function checkIfWarm(table: OpenTable, input: Rows, request: WriteRequest): Call | undefined {
  const state = table.actor.cached;
  try {
    return state && checkOrPack(table, state, input, request);
  } catch (error) {
    if (error instanceof FreshetError) return undefined;
    throw error;
  }
}

/** The call takes its place among the table's writes at once, even if its rows are yet to come. */
export async function write(table: OpenTable, sent: Rows | Promise<Rows>, request: WriteRequest): Promise<Written> {
  const order = new OrderedCall(table.callOrder);
  try {
    const rows = sent instanceof Promise ? await sent : sent;
    request.signal?.throwIfAborted();
    const warm = checkIfWarm(table, rows, request);
    const input = !warm ? copied(rows) : Array.isArray(rows) ? rows.slice() : rows;
    const checkUnder = (state: TableState): Call => checkOrPack(table, state, input, request);
    const call = warm ?? await withTableState(table.actor, checkUnder);
    return await deliver(table, call, order, checkUnder, request.signal);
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

/** It answers at once if there is room. */
export function enterWriteQueue(
  context: Context,
  bytes: number,
  signal: AbortSignal | undefined,
): Reservation | Promise<Reservation> {
  const atOnce = context.rooms.writes.tryEnter(bytes);
  if (atOnce) return atOnce;
  const why = "writes are arriving faster than KV takes them. Nothing was stored; try again shortly.";
  const waiting = patience(context, `Cannot write: ${why}`);
  // Waiting callers hold their rows too, so only two queuefuls may wait.
  if (context.rooms.writes.waitingBytes > 2 * context.tuning.queueBytes) throw waiting.refusal();
  return context.rooms.writes.enter(bytes, waiting, signal);
}

/** Waits for room, and routes the call's rows until each has its answer. `checkUnder` checks them for another state. */
async function deliver(
  table: OpenTable,
  first: Call,
  order: OrderedCall,
  checkUnder: (state: TableState) => Call,
  signal: AbortSignal | undefined,
): Promise<Written> {
  const { actor, context, context: { counters } } = table;
  const tally = new Tally(first.rows.length);
  if (first.rows.length === 0) return actor.refresh().then(() => tally.result(first));
  const bytesMax = first.rows instanceof PackedRows ? largeCallBytes(context) : Infinity;
  const bytes = Math.min(first.rows.bytes, bytesMax) + CALL_BYTES;
  const earlier = order.turnToQueue();
  if (earlier) await earlier;
  signal?.throwIfAborted();
  const room = enterWriteQueue(context, bytes, signal);
  const earlierCommits = table.callOrder.claims.over(first.keys);
  order.queued();
  const reservation = room instanceof Promise ? await room : room;
  counters.writesUnderWay++;
  let call = first;
  try {
    if (earlierCommits) await earlierCommits;
    for (let left: readonly number[] = allRows(first.rows.length);;) {
      if (call.state === actor.cached && !call.state.current.intent) {
        await routeRows(table, call, left, tally, order);
        left = tally.takeStale(call.mark !== undefined);
        if (left.length === 0) break;
      }
      const state = await actor.unsealed();
      const sameTable: boolean = state.keys.space === call.state.keys.space;
      if (!sameTable && tally.started) throw noSuchTable(table.name);
      const sameSchema: boolean = sameTable && state.metadata.schema.id === call.state.metadata.schema.id;
      // Its names may have been stale from the start, and a share in doubt may have landed under them all the same.
      if (!sameSchema && tally.onlyFailed) break;
      if (!sameTable) order.buckets = undefined;
      call = sameSchema || tally.started ? carriedOver(call, state) : checkUnder(state);
    }
  } catch (error) {
    throw tally.interrupted(error);
  } finally {
    counters.writesUnderWay--;
    reservation.resize(0);
  }
  const result = tally.result(call);
  counters.rowsWritten += result.rows;
  // The first call's rows may be of a schema that this one's state does not have.
  return result.returned && tally.metMark ? tally.result({ ...call, state: await actor.refresh() }) : result;
}
