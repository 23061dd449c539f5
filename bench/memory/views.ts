// Views that are made over a large table, while a client goes on writing to it.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Database, defineTable } from "../../mod.ts";
import { check } from "../harness/suite.ts";
import { hashNumber, mix, Tally } from "../harness/workload.ts";
import { times } from "./bodies.ts";
import type { Target } from "./target.ts";

export const SOURCE_ROWS = 3_000_000;
const LIVE_CALL_ROWS = 100;
const LIVE_PAUSE_MS = 20;
const POLL_MS = 500;

const TABLE = defineTable({
  name: "t",
  columns: { id: "int32", shop: "int32", amount: "int32" },
  primaryKey: ["id"],
});

export const SOURCE = { columns: TABLE.columns, primaryKey: TABLE.primaryKey };

const SELECT = {
  sales: "count()",
  total: "sum(amount)",
  amounts: "countDistinct(amount)",
  largest: "max(amount)",
} as const;

type Sale = { id: number; shop: number; amount: number };

export interface ViewScenario {
  readonly name: string;
  readonly group?: "shop" | "id";
}

export const VIEW_SCENARIOS: readonly ViewScenario[] = [
  { name: "view: a build with 10,000 groups", group: "shop" },
  { name: "view: a build with one group" },
  { name: "view: a build with a group for each row", group: "id" },
];

/** Amounts have 30 random bits, so nearly all are distinct. */
function saleOf(id: number, version: number): Sale {
  const bits = mix(id + mix(version));
  return { id, shop: mix(~bits) % 10_000, amount: bits >>> 2 };
}

export async function fillSource(target: Target, rows: number): Promise<void> {
  await using db = connect(target.url);
  await db.table(TABLE).load(times(rows, (id) => saleOf(id, 0)));
  await db.maintain();
}

/** Replaces and deletes rows all over the table, until `stop` aborts. Returns how many calls it made. */
async function writeUntil(db: Database, rows: number, stop: AbortSignal): Promise<number> {
  const table = db.table(TABLE);
  let calls = 0;
  while (!stop.aborted) {
    calls++;
    const sales = times(LIVE_CALL_ROWS, (n) => saleOf(mix(calls * LIVE_CALL_ROWS + n) % rows, calls));
    if (calls % 10 === 0) await table.delete(sales.map(({ id }) => ({ id })));
    else await table.upsert(sales);
    await sleep(LIVE_PAUSE_MS);
  }
  return calls;
}

/** The time is from the view's creation until a fresh read of it has been answered. */
export async function buildView(
  db: Database,
  { group }: ViewScenario,
  rows: number,
): Promise<{ seconds: number; writes: number }> {
  const build = async (): Promise<number> => {
    const start = performance.now();
    const view = await db.table(TABLE).createView({ name: "v", groupBy: group ? [group] : [], select: SELECT });
    while ((await view.page({ limit: 1 })).rows.length === 0) {
      const { error } = (await view.describe()).view!;
      check(error === undefined, `the view stopped: ${error}`);
      await sleep(POLL_MS);
    }
    await view.page({ limit: 1, fresh: true });
    return (performance.now() - start) / 1000;
  };
  const built = new AbortController();
  const [seconds, writes] = await Promise.all([
    build().finally(() => built.abort()),
    writeUntil(db, rows, built.signal),
  ]);
  return { seconds, writes };
}

function hashOf(values: readonly unknown[]): number {
  return values.reduce<number>((hash, value) => hashNumber(hash, Number(value)), 0);
}

/** Works the query out here, from a scan, since `aggregate` has no room for so many values. */
export async function checkView(db: Database, { group }: ViewScenario): Promise<void> {
  const amountsOfGroups = new Map<number, number[]>();
  for await (const sale of db.table(TABLE).scan()) {
    const key = group ? sale[group] : 0;
    const amounts = amountsOfGroups.get(key);
    if (amounts) amounts.push(sale.amount);
    else amountsOfGroups.set(key, [sale.amount]);
  }
  const expected = new Tally();
  for (const [key, amounts] of amountsOfGroups) {
    const total = amounts.reduce((sum, amount) => sum + amount);
    const largest = amounts.reduce((most, amount) => Math.max(most, amount));
    expected.addHash(hashOf([key, amounts.length, total, new Set(amounts).size, largest]));
  }
  const found = new Tally();
  for await (const row of db.table("v").scan({ fresh: true })) {
    found.addHash(hashOf([group ? row[group] : 0, row.sales, row.total, row.amounts, row.largest]));
  }
  found.expect(expected, "the view");
}
