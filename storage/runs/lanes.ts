// Keeps the sources of a merge in the order of their next keys. Of those with one key, the newest comes last.

export interface OrderedLane<Self> {
  /** A higher one is an older source. */
  readonly age: number;
  compare(other: Self): number;
  /** Reads on. Returns false at the end of the source. */
  refill(): Promise<boolean>;
}

/** Those that have any pairs, in order. It fails only when no refill is under way. */
export async function startLanes<T extends OrderedLane<T>>(all: readonly T[]): Promise<T[]> {
  const refills = all.map((lane) => lane.refill());
  await Promise.allSettled(refills);
  const hasPairs = await Promise.all(refills);
  return all.filter((_, nth) => hasPairs[nth]).sort((a, b) => a.compare(b) || b.age - a.age);
}

/** Moves the first lane to its place among the others. */
export function settleFirst<T extends OrderedLane<T>>(lanes: T[]): void {
  const lane = lanes[0];
  let at = 0;
  for (; at + 1 < lanes.length && (lane.compare(lanes[at + 1]) || lanes[at + 1].age - lane.age) > 0; at++) {
    lanes[at] = lanes[at + 1];
  }
  lanes[at] = lane;
}

/** Refills the first lane, and moves it to its place or drops it. */
export async function refillFirst<T extends OrderedLane<T>>(lanes: T[]): Promise<void> {
  if (await lanes[0].refill()) settleFirst(lanes);
  else lanes.shift();
}
