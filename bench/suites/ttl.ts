// What a ttl costs upserts and lookups, and what a pass costs that has few rows to expire.
import { openWith } from "../../actors/api/open.ts";
import { systemHost } from "../../storage/host.ts";
import { Usage } from "../../storage/kv/usage.ts";
import type { Database } from "../../mod.ts";
import {
  checkKeyed,
  finishUpkeep,
  KEYED,
  type KeyedTable,
  kvPath,
  openIn,
  upsertAll,
  writeRates,
} from "../harness/freshet.ts";
import { fromManyCallers, lookupRate, oneByOne } from "../harness/lookups.ts";
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
import {
  check,
  type Figures,
  inParallel,
  median,
  type Medians,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";
import { TappedKv } from "../harness/tapped_kv.ts";
import { CALL_ROWS, CALLERS, type ReadEvent, Workload, WORKLOAD_ROWS, workloadOf } from "../harness/workload.ts";

/** No row of the workload expires. Each id comes twice, and the second time refreshes it. */
const DISTANT_TTL = { column: "at", after: "36500d" } as const;
const CROWD_ROWS = 150_000;
const LONE_ROWS = 10_000;
const LOOKUP_ROUNDS = 200;
const LARGE_ROWS = 1_000_000;
const SMALL_ROWS = 10_000;
const PASSES = 20;
const ROWS_A_PASS = 100;
/** The share of a table's rows that expire before the passes, and leave their dead entries in the index. */
const EXPIRED_BEFORE_SHARE = 1 / 20;
const DAY_MS = 86_400_000;

type Key = { id: string };
type GetMany = (keys: Key[]) => Promise<(ReadEvent | null | undefined)[]>;

async function create(db: Database, hasTtl: boolean): Promise<KeyedTable> {
  await db.createTable(hasTtl ? { ...KEYED, ttl: DISTANT_TTL } : KEYED);
  return db.table(KEYED);
}

/** With `callers`, each sends one row a call. */
async function upserts(input: TrialInput, hasTtl: boolean, rows: number, callers?: number): Promise<Figures> {
  const workload = new Workload(scaled(input, rows));
  const calls = callers ? workload.rows().map((row) => [row]) : [...workload.calls()];
  await using db = await openIn(input.folder);
  const table = await create(db, hasTtl);
  const write = (): Promise<void> => inParallel(callers ?? 1, calls.length, (nth) => table.upsert(calls[nth]));
  const rates = await writeRates(db, workload.length, write);
  await checkKeyed(table, workload);
  return rates;
}

/** Each way to look keys up, and how many it is given in a turn. */
const LOOKUPS: Readonly<Record<string, { keys: number; of(table: KeyedTable): GetMany }>> = {
  many: { keys: CALL_ROWS, of: (table) => (keys) => table.getMany(keys) },
  one: { keys: 100, of: (table) => (keys) => oneByOne(keys, (key) => table.get(key)) },
  crowd: { keys: 1280, of: (table) => (keys) => fromManyCallers(keys, (key) => table.get(key)) },
  stale: {
    keys: CALL_ROWS,
    of: (table) => (keys) => oneByOne(keys, (key) => table.get(key, { staleMs: 1000 })),
  },
};

/** The difference is smaller than the machine's noise, so the two tables take many short turns in one process. */
async function lookups(input: TrialInput): Promise<Figures> {
  const workload = workloadOf(input);
  await using databases = new AsyncDisposableStack();
  const tables: KeyedTable[] = [];
  for (const hasTtl of [true, false]) {
    const db = databases.use(await openIn(await Deno.makeTempDir({ dir: input.folder })));
    const table = await create(db, false);
    await upsertAll(table, workload.calls());
    await finishUpkeep(db);
    // Set afterwards, so that both tables have the same runs. How many a table has at the moment matters more than a ttl.
    if (hasTtl) await table.alter({ ttl: DISTANT_TTL });
    await finishUpkeep(db);
    tables.push(table);
  }
  const figures: Figures = {};
  let seed = 0;
  for (const [name, { keys, of }] of Object.entries(LOOKUPS)) {
    const rates: number[][] = [[], []];
    for (let round = 0; round < scaled(input, LOOKUP_ROUNDS); round++) {
      for (const side of round % 2 === 0 ? [0, 1] : [1, 0]) {
        const expected = workload.draw(keys, seed++);
        rates[side].push(await lookupRate(expected, expected.length, (id) => ({ id }), of(tables[side])));
      }
    }
    [figures[name], figures[`${name}Plain`]] = rates.map(median);
  }
  return figures;
}

/** The rows' times are a millisecond apart, so each step of the clock expires as many rows. */
async function passes(input: TrialInput, rows: number): Promise<Figures> {
  const workload = new Workload(2 * Math.max(scaled(input, rows), 2 * PASSES * ROWS_A_PASS));
  const start = Date.now();
  let aheadMs = 0;
  const host = { ...systemHost, now: () => start + aheadMs };
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db: Database = await openWith({ kv: tap.kv, upkeep: false }, { host, local: true });
  await db.createTable({ ...KEYED, ttl: { column: "at", after: "1d" } });
  const table = db.table(KEYED);
  let at = start - DAY_MS;
  for (const call of workload.latestCalls()) await table.upsert(call.map((row) => ({ ...row, at: ++at })));
  await finishUpkeep(db);
  aheadMs += Math.round(workload.keyCount * EXPIRED_BEFORE_SHARE);
  await finishUpkeep(db);

  const [times, units]: number[][] = [[], []];
  for (let pass = 0; pass < PASSES; pass++) {
    aheadMs += ROWS_A_PASS;
    tap.usage = new Usage();
    times.push(1000 * await secondsOf(() => finishUpkeep(db)));
    units.push(tap.usage.readUnits);
    check((await table.stats()).rows === workload.keyCount - aheadMs, "a pass did not delete just the expired rows");
  }
  return { ms: median(times), readUnits: median(units), rows: workload.keyCount };
}

function lines(median: Medians): Line[] {
  const plain = "with no ttl";
  const upsert = (what: string, trial: string): Line =>
    versus(figure(`upsert with a ttl, ${what}`, median(trial), "rows/s"), plain, median(`${trial}-plain`));
  const lookup = (what: string, name: string): Line =>
    versus(figure(what, median("freshet-lookups", name), "keys/s"), plain, median("freshet-lookups", `${name}Plain`));
  const rowsOf = (trial: string): string => `${formatNumber(median(trial, "rows"), true)} rows`;
  const pass = (what: string, name: string, unit: string): Line =>
    versus(
      figure(`${what}, in ${rowsOf("freshet-large")}`, median("freshet-large", name), unit),
      rowsOf("freshet-small"),
      median("freshet-small", name),
    );
  return [
    upsert("1,000 rows a call", "freshet-batches"),
    upsert("64 callers of one row", "freshet-crowd"),
    upsert("one caller of one row", "freshet-lone"),
    lookup("warm `getMany` of 1,000 keys with a ttl", "many"),
    lookup("one warm `get` with a ttl", "one"),
    lookup("64 callers of one warm `get` each with a ttl", "crowd"),
    lookup("one warm `get` with `staleMs` and a ttl", "stale"),
    pass(`a \`maintain()\` that expires ${ROWS_A_PASS} rows`, "ms", "ms"),
    pass("its read units", "readUnits", "units"),
  ];
}

export const suite: Suite = {
  trials: {
    "freshet-batches": (input) => upserts(input, true, WORKLOAD_ROWS),
    "freshet-batches-plain": (input) => upserts(input, false, WORKLOAD_ROWS),
    "freshet-crowd": (input) => upserts(input, true, CROWD_ROWS, CALLERS),
    "freshet-crowd-plain": (input) => upserts(input, false, CROWD_ROWS, CALLERS),
    "freshet-lone": (input) => upserts(input, true, LONE_ROWS, 1),
    "freshet-lone-plain": (input) => upserts(input, false, LONE_ROWS, 1),
    "freshet-lookups": lookups,
    "freshet-large": (input) => passes(input, LARGE_ROWS),
    "freshet-small": (input) => passes(input, SMALL_ROWS),
  },
  once: ["freshet-lookups", "freshet-large", "freshet-small"],
  lines,
};
