// Warm lookups of random keys, 1,000 at a time and one at a time, in the table that the upserts leave.
import { finishUpkeep, KEYED, openIn, upsertAll } from "../harness/freshet.ts";
import { lookupRate, oneByOne } from "../harness/lookups.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { CALL_ROWS, type ReadEvent, type Workload, workloadOf } from "../harness/workload.ts";
import { PlainKv } from "../peers/plain_kv.ts";

const MANY_KEYS = 30_000;
const SINGLE_KEYS = 5000;

interface Side<Key> {
  keyOf(id: string): Key;
  getMany(keys: Key[]): Promise<(ReadEvent | null)[]>;
  get(key: Key): Promise<ReadEvent | null>;
}

/** The pass that warms the caches draws other keys than the timed ones. */
async function measure<Key>(input: TrialInput, workload: Workload, side: Side<Key>): Promise<Figures> {
  const rateOf = (count: number, seed: number, getMany: Parameters<typeof lookupRate<Key>>[3]): Promise<number> =>
    lookupRate(workload.draw(scaled(input, count), seed), CALL_ROWS, side.keyOf, getMany);
  await rateOf(MANY_KEYS, 1, side.getMany);
  return {
    manyRate: await rateOf(MANY_KEYS, 2, side.getMany),
    oneRate: await rateOf(SINGLE_KEYS, 3, (keys) => oneByOne(keys, side.get)),
  };
}

async function freshet(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  await using db = await openIn(input.folder);
  const table = await db.createTable(KEYED);
  await upsertAll(table, workload.calls());
  await finishUpkeep(db);
  return await measure<{ id: string }>(input, workload, {
    keyOf: (id) => ({ id }),
    getMany: (keys) => table.getMany(keys),
    get: (key) => table.get(key),
  });
}

async function kv(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  using plain = await PlainKv.open(input.folder);
  await plain.fill([...workload.latest()]);
  return await measure<string>(input, workload, {
    keyOf: (id) => id,
    getMany: (ids) => plain.getMany(ids),
    get: (id) => plain.get(id),
  });
}

function lines(median: Medians): Line[] {
  const many = figure("warm `getMany` of 1,000 keys", median("freshet", "manyRate"), "keys/s");
  const one = figure("one warm `get`", median("freshet", "oneRate"), "keys/s");
  return [
    versus(many, "plain KV", median("kv", "manyRate")),
    versus(one, "`kv.get`", median("kv", "oneRate")),
  ];
}

export const suite: Suite = { trials: { freshet, kv }, lines };
