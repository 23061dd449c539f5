// Warm lookups of random keys in the table that the upserts leave: 1,000 a call, and one a call from one caller or 64.
import { finishUpkeep, KEYED, openIn, upsertAll } from "../harness/freshet.ts";
import { fromManyCallers, lookupRate, oneByOne } from "../harness/lookups.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { CALL_ROWS, type ReadEvent, type Workload, workloadOf } from "../harness/workload.ts";
import { PlainKv } from "../peers/plain_kv.ts";

const MANY_KEYS = 100_000;
const SINGLE_KEYS = 30_000;
const CROWD_KEYS = 300_000;
/** The 64 callers stop for their rows to be checked after this many keys. */
const CROWD_CALL_KEYS = 6400;
const STALE = { staleMs: 1000 };

interface Side<Key> {
  keyOf(id: string): Key;
  getMany(keys: Key[]): Promise<(ReadEvent | null)[]>;
  get(key: Key): Promise<ReadEvent | null>;
  getStale?(key: Key): Promise<ReadEvent | null>;
}

/** The pass that warms the caches draws other keys than the timed ones. */
async function measure<Key>(input: TrialInput, workload: Workload, side: Side<Key>): Promise<Figures> {
  const { getStale } = side;
  type GetMany = Parameters<typeof lookupRate<Key>>[3];
  const rateOf = (count: number, seed: number, getMany: GetMany, size = CALL_ROWS): Promise<number> =>
    lookupRate(workload.draw(scaled(input, count), seed), size, side.keyOf, getMany);
  await rateOf(MANY_KEYS, 1, side.getMany);
  return {
    manyRate: await rateOf(MANY_KEYS, 2, side.getMany),
    oneRate: await rateOf(SINGLE_KEYS, 3, (keys) => oneByOne(keys, side.get)),
    crowdRate: await rateOf(CROWD_KEYS, 4, (keys) => fromManyCallers(keys, side.get), CROWD_CALL_KEYS),
    staleRate: getStale ? await rateOf(CROWD_KEYS, 5, (keys) => oneByOne(keys, getStale)) : NaN,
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
    getStale: (key) => table.get(key, STALE),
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
  const crowd = figure("64 callers of one warm `get` each", median("freshet", "crowdRate"), "keys/s");
  const stale = figure("one warm `get` with `staleMs`", median("freshet", "staleRate"), "keys/s");
  return [
    versus(many, "plain KV", median("kv", "manyRate")),
    versus(one, "`kv.get`", median("kv", "oneRate")),
    versus(stale, "`kv.get`", median("kv", "oneRate")),
    versus(crowd, "64 callers of `kv.get`", median("kv", "crowdRate")),
  ];
}

export const suite: Suite = { trials: { freshet, kv }, lines };
