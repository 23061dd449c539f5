// Times lookups of random keys on any side, and checks every row that comes back.
import { inParallel, secondsOf } from "./suite.ts";
import { CALLERS, type Event, inCalls, type ReadEvent, Tally } from "./workload.ts";

type Found = ReadEvent | null | undefined;

/** Keys a second, for calls of `size` keys. Each reply is checked outside the time, and then let go. */
export async function lookupRate<Key>(
  expected: readonly Event[],
  size: number,
  keyOf: (id: string) => Key,
  getMany: (keys: Key[]) => Promise<Found[]> | Found[],
): Promise<number> {
  const tally = new Tally();
  let seconds = 0;
  for (const keys of inCalls(expected.map((row) => keyOf(row.id)), size)) {
    let rows: Found[] = [];
    seconds += await secondsOf(async () => {
      rows = await getMany(keys);
    });
    for (const row of rows) tally.add(row);
  }
  tally.expect(Tally.of(expected), "what the lookups returned");
  return expected.length / seconds;
}

/** Looks keys up one after another. */
export async function oneByOne<Key>(keys: readonly Key[], get: (key: Key) => Promise<Found>): Promise<Found[]> {
  const rows: Found[] = [];
  for (const key of keys) rows.push(await get(key));
  return rows;
}

/** Looks keys up from 64 callers, each of which waits for its row before it asks for another. */
export async function fromManyCallers<Key>(keys: readonly Key[], get: (key: Key) => Promise<Found>): Promise<Found[]> {
  const rows: Found[] = [];
  await inParallel(CALLERS, keys.length, async (index) => rows.push(await get(keys[index])));
  return rows;
}
