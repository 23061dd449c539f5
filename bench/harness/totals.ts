// The view that every side keeps, a count, a sum and a maximum for each customer, and the check of its rows.
import { scaled, type TrialInput } from "./suite.ts";
import { type Event, hashNumber, hashText, Tally, Workload, WORKLOAD_ROWS } from "./workload.ts";

const GROUPS = 10_000;

export const TOTALS = {
  name: "totals",
  groupBy: ["customer"],
  select: { events: "count()", total: "sum(amount)", largest: "max(amount)" },
} as const;

/** A row of the view as any side returns it. */
export type Totals = { customer: string; events: number | bigint; total: number | null; largest: number | null };

/**
 * The upsert workload, over 10,000 customers. Half of its rows replace an earlier one, with another customer and amount,
 * so they move between groups and take maxima out.
 */
export function groupedWorkload(input: TrialInput, rows: number = WORKLOAD_ROWS): Workload {
  return new Workload(scaled(input, rows), GROUPS);
}

export function totalsOf(events: Iterable<Event>): Totals[] {
  return [...Map.groupBy(events, (event) => event.customer)].map(([customer, group]) => ({
    customer,
    events: group.length,
    total: group.reduce((sum, { amount }) => sum + amount, 0),
    largest: Math.max(...group.map(({ amount }) => amount)),
  }));
}

/** Amounts are compared in whole cents, since only Freshet's sums are exact. */
function tallyOf(rows: Iterable<Totals>): Tally {
  const cents = (amount: number | null): number => amount === null ? -1 : Math.round(amount * 100);
  const tally = new Tally();
  for (const { customer, events, total, largest } of rows) {
    tally.addHash([Number(events), cents(total), cents(largest)].reduce(hashNumber, hashText(0, customer)));
  }
  return tally;
}

/** Checks a view against its query over `events`, worked out here. */
export function checkTotals(found: Iterable<Totals>, events: Iterable<Event>): void {
  tallyOf(found).expect(tallyOf(totalsOf(events)), "the view");
}
