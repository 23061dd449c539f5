// A log whose rows are written in time order, and how much of it a narrow range of times reads.
import { assert } from "../support/assert.ts";
import { type Instance, range, type World } from "./world.ts";

export const TIMED_LOG = { columns: { at: "timestamp", id: "int32", amount: "float64?" }, retention: "forever" };

const START_MS = Date.UTC(2029, 0);

export function timeOf(id: number): Date {
  return new Date(START_MS + id * 1000);
}

export function timedRows(count: number, first = 0): Record<string, unknown>[] {
  return range(count, first).map((id) => ({ at: timeOf(id), id, amount: id * 7919 % 10_007 / 100 }));
}

export async function appendInCalls({ table }: Instance, rows: number, callRows: number): Promise<void> {
  for (let first = 0; first < rows; first += callRows) await table.append(timedRows(callRows, first));
}

/** The ids that a scan finds, sorted, and the bytes that it reads. */
export async function scanIds({ table, tap }: Instance, where?: unknown): Promise<{ ids: number[]; bytes: number }> {
  const ids: number[] = [];
  const calls = await tap.during(async () => {
    for await (const { vectors } of (await table.openScan({ columns: ["id"], where })).batches) {
      for (const id of Array.from(vectors[0].cells)) ids.push(id as number);
    }
  });
  return { ids: ids.sort((a, b) => a - b), bytes: calls.reduce((sum, { bytes }) => sum + bytes, 0) };
}

/** The largest fraction of a whole scan's bytes that a new instance reads for a thousandth of the rows. */
export async function worstShare(world: World, rows: number): Promise<number> {
  const whole = await scanIds(await world.open());
  assert.equal(whole.ids.length, rows);
  const count = Math.ceil(rows / 1000);
  let worst = 0;
  for (const place of [0, 0.13, 0.4995, 0.77, 0.9, 1]) {
    const first = Math.floor(place * (rows - count));
    const { ids, bytes } = await scanIds(await world.open(), { at: { gte: timeOf(first), lt: timeOf(first + count) } });
    assert.deepEqual(ids, range(count, first));
    worst = Math.max(worst, bytes / whole.bytes);
  }
  return worst;
}

/** Returns the share, which is at most a twentieth. */
export async function checkPruned(world: World, rows: number): Promise<number> {
  const share = await worstShare(world, rows);
  assert(share <= 1 / 20, `a narrow range read ${(100 * share).toFixed(1)}% of the log`);
  return share;
}
