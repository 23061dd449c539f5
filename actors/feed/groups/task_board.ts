// What one worker has read and not yet handled, and how far each of its slots has come. It does no I/O, and uses nothing
// of Deno.
//
// Changes are handed out in the order of the feed, passing over those whose key has an earlier one under way or waiting
// to be tried again. A slot's place moves only past changes that are done with all before them.
import type { Change } from "../types.ts";
import {
  RESET_SLOT,
  type SlotCursor,
  slotOf,
  type SlotPlace,
  type SlotsPage,
  type SyncReply,
  type SyncRequest,
  withinRoom,
} from "./protocol.ts";

/** It reads more once fewer than this many changes could be started. */
const READY_MIN = 100;
/** A slot with this much, behind a change that keeps failing, is not read further. The other slots are, up to a total. */
const SLOT_BYTES_MAX = 4 << 20;
const BYTES_MAX = 32 << 20;
/** What a change takes besides its values, and each value besides its text. */
const TASK_BYTES = 500;
const VALUE_BYTES = 16;
/** While there are both, this many changes get their first try for each that is tried again. */
const FIRST_TRIES_PER_RETRY = 3;

export interface Task {
  readonly change: Change;
  readonly keyHash: number;
  readonly slot: OwnedSlot;
  /** About what it takes in memory. */
  readonly bytes: number;
  failures: number;
  isDone: boolean;
}

interface OwnedSlot {
  /** As far as it has been handled. */
  place: SlotPlace;
  /** As far as it has been read. */
  readTo: string;
  /** Whether its first page is yet to come, in which an earlier owner has handled some changes. */
  isResuming: boolean;
  /** The earlier owner's `alsoDone` that it has yet to read. */
  readonly inherited: Set<string>;
  /** Its tasks in order, and after those of each page, that page's cursor. */
  readonly queue: (Task | string)[];
  /** Of the tasks in its queue. */
  bytes: number;
  running: number;
  isLeaving: boolean;
}

export class TaskBoard {
  readonly #slots = new Map<number, OwnedSlot>();
  /** In the order of the feed, from when they are read until they are done. */
  readonly #tasks = new Set<Task>();
  /** By key hash: the task that is under way, or is waiting to be tried again. */
  readonly #started = new Map<number, Task>();
  /** Those among them that have failed: before their pause is over, and after. */
  readonly #paused = new Set<Task>();
  readonly #retries = new Set<Task>();
  #share = 0;
  #firstTries = 0;
  /** Whether the last `start` found nothing, so that a handler is idle. */
  #isStarved = false;
  /** Whether there is progress that no sync has been sent with. */
  hasNews = false;

  get isIdle(): boolean {
    return this.#tasks.size === 0;
  }

  get wantsMore(): boolean {
    return this.#isStarved || this.#readyCount() < READY_MIN;
  }

  get lacksSlots(): boolean {
    return this.#slots.size < this.#share;
  }

  /** Whether it has slots to give up, and no handler is at work in one of them. */
  get canRelease(): boolean {
    const leaving = [...this.#slots.values()].filter(({ isLeaving }) => isLeaving);
    return leaving.some(({ running }) => running === 0);
  }

  /** For a sync. The last one gives up all the slots. */
  progress(isLast = false): NonNullable<SyncRequest["progress"]> {
    this.hasNews = false;
    return withinRoom([...this.#slots.values()].map(({ place, isLeaving, running, queue, inherited }) => {
      if (!isLast && !(isLeaving && running === 0)) return place;
      const done = queue.flatMap((entry) => typeof entry !== "string" && entry.isDone ? [entry.change.id] : []);
      return { ...place, alsoDone: [...done, ...inherited], release: true };
    }));
  }

