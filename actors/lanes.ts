// Upkeep's tasks on single buckets run side by side, since each spends most of its time waiting for KV. Those of all
// tables and all kinds share one room. Each takes at least one lane of it, which bounds the calls in flight, and more if
// it needs the memory.
import { mapConcurrently } from "../storage/map_concurrently.ts";
import type { Context } from "./context.ts";

/** Three quarters of the reads that may be in flight. Commits have fewer places, and writers take turns with these. */
const REMOTE_LANES = 96;
/** A file takes one commit at a time, so more would only queue ahead of writers. */
const LOCAL_LANES = 4;
/** However large they say they are, this many tasks run at once. */
const LARGE_TASKS = 4;

export interface Lane {
  /** Gives back the memory that the task asked for, and keeps the lane. */
  shrink(): void;
}

/** Runs `task` on each item. A task must not start others in this way, since it would wait for the room that it holds. */
export function inLanes<T, R>(
  { rooms: { upkeep: room }, store }: Context,
  items: readonly T[],
  task: (item: T, lane: Lane) => Promise<R>,
  memoryBytesOf: (item: T) => number = () => 0,
): Promise<R[]> {
  const lanes = store.local ? LOCAL_LANES : REMOTE_LANES;
  const laneBytes = room.bytesMax / lanes;
  return mapConcurrently(items, async (item) => {
    const bytes = Math.max(laneBytes, Math.min(memoryBytesOf(item), room.bytesMax / LARGE_TASKS));
    using reservation = await room.enter(bytes);
    return await task(item, { shrink: () => reservation.resize(laneBytes) });
  }, lanes);
}
