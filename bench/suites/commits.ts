// What one warm conditional write or atomic commit asks of a remote KV, in calls and in billed units.
import type { Database } from "../../mod.ts";
import { ATOMIC_BUCKETS_MAX, ATOMIC_TABLES_MAX } from "../../storage/limits.ts";
import { admit, Bank, QUOTAS } from "../harness/conditions.ts";
import { kvPath, openTapped } from "../harness/freshet.ts";
import { figure, type Line } from "../harness/report.ts";
import { check, type Figures, type Medians, type Suite, type Trial, type TrialInput } from "../harness/suite.ts";
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import { checkBalances, transfersOf } from "../harness/transfers.ts";

/** The last is counted. Those before it make the rows and warm the instance. */
const CALLS = 3;

interface Work {
  call(): Promise<unknown>;
  /** Throws unless `CALLS` calls have left what they should. */
  verify(): Promise<void>;
}

async function quota(db: Database, limit: number): Promise<Work> {
  const table = await db.createTable(QUOTAS);
  return {
    call: () => admit(table, "acme", limit),
    verify: async () => check((await table.get({ tenant: "acme" }))?.used === limit, "the quota's count is wrong"),
  };
}

async function twoTables(db: Database): Promise<Work> {
  const bank = await Bank.create(db, 1);
  const [transfer] = transfersOf(1);
  return {
    call: () => bank.transfer(transfer),
    verify: () => checkBalances((table) => bank.tables[table].scan(), Array(CALLS).fill(transfer)),
  };
}

/** One row in each bucket. Every tenant has a partition of its own, so no two rows share a bucket by chance. */
async function widest(db: Database): Promise<Work> {
  const names = Array.from({ length: ATOMIC_TABLES_MAX }, (_, nth) => `quotas-${nth}`);
  for (const name of names) await db.createTable({ ...QUOTAS, name, partitionBy: ["tenant"] });
  const tables = names.map((name) => db.table<typeof QUOTAS>(name));
  const length = ATOMIC_BUCKETS_MAX / ATOMIC_TABLES_MAX;
  const rows = Array.from({ length }, (_, nth) => ({ tenant: `tenant-${nth}`, used: 1 }));
  return {
    call: () => tables.reduce((atomic, table) => atomic.upsert(table, rows), db.atomic()).commit(),
    async verify(): Promise<void> {
      const stored = await Promise.all(tables.map((table) => table.getMany(rows.map(({ tenant }) => ({ tenant })))));
      check(stored.flat().every((row) => row?.used === CALLS), "a bucket has missed a commit");
    },
  };
}

/** Upkeep is off, so all that is counted is the call's own. */
async function counted(input: TrialInput, prepare: (db: Database) => Promise<Work>): Promise<Figures> {
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openTapped(tap, { upkeep: false }, false);
  const work = await prepare(db);
  for (let call = 0; call < CALLS; call++) {
    tap.usage = new Usage();
    await work.call();
  }
  const { commits, reads, writeUnits, readUnits } = tap.usage;
  await work.verify();
  return { commits, reads, writeUnits, readUnits };
}

const TITLES = {
  "freshet-admitted": "a warm conditional write",
  "freshet-refused": "a warm conditional write that is refused",
  "freshet-two": "a warm atomic commit of a row in each of two tables",
  "freshet-widest": "a warm atomic commit of a row in each of 64 buckets of 16 tables",
};

function lines(median: Medians): Line[] {
  return Object.entries(TITLES).flatMap(([trial, what]) => [
    figure(`KV commits, ${what}`, median(trial, "commits"), "calls"),
    figure(`KV reads, ${what}`, median(trial, "reads"), "calls"),
    figure(`KV write units, ${what}`, median(trial, "writeUnits"), "units"),
    figure(`KV read units, ${what}`, median(trial, "readUnits"), "units"),
  ]);
}

const trials: Record<keyof typeof TITLES, Trial> = {
  "freshet-admitted": (input) => counted(input, (db) => quota(db, CALLS)),
  "freshet-refused": (input) => counted(input, (db) => quota(db, 1)),
  "freshet-two": (input) => counted(input, twoTables),
  "freshet-widest": (input) => counted(input, widest),
};

export const suite: Suite = { trials, once: Object.keys(trials), lines };
