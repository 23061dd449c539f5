// A group's record, and what one worker's sync makes of it. Only a slot's owner can move its cursor, so a wrong clock may
// hand a slot on early or late, but never loses a change.
import { conflict, expired, invalid } from "../../../storage/errors.ts";
import type { Host } from "../../../storage/host.ts";
import { decodeRecord, encodeRecord } from "../../../storage/kv/records.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { isLeased, lease } from "../consumers.ts";
import { type Cursor, isBehind, parseCursor } from "../cursor.ts";
import { LEASE_SLACK, SLOTS, type SyncReply, type SyncRequest, withinRoom } from "./protocol.ts";

/** Those past the number of slots only stand by. */
const WORKERS_MAX = 128;

interface Member {
  readonly id: string;
  readonly until: number;
  readonly leaseMs: number;
}

interface GroupSlot {
  readonly cursor: string;
  readonly through?: string;
  readonly alsoDone?: readonly string[];
  readonly owner?: string;
  readonly grant?: string;
}

export interface GroupRecord {
  /** The digest of its `where`. */
  readonly where: string;
  /** In the order in which they joined. */
  readonly workers: readonly Member[];
  readonly slots: readonly GroupSlot[];
}

/** Slots that differ only in what they have handled are stored once, since most have the same cursor and owner. */
interface PackedGroup extends Omit<GroupRecord, "slots"> {
  readonly kinds: readonly { readonly cursor: number; readonly owner?: number; readonly grant?: string }[];
  readonly cursors: readonly string[];
  readonly slots: readonly (readonly [kind: number, through?: string | null, alsoDone?: readonly string[]])[];
}

function indexIn(known: Map<string, number>, text: string): number {
  if (!known.has(text)) known.set(text, known.size);
  return known.get(text)!;
}

export function encodeGroup({ where, workers, slots }: GroupRecord): Uint8Array {
  const [cursors, kinds] = [new Map<string, number>(), new Map<string, number>()];
  const stored = slots.map(({ cursor, through, alsoDone, owner, grant }): PackedGroup["slots"][number] => {
    const worker = owner === undefined ? undefined : workers.findIndex(({ id }) => id === owner);
    const kind = indexIn(kinds, JSON.stringify({ cursor: indexIn(cursors, cursor), owner: worker, grant }));
    if (alsoDone) return [kind, through ?? null, alsoDone];
    return through === undefined ? [kind] : [kind, through];
  });
  const lists = { cursors: [...cursors.keys()], kinds: [...kinds.keys()].map((kind) => JSON.parse(kind)) };
  return encodeRecord({ where, workers, ...lists, slots: stored } satisfies PackedGroup);
}

export function decodeGroup(value: Uint8Array): GroupRecord {
  const { where, workers, cursors, kinds, slots } = decodeRecord<PackedGroup>(value);
  const slotOf = ([kind, through, alsoDone]: PackedGroup["slots"][number]): GroupSlot => {
    const { cursor, owner, grant } = kinds[kind];
    const place = { cursor: cursors[cursor], through: through ?? undefined, alsoDone };
    return { ...place, owner: owner === undefined ? undefined : workers[owner].id, grant };
  };
  return { where, workers, slots: slots.map(slotOf) };
}

export async function listGroups({ blobs, keys }: TableState): Promise<(GroupRecord & { name: string })[]> {
  const entries = await Array.fromAsync(blobs.store.list(keys.all("group")));
  return entries.map(({ key, value }) => ({ ...decodeGroup(value), name: key.at(-1) as string }));
}

export function newGroup(where: string, cursor: string): GroupRecord {
  return { where, workers: [], slots: Array.from({ length: SLOTS }, () => ({ cursor })) };
}

export function earliestOf(slots: readonly { readonly cursor: string }[]): { text: string; cursor: Cursor } {
  const distinct = [...new Set(slots.map(({ cursor }) => cursor))].map((text) => ({
    text,
    cursor: parseCursor(text)!,
  }));
  return distinct.reduce((earliest, one) => isBehind(one.cursor, earliest.cursor) ? one : earliest);
}

