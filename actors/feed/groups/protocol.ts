// What a group's workers and the engine say to each other. It uses nothing of Deno.
//
// A change's _key hash_ puts it in one of a fixed number of _slots_. The group's record has a cursor and an owner for
// each slot. A worker reads the feed for its own slots, and now and then _syncs_: it renews its lease, stores how far
// its slots have come, gives up those that it has too many of, and takes free ones.
import type { Change } from "../types.ts";

export const KEY_SLOTS = 64;
/**
 * A reset has no key. It goes to a slot of its own, once every other has come to its commit, and they pass it only when
 * it has been handled.
 */
export const RESET_SLOT = KEY_SLOTS;
export const RESET_HASH = -1;
export const SLOTS = KEY_SLOTS + 1;

/** A sync leaves a lease as it is if no more than this share of it has run. */
export const LEASE_SLACK = 1 / 5;

/** For one slot, and for all of them. The record is one KV value. */
export const ALSO_DONE_MAX = 100;
const ALSO_DONE_BYTES_MAX = 16_384;

export function slotOf(keyHash: number): number {
  return keyHash === RESET_HASH ? RESET_SLOT : keyHash % KEY_SLOTS;
}

export interface SlotCursor {
  readonly slot: number;
  readonly cursor: string;
}

export interface SlotPlace extends SlotCursor {
  /** New each time that the slot is taken. Progress counts only under the present one. */
  readonly grant: string;
  /** The id of the last change after `cursor` that has been handled, with all the slot's before it. */
  readonly through?: string;
  /**
   * When a slot is handed over: the ids of later changes that have been handled while one of another key had not. They are
   * in the order of the feed, so the list, cut anywhere, never has a key's change without its earlier ones.
   */
  readonly alsoDone?: readonly string[];
}

/** Cuts the slots' `alsoDone` to what a group's record has room for. A change that is cut off is handled again. */
export function withinRoom<T extends Pick<SlotPlace, "alsoDone">>(slots: readonly T[]): T[] {
  let room = ALSO_DONE_BYTES_MAX;
  return slots.map((slot) => {
    if (!slot.alsoDone) return slot;
    const alsoDone: string[] = [];
    for (const id of slot.alsoDone.slice(0, ALSO_DONE_MAX)) {
      room -= new TextEncoder().encode(JSON.stringify(id)).length + 1;
      if (room < 0) break;
      alsoDone.push(id);
    }
    return { ...slot, alsoDone: alsoDone.length > 0 ? alsoDone : undefined };
  });
}

export interface SyncRequest {
  /** Unique to the worker. */
  readonly worker: string;
  /** All of a group's workers must give the same. */
  readonly where?: unknown;
  /** Where a new group starts. */
  readonly from?: string;
  readonly leaseMs?: number;
  readonly progress?: readonly (SlotPlace & { readonly release?: boolean })[];
  /** Gives up all its slots, and its place in the group. */
  readonly leave?: boolean;
}

export interface SyncReply {
  /** All that the worker owns now. */
  readonly slots: readonly SlotPlace[];
  /** How many it should own. */
  readonly share: number;
  readonly workers: number;
}

export interface SlotsRequest {
  readonly slots: readonly SlotCursor[];
  readonly where?: unknown;
  /** The most changes to look at, of all slots. */
  readonly limit?: number;
  readonly waitMs?: number;
  readonly signal?: AbortSignal;
}

/** What a read gives besides its changes and its cursor. */
export interface SlotsOutcome {
  /** Of each change. */
  readonly keyHashes: readonly number[];
  /** The slots that are at the page's cursor now. The others were further on already. */
  readonly slots: readonly number[];
  /** Set if they have come to a reset, and the group can go on only as its slots store their places. */
  readonly isHeld: boolean;
}

export interface SlotsPage extends SlotsOutcome {
  readonly changes: readonly Change[];
  readonly cursor: string;
}

/** A change that its handler has failed on too often. */
export interface DeadLetter {
  readonly change: Pick<Change, "id" | "op" | "before" | "after" | "partition" | "time">;
  readonly error: string;
  readonly attempts: number;
}

export interface GroupPort {
  sync(request: SyncRequest): Promise<SyncReply>;
  read(request: SlotsRequest): Promise<SlotsPage>;
  /** Makes the log table if need be, and adds the letter, if there is one. */
  deadLetter(table: string, letter?: DeadLetter): Promise<unknown>;
}