  /** Takes in a sync's reply, and returns whether it has gained slots. */
  own({ slots, share }: SyncReply): boolean {
    this.#share = share;
    const grants = new Map(slots.map(({ slot, grant }) => [slot, grant]));
    for (const [number, slot] of this.#slots) if (grants.get(number) !== slot.place.grant) this.#forget(slot);
    const gained = slots.filter(({ slot }) => !this.#slots.has(slot));
    for (const { alsoDone, ...place } of gained) {
      const start = { readTo: place.cursor, isResuming: place.through !== undefined, inherited: new Set(alsoDone) };
      this.#slots.set(place.slot, { place, ...start, queue: [], bytes: 0, running: 0, isLeaving: false });
    }
    // A slot that has begun to leave never stays after all: a sync that releases it may be on its way.
    const staying = [...this.#slots.values()].filter(({ isLeaving }) => !isLeaving);
    for (const slot of staying.sort((a, b) => b.running - a.running).slice(share)) slot.isLeaving = true;
    return gained.length > 0;
  }

  /** The slots to read for now, if any. */
  wanted(): (SlotCursor & { readonly grant: string })[] {
    if (!this.wantsMore) return [];
    const owned = [...this.#slots.values()];
    if (owned.reduce((sum, { bytes }) => sum + bytes, 0) >= BYTES_MAX) return [];
    // No slot can go on while a reset is being handled, so there is nothing to read for that one.
    const open = owned.filter(({ isLeaving, bytes, place }) =>
      !isLeaving && (place.slot === RESET_SLOT ? bytes === 0 : bytes < SLOT_BYTES_MAX)
    );
    // Only a page that starts at a slot's own cursor is sure to have the change that it has been handled through.
    const resuming = open.find(({ isResuming }) => isResuming);
    return open.filter(({ readTo }) => !resuming || readTo === resuming.readTo)
      .map(({ place: { slot, grant }, readTo }) => ({ slot, grant, cursor: readTo }));
  }

  isAllOf(asked: readonly SlotCursor[]): boolean {
    return asked.length === [...this.#slots.values()].filter(({ isLeaving }) => !isLeaving).length;
  }

  /** Takes in the page that was read for `asked`. */
  add(asked: ReturnType<TaskBoard["wanted"]>, { changes, keyHashes, slots, cursor }: SlotsPage): void {
    const stillOwned = asked.filter(({ slot, grant }) => this.#slots.get(slot)?.place.grant === grant);
    const moved = new Map(
      stillOwned.filter(({ slot }) => slots.includes(slot)).map(({ slot }) => [slot, this.#slots.get(slot)!]),
    );
    const handledThrough = new Map<OwnedSlot, number>();
    for (const slot of moved.values()) {
      if (slot.isResuming) handledThrough.set(slot, changes.findIndex(({ id }) => id === slot.place.through));
      slot.isResuming = false;
      // If it starts again from the cursor, it must not leave out a key's later changes.
      if (handledThrough.get(slot) === -1) slot.inherited.clear();
    }
    changes.forEach((change, index) => {
      const slot = moved.get(slotOf(keyHashes[index]));
      if (!slot || index <= (handledThrough.get(slot) ?? -1)) return;
      const isDone = slot.inherited.delete(change.id);
      const task: Task = { change, keyHash: keyHashes[index], slot, bytes: bytesOf(change), failures: 0, isDone };
      slot.bytes += task.bytes;
      slot.queue.push(task);
      if (!task.isDone) this.#tasks.add(task);
    });
    for (const slot of moved.values()) {
      if (slot.readTo === cursor) continue;
      slot.readTo = cursor;
      if (typeof slot.queue.at(-1) === "string") slot.queue.pop();
      slot.queue.push(cursor);
      this.#advance(slot);
    }
  }

  /** The next task to run, if any can be. Give it back to `finish` or `pause`. */
  start(): Task | undefined {
    const retry = firstOf(this.#retries, ({ slot }) => !slot.isLeaving);
    const isRetrysTurn = retry !== undefined && this.#firstTries >= FIRST_TRIES_PER_RETRY;
    const task = isRetrysTurn ? retry : firstOf(this.#tasks, (task) => this.#isReady(task)) ?? retry;
    this.#isStarved = task === undefined;
    if (!task) return undefined;
    this.#firstTries = this.#retries.delete(task) ? 0 : this.#firstTries + 1;
    this.#started.set(task.keyHash, task);
    task.slot.running++;
    return task;
  }

  finish(task: Task): void {
    task.slot.running--;
    task.isDone = true;
    this.#tasks.delete(task);
    this.#started.delete(task.keyHash);
    this.#advance(task.slot);
  }

  /** It has failed, and keeps its key's later changes waiting. */
  pause(task: Task): void {
    task.slot.running--;
    if (!this.#tasks.has(task)) this.#started.delete(task.keyHash);
    else this.#paused.add(task);
  }

  /** Lets a paused task start again. */
  retry(task: Task): void {
    if (this.#paused.delete(task)) this.#retries.add(task);
  }

  /** For its first try. */
  #isReady(task: Task): boolean {
    return !task.slot.isLeaving && !this.#started.has(task.keyHash);
  }

  /** It counts no further than it needs to. A key's later changes count while its first is under way. */
  #readyCount(): number {
    let count = 0;
    for (const task of this.#tasks) {
      const first = this.#started.get(task.keyHash);
      if (!task.slot.isLeaving && !(first && first.failures > 0) && ++count >= READY_MIN) break;
    }
    return count;
  }

  #advance(slot: OwnedSlot): void {
    const { queue } = slot;
    while (typeof queue[0] === "string" || queue[0]?.isDone) {
      const next = queue.shift()!;
      const { place } = slot;
      if (typeof next !== "string") slot.bytes -= next.bytes;
      slot.place = typeof next === "string"
        ? { slot: place.slot, grant: place.grant, cursor: next }
        : { ...place, through: next.change.id };
      this.hasNews = true;
    }
  }

  /** A handler that is at work in it still keeps its key from starting again, should the slot come back. */
  #forget(slot: OwnedSlot): void {
    this.#slots.delete(slot.place.slot);
    for (const task of slot.queue.splice(0)) {
      if (typeof task === "string") continue;
      this.#tasks.delete(task);
      if (this.#paused.delete(task) || this.#retries.delete(task)) this.#started.delete(task.keyHash);
    }
  }
}

function firstOf<T>(items: Iterable<T>, isWanted: (item: T) => boolean): T | undefined {
  for (const item of items) if (isWanted(item)) return item;
}

function bytesOf({ before, after }: Change): number {
  return TASK_BYTES + valueBytes(before) + valueBytes(after);
}

function valueBytes(value: unknown): number {
  if (typeof value === "string" || value instanceof Uint8Array) return VALUE_BYTES + value.length;
  if (typeof value !== "object" || value === null) return VALUE_BYTES;
  return Object.values(value).reduce((sum: number, member) => sum + valueBytes(member), VALUE_BYTES);
}