/** The record with only those workers, and the others' slots free. */
export function withWorkers(record: GroupRecord, workers: readonly Member[]): GroupRecord {
  const slots = record.slots.map((slot) => workers.some(({ id }) => id === slot.owner) ? slot : freed(slot));
  return { ...record, workers, slots };
}

function freed({ cursor, through, alsoDone }: GroupSlot): GroupSlot {
  return { cursor, through, alsoDone };
}

function withProgress(record: GroupRecord, { worker, progress = [] }: SyncRequest): GroupRecord {
  const slots = [...record.slots];
  for (const { slot, grant, cursor, through, alsoDone, release } of progress) {
    const stored = slots[slot];
    if (stored.owner !== worker || stored.grant !== grant) continue;
    // A sync that was given up on may arrive after a later one.
    const isOlder = isBehind(parseCursor(cursor)!, parseCursor(stored.cursor)!);
    const moved = isOlder ? stored : { ...stored, cursor, through, alsoDone };
    slots[slot] = release ? freed(moved) : moved;
  }
  return { ...record, slots: withinRoom(slots) };
}

/** A lease that is nearly new is left as it is, so that a worker which only waits for its share makes no commit. */
function withLease(host: Host, workers: readonly Member[], { worker: id, leaseMs }: SyncRequest): readonly Member[] {
  const renewed = { id, ...lease(host, leaseMs) };
  const known = workers.find((worker) => worker.id === id);
  if (!known) {
    if (workers.length < WORKERS_MAX) return [...workers, renewed];
    throw conflict("in_use", `Cannot join the group: it has ${WORKERS_MAX} workers, which is the most. Stop some.`);
  }
  const isFresh = known.leaseMs === renewed.leaseMs &&
    Math.abs(renewed.until - known.until) < known.leaseMs * LEASE_SLACK;
  return isFresh ? workers : workers.with(workers.indexOf(known), renewed);
}

/** The earliest workers get the slots that do not divide evenly. */
function shareOf({ workers }: GroupRecord, worker: string): number {
  const rank = workers.findIndex(({ id }) => id === worker);
  return rank < 0 ? 0 : Math.floor(SLOTS / workers.length) + Number(rank < SLOTS % workers.length);
}

/** Making it twice does no more than making it once. Slots that the worker takes get `grant`. */
export function synced(host: Host, stored: GroupRecord, request: SyncRequest, grant: string): GroupRecord {
  const { worker, leave } = request;
  const others = stored.workers.filter((one) => one.id === worker ? !leave : isLeased(host, one));
  const record = withWorkers(withProgress(stored, request), leave ? others : withLease(host, others, request));
  let lacking = shareOf(record, worker) - record.slots.filter(({ owner }) => owner === worker).length;
  const slots = record.slots.map((slot) =>
    slot.owner === undefined && lacking-- > 0 ? { ...slot, owner: worker, grant } : slot
  );
  return { ...record, slots };
}

export function replyTo(record: GroupRecord, worker: string): SyncReply {
  const slots = record.slots.flatMap(({ cursor, through, alsoDone, owner, grant }, slot) =>
    owner === worker
      ? [{ slot, grant: grant!, cursor, ...through !== undefined && { through }, ...alsoDone && { alsoDone } }]
      : []
  );
  return { slots, share: shareOf(record, worker), workers: record.workers.length };
}

/** Throws unless each names another slot, and a cursor of that table. */
export function checkSlots(
  { current, metadata }: TableState,
  slots: readonly { slot: number; cursor: string }[],
): void {
  const numbers = new Set(
    slots.map(({ slot }) => slot).filter((slot) => Number.isInteger(slot) && slot >= 0 && slot < SLOTS),
  );
  if (numbers.size < slots.length) throw invalid(`Cannot use those slots: give each once, from 0 to ${SLOTS - 1}.`);
  for (const cursor of new Set(slots.map(({ cursor }) => cursor))) {
    const table = parseCursor(cursor)?.table;
    if (table === undefined) throw invalid("Cannot use a slot's cursor: pass it as it was given.");
    if (table !== current.id) {
      throw expired(`the group's table was dropped, or is not ${metadata.name}`, "Start again.");
    }
  }
}
