// The transfers that every side is given, the same on every run, and the balances that they must leave.
import { check } from "./suite.ts";
import { mix } from "./workload.ts";

export const ACCOUNT_TABLES = ["checking", "savings"] as const;
export type AccountTable = typeof ACCOUNT_TABLES[number];

export type Account = { id: number; balance: number };

export interface Transfer {
  from: { table: AccountTable; id: number };
  to: { table: AccountTable; id: number };
  amount: number;
}

/** Enough that two of 64 callers seldom want the same account. */
const ACCOUNTS_EACH = 1000;
/** No account runs out by ordinary transfers, so the outcome of each is the same in any order. */
const OPENING_BALANCE = 1_000_000;
const AMOUNT_MAX = 100;
const TOTAL = ACCOUNT_TABLES.length * ACCOUNTS_EACH * OPENING_BALANCE;
/** One transfer in this many asks for more money than there is. */
const OVERDRAFT_EVERY = 100;

/** Of each table. */
export const OPENING_ACCOUNTS: readonly Account[] = Array.from(
  { length: ACCOUNTS_EACH },
  (_, id) => ({ id, balance: OPENING_BALANCE }),
);

/** Each goes from a random account of either table to a random account of the other. */
export function transfersOf(count: number): Transfer[] {
  return Array.from({ length: count }, (_, index) => {
    const bits = mix(index + 1);
    const isOverdraft = (index + 1) % OVERDRAFT_EVERY === 0;
    return {
      from: { table: ACCOUNT_TABLES[bits & 1], id: mix(bits) % ACCOUNTS_EACH },
      to: { table: ACCOUNT_TABLES[~bits & 1], id: mix(~bits) % ACCOUNTS_EACH },
      amount: isOverdraft ? TOTAL + 1 : 1 + (bits >>> 1) % AMOUNT_MAX,
    };
  });
}

export function checkOutcome({ amount }: Transfer, wasMade: boolean): void {
  check(wasMade === amount <= TOTAL, wasMade ? "an overdraft was allowed" : "a transfer was refused for no reason");
}

/** Checks the total, and then every account. */
export async function checkBalances(
  accountsOf: (table: AccountTable) => AsyncIterable<Account>,
  transfers: readonly Transfer[],
): Promise<void> {
  const opening = (): number[] => OPENING_ACCOUNTS.map(({ balance }) => balance);
  const expected = { checking: opening(), savings: opening() };
  for (const { from, to, amount } of transfers) {
    if (amount > TOTAL) continue;
    expected[from.table][from.id] -= amount;
    expected[to.table][to.id] += amount;
  }
  let [total, wrong] = [0, 0];
  for (const table of ACCOUNT_TABLES) {
    for await (const { id, balance } of accountsOf(table)) {
      total += balance;
      if (balance !== expected[table][id]) wrong++;
    }
  }
  check(total === TOTAL, `the accounts hold ${total} in all instead of ${TOTAL}`);
  check(wrong === 0, `${wrong} accounts have the wrong balance`);
}
